"""Runs the watcher's checks side by side, so that a slow one delays no other."""

import functools
import time

from fm_guardian.home import checks as registry
from fm_guardian.home.checks import Check
from fm_guardian.host.file_changes import Change
from fm_guardian.host.run import Result
from fm_guardian.host.service import JOB_LIMIT, Job, Service
from fm_guardian.settings import Settings
from fm_guardian.watcher import checks, sidecars
from fm_guardian.watcher.wake_writer import WakeWriter

AT_ONCE = 32
_STOP_WITHIN = 3


class CheckScheduler:
    def __init__(self, service: Service, settings: Settings, writer: WakeWriter) -> None:
        self._service, self._settings, self._writer, self._home = service, settings, writer, writer.home
        self._waiting: dict[str, None] = {}
        # A result stays here until it is queued, and its check is not run again: it may speak only once.
        self._running: dict[str, tuple[Check, Job[Result]]] = {}
        self._sweep_at = 0.0
        self._sidecars_due = self._closing = False
        self.source = service.add(self._step)

    def on_change(self, change: Change) -> None:
        """Run a check that was just added now, rather than at the next sweep."""
        if change.name.endswith((registry.SCRIPT, registry.TRUST)) and not change.name.startswith("."):
            name = change.name.removesuffix(registry.SCRIPT).removesuffix(registry.TRUST)
            check = registry.load(self._home, name)
            if check and not check.refusal:
                self._waiting[name] = None
                self.source.wake()

    def drop_orphaned_markers(self, names: list[str]) -> None:
        """Remove the markers of checks that are gone, given a listing of state/."""
        present = set(names)
        for prefix in (registry.SEEN, registry.TROUBLE):
            for name in (name.removeprefix(prefix) for name in names if name.startswith(prefix)):
                if name + registry.SCRIPT not in present and not registry.load(self._home, name):
                    registry.forget(self._home, name)

    def close(self) -> None:
        """End the checks that run, and queue what they had printed."""
        self._closing = True
        self._service.wait_for(lambda: all(job.done for _, job in self._running.values()), _STOP_WITHIN)
        for name, (_, job) in list(self._running.items()):
            if job.done and job.result().timed_out and not job.result().stdout.strip():
                del self._running[name]  # we cut it short, so that is no timeout of its own
        self._record_finished()

    def _step(self) -> float:
        if time.monotonic() >= self._sweep_at:
            names = registry.names(self._home)
            self._waiting |= dict.fromkeys(name for name in names if name not in self._running)
            self._sweep_at = time.monotonic() + (self._settings.check_interval or self._settings.poll)
            self._sidecars_due = True
        failure = None
        for action in (self._record_finished, self._start_waiting, self._sweep_sidecars):
            try:
                action()
            except OSError as error:  # the other two still get their turn
                failure = error
        if failure:
            raise failure
        return self._sweep_at - time.monotonic()

    def _record_finished(self) -> None:
        failure = None
        for name, (check, job) in list(self._running.items()):
            if not job.done:
                continue
            try:
                with registry.guard(self._home, self._writer.lock_wait):
                    checks.record(self._writer, check, job.result(), self._settings.check_timeout)
            except TimeoutError:
                raise  # each of the others would wait as long
            except OSError as error:
                failure = error
            else:
                del self._running[name]
                self._sidecars_due = True
        if failure:
            raise failure

    def _start_waiting(self) -> None:
        timeout = self._settings.check_timeout
        for name in [name for name in self._waiting if name not in self._running]:
            if len(self._running) >= AT_ONCE:
                return
            del self._waiting[name]
            check = registry.load(self._home, name)
            if check and check.refusal:
                self._report_refusal(name)
            elif check:
                work = functools.partial(checks.execute, self._home, check, timeout, lambda: self._closing)
                job = self._service.run_in_thread(work, self.source, limit=timeout + JOB_LIMIT)
                self._running[name] = (check, job)

    def _report_refusal(self, name: str) -> None:
        try:
            with registry.guard(self._home, self._writer.lock_wait):  # `check add` may be half-way through
                check = registry.load(self._home, name)
                if check and check.refusal:
                    checks.record(self._writer, check, None, 0)
        except OSError:
            self._waiting[name] = None  # last in line
            raise

    def _sweep_sidecars(self) -> None:
        if self._sidecars_due:
            with registry.guard(self._home, self._writer.lock_wait):
                sidecars.sweep(self._writer, self._running.keys() | self._waiting.keys())
            self._sidecars_due = False
