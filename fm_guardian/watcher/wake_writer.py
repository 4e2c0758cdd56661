"""The rule for every source of wakes: queue the row, sync, and only then move the marker that stops a repeat.

A crash between the two repeats a wake, and never loses one.
"""

import contextlib
from collections.abc import Callable, Sequence

from fm_guardian.home import queue
from fm_guardian.home.layout import Home


class WakeWriter:
    def __init__(self, home: Home, lock_wait: float) -> None:
        self.home = home
        self.lock_wait = lock_wait  # for any lock
        self.queued: list[queue.Wake] = []  # since the owner last emptied this list
        self._unwritten: dict[str, Callable[[], None]] = {}

    def commit(self, subject: str, rows: Sequence[queue.Row], write_marker: Callable[[], None]) -> None:
        """After an OSError no marker has moved. A marker that fails after its rows is kept for later."""
        if rows:
            self.queued += queue.append(self.home, rows, self.lock_wait)
        self._unwritten[subject] = write_marker
        with contextlib.suppress(OSError):
            self.flush(subject)

    def flush(self, subject: str) -> None:
        """Write the subject's marker if that failed before. Judging by the old one would repeat its rows."""
        if subject in self._unwritten:
            self._unwritten[subject]()
            del self._unwritten[subject]

    def flush_all(self) -> None:
        for subject in list(self._unwritten):
            self.flush(subject)
