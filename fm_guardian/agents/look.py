"""One look at a live pane: who is in it, how its composer reads, and what forbids typing."""

import time

from fm_guardian.agents.registry import NO_AGENT, harness_of, profile_of
from fm_guardian.errors import cause_of
from fm_guardian.host import proc
from fm_guardian.panes import foreground, gate
from fm_guardian.panes.backends import backend_of
from fm_guardian.panes.foreground import Attachment
from fm_guardian.panes.gate import TypingCheck
from fm_guardian.panes.model import Endpoint, Occupant, OccupantKind, PaneError, TypingCause
from fm_guardian.settings import Settings

_LONGEST_START = 120  # seconds; an older agent that looks unready has only been set up to look so


def look(endpoint: Endpoint, settings: Settings, pid: int | None = None) -> TypingCheck:
    """With `pid`, that process must be the pane's live agent; without it, any agent will do."""
    try:
        backend = backend_of(endpoint.backend)
        found = backend.occupant(endpoint, harness_of)
        if found.state in (OccupantKind.MISSING, OccupantKind.UNKNOWN):
            return gate.unread(found)
        capture = backend.capture(endpoint, found.pane)
        harness, wrong_agent = _foreground_agent(endpoint, found, pid)
        seen = gate.decide(found, capture, profile_of(harness), wrong_agent, settings)._replace(
            harness=harness
        )
        if not seen.cause and seen.reading.starting and _is_young(pid or next(iter(found.pids), 0)):
            return seen._replace(cause=TypingCause.BUSY, detail="the agent is still starting")
    except PaneError as error:
        return gate.unread(error.occupant)
    except OSError as error:
        return gate.unread(Occupant(OccupantKind.UNKNOWN, detail=cause_of(error)))
    return seen


def _is_young(pid: int) -> bool:
    process = proc.read(pid) if pid else None
    return process is not None and time.time() - process.started_at < _LONGEST_START


def _foreground_agent(endpoint: Endpoint, found: Occupant, pid: int | None) -> tuple[str, str]:
    """The harness that has the keys, and why it is not the wanted agent, if it is not."""
    present = found.harness if found.state is OccupantKind.AGENT else NO_AGENT
    if pid is None:
        return present, found.detail if present == NO_AGENT else ""
    process = proc.alive(pid)
    if process is None:
        return present, f"pid {pid} has exited"
    attachment = backend_of(endpoint.backend).attachment(endpoint, found, process, harness_of(process) or "")
    if attachment is Attachment.ELSEWHERE:
        return present, f"pid {pid} does not run in pane {found.pane}"
    if attachment is Attachment.BACKGROUND:
        return present, f"pid {pid} is stopped or not in the foreground"
    if present != NO_AGENT:
        return present, ""
    if found.terminal and not foreground.is_shell(process):
        return "", ""  # a session that was claimed for a program we do not know
    return present, found.detail
