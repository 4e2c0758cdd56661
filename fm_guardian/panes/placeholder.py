"""Which characters in a composer are the agent's hint, and which were typed. In doubt, they were typed."""

import re
from typing import NamedTuple

from fm_guardian.panes.profiles import Profile
from fm_guardian.panes.screen import Cell, Colour, Screen, grey_level
from fm_guardian.panes.shapes import Shape

# What an agent shows in place of a long paste or a picture. It is a draft, however it is drawn.
ATTACHMENT = re.compile(r"\[(?:paste|image)[^\[\]]{0,60}\]", re.IGNORECASE)
_BRAILLE = re.compile("[\u2800-\u28ff]")


class HintCandidate(NamedTuple):
    """A composer's text that is not all dim, and may still be a hint."""

    visible: list[Cell]
    text: str
    known: bool  # its wording is that of a known placeholder
    drawn_cursor: Cell | None  # the reversed cell of an agent that draws its own cursor
    cursor_on_row: bool  # the terminal's cursor is on its first row

    @property
    def body(self) -> list[Cell]:
        """The text without a drawn cursor that stands on its first character."""
        return self.visible[1:] if self.drawn_cursor is self.visible[0] else self.visible

    @property
    def follows_drawn_cursor(self) -> bool:
        return self.drawn_cursor is not None and self.drawn_cursor is not self.visible[0]


def text_of(cells: list[Cell]) -> str:
    rows: dict[int, list[str]] = {}
    for cell in cells:
        rows.setdefault(cell.row, []).append(cell.char)
    return "\n".join("".join(chars).strip() for chars in rows.values()).strip()


def erase_animation(screen: Screen, glyphs: str) -> None:
    """Remove the dots of Codex's animation from its composer, and from the rows around it.

    Typed text is never tinted, and never above the glyph. So a row of tinted dots there is the proof.
    """
    rows = screen.rows
    first = next((at for at in reversed(range(1, len(rows))) if rows[at].startswith(tuple(glyphs))), None)
    if first is None or not _BRAILLE.search(rows[first - 1]) or _BRAILLE.sub("", rows[first - 1]).strip():
        return
    for row in range(first - 1, len(rows)):
        dots = [cell for cell in screen.cells(row) if _BRAILLE.match(cell.char)]
        if all(cell.is_tinted_braille for cell in dots):
            screen.erase(row, _BRAILLE)
        elif row < first:
            return


def typed_cells(
    shape: Shape, profile: Profile, placeholder_re: str, cursor: tuple[int, int] | None, *, styled: bool
) -> list[Cell]:
    """The composer's cells without its hint."""
    cells = _without_animation(shape.cells)
    visible = [cell for cell in cells if cell.char != " "]
    if not visible:
        return []
    text = " ".join(text_of(cells).split())
    solid = [cell for cell in cells if not cell.style.dim]
    if ATTACHMENT.search(text):
        return cells
    if _cursor_is_past(visible[0], shape, cursor):
        return solid if text_of(solid) else cells
    if not text_of(solid):
        return []
    candidate = HintCandidate(
        visible=visible,
        text=text,
        known=_is_placeholder(text, profile, placeholder_re),
        drawn_cursor=next((cell for cell in cells if cell.style.reverse), None),
        cursor_on_row=cursor is not None and cursor[1] == visible[0].row,
    )
    if _shows_typing(candidate, profile, placeholder_re):
        return solid
    is_hint = _is_styled_hint(candidate, shape, profile) if styled else _is_plain_hint(candidate, shape)
    return [] if is_hint else solid


def _without_animation(cells: list[Cell]) -> list[Cell]:
    """Drop the tinted braille that Codex scatters around its hint, while the hint is in its place."""
    if not any(cell.style.dim and cell.char.isalpha() for cell in cells[:2]):
        return cells
    return [cell for cell in cells if not cell.is_tinted_braille]


def _cursor_is_past(first: Cell, shape: Shape, cursor: tuple[int, int] | None) -> bool:
    """No agent puts its cursor after the start of a hint."""
    if cursor is None:
        return False
    column, row = cursor
    return row in shape.rows and (row, column) > (first.row, first.column)


def _is_placeholder(text: str, profile: Profile, placeholder_re: str) -> bool:
    if profile.placeholder and re.fullmatch(profile.placeholder, text, re.IGNORECASE):
        return True
    return bool(placeholder_re and re.match(placeholder_re, text, re.IGNORECASE))


def _shows_typing(candidate: HintCandidate, profile: Profile, placeholder_re: str) -> bool:
    """Whether something was added to a placeholder, or the drawn cursor has moved past the text's start."""
    patterns = filter(None, (profile.placeholder, placeholder_re))
    if not candidate.known and any(re.search(each, candidate.text, re.IGNORECASE) for each in patterns):
        return True
    drawn, first = candidate.drawn_cursor, candidate.visible[0]
    return drawn is not None and (drawn.row, drawn.column) > (first.row, first.column)


def _is_plain_hint(candidate: HintCandidate, shape: Shape) -> bool:
    """Without colours, only a known placeholder counts, with the cursor before it or a frame around it."""
    return candidate.known and (candidate.cursor_on_row or shape.reader in ("box", "left-bar"))


def _is_styled_hint(candidate: HintCandidate, shape: Shape, profile: Profile) -> bool:
    body = candidate.body
    after_cursor = {cell.style.colour for cell in candidate.visible[1:]} if candidate.cursor_on_row else None
    if profile.hint_sample and shape.hint_colour and after_cursor == {shape.hint_colour}:
        return True
    if len(body) >= 3 and all(cell.style.dim for cell in body):  # the drawn cursor stands on a dim hint
        return candidate.known or candidate.visible[0].char.isalpha()
    colours = {cell.style.colour for cell in body}
    return len(colours) == 1 and _is_hint_colour(colours.pop(), candidate, shape, profile)


def _is_hint_colour(colour: Colour, candidate: HintCandidate, shape: Shape, profile: Profile) -> bool:
    level = grey_level(colour) or 0
    themed = bool(colour) and colour == shape.hint_colour
    if candidate.known:
        return themed or candidate.follows_drawn_cursor or 70 <= level <= 190
    # For new wording, believe only the theme's own colour for hints, in a hint's place.
    if themed and " " in candidate.text and (candidate.follows_drawn_cursor or shape.reader == "left-bar"):
        return True
    return profile.dark_hints and candidate.cursor_on_row and len(colour) == 3 and 50 <= level < 128
