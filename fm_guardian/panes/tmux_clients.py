"""A tmux server's clients: whether somebody types there, their status line, and how the server ended."""

import contextlib
import os
import re
import time
from typing import NamedTuple

from fm_guardian.host import proc
from fm_guardian.host.run import Child, Result, run
from fm_guardian.host.text import printable
from fm_guardian.panes.tmux import PROGRAM, script

_TIMEOUT = 1.0  # a server that hangs has nobody typing in it
_REMEMBERED = 10  # seconds after a terminal is first missed, in which the agents that it closed have ended
_SHOWN_FOR, _LONGEST = 5, 300  # seconds and characters of a message; tmux draws no pane meanwhile
_TERMINALS = ("/dev/pts/", "/dev/tty")
_LOST = (b"server exited unexpectedly", b"lost server")


class Client(NamedTuple):
    """A terminal that is attached."""

    socket: str
    name: str
    typed_at: int  # its last key, to the second
    pane: str  # the id of the one that gets its keys


def attached(socket: str) -> list[Client]:
    """It asks the server. A program in control mode is left out."""
    template = "#{?client_control_mode,,#{client_activity} #{pane_id} #{client_name}}"
    said = run([PROGRAM, "-S", socket, "list-clients", "-F", template], timeout=_TIMEOUT).text
    rows = re.findall(r"(?m)^(\d+) (%\d+) (.+)$", said)
    return [Client(socket, name, int(typed_at), pane) for typed_at, pane, name in rows]


def last_key_at(socket: str) -> float:
    """When a key last came from an attached terminal; 0 if none is."""
    return max((each.typed_at for each in attached(socket)), default=0)


def say(client: Client, text: str) -> bool:
    """Show the text in its status line, until its next key. That key still reaches its pane."""
    # tmux would expand the text's `%` as a time, and its `#` as a format, a command or a style.
    literal = printable(text, _LONGEST).replace("%", "%%").replace("#", "##")
    literal = re.sub(r"#{4,}+(?!\[)", r"\g<0>\g<0>", literal)  # drawing halves such a run once more
    argv = [PROGRAM, "-u", "-S", client.socket, "source-file", "-"]
    for target in (("-c", client.name), ()):  # tmux 3.2 refuses `-c`, and takes the client with the last key
        command = script(["display-message", *target, "-d", str(_SHOWN_FOR * 1000), "--", literal])
        if run(argv, timeout=_TIMEOUT, stdin=f"{command}\n".encode()).ok:
            return True
    return False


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
