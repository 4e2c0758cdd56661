"""Raises and clears a service's alarms in a thread, so that its loop never waits for the store."""

import errno
import functools
import time
from collections.abc import Callable, Iterable

from fm_guardian.alarms import kinds
from fm_guardian.errors import cause_of
from fm_guardian.host.service import NEVER, Job, Service, Source
from fm_guardian.settings import Settings

_REPEAT = 60  # seconds. A store on a full disk did not keep the incident, so an open alarm is raised again.
_RETRY_CLEARING = 5
_LOCK_PATIENCE = 30  # seconds that another process may hold a lock before that is trouble


class Reporter:
    """Opens and closes one service's incidents.

    Any of them may have been left open by an earlier process, so the first `resolve` of each asks the store.
    After that, a healthy service leaves the store alone.
    """

    def __init__(self, service: Service, settings: Settings, home: str, owner: kinds.Owner) -> None:
        self._service, self._settings, self._home = service, settings, home
        self._may_be_open = set(kinds.owned_by(owner))
        self._open: dict[str, tuple[str, str, float, str]] = {}  # cause, fix, start, shared cause
        self._due: dict[str, float] = {}  # when each kind is next raised or cleared
        self._job: tuple[str, Job[bool]] | None = None
        self._source = service.add(self._step)

    def report(self, kind: str, cause: str, fix: str, lasted: float = 0, shared_cause: str = "") -> None:
        """Raise the alarm, or bring its words up to date."""
        if self._open.get(kind, ())[:2] != (cause, fix):
            self._open[kind] = (cause, fix, time.monotonic() - lasted, shared_cause)
            self._may_be_open.add(kind)
            self._due[kind] = 0
            self._source.wake()

    def resolve(self, kind: str) -> None:
        if self._open.pop(kind, None) or (kind in self._may_be_open and kind not in self._due):
            self._due[kind] = 0
            self._source.wake()

    def close(self, timeout: float) -> None:
        """Send what is waiting, for at most that long, and leave the loop."""
        self._service.remove(self._source)
        self._service.wait_for(lambda: self._step() and self._job is None, timeout)

    def _step(self) -> float:
        if self._job:
            kind, job = self._job
            if not job.done:
                return NEVER
            self._job = None
            if job.result() and kind not in self._open:
                self._may_be_open.discard(kind)
                self._due.pop(kind, None)
        if not self._due:
            return NEVER
        kind = min(self._due, key=self._due.__getitem__)
        if (wait := self._due[kind] - time.monotonic()) > 0:
            return wait
        work = functools.partial(self._update_store, kind, self._open.get(kind))
        self._job = kind, self._service.run_in_thread(work, self._source, limit=NEVER)
        self._due[kind] = time.monotonic() + (_REPEAT if kind in self._open else _RETRY_CLEARING)
        return NEVER

    def _update_store(self, kind: str, trouble: tuple[str, str, float, str] | None) -> bool:
        """True if the incident is now known to be closed."""
        from fm_guardian.alarms import dispatch, incidents, last_good

        # Read the channels again, or the messages of one that was added since the start would be dropped.
        latest = last_good.load_or_last_good()[0]
        settings = self._settings._replace(channels=latest.channels, quiet_hours=latest.quiet_hours)
        if trouble is None:
            return dispatch.clear_alarm(settings, self._home, kind)
        cause, fix, began, shared_cause = trouble
        alarm = incidents.Alarm(
            self._home, kind, cause, fix, time.monotonic() - began, shared_cause=shared_cause
        )
        dispatch.raise_alarm(settings, alarm)
        return False


class WriteAlarm:
    """The alarm for a service whose sources keep failing on the home's files, which no wake can report."""

    def __init__(
        self,
        reporter: Reporter,
        kind: str,
        sources: Iterable[Source],
        *,
        cause: str,
        folder: str,
        patience: float,
        lock_patience: float,
        is_caught_up: Callable[[], bool] = lambda: True,
    ) -> None:
        self._reporter, self._kind, self._sources = reporter, kind, list(sources)
        self._cause, self._folder, self._is_caught_up = cause, folder, is_caught_up
        self._patience, self._lock_patience = patience, min(_LOCK_PATIENCE, lock_patience)

    def step(self) -> float:
        """Add it to the loop for every round, after the sources that it watches."""
        failing = [source for source in self._sources if source.error]
        if not failing and self._is_caught_up():  # with work left, having had no failure proves nothing
            self._reporter.resolve(self._kind)
        for source in failing:
            assert source.error
            lasted = time.monotonic() - source.failing_since
            if lasted >= (self._lock_patience if isinstance(source.error, TimeoutError) else self._patience):
                cause = f"{self._cause} ({cause_of(source.error)})"
                fix = f"{self._remedy(source.error)}. It then catches up by itself."
                shared_cause = kinds.DISK_FULL if source.error.errno == errno.ENOSPC else ""
                self._reporter.report(self._kind, cause, fix, lasted, shared_cause)
                break
        return NEVER

    def _remedy(self, error: OSError) -> str:
        if isinstance(error, TimeoutError):
            return "End or resume the process that holds that lock"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return f"Free some space on the disk of {self._folder}"
        return "Make that path a writable file again"
