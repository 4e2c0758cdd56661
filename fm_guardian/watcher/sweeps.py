"""The watcher's checks: side by side, each on its own cadence, so that a slow one delays no other."""

import functools
import time

from fm_guardian.home import checks as registry
from fm_guardian.home.checks import Check
from fm_guardian.host.run import Result
from fm_guardian.settings import Settings
from fm_guardian.watcher import checks, sidecars
from fm_guardian.watcher.jobs import Bell, Job
from fm_guardian.watcher.ledger import Ledger

AT_ONCE = 32


class Sweeps:
    def __init__(self, settings: Settings, ledger: Ledger, bell: Bell) -> None:
        self._settings, self._ledger, self._bell, self._home = settings, ledger, bell, ledger.home
        self._interval = settings.check_interval or settings.poll
        self._waiting: dict[str, None] = {}
        # A result stays here until it is queued, and its check is not run again: it may speak only once.
        self._running: dict[str, tuple[Check, Job[Result]]] = {}
        self._catch_all_due = self._stopping = False
        self.due = 0.0

    def registered(self, name: str) -> None:
        """Run a new check now, rather than at the next sweep."""
        check = registry.load(self._home, name)
        if check and not check.refusal:
            self._waiting[name] = None

    def step(self) -> None:
        if time.monotonic() >= self.due:
            names = registry.names(self._home)
            self._waiting |= dict.fromkeys(name for name in names if name not in self._running)
            self.due, self._catch_all_due = time.monotonic() + self._interval, True
        failure = None
        for action in (self._collect, self._start, self._catch_all):
            try:
                action()
            except OSError as error:
                failure = error
        if failure:
            raise failure

    def retire(self, names: list[str]) -> None:
        """Drop the markers of checks that are gone, given a listing of state/."""
        present = set(names)
        for prefix in (registry.SEEN, registry.TROUBLE):
            for name in (name.removeprefix(prefix) for name in names if name.startswith(prefix)):
                if name + registry.SCRIPT not in present and not registry.load(self._home, name):
                    registry.forget(self._home, name)

    def stop(self) -> None:
        """End what runs, and keep what it had said."""
        self._stopping, deadline = True, time.monotonic() + 3
        for name, (_, job) in list(self._running.items()):
            job.join(deadline)
            if job.done and job.result().timed_out and not job.result().stdout.strip():
                del self._running[name]
        self._collect()

    def _collect(self) -> None:
        failure = None
        for name, (check, job) in list(self._running.items()):
            if not job.done:
                continue
            try:
                with registry.guard(self._home, self._ledger.wait):
                    checks.record(self._ledger, check, job.result(), self._settings.check_timeout)
            except TimeoutError:
                raise  # each of the others would wait as long
            except OSError as error:
                failure = error
            else:
                del self._running[name]
                self._catch_all_due = True
        if failure:
            raise failure

    def _start(self) -> None:
        for name in [name for name in self._waiting if name not in self._running]:
            if len(self._running) >= AT_ONCE:
                return
            del self._waiting[name]
            check = registry.load(self._home, name)
            if check and check.refusal:
                self._refuse(name)
            elif check:
                timeout = self._settings.check_timeout
                work = functools.partial(checks.execute, self._home, check, timeout, lambda: self._stopping)
                self._running[name] = (check, Job(self._bell, work))

    def _refuse(self, name: str) -> None:
        try:
            with registry.guard(self._home, self._ledger.wait):  # it may be half-way through `check add`
                check = registry.load(self._home, name)
                if check and check.refusal:
                    checks.record(self._ledger, check, None, 0)
        except OSError:
            self._waiting[name] = None  # last in line
            raise

    def _catch_all(self) -> None:
        if self._catch_all_due:
            with registry.guard(self._home, self._ledger.wait):
                sidecars.sweep(self._ledger, self._running.keys() | self._waiting.keys())
            self._catch_all_due = False
