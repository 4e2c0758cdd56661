"""A captured screen as rows of text, with the style of each character worked out only when asked."""

import functools
import re
import unicodedata
from typing import NamedTuple

from fm_guardian.panes.model import SCREEN_LIMIT
from fm_guardian.panes.reasons import ComposerReason

ROW_LIMIT = 1000
COLUMN_LIMIT = 2000
CHARACTER_LIMIT = 200_000

_SGR = re.compile(r"\x1b\[([0-9;:]{0,100})m")
_LINK = re.compile(r"\x1b\]8;[^\x00-\x1f]*(?:\x07|\x1b\\)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SPACES = re.compile("[\t\r\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]")
_UNSEEN = re.compile("[\u200b\ufeff\u2063\x0e\x0f]")  # the last two are tmux's shifts of character set
_CUBE = (0, 95, 135, 175, 215, 255)

Colour = tuple[int, ...]  # () is the default, (n,) is of the palette, (r, g, b) is truecolor


class Unreadable(ValueError):
    """No capture looks like this."""

    def __init__(self, reason: ComposerReason) -> None:
        super().__init__(reason)
        self.reason = reason


class Style(NamedTuple):
    dim: bool = False
    reverse: bool = False
    colour: Colour = ()
    background: Colour = ()


class Cell(NamedTuple):
    row: int
    column: int
    char: str
    style: Style

    @property
    def is_tinted_braille(self) -> bool:
        return "\u2800" <= self.char <= "\u28ff" and (self.style.dim or bool(self.style.colour))


def blanked(text: str) -> str:
    """Turn every kind of space into a plain one, and drop the characters that have no width."""
    return _UNSEEN.sub("", _SPACES.sub(" ", text))


def plain_text(data: bytes) -> str:
    """A capture without its colours and links."""
    return _SGR.sub("", _LINK.sub("", data.decode(errors="replace"))).replace("\r\n", "\n")


def exact_rows(data: bytes) -> list[str]:
    """A capture's rows as the terminal holds them, with every hidden character."""
    return [row.rstrip(" \t") for row in re.sub("[\x0e\x0f]", "", plain_text(data)).split("\n")]


class Screen:
    def __init__(self, data: bytes) -> None:
        if len(data) > SCREEN_LIMIT or data.count(b"\n") > ROW_LIMIT:
            raise Unreadable(ComposerReason.TOO_LARGE)
        try:
            text = blanked(_LINK.sub("", data.decode()))
        except UnicodeDecodeError:
            raise Unreadable(ComposerReason.INVALID_UTF8) from None
        self.text, styles = _SGR.subn("", text)
        if _CONTROL.search(self.text):
            raise Unreadable(ComposerReason.STRAY_ESCAPE)
        self.styled = styles > 0
        self.rows = [row.rstrip(" ") for row in self.text.split("\n")]
        if max(map(len, self.rows)) > COLUMN_LIMIT or sum(map(len, self.rows)) > CHARACTER_LIMIT:
            raise Unreadable(ComposerReason.TOO_LARGE)
        self._styled_rows = text.split("\n")
        self._starts = [Style()]

    def cells(self, row: int) -> list[Cell]:
        style = self._start_style(row)
        found: list[Cell] = []
        for at, part in enumerate(_SGR.split(self._styled_rows[row])):
            if at % 2:
                style = _restyle(style, part)
            else:
                found += [Cell(row, column, char, style) for column, char in enumerate(part, len(found))]
        return found[: len(self.rows[row]) + 2]  # a drawn cursor can follow the text; the rest is padding

    def erase(self, row: int, characters: re.Pattern[str]) -> None:
        """Put a space in place of each of these characters in the row."""
        self._styled_rows[row] = characters.sub(" ", self._styled_rows[row])
        self.rows[row] = characters.sub(" ", self.rows[row]).rstrip(" ")

    def first_style(self, row: int) -> Style:
        """The style of the first visible character of a row that is not blank."""
        return self.style_at(row, indent(self.rows[row]))

    def style_at(self, row: int, column: int) -> Style:
        style = self._start_style(row)
        for at, part in enumerate(_SGR.split(self._styled_rows[row])):
            if at % 2:
                style = _restyle(style, part)
            elif (column := column - len(part)) < 0:
                break
        return style

    def _start_style(self, row: int) -> Style:
        while len(self._starts) <= row:  # a style carries over the end of a row
            codes = _SGR.findall(self._styled_rows[len(self._starts) - 1])
            self._starts.append(functools.reduce(_restyle, codes, self._starts[-1]))
        return self._starts[row]


def indent(row: str) -> int:
    return len(row) - len(row.lstrip(" "))


@functools.lru_cache(maxsize=64)  # the same rules are measured on every screen
def width(row: str) -> int:
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in row)


def is_red(colour: Colour) -> bool:
    """Whether it is a red or a pink, as themes use for errors, and not an orange or a purple."""
    match colour:
        case (number,) if 16 <= number < 232:
            return is_red(_from_cube(number))
        case (red, green, blue):
            return red - green > 50 and green - 25 <= blue < red
    return colour in ((1,), (9,))


def _from_cube(number: int) -> Colour:
    return tuple(_CUBE[(number - 16) // step % 6] for step in (36, 6, 1))


def grey_level(colour: Colour) -> float | None:
    """The brightness, from 0 to 255, of a colour that is close to grey."""
    match colour:
        case (8,):
            return 128
        case (number,) if number >= 232:
            return 8 + 10 * (number - 232)
        case (number,) if number >= 16:
            return grey_level(_from_cube(number))
        case (red, green, blue) if max(colour) - min(colour) <= 48:
            return 0.299 * red + 0.587 * green + 0.114 * blue
    return None


@functools.lru_cache(maxsize=1024)
def _restyle(style: Style, parameters: str) -> Style:
    dim, reverse, colour, background = style
    words = iter(parameters.split(";"))
    for word in words:
        code, *operands = (int(part or 0) for part in word.split(":"))
        if code in (38, 48, 58):
            if not operands:
                operands = [_number(next(words, ""))]
                operands += [_number(next(words, "")) for _ in range(3 if operands[0] == 2 else 1)]
            given = tuple(operands[1:][-3:])
            colour = given if code == 38 else colour
            background = given if code == 48 else background
        elif code == 0:
            dim, reverse, colour, background = Style()
        elif code in (2, 22):
            dim = code == 2
        elif code in (7, 27):
            reverse = code == 7
        elif 30 <= code <= 39 or 90 <= code <= 97:
            colour = () if code == 39 else (code % 10 + (8 if code >= 90 else 0),)
        elif 40 <= code <= 49 or 100 <= code <= 107:
            background = () if code == 49 else (code % 10 + (8 if code >= 100 else 0),)
    return Style(dim, reverse, colour, background)


def _number(word: str) -> int:
    return int(word.partition(":")[0] or 0)
