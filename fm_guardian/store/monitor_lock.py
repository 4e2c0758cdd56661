"""The lock that keeps a store to one monitor. Its file also shows when that monitor last did its work."""

import contextlib
import fcntl
import os
import time
from typing import NamedTuple

from fm_guardian.host import files
from fm_guardian.host.waiting import poll_until
from fm_guardian.settings import Settings

_PATIENCE = 0.5  # seconds; `holder` takes the lock for a moment to test it


class MonitorBeat(NamedTuple):
    pid: str  # empty if it could not be written
    age: float  # awake seconds
    has_had_a_round: bool = False


def beat_overdue_after(settings: Settings) -> float:
    """The seconds after which a monitor that beats at each poll has missed three."""
    return 3 * settings.poll + 5


class MonitorLock:
    def __init__(self, settings: Settings) -> None:
        self.path = f"{settings.state_dir}/monitor.lock"
        self._descriptor: int | None = None

    def take(self) -> bool:
        os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
        descriptor, _ = files.open_regular(self.path, os.O_RDWR | os.O_CREAT)
        if not poll_until(lambda: _try_lock(descriptor, fcntl.LOCK_EX), _PATIENCE):
            os.close(descriptor)
            return False
        self.close()
        self._descriptor = descriptor
        self.beat()
        return True

    def is_mine(self) -> bool:
        """False once the file was deleted, since nobody else can then see that we hold it."""
        return self._descriptor is not None and os.fstat(self._descriptor).st_nlink > 0

    def beat(self, *, after_round: bool = False) -> None:
        if self._descriptor is not None:
            with contextlib.suppress(OSError):  # a full disk; the lock itself still shows that we run
                line = f"{os.getpid():<10} {int(time.monotonic()):<12} {after_round:d}\n"
                os.pwrite(self._descriptor, line.encode(), 0)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def holder(self) -> MonitorBeat | None:
        """The monitor that runs, if one does. It creates nothing."""
        try:
            descriptor, _ = files.open_regular(self.path)
        except OSError:
            return None
        try:
            if _try_lock(descriptor, fcntl.LOCK_SH):
                return None
            match os.pread(descriptor, 64, 0).split():
                case [pid, awake, *more] if pid.isdigit() and awake.isdigit():
                    return MonitorBeat(pid.decode(), time.monotonic() - int(awake), more == [b"1"])
            return MonitorBeat("", 0)
        finally:
            os.close(descriptor)

    def holder_pid(self) -> str:
        found = self.holder()
        return found.pid if found else ""


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
