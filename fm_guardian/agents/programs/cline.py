"""Cline's CLI.

Its sessions usually run in a hub daemon that outlives it. The `pid` in a session's manifest is then the
hub's, and after a resume it is stale, so its log proves its conversation.
"""

import contextlib
import functools
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping

from fm_guardian.agents import transcripts
from fm_guardian.agents.messages import MessageTime, failure, finished_turn, quoted
from fm_guardian.agents.program import (
    AgentProgram,
    AnswerRules,
    Claim,
    CommandLine,
    RecordRules,
    ScreenRules,
    TokenRules,
)
from fm_guardian.agents.resuming.cline import RESUME
from fm_guardian.agents.screen_view import ScreenView
from fm_guardian.agents.states import AgentState, AgentStatus, StateCause, TerminalMark
from fm_guardian.agents.transcripts import (
    MALFORMED,
    Conversation,
    JsonObject,
    UnknownRecordError,
    Usage,
    call_words,
)
from fm_guardian.host import files, proc
from fm_guardian.panes.profiles import Profile

_SESSION = r"\d{13}_[a-z0-9]+"  # it starts with the time of its creation, in milliseconds
_LOG = "/logs/cline.log"
_AT_REST = ("idle", "completed", "cancelled", "failed")  # a quit or a change of mode can be recorded as any


def _last_stop(view: ScreenView) -> AgentStatus | None:
    """Its error has the marker of a reply, in the colour of its own words."""
    entry = next(view.entries(r" [^\w\s] *| x +"), None)
    if entry is None or entry.marker != "*" or not entry.text.startswith("Error: "):
        return None
    if view.screen.first_style(entry.row).colour != view.screen.style_at(entry.row, entry.column).colour:
        return None
    return failure(re.sub("[█▄▀]", " ", entry.text), view.shown)  # without the scroll bar


def _config_dir(environ: Mapping[str, str]) -> str:
    return environ.get("CLINE_DATA_DIR") or f"{environ.get('CLINE_DIR') or environ['HOME'] + '/.cline'}/data"


def _transcript_of(config_dir: str, cwd: str, conversation: str) -> str:
    return f"{config_dir}/sessions/{conversation}/{conversation}.messages.json"


def _manifest_of(transcript: str) -> str:
    return transcript.removesuffix(".messages.json") + ".json"


def _claim(config_dir: str, pid: int) -> Claim | None:
    """The session that this process last began or prompted. With telemetry off, its log names none."""
    log = next((path for path in proc.open_files(pid) if path.endswith(_LOG)), "")
    own = b'"pid":%d,' % proc.inner_pid(pid)
    with contextlib.suppress(FileNotFoundError, *MALFORMED):
        for record in (transcripts.parse(line) for line in transcripts.last_lines(log) if own in line):
            if record.get("msg") == "CLI run started":  # what comes before is of an earlier holder of the pid
                break
            session = record.get("properties", {}).get("sessionId", "")
            if record.get("event") in ("session.started", "session.input_sent") and re.fullmatch(
                _SESSION, session
            ):
                path = _transcript_of(log.removesuffix(_LOG), "", session)
                is_written = os.path.isdir(os.path.dirname(path))  # not before its first prompt
                return Claim(Conversation(session, path) if is_written else Conversation("", ""))
    return None


def _conversations(config_dir: str, cwd: str, since: float) -> list[Conversation]:
    folder, found = f"{config_dir}/sessions", []
    for session in _begun_since(folder, files.mtime(folder), int(since)):
        path = _transcript_of(config_dir, cwd, session)
        with contextlib.suppress(OSError, *MALFORMED):  # it may be another agent's
            if _manifest(path)["cwd"] == cwd:
                found.append(Conversation(session, path, int(session[:13]) / 1000))
    return found


@functools.lru_cache(maxsize=64)
def _begun_since(folder: str, written_at: float | None, since: int) -> tuple[str, ...]:
    """By their names alone, and only once for each change of the folder."""
    first = f"{since * 1000:013}"
    names = os.listdir(folder) if written_at else ()
    return tuple(name for name in names if name >= first and re.fullmatch(_SESSION, name))


def _manifest(transcript: str) -> JsonObject:
    path = _manifest_of(transcript)
    written_at = files.mtime(path)
    manifest = transcripts.parse(files.read_bytes(path) or b"")
    if manifest.get("version") != 1:
        raise UnknownRecordError("it is of a version that we do not know")
    return manifest | {"written_at": written_at}


def load(path: str) -> Iterator[JsonObject]:
    """The session's manifest, then its messages, newest first. Their indentation shows where each begins."""
    yield _manifest(path)
    lines = (line.rstrip() for line in transcripts.last_lines(path))
    if next(lines, b"") != b"}":
        raise UnknownRecordError("a record is damaged or half written")
    message: list[bytes] = []
    for line in lines:
        if line.startswith(b'  "messages": ['):
            return
        if line.startswith(b"    "):
            message.append(line)
        if line == b"    {":
            yield transcripts.parse(b"".join(reversed(message)).removesuffix(b","))
        if line == b"    {" or not line.startswith(b"    "):
            message = []
    raise UnknownRecordError("it holds no record that we know")


def blocks(message: JsonObject, kind: str) -> list[JsonObject]:
    content = message.get("content", ())
    given = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [block for block in given if block["type"] == kind]


def _read_transcript(records: Iterator[JsonObject], zone: str) -> AgentStatus | None:
    """The manifest says whether a turn runs: in the hub, a prompt is written only with its first reply."""
    manifest, message = next(records), next(records, {})
    status, at, key = manifest["status"], message.get("ts", 0) / 1000, str(message.get("id"))
    if status in _AT_REST:
        text = "\n".join(block["text"] for block in blocks(message, "text"))
        stop = finished_turn(text) if message.get("role") == "assistant" else AgentStatus(AgentState.IDLE)
        if message.get("metadata", {}).get("displayRole") == "error":
            stop = failure(text, MessageTime(at, zone))
        return stop._replace(since=at, key=key) if message else None
    if status not in ("running", "pending"):
        raise UnknownRecordError("it has a status that we do not know")
    calls, since = blocks(message, "tool_use"), manifest["written_at"]
    words = quoted("; ".join(map(_words, calls)))
    asking = AgentStatus(AgentState.ASKING, since=since, quote=words, key=f"{key} {since}", menu_open=True)
    if status == "pending":
        return asking._replace(cause=StateCause.PERMISSION)
    if [call["name"] for call in calls] == ["ask_question"]:  # among several, it may have its answer
        return asking._replace(cause=StateCause.QUESTION, since=at)
    return AgentStatus(AgentState.WORKING, since=since, quote=words, tool_pending=bool(calls))


def _words(call: JsonObject) -> str:
    given = call["input"] if isinstance(call["input"], dict) else {}
    words = given.get("question") or "; ".join(map(str, given.get("commands", ())))
    return str(words or call_words(call["name"], {"file_path": given.get("path")}))


def _usage_since(path: str, conversation: str, since: float) -> list[Usage]:
    try:
        return _usage_in(itertools.islice(load(path), 1, None), since)
    except UnknownRecordError:  # more is new than its end holds
        with open(files.open_regular(path)[0], "rb") as file:
            return _usage_in(reversed(json.load(file)["messages"]), since)


def _usage_in(newest_first: Iterable[JsonObject], since: float) -> list[Usage]:
    found = []
    for message in newest_first:
        if (at := message.get("ts", 0) / 1000) and at <= since:
            break
        if used := message.get("metrics"):
            read, written = used.get("cacheReadTokens", 0), used.get("cacheWriteTokens", 0)
            fresh = used["inputTokens"] - read - written
            found.append(Usage(message["id"], at, fresh, used["outputTokens"], read, written))
    return found[::-1]


PROGRAM = AgentProgram(
    name="cline",
    executable="cline",
    package="cline",
    profile=Profile(
        shapes=("ruled",),
        glyphs="❯",
        placeholder=r"Ask anything\.\.\.|Plan something\.\.\.|What can I do for you\?",
        busy_text=r"\(esc to cancel\)",
        busy_status=r" [\u2801-\u28ff] *\S|│ Queued messages:",
        overlay=r"\w {8,}+esc(\s\s|$)",
        needs_paste=True,
        always_hints=True,
    ),
    resume=RESUME,
    answers=AnswerRules("cline", escapes=1),
    command_line=CommandLine(
        helper_commands=(
            *("auth", "config", "plugin", "skill", "connect", "mcp", "doctor", "history", "h", "hook"),
            *("schedule", "hub", "update", "version", "kanban"),
        ),
        helper_flags=(
            *("--cline-hub-daemon", "--acp", "--kanban", "--update", "-z", "--zen"),
            *("-V", "--version", "-h", "--help"),
        ),
        run_flags=("--json",),
        prompt_runs=True,
        composer_flags=("-i", "--tui"),
        daemon_command="--cline-hub-daemon",
        value_flags=RESUME.syntax.value_flags,
        resume_words=("--id",),
        folder_flags=("-c", "--cwd"),
    ),
    screen=ScreenRules(
        last_stop=_last_stop,
        dialogs={
            StateCause.QUESTION: r"^Cline is asking a question",
            StateCause.PERMISSION: r"^Cline needs permission",
            StateCause.STARTUP: r"any other key to",  # an advert
        },
        marks=(TerminalMark.ALTERNATE_SCREEN,),
    ),
    records=RecordRules(
        config_dir=_config_dir,
        read_transcript=_read_transcript,
        transcript_of=_transcript_of,
        conversations=_conversations,
        transcripts=lambda config_dir, cwd: f"{config_dir}/sessions",
        claim=_claim,
        claims="logs",
        load=load,
        status_file=_manifest_of,
    ),
    tokens=TokenRules(since=_usage_since),
)
