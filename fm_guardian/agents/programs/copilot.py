"""GitHub's Copilot CLI."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping

from fm_guardian.agents import transcripts
from fm_guardian.agents.loops import BREAK, Call, Result, Step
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
from fm_guardian.agents.resuming.copilot import RESUME
from fm_guardian.agents.screen_view import ScreenView
from fm_guardian.agents.states import AgentState, AgentStatus, StateCause, TerminalMark
from fm_guardian.agents.transcripts import (
    Conversation,
    JsonObject,
    UnknownRecordError,
    Usage,
    call_words,
    timestamp,
)
from fm_guardian.host import proc
from fm_guardian.panes.profiles import Profile

_LONGEST_SEARCH = 500  # records that may follow a request which still waits, as a subagent's do
_STEPS = ("user.message", "assistant.turn_start", "assistant.message", "assistant.turn_end")
_ASKING_TOOLS = {"ask_user": StateCause.QUESTION, "exit_plan_mode": StateCause.PERMISSION}
_ERRORS = {"authentication": StateCause.LOGIN, "rate_limit": StateCause.RATE_LIMIT}


def _last_stop(view: ScreenView) -> AgentStatus | None:
    """The newest entry is `✗`. So is that of a tool or a slash command that failed, whose words differ."""
    entry = next(view.entries(r" [^\w\s/~] +"), None)
    if entry is None or entry.marker != "✗":
        return None
    stop = failure(entry.text.replace("┃", " "), view.shown)  # without the scroll bar
    is_of_turn = stop.cause is not StateCause.OTHER or entry.text.startswith("Failed to get response")
    return stop if is_of_turn and "Plan not approved" not in entry.text else None


def _config_dir(environ: Mapping[str, str]) -> str:
    return environ.get("COPILOT_HOME") or f"{environ['HOME']}/.copilot"


def _transcript_of(config_dir: str, cwd: str, conversation: str) -> str:
    return f"{config_dir}/session-state/{conversation}/events.jsonl"


def _claim(config_dir: str, pid: int) -> Claim | None:
    """Its own log names the session in front. Else that is the one last used of those that it has locked.

    It holds a file open beside each of its locks, so a stale lock and a reused pid prove nothing.
    """
    held = list(proc.open_files(pid))
    holds = (re.fullmatch(r"(.*/session-state/([\w-]+)/inuse\.\d+)\.hold", path) for path in held)
    locks = {found[2]: f"{found[1]}.lock" for found in holds if found}

    def used_at(session: str) -> int:
        paths = (locks[session], _transcript_of(config_dir, "", session))
        return max((os.stat(path).st_mtime_ns for path in paths if os.path.exists(path)), default=0)

    logs = (path for path in held if re.search(r"/process-\d+-\d+\.log$", path))
    session = _in_front(next(logs, "")) or max(locks, key=used_at, default="")
    if not session:
        return None
    return Claim(Conversation(session, _transcript_of(config_dir, "", session)), locks.get(session, ""))


def _in_front(log: str) -> str:
    with contextlib.suppress(FileNotFoundError, UnknownRecordError):
        for line in transcripts.last_lines(log):
            if found := re.fullmatch(rb"\S+ \[INFO\] Registering foreground session: ([\w-]+)", line):
                return found[1].decode()
    return ""


def _load(path: str) -> Iterator[JsonObject]:
    if os.path.getsize(path) and transcripts.first_record(path)["data"].get("version") != 1:
        raise UnknownRecordError("it is of a version that we do not know")
    return transcripts.newest_first(path)


def waiting(records: Iterator[JsonObject]) -> list[JsonObject]:
    """The requests and the tool calls of the last turn that have no result yet, oldest first."""
    settled, found = set(), []
    with contextlib.suppress(UnknownRecordError):  # the turn began too far back
        for record in itertools.islice(records, _LONGEST_SEARCH):
            kind, data = record["type"], record["data"]
            if kind in ("abort", "session.error", "session.resume") and "agentId" not in record:
                break
            if kind == "user.message" and data.get("delivery") == "idle" and "agentId" not in record:
                break
            if kind in ("permission.completed", "tool.execution_complete"):
                settled.add(data.get("requestId") or data["toolCallId"])
            elif kind == "permission.requested":
                if not settled & {data["requestId"], data["permissionRequest"].get("toolCallId")}:
                    found.append(record)
            elif kind == "tool.execution_start" and data["toolCallId"] not in settled:
                found.append(record)
    return found[::-1]


def _read_transcript(records: Iterator[JsonObject], zone: str) -> AgentStatus | None:
    records, again = itertools.tee(records)
    turn = _last_step(records, zone)
    calls = waiting(again)
    for record in calls:
        data, since = record["data"], timestamp(record)
        if request := data.get("permissionRequest"):
            cause = StateCause.PERMISSION
            subject = request.get("fileName") or request.get("path") or request.get("url") or ""
            words = request.get("fullCommandText") or f"{request.get('intention', request['kind'])} {subject}"
        elif data["toolName"] in _ASKING_TOOLS:
            cause, given = _ASKING_TOOLS[data["toolName"]], data["arguments"]
            words = given.get("message") or given.get("question") or given.get("summary") or ""
        else:
            continue
        key = record["id"]
        return AgentStatus(
            AgentState.ASKING, cause, since=since, quote=quoted(words), key=key, menu_open=True
        )
    if turn and turn.state is AgentState.WORKING and calls:
        call = calls[0]["data"]
        return turn._replace(quote=quoted(call_words(call["toolName"], call["arguments"])), tool_pending=True)
    return turn


def _last_step(records: Iterator[JsonObject], zone: str) -> AgentStatus | None:
    """A `turn_end` also follows each step. It ends the turn only after a reply that calls no tool."""
    end, subagent_works = None, None
    for record in records:
        kind, data, since = record["type"], record["data"], timestamp(record)
        working = AgentStatus(AgentState.WORKING, since=since)
        if "agentId" in record:
            if kind in _STEPS and subagent_works is None:
                subagent_works = kind != "assistant.turn_end"
            if subagent_works and end is None:
                return working
        elif kind == "session.error":
            stop = failure(data["message"], MessageTime(since, zone))
            cause = _ERRORS.get(data.get("errorType"), stop.cause)
            stop = stop._replace(cause=cause) if stop.cause is StateCause.OTHER else stop
            return stop._replace(since=since, key=record["id"])
        elif kind == "abort" or (end and kind == "session.task_complete"):
            return AgentStatus(AgentState.IDLE, since=since, key=record["id"])
        elif kind == "assistant.turn_end" and end is None:
            end = record
        elif end and kind == "assistant.message" and not data["toolRequests"]:
            return finished_turn(data["content"])._replace(since=timestamp(end), key=end["id"])
        elif kind in _STEPS:
            return working
    return None


def _steps(record: JsonObject) -> Iterator[Step]:
    """A command that fails is a call that has succeeded, with an exit code."""
    kind, data = "" if "agentId" in record else record["type"], record["data"]
    if kind == "tool.execution_start":
        yield Call(data["toolName"], data.get("arguments"))
    elif kind == "tool.execution_complete":
        failed = not data["success"] or data.get("shellExecution", {}).get("exitCode")
        said = data.get("error") or data.get("result", {}).get("content")
        yield Result(bool(failed), said, timestamp(record))
    elif kind in ("user.message", "abort") or (kind == "assistant.message" and not data["toolRequests"]):
        yield BREAK


def _usage(record: JsonObject) -> Usage:
    used = record["data"]["usage"]
    read, written = used.get("cacheReadTokens", 0), used.get("cacheWriteTokens", 0)
    return Usage(
        record["id"],
        timestamp(record),
        used["inputTokens"] - read - written,
        used["outputTokens"],
        read,
        written,
    )


PROGRAM = AgentProgram(
    name="copilot",
    executable="copilot",
    package="@github/copilot",
    profile=Profile(
        shapes=("ruled",),
        glyphs="❯",
        busy_text=r"esc esc (interrupt|edit prompt)",
        busy_footer=r"[●◉◎○] (Working|Waiting for|Thinking|Compacting|.*\besc (esc|again)\b).*",
        needs_paste=True,
        sidebar=True,
    ),
    resume=RESUME,
    answers=AnswerRules("copilot", escapes=2),
    command_line=CommandLine(
        helper_commands=(
            *("app", "login", "help", "init", "config", "update", "version", "workflow", "sessions"),
            *("memories", "plugin", "mcp", "skill", "instruction", "lsp", "sandbox", "completion"),
            *(
                "svc",
                "env",
                "job",
                "task",
                "pipeline",
                "deploy",
                "run",
                "storage",
                "secret",
            ),  # AWS's namesake
        ),
        helper_flags=(
            *("--acp", "--server", "--headless", "--stdio", "--environment-host"),
            *("-v", "--version", "-h", "--help"),
        ),
        run_flags=("-p", "--prompt"),
        value_flags=RESUME.syntax.value_flags,
        resume_words=("--resume", "-r", "--session-id"),
        folder_flags=("-C",),
    ),
    screen=ScreenRules(
        last_stop=_last_stop,
        dialogs={
            StateCause.QUESTION: r"^Copilot needs information",
            StateCause.STARTUP: r"^Confirm folder trust",
            StateCause.PERMISSION: r"Do you want to |^Plan Ready for Review",
        },
        marks=(TerminalMark.ALTERNATE_SCREEN,),
    ),
    records=RecordRules(
        config_dir=_config_dir,
        read_transcript=_read_transcript,
        transcript_of=_transcript_of,
        claim=_claim,
        claims="logs",
        load=_load,
        steps=_steps,
    ),
    tokens=TokenRules(b'"session.usage_record"', _usage),
)
