"""Running firstmate's own watcher, again and again: it exits after each wake."""

import contextlib
import re
import signal
import time
from typing import Protocol

from fm_guardian.home.layout import BEACON, Home
from fm_guardian.host import files, proc
from fm_guardian.host.run import NOT_STARTED, TIMED_OUT, Child, Result
from fm_guardian.host.service import NEVER, Service
from fm_guardian.host.waiting import backoff

FAILURES_BEFORE_ALARM = 3
STEADY_AFTER = 30  # seconds after its start at which a beat proves that it works
LEAST_HANG = 90  # seconds without a beat. It sleeps for up to 45 between two.
STOPPED_FOR = 5  # seconds that it may be stopped by a signal, as under a debugger
_LOOK_EVERY = 1.0
_LEAST_CYCLE = 1.0  # so that one that exits at once does not spin
_END_WITHIN = 2.5  # seconds from TERM to KILL, for one that hangs


def environment(home: Home) -> dict[str, str]:
    """The watcher's variables. Firstmate leaves it to the caller to load the relay's intervals."""
    text = files.read_text(f"{home.path}/config/x-mode.env")
    exported = re.findall(r"""(?m)^\s*(?:export\s+)?(FM_[A-Z_]+)=["']?(\d+)["']?\s*$""", text)
    return home.environment() | dict(exported)


def rest_after(failures: int) -> float:
    """How long to leave a script alone that has failed so often in a row."""
    return backoff(0.5, failures, 60)


class WatcherOwner(Protocol):
    """The keeper, or the away daemon's feed."""

    def watcher_command(self) -> tuple[str, dict[str, str]] | None:
        """The script to run and its environment; None to wait until the runner is woken."""

    def on_watcher_output(self, output: bytes) -> None:
        """All that the running script has printed so far."""

    def on_watcher_exit(self, result: Result, failures: int) -> None:
        """`failures` counts the runs in a row that failed, this one included."""

    def on_watcher_steady(self) -> None: ...


class WatcherRunner:
    """A source that keeps one script running: the watcher, or with `through_arm` the arm that starts it."""

    def __init__(
        self, service: Service, home: Home, owner: WatcherOwner, *, grace: float, through_arm: bool
    ) -> None:
        self._service, self._home, self._owner, self._through_arm = service, home, owner, through_arm
        self._patience = max(grace, LEAST_HANG)
        self._child: Child | None = None
        self._failures = 0
        self._beacon: float | None = None
        self._start_at = self._started = self._beat_at = self._ran_at = 0.0
        self._kill_at: float | None = None  # set while a hung one is being ended
        self.source = service.add(self._step)

    @property
    def is_running(self) -> bool:
        return self._child is not None

    def rest(self, seconds: float) -> None:
        """Start no watcher for that long."""
        self._start_at = max(self._start_at, time.monotonic() + seconds)

    def close(self, within: float) -> None:
        """Stop the watcher in order. It is killed if that takes longer than `within`."""
        self._service.remove(self.source)
        if self._child:
            self._terminate()
            self._service.wait_for(self._has_ended, within, 0.05)
            self._reap()

    def _step(self) -> float:
        now = time.monotonic()
        if self._child is None:
            return self._start_at - now if now < self._start_at else self._start()
        if self._kill_at is not None:
            if not self._has_ended() and now < self._kill_at:
                return 0.05
            # It hung, however it took our TERM.
            return self._ended(self._reap()._replace(code=TIMED_OUT, timed_out=True))
        if self._child.poll(0):
            return self._ended(self._reap())
        self._owner.on_watcher_output(bytes(self._child.stdout))
        if self._hangs(now):
            self._terminate()
            self._kill_at = now + _END_WITHIN
            return 0
        if self._beat_at - self._started > STEADY_AFTER:  # age alone would vouch for one that always hangs
            self._failures = 0
            self._owner.on_watcher_steady()
        return _LOOK_EVERY

    def _start(self) -> float:
        command = self._owner.watcher_command()
        if command is None:
            return NEVER
        program, env = command
        self._started = self._beat_at = self._ran_at = time.monotonic()
        try:
            self._child = Child([program], env=env, cwd=self._home.path)
        except OSError as error:
            return self._ended(Result(NOT_STARTED, not_started=error.strerror or "unknown error"))
        self._service.add_reader(self._child.fileno(), self._collect_output)
        return _LOOK_EVERY

    def _collect_output(self) -> None:
        assert self._child
        if self._child.poll(0):
            self._service.remove_reader(self._child.fileno())
        self.source.wake()

    def _hangs(self, now: float) -> bool:
        if (beacon := files.mtime(self._home.file(BEACON))) != self._beacon:
            self._beacon, self._beat_at = beacon, now
        if not any(process.state in "Tt" for process in self._scripts()):
            self._ran_at = now
        return now - self._beat_at > self._patience or now - self._ran_at > STOPPED_FOR

    def _scripts(self) -> list[proc.Process]:
        """The script that we started and, under an arm, the watcher that it started."""
        assert self._child
        found = [proc.read(self._child.pid), *(_children(self._child.pid) if self._through_arm else ())]
        return [process for process in found if process]

    def _terminate(self) -> None:
        """Send TERM to the script alone. Sent to its group, it would leave a dead lock behind."""
        assert self._child
        if not self._child.poll(0):
            self._child.terminate()
            self._child.signal_group(signal.SIGCONT)  # a stopped process cannot act on it

    def _has_ended(self) -> bool:
        """Also ends the watcher's `sleep`, which bash waits for. Its other children may hold a lock."""
        assert self._child
        for process in self._scripts():
            for child in _children(process.pid):
                if child.comm == "sleep":
                    proc.send_signal(child, signal.SIGTERM)
        return self._child.poll(0)

    def _reap(self) -> Result:
        assert self._child
        child, hung = self._child, self._kill_at is not None
        self._child = self._kill_at = None
        self._service.remove_reader(child.fileno())
        return child.finish(kill_leftovers=hung)

    def _ended(self, result: Result) -> float:
        """A run that works prints its wake, or says why it had nothing to do."""
        self._failures = 0 if result.ok and result.stdout.strip() else self._failures + 1
        self._start_at = self._started + _LEAST_CYCLE
        if self._failures:
            self.rest(rest_after(self._failures))
        self._owner.on_watcher_exit(result, self._failures)
        return self._start_at - time.monotonic()


def _children(pid: int) -> list[proc.Process]:
    with contextlib.suppress(OSError):
        return [child for child in map(proc.read, proc.children(pid)) if child]
    return []
