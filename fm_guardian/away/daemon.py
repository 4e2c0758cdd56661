"""The away daemon: one for each home, for as long as the stay that `away on` began."""

import contextlib
import functools
import os

from fm_guardian.alarms import kinds
from fm_guardian.alarms.reporter import Reporter, WriteAlarm
from fm_guardian.away import exit as away_exit
from fm_guardian.away.delivery import DigestDelivery
from fm_guardian.away.intake import Intake
from fm_guardian.errors import GuardianError
from fm_guardian.home import away, locks
from fm_guardian.home.feed import FeedContext
from fm_guardian.home.layout import AWAY_FLAG, DAEMON_LOCK, WATCH_LOCK, Home
from fm_guardian.host import files, notify, units
from fm_guardian.host.file_changes import Change, FileChanges
from fm_guardian.host.service import RETRY_AFTER, Service, already_running, take_singleton
from fm_guardian.observe.home_agents import states_now
from fm_guardian.settings import Settings
from fm_guardian.watcher.service import WatcherSlot

PID_FILE = ".supervise-daemon.pid"
_ROLE = "away daemon"
_HAND_OVER_WITHIN = 3  # seconds, of the ten that firstmate's return allows for the whole stop
_WRITE_PATIENCE = 1.5 * RETRY_AFTER  # so that the third failure in a row is the alarm


def run(settings: Settings, home: Home) -> int:
    """Serve the current stay. It clears nothing, so it is safe at any moment."""
    service = Service()
    service.stop_on_signals()
    stay = away.read_away(home)
    if not (stay.on and stay.ours) or away_exit.is_under_way(home) or (units.in_unit() and stay.daemon):
        if units.in_unit():  # the stay ended, or got its daemon, while systemd was starting us
            notify.ready()
            return 0
        raise GuardianError(f"{home.path} is in no stay that `away on` began", "Run `fm-guardian away on`.")
    serve(service, settings, home, take_lock(home))
    return 0


def take_lock(home: Home) -> locks.Lock:
    lock = locks.Lock(home.file(DAEMON_LOCK))
    if not take_singleton(lock, _ROLE):
        raise already_running(lock, _ROLE, home.path)
    return lock


def serve(service: Service, settings: Settings, home: Home, lock: locks.Lock) -> None:
    """Run until the stay ends or a signal comes, and release the lock."""
    try:
        stay = away.read_stay(home)
        if stay is None:
            raise GuardianError(f"{home.file(away.STAY)} is damaged", "Run `fm-guardian away on` again.")
        with contextlib.closing(AwayDaemon(service, settings, home, stay, lock)):
            with contextlib.suppress(OSError):
                files.write(home.file(PID_FILE), f"{os.getpid()}\n", sync=False)
            away.log(settings, home, f"daemon starting (pid {os.getpid()}); target={stay.target}")
            service.run()
        away.log(settings, home, "daemon shutting down")
        if away_exit.is_under_way(home) or away.flag_stamp(home) is None:
            job = service.run_in_thread(lambda: away_exit.hand_over(settings, home))
            if service.wait_for(lambda: job.done, _HAND_OVER_WITHIN):
                job.result()
    finally:
        if lock.is_mine():
            files.remove(home.file(PID_FILE))
        lock.release()


class AwayDaemon:
    def __init__(
        self, service: Service, settings: Settings, home: Home, stay: away.Stay, lock: locks.Lock
    ) -> None:
        self._service, self._settings, self._home = service, settings, home
        self._stay, self._lock = stay, lock
        self._intake = Intake(home)
        self._reporter = Reporter(service, settings, home.path, kinds.Owner.AWAY_DAEMON)
        self._changes = FileChanges(service)
        self._changes.watch(home.state, self._on_change)  # before the first read, so that nothing is missed

        self._stay_source = service.add(self._follow_stay)
        self._watcher = WatcherSlot(service, settings, home)
        self._watcher_source = service.add(self._ensure_watcher)
        context = FeedContext(
            service,
            settings,
            self._changes,
            self._intake,
            lambda: self._stay.socket,
            self._report_feed,
            functools.partial(states_now, settings, home),
        )
        self._feed = home.open_feed(context)
        self._delivery = DigestDelivery(
            service, settings, home, self._intake, self._reporter, lambda: self._stay.endpoint
        )
        alarm = WriteAlarm(
            self._reporter,
            kinds.AWAY_CANNOT_WRITE,
            [self._stay_source, self._watcher_source, *self._feed.sources, self._delivery.source],
            cause="the away daemon cannot keep its records",
            folder=home.state,
            patience=_WRITE_PATIENCE,
            lock_patience=_WRITE_PATIENCE,
        )
        service.add(alarm.step, every_round=True)

    def close(self) -> None:
        self._service.stop()
        self._changes.close()
        self._feed.close()
        self._watcher.close()
        with contextlib.suppress(OSError):  # all that was acknowledged is saved already
            if os.path.exists(self._home.file(away.STAY)):
                self._intake.commit(everything=True)
        with contextlib.suppress(OSError):
            self._delivery.close()
        self._reporter.close(1)

    def _on_change(self, change: Change) -> None:
        if change.name in (AWAY_FLAG, away.STAY, DAEMON_LOCK, ""):
            self._stay_source.wake()
        if change.name == WATCH_LOCK:
            self._watcher_source.wake()
        self._delivery.on_change(change)

    def _follow_stay(self) -> float:
        home = self._home
        flag = away.flag_stamp(home)
        if flag is None or not os.path.exists(home.file(away.STAY)) or not self._lock.is_mine():
            self._service.stop()
            return 0
        self._stay = away.read_stay(home) or self._stay  # `away on` may have named another pane
        if flag != self._stay.flag:  # firstmate rewrites the flag when it finds a live daemon
            away.write_stay(home, self._stay._replace(flag=flag))
        return self._settings.tick

    def _ensure_watcher(self) -> float:
        """Only a watcher follows a plain home's status logs. Where it has no unit, it runs on our loop."""
        if self._home.has_watcher_unit():
            self._watcher.close()
        else:
            with contextlib.suppress(GuardianError):  # a checkout, or a disk that fails our writes too
                self._watcher.fill(prepare=self._intake.hand_positions_to)
        return self._settings.tick

    def _report_feed(self, cause: str) -> None:
        if cause:
            self._reporter.report(kinds.AWAY_WATCHER, cause, f"See {self._home.file(away.LOG)}.")
        else:
            self._reporter.resolve(kinds.AWAY_WATCHER)
