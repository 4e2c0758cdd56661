"""The composer classifier: a pure function of one screen. Only `empty` allows typing, so it needs proof."""

import re
from typing import Literal, NamedTuple

from fm_guardian.panes import ghosts, shapes
from fm_guardian.panes.busy import busy_row
from fm_guardian.panes.profiles import GENERIC, SHELL_GLYPHS, Profile, profile_of
from fm_guardian.panes.screen import Screen, Unreadable
from fm_guardian.panes.shapes import Shape

NO_AGENT = "none"
TAIL_ROWS = 12
_TAIL_BYTES = 1 << 16
_FOOTER_ROWS = 12
_TALLEST_EMPTY = 5  # rows, padding included. A stray line break fits; Gemini and OpenCode scroll past it.

REASONS = {
    "blank": "the composer holds nothing",
    "hint": "the composer holds only the agent's own hint",
    "text": "the composer holds text",
    "scrolled": "the composer shows only blank lines of a draft, whose text may be out of sight",
    "no-agent": "no agent is in the foreground",
    "no-composer": "no composer was found on the screen",
    "menu": "a menu or a question is open",
    "other-conversation": "the composer belongs to a side chat, a subagent or a new session",
    "shell-mode": "the composer would run its text as a shell command",
    "shell-prompt": "a shell or a pager has written under the composer",
    "not-at-the-foot": "more than a footer lies under the composer",
    "broken-frame": "the composer's frame does not add up",
    "cursor-elsewhere": "the cursor is outside the composer",
    "bare-prompt": "this prompt alone does not prove an empty composer",
    "unstyled": "without colours, a hint cannot be told from the same words typed",
    "too-large": "the screen is past the limit of 1 MiB, 1000 rows, 2000 columns or 200,000 characters",
    "invalid-utf8": "the screen is not valid UTF-8",
    "stray-escape": "the screen holds a control sequence that no capture has",
    "no-capture": "the screen could not be read",
    "copy-mode": "the pane is in copy mode, or another tmux mode",
    "input-off": "the pane's input is turned off",
    "synchronized": "synchronize-panes is on, so keys would reach other panes too",
    "blocked": "herdr says that the agent waits for an answer",
}

_PROMPT = re.compile(
    r"[$%#>❯›➜λ»](\s|$)|\[\d+\][+-] |:$|-- \w+ --|[╰└]─\S?$"
    r"|(?=\S)(.*(\(END\)|[$#>❯]|\D%)$|(\(\S+\) )?\[?[\w.-]++@[\w.-].*([$#>]|\D%) )"
)
_CHOICE = re.compile(r"[\s│┃]*+(❯ +\S|[›>●→] *\d+[.)] )")
_KEYS = re.compile(
    r"(^\s*|· )((press )?enter (to )?(confirm|select|continue|view)\b|esc back\b|reverse-i-search:)",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"\d+\. .*\n\d+\. ")

Verdict = Literal["empty", "pending", "unknown"]


class ComposerReading(NamedTuple):
    verdict: Verdict
    reason: str  # a key of REASONS
    busy: bool = False
    reader: str = "none"  # the shape that was found
    row: int | None = None  # the deciding row, from 0
    raw: bytes = b""  # that row as captured
    content: str = ""  # that row without styles; in the composer, also without frame and ghost text
    text: str = ""  # all that is typed in the composer, a line for each row
    rows_evaluated: int = 0
    tail: tuple[bytes, ...] = ()  # the last rows that are not blank, as captured
    busy_row: str = ""
    starting: bool = False  # it looks as this agent does before it is ready

    @property
    def explanation(self) -> str:
        return REASONS.get(self.reason, self.reason)


def classify(
    data: bytes,
    cursor: tuple[int, int] | None = None,
    harness: str = "",
    *,
    busy_re: str = "",
    placeholder_re: str = "",
) -> ComposerReading:
    """`harness` is the agent in the foreground: NO_AGENT if there is none, empty if its name is not known."""
    tail = tuple([row for row in data[-_TAIL_BYTES:].split(b"\n") if row.strip()][-TAIL_ROWS:])
    try:
        screen = Screen(data)
    except Unreadable as error:
        return ComposerReading("unknown", str(error), tail=tail)
    if harness == NO_AGENT:
        return ComposerReading("unknown", "no-agent", tail=tail)
    busy = busy_row(screen.text, harness, busy_re).strip()
    reading = ComposerReading("unknown", "no-composer", bool(busy), tail=tail, busy_row=busy)
    profile = profile_of(harness)
    shape = shapes.find(screen, profile)
    if shape is None:
        asking = any(map(_CHOICE.match, [row for row in screen.rows if row][-TAIL_ROWS:]))
        return reading._replace(reason="menu") if asking else reading

    typed = ghosts.typed_cells(shape, profile, placeholder_re, cursor, styled=screen.styled)
    text = ghosts.text_of(typed)
    verdict: Verdict = "unknown"
    if objection := _objection(screen, shape, profile, cursor, harness):
        reason, row = objection
        content = screen.rows[row].strip()
    else:
        verdict, reason = _judge(screen, shape, profile, text)
        row = next((cell.row for cell in (*typed, *shape.cells) if cell.char != " "), shape.rows.start)
        content = ghosts.text_of([cell for cell in typed if cell.row == row])
    footer = "".join(screen.rows[shape.below :]).strip()
    return reading._replace(
        verdict=verdict,
        reason=reason,
        reader=shape.reader,
        row=row,
        raw=data.split(b"\n")[row],
        content=content,
        text=text,
        rows_evaluated=len(shape.rows),
        starting=bool(profile.starting and re.fullmatch(profile.starting, footer, re.IGNORECASE)),
    )


def _objection(
    screen: Screen, shape: Shape, profile: Profile, cursor: tuple[int, int] | None, harness: str
) -> tuple[str, int] | None:
    """Why keys might not land in this composer, and the row that says so."""
    rows = screen.rows
    footer = [at for at in range(shape.below, len(rows)) if rows[at]]
    # With no floor, a prompt right under the glyph looks like the draft's second row.
    for at in [*shape.rows[1:], *footer] if shape.reader == "bare" else footer:
        if _PROMPT.match(rows[at]):
            return "shell-prompt", at
    for at in footer:
        if _CHOICE.match(rows[at]) or _KEYS.search(rows[at]):
            return "menu", at
        if shapes.RULE.match(rows[at]) or shapes.BOX_TOP.match(rows[at]):
            return "not-at-the-foot", at
    for at in [*shape.rows, *footer] if profile.elsewhere else ():
        if re.search(profile.elsewhere, rows[at], re.IGNORECASE):
            return "other-conversation", at
    if len(footer) > _FOOTER_ROWS:
        return "not-at-the-foot", footer[-1]
    above = [at for at in range(shape.rows.start) if rows[at] and not shapes.RULE.match(rows[at])]
    if above and _KEYS.search(rows[above[-1]]):
        return "menu", above[-1]
    if cursor is None:
        for at in above if profile.overlay else ():
            if re.search(profile.overlay, rows[at]):
                return "menu", at
    elif cursor[1] not in shape.rows:
        # Some agents draw their own cursor, and park the terminal's on a blank row under the footer.
        parked = cursor[1] >= shape.below and not "".join(rows[cursor[1] :])
        drawn = profile is not GENERIC and any(cell.style.reverse for cell in shape.cells)
        if not (harness == "cursor" or (parked and drawn)):
            return "cursor-elsewhere", min(cursor[1], len(rows) - 1)
    return None


def _judge(screen: Screen, shape: Shape, profile: Profile, text: str) -> tuple[Verdict, str]:
    if shape.flaw:
        return "unknown", shape.flaw
    if text:
        if shape.reader == "bare" and _NUMBERED.match(text):
            return "unknown", "menu"
        if not screen.styled and profile.placeholder and re.fullmatch(profile.placeholder, text, re.I):
            return "unknown", "unstyled"
        return "pending", "text"
    ghost = ghosts.text_of(shape.cells)
    if (
        shape.scrolled
        or {"↑", "↓"} & set(ghost.split("\n"))
        or (not ghost and len(shape.rows) > _TALLEST_EMPTY)
    ):
        return "pending", "scrolled"
    if ghost:
        return "empty", "hint"
    if shape.reader == "bare":
        # A shell can have this prompt. And with no floor, a draft after blank lines looks like a footer.
        unbounded = any(screen.rows[shape.below :]) and not screen.first_style(shape.rows.start).background
        if profile is GENERIC or unbounded:
            return "unknown", "bare-prompt"
    if shape.reader == "ruled" and profile is GENERIC:
        # Pi has rules and no glyph, so without a name the glyph itself may be the draft.
        cursor_touches = any(cell.style.reverse for cell in shape.cells[:1])
        if shape.glyph in SHELL_GLYPHS or cursor_touches:
            return "unknown", "bare-prompt"
    return "empty", "blank"
