"""The one rule for every source: enqueue, sync, then suppress. A crash may repeat a wake, never lose one."""

import contextlib
from collections.abc import Callable, Sequence

from fm_guardian.home import queue
from fm_guardian.home.layout import Home


class Ledger:
    def __init__(self, home: Home, wait: float) -> None:
        self.home = home
        self.wait = wait  # for any lock
        self.queued: list[queue.Wake] = []  # since the owner last emptied it
        self._owed: dict[str, Callable[[], None]] = {}

    def commit(self, subject: str, rows: Sequence[queue.Row], suppress: Callable[[], None]) -> None:
        """After an OSError no marker has moved. A marker that fails after its rows is owed, not raised."""
        if rows:
            self.queued += queue.append(self.home, rows, self.wait)
        self._owed[subject] = suppress
        with contextlib.suppress(OSError):
            self.settle(subject)

    def settle(self, subject: str) -> None:
        """Write the subject's owed marker. Judging by the old one would queue the same rows again."""
        if subject in self._owed:
            self._owed[subject]()
            del self._owed[subject]

    def owed(self) -> list[str]:
        return list(self._owed)
