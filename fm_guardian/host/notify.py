"""Readiness, the watchdog and the journal, through pystemd. Without that extra a pass is the watchdog."""

import contextlib
import importlib.util
import os

from fm_guardian.host import beats


def available() -> bool:
    return importlib.util.find_spec("pystemd") is not None


def _tell(**state: int) -> None:
    if "NOTIFY_SOCKET" in os.environ:
        with contextlib.suppress(ImportError):
            from pystemd import daemon

            daemon.notify(False, **state)


def ready() -> None:
    _tell(ready=1)


def alive() -> None:
    _tell(watchdog=1)
    beats.beat()


def alive_every(at_most: float) -> float:
    """How many seconds a loop may sleep between calls of `alive`."""
    if gap := beats.allowed_gap():
        return min(at_most, gap / 3)
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    return min(at_most, int(microseconds) / 3e6) if microseconds.isdigit() else at_most


def journal(**fields: str) -> None:
    with contextlib.suppress(ImportError):
        from pystemd import journal as sink

        sink.sendv(**fields)
