"""The herdr backend, through its command line. A target is `session:pane`; the pane's id has a colon too."""

import json
import re
from collections.abc import Collection, Mapping, Sequence

from fm_guardian.host import proc
from fm_guardian.host.run import Result, run
from fm_guardian.host.text import printable
from fm_guardian.panes.foreground import Attachment, has_the_keys
from fm_guardian.panes.model import (
    PASTE_END,
    PASTE_START,
    SCREEN_LIMIT,
    TIMEOUT,
    Capture,
    Endpoint,
    NativeStatus,
    Occupant,
    OccupantKind,
    PaneContents,
    PaneError,
    PaneGone,
    PaneInfo,
    PaneServer,
    Recognizer,
    TypingCause,
)

PROGRAM = "herdr"
STATUS_COMMAND = "herdr status"

_GONE = re.compile(rb'"code":\s*"(pane_not_found|server_not_running)"')
_NATIVE = {"working": NativeStatus.BUSY} | dict.fromkeys(("idle", "done", "blocked"), NativeStatus.IDLE)


class Unanswered(PaneError):
    """The session's server hangs, so its other panes are not worth a wait each."""


def own_endpoint(environ: Mapping[str, str]) -> Endpoint | None:
    target = _own_target(environ)
    return Endpoint("herdr", target) if target and environ.get("HERDR_ENV") == "1" else None


def named_endpoint(target: str, environ: Mapping[str, str]) -> Endpoint:
    return Endpoint("herdr", target)


def pinned(endpoint: Endpoint, pane: str) -> Endpoint:
    return endpoint  # a target already names the pane by its id


def occupant(endpoint: Endpoint, recognize: Recognizer) -> Occupant:
    return _describe(endpoint)[0]


def survey(endpoints: Collection[Endpoint], recognize: Recognizer) -> dict[Endpoint, PaneContents]:
    contents, hung = {}, dict[str, PaneError]()
    for endpoint in endpoints:
        if _session(endpoint) in hung:
            contents[endpoint] = PaneContents(hung[_session(endpoint)].occupant)
            continue
        try:
            found, status = _describe(endpoint)
            contents[endpoint] = PaneContents(found, _capture(endpoint, found.pane, status))
        except PaneError as error:
            if isinstance(error, Unanswered):
                hung[_session(endpoint)] = error
            contents[endpoint] = PaneContents(error.occupant)
    return contents


def attachment(endpoint: Endpoint, found: Occupant, process: proc.Process, harness: str) -> Attachment:
    if target := _own_target(proc.environ(process.pid)):
        here = target == endpoint.target
    else:  # a sandbox takes away both the variable and the terminal, which leaves herdr's word
        here = not process.tty and bool(harness) and harness == found.harness
    if not here:
        return Attachment.ELSEWHERE
    if process.stopped or (process.tty and not has_the_keys(process)):
        return Attachment.BACKGROUND
    return Attachment.FOREGROUND


def capture(endpoint: Endpoint, pane: str) -> Capture:
    return _capture(endpoint, pane, _describe(endpoint)[1])


def paste(endpoint: Endpoint, pane: str, text: str, *, force_brackets: bool) -> None:
    # herdr sends raw bytes, so the brackets of a paste are ours to add.
    _call(endpoint, "send-text", pane, PASTE_START + text + PASTE_END if force_brackets else text)


def enter(endpoint: Endpoint, pane: str) -> None:
    _call(endpoint, "send-keys", pane, "enter")


def press(endpoint: Endpoint, pane: str, key: str) -> None:
    _call(endpoint, "send-keys", pane, key)


def close(endpoint: Endpoint, pane: str) -> None:
    raise PaneError("herdr does not say that a pane holds only a shell, so we close none")


def servers() -> list[PaneServer]:
    return []  # herdr's panes are reached only by a recorded target


def list_panes(server: PaneServer) -> list[PaneInfo]:
    raise PaneError("herdr's panes are reached only by a recorded target")


def screens(socket: str, panes: Collection[str]) -> dict[str, bytes]:
    raise PaneError("herdr's panes are reached only by a recorded target")


def attach_command(socket: str, target: str) -> list[str]:
    return [PROGRAM, "--session", target.partition(":")[0]]


def _own_target(environ: Mapping[str, str]) -> str:
    pane = environ.get("HERDR_PANE_ID")
    return f"{environ.get('HERDR_SESSION') or 'default'}:{pane}" if pane else ""


def _session(endpoint: Endpoint) -> str:
    return endpoint.target.partition(":")[0]


def _describe(endpoint: Endpoint) -> tuple[Occupant, str]:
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
        return Occupant(OccupantKind.OTHER, pane=pane, detail="herdr sees no agent in it"), status
    return Occupant(OccupantKind.AGENT, printable(str(agent), 40), pane=pane), status


def _capture(endpoint: Endpoint, pane: str, status: str) -> Capture:
    # Only the visible source is passive: a text read of `recent` scrolls the agent.
    screen = _call(endpoint, "read", pane, "--source", "visible", "--format", "ansi").stdout
    obstacle = TypingCause.BLOCKED if status == "blocked" else TypingCause.NONE
    return Capture(screen, None, obstacle, _NATIVE.get(status, NativeStatus.UNKNOWN))


def _call(endpoint: Endpoint, *words: str) -> Result:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,64}:\w[\w:.-]*", endpoint.target):
        raise PaneError(f"'{printable(endpoint.target, 80)}' is no herdr target: use session:pane")
    argv = [PROGRAM, "pane", *words, "--session", _session(endpoint)]
    result = run(argv, timeout=TIMEOUT, limit=SCREEN_LIMIT)
    if result.truncated:
        raise PaneError(f"herdr printed more than the limit of {SCREEN_LIMIT} bytes")
    if result.ok:
        return result
    if result.code == 1 and _GONE.search(result.stderr):
        raise PaneGone(f"herdr {result.complaint}")
    raise (Unanswered if result.timed_out else PaneError)(f"herdr {result.complaint}")


def run_in_pane(server: PaneServer, pane: str, argv: Sequence[str]) -> None:
    raise PaneError("an agent cannot be started in herdr")


def open_window(server: PaneServer, session: str, name: str, argv: Sequence[str]) -> None:
    raise PaneError("an agent cannot be started in herdr")


def server_command(socket: str, session: str, name: str, argv: Sequence[str]) -> list[str]:
    raise PaneError("a herdr server cannot be started")
