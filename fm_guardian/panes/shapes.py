"""Where the composer is. Each finder gives the lowest instance of one shape, and judges nothing in it."""

import re
from collections.abc import Callable
from typing import NamedTuple

from fm_guardian.panes.profiles import AGENT_GLYPHS, Profile
from fm_guardian.panes.reasons import ComposerReason
from fm_guardian.panes.screen import Cell, Colour, Screen, indent, width

# A rule may carry titles, as in `──── plan ─`.
RULE = re.compile(r" *+(?:[─━═]{8,}|▄{8,}|▀{8,}|(?=.*[─━]{4})[─━]++(?: [^─━]+ [─━]++)++)$")
BOX_TOP = re.compile(r" *+([╭┌╔┏+])[─━═-].*[─━═-][╮┐╗┓+]$")
_BOX_BOTTOM = re.compile(r" *+([╰└╚┗+])[─━═-].*[╯┘╝┛+]$")
_FAMILIES = {"╰": ("╭", "│"), "└": ("┌", "│"), "╚": ("╔", "║"), "┗": ("┏", "┃"), "+": ("+", "|")}
_MODE = re.compile(r"(Build|Plan|Shell)( +·|  |$)")
_MORE = re.compile(r"[↑↓] \d")  # the title of a rule that hides rows, as in `─── ↑ 4 more ───`
_SIDEBAR = re.compile("^[^│]*│ ?")
_TITLE_SLACK = 3  # a titled edge can be this much wider than the other


class Shape(NamedTuple):
    reader: str
    rows: range  # those that can hold text
    below: int  # the first row of the footer
    cells: list[Cell]  # the text, without frame or glyph
    glyph: str = ""
    hint_colour: Colour = ()  # what this agent's theme draws its hints in, where the frame shows it
    flaw: ComposerReason | None = None  # why this cannot be called empty
    scrolled: bool = False  # the frame says that some rows are out of sight


def find(screen: Screen, profile: Profile) -> Shape | None:
    found = [shape for name in profile.shapes if (shape := FINDERS[name](screen, profile))]
    framed = max((shape for shape in found if shape.reader != "bare"), key=lambda s: s.below, default=None)
    bare = next((shape for shape in found if shape.reader == "bare"), None)
    # Under a frame, `→` starts a status line, and `❯` or `»` a prompt. Other glyphs make the frame history.
    if bare and (not framed or (bare.rows.start >= framed.below and bare.glyph not in "→❯»")):
        return bare
    return framed


def erase_sidebar(screen: Screen) -> None:
    """Remove what stands left of the composer. A sidebar with a footer of its own has the keys, and stays."""
    foot = [row for row in screen.rows if row][-2:]
    if len(foot) == 2 and re.fullmatch(" +│─{8,}", foot[0]) and re.match(" +│ ", foot[1]):
        for row in range(len(screen.rows)):
            screen.erase(row, _SIDEBAR)


def _lowest(rows: list[str], pattern: re.Pattern[str]) -> int | None:
    return next((at for at in reversed(range(len(rows))) if pattern.match(rows[at])), None)


def _cells(screen: Screen, rows: range, left: int = 0, right: int | None = None) -> list[Cell]:
    return [cell for row in rows for cell in screen.cells(row)[left:right]]


def _after_glyph(shape: Shape, glyphs: str) -> Shape | None:
    """Only one glyph is the agent's, and only on the first row."""
    for at, cell in enumerate(shape.cells):
        if cell.char != " ":
            if cell.row != shape.rows.start or cell.char not in glyphs + "!":
                return None
            flaw = ComposerReason.SHELL_MODE if cell.char == "!" else shape.flaw
            return shape._replace(cells=shape.cells[at + 1 :], glyph=cell.char, flaw=flaw)
    return None


def _separated(screen: Screen, profile: Profile) -> Shape | None:
    bottom = _lowest(screen.rows, RULE)
    if profile.mode_row:  # an indented rule is part of the user's status line
        bottom = _lowest(["" if indent(row) > 1 else row for row in screen.rows], RULE) or bottom
    if bottom is None:
        return None
    floor = screen.rows[bottom]
    for top in reversed(range(bottom)):
        row = screen.rows[top]
        # A rule that was typed into the draft differs from the frame in place, length or colour.
        if not RULE.match(row) or indent(row) != indent(floor):
            continue
        titled = " " in row.strip() or " " in floor.strip()
        if abs(width(row) - width(floor)) > (_TITLE_SLACK if titled else 0):
            continue
        if screen.first_style(bottom).colour and not screen.first_style(top).colour:
            continue
        rows = range(top + 1, bottom)
        scrolled = bool(_MORE.search(row) or _MORE.search(floor))
        return Shape("separated", rows, bottom + 1, _cells(screen, rows), scrolled=scrolled) if rows else None
    return None


def _ruled(screen: Screen, profile: Profile) -> Shape | None:
    shape = _separated(screen, profile)
    if not shape:
        return None
    footer = shape.below < len(screen.rows) and screen.rows[shape.below]
    colour = screen.first_style(shape.below).colour if footer else ()
    colour = () if profile.hint_sample else colour
    for at in range(shape.below, len(screen.rows)) if profile.hint_sample else ():
        if sample := re.search(profile.hint_sample, screen.rows[at]):
            colour = screen.style_at(at, sample.start()).colour
    shape = shape._replace(reader="ruled", hint_colour=colour)
    if _MORE.search(screen.rows[shape.rows.start - 1]):
        return shape  # the glyph has gone up with the first row
    return _after_glyph(shape, profile.glyphs)


def _box(screen: Screen, profile: Profile) -> Shape | None:
    bottom = _lowest(screen.rows, _BOX_BOTTOM)
    if bottom is None:
        return None
    left = indent(screen.rows[bottom])
    corner, side = _FAMILIES[screen.rows[bottom][left]]
    top = bottom - 1
    while top >= 0 and screen.rows[top][left:].startswith(side) and screen.rows[top].endswith(side):
        top -= 1
    rows = range(top + 1, bottom)
    if top < 0 or not rows or not BOX_TOP.match(screen.rows[top]) or screen.rows[top][left:][:1] != corner:
        return None
    cells = [cell for row in rows for cell in screen.cells(row)[left + 1 : len(screen.rows[row]) - 1]]
    widths = [width(row) for row in screen.rows[top : bottom + 1]]
    flaw = ComposerReason.BROKEN_FRAME if max(widths) - min(widths) > _TITLE_SLACK else None
    shape = Shape("box", rows, bottom + 1, cells, flaw=flaw)
    hinted = re.fullmatch(profile.placeholder, "".join(cell.char for cell in cells).strip(), re.IGNORECASE)
    return _after_glyph(shape, profile.glyphs) or (shape if hinted else None)


def _left_bar(screen: Screen, profile: Profile) -> Shape | None:
    last = _lowest(screen.rows, re.compile(" *┃"))
    if last is None:
        return None
    left = indent(screen.rows[last])
    floor = re.match(rf" {{{left}}}╹▀*", "".join(screen.rows[last + 1 : last + 2]))
    right = floor.end() if floor and "▀" in floor[0] else None  # a sidebar can share these rows
    first = last
    while first and screen.rows[first - 1][left:].startswith("┃"):
        first -= 1
    texts = [row[left + 1 : right].strip() for row in screen.rows[first : last + 1]]
    # The last row names the mode and the model. In a narrow pane it wraps.
    wrapped = len(texts) >= 5 and not texts[-3] and "·" in texts[-2] and not _MODE.match(texts[-1])
    mode = last - wrapped
    label = texts[mode - first]
    if mode == first or not (_MODE.match(label) or (floor and "·" in label)):
        return None
    colours = [cell.style.colour for cell in screen.cells(mode)[left + 1 : right] if cell.char != " "]
    dot = label.replace(" ", "").find("·")
    colour = colours[dot] if dot >= 0 and set(colours[dot:]) != {colours[dot]} else ()
    rows = range(first, mode)
    flaw = ComposerReason.SHELL_MODE if label.startswith("Shell") else None
    cells = _cells(screen, rows, left + 1, right)
    return Shape("left-bar", rows, last + 1 + bool(floor), cells, "", colour, flaw)


def _bare(screen: Screen, profile: Profile) -> Shape | None:
    glyphs = "".join(glyph for glyph in profile.glyphs if glyph in AGENT_GLYPHS)
    # A draft's later rows are indented, so one of them that starts with a glyph is not the first.
    first = _lowest(screen.rows, re.compile(f" ?[{glyphs}!]"))
    if first is None:
        first = _lowest(screen.rows, re.compile(f" +[{glyphs}]"))
    if first is None:
        return None
    band = screen.first_style(first).background
    end = first + 1
    for at, row in enumerate(screen.rows[end:], end):
        if not row:
            continue
        if RULE.match(row) or not (at == end or (band and screen.first_style(at).background == band)):
            break
        end = at + 1
    rows = range(first, end)
    return _after_glyph(Shape("bare", rows, end, _cells(screen, rows)), glyphs)


FINDERS: dict[str, Callable[[Screen, Profile], Shape | None]] = {
    "ruled": _ruled,
    "separated": _separated,
    "box": _box,
    "left-bar": _left_bar,
    "bare": _bare,
}
