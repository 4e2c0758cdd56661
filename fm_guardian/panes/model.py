"""What every backend speaks of."""

from typing import Literal, NamedTuple

from fm_guardian.errors import GuardianError

SCREEN_LIMIT = 1 << 20  # bytes of one styled screen
TIMEOUT = 10.0  # for one call to tmux or herdr
PASTE_START, PASTE_END = "\x1b[200~", "\x1b[201~"


class Endpoint(NamedTuple):
    backend: str
    target: str
    socket: str = ""  # tmux only; empty for the environment's server


class Occupant(NamedTuple):
    state: Literal["missing", "shell", "agent", "other", "unknown"]
    harness: str = ""  # also set for `other` when an agent is stopped or in the background
    pids: tuple[int, ...] = ()  # of that agent, else of the foreground; herdr gives none
    pane: str = ""  # the exact pane id
    detail: str = ""


class PaneSummary(NamedTuple):
    occupant: Occupant
    busy: bool | None  # None: could not tell
    screen: str  # plain text


class Capture(NamedTuple):
    screen: bytes  # with its colours
    cursor: tuple[int, int] | None = None  # column and row, from 0
    obstacle: str = ""  # why keys would go astray: copy-mode, input-off, synchronized or blocked
    native: str = "unknown"  # what the backend itself says of the agent: busy, idle or unknown


class PaneError(GuardianError):
    """A call to the backend failed."""


class PaneGone(PaneError):
    """The backend says that there is no such pane, or no server."""


class KeysRefused(PaneError):
    """Nothing was sent. The message is the obstacle's name."""
