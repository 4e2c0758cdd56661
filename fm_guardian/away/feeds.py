"""Where wakes come from: a plain home's queue, or firstmate's own watcher and drain."""

import contextlib
import re
import signal
import time

from fm_guardian.away import log, trouble
from fm_guardian.away.intake import Intake
from fm_guardian.away.pace import Pace
from fm_guardian.home import firstmate, queue
from fm_guardian.home.layout import Home
from fm_guardian.host import proc
from fm_guardian.host.run import TIMED_OUT, Child, Result, run
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings

WATCHER_ERRORS = ".supervise-daemon.watcher.err"
_BATCH = 5000
_LOOK_EVERY = 0.5
_STOP_WITHIN = 2.5
_DRAIN_TIMEOUT = 120
_DRAIN_LIMIT = 8 << 20
_FAILURES_BEFORE_ALARM = 3
_UNANNOUNCED_FOR = 30
_REASON = re.compile(r"(?m)^(?:(?:signal|stale|check|heartbeat|needs-decision):.*|heartbeat)$")
_ROW = re.compile(r"(?m)^(\d{1,18})\t(\d{1,18})\t([a-z][a-z-]*)\t([^\t\n]*)\t(.*)\n")
_ACK = re.compile(rb"WAKE_ACK_REQUIRED:.*--ack-through (\d+) --recovery-generation ([A-Za-z0-9._-]+)")


class QueueFeed:
    """A plain home. Its watcher is none of our business."""

    def __init__(self, home: Home, intake: Intake, pace: Pace) -> None:
        self._home, self._intake, self._pace = home, intake, pace

    def attend(self, socket: str, *, look_at_queue: bool) -> float:
        """Returns the seconds until it wants another call. An ack changes the queue, which brings one."""
        if look_at_queue and (wakes := queue.read_mended(self._home, wait=1)):
            through = sorted(wake.seq for wake in wakes)[:_BATCH][-1]
            self._intake.take([wake for wake in wakes if wake.seq <= through])
            self._pace.slowly(lambda: queue.ack(self._home, through))
        return float("inf")

    def close(self) -> None:
        pass


class WatcherFeed:
    """A checkout. Its watcher is our child, and exits after each wake."""

    def __init__(
        self, settings: Settings, home: Home, intake: Intake, pace: Pace, alarms: trouble.Alarms
    ) -> None:
        self._settings, self._home, self._intake = settings, home, intake
        self._pace, self._alarms = pace, alarms
        self._child: Child | None = None
        self._env: dict[str, str] = {}
        self._start_at = self._drain_at = 0.0
        self._pulse = firstmate.Pulse(home, settings.grace)
        self._failures = {"watcher": 0, "drain": 0}
        self._reason = ""  # printed by the last watcher, and not yet dealt with
        self._drained: set[str] = set()  # payloads taken while this watcher ran

    def attend(self, socket: str, *, look_at_queue: bool) -> float:
        if self._child and self._child.poll(0):
            self._ended(self._stop_child())
        elif self._child and self._pulse.hangs():
            self._ended(self._stop_child()._replace(code=TIMED_OUT, timed_out=True))
        if not self._env:
            self._env = self._environment(socket)
        if self._reason or (look_at_queue and self._rows_need_us()):
            self._drain()
        if self._child is None and time.monotonic() >= self._start_at:
            self._start(socket)
        elif self._child and self._pulse.steady:
            self._worked("watcher")
        return _LOOK_EVERY

    def close(self) -> None:
        if self._child:
            self._stop_child()

    def _environment(self, socket: str) -> dict[str, str]:
        # A unit has no $TMUX, and the workers are on the supervisor's server.
        return firstmate.watcher_environment(self._home) | ({"TMUX": f"{socket},0,0"} if socket else {})

    def _start(self, socket: str) -> None:
        self._pace.check()
        self._env, self._drained = self._environment(socket), set()
        self._pulse = firstmate.Pulse(self._home, self._settings.grace)
        try:
            self._child = Child([self._home.script("fm-watch.sh")], env=self._env, cwd=self._home.path)
        except OSError as error:
            self._failed("watcher", Result(127, not_started=error.strerror or ""))

    def _stop_child(self) -> Result:
        child, self._child = self._child, None
        assert child
        if not child.poll(0):
            child.terminate()
            deadline = time.monotonic() + _STOP_WITHIN
            while not child.poll(0.05) and time.monotonic() < deadline:
                _end_sleeps(child.pid)
        return child.finish()

    def _ended(self, result: Result) -> None:
        if result.stderr:
            log.append(self._settings, self._home.file(WATCHER_ERRORS), result.stderr)
        said = result.text.strip()
        if not result.ok or not said:
            self._failed("watcher", result)
            return
        self._start_at = self._pulse.started + 1  # one that exits at once must not spin
        if found := _REASON.search(said):
            self._reason = found[0]
        elif said.startswith("watcher:"):  # another holds the lock; its rows still reach us
            self._start_at = time.monotonic() + self._settings.tick
        else:
            self._reason = " ".join(said.split())
        self._worked("watcher")

    def _rows_need_us(self) -> bool:
        """Our own watcher announces its rows by exiting. Nobody announces another's."""
        wakes = queue.read(self._home) if time.monotonic() >= self._drain_at else []
        return bool(wakes) and (self._child is None or abs(time.time() - wakes[0].epoch) > _UNANNOUNCED_FOR)

    def _drain(self) -> None:
        result = self._run_drain()
        acks = _ACK.findall(result.stderr) if result.ok else []
        queued = queue.read(self._home)
        if result.ok and not result.truncated:
            shown = [queue.Wake(int(row[0]), int(row[1]), *row[2:]) for row in _ROW.findall(result.text)]
            # The drain shows only the newest row of a key, and the ack removes the others too.
            newest = {(wake.kind, wake.key): wake.seq for wake in shown}
            covered = [wake for wake in queued if wake.seq <= newest.get((wake.kind, wake.key), -1)]
            queued = sorted({wake.seq: wake for wake in (*shown, *covered)}.values(), key=lambda w: w.seq)
        elif acks:
            acks = [(str(queued[-1].seq).encode(), acks[-1][1])] if queued else []
        if queued:
            self._intake.take(queued)
        reason, self._reason = self._reason, ""
        if reason and not queued and reason not in self._drained:
            self._intake.take_reason(reason)
        self._drained = {wake.payload for wake in queued}
        if acks:
            through, generation = (word.decode() for word in acks[-1])
            result = self._run_drain("--ack-through", through, "--recovery-generation", generation)
        if result.ok:
            self._drain_at = 0 if acks else time.monotonic() + self._settings.tick
            self._worked("drain")
        else:
            self._failed("drain", result)

    def _run_drain(self, *arguments: str) -> Result:
        argv = [self._home.script("fm-wake-drain.sh"), *arguments]
        return self._pace.slowly(
            lambda: run(argv, timeout=_DRAIN_TIMEOUT, env=self._env, cwd=self._home.path, limit=_DRAIN_LIMIT)
        )

    def _failed(self, part: str, result: Result) -> None:
        self._failures[part] += 1
        failures = self._failures[part]
        self._start_at = time.monotonic() + min(2 ** min(failures, 6), 60)
        if part == "drain":
            self._drain_at = self._start_at
        log.note(
            self._settings, self._home, f"firstmate's {part} {result.complaint} {printable(result.text, 200)}"
        )
        if failures == _FAILURES_BEFORE_ALARM:
            cause = f"firstmate's {part} keeps failing under the away daemon: it {result.outcome}"
            self._alarms.open(trouble.WATCHER, cause, f"See {self._home.file(log.LOG)}.")

    def _worked(self, part: str) -> None:
        self._failures[part] = 0
        if not any(self._failures.values()):
            self._alarms.close(trouble.WATCHER)


def _end_sleeps(pid: int) -> None:
    """Bash acts on TERM only after its current `sleep`. Its other children may hold a lock, so they stay."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{pid}/children") as file:
        for child in map(proc.read, map(int, file.read().split())):
            if child and child.comm == "sleep":
                proc.send_signal(child, signal.SIGTERM)
