"""Slow work that neither starves the watchdog nor delays a stop: a return allows the daemon ten seconds."""

import time
from collections.abc import Callable
from typing import TypeVar

from fm_guardian.host import notify
from fm_guardian.watcher.jobs import Bell, Job

T = TypeVar("T")
_FED_FOR = 300  # every call has a deadline well inside this; past it, the watchdog is right


class Stopped(Exception):
    """The daemon was told to stop, and the work was left where a restart can pick it up."""


class Pace:
    def __init__(self) -> None:
        self.bell = Bell()
        self.stopped_at: float | None = None

    def stop(self, *_: object) -> None:
        self.stopped_at = self.stopped_at or time.monotonic()
        self.bell.ring()

    def check(self) -> None:
        if self.stopped_at:
            raise Stopped

    def slowly(self, work: Callable[[], T], grace: float = 1) -> T:
        """Wait for the work, which runs alone, until `grace` seconds after a stop."""
        job = Job(self.bell, work)
        while not job.done:
            job.join(time.monotonic() + 0.25)
            if time.monotonic() - job.started < _FED_FOR:
                notify.alive()
            if not job.done and self.stopped_at and time.monotonic() > self.stopped_at + grace:
                raise Stopped
        return job.result()
