"""Codex. Its pane holds only a client, unless it runs without the shared daemon that it starts."""

import contextlib
import functools
import glob
import itertools
import json
import re
import time
from collections.abc import Iterator, Mapping

from fm_guardian.agents import transcripts
from fm_guardian.agents.loops import BREAK, Call, Result, Step
from fm_guardian.agents.messages import MessageTime, failure, finished_turn, quoted
from fm_guardian.agents.program import (
    AgentProgram,
    AnswerRules,
    CommandLine,
    RecordRules,
    RunRecord,
    RunRules,
    ScreenRules,
    TokenRules,
)
from fm_guardian.agents.resuming.codex import RESUME
from fm_guardian.agents.screen_view import ScreenView
from fm_guardian.agents.states import AgentState, AgentStatus, StateCause, TerminalMark
from fm_guardian.agents.transcripts import (
    MALFORMED,
    Conversation,
    JsonObject,
    UnknownRecordError,
    Usage,
    call_words,
    epoch,
    timestamp,
)
from fm_guardian.panes.profiles import INTERRUPT_HINT, Profile

_DAY = 86400
_OLDEST_DAY = 30  # how far back a running agent's conversations are sought
_TITLE_STATUS = r"(?:[\u2800-\u28ff] |\[ . \] Action Required \| )"
_ERRORS = {
    "unauthorized": StateCause.LOGIN,
    "context_window_exceeded": StateCause.CONTEXT,
    "server_overloaded": StateCause.OVERLOADED,
    "internal_server_error": StateCause.OVERLOADED,
}
_CALLS = ("function_call", "custom_tool_call", "local_shell_call")
_IN_TURN = ("task_started", "reasoning", "function_call_output", "custom_tool_call_output", "web_search_call")
_TURN_EDGES = ("task_started", "task_complete", "turn_aborted", "user_message")
_ONLY_WAITS = r"""wait |(write_stdin |exec .*tools\.write_stdin\()(?!.*chars\W?: ?["'][^"'])"""
_STILL_RUNS = r"(?m)^(Process|Script) running with|\"session_id\":\d"
_FAILED = r"(?m)^(Process exited with code|Exit code:) -?[1-9]|\A(Script failed|unsupported |[\w ]*failed\b)"


def _last_stop(view: ScreenView) -> AgentStatus | None:
    """A `■` entry with nothing after it but warnings."""
    entry = next((each for each in view.entries(r"[■•◦›»✗✔▸⚠] ") if each.marker != "⚠"), None)
    if entry is None or entry.marker != "■" or entry.text.startswith("Conversation interrupted"):
        return None
    after = " ".join(view.screen.rows[entry.end : view.composer.start]).strip(" ─")
    if after and not after.startswith("⚠"):
        return None
    return failure(entry.text.partition(" ⚠ ")[0], view.shown, dates_other_days=True)


def _config_dir(environ: Mapping[str, str]) -> str:
    return environ.get("CODEX_HOME") or f"{environ['HOME']}/.codex"


def _day_folder(config_dir: str, moment: float) -> str:
    return f"{config_dir}/sessions/{time.strftime('%Y/%m/%d', time.localtime(moment))}"


def _transcript_of(config_dir: str, cwd: str, conversation: str) -> str:
    return next(glob.iglob(f"{glob.escape(config_dir)}/sessions/*/*/*/rollout-*-{conversation}.jsonl"), "")


def _written_since(config_dir: str, since: float) -> Iterator[str]:
    """The folders are named by the agent's local date, so a day is added at each end."""
    now = time.time()
    moments = range(int(max(since, now - _OLDEST_DAY * _DAY)) - _DAY, int(now) + 2 * _DAY, _DAY // 2)
    for folder in dict.fromkeys(_day_folder(config_dir, moment) for moment in moments):
        yield from transcripts.written_since(folder, since)


def _conversations(config_dir: str, cwd: str, since: float) -> list[Conversation]:
    found = []
    for path in _written_since(config_dir, since):
        with contextlib.suppress(OSError, *MALFORMED):  # it may be another agent's, which says so itself
            conversation, its_cwd = _header(path)
            if its_cwd == cwd or _is_worktree_of(cwd, its_cwd, config_dir):
                found.append(conversation)
    names = _names(config_dir, {each.id for each in found})
    return [each._replace(name=names.get(each.id, "")) for each in found]


def _is_worktree_of(cwd: str, folder: str, config_dir: str) -> bool:
    """`--worktree` works in `worktrees/ID/REPOSITORY`, while the process stays in the repository."""
    below = re.fullmatch(rf"{re.escape(config_dir)}/worktrees/[^/]+(/.+)", folder)
    return below is not None and cwd.endswith(below[1])


@functools.lru_cache(maxsize=1024)
def _header(path: str) -> tuple[Conversation, str]:
    """The conversation and its folder. That of a sub-agent or an `exec` run is given no folder."""
    meta = transcripts.first_record(path)["payload"]
    interactive = meta.get("source", "cli") in ("cli", "vscode")
    is_foreign = meta.get("originator", "codex-tui") not in ("codex-tui", "codex_cli_rs")
    found = Conversation(str(meta["id"]), path, timestamp(meta), is_foreign=is_foreign)
    return found, meta["cwd"] if interactive else ""


def _read_run(path: str) -> RunRecord | None:
    meta = transcripts.first_record(path)["payload"]
    if meta.get("source") != "exec":
        return None
    kinds: list[object] = []
    with contextlib.suppress(UnknownRecordError):  # its tail is enough
        for record in itertools.islice(transcripts.newest_first(path), 200):
            kinds.append(record.get("payload", {}).get("type"))
    is_resumed = kinds.count("task_started") > 1
    return RunRecord(str(meta["cwd"]), "turn_aborted" in kinds[:3], is_resumed)


def _names(config_dir: str, wanted: set[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    with contextlib.suppress(OSError, *MALFORMED):  # without a name there is only less proof
        for record in transcripts.newest_first(f"{config_dir}/session_index.jsonl") if wanted else ():
            if record["id"] in wanted:
                names.setdefault(record["id"], str(record["thread_name"]))
            if len(names) == len(wanted):
                break
    return names


def _name_in_title(title: str, cwd: str) -> str | None:
    """The title is `NAME | FOLDER`, or `FOLDER` before the first prompt. The user can set another form."""
    name, _, folder = re.sub(f"^{_TITLE_STATUS}", "", title).rpartition(" | ")
    return name if folder and folder.removesuffix("...").removesuffix("…") in cwd else None


def _read_transcript(records: Iterator[JsonObject], zone: str) -> AgentStatus | None:
    familiar, empty = False, True
    for record in records:
        familiar, empty = familiar or record.get("type") == "session_meta", False
        if record.get("type") in ("event_msg", "response_item") and (
            status := _read_item(record, records, zone)
        ):
            return status._replace(since=timestamp(record))
    if not (familiar or empty):
        raise UnknownRecordError("it holds no record that we know")
    return None


def _read_item(record: JsonObject, earlier: Iterator[JsonObject], zone: str) -> AgentStatus | None:
    item = record["payload"]
    kind, key = item["type"], str(item.get("call_id") or item.get("turn_id"))
    if kind == "task_complete" and item.get("error"):
        return _read_failure(item["error"], earlier, MessageTime(timestamp(record), zone))._replace(key=key)
    if kind in ("task_complete", "turn_aborted"):
        return finished_turn(item.get("last_agent_message") or "")._replace(key=key)
    if kind in _CALLS:
        arguments = None
        with contextlib.suppress(*MALFORMED):  # the model wrote them
            arguments = json.loads(item["arguments"])
        words = quoted(call_words(str(item.get("name", "")), arguments))
        if item.get("name") == "request_user_input":
            return AgentStatus(AgentState.ASKING, StateCause.QUESTION, quote=words, key=key, menu_open=True)
        return AgentStatus(AgentState.WORKING, quote=words, key=key, tool_pending=True)
    if kind in _IN_TURN or (kind == "message" and item.get("role") == "assistant"):
        return AgentStatus(AgentState.WORKING)
    return None


def _read_failure(error: JsonObject, earlier: Iterator[JsonObject], written: MessageTime) -> AgentStatus:
    status = failure(error["message"], written, dates_other_days=True)
    info = error.get("codex_error_info")
    if isinstance(info, str) and info in _ERRORS:
        return AgentStatus(AgentState.ERROR, _ERRORS[info], quote=status.quote)
    if status.state is AgentState.LIMITED:
        return status._replace(until=_recorded_reset(earlier) or status.until)
    return status


def _recorded_reset(earlier: Iterator[JsonObject]) -> float | None:
    """When the last of the full windows resets, from the count of tokens in the turn that failed."""
    with contextlib.suppress(*MALFORMED):
        for record in earlier:
            item = record.get("payload", {})
            if item.get("type") == "task_started":
                break
            if item.get("type") == "token_count":
                windows = [item["rate_limits"].get(name) for name in ("primary", "secondary")]
                return epoch(
                    max(each["resets_at"] for each in windows if each and each["used_percent"] >= 100)
                )
    return None


def _steps(record: JsonObject) -> Iterator[Step]:
    """A slow command takes further calls that only wait for it. Its own record has its whole result."""
    item = record["payload"] if record.get("type") in ("event_msg", "response_item") else {}
    kind, done = item.get("type"), item.get("item", {})
    if kind in _TURN_EDGES or done.get("type") == "UserMessage":
        yield BREAK
    elif kind in _CALLS:
        name, given = item.get("name", ""), item.get("arguments") or item.get("input") or item.get("action")
        if not re.match(_ONLY_WAITS, f"{name} {given}", re.DOTALL):
            with contextlib.suppress(*MALFORMED):  # a script or a patch is no JSON
                given = json.loads(str(given))
            yield Call(name, given)
    elif kind == "item_completed" and done.get("type") in ("CommandExecution", "McpToolCall", "FileChange"):
        said = [done.get(field) for field in ("aggregated_output", "exit_code", "result", "error", "stderr")]
        yield Result(done.get("status") == "failed", said, timestamp(record))
    elif kind in ("function_call_output", "custom_tool_call_output"):
        output = item["output"]
        text = output if isinstance(output, str) else "".join(each.get("text", "") for each in output)
        if not re.search(_STILL_RUNS, text[:300]):
            yield Result(
                bool(re.search(_FAILED, text[:300].partition("Output:")[0])), text, timestamp(record)
            )


def _usage(record: JsonObject) -> Usage | None:
    """Not its `token_count`, whose totals are repeated, and in a fork go on from those of its origin."""
    if record["type"] != "token_usage_record":
        return None
    reply, used = record["payload"]["response_id"], record["payload"]["usage"]
    read, written = used["cached_input_tokens"], used.get("cache_write_input_tokens", 0)
    return Usage(
        reply, timestamp(record), used["input_tokens"] - read - written, used["output_tokens"], read, written
    )


def _subagents(config_dir: str, transcript: str, conversation: str, since: float) -> Iterator[str]:
    for path in _written_since(config_dir, since):
        with contextlib.suppress(OSError, *MALFORMED):  # it may be another agent's
            if _root_of(path) == conversation:
                yield path


@functools.lru_cache(maxsize=4096)
def _root_of(path: str) -> object:
    """The id of the conversation that a subagent works for, at any depth."""
    return transcripts.first_record(path)["payload"].get("session_id")


PROGRAM = AgentProgram(
    name="codex",
    executable="codex",
    other_names="codex-cli",
    marks=(b"tui/src/chatwidget",),
    tool_names=("codex-linux-sandbox", "codex-execve-wrapper", "apply_patch", "applypatch"),
    profile=Profile(
        shapes=("ruled", "bare"),
        glyphs="›»",  # `»` at the reasoning effort "ultra"
        placeholder=r"Ask Codex to do anything",
        busy_text=r"esc to interrupt",
        busy_footer=rf"{INTERRUPT_HINT}|Waiting for startup",
        busy_status=r"([◦•] )?\w[^(]{0,120}\((\d+[hm] )*\d+s • esc",
        busy_last_entry=r"[◦•] Reconnecting to server…",
        elsewhere=r"^[›»] Ask a follow-up question|Side from main thread",
        starting=r"\? for shortcuts",
        needs_paste=True,
        animated=True,
    ),
    resume=RESUME,
    answers=AnswerRules("codex", escapes=1, has_daemon=True),
    command_line=CommandLine(
        helper_commands=(
            *("app-server", "mcp", "mcp-server", "exec-server", "sandbox", "queue"),
            *("login", "logout", "apply", "completion", "debug", "features", "update", "doctor", "help"),
            *("agents", "plugin", "remote-control", "archive", "unarchive", "delete"),
        ),
        helper_flags=("--version", "--help"),
        run_commands=("exec", "e", "review"),
        value_flags=RESUME.syntax.value_flags,
        daemon_command="app-server",
        resume_words=("resume",),
        folder_flags=("-C", "--cd"),
    ),
    screen=ScreenRules(
        last_stop=_last_stop,
        dialogs={
            StateCause.QUESTION: r"Question \d+/\d+|to submit answer",
            StateCause.PERMISSION: r"Would you like to |Yes, proceed|tell Codex what to do",
            StateCause.STARTUP: r"Hooks need review|Update available",
        },
        disconnected=r"Reconnecting to server",
        asking_title=r"\[ . \] Action Required",
        working_title=r"[\u2800-\u28ff] ",
        own_title=rf"^{_TITLE_STATUS}| \| ",
        marks=(TerminalMark.TITLE, TerminalMark.ALTERNATE_SCREEN),
    ),
    records=RecordRules(
        config_dir=_config_dir,
        read_transcript=_read_transcript,
        transcript_of=_transcript_of,
        conversations=_conversations,
        is_prompt=lambda record: record.get("payload", {}).get("type") == "task_started",
        name_in_title=_name_in_title,
        transcripts=lambda config_dir, cwd: _day_folder(config_dir, time.time()),
        conversation_variables=("CODEX_THREAD_ID", "CODEX_SESSION_ID"),
        steps=_steps,
    ),
    runs=RunRules("sessions", 3, _read_run),
    tokens=TokenRules(b'"token_usage_record"', _usage, subagents=_subagents),
)
