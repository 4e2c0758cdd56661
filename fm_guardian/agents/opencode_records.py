"""The log and the database of OpenCode, and of Kilo, which descends from it.

All its processes append to one log. Its database is opened only once an agent has asked or worked.
"""

import contextlib
import functools
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from fm_guardian.agents import loops
from fm_guardian.agents.messages import MessageTime, failure, quoted
from fm_guardian.agents.states import AgentState, AgentStatus, StateCause
from fm_guardian.agents.transcripts import TAIL_LIMIT, Conversation, JsonObject, Usage, call_words
from fm_guardian.host import files, proc

_LOG = "/log/opencode.log"
_LINE = r"timestamp=(\S+) level=\w+ run=(\w+) message="
_EVENT = _LINE + r'"?(loop|exiting loop|created|cancel|process|asking|replied|rejected)"? [\w.]+=(\w+) ?(.*)'
_TIMEOUT = 2  # seconds for one query
# A session and its subagents'.
_TREE = """
    WITH RECURSIVE tree(id) AS (
        SELECT ? UNION SELECT session.id FROM session JOIN tree ON parent_id = tree.id
    )
"""
# The replies in those that were completed after a time.
_REPLIES = f"""{_TREE}
    SELECT message.id, json_extract(data, '$.time.completed') AS at, json_extract(data, '$.tokens')
    FROM tree JOIN message ON session_id = tree.id WHERE time_updated >= ?2 AND at > ?2 ORDER BY at
"""
# The calls of the last reply in each of those.
_RUNNING = f"""{_TREE}
    SELECT part.id, part.time_created, part.data FROM tree JOIN part ON message_id = (
        SELECT id FROM message WHERE session_id = tree.id AND json_extract(data, '$.role') = 'assistant'
        ORDER BY time_created DESC, id DESC LIMIT 1
    ) WHERE json_extract(part.data, '$.state.status') = 'running' ORDER BY part.id
"""
# The last calls of a session, from a time and after an id.
_CALLS = """
    SELECT part.id, message.time_created, json_remove(part.data, '$.state.metadata.output')
    FROM message JOIN part ON message_id = message.id
    WHERE message.session_id = ? AND message.time_created >= ? AND part.id > ?
    AND json_extract(part.data, '$.type') = 'tool' ORDER BY message.time_created DESC, part.id DESC LIMIT 100
"""


class Call(NamedTuple):
    part: str
    id: str
    tool: str
    arguments: JsonObject
    recorded_at: float
    has_begun: bool


class _Event(NamedTuple):
    at: float
    kind: str
    id: str  # a session's, or a request's
    rest: str


def logged_conversation(pid: int) -> Conversation | None:
    """The session in which the process last began a turn, and when."""
    return _read_log(pid)[0]


def logged_turn(pid: int) -> AgentStatus | None:
    """The log has no line for the answer to a permission prompt, so the database says what came of that."""
    conversation, turn = _read_log(pid)
    if not (conversation and turn and turn.state is AgentState.ASKING):
        return turn
    with contextlib.suppress(OSError):  # the log's word then stands
        if database := database_in(proc.open_files(pid)):
            calls = running_calls(database, conversation.id, conversation.created)
            if call := next((each for each in calls if not each.has_begun), None):
                return turn._replace(quote=quoted(call_words(call.tool, call.arguments)))
            return AgentStatus(
                AgentState.WORKING if calls else AgentState.IDLE, since=turn.since, key=turn.key
            )
    return turn


def _read_log(pid: int) -> tuple[Conversation | None, AgentStatus | None]:
    """A descriptor's position in the log ends its run's last line. Kilo has a second run, with no turns."""
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        path = f"/proc/{pid}/fd/{descriptor}"
        with contextlib.suppress(FileNotFoundError):  # closed meanwhile
            if (log := os.readlink(path)).endswith(_LOG):
                with open(f"/proc/{pid}/fdinfo/{descriptor}") as info:
                    position = int(info.readline().split()[1])
                if position and (said := _read_run(path, log, position))[0]:
                    return said
    return None, None


@functools.lru_cache(maxsize=256)
def _read_run(path: str, log: str, end: int) -> tuple[Conversation | None, AgentStatus | None]:
    descriptor, _ = files.open_regular(path)
    try:
        lines = os.pread(descriptor, min(end, TAIL_LIMIT), max(0, end - TAIL_LIMIT)).rstrip().split(b"\n")
    finally:
        os.close(descriptor)
    if not (run := re.match(_LINE, files.decode(lines[-1]))):
        return None, None
    mark, event = f" run={run[2]} ".encode(), re.compile(_EVENT)
    found = (event.match(files.decode(line)) for line in lines if mark in line)
    events = [
        _Event(datetime.fromisoformat(each[1]).timestamp(), each[3], each[4], each[5])
        for each in found
        if each and each[2] == run[2]
    ]
    subagents = {each.id for each in events if each.kind == "created" and " parentID=ses_" in each.rest}
    starts = (each for each in reversed(events) if each.rest.startswith(("step=0", "slug=")))
    start = next((each for each in starts if each.id not in subagents), None)
    return start and Conversation(start.id, log, start.at), _last_turn(events, subagents)


def _last_turn(events: list[_Event], subagents: set[str]) -> AgentStatus | None:
    """A try that is repeated logs another kind of error than the last one does."""
    status, asked = None, {}
    for at, kind, id, rest in events:
        error = re.search(r' error=("(?:\\.|[^"\\])*"|\S+)', rest) if kind == "process" else None
        now = AgentStatus(AgentState.WORKING, since=at, key=f"{id} {at}")
        if kind == "asking":
            cause = StateCause.QUESTION if id.startswith("que_") else StateCause.PERMISSION
            asked[id] = now._replace(state=AgentState.ASKING, cause=cause)
        elif kind in ("replied", "rejected"):
            asked.pop(id, None)
            status = now._replace(state=AgentState.IDLE) if kind == "rejected" else now
        elif id in subagents:
            status = now if status and status.state is AgentState.WORKING else status
        elif kind != "created":
            asked.clear()
            if error and not re.search(r"(?i)^\W*(the operation was )?aborted", error[1]):
                status = failure(error[1].strip('"'), MessageTime(at))._replace(since=at, key=now.key)
            elif kind in ("loop", "process") and not error:
                status = now
            elif not (status and status.failed):
                status = now._replace(state=AgentState.IDLE)
    return next(reversed(asked.values()), status)


def database_in(open_files: Iterable[str]) -> str:
    return next((path for path in open_files if re.search(r"/(opencode|kilo)[\w-]*\.db$", path)), "")


def query(database: str, sql: str, *values: str | float) -> list[Any]:
    """With `readonly_shm`, not even the index of its write-ahead log is written to."""
    import sqlite3  # slow to import, and seldom needed
    from urllib.parse import quote

    deadline = time.monotonic() + _TIMEOUT
    try:
        # With no log nobody has it open, and SQLite would create one unless it is told that.
        way = "readonly_shm" if os.path.exists(f"{database}-wal") else "immutable"
        address = f"file:{quote(database)}?mode=ro&{way}=1"
        with contextlib.closing(sqlite3.connect(address, _TIMEOUT, uri=True)) as connection:
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
            return connection.execute(sql, values).fetchall()
    except sqlite3.Error:
        raise OSError("its database could not be read") from None


def running_calls(database: str, session: str, since: float) -> list[Call]:
    found = ((part, at / 1000, json.loads(data)) for part, at, data in query(database, _RUNNING, session))
    return [
        Call(part, data["callID"], data["tool"], data["state"]["input"], at, has_begun(data["state"]))
        for part, at, data in found
        if at >= since
    ]


def logged_calls(open_files: set[str], session: str, since: float, trail: loops.Trail) -> loops.Trail:
    """Read the calls that have ended since the last look. `since` is the start of the turn."""
    if trail.source != (source := f"{session} {since}"):
        trail = loops.Trail(source, int(since * 1000))
    database = database_in(open_files)
    rows = query(database, _CALLS, session, trail.offset, trail.last_id) if database else []
    for part, begun, data in reversed(rows):
        call = json.loads(data)
        if (state := call["state"])["status"] == "pending":  # its input is still arriving
            break
        trail = trail._replace(streak=loops.after(trail.streak, loops.Call(call["tool"], state["input"])))
        if state["status"] == "running":
            break
        failed = state["status"] == "error" or bool(state.get("metadata", {}).get("exit"))
        result = loops.Result(failed, state.get("error") or state.get("output"), state["time"]["end"] / 1000)
        trail = loops.Trail(source, begun, part, loops.after(trail.streak, result))
    return trail


def usage_since(database: str, session: str, since: float) -> Iterator[Usage]:
    for reply, at, tokens in query(database, _REPLIES, session, round(since * 1000)):
        used = json.loads(tokens)
        output, cache = used["output"] + used["reasoning"], used["cache"]
        yield Usage(reply, at / 1000, used["input"], output, cache["read"], cache["write"])


def has_begun(state: JsonObject) -> bool:
    """A call that has begun has metadata. Kilo also notes there a leave to go outside, and asks on."""
    notes = state.get("metadata")
    return notes is not None and not (
        list(notes) == ["approval"] and notes["approval"].get("outsideWorkspace")
    )
