"""herdr, through its command line. A target is `session:pane`, and the pane's id has a colon of its own."""

import json
import re

from fm_guardian.host.run import Result, run
from fm_guardian.host.text import printable
from fm_guardian.panes.model import (
    PASTE_END,
    PASTE_START,
    SCREEN_LIMIT,
    TIMEOUT,
    Capture,
    Endpoint,
    Occupant,
    PaneError,
    PaneGone,
)
from fm_guardian.panes.profiles import profile_of

_GONE = re.compile(rb'"code":\s*"(pane_not_found|server_not_running)"')
_NATIVE = {"working": "busy", "idle": "idle", "done": "idle", "blocked": "idle"}


class Unanswered(PaneError):
    """The session's server hangs, so its other panes are not worth a wait each."""


def describe(endpoint: Endpoint) -> tuple[Occupant, str]:
    """The occupant, and herdr's own status of it."""
    pane = endpoint.target.partition(":")[2]
    result = _call(endpoint, "get", pane)
    try:
        found = json.loads(result.text)["result"]["pane"]
        answered, agent, status = found["pane_id"], found.get("agent"), str(found["agent_status"])
    except (ValueError, LookupError, TypeError, RecursionError):
        raise PaneError(f"herdr pane get printed something else: {printable(result.text, 80)}") from None
    if answered != pane:
        raise PaneError(f"herdr answered for pane {printable(str(answered), 80)}, not {pane}")
    if not agent:  # it may be a shell or an editor: herdr does not say
        return Occupant("other", pane=pane, detail="herdr sees no agent in it"), status
    return Occupant("agent", printable(str(agent), 40), pane=pane), status


def screen(endpoint: Endpoint, pane: str, form: str = "text") -> Result:
    # Only the visible source is passive: a text read of `recent` scrolls the agent.
    return _call(endpoint, "read", pane, "--source", "visible", "--format", form)


def capture(endpoint: Endpoint, pane: str) -> Capture:
    status = describe(endpoint)[1]
    obstacle = "blocked" if status == "blocked" else ""
    return Capture(screen(endpoint, pane, "ansi").stdout, None, obstacle, _NATIVE.get(status, "unknown"))


def paste(endpoint: Endpoint, pane: str, text: str, harness: str) -> None:
    # herdr sends raw bytes, so the brackets of a paste are ours to add.
    _call(
        endpoint,
        "send-text",
        pane,
        PASTE_START + text + PASTE_END if profile_of(harness).needs_paste else text,
    )


def enter(endpoint: Endpoint, pane: str) -> None:
    _call(endpoint, "send-keys", pane, "enter")


def _call(endpoint: Endpoint, *words: str) -> Result:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,64}:\w[\w:.-]*", endpoint.target):
        raise PaneError(f"'{printable(endpoint.target, 80)}' is no herdr target: use session:pane")
    session = endpoint.target.partition(":")[0]
    result = run(["herdr", "pane", *words, "--session", session], timeout=TIMEOUT, limit=SCREEN_LIMIT)
    if result.truncated:
        raise PaneError(f"herdr printed more than the limit of {SCREEN_LIMIT} bytes")
    if not result.ok:
        gone = result.code == 1 and _GONE.search(result.stderr)
        kind = PaneGone if gone else Unanswered if result.timed_out else PaneError
        raise kind(f"herdr {result.complaint}")
    return result
