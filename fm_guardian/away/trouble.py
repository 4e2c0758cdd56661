"""The daemon's alarms."""

from fm_guardian.alarms import dispatch
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.away.pace import Pace
from fm_guardian.home.layout import Home
from fm_guardian.settings import Settings

UNDELIVERED = "away-undelivered"
CANNOT_WRITE = "away-cannot-write"
WATCHER = "away-watcher"
KINDS = (UNDELIVERED, CANNOT_WRITE, WATCHER)


def close_all(settings: Settings, home: Home) -> None:
    """One that stays open is closed by the next daemon or, once the stay is over, by a pass."""
    for kind in KINDS:
        dispatch.clear_alarm(settings, home.path, kind)


class Alarms:
    """Remembers what is open, so that a healthy daemon leaves the store alone."""

    def __init__(self, settings: Settings, home: Home, pace: Pace) -> None:
        self._settings, self._home, self._pace = settings, home, pace
        self._maybe_open = set(KINDS)  # an earlier run may have left any of them
        self._over: set[str] = set()  # but a full or locked store still has them open

    def open(self, kind: str, cause: str, fix: str, lasted: float = 0) -> None:
        alarm = Alarm(self._home.path, kind, cause, fix, lasted)
        self._maybe_open.add(kind)
        self._over.discard(kind)
        self._pace.slowly(lambda: dispatch.raise_alarm(self._settings, alarm))

    def close(self, kind: str) -> None:
        if kind in self._maybe_open:
            self._maybe_open.remove(kind)
            self._clear(kind)

    def retry_closing(self) -> None:
        for kind in list(self._over):
            self._clear(kind)

    def _clear(self, kind: str) -> None:
        self._over.add(kind)
        if self._pace.slowly(lambda: dispatch.clear_alarm(self._settings, self._home.path, kind)):
            self._over.remove(kind)
