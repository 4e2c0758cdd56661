"""Finding the supervising agent's pane. A pane counts only once the home's session is seen to run in it."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from fm_guardian.errors import GuardianError, UsageError
from fm_guardian.home.layout import Home
from fm_guardian.home.session import read_session
from fm_guardian.host import proc
from fm_guardian.panes.backends import BACKENDS
from fm_guardian.panes.look import TypingCheck, look
from fm_guardian.panes.model import Endpoint
from fm_guardian.settings import Settings

_UNVERIFIED = ("target-lost", "unreadable", "not-the-agent")


def find(settings: Settings, home: Home, flag: str | None) -> tuple[Endpoint, TypingCheck]:
    backend, named = settings.supervisor_backend, (flag or settings.supervisor_target).strip()
    if backend and backend not in BACKENDS:
        raise UsageError(
            f"away mode cannot type into the backend '{backend}'", "FM_SUPERVISOR_BACKEND is tmux or herdr."
        )
    session = read_session(home)
    if session.state != "alive" or session.process is None:
        claim = ", and have it run `fm-guardian session claim`" * (not home.is_checkout)
        raise GuardianError(
            f"{home.path} has no live agent to deliver to: {session.detail}",
            f"Start the supervising agent in tmux or herdr{claim}.",
        )
    pid, agents = session.process.pid, {}
    with contextlib.suppress(OSError):
        agents = proc.environ(pid)
    found = _named(named, agents) if named else (*_own(os.environ), *_own(agents))
    problems = []
    for endpoint in dict.fromkeys(each for each in found if backend in ("", each.backend)):
        seen = look(endpoint, settings, pid)
        if seen.cause not in _UNVERIFIED:
            return endpoint._replace(target=seen.occupant.pane) if endpoint.socket else endpoint, seen
        problems.append(f"{endpoint.backend} {endpoint.target}: {seen.detail}")
    why = "; ".join(problems) or f"neither this shell nor that process is in {backend or 'tmux or herdr'}"
    raise GuardianError(
        f"the pane of this home's agent (pid {pid}) was not found: {why}",
        "Name it with --target, such as %3, fleet:captain or, in herdr, default:w1:p1.",
    )


def _own(environ: Mapping[str, str]) -> Iterator[Endpoint]:
    if pane := environ.get("TMUX_PANE"):
        yield Endpoint("tmux", pane, _socket(environ))
    if environ.get("HERDR_ENV") == "1" and (pane := environ.get("HERDR_PANE_ID")):
        yield Endpoint("herdr", f"{environ.get('HERDR_SESSION') or 'default'}:{pane}")


def _named(target: str, agents: Mapping[str, str]) -> Iterator[Endpoint]:
    """The name says neither backend nor server. The agent's own come first."""
    known = [*_own(agents), *_own(os.environ)]
    if not any(_own(agents)):  # a sandbox hides its variables
        known += [Endpoint("tmux", "", _socket(os.environ)), Endpoint("herdr", "")]
    return (endpoint._replace(target=target) for endpoint in known)


def _socket(environ: Mapping[str, str]) -> str:
    """The server's socket, spelled out: a unit has neither $TMUX nor, perhaps, this TMUX_TMPDIR."""
    default = f"{environ.get('TMUX_TMPDIR') or '/tmp'}/tmux-{os.getuid()}/default"
    return os.path.abspath(environ.get("TMUX", "").rsplit(",", 2)[0] or default)
