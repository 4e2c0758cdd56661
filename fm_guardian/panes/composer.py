"""The composer classifier: a pure function of one screen. Only `empty` allows typing, so it needs proof."""

import re
from typing import NamedTuple

from fm_guardian.panes import placeholder, shapes
from fm_guardian.panes.busy import busy_row
from fm_guardian.panes.profiles import SHELL_GLYPHS, Profile
from fm_guardian.panes.reasons import ComposerReason, ComposerVerdict
from fm_guardian.panes.screen import Screen, Unreadable, indent
from fm_guardian.panes.shapes import Shape

TAIL_ROWS = 12
_TAIL_BYTES = 1 << 16
_FOOTER_ROWS = 12
_TALLEST_EMPTY = 5  # rows, padding included. A stray line break fits; Gemini and OpenCode scroll past it.

_PROMPT = re.compile(
    r"[$%#>❯›➜λ»](\s|$)|\[\d+\][+-] |:$|-- \w+ --|[╰└]─\S?$"
    r"|(?=\S)(.*(\(END\)|[$#>❯]|\D%)$|(\(\S+\) )?\[?[\w.-]++@[\w.-].*([$#>]|\D%) )"
)
_CHOICE = re.compile(r"[\s│┃]*+(❯ +\S|[›>●→] *\d+[.)] )")
_KEYS = re.compile(
    r"(^\s*|· )((press )?enter (to )?(confirm|select|continue|view)\b|esc back\b|reverse-i-search:)",
    re.IGNORECASE,
)
_NOTICE = "any other key to"  # ends a notice that is drawn over the composer
_NUMBERED = re.compile(r"\d+\. .*\n\d+\. ")
_NUMBERED_CHOICE = re.compile(r"\s*\S *\d+[.)] ")
_VERDICTS = {  # every other reason gives `unknown`
    ComposerReason.BLANK: ComposerVerdict.EMPTY,
    ComposerReason.HINT: ComposerVerdict.EMPTY,
    ComposerReason.TEXT: ComposerVerdict.PENDING,
    ComposerReason.SCROLLED: ComposerVerdict.PENDING,
}


class ComposerReading(NamedTuple):
    verdict: ComposerVerdict
    reason: ComposerReason
    busy: bool = False
    reader: str = "none"  # the shape that was found
    row: int | None = None  # the deciding row, from 0
    raw: bytes = b""  # that row as captured
    content: str = ""  # that row without styles; in the composer, also without frame and hint
    text: str = ""  # all that is typed in the composer, a line for each row
    rows_evaluated: int = 0
    tail: tuple[bytes, ...] = ()  # the last rows that are not blank, as captured
    busy_row: str = ""
    starting: bool = False  # it looks as this agent does before it is ready
    place: range = range(0)  # the composer's rows
    hint: str = ""  # what the agent shows in an empty composer

    @property
    def explanation(self) -> str:
        return self.reason.explanation


class Objection(NamedTuple):
    """Why keys might not land in a composer, and the row that says so."""

    reason: ComposerReason
    row: int


def classify(
    data: bytes,
    cursor: tuple[int, int] | None,
    profile: Profile | None,
    *,
    busy_re: str = "",
    placeholder_re: str = "",
    parsed: Screen | None = None,
) -> ComposerReading:
    """`profile` is the foreground agent's, or None if there is none. `parsed` is `data` as a Screen."""
    tail = tuple([row for row in data[-_TAIL_BYTES:].split(b"\n") if row.strip()][-TAIL_ROWS:])
    try:
        screen = parsed or Screen(data)
    except Unreadable as error:
        return ComposerReading(ComposerVerdict.UNKNOWN, error.reason, tail=tail)
    if profile is None:
        return ComposerReading(ComposerVerdict.UNKNOWN, ComposerReason.NO_AGENT, tail=tail)
    busy = busy_row(screen.text, profile, busy_re).strip()
    reading = ComposerReading(
        ComposerVerdict.UNKNOWN, ComposerReason.NO_COMPOSER, busy=bool(busy), tail=tail, busy_row=busy
    )
    if profile.animated:
        placeholder.erase_animation(screen, profile.glyphs)
    if profile.sidebar:
        shapes.erase_sidebar(screen)
    shape = shapes.find(screen, profile)
    if shape is None:
        asking = any(map(_CHOICE.match, [row for row in screen.rows if row][-TAIL_ROWS:]))
        return reading._replace(reason=ComposerReason.MENU) if asking else reading

    typed = placeholder.typed_cells(shape, profile, placeholder_re, cursor, styled=screen.styled)
    text = placeholder.text_of(typed)
    objection = (
        _objection_below(screen, shape, profile, cursor)
        or _objection_above(screen, shape, profile, cursor)
        or _objection_of_cursor(screen, shape, profile, cursor)
    )
    if objection:
        reason, row = objection
        content = screen.rows[row].strip()
    else:
        reason = _judge(screen, shape, profile, text)
        row = next((cell.row for cell in (*typed, *shape.cells) if cell.char != " "), shape.rows.start)
        content = placeholder.text_of([cell for cell in typed if cell.row == row])
    footer = "".join(screen.rows[shape.below :]).strip()
    return reading._replace(
        verdict=_VERDICTS.get(reason, ComposerVerdict.UNKNOWN),
        reason=reason,
        reader=shape.reader,
        row=row,
        raw=data.split(b"\n")[row],
        content=content,
        text=text,
        rows_evaluated=len(shape.rows),
        starting=bool(profile.starting and re.fullmatch(profile.starting, footer, re.IGNORECASE)),
        place=shape.rows,
        hint="" if text else placeholder.text_of(shape.cells),
    )


def _objection_below(
    screen: Screen, shape: Shape, profile: Profile, cursor: tuple[int, int] | None
) -> Objection | None:
    rows = screen.rows
    footer = [at for at in range(shape.below, len(rows)) if rows[at]]
    # With no floor, a prompt right under the glyph looks like the draft's second row.
    for at in [*shape.rows[1:], *footer] if shape.reader == "bare" else footer:
        if _PROMPT.match(rows[at]):
            return Objection(ComposerReason.SHELL_PROMPT, at)
    status_line = _status_line(rows, footer, profile, focused=cursor is not None and cursor[1] in shape.rows)
    for at in footer:
        if (
            _KEYS.search(rows[at])
            or _NOTICE in rows[at]
            or (at not in status_line and _CHOICE.match(rows[at]))
        ):
            return Objection(ComposerReason.MENU, at)
        if at not in status_line and (shapes.RULE.match(rows[at]) or shapes.BOX_TOP.match(rows[at])):
            return Objection(ComposerReason.NOT_AT_THE_FOOT, at)
    for at in [*shape.rows, *footer]:
        if profile.elsewhere and re.search(profile.elsewhere, rows[at], re.IGNORECASE):
            return Objection(ComposerReason.OTHER_CONVERSATION, at)
    if len(footer) > _FOOTER_ROWS:
        return Objection(ComposerReason.NOT_AT_THE_FOOT, footer[-1])
    return None


def _status_line(rows: list[str], footer: list[int], profile: Profile, *, focused: bool) -> list[int]:
    """The footer's rows that are the user's own text, which may look like a rule or a menu."""
    if not profile.mode_row:
        return []
    end = next((at for at in reversed(footer) if re.search(profile.mode_row, rows[at])), None)
    if end is None:
        end = len(rows) if focused else 0
    return [at for at in footer if at < end and indent(rows[at]) > 1 and not _NUMBERED_CHOICE.match(rows[at])]


def _objection_above(
    screen: Screen, shape: Shape, profile: Profile, cursor: tuple[int, int] | None
) -> Objection | None:
    rows = screen.rows
    above = [at for at in range(shape.rows.start) if rows[at] and not shapes.RULE.match(rows[at])]
    if above and _KEYS.search(rows[above[-1]]):
        return Objection(ComposerReason.MENU, above[-1])
    if cursor is None and profile.overlay:
        for at in above:
            if re.search(profile.overlay, rows[at]):
                return Objection(ComposerReason.MENU, at)
    return None


def _objection_of_cursor(
    screen: Screen, shape: Shape, profile: Profile, cursor: tuple[int, int] | None
) -> Objection | None:
    if cursor is None or cursor[1] in shape.rows or profile.parks_cursor:
        return None
    _, row = cursor
    # Some agents draw their own cursor, and park the terminal's on a blank row under the footer.
    parked = row >= shape.below and not "".join(screen.rows[row:])
    drawn = not profile.generic and any(cell.style.reverse for cell in shape.cells)
    if parked and drawn:
        return None
    return Objection(ComposerReason.CURSOR_ELSEWHERE, min(row, len(screen.rows) - 1))


def _judge(screen: Screen, shape: Shape, profile: Profile, text: str) -> ComposerReason:
    if shape.flaw:
        return shape.flaw
    if text:
        if shape.reader == "bare" and _NUMBERED.match(text):
            return ComposerReason.MENU
        if not screen.styled and profile.placeholder and re.fullmatch(profile.placeholder, text, re.I):
            return ComposerReason.UNSTYLED
        return ComposerReason.TEXT
    hint = placeholder.text_of(shape.cells)
    if (
        shape.scrolled
        or {"↑", "↓"} & set(hint.split("\n"))
        or (not hint and (profile.always_hints or len(shape.rows) > _TALLEST_EMPTY))
    ):
        return ComposerReason.SCROLLED
    if hint:
        return ComposerReason.HINT
    return ComposerReason.BARE_PROMPT if _could_be_a_prompt(screen, shape, profile) else ComposerReason.BLANK


def _could_be_a_prompt(screen: Screen, shape: Shape, profile: Profile) -> bool:
    """Whether a glyph with nothing after it is too little to prove an empty composer."""
    if shape.reader == "bare":
        # A shell can have this prompt. And with no floor, a draft after blank lines looks like a footer.
        unbounded = any(screen.rows[shape.below :]) and not screen.first_style(shape.rows.start).background
        return profile.generic or unbounded
    if shape.reader == "ruled" and profile.generic:
        # Pi has rules and no glyph, so without a name the glyph itself may be the draft.
        return shape.glyph in SHELL_GLYPHS or any(cell.style.reverse for cell in shape.cells[:1])
    return False
