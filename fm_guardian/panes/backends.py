"""The interface of a pane backend, and the table of them. A backend is one module, and one row here."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from fm_guardian.host.proc import Process
from fm_guardian.host.text import printable
from fm_guardian.panes import herdr, tmux
from fm_guardian.panes.foreground import Attachment
from fm_guardian.panes.model import (
    Capture,
    Endpoint,
    Occupant,
    PaneContents,
    PaneError,
    PaneInfo,
    PaneServer,
    Recognizer,
    ShownRows,
)


class PaneBackend(Protocol):
    """A function that calls the backend raises PaneError when that fails, except `survey`."""

    PROGRAM: str  # the executable that we run
    STATUS_COMMAND: str  # what a person can run to see the panes
    CHECKS_AS_IT_SENDS: bool  # `press` compares the screen and sends in one step

    def own_endpoint(self, environ: Mapping[str, str]) -> Endpoint | None:
        """The pane that a process with this environment runs in."""

    def named_endpoint(self, target: str, environ: Mapping[str, str]) -> Endpoint:
        """What a process with this environment means by `target`."""

    def pinned(self, endpoint: Endpoint, pane: str) -> Endpoint:
        """An endpoint that keeps meaning this pane, whatever is renamed."""

    def occupant(self, endpoint: Endpoint, recognize: Recognizer) -> Occupant:
        """Who is in the pane. The target is matched exactly."""

    def survey(self, endpoints: Collection[Endpoint], recognize: Recognizer) -> dict[Endpoint, PaneContents]:
        """Many panes at once, as cheaply as the backend allows."""

    def attachment(self, endpoint: Endpoint, found: Occupant, process: Process, harness: str) -> Attachment:
        """Whether keys sent to the pane are for this process. `harness` is its program, if it is an agent."""

    def capture(self, endpoint: Endpoint, pane: str) -> Capture: ...

    def paste(self, endpoint: Endpoint, pane: str, text: str, *, force_brackets: bool) -> None:
        """Only `submit` may call this, or `enter`."""

    def enter(self, endpoint: Endpoint, pane: str) -> None: ...

    def press(self, endpoint: Endpoint, pane: str, key: str, shown: ShownRows | None = None) -> None:
        """Send `esc`, `enter`, a digit or a letter. Raises KeysRefused if the `shown` rows have changed."""

    def close(self, endpoint: Endpoint, pane: str) -> None: ...

    def servers(self, names: Sequence[tuple[int, str]] = ()) -> list[PaneServer]:
        """This user's running servers, in which agents are sought. `names` saves a listing of /proc."""

    def list_panes(self, server: PaneServer) -> list[PaneInfo]: ...

    def screens(self, socket: str, panes: Collection[str]) -> dict[str, bytes]:
        """The styled screen of each pane that could be read."""

    def attach_command(self, socket: str, target: str) -> list[str]:
        """What a person runs to see that pane."""

    def run_in_pane(self, server: PaneServer, pane: str, argv: Sequence[str]) -> None:
        """End what is in a dead or bare pane, and execute `argv` as its first process."""

    def open_window(self, server: PaneServer, session: str, name: str, argv: Sequence[str]) -> None:
        """Execute `argv` in a new window of that session, which is made if need be. `name` may be empty."""

    def server_command(self, socket: str, session: str, name: str, argv: Sequence[str]) -> list[str]:
        """The command that starts a server with that one window, and leaves it running."""


BACKENDS: dict[str, PaneBackend] = {
    "tmux": tmux,
    "herdr": herdr,
}
DEFAULT_BACKEND = "tmux"


def backend_of(name: str) -> PaneBackend:
    if name not in BACKENDS:
        raise PaneError(f"the backend '{printable(name, 40)}' is not supported")
    return BACKENDS[name]


def own_endpoints(environ: Mapping[str, str]) -> list[Endpoint]:
    """The panes that a process with this environment runs in. Backends can be nested, so there can be two."""
    return [endpoint for backend in BACKENDS.values() if (endpoint := backend.own_endpoint(environ))]
