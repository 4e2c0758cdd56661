"""The description of how an agent draws its composer and shows that it is busy. `agents/` has the data."""

from typing import NamedTuple

AGENT_GLYPHS = "❯›»⟩→❭"
SHELL_GLYPHS = ">$%#"
SPINNER_ROW = r" ?[\u2801-\u28ff] +[^\s\u2800-\u28ff]"
INTERRUPT_HINT = r"esc to interrupt|esc to i\w*…"


class Profile(NamedTuple):
    """Patterns ignore case."""

    shapes: tuple[str, ...]  # names in `shapes.FINDERS`
    glyphs: str = ""  # what may start the composer's first row
    placeholder: str = ""  # a hint of the empty composer; it counts only when drawn as one
    busy_text: str = ""  # anywhere in the last rows, when the patterns below cannot be used
    busy_footer: str = ""  # one whole item of the footer, under the composer
    busy_status: str = ""  # the start of a status row, above the composer
    busy_last_entry: str = ""  # a status row that looks like a reply, so it counts only as the newest entry
    needs_paste: bool = False  # as plain keys, a `!` starts its shell mode or the Enter is lost
    always_hints: bool = False  # an empty composer has a hint, so a blank one holds a draft's last rows
    dark_hints: bool = False  # any text in dark grey truecolor after the glyph is a hint
    hint_sample: str = ""  # in the footer, words in the colour of its hints, which can have any wording
    parks_cursor: bool = False  # the terminal's cursor says nothing of where keys go
    animated: bool = False  # it can scatter tinted braille dots on and around its composer
    sidebar: bool = False  # a list can stand left of its composer, behind a line
    overlay: str = ""  # a row of a dialog that floats over a composer which is still drawn
    starting: str = ""  # the whole footer, while the composer is drawn but an Enter would be put off
    elsewhere: str = ""  # in or under the composer, when it writes to another conversation than the main one
    mode_row: str = ""  # its own footer row, if it shows the user's status line, indented, above that
    generic: bool = False  # the agent's name is not known, so more proof is needed


# For an agent that we know only from descriptions, and have no captures of.
UNCAPTURED = Profile(
    shapes=("ruled", "box", "bare"),
    glyphs=AGENT_GLYPHS + SHELL_GLYPHS,
    placeholder=r"Type a message(\.\.\.|…)|Plan, search, build anything|Add a follow-up",
    dark_hints=True,
)


def combine(profiles: list[Profile]) -> Profile:
    """The profile for an agent of unknown name. It leaves out two bare rules, which prove too little."""

    def any_of(field: str) -> str:
        return "|".join(dict.fromkeys(filter(None, (getattr(each, field) for each in profiles))))

    return Profile(
        shapes=("ruled", "box", "left-bar", "bare"),
        glyphs=AGENT_GLYPHS + SHELL_GLYPHS,
        placeholder=any_of("placeholder"),
        busy_text=any_of("busy_text"),
        busy_footer=any_of("busy_footer"),
        busy_status=any_of("busy_status"),
        busy_last_entry=any_of("busy_last_entry"),
        overlay=any_of("overlay"),
        elsewhere=any_of("elsewhere"),
        generic=True,
    )
