"""Who is in a pane, on any backend. Nothing here types."""

import contextlib
import time
from collections.abc import Mapping
from typing import NamedTuple

from fm_guardian.agents.finding import AgentRoot
from fm_guardian.agents.messages import MessageTime
from fm_guardian.agents.reader import AgentReader, AgentSighting
from fm_guardian.agents.registry import harness_of, program_of
from fm_guardian.agents.screens import judge_screen
from fm_guardian.agents.states import AgentStatus
from fm_guardian.host import proc
from fm_guardian.panes.backends import backend_of
from fm_guardian.panes.busy import busy_row
from fm_guardian.panes.gate import TypingCheck
from fm_guardian.panes.model import (
    Endpoint,
    NativeStatus,
    Occupant,
    OccupantKind,
    PaneContents,
    PaneError,
    PaneGone,
)
from fm_guardian.panes.screen import plain_text
from fm_guardian.settings import Settings


class PaneSummary(NamedTuple):
    occupant: Occupant
    busy: bool | None  # None: could not tell
    screen: str  # plain text


def occupant(endpoint: Endpoint) -> Occupant:
    """An exact match or `missing`. A failed probe is `unknown`, with its error."""
    try:
        return backend_of(endpoint.backend).occupant(endpoint, harness_of)
    except PaneError as error:
        return error.occupant


def survey(endpoints: Mapping[Endpoint, str], settings: Settings) -> dict[Endpoint, PaneSummary]:
    """A look at many panes, each given with its recorded harness. Two processes for each tmux server."""
    contents: dict[Endpoint, PaneContents] = {}
    for name in {endpoint.backend for endpoint in endpoints}:
        group = [endpoint for endpoint in endpoints if endpoint.backend == name]
        try:
            contents.update(backend_of(name).survey(group, harness_of))
        except PaneError as error:
            contents.update(dict.fromkeys(group, PaneContents(error.occupant)))
    return {
        endpoint: _summarize(contents[endpoint], harness, settings) for endpoint, harness in endpoints.items()
    }


def status_in(
    endpoint: Endpoint, seen: TypingCheck, settings: Settings, reader: AgentReader | None = None
) -> AgentStatus | None:
    """The state of the agent in a pane that was just looked at, for a caller about to type there.

    A `reader` that knows the agent keeps the start and identity of its state. It starts no process.
    """
    found, process, now = seen.occupant, None, time.time()
    if not found.harness:
        return None
    with contextlib.suppress(OSError):
        process = proc.read(found.pids[0]) if found.pids else None
    if process:
        reader = reader or AgentReader(settings)
        root = AgentRoot(process, found.harness, found.state is OccupantKind.AGENT)
        (observed,) = reader.observe(
            [AgentSighting(root, endpoint._replace(target=found.pane), capture=seen.capture)]
        )
        reader.forget_ended(besides=[process.fingerprint])
        return observed.status
    if seen.capture is None:
        return None
    # The backend names no process, so the screen is all there is.
    screen = judge_screen(seen.capture, program_of(found.harness), MessageTime(now), settings)
    return screen._replace(since=now, stop_id=screen.key if screen.quote else "")


def close_shell(endpoint: Endpoint) -> bool:
    """Close the pane if it holds only a shell."""
    found = occupant(endpoint)
    if found.state is not OccupantKind.SHELL:
        return False
    try:
        backend_of(endpoint.backend).close(endpoint, found.pane)
    except PaneError as error:
        return isinstance(error, PaneGone)
    return True


def _summarize(contents: PaneContents, recorded_harness: str, settings: Settings) -> PaneSummary:
    found, capture = contents
    text = plain_text(capture.screen) if capture else ""
    # What an agent left on the screen says nothing once it is gone or stopped.
    held_back = found.state is OccupantKind.OTHER and found.harness
    if held_back or found.state in (OccupantKind.MISSING, OccupantKind.SHELL):
        return PaneSummary(found, False, text)
    if capture is None or found.state is OccupantKind.UNKNOWN:
        return PaneSummary(found, None, text)
    row = busy_row(text, program_of(found.harness or recorded_harness).profile, settings.busy_re)
    return PaneSummary(found, bool(row) or capture.native is NativeStatus.BUSY, text)
