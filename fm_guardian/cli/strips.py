"""A period drawn as a row of cells, and the time axis above such rows."""

import math
import time
from collections.abc import Mapping, Sequence

from rich.text import Text

from fm_guardian.cli.screens import STYLES, text
from fm_guardian.operate.agent_history import Segment
from fm_guardian.operate.report import cells

CELLS = 48
_NAME_WIDTH = 14
_TICK_ROOM = 8  # cells
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_STEPS = (
    *(minutes * _MINUTE for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * _HOUR for hours in (1, 2, 3, 6, 12)),
    *(days * _DAY for days in (1, 2, 7, 14, 30, 90)),
)


class Strips:
    """`marks` has a character for each state, worst first, so that a strip can be read without colour."""

    def __init__(self, start: float, end: float, marks: Mapping[str, str]) -> None:
        self._start, self._end, self._marks = start, end, marks
        self.used: set[str] = set()

    def axis(self) -> Text:
        return text(" " * (_NAME_WIDTH + 1) + axis(self._start, self._end), "dim")

    def row(self, name: str, segments: Sequence[Segment], remark: str) -> Text:
        """A long name gets a line of its own, so that it stays whole."""
        states = cells(segments, self._start, self._end, CELLS, tuple(self._marks))
        self.used.update(states)
        label = text(name, "bold")
        if label.cell_len > _NAME_WIDTH:
            label = Text.assemble(label, "\n", " " * _NAME_WIDTH)
        else:
            label.pad_right(_NAME_WIDTH - label.cell_len)
        marks = ((self._marks.get(state, " "), STYLES.get(state, "")) for state in states)
        return Text.assemble(label, " ", *marks, " ", text(remark))

    def legend(self) -> Text:
        shown = [f"{mark} {state}" for state, mark in self._marks.items() if state in self.used]
        return text("  ".join(shown), "dim")


def axis(start: float, end: float) -> str:
    """A tick in the cell of each round local time."""
    width = (end - start) / CELLS
    step = next((each for each in _STEPS if each >= _TICK_ROOM * width), _STEPS[-1])
    offset, line = time.localtime(end).tm_gmtoff, ""
    for at in range(math.ceil((start + offset) / step) * step - offset, math.ceil(end), step):
        form = "|%b %d" if step >= _DAY else "|%a %Hh" if end - start > _DAY else "|%H:%M"
        line = line.ljust(int((at - start) / width)) + time.strftime(form, time.localtime(at))
    return line
