"""The away daemon: one for each home, for as long as the stay that `away on` began."""

import contextlib
import os
import signal
import time

from fm_guardian.away import buffer, leaving, log, trouble
from fm_guardian.away.delivery import Delivery
from fm_guardian.away.feeds import QueueFeed, WatcherFeed
from fm_guardian.away.intake import STATUS, Intake
from fm_guardian.away.pace import Pace, Stopped
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.home import away, locks, queue
from fm_guardian.home.layout import AWAY_FLAG, DAEMON_LOCK, Home
from fm_guardian.host import files, notify, units
from fm_guardian.panes.model import Endpoint
from fm_guardian.settings import Settings
from fm_guardian.watcher.changes import Change, Changes

PID_FILE = ".supervise-daemon.pid"
_GONE_WITHIN = 8  # seconds after TERM; firstmate's return allows ten
_LEAST_GAP = 0.5  # between delivery attempts that new items bring on
_RETRY_WRITE = 1
_ALARM_AFTER_FAILURES = 3


def run(settings: Settings, home: Home) -> int:
    """Serve the current stay. It clears nothing, so it is safe at any moment."""
    pace = listen_for_stop()
    stay = away.read_away(home)
    if not (stay.on and stay.ours) or leaving.is_under_way(home) or (units.in_unit() and stay.daemon):
        if units.in_unit():  # the stay ended, or got its daemon, while systemd was starting us
            notify.ready()
            return 0
        raise GuardianError(f"{home.path} is in no stay that `away on` began", "Run `fm-guardian away on`.")
    return serve(settings, home, claim(home), pace)


def listen_for_stop() -> Pace:
    pace = Pace()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, pace.stop)
    return pace


def claim(home: Home) -> locks.Lock:
    lock = locks.Lock(home.file(DAEMON_LOCK))
    try:
        taken = lock.take()
    except OSError as error:
        raise GuardianError(
            f"the away daemon's lock cannot be created ({cause_of(error)})",
            f"Check that {home.state} is writable and has space.",
        ) from None
    if not taken:
        raise GuardianError(
            f"{home.path} already has an away daemon (pid {locks.field(lock.path, 'pid') or '?'})",
            "One is enough. `fm-guardian away status` shows how it is doing.",
        )
    return lock


def serve(settings: Settings, home: Home, lock: locks.Lock, pace: Pace) -> int:
    try:
        entry = away.read_entry(home)
        if entry is None:
            raise GuardianError(f"{home.file(away.ENTRY)} is damaged", "Run `fm-guardian away on` again.")
        loop = _Loop(settings, home, entry, lock, pace)
        with contextlib.suppress(OSError):
            files.write(home.file(PID_FILE), f"{os.getpid()}\n", sync=False)
        log.note(settings, home, f"daemon starting (pid {os.getpid()}); target={entry.target}")
        notify.ready()
        try:
            with contextlib.suppress(Stopped):
                while True:
                    loop.turn()
        finally:
            loop.close()
        log.note(settings, home, "daemon shutting down")
        if leaving.is_under_way(home) or away.flag_stamp(home) is None:
            with contextlib.suppress(Stopped):
                pace.slowly(lambda: leaving.hand_over(settings, home), _GONE_WITHIN)
    finally:
        if lock.is_mine():
            files.remove(home.file(PID_FILE))
        lock.release()
    return 0


class _Loop:
    def __init__(
        self, settings: Settings, home: Home, entry: away.Entry, lock: locks.Lock, pace: Pace
    ) -> None:
        self._settings, self._home, self._entry, self._lock, self._pace = settings, home, entry, lock, pace
        self._changes = Changes(home.state, pace.bell)  # before the first read, so that nothing falls between
        self._alarms = trouble.Alarms(settings, home, pace)
        self._intake = Intake(settings, home, pace)
        self._delivery = Delivery(settings, home, Endpoint(*entry[:3]), pace, self._alarms)
        self._checkout = home.is_checkout
        self._feed = (
            WatcherFeed(settings, home, self._intake, pace, self._alarms)
            if self._checkout
            else QueueFeed(home, self._intake, pace)
        )
        self._tick_at = self._scan_at = self._deliver_at = self._tried_at = self._wake_at = 0.0
        self._buffered = 0
        self._queue_changed = self._stay_changed = True
        self._failures = 0

    def turn(self) -> None:
        notify.alive()
        for change in self._changes.wait(notify.alive_every(self._wake_at - time.monotonic())):
            self._notice(change)
        self._pace.check()
        if self._failures and time.monotonic() < self._wake_at:
            return  # our own failed writes are changes too
        try:
            self._work()
        except OSError as error:
            self._failed(error)
        else:
            self._failures = 0
            self._alarms.close(trouble.CANNOT_WRITE)

    def close(self) -> None:
        self._pace.stop()
        self._feed.close()
        with contextlib.suppress(OSError):  # all that was acknowledged is saved already
            if os.path.exists(self._home.file(away.ENTRY)):
                self._intake.settle(everything=True)
        self._changes.close()

    def _notice(self, change: Change) -> None:
        if not change.name:  # the kernel dropped events
            self._tick_at = self._scan_at = 0
        elif change.name == queue.QUEUE:
            self._queue_changed = True
        elif change.name in (AWAY_FLAG, away.ENTRY, DAEMON_LOCK):
            self._stay_changed = True
        elif change.name.endswith(STATUS) and change.name[0] != ".":
            self._intake.log_changed(change.name.removesuffix(STATUS), deleted=change.deleted)

    def _work(self) -> None:
        now = time.monotonic()
        tick = now >= self._tick_at
        if tick:
            self._tick_at = now + self._settings.tick
            self._alarms.retry_closing()
        if tick or self._stay_changed:
            self._follow_the_stay()
        self._intake.settle()
        self._wake_at = self._tick_at
        try:
            self._take_in(tick=tick)
        finally:  # a queue that is locked or unreadable must not hold back what is buffered
            if not self._pace.stopped_at:
                self._intake.read_logs()  # it fails, and so stops a delivery, while items are owed
                self._deliver()
        self._wake_at = min(self._wake_at, self._scan_at, self._deliver_at, self._intake.next_read)

    def _take_in(self, *, tick: bool) -> None:
        if time.monotonic() >= self._scan_at:
            self._intake.scan()
            self._scan_at = time.monotonic() + self._settings.scan
        blind = bool(self._changes.problem)  # without inotify, the queue is polled
        self._queue_changed |= tick or blind
        again_in = self._feed.attend(self._entry.socket, look_at_queue=self._queue_changed)
        self._queue_changed = False
        self._wake_at = min(self._wake_at, time.monotonic() + (min(again_in, 1) if blind else again_in))
        if tick and self._checkout:
            self._intake.run_timers(self._entry.socket)

    def _deliver(self) -> None:
        if buffer.size(self._home) != self._buffered:
            self._deliver_at = min(self._deliver_at, self._tried_at + _LEAST_GAP)
        if time.monotonic() >= self._deliver_at:
            deadline = self._delivery.attend()
            self._buffered, self._tried_at = buffer.size(self._home), time.monotonic()
            self._deliver_at = self._tried_at + min(self._settings.tick, deadline - time.time())

    def _follow_the_stay(self) -> None:
        home = self._home
        flag = away.flag_stamp(home)
        if flag is None or not os.path.exists(home.file(away.ENTRY)) or not self._lock.is_mine():
            raise Stopped
        self._entry = away.read_entry(home) or self._entry  # `away on` may have named another pane
        self._delivery.endpoint = Endpoint(*self._entry[:3])
        if flag != self._entry.flag:  # firstmate rewrites the flag when it finds a live daemon
            away.write_entry(home, self._entry._replace(flag=flag))
        self._stay_changed = False

    def _failed(self, error: OSError) -> None:
        self._failures += 1
        self._tick_at = 0  # all of the work is tried again, or the part that succeeds would hide the rest
        if self._failures == _ALARM_AFTER_FAILURES:
            log.note(self._settings, self._home, f"cannot keep its records: {cause_of(error)}")
            cause = f"the away daemon cannot keep its records ({cause_of(error)})"
            fix = f"Make {self._home.state} writable, with free space. The daemon then catches up."
            self._alarms.open(trouble.CANNOT_WRITE, cause, fix)
        self._wake_at = time.monotonic() + _RETRY_WRITE
