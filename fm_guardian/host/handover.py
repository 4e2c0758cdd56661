"""Starting a program in a pane with arguments and variables that no other command line or file ever holds.

The pane runs this file, which reads them from a pipe of the sender's and then becomes the program. So it
imports only the standard library.
"""

import contextlib
import json
import os
import re
import select
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

# These come from the new pane.
PANE_VARIABLES = (
    *("TMUX", "TMUX_PANE", "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION"),
    *("HERDR_ENV", "HERDR_PANE_ID", "HERDR_TAB_ID", "HERDR_WORKSPACE_ID"),
    *("STY", "WINDOW", "TERMCAP", "ZELLIJ", "ZELLIJ_SESSION_NAME", "ZELLIJ_PANE_ID", "SSH_TTY"),
)
NAME = "fm-guardian-restore"  # the `$0` of the shell that waits for the program
_NOT_STARTED = 127
_EXIT_NOTICE = "fm-guardian: the agent exited with status"
# Job control makes the program the pane's foreground command. Nothing could resume it after Ctrl-Z
# (status 147 or 148), so it is resumed at once, as tmux does with a pane's first process.
_SCRIPT = (
    'cd "$1"; shift; trap : INT QUIT; set -m; "$@"; s=$?;'
    " while [ $s = 147 ] || [ $s = 148 ]; do fg >/dev/null; s=$?; done;"
    f' echo "{_EXIT_NOTICE} $s"; exec "${{SHELL:-/bin/sh}}" -l'
)


class Execution(NamedTuple):
    program: str  # a path
    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: str
    umask: int


class Handover:
    """The sender's end. The pipe has no name on any disk, and is gone when the sender is."""

    def __init__(self) -> None:
        self._out, self._in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.token = f"{os.getpid()}:{self._out}:{os.fstat(self._out).st_ino}"

    def command(self, cwd: str) -> list[str]:
        """What the pane is to run. It leaves a login shell in `cwd` when the program ends."""
        return ["/bin/sh", "-c", _SCRIPT, NAME, cwd, sys.executable, "-I", "-S", __file__, self.token]

    def send(self, execution: Execution, timeout: float) -> bool:
        """False if the pane did not read all of it in time. It then starts nothing."""
        unsent, deadline = _encode(execution), time.monotonic() + timeout
        while unsent or select.select([self._out], [], [], 0)[0]:
            if time.monotonic() > deadline:
                with contextlib.suppress(BlockingIOError):  # the pane has just read it
                    return not os.read(self._out, 1 << 20) and not unsent
                return not unsent
            with contextlib.suppress(BlockingIOError):
                unsent = unsent[os.write(self._in, unsent) :]
            time.sleep(0.01)
        return True

    def close(self) -> None:
        os.close(self._in)
        os.close(self._out)


def is_waiting_shell(argv: Sequence[str]) -> bool:
    """Whether it is the shell of `Handover.command`, whose program has not ended yet."""
    return list(argv[3:4]) == [NAME]


def exit_in(screen: str) -> tuple[int, str] | None:
    """The program's exit status and last line, from the text of its pane."""
    found = list(re.finditer(rf"{_EXIT_NOTICE} (\d+)", screen))
    if not found:
        return None
    return int(found[-1][1]), screen[: found[-1].start()].strip().rpartition("\n")[2].strip()


def _encode(execution: Execution) -> bytes:
    """Each byte as one character, so that the two ends need not share an encoding."""
    words = [execution.program, execution.cwd, *execution.argv]
    pairs = [f"{name}={value}" for name, value in execution.env.items()]
    parts = [[os.fsencode(each).decode("latin-1") for each in part] for part in (words, pairs)]
    return json.dumps([*parts, execution.umask]).encode() + b"\n"


def _receive(token: str) -> None:
    pid, descriptor, inode = token.split(":")
    with open(f"/proc/{pid}/fd/{descriptor}", "rb") as pipe:
        if os.fstat(pipe.fileno()).st_ino != int(inode):
            raise ValueError
        words, pairs, umask = json.loads(pipe.readline())
    program, cwd, *argv = (word.encode("latin-1") for word in words)
    env = dict(pair.encode("latin-1").split(b"=", 1) for pair in pairs)
    env |= {name: os.environb[name] for name in map(os.fsencode, PANE_VARIABLES) if name in os.environb}
    os.chdir(cwd)
    os.umask(umask)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the program would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execve(program, argv, env | {b"PWD": cwd})


if __name__ == "__main__":
    try:
        _receive(sys.argv[1])
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else "its command did not arrive"
        print(f"fm-guardian: the agent was not started: {why}", file=sys.stderr)
        sys.exit(_NOT_STARTED)
