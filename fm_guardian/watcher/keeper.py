"""Keeps a checkout's own watcher scanning while no session is there to drain it.

That watcher exits after one wake, and a plain re-arm then announces the backlog and exits before it scans.
In successor mode it scans on. But a session that attaches to it is never told of the backlog, so the keeper
leaves as soon as one returns.
"""

import os
import re
import signal
import time
from collections.abc import Callable

from fm_guardian.alarms import dispatch
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.errors import GuardianError
from fm_guardian.home import firstmate, locks
from fm_guardian.home.away import live_daemon
from fm_guardian.home.layout import KEEPER_LOCK, SESSION_LOCK, Home
from fm_guardian.home.session import read_session
from fm_guardian.host import files, notify, units
from fm_guardian.host.run import TIMED_OUT, Child, Result
from fm_guardian.host.run import run as run_program
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings
from fm_guardian.store.events import Event, record

HAND_OVER_SECONDS = 45  # the watcher ends only after its current sleep
_LOOK_EVERY = 1
_FAILURES_BEFORE_ALARM = 3
_LONGEST_REST = 60
_ALARM = "watcher-keeper"
_STARTED = re.compile(rb"watcher: started pid=(\d+) .*recovery-generation=([A-Za-z0-9._-]+)\n")


def run(settings: Settings, home: Home) -> int:
    lock = locks.Lock(home.file(KEEPER_LOCK))
    if not lock.take():
        raise GuardianError(f"a keeper already serves {home.path}", "`fm-guardian status` shows it.")
    try:
        keeper = _Keeper(settings, home)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, keeper.stop)
        reason = keeper.keep()
    finally:
        lock.release()
    record(settings, None, Event("INFO", home.path, "hand-over", f"reason={reason}"))
    if not units.in_unit():
        print(f"The keeper left: {reason}")
    return 0


class _Keeper:
    def __init__(self, settings: Settings, home: Home) -> None:
        self.settings, self.home = settings, home
        self.arm = home.script("fm-watch-arm.sh")
        self.stopped = self.alarmed = False
        self.failures = 0
        # The pass judged this writing of the lock, and knew more than we do about the pid in it.
        self.judged = files.mtime(home.file(SESSION_LOCK)) if units.in_unit() else None

    def stop(self, *_: object) -> None:
        self.stopped = True

    def reason_to_leave(self) -> str:
        notify.alive()
        session = read_session(self.home)
        if session.state == "alive" or (session.process and session.locked_at != self.judged):
            return "session-present"
        if live_daemon(self.home):
            return "away-daemon-running"
        return "stopped" if self.stopped else ""

    def keep(self) -> str:
        while not (reason := self.reason_to_leave()):
            result = self.cycle()
            if not result.ok and not self.reason_to_leave():
                self.failed(result)
            # Even after a wake: an arm that returns at once must not spin.
            self.wait(min(2**self.failures / 4, _LONGEST_REST), lambda: bool(self.reason_to_leave()))
        self.recovered()
        return reason

    def cycle(self) -> Result:
        """One arm, until its wake, its hang or our leaving."""
        env = firstmate.watcher_environment(self.home) | {"FM_WATCH_PREDECESSOR_ARM_PID": str(os.getpid())}
        try:
            child = Child([self.arm], env=env, cwd=self.home.path)
        except OSError as error:
            return Result(127, not_started=error.strerror or "")
        pulse, confirmed, hung = firstmate.Pulse(self.home, self.settings.grace), False, False
        try:
            while not child.poll(_LOOK_EVERY) and not self.reason_to_leave():
                if not confirmed and (started := _STARTED.search(child.stdout)):
                    confirmed = self.confirm(started[1].decode(), started[2].decode(), env)
                if hung := pulse.hangs():
                    break
                if pulse.steady:
                    self.recovered()
        finally:
            if not child.poll(0):
                # To the arm alone: signalling its group leaves a dead lock and the backlog unannounced.
                child.terminate()
                self.wait(HAND_OVER_SECONDS, lambda: child.poll(0))
            result = child.finish()
        if hung:  # however it took our TERM
            return result._replace(code=TIMED_OUT, timed_out=True)
        if result.ok:
            self.recovered()
        return result

    def confirm(self, pid: str, generation: str, env: dict[str, str]) -> bool:
        """Tell the watcher that its backlog is in hand, so that it scans."""
        argv = [self.arm, "--handling-delivered", generation, "--watcher-pid", pid]
        return run_program(argv, timeout=20, env=env, cwd=self.home.path).ok

    def wait(self, seconds: float, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while not done() and time.monotonic() < deadline:
            notify.alive()
            time.sleep(0.25)

    def failed(self, result: Result) -> None:
        self.failures = min(self.failures + 1, 20)
        if self.failures == _FAILURES_BEFORE_ALARM:
            said = printable(result.text.strip().rpartition("\n")[2], 200)
            cause = f"firstmate's watcher keeps failing, so nothing is queued: it {result.complaint} {said}"
            alarm = Alarm(self.home.path, _ALARM, cause.strip(), "Start a session in this home.")
            dispatch.raise_alarm(self.settings, alarm)
            self.alarmed = True

    def recovered(self) -> None:
        if self.alarmed:
            closed = dispatch.clear_alarm(self.settings, self.home.path, _ALARM)
            self.alarmed = not closed
        self.failures = 0
