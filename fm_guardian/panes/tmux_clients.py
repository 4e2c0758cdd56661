"""What only a tmux server's clients can tell: whether somebody types there, and how the server ended."""

import contextlib
import os
import time

from fm_guardian.host import proc
from fm_guardian.host.run import Child, Result, run
from fm_guardian.panes.tmux import PROGRAM

_TIMEOUT = 1.0  # a server that hangs has nobody typing in it
_REMEMBERED = 10  # seconds after a terminal is first missed, in which the agents that it closed have ended
_TERMINALS = ("/dev/pts/", "/dev/tty")
_LOST = (b"server exited unexpectedly", b"lost server")


def last_key_at(socket: str) -> float:
    """When a key last came from an attached terminal, to the second; 0 if none is. It asks the server."""
    template = "#{?client_control_mode,0,#{client_activity}}"
    said = run([PROGRAM, "-S", socket, "list-clients", "-F", template], timeout=_TIMEOUT).text
    return max((int(word) for word in said.split() if word.isdigit()), default=0)


class Terminals:
    """The terminals attached to one server, and those that were until moments ago.

    Closing a last window or a server detaches whoever did it, and the server then knows of nobody.
    """

    def __init__(self, server_pid: int) -> None:
        self._server_pid = server_pid
        self._typed_at: dict[str, float] = {}  # by device file
        self._missed_at: dict[str, float] = {}

    def last_typed_at(self) -> float:
        """To within 8 seconds, the step of a terminal's access time. It starts no process."""
        now, attached = time.monotonic(), set()
        with contextlib.suppress(OSError):  # the server has ended
            attached = {each for each in proc.open_files(self._server_pid) if each.startswith(_TERMINALS)}
        self._missed_at = {each: self._missed_at.get(each, now) for each in self._typed_at.keys() - attached}
        recent = attached | {each for each, at in self._missed_at.items() if now - at < _REMEMBERED}
        self._typed_at = {each: self._typed_at.get(each, 0) for each in recent}
        for each in recent:
            with contextlib.suppress(OSError):  # it has been closed
                self._typed_at[each] = os.stat(each).st_atime
        return max(self._typed_at.values(), default=0)


def start_end_waiter(socket: str) -> Child:
    """A client that exits when the server ends: with 0 if that was in order. It attaches to nothing."""
    return Child([PROGRAM, "-S", socket, "wait-for", "fm-guardian-server-end"], cwd="/")


def lost_its_server(waiter: Result) -> bool:
    """Whether the waiter was connected when the server was killed."""
    return waiter.code == 1 and any(words in waiter.stderr for words in _LOST)
