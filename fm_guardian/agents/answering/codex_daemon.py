"""Codex's shared daemon, which speaks JSON-RPC over a WebSocket. Every failure is an OSError.

A connection lasts for one job: one that stayed would keep a thread loaded after its agent had left.
"""

import contextlib
import itertools
import json
import os
import shlex
import socket
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from fm_guardian import __version__
from fm_guardian.agents.answering import codex_calls
from fm_guardian.agents.answering.codex_calls import Call
from fm_guardian.agents.request import AgentRequest, Choice, DialogKind, Verdict
from fm_guardian.agents.transcripts import JsonObject

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

_TIMEOUT = 2  # seconds for one job
_BRIEFLY = 0.3
_LARGEST_MESSAGE = 64 << 20  # bytes; a turn comes whole, with its commands' output
_COMMAND, _EDIT = "item/commandExecution/requestApproval", "item/fileChange/requestApproval"
_QUESTION, _PERMISSIONS = "item/tool/requestUserInput", "item/permissions/requestApproval"
_ASKS_A_PERSON = ("/requestApproval", "/requestUserInput", "/elicitation/request")


class _Session:
    def __init__(self, connection: "ClientConnection", deadline: float) -> None:
        self._connection, self._deadline, self._ids = connection, deadline, itertools.count()
        self._asked: dict[int, JsonObject] = {}  # the requests that wait, by their JSON-RPC id

    def send(self, **message: object) -> None:
        self._connection.send(json.dumps(message))

    def call(self, method: str, **params: object) -> JsonObject:
        id = next(self._ids)
        self.send(id=id, method=method, params=params)
        while (left := self._deadline - time.monotonic()) > 0:
            match message := json.loads(self._connection.recv(left)):
                case {"method": "serverRequest/resolved"}:
                    self._asked.pop(message["params"]["requestId"], None)
                case {"method": str(name), "id": _} if name.endswith(_ASKS_A_PERSON):
                    self._asked[message["id"]] = message
                case {"result": dict(result)} if message["id"] == id:
                    return result
                case {"error": _}:
                    raise OSError(f"its daemon refused {method}")
        raise TimeoutError

    def thread(self, id: str) -> JsonObject:
        """Reading one does not load it."""
        return dict(self.call("thread/read", threadId=id)["thread"])

    def join(self, thread: JsonObject) -> tuple[list[JsonObject], JsonObject]:
        """Its waiting requests, and its turn. Only a thread in a turn is resumed: that changes nothing."""
        if thread["status"]["type"] != "active":
            return [], {"items": []}
        same = {"threadId": thread["id"], "excludeTurns": True}
        self.call("thread/resume", **same)
        # The requests follow the first reply, with nothing to mark their end but a second.
        reply = self.call("thread/resume", **same, initialTurnsPage={"limit": 1, "itemsView": "full"})
        asked = [each for each in self._asked.values() if each["params"]["threadId"] == thread["id"]]
        return asked, reply["initialTurnsPage"]["data"][0]


@contextlib.contextmanager
def _connected(config_dir: str, timeout: float = _TIMEOUT) -> Iterator[_Session]:
    from websockets.exceptions import WebSocketException
    from websockets.sync.client import unix_connect

    deadline = time.monotonic() + timeout
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(timeout)
        # It is a link to a path that is short enough for a socket.
        link.connect(os.path.realpath(f"{config_dir}/app-server-control/app-server-control.sock"))
        link.settimeout(None)
        try:
            with unix_connect(
                sock=link,
                compression=None,
                open_timeout=timeout,
                close_timeout=0.2,
                max_size=_LARGEST_MESSAGE,
            ) as connection:
                session = _Session(connection, deadline)
                client = {"name": "fm-guardian", "version": __version__}
                session.call("initialize", clientInfo=client, capabilities={"experimentalApi": True})
                session.send(method="initialized")
                yield session
        except WebSocketException:
            raise ConnectionError("the connection to its daemon failed") from None


def waiting(config_dir: str, conversation: str, *, briefly: bool = False) -> list[Call]:
    """What the conversation and its subagents are asking. `briefly` is for a daemon that hung last time."""
    calls = []
    with _connected(config_dir, _BRIEFLY if briefly else _TIMEOUT) as session:
        for thread in map(session.thread, session.call("thread/loaded/list")["data"]):
            root = thread["sessionId"] if thread.get("parentThreadId") else thread["id"]
            if root == conversation and thread["status"].get("activeFlags"):
                asked, turn = session.join(thread)
                calls += [_call(each, thread, turn) for each in asked]
    return calls


def send(config_dir: str, call: Call, choice: Choice) -> bool:
    """Answer it, if it still waits. Its JSON-RPC id is found afresh, since those restart with the daemon."""
    params, has_sent = call.asked["params"], False
    try:
        with _connected(config_dir) as session:
            asked, _ = session.join(session.thread(params["threadId"]))
            if same := next((each for each in asked if each["params"] == params), None):
                has_sent = True
                if reply := _reply(same, choice):
                    session.send(id=same["id"], result=reply)
                    session.thread(params["threadId"])  # once this is answered, it has read our reply
                else:  # as Esc does
                    session.call("turn/interrupt", threadId=params["threadId"], turnId=params["turnId"])
    except OSError:
        pass
    return has_sent


def start_turn(config_dir: str, conversation: str, text: str, before_effect: Callable[[], object]) -> bool:
    """It names no setting, so the turn has the conversation's own. A draft in its composer stays."""

    def is_at_rest(session: _Session) -> bool:
        return session.thread(conversation)["status"]["type"] in ("idle", "systemError")

    with _connected(config_dir) as session:
        if not is_at_rest(session):
            return False
    before_effect()
    with _connected(config_dir) as session:
        if is_sent := is_at_rest(session):
            session.call("turn/start", threadId=conversation, input=[{"type": "text", "text": text}])
    return is_sent


def interrupt(config_dir: str, conversation: str, before_effect: Callable[[], object]) -> bool:
    with _connected(config_dir) as session:
        asked, turn = session.join(session.thread(conversation))
    if asked or "id" not in turn:
        return False
    before_effect()
    with _connected(config_dir) as session:
        session.call("turn/interrupt", threadId=conversation, turnId=turn["id"])
    return True


def has_started(config_dir: str, call: Call) -> bool:
    """Whether its command or edit was allowed. The transcript is late with a long one, or a parallel one."""
    with _connected(config_dir) as session:
        _, turn = session.join(session.thread(call.asked["params"]["threadId"]))
        items = (each for each in turn["items"] if each["id"] == call.id)
        return any(each.get("processId") or each.get("status") == "completed" for each in items)


def _reply(asked: JsonObject, choice: Choice) -> JsonObject | None:
    params = asked["params"]
    if choice.verdict is Verdict.OPTION:
        return {"answers": {params["questions"][0]["id"]: {"answers": [choice.label]}}}
    if choice.verdict is Verdict.ALLOW:
        return {"decision": "accept"}
    offered = _decisions(params) if asked["method"] in (_COMMAND, _EDIT) else ()
    return next(({"decision": each} for each in ("cancel", "decline") if each in offered), None)


def _decisions(params: JsonObject) -> list[object]:
    return params.get("availableDecisions") or ["accept", "cancel"]


def _call(asked: JsonObject, thread: JsonObject, turn: JsonObject) -> Call:
    params = asked["params"]
    id = params.get("itemId") or turn["id"]
    notes = {"Subagent": thread.get("agentNickname"), "Reason": params.get("reason")}
    changes = next((each.get("changes") for each in turn["items"] if each["id"] == id), None)
    if asked["method"] == _QUESTION:
        call = codex_calls.question(id, params["questions"])
    elif asked["method"] == _EDIT and changes:
        call = _edit(id, changes, notes)
    elif asked["method"] == _COMMAND and params.get("command"):
        call = _command(id, params, thread["cwd"], notes)
    else:
        call = Call(AgentRequest(id, DialogKind.PERMISSION, ""), ())
    request = call.request._replace(recorded_at=params.get("startedAtMs", 0) / 1000 or turn["startedAt"])
    if params.get("grantRoot") or asked["method"] == _PERMISSIONS or "accept" not in _decisions(params):
        request = request._replace(doubt="it cannot be granted just once")
    elif asked["method"] not in (_COMMAND, _EDIT, _QUESTION):
        request = request._replace(doubt="it is not about a command or an edit")
    return Call(request, call.shown, id, thread["path"] or "", thread.get("agentNickname") or "", asked)


def _command(id: str, params: JsonObject, folder: str, notes: JsonObject) -> Call:
    match shlex.split(params["command"]):
        case [shell, "-c" | "-lc", script]:
            notes["Shell"] = shell
        case _:
            script = params["command"]
    notes |= {
        "Folder": params.get("cwd") != folder and params.get("cwd"),
        "Environment": params.get("environmentId") != "local" and params.get("environmentId"),
        "Permissions": params.get("additionalPermissions"),
        "Network": params.get("networkApprovalContext"),
    }
    return codex_calls.command(id, script, notes)


def _edit(id: str, changes: list[JsonObject], notes: JsonObject) -> Call:
    text = codex_calls.note_lines(notes)
    paths: list[str] = []
    for change in changes:
        kind = change["kind"]
        paths += filter(None, (change["path"], kind.get("move_path")))
        sign = {"add": "+", "delete": "-"}.get(kind["type"], "")  # those come as the file's own text
        text += f"{kind['type'].title()} {change['path']}\n"
        text += "".join(f"{sign}{line}\n" for line in change["diff"].removesuffix("\n").split("\n"))
    return Call(AgentRequest(id, DialogKind.PERMISSION, text), (codex_calls.destinations(paths),))
