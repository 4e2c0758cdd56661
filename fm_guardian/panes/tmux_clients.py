"""What only a tmux server's clients can tell: whether somebody types there, and how the server ended."""

from fm_guardian.host.run import Child, Result, run
from fm_guardian.panes.tmux import PROGRAM

_TIMEOUT = 1.0  # an alarm waits for the answer, and a server that hangs has nobody typing in it
_LOST = (b"server exited unexpectedly", b"lost server")


def last_typed_at(socket: str) -> float:
    """When a key last came from an attached terminal; 0 if none is attached."""
    template = "#{?client_control_mode,0,#{client_activity}}"
    said = run([PROGRAM, "-S", socket, "list-clients", "-F", template], timeout=_TIMEOUT).text
    return max((int(word) for word in said.split() if word.isdigit()), default=0)


def start_end_waiter(socket: str) -> Child:
    """A client that exits when the server ends: with 0 if that was in order. It attaches to nothing."""
    return Child([PROGRAM, "-S", socket, "wait-for", "fm-guardian-server-end"], cwd="/")


def lost_its_server(waiter: Result) -> bool:
    """Whether the waiter was connected when the server was killed."""
    return waiter.code == 1 and any(words in waiter.stderr for words in _LOST)
