"""The keeper: keeps a checkout's own watcher scanning while no session is there to drain it.

That watcher exits after one wake, and a plain re-arm then announces the backlog and exits before it scans.
In successor mode it scans on. But a session that attaches to it is never told of the backlog, so the keeper
leaves as soon as one returns.
"""

import os
import re
from enum import StrEnum

from fm_guardian.alarms import kinds
from fm_guardian.alarms.reporter import Reporter
from fm_guardian.firstmate import script, watcher
from fm_guardian.home import locks
from fm_guardian.home.away import live_daemon
from fm_guardian.home.layout import KEEPER_LOCK, Home
from fm_guardian.home.session import SESSION_LOCK, SessionState, read_session
from fm_guardian.host import files, units
from fm_guardian.host.run import Result
from fm_guardian.host.run import run as run_program
from fm_guardian.host.service import Job, Service, already_running, take_singleton
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings
from fm_guardian.store.events import Event, record

HAND_OVER_SECONDS = 45  # the watcher may be in a check, or in a wait of its own
_ALARM_SECONDS = 12  # for the store to take the end of our alarm
_LOOK_EVERY = 0.5
_STARTED = re.compile(rb"watcher: started pid=(\d+) .*recovery-generation=([A-Za-z0-9._-]+)\n")
# A later watcher relaunches secondmates at this interval, on whatever tmux server its environment names.
# With no session that is the guardian's job. Zero would mean a minute, so this is thirty years.
_NO_RELAUNCHES = {"FM_SECONDMATE_LIVENESS_SECS": "999999999"}


class KeeperExit(StrEnum):
    SESSION_PRESENT = "session-present"
    AWAY_DAEMON_RUNNING = "away-daemon-running"
    STOPPED = "stopped"


def run(settings: Settings, home: Home) -> None:
    service = Service()
    service.stop_on_signals()
    lock = locks.Lock(home.file(KEEPER_LOCK))
    if not take_singleton(lock, "keeper"):
        raise already_running(lock, "keeper", home.path)
    try:
        keeper = Keeper(service, settings, home)
        try:
            service.run()
        finally:
            keeper.close()
    finally:
        lock.release()
    record(settings, None, Event("INFO", home.path, "hand-over", f"reason={keeper.departure}"))
    if not units.in_unit():
        print(f"The keeper left: {keeper.departure}")


class Keeper:
    def __init__(self, service: Service, settings: Settings, home: Home) -> None:
        self._service, self._home = service, home
        self._arm, self._env = script(home.path, "fm-watch-arm.sh"), dict[str, str]()
        self._confirmation: Job[Result] | None = None
        # The pass that started us found no session behind this lock. It knows more than we do of its pid.
        self._judged_lock = files.mtime(home.file(SESSION_LOCK)) if units.in_unit() else None
        self.departure = KeeperExit.STOPPED
        self._reporter = Reporter(service, settings, home.path, kinds.Owner.KEEPER)
        service.add(self._leave_if_relieved, every_round=True)  # before the runner, which may start an arm
        self._runner = watcher.WatcherRunner(service, home, self, grace=settings.grace, through_arm=True)

    def close(self) -> None:
        self._runner.close(HAND_OVER_SECONDS)
        self._reporter.resolve(kinds.KEEPER_FAILING)
        self._reporter.close(_ALARM_SECONDS)

    def _leave_if_relieved(self) -> float:
        session = read_session(self._home)
        if session.state == SessionState.ALIVE or (
            session.process and session.locked_at != self._judged_lock
        ):
            self.departure = KeeperExit.SESSION_PRESENT
            self._service.stop()
        elif live_daemon(self._home):
            self.departure = KeeperExit.AWAY_DAEMON_RUNNING
            self._service.stop()
        return _LOOK_EVERY

    def watcher_command(self) -> tuple[str, dict[str, str]]:
        successor_mode = {"FM_WATCH_PREDECESSOR_ARM_PID": str(os.getpid())}
        self._env = watcher.environment(self._home) | successor_mode | _NO_RELAUNCHES
        self._confirmation = None
        return self._arm, self._env

    def on_watcher_output(self, output: bytes) -> None:
        """Tell a watcher that has started that its backlog is in hand, so that it scans."""
        earlier, started = self._confirmation, _STARTED.search(output)
        if started and (earlier is None or (earlier.done and not earlier.result().ok)):
            pid, generation = started[1].decode(), started[2].decode()
            argv = [self._arm, "--handling-delivered", generation, "--watcher-pid", pid]
            self._confirmation = self._service.run_in_thread(
                lambda: run_program(argv, timeout=20, env=self._env, cwd=self._home.path)
            )

    def on_watcher_exit(self, result: Result, failures: int) -> None:
        if not failures:
            self._reporter.resolve(kinds.KEEPER_FAILING)
        elif failures == watcher.FAILURES_BEFORE_ALARM:
            said = printable(result.text.strip().rpartition("\n")[2], 200)
            cause = f"firstmate's watcher keeps failing, so nothing is queued: it {result.complaint} {said}"
            self._reporter.report(kinds.KEEPER_FAILING, cause.strip(), "Start a session in this home.")

    def on_watcher_steady(self) -> None:
        self._reporter.resolve(kinds.KEEPER_FAILING)
