"""The records and errors that every pane backend uses."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.errors import GuardianError
from fm_guardian.host.proc import Process

SCREEN_LIMIT = 1 << 20  # bytes of one styled screen
TIMEOUT = 10.0  # for one call to a backend
PASTE_START, PASTE_END = "\x1b[200~", "\x1b[201~"

# Gives the harness name of a process that is an agent program, as `agents.registry.harness_of` does.
Recognizer = Callable[[Process], str | None]


class Endpoint(NamedTuple):
    backend: str
    target: str
    socket: str = ""  # empty for the environment's tmux server, or the herdr session that the target names


class OccupantKind(StrEnum):
    MISSING = "missing"
    SHELL = "shell"
    AGENT = "agent"
    OTHER = "other"
    UNKNOWN = "unknown"


class Occupant(NamedTuple):
    state: OccupantKind
    harness: str = ""  # also set for `other` when an agent is stopped or in the background
    pids: tuple[int, ...] = ()  # of that agent, else of the foreground
    pane: str = ""  # the exact pane id
    detail: str = ""
    terminal: int = 0  # the device number of the pane's terminal, where the backend gives it


class TypingCause(StrEnum):
    """Why text was not typed, or not confirmed. NONE is false, and means that nothing is in the way."""

    NONE = ""
    # From a look at the pane, which gives the first that applies.
    TARGET_LOST = "target-lost"
    UNREADABLE = "unreadable"
    NOT_THE_AGENT = "not-the-agent"
    COPY_MODE = "copy-mode"
    INPUT_OFF = "input-off"
    SYNCHRONIZED = "synchronized"
    BLOCKED = "blocked"
    BUSY = "busy"
    PENDING = "pending"
    UNKNOWN = "unknown"
    # From a submission.
    TOO_LATE = "too-late"
    NOT_OURS = "not-ours"
    NOT_SHOWN = "not-shown"
    MISMATCH = "mismatch"
    STILL_PENDING = "still-pending"
    PASTE = "paste"
    ENTER = "enter"
    # From a key that is bound to a screen.
    CHANGED = "changed"


class NativeStatus(StrEnum):
    """What the backend itself says of a pane's agent."""

    BUSY = "busy"
    IDLE = "idle"
    UNKNOWN = "unknown"
    UNREADABLE = "unreadable"


class Capture(NamedTuple):
    screen: bytes  # with its colours
    cursor: tuple[int, int] | None = None  # column and row, from 0
    obstacle: TypingCause = TypingCause.NONE  # why keys would go astray
    native: NativeStatus = NativeStatus.UNKNOWN
    title: str = ""


class ShownRows(NamedTuple):
    """The rows of a captured screen that a key is meant for."""

    screen: bytes
    rows: Sequence[int]


class PaneContents(NamedTuple):
    occupant: Occupant
    capture: Capture | None = None  # None if the screen could not be read


class PaneInfo(NamedTuple):
    """What a server says of one of its panes."""

    id: str
    pid: int  # of its first process
    session: str
    window: str  # the index
    window_name: str
    number: str  # the pane's index in its window, where the backend has one
    active: bool = False
    name_chosen: bool = False  # somebody named the window, so its name does not follow the program
    title: str = ""
    cursor: tuple[int, int] | None = None
    size: str = ""
    output_at: int = 0  # when its window last had output, in whole seconds
    alternate_screen: bool = False
    cursor_hidden: bool = False
    dead: bool = False  # its program has ended, and the server keeps the pane
    exit_status: int | None = None
    exit_signal: int | None = None

    @property
    def address(self) -> str:
        window = f"{self.session}:{self.window}"
        return f"{window}.{self.number}" if self.number else window


class PaneServer(NamedTuple):
    """A running server of this user's."""

    backend: str
    process: Process
    socket: str


def without_forks(found: list[PaneServer]) -> list[PaneServer]:
    """Leave out each server's children. Until it execs, a new pane has its server's name and socket."""
    servers = {(each.process.pid, each.socket) for each in found}
    return [each for each in found if (each.process.parent, each.socket) not in servers]


class PaneError(GuardianError):
    """A call to the backend failed."""

    @property
    def occupant(self) -> Occupant:
        return Occupant(OccupantKind.UNKNOWN, detail=str(self))


class PaneGone(PaneError):
    """The backend says that there is no such pane, or no server."""

    @property
    def occupant(self) -> Occupant:
        return Occupant(OccupantKind.MISSING, detail=str(self))


class KeysRefused(PaneError):
    """The backend sent nothing."""

    def __init__(self, cause: TypingCause) -> None:
        super().__init__(cause)
        self.cause = cause
