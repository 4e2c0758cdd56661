"""Finding the supervising agent's pane. A pane counts only once the home's session is seen to run in it."""

import contextlib
import os
from collections.abc import Mapping

from fm_guardian.agents import lookup
from fm_guardian.agents.look import look
from fm_guardian.agents.scanner import Scanner
from fm_guardian.errors import GuardianError, UsageError
from fm_guardian.home.layout import Home
from fm_guardian.home.session import SessionState, read_session
from fm_guardian.host import proc
from fm_guardian.panes.backends import BACKENDS, own_endpoints
from fm_guardian.panes.gate import TypingCheck
from fm_guardian.panes.model import Endpoint, TypingCause
from fm_guardian.settings import Settings

_UNVERIFIED = (TypingCause.TARGET_LOST, TypingCause.UNREADABLE, TypingCause.NOT_THE_AGENT)
_ANY_BACKEND = " or ".join(BACKENDS)


def find(settings: Settings, home: Home, flag: str | None) -> tuple[Endpoint, TypingCheck]:
    backend, named = settings.supervisor_backend, (flag or settings.supervisor_target).strip()
    if backend and backend not in BACKENDS:
        raise UsageError(
            f"away mode cannot type into the backend '{backend}'", f"FM_SUPERVISOR_BACKEND is {_ANY_BACKEND}."
        )
    session = read_session(home)
    if session.state != SessionState.ALIVE or session.process is None:
        raise GuardianError(
            f"{home.path} has no live agent to deliver to: {session.detail}",
            f"Start the supervising agent in {_ANY_BACKEND}{home.how_to_claim}.",
        )
    pid, agents = session.process.pid, {}
    with contextlib.suppress(OSError):
        agents = proc.environ(pid)
    found = _named(named, agents) if named else (*own_endpoints(os.environ), *own_endpoints(agents))
    problems = []
    for endpoint in dict.fromkeys(each for each in found if backend in ("", each.backend)):
        seen = look(endpoint, settings, pid)
        if seen.cause not in _UNVERIFIED:
            return BACKENDS[endpoint.backend].pinned(endpoint, seen.occupant.pane), seen
        problems.append(f"{endpoint.backend} {endpoint.target}: {seen.detail}")
    if not (named or backend) and (located := locate(settings, pid)):
        return located
    why = "; ".join(problems) or f"neither this shell nor that process is in {backend or _ANY_BACKEND}"
    raise GuardianError(
        f"the pane of this home's agent (pid {pid}) was not found: {why}",
        "Name it with --target, such as %3, fleet:captain or, in herdr, default:w1:p1.",
    )


def locate(settings: Settings, pid: int) -> tuple[Endpoint, TypingCheck] | None:
    """The pane that a live session runs in now, as after a restart in another pane."""
    candidates = []
    with contextlib.suppress(OSError):
        candidates = own_endpoints(proc.environ(pid))
    with contextlib.suppress(OSError):  # a sandbox hides its variables
        if not candidates and (found := lookup.by_pid(Scanner(settings).scan(), pid)):
            candidates = [found.agent.endpoint] if found.agent.backend else []
    for endpoint in candidates:
        if (seen := look(endpoint, settings, pid)).cause not in _UNVERIFIED:
            return BACKENDS[endpoint.backend].pinned(endpoint, seen.occupant.pane), seen
    return None


def _named(target: str, agents: Mapping[str, str]) -> list[Endpoint]:
    """The name says neither backend nor server. The agent's own come first."""
    known = [each._replace(target=target) for each in (*own_endpoints(agents), *own_endpoints(os.environ))]
    if not own_endpoints(agents):  # a sandbox hides its variables
        known += [backend.named_endpoint(target, os.environ) for backend in BACKENDS.values()]
    return known
