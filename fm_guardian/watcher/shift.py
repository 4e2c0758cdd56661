"""One stretch of holding the watch lock: every source gets its turn, and none can starve another."""

import collections
import contextlib
import os
import time
from collections.abc import Callable

from fm_guardian.home import checks, meta, queue
from fm_guardian.home.layout import BEACON, Home
from fm_guardian.host import files, notify
from fm_guardian.settings import Settings
from fm_guardian.watcher.changes import Change, Changes
from fm_guardian.watcher.jobs import Bell
from fm_guardian.watcher.ledger import Ledger
from fm_guardian.watcher.memory import Memory
from fm_guardian.watcher.pane_watch import PaneWatch
from fm_guardian.watcher.signals import STATUS, TURN, Signals, Signature, signature
from fm_guardian.watcher.sweeps import Sweeps
from fm_guardian.watcher.trouble import Trouble

_LOCK_WAIT = 0.5
_SLICE = 0.02  # seconds of reading before the other sources, and fresh lines, get their turn
_RETRY = 1.0
_SETTLED_PER_POLL = 200  # logs without a task record; inotify covers them all


def heartbeat_wait(streak: int, settings: Settings) -> float:
    return min(settings.heartbeat * 2.0 ** min(streak, 40), settings.heartbeat_max)


class Shift:
    def __init__(self, settings: Settings, home: Home, bell: Bell) -> None:
        self._settings, self._home = settings, home
        self.changes = Changes(home.state, bell)
        self._ledger = Ledger(home, _LOCK_WAIT)
        self._memory = Memory(self._ledger)
        self._signals = Signals(settings, home, self._memory)
        self._sweeps = Sweeps(settings, self._ledger, bell)
        self._panes = PaneWatch(settings, home, self._memory, self._signals, bell)
        self._trouble = Trouble(settings, home, bell)
        self._sources = (
            self._read,
            self._poll,
            self._sweeps.step,
            self._panes.step,
            self._scan,
            self._settle,
        )
        self._live: list[str] = []
        self._known: set[str] = set()
        self._settled: collections.deque[str] = collections.deque()
        # Tasks to look at, in order: those that were just written to, then the rest.
        self._fresh: dict[str, None] = {}
        self._backlog: dict[str, None] = {}
        self._to_rescue: list[str] = []
        self._failures: dict[str, OSError] = {}
        self._queue: Signature = ()
        self._beat_every = notify.alive_every(min(settings.poll, settings.grace / 3) * 0.9)
        self._beat_at = self._poll_at = self._retry_at = 0.0
        self._streak, self._scanned_at = 0, time.monotonic()

    def turn(self) -> None:
        """Do what is due, then wait for the next thing."""
        self.beat()
        if time.monotonic() >= self._retry_at:
            self._retry_at = 0
            for source in self._sources:
                self._attempt(source)
                self.beat()
            # Until the backlog is through, having had no failure proves nothing.
            if self._failures or not self._backlog:
                self._trouble.note(next(iter(self._failures.values()), None))
        self._note(self.changes.wait(self._next_due() - time.monotonic()))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._sweeps.stop()
        deadline = time.monotonic() + 1
        for job in (self._trouble.job, self._panes.job):
            if job:
                job.join(deadline)
        self.changes.close()

    def _attempt(self, source: Callable[[], bool | None]) -> None:
        """A source that fails keeps its work, and the others go on. One that was not due returns False."""
        try:
            if source() is not False:
                self._failures.pop(source.__qualname__, None)
        except OSError as error:
            self._failures[source.__qualname__] = error
            self._retry_at = time.monotonic() + min(_RETRY, self._settings.poll)

    def _next_due(self) -> float:
        if self._retry_at:
            return min(self._retry_at, self._beat_at)
        if self._fresh or self._backlog or self._to_rescue:
            return 0
        scan_at = self._scanned_at + heartbeat_wait(self._streak, self._settings)
        timers = (at for at, _ in self._signals.timers())
        return min(self._beat_at, self._poll_at, self._sweeps.due, scan_at, *timers)

    def beat(self) -> None:
        if time.monotonic() >= self._beat_at:
            self._beat_at = time.monotonic() + self._beat_every
            notify.alive()
            self._attempt(self._touch_beacon)

    def _touch_beacon(self) -> None:
        try:
            os.utime(self._home.file(BEACON))
        except FileNotFoundError:
            files.write(self._home.file(BEACON), "", 0o644, sync=False)

    def _note(self, changes: list[Change]) -> None:
        for name, deleted in changes:
            stem, _, suffix = name.rpartition(".")
            if not name:
                self._backlog |= dict.fromkeys(self._known)
                self._poll_at = 0
            elif name[0] == ".":
                continue
            elif f".{suffix}" in (STATUS, TURN):
                self._fresh[stem] = None
                if deleted and name.endswith(STATUS):
                    self._signals.log_deleted(stem)
            elif name.endswith((checks.SCRIPT, checks.TRUST)):
                self._sweeps.registered(name.removesuffix(checks.SCRIPT).removesuffix(checks.TRUST))

    def _read(self) -> None:
        now = time.monotonic()
        self._fresh |= {task_id: None for at, task_id in self._signals.timers() if at <= now}
        for pending in (self._fresh, self._backlog):
            deadline = time.monotonic() + _SLICE
            while pending and time.monotonic() < deadline:
                task_id = next(iter(pending))
                more = self._signals.look(task_id)
                del pending[task_id]
                if more:
                    self._backlog[task_id] = None

    def _poll(self) -> bool:
        if time.monotonic() < self._poll_at:
            return False
        self._poll_at = time.monotonic() + self._settings.poll
        names = self.changes.listing()
        if names is not None:
            self._take_stock(names)
        some = len(self._settled) if self.changes.problem else min(len(self._settled), _SETTLED_PER_POLL)
        self._settled.rotate(-some)
        polled = [*self._live, *(self._settled[-1 - index] for index in range(some))]
        self._backlog |= dict.fromkeys(filter(self._signals.has_changed, polled))
        self._panes.start(self._live)
        if names is not None:
            self._memory.retire(self._known)
            self._sweeps.retire(names)
        self._mend()
        return True

    def _take_stock(self, names: list[str]) -> None:
        self._live = meta.ids_in(names, ".meta")
        known = {*self._live, *meta.ids_in(names, STATUS), *meta.ids_in(names, TURN)}
        new = known - self._known
        self._backlog |= dict.fromkeys(
            [*filter(new.__contains__, self._live), *sorted(new)]
        )  # live ones first
        settled = known.difference(self._live)
        kept = [task_id for task_id in self._settled if task_id in settled]
        self._settled = collections.deque([*kept, *settled.difference(kept)])
        self._known = known
        self._signals.retire(known)

    def _scan(self) -> None:
        """The heartbeat: it backs off while nothing happens, and wakes only for what it finds."""
        now = time.monotonic()
        if self._ledger.queued:
            self._ledger.queued.clear()
            self._streak = 0
        if not self._to_rescue and now >= self._scanned_at + heartbeat_wait(self._streak, self._settings):
            self._streak, self._scanned_at = self._streak + 1, now
            self._to_rescue = sorted(self._known)
        while self._to_rescue and time.monotonic() < now + _SLICE:
            task_id = self._to_rescue[-1]
            if self._signals.has_changed(task_id):
                self._backlog[task_id] = None
            else:
                self._signals.rescue(task_id)
            self._to_rescue.pop()

    def _settle(self) -> None:
        for subject in self._ledger.owed():
            self._ledger.settle(subject)

    def _mend(self) -> None:
        """Someone else's torn row is announced even if we have nothing to add."""
        if (current := signature(self._home.file(queue.QUEUE))) != self._queue:
            queue.read_mended(self._home, _LOCK_WAIT)
            self._queue = current
