"""The parts of a screen that an agent program's rules read: the newest entries, the footer, a dialog."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fm_guardian.agents.messages import MessageTime
from fm_guardian.panes.screen import Screen, indent

# Patterns are compiled at their first use: every pass imports this module, and reads no screen.
_SIDES = " │┃█"
_RULE = r" *[─━═▔▄▀]{8}"
_OPTION = r"([❯›»>●→] *)?\d+[.)] +\S"
_SELECTED = r"[❯›»>●→] +\S"
_KEY_HINT = (
    r"(?i)\b(enter|esc|tab)( to)? (confirm|select|submit|cancel|continue|exit|quit|skip|dismiss|back|amend)\b"
    r"|Waiting for user confirmation|Terms of Services and Privacy Notice"
    r"|⇆ select"  # at 80 columns, OpenCode's other hint is cut off
)
# The last row of a dialog that has neither numbers nor a hint of the usual keys.
_PLAIN_END = r"\[y\] \w+ +\[n\] \w+$|^(> )?Type a response|any other key to"
_TALLEST_MENU = 24  # rows from the selected option to the foot
_RIGHT_ALIGNED = 12  # a row that is indented further is a notice at the right, and no part of an entry


class ScreenEntry(NamedTuple):
    """One message in the history: a row that starts with a marker, and the rows that it wraps onto."""

    marker: str
    text: str
    row: int
    column: int  # where the text starts
    end: int  # the first row after it


class ScreenDialog(NamedTuple):
    text: str  # all of it on one line, without its frame and selection mark
    prompt: str  # the part above the options
    top: int


class ScreenView(NamedTuple):
    screen: Screen
    composer: range  # its rows
    hint: str  # what the empty composer shows
    shown: MessageTime

    @property
    def footer(self) -> str:
        return _one_line(self.screen.rows[self.composer.stop :])

    def entries(self, marker: str, above: int | None = None) -> Iterator[ScreenEntry]:
        """Those above the composer, newest first. `marker` is the pattern that starts one."""
        rows, starts = self.screen.rows, re.compile(marker)
        limit = self.composer.start if above is None else above
        for row in reversed(range(limit)):
            if found := starts.match(rows[row]):
                end = row + 1
                while end < limit and len(rows[end]) > 0 and not _ends_entry(rows[end]):
                    end += 1
                text = _one_line([rows[row][found.end() :], *rows[row + 1 : end]])
                yield ScreenEntry(found[0].strip(), text, row, found.end(), end)
                limit = row


def find_dialog(rows: list[str], known_words: str) -> ScreenDialog | None:
    """A dialog at the foot of a screen that has no live composer. Its words alone never make one.

    It has a selected option, and ends in its options or in a hint of keys. Where the selection shows only
    as a colour, it has that hint, and either numbered options or the program's `known_words`.
    """
    inner = {at: text for at, row in enumerate(rows) if (text := row.strip(_SIDES))}
    foot = list(inner)[-_TALLEST_MENU:]
    if foot and re.match(_RULE, rows[foot[-1]]):  # the floor of a dialog that stands between two rules
        foot.pop()
    hinted = bool(re.search(_KEY_HINT, " ".join(inner[at] for at in foot[-3:])))
    numbered = [at for at in foot if re.match(_OPTION, inner[at])]
    selected = [at for at in foot if re.match(_SELECTED, inner[at])]
    if selected and selected[-1] in numbered and len(numbered) > 1:
        anchor = selected[-1]
        if not hinted and not all(_is_inside(rows[at]) for at in foot if at > anchor):
            return None
    elif hinted and "┃" in rows[foot[-1]]:
        anchor = foot[-1]
    elif hinted and selected and all(_is_inside(rows[at]) for at in foot if at > selected[-1]):
        anchor = selected[-1]
    else:
        return _plain_dialog(inner, foot, known_words)
    top = _dialog_top(rows, anchor)
    lines = {at: re.sub(r"^[❯›»>●→] +|^[╭╰╌─].*", "", text) for at, text in inner.items() if at >= top}
    options = next((at for at in numbered if at >= top and lines[at].startswith("1")), anchor)
    text = _one_line(list(lines.values()))
    if anchor not in selected and options == anchor and not re.search(known_words or "$^", text):
        return None
    return ScreenDialog(text, _one_line([line for at, line in lines.items() if at < options]), top)


def _plain_dialog(inner: dict[int, str], foot: list[int], known_words: str) -> ScreenDialog | None:
    """It reaches from a row with the program's known words to one that says how to answer."""
    end = max((at for at in foot if re.search(_PLAIN_END, inner[at])), default=-1)
    top = max((at for at in inner if at <= end and re.search(known_words or "$^", inner[at])), default=None)
    if top is None:
        return None
    lines = [text for at, text in inner.items() if top <= at <= end]
    return ScreenDialog(_one_line(lines), _one_line(lines[:-1] or lines), top)


def _is_inside(row: str) -> bool:
    """Whether a row under a dialog's selected option can be part of that dialog."""
    return row.startswith((" ", "│", "╰")) and not re.match(_RULE, row)


def _dialog_top(rows: list[str], anchor: int) -> int:
    barred = rows[anchor].lstrip().startswith("┃")
    for at in reversed(range(anchor)):
        if barred and not rows[at].lstrip().startswith("┃"):
            return at + 1
        if re.match(r"  ( ?[╭┌]|\? \w.*←)", rows[at]):  # Qwen indents its dialogs, as it does its history
            return at
        if rows[at] and not rows[at].startswith((" ", "│", "╌")):
            return at + 1
    return 0


def _ends_entry(row: str) -> bool:
    return bool(re.match(_RULE, row)) or indent(row) > _RIGHT_ALIGNED


def _one_line(rows: list[str]) -> str:
    return " ".join(" ".join(rows).split())
