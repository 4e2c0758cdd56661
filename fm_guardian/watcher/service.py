"""A plain home's watcher: its sources on the service loop, for as long as it holds `state/.watch.lock`."""

import contextlib
import os
import sys
from collections.abc import Callable

from fm_guardian.alarms import kinds
from fm_guardian.alarms.reporter import Reporter, WriteAlarm
from fm_guardian.errors import ConfigError, GuardianError
from fm_guardian.home import locks, queue
from fm_guardian.home.layout import BEACON, WATCH_LOCK, Home
from fm_guardian.homes import open_home
from fm_guardian.host import files, units
from fm_guardian.host.file_changes import Change, FileChanges
from fm_guardian.host.service import NEVER, Service, already_running, take_singleton
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings
from fm_guardian.watcher.check_scheduler import CheckScheduler
from fm_guardian.watcher.claims import ClaimDesk
from fm_guardian.watcher.pane_watch import PaneWatch
from fm_guardian.watcher.signals import Signals
from fm_guardian.watcher.status_watch import Listing, StatusWatch
from fm_guardian.watcher.wake_writer import TaskRecords, WakeWriter

_LOCK_WAIT = 0.5
_STANDBY_POLL = 1.0


def run(settings: Settings, home: Home) -> int:
    """Watch until told to stop. In a unit, wait for another watcher to leave rather than fail."""
    service = Service()
    service.stop_on_signals()
    with contextlib.closing(WatcherSlot(service, settings, home)) as slot:

        def step() -> float:
            if slot.fill():
                return NEVER
            if not units.in_unit():
                raise already_running(slot.lock, "watcher", home.path)
            return _STANDBY_POLL

        service.add(step, every_round=True)
        if step() != NEVER:
            _say(f"{already_running(slot.lock, 'watcher', home.path)}; waiting for it to leave")
        elif not units.in_unit() and sys.stderr.isatty():
            _say(f"watching {home.path}; Ctrl-C stops")
        service.run()
    return 0


class WatcherSlot:
    """Runs a `Watcher` on a service's loop while this process holds the watch lock."""

    def __init__(self, service: Service, settings: Settings, home: Home) -> None:
        self._service, self._settings, self._home = service, settings, home
        fields = {"fm-home": home.path, "watcher-path": os.path.abspath(__file__)}
        self.lock = locks.Lock(home.file(WATCH_LOCK), fields)
        self._watcher: Watcher | None = None

    def fill(self, prepare: Callable[[Signals], None] | None = None) -> bool:
        """Start the watcher unless it runs. False if another holds the lock. `prepare` precedes any read.

        Raises GuardianError if the home is a checkout, or has become one.
        """
        self._refuse_checkout()
        if self._watcher and self.lock.is_mine():
            return True
        self.close()
        if not take_singleton(self.lock, "watcher"):
            return False
        self._watcher = Watcher(self._service, self._settings, self._home)
        if prepare:
            try:
                prepare(self._watcher.signals)
            except OSError:
                self.close()
                raise
        return True

    def close(self) -> None:
        watcher, self._watcher = self._watcher, None
        try:
            if watcher:
                watcher.close()
        finally:
            self.lock.release()

    def _refuse_checkout(self) -> None:
        hint = "It has a watcher of its own, which its session arms and the guardian keeps running."
        try:
            open_home(self._home.path).require_plain(hint)
        except GuardianError as error:
            self.close()
            if units.in_unit():  # a unit does not restart after a ConfigError
                raise ConfigError(str(error), hint) from None
            raise


class Watcher:
    def __init__(self, service: Service, settings: Settings, home: Home) -> None:
        self._service, self._settings, self._home = service, settings, home
        self._listing = Listing(home.state)
        self._queue_seen: files.Signature | None = None
        self._writer = WakeWriter(home, _LOCK_WAIT)
        self._tasks = TaskRecords(self._writer)
        self.signals = Signals(settings, home, self._tasks)

        beacon, self._poller = service.add(self._beat), service.add(self._poll)
        self._statuses = StatusWatch(service, settings, home, self.signals, self._writer)
        self._checks = CheckScheduler(service, settings, self._writer)
        self._changes = FileChanges(service)
        self._panes = PaneWatch(service, self._changes, settings, home, self._tasks, self.signals)
        self._claims = ClaimDesk(service, settings, home)
        markers = service.add(self._flush_markers, every_round=True)
        self._sources = [beacon, self._poller, *self._statuses.sources, markers]
        self._sources += [self._checks.source, self._panes.source, self._claims.source]

        self._reporter = Reporter(service, settings, home.path, kinds.Owner.WATCHER)
        alarm = WriteAlarm(
            self._reporter,
            kinds.WATCHER_CANNOT_WRITE,
            self._sources,
            cause="the watcher cannot record events",
            folder=home.state,
            patience=0,
            lock_patience=settings.grace,
            is_caught_up=self._statuses.is_caught_up,
        )
        self._sources.append(service.add(alarm.step, every_round=True))

        if not self._changes.watch(home.state, self._on_change):
            _say(f"no inotify ({self._changes.problem}); looking every {settings.poll:g}s instead")
        beacon.run_if_due()  # before systemd is told that we are ready

    def close(self) -> None:
        self._service.remove(*self._sources)
        self._panes.close()
        self._changes.close()
        with contextlib.suppress(OSError):
            self._checks.close()
        self._reporter.close(1)

    def _on_change(self, change: Change) -> None:
        self._statuses.on_change(change)
        self._checks.on_change(change)
        self._claims.on_change(change)
        if not change.name:
            self._poller.wake()

    def _beat(self) -> float:
        try:
            os.utime(self._home.file(BEACON))
        except FileNotFoundError:
            files.write(self._home.file(BEACON), "", 0o644, sync=False)
        return min(self._settings.poll, self._settings.grace / 3) * 0.9

    def _poll(self) -> float:
        try:
            self._listing.if_changed(self._use_listing)
        finally:  # a marker that cannot be dropped must not stop the watching
            self._statuses.poll(has_inotify=not self._changes.problem)
            self._panes.poll(self._statuses.live)
        if (current := files.signature(self._home.file(queue.QUEUE))) != self._queue_seen:
            queue.mend(self._home, _LOCK_WAIT)
            self._queue_seen = current
        return self._settings.poll

    def _use_listing(self, names: list[str]) -> None:
        self._statuses.set_names(names)
        self._tasks.keep_only(self._statuses.known)
        self._checks.drop_orphaned_markers(names)

    def _flush_markers(self) -> float:
        self._writer.flush_all()
        return NEVER


def _say(message: str) -> None:
    print(f"fm-guardian: {printable(message)}", file=sys.stderr, flush=True)
