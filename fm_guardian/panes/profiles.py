"""How each agent draws its composer and shows that it is busy. Data only; patterns ignore case."""

from typing import NamedTuple

AGENT_GLYPHS = "❯›⟩→❭"
SHELL_GLYPHS = ">$%#"


class Profile(NamedTuple):
    shapes: tuple[str, ...]  # names in `shapes.FINDERS`
    glyphs: str = ""  # what may start the composer's first row
    placeholder: str = ""  # a hint of the empty composer; it counts only when drawn as one
    busy_text: str = ""  # anywhere in the last rows, when the two below cannot be used
    busy_footer: str = ""  # one whole item of the footer, under the composer
    busy_status: str = ""  # the start of a status row, above the composer
    needs_paste: bool = False  # as plain keys, a `!` starts its shell mode or the Enter is lost
    dark_hints: bool = False  # any text in dark grey truecolor after the glyph is a hint
    overlay: str = ""  # a row of a dialog that floats over a composer which is still drawn
    starting: str = ""  # the whole footer, while the composer is drawn but an Enter would be put off
    elsewhere: str = (
        ""  # in the composer or under it, when it writes to another conversation than the main one
    )


_SPINNER = r" ?[\u2801-\u28ff] +[^\s\u2800-\u28ff]"
_INTERRUPT = r"esc to interrupt|esc to i\w*…"
_FOLLOW_UP = r"Type a message(\.\.\.|…)|Plan, search, build anything|Add a follow-up"
_PI = Profile(("separated",), busy_text=r"Working(\.\.\.|…)", busy_status=_SPINNER)
_UNSEEN = Profile(("ruled", "box", "bare"), AGENT_GLYPHS + SHELL_GLYPHS, _FOLLOW_UP, dark_hints=True)

PROFILES = {
    "claude": Profile(
        ("ruled", "box", "bare"),
        "❯>",
        r'Try "[^"]*"|Press up to edit queued messages',
        r"esc to interrupt|…\s+\(\d+[smh]",
        _INTERRUPT,
        r"[·✢✳✶✻✽*] (\w[^…]{0,120}…( +\(| *$)|.*(retrying in \d|esc to interrupt\)))",
        elsewhere=r"^❯ (describe a task for a new session|Message @\S+…$)",
    ),
    "codex": Profile(
        ("ruled", "bare"),
        "›",
        r"Ask Codex to do anything",
        r"esc to interrupt",
        rf"{_INTERRUPT}|Waiting for startup",
        r"([◦•] )?\w[^(]{0,120}\((\d+[hm] )*\d+s • esc",
        elsewhere=r"^› Ask a follow-up question|Side from main thread",
        starting=r"\? for shortcuts",
        needs_paste=True,
    ),
    "opencode": Profile(
        ("left-bar",),
        placeholder=r'Ask anything(\.\.\.|…)( "[^"]*")?',
        busy_text=r"esc interrupt",
        busy_footer=r"esc (again to )?interrupt|[■⬝]{4,}.*",
        overlay=r"\w {8,}+esc(/enter)?(\s\s|$)",
        needs_paste=True,
    ),
    "gemini": Profile(
        ("ruled", "box"),
        ">*",  # `*` is its prompt when it approves everything
        r"Type your message( or @path/to/file)?",
        r"esc to cancel",
        busy_status=rf"{_SPINNER}| ?[^\s>✦].*\(esc to cancel, \d+[smh][\d sm]*\)",
        needs_paste=True,
    ),
    "pi": _PI,
    "pi-signed": _PI,
    # From descriptions alone: we have no captures of these.
    "omp": _UNSEEN._replace(shapes=(*_UNSEEN.shapes, "separated"), busy_text=_PI.busy_text),
    "grok": _UNSEEN._replace(busy_text=r"Ctrl\+c:cancel"),
    "kimi": _UNSEEN._replace(busy_text=r"^\s*[\U0001f311-\U0001f318]\s+·\s"),
    "cursor": _UNSEEN._replace(busy_text=r"ctrl\+c to stop"),
    "muse": _UNSEEN._replace(busy_text=r"esc to interrupt"),
    "devin": _UNSEEN._replace(busy_text=r"esc twice to interrupt"),
    "agy": _UNSEEN._replace(busy_text=r"esc to cancel"),
}


def _any(field: str) -> str:
    return "|".join(dict.fromkeys(filter(None, (getattr(each, field) for each in PROFILES.values()))))


# For an agent whose name we do not know. Two rules with nothing between them prove too little here.
GENERIC = Profile(
    ("ruled", "box", "left-bar", "bare"),
    AGENT_GLYPHS + SHELL_GLYPHS,
    _any("placeholder"),
    _any("busy_text"),
    _any("busy_footer"),
    _any("busy_status"),
    overlay=_any("overlay"),
    elsewhere=_any("elsewhere"),
)


def profile_of(harness: str) -> Profile:
    return PROFILES.get(harness, GENERIC)
