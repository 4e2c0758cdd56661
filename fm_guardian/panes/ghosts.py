"""Which characters in a composer the agent drew as a hint, and which somebody typed."""

import re

from fm_guardian.panes.profiles import Profile
from fm_guardian.panes.screen import Cell, grey_level
from fm_guardian.panes.shapes import Shape

# What an agent shows in place of a long paste or a picture. It is a draft, however it is drawn.
ATTACHMENT = re.compile(r"\[(?:paste|image)[^\[\]]{0,60}\]", re.IGNORECASE)


def text_of(cells: list[Cell]) -> str:
    rows: dict[int, list[str]] = {}
    for cell in cells:
        rows.setdefault(cell.row, []).append(cell.char)
    return "\n".join("".join(chars).strip() for chars in rows.values()).strip()


def typed_cells(
    shape: Shape, profile: Profile, placeholder_re: str, cursor: tuple[int, int] | None, *, styled: bool
) -> list[Cell]:
    """The composer's cells without its ghost text. In doubt, text is typed."""
    cells = shape.cells
    if any(cell.style.dim and cell.char.isalpha() for cell in cells[:2]):  # typing would move the hint
        cells = [cell for cell in cells if not _is_animation(cell)]
    visible = [cell for cell in cells if cell.char != " "]
    if not visible:
        return []
    first = visible[0]
    text = " ".join(text_of(cells).split())
    solid = [cell for cell in cells if not cell.style.dim]
    # No agent puts its cursor after the start of a hint.
    passed = cursor is not None and cursor[1] in shape.rows and cursor[::-1] > (first.row, first.column)
    if ATTACHMENT.search(text) or (passed and not text_of(solid)):
        return cells
    if passed or not text_of(solid):
        return solid

    patterns = [pattern for pattern in (profile.placeholder, placeholder_re) if pattern]

    def is_known(words: str) -> bool:
        return any(re.fullmatch(pattern, words, re.IGNORECASE) for pattern in patterns)

    known = is_known(text) or bool(placeholder_re and re.match(placeholder_re, text, re.IGNORECASE))
    if not known and any(re.search(pattern, text, re.IGNORECASE) for pattern in patterns):
        return solid  # a hint with something added
    drawn_cursor = next((cell for cell in cells if cell.style.reverse), None)
    if drawn_cursor and drawn_cursor[:2] > first[:2]:
        return solid
    at_start = cursor is not None and cursor[1] == first.row
    if not styled:
        return [] if known and (at_start or shape.reader in ("box", "left-bar")) else solid

    body = visible[1:] if drawn_cursor is first else visible
    if len(body) >= 3 and all(cell.style.dim for cell in body):
        return [] if known or first.char.isalpha() else solid  # the drawn cursor stands on the hint
    colours = {cell.style.colour for cell in body}
    if len(colours) != 1:
        return solid
    colour = colours.pop()
    level = grey_level(colour) or 0
    after_cursor = drawn_cursor is not None and drawn_cursor is not first
    themed = bool(colour) and colour == shape.hint_colour
    if known:
        hint = themed or after_cursor or 70 <= level <= 190
    else:  # new wording: believe only the theme's own colour for hints, in a hint's place
        hint = themed and " " in text and (after_cursor or shape.reader == "left-bar")
        hint |= profile.dark_hints and at_start and len(colour) == 3 and 50 <= level < 128
    return [] if hint else solid


def _is_animation(cell: Cell) -> bool:
    """Codex scatters tinted braille around its hint."""
    return "\u2800" <= cell.char <= "\u28ff" and (cell.style.dim or bool(cell.style.colour))
