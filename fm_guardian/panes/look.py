"""One look at a live pane: who is in it, how its composer reads, and what forbids typing."""

import time
from typing import NamedTuple

from fm_guardian.errors import cause_of
from fm_guardian.host import proc
from fm_guardian.panes import backends, foreground, herdr, tmux
from fm_guardian.panes.agents import harness_of
from fm_guardian.panes.composer import NO_AGENT, ComposerReading, classify
from fm_guardian.panes.model import Capture, Endpoint, Occupant, PaneError
from fm_guardian.panes.profiles import profile_of
from fm_guardian.settings import Settings

DRIVERS = {"tmux": tmux, "herdr": herdr}
_UNREAD = ComposerReading("unknown", "no-capture")
_LONGEST_START = 120  # seconds; an older agent that looks unready has only been set up to look so


class TypingCheck(NamedTuple):
    occupant: Occupant
    reading: ComposerReading
    # Empty when typing is allowed. Else target-lost, unreadable, not-the-agent, copy-mode, input-off,
    # synchronized, blocked, busy, pending or unknown: the first that applies.
    cause: str
    detail: str
    native: str = "unknown"  # the backend's own word: busy, idle, unknown or unreadable
    harness: str = ""


def look(endpoint: Endpoint, settings: Settings, pid: int | None = None) -> TypingCheck:
    """With `pid`, that process must be the pane's live agent; without it, any agent will do."""
    found = Occupant("unknown")
    try:
        terminal = 0
        if endpoint.backend == "tmux":
            listing = tmux.Listing(endpoint.socket)
            found = listing.occupant(endpoint.target, every_pid=True)
            terminal = listing.terminal(found.pane) if found.pane else 0
        else:
            found = backends.occupant(endpoint)
        if found.state not in ("missing", "unknown"):
            capture = DRIVERS[endpoint.backend].capture(endpoint, found.pane)
            seen = _judge(found, capture, *_agent(endpoint, found, terminal, pid), settings)
            if not seen.cause and seen.reading.starting and _is_young(pid or next(iter(found.pids), 0)):
                return seen._replace(cause="busy", detail="the agent is still starting")
            return seen
    except PaneError as error:
        found = backends.after_failure(error)
    except OSError as error:
        found = Occupant("unknown", detail=cause_of(error))
    cause = "target-lost" if found.state == "missing" else "unreadable"
    return TypingCheck(found, _UNREAD, cause, found.detail, "unreadable")


def _is_young(pid: int) -> bool:
    process = proc.read(pid) if pid else None
    return process is not None and time.time() - process.started_at < _LONGEST_START


def _agent(endpoint: Endpoint, found: Occupant, terminal: int, pid: int | None) -> tuple[str, str]:
    """The harness that has the keys, and why it is not the wanted agent, if it is not."""
    present = found.harness if found.state == "agent" else NO_AGENT
    if pid is None:
        return present, found.detail if present == NO_AGENT else ""
    process = proc.read(pid)
    if process is None or not process.running:
        return present, f"pid {pid} has exited"
    named = harness_of(process)
    if endpoint.backend == "tmux":
        here = terminal != 0 and process.tty == terminal
    elif pane := (environ := proc.environ(pid)).get("HERDR_PANE_ID"):
        here = f"{environ.get('HERDR_SESSION') or 'default'}:{pane}" == endpoint.target
    else:  # a sandbox takes away both the variable and the terminal, which leaves herdr's word
        here = not process.tty and named == present
    if not here:
        return present, f"pid {pid} does not run in pane {found.pane}"
    if process.state in "Tt" or (process.tty and not foreground.has_the_keys(process)):
        return present, f"pid {pid} is stopped or not in the foreground"
    if present != NO_AGENT:
        return present, ""
    if endpoint.backend == "tmux" and not foreground.is_shell(process):
        return "", ""  # a session that was claimed for a program we do not know
    return present, found.detail


def _judge(found: Occupant, capture: Capture, harness: str, stranger: str, settings: Settings) -> TypingCheck:
    reading = classify(
        capture.screen,
        capture.cursor,
        harness,
        busy_re=settings.busy_re,
        placeholder_re=settings.placeholder_re,
    )
    profile = profile_of(harness)
    # A background job pins herdr at `working`, so where we know the agent's own busy signs, they decide.
    knows_signs = profile is not profile_of("") and (profile.busy_footer or profile.busy_status)
    if capture.native == "busy" and not (knows_signs and reading.verdict == "empty"):
        reading = reading._replace(busy=True)
    if capture.obstacle:
        reading = reading._replace(verdict="unknown", reason=capture.obstacle)
    if stranger:
        cause, detail = "not-the-agent", stranger
    elif capture.obstacle:
        cause, detail = capture.obstacle, reading.explanation
    elif reading.busy:
        cause, detail = "busy", "the agent is in a turn"
    else:
        cause, detail = "" if reading.verdict == "empty" else reading.verdict, reading.explanation
    return TypingCheck(found, reading, cause, detail, capture.native, harness)
