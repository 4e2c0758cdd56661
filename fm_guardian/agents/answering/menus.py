"""A dialog with numbered options, as a screen shows it, and how its words are compared with a record's."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from fm_guardian.agents.request import DialogKind


class Subject(Enum):
    """What a dialog or a tool call is about."""

    COMMAND = auto()
    EDIT = auto()
    QUESTION = auto()
    PLAN = auto()
    OTHER = auto()


class MenuOption(NamedTuple):
    digit: str
    rows: list[str]  # its label, and what it wraps onto or is described by
    selected: bool


class Menu(NamedTuple):
    subject: Subject
    rows: range  # of the screen
    title: str
    body: list[str]  # the command, change, question or plan, without its frame
    options: list[MenuOption]
    allow_label: str = ""  # of the option that allows once
    is_cut: bool = False  # the body's start is out of sight
    path: str = ""  # the end of an edited file's path
    has_draft: bool = False

    @property
    def kind(self) -> DialogKind:
        kinds = {Subject.QUESTION: DialogKind.QUESTION, Subject.PLAN: DialogKind.PLAN}
        return kinds.get(self.subject, DialogKind.PERMISSION)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(" ".join(option.rows) for option in self.options)

    def digit_of(self, label: str, *, may_wrap: bool = False) -> str | None:
        """That of the one option with this label."""
        wanted = squeezed(label)
        found = [
            option.digit
            for option in self.options
            for length in range(1, len(option.rows) + 1 if may_wrap else 2)
            if squeezed("".join(option.rows[:length])) == wanted
        ]
        return found[0] if len(found) == 1 else None


def find_options(rows: Sequence[str], option_row: str) -> tuple[int, list[MenuOption]]:
    """The last numbered list, and its first row. An agent's words can imitate one only above the real one.

    `option_row` is a pattern with three groups: the selection mark or a space, the digit, and the label.
    """
    found = [re.fullmatch(option_row, row) for row in rows]
    first = max((at for at, match in enumerate(found) if match and match[2] == "1"), default=len(rows))
    options: list[MenuOption] = []
    column = 0
    for row, match in zip(rows[first:], found[first:], strict=True):
        if match:
            options.append(MenuOption(match[2], [match[3]], match[1] != " "))
            column = match.start(3)
        elif row and not row[:column].strip():
            options[-1].rows.append(row.strip())
    in_order = all(option.digit == str(number) for number, option in enumerate(options, 1))
    return first, options if in_order else []


def shows_command(menu: Menu, command: str) -> bool:
    """Whether the body is the command, or its end if it is cut. Only where a row ends may a space differ."""
    rows = [" ".join(row.split()) for row in menu.body if row.strip()]
    for form in (command, _hidden_as(command, "<U+{:04X}>"), _hidden_as(command, "")):
        rest = " ".join(form.split())
        for row in reversed(rows):
            if not rest.endswith(row):
                break
            rest = rest.removesuffix(row).rstrip()
        else:
            if rows and (menu.is_cut or not rest):
                return True
    return False


def shows_change(menu: Menu, before: str, after: str) -> bool:
    """Whether each added row is in the file as it would be, and each other row in it then or now."""
    old, new = squeezed(before), squeezed(after)
    for row in menu.body:
        sign, text = re.findall(r"^\d*([-+]?)(.*)", squeezed(row))[0]
        if letters(text) and text not in new and (sign == "+" or text not in old):
            return False
    return True


def shows_prose(rows: Iterable[str], text: str) -> bool:
    """Whether each row is from the text. Markdown is drawn with other signs, numbers and table cells."""
    whole = letters(text)
    cells = (re.sub(r"^\W*(\d+|\w{1,4}\.) ", "", cell) for row in rows for cell in row.split("│"))
    return all(letters(cell) in whole for cell in cells)


def squeezed(text: str) -> str:
    return "".join(text.split())


def legible(text: str) -> str:
    """Without the characters that a screen may drop, or add where a row wraps."""
    return "".join(filter(str.isprintable, squeezed(text)))


def letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def _hidden_as(text: str, form: str) -> str:
    return "".join(form.format(ord(char)) if unicodedata.category(char) == "Cf" else char for char in text)
