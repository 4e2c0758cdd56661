"""The herdr backend. A target is `session:pane`; the pane's id has a colon too.

One pane is reached through herdr's command line, and a whole server through its socket. Who is in a pane is
read from /proc: herdr's own `agent` can outlive the agent.
"""

import contextlib
import json
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fm_guardian.errors import cause_of
from fm_guardian.host import proc
from fm_guardian.host.proc import Process
from fm_guardian.host.run import Result
from fm_guardian.host.text import printable
from fm_guardian.panes import foreground, herdr_servers
from fm_guardian.panes.herdr_servers import DEFAULT_SESSION, SESSION_NAME, Unanswered, request
from fm_guardian.panes.model import (
    PASTE_END,
    PASTE_START,
    SCREEN_LIMIT,
    Capture,
    Endpoint,
    KeysRefused,
    NativeStatus,
    Occupant,
    OccupantKind,
    PaneContents,
    PaneError,
    PaneGone,
    PaneInfo,
    PaneServer,
    Recognizer,
    ShownRows,
    TypingCause,
)
from fm_guardian.panes.screen import exact_rows

PROGRAM = herdr_servers.PROGRAM
STATUS_COMMAND = "herdr status"
CHECKS_AS_IT_SENDS = False

_PANE_ID = r"\w[\w:.-]*"
_ERROR_CODE = re.compile(rb'"code":\s*"(\w+)"')
_USAGE_ERROR = 2  # its exit code for a command that it does not have
_NATIVE = {"working": NativeStatus.BUSY} | dict.fromkeys(("idle", "done", "blocked"), NativeStatus.IDLE)


class CommandMissing(PaneError):
    """This herdr is older than the command."""


class HerdrPane(NamedTuple):
    """What herdr says of a pane."""

    id: str  # the present one. A pane that was moved still answers to its old id
    tab: str
    agent: str
    status: str
    title: str
    scrolled: bool  # what it shows is then history


def own_endpoint(environ: Mapping[str, str]) -> Endpoint | None:
    pane = environ.get("HERDR_PANE_ID")
    if not pane or environ.get("HERDR_ENV") != "1":
        return None
    session = environ.get("HERDR_SESSION") or DEFAULT_SESSION
    return Endpoint("herdr", f"{session}:{pane}", environ.get("HERDR_SOCKET_PATH", ""))


def named_endpoint(target: str, environ: Mapping[str, str]) -> Endpoint:
    return Endpoint("herdr", target)  # the target names its session


def pinned(endpoint: Endpoint, pane: str) -> Endpoint:
    return endpoint._replace(target=f"{_session(endpoint.target)}:{pane}")


def occupant(endpoint: Endpoint, recognize: Recognizer) -> Occupant:
    endpoint = _with_socket(endpoint)
    return _occupant_of(endpoint, _describe(endpoint), recognize, every_pid=True)


def survey(endpoints: Collection[Endpoint], recognize: Recognizer) -> dict[Endpoint, PaneContents]:
    contents, hung = {}, dict[str, PaneError]()
    for endpoint in endpoints:
        session = _session(endpoint.target)
        if session in hung:
            contents[endpoint] = PaneContents(hung[session].occupant)
            continue
        try:
            located = _with_socket(endpoint)
            pane = _describe(located)
            found = _occupant_of(located, pane, recognize, every_pid=False)
            contents[endpoint] = PaneContents(found, None if pane.scrolled else _capture(located, pane))
        except PaneError as error:
            if isinstance(error, Unanswered):
                hung[session] = error
            contents[endpoint] = PaneContents(error.occupant)
    return contents


def attachment(endpoint: Endpoint, found: Occupant, process: Process, harness: str) -> foreground.Attachment:
    if found.terminal:
        return foreground.attachment(process, found.terminal)
    # herdr named no process, so the process's own variables must name the pane.
    own = own_endpoint(proc.environ(process.pid))
    if own is None or own.target != endpoint.target:
        return foreground.Attachment.ELSEWHERE
    return foreground.attachment(process, process.tty)


def capture(endpoint: Endpoint, pane: str) -> Capture:
    endpoint = _with_socket(endpoint)
    return _capture(endpoint, _describe(endpoint))


def paste(endpoint: Endpoint, pane: str, text: str, *, force_brackets: bool) -> None:
    # herdr sends raw bytes, so the brackets of a paste are always ours to add.
    _send(endpoint, "send-text", pane, PASTE_START + text + PASTE_END)


def enter(endpoint: Endpoint, pane: str) -> None:
    _send(endpoint, "send-keys", pane, "enter")


def press(endpoint: Endpoint, pane: str, key: str, shown: ShownRows | None = None) -> None:
    if shown:
        then, now = exact_rows(shown.screen), exact_rows(capture(endpoint, pane).screen)
        if any(then[at : at + 1] != now[at : at + 1] for at in shown.rows):
            raise KeysRefused(TypingCause.CHANGED)
    _send(endpoint, "send-keys", pane, key)  # herdr's names for the keys are ours


def close(endpoint: Endpoint, pane: str) -> None:
    _call(_with_socket(endpoint), "close", pane)


def servers(names: Sequence[tuple[int, str]] = ()) -> list[PaneServer]:
    return herdr_servers.find(names)


def list_panes(server: PaneServer) -> list[PaneInfo]:
    """Each id is a whole target, as a home's records write it."""
    session, found = herdr_servers.session_of(server), []
    with _expecting("its list of panes"):
        labels = {tab["tab_id"]: str(tab["label"]) for tab in request(server.socket, "tab.list")["tabs"]}
        for pane in _panes_of(server.socket):
            try:
                info = request(server.socket, "pane.process_info", pane_id=pane.id)["process_info"]
            except PaneGone:
                continue
            label = labels.get(pane.tab, "")
            found.append(
                PaneInfo(
                    id=f"{session}:{pane.id}",
                    pid=int(info.get("shell_pid") or 0),
                    session=session,
                    window=pane.id,
                    window_name=label,
                    number="",
                    name_chosen=bool(label) and not label.isdigit(),  # a tab with no name shows its number
                    title=pane.title,
                    output_at=int(time.time()),  # herdr does not tell, so it may have been just now
                )
            )
    return found


def screens(socket: str, panes: Collection[str]) -> dict[str, bytes]:
    found = {}
    with contextlib.suppress(PaneError), _expecting("a screen"):
        live = {pane.id for pane in _panes_of(socket) if not pane.scrolled} if panes else set()
        for target in panes:
            with contextlib.suppress(PaneGone):
                if _pane_id(target) in live:
                    reply = request(
                        socket, "pane.read", pane_id=_pane_id(target), source="visible", format="ansi"
                    )
                    found[target] = str(reply["read"]["text"]).encode(errors="replace")
    return found


def attach_command(socket: str, target: str) -> list[str]:
    if socket and not socket.endswith("/herdr.sock"):
        return ["env", f"HERDR_SOCKET_PATH={socket}", PROGRAM]
    return [PROGRAM, "--session", _session(target)]


def run_in_pane(server: PaneServer, pane: str, argv: Sequence[str]) -> None:
    """herdr can execute a command only in a new pane, so the old one is left as it is."""
    open_window(server, _session(pane), "", argv)


def open_window(server: PaneServer, session: str, name: str, argv: Sequence[str]) -> None:
    """A new tab in the active workspace."""
    request(server.socket, "layout.apply", tab_label=name or None, root={"type": "pane", "command": argv})


def server_command(socket: str, session: str, name: str, argv: Sequence[str]) -> list[str]:
    # A server that starts resumes its agents by default, so with ours each would run twice.
    raise PaneError(f"its herdr server has ended; `herdr --session {session}` starts it, with its agents")


def _session(target: str) -> str:
    return target.partition(":")[0]


def _pane_id(target: str) -> str:
    return target.partition(":")[2]


def _with_socket(endpoint: Endpoint) -> Endpoint:
    if not re.fullmatch(f"{SESSION_NAME}:{_PANE_ID}", endpoint.target):
        raise PaneError(f"'{printable(endpoint.target, 80)}' is no herdr target: use session:pane")
    return endpoint._replace(socket=endpoint.socket or herdr_servers.socket_of(_session(endpoint.target)))


@contextlib.contextmanager
def _expecting(what: str) -> Iterator[None]:
    """Turn a reply of another shape into "could not tell"."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise PaneError(f"herdr gave {what} in a form that we do not know") from None


def _parse_pane(fields: Mapping[str, Any]) -> HerdrPane:
    if not re.fullmatch(_PANE_ID, fields["pane_id"]):
        raise ValueError
    return HerdrPane(
        id=fields["pane_id"],
        tab=str(fields.get("tab_id", "")),
        agent=printable(str(fields.get("agent") or ""), 40),
        status=str(fields["agent_status"]),
        title=str(fields.get("terminal_title") or ""),
        scrolled="scroll" in fields and fields["scroll"]["offset_from_bottom"] > 0,
    )


def _panes_of(socket: str) -> list[HerdrPane]:
    return [_parse_pane(fields) for fields in request(socket, "pane.list")["panes"]]


def _describe(endpoint: Endpoint) -> HerdrPane:
    with _expecting("the pane"):
        return _parse_pane(
            json.loads(_call(endpoint, "get", _pane_id(endpoint.target)).text)["result"]["pane"]
        )


def _first_process(endpoint: Endpoint, pane: HerdrPane) -> int:
    """Its pid; 0 if herdr does not say."""
    try:
        reply = _call(endpoint, "process-info", "--pane", pane.id)
    except CommandMissing:
        return 0
    except PaneGone:  # also its answer for a pane that it has yet to start
        raise PaneError(f"herdr has pane {pane.id}, but no terminal for it") from None
    with _expecting("the pane's process"):
        return int(json.loads(reply.text)["result"]["process_info"].get("shell_pid") or 0)


def _occupant_of(endpoint: Endpoint, pane: HerdrPane, recognize: Recognizer, *, every_pid: bool) -> Occupant:
    if first := _first_process(endpoint, pane):
        try:
            return foreground.occupant_under(first, pane.id, recognize, every_pid=every_pid)
        except OSError as error:
            return Occupant(OccupantKind.UNKNOWN, pane=pane.id, detail=cause_of(error))
    if pane.agent:
        return Occupant(OccupantKind.AGENT, pane.agent, pane=pane.id)
    return Occupant(OccupantKind.OTHER, pane=pane.id, detail="herdr names no process, and no agent, in it")


def _capture(endpoint: Endpoint, pane: HerdrPane) -> Capture:
    # Only the visible source is passive: a text read of `recent` scrolls the agent.
    screen = _call(endpoint, "read", pane.id, "--source", "visible", "--format", "ansi").stdout
    obstacle = TypingCause.NONE
    if pane.scrolled:
        obstacle = TypingCause.COPY_MODE
    elif pane.status == "blocked":
        obstacle = TypingCause.BLOCKED
    return Capture(screen, None, obstacle, _NATIVE.get(pane.status, NativeStatus.UNKNOWN), pane.title)


def _send(endpoint: Endpoint, command: str, pane: str, keys: str) -> None:
    """The pane may have been scrolled since its screen was read, so that is asked again."""
    endpoint = _with_socket(endpoint)
    if _describe(endpoint).scrolled:
        raise KeysRefused(TypingCause.COPY_MODE)
    _call(endpoint, command, pane, keys)


def _call(endpoint: Endpoint, *words: str) -> Result:
    result = herdr_servers.run_command(["pane", *words], _session(endpoint.target), endpoint.socket)
    if result.truncated:
        raise PaneError(f"herdr printed more than the limit of {SCREEN_LIMIT} bytes")
    if result.ok:
        return result
    complaint = f"herdr {result.complaint}"
    if result.timed_out:
        raise Unanswered(complaint)
    if result.code == _USAGE_ERROR:
        raise CommandMissing(complaint)
    if result.code == 1 and _is_gone(endpoint, result):
        raise PaneGone(complaint)
    raise PaneError(complaint)


def _is_gone(endpoint: Endpoint, failure: Result) -> bool:
    code = found[1] if (found := _ERROR_CODE.search(failure.stderr)) else b""
    if code not in (b"", b"server_not_running"):
        return code == b"pane_not_found"
    if any(server.socket == endpoint.socket for server in servers()):
        return False  # it runs, and only its socket file is gone
    if code:
        return True
    # Before 0.8.0 a stopped server gives no error code.
    status = herdr_servers.run_command(["status", "--json"], _session(endpoint.target), endpoint.socket)
    with _expecting("its status"):
        return status.ok and json.loads(status.text)["server"]["running"] is False
