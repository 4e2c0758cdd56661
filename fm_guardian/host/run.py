"""Running subprocesses. Each gets its own process group, a deadline and bounded output."""

import contextlib
import fcntl
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fm_guardian.host import kernel
from fm_guardian.host.files import decode
from fm_guardian.host.text import printable

TIMED_OUT = 124
NOT_STARTED = 127
_TERM_GRACE = 0.2
# Never passed on: with these, a child could speak to systemd in our name.
_SYSTEMD_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC")


class Result(NamedTuple):
    code: int
    stdout: bytes = b""
    stderr: bytes = b""
    timed_out: bool = False
    truncated: bool = False  # stdout passed the limit, and only its start is here
    not_started: str = ""  # why the program could not be run

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def text(self) -> str:
        return decode(self.stdout)

    @property
    def outcome(self) -> str:
        """How it ended. Holds nothing from the command or its output, so it is safe to log."""
        if self.not_started:
            return f"could not be started ({self.not_started})"
        if self.timed_out:
            return "timed out"
        return f"was killed by signal {-self.code}" if self.code < 0 else f"exited {self.code}"

    @property
    def complaint(self) -> str:
        """The outcome and the end of stderr, for programs that hold no secret."""
        said = " ".join(decode(self.stderr).split())[-400:]
        return printable(f"{self.outcome}: {said}" if said else self.outcome)


class _Lifeline:
    """Has the kernel kill a child's process group if we die before the child has ended.

    Our units end only their main process, since a child may have started a tmux server that holds agents.
    Such a server leaves the group. What stays in it is ours to end, and would otherwise have no deadline.
    It works through a pipe: when our end closes, the other end signals its owner, the group.
    """

    def __init__(self) -> None:
        self.for_child, self._ours = os.pipe()

    def attach(self, group: int) -> None:
        fcntl.fcntl(self.for_child, fcntl.F_SETOWN, -group)
        fcntl.fcntl(self.for_child, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(self.for_child, fcntl.F_SETFL, os.O_ASYNC)

    def release(self) -> None:
        fcntl.fcntl(self.for_child, fcntl.F_SETFL, 0)
        os.close(self.for_child)
        os.close(self._ours)


class Child:
    """A running program. `poll` it from a loop that has other work; otherwise use `run`."""

    def __init__(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        stdin: bytes = b"",
        limit: int = 1 << 20,
    ) -> None:
        given = os.environ if env is None else env
        self._lifeline = _Lifeline()
        # Its input is a file in memory, so a child that never reads it cannot block us.
        with contextlib.ExitStack() as undo, open(kernel.memory_file(), "w+b") as source:
            undo.callback(self._lifeline.release)
            source.write(stdin)
            source.seek(0)
            self._process = subprocess.Popen(
                argv,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={name: value for name, value in given.items() if name not in _SYSTEMD_VARIABLES},
                cwd=cwd,
                start_new_session=True,
                pass_fds=(self._lifeline.for_child,),
            )
            undo.pop_all()
        self._lifeline.attach(self._process.pid)
        assert self._process.stdout and self._process.stderr
        self.pid = self._process.pid
        self.stdout, self.stderr = bytearray(), bytearray()
        self._limit = limit
        self._pipes = (self._process.stdout, self._process.stderr)
        self._exit = kernel.pidfd_open(self.pid)
        self._selector = selectors.EpollSelector()
        self._selector.register(self._exit, selectors.EVENT_READ)
        for pipe, buffer in zip(self._pipes, (self.stdout, self.stderr), strict=True):
            self._selector.register(pipe, selectors.EVENT_READ, buffer)

    def fileno(self) -> int:
        """Readable when there is output to collect, or the program has exited."""
        return self._selector.fileno()

    def poll(self, wait: float) -> bool:
        """Collect output for up to `wait` seconds. True once the program has exited.

        Its exit ends the wait, not the end of its output: a daemon it started may keep the pipes.
        """
        deadline = time.monotonic() + wait
        while True:
            ready = [key for key, _ in self._selector.select(max(0, deadline - time.monotonic()))]
            exited = any(key.fd == self._exit for key in ready)
            if exited:  # what it wrote just before leaving
                ready = [key for key, _ in self._selector.select(0)]
            for key in ready:
                if key.fd == self._exit:
                    continue
                if chunk := os.read(key.fd, 1 << 20):
                    key.data.extend(chunk[: max(0, self._limit + 1 - len(key.data))])
                else:
                    self._selector.unregister(key.fd)
            if exited or time.monotonic() >= deadline:
                return exited

    def terminate(self) -> None:
        """Send TERM to the program alone, so that it can stop its own children in order."""
        kernel.pidfd_send_signal(self._exit, signal.SIGTERM)

    def finish(self, *, kill_leftovers: bool = False) -> Result:
        """End the whole group if the program still runs, and release everything. Call it once."""
        timed_out = not self.poll(0)
        # The leader is not yet reaped, so the group's id cannot belong to anyone else.
        if timed_out:
            self.signal_group(signal.SIGTERM)
            self.poll(_TERM_GRACE)
        if timed_out or kill_leftovers:
            self.signal_group(signal.SIGKILL)
        code = TIMED_OUT
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in the kernel
            code = self._process.wait(5)
        self._lifeline.release()
        self._selector.close()
        os.close(self._exit)
        for pipe in self._pipes:
            pipe.close()
        return Result(
            TIMED_OUT if timed_out else code,
            bytes(self.stdout[: self._limit]),
            bytes(self.stderr[: self._limit]),
            timed_out,
            len(self.stdout) > self._limit,
        )

    def signal_group(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)


def run(
    argv: Sequence[str],
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    stdin: bytes = b"",
    limit: int = 1 << 20,
    kill_leftovers: bool = False,
) -> Result:
    """Run a program to its end or its deadline. Failing to start is a result too."""
    try:
        child = Child(argv, env=env, cwd=cwd, stdin=stdin, limit=limit)
    except OSError as error:
        return Result(NOT_STARTED, not_started=error.strerror or "unknown error")
    try:
        child.poll(timeout)
    finally:
        result = child.finish(kill_leftovers=kill_leftovers)
    return result
