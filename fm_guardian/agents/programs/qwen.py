"""Qwen Code. Its pid file also holds a token, so nothing but three fields is taken from that."""

import itertools
import re
from collections.abc import Iterator, Mapping
from datetime import date

from fm_guardian.agents.loops import BREAK, Call, Result, Step
from fm_guardian.agents.messages import MessageTime, failure, finished_turn, quoted, reset_time
from fm_guardian.agents.program import (
    AgentProgram,
    AnswerRules,
    CommandLine,
    PidFile,
    RecordRules,
    ScreenRules,
    TokenRules,
)
from fm_guardian.agents.programs import gemini
from fm_guardian.agents.resuming.qwen import RESUME
from fm_guardian.agents.screen_view import ScreenView
from fm_guardian.agents.states import AgentState, AgentStatus, StateCause, TerminalMark
from fm_guardian.agents.transcripts import (
    MAY_HAVE_ENDED,
    JsonObject,
    UnknownRecordError,
    Usage,
    call_words,
    timestamp,
)

_QUOTA = r"(?is)(?=.*quota)(?=.*(exhausted|exceeded)).*(will reset|reset at)"  # it does not retry this
_RESET = r"reset at (?:(\d{4})-)?(0\d|1[0-2])-(\d\d)[ T](\d\d:\d\d)(?::(\d\d))? ?(Z|UTC\S*)?"
_TRIES, _TRIES_WHEN_THROTTLED = 7, 77  # of one request, before it gives up
_ASKS = {"ask_user_question": StateCause.QUESTION, "exit_plan_mode": StateCause.PERMISSION}
_OPEN_TURN = AgentStatus(AgentState.WORKING, remark=MAY_HAVE_ENDED)


def _failure(message: str, written: MessageTime) -> AgentStatus:
    if not re.match(_QUOTA, text := quoted(message)):
        return failure(text, written)
    until = reset_time(text, written)
    if found := re.search(_RESET, text):
        year, month, day, minute, second, zone = found.groups("")
        when = f"{date(2000, int(month), 1):%b} {day} {year}".strip()
        until = reset_time(f"reset at {when} {minute} {zone.replace('Z', 'UTC')}", written)
        until = until and until + int(second or 0)
    return AgentStatus(AgentState.LIMITED, until=until, quote=text)


def _last_stop(view: ScreenView) -> AgentStatus | None:
    """The newest entry but for notices is `✕`. A scroll bar may end each row."""
    entries = view.entries(r"  ([^\w\s]\ufe0e?|[xo]) ", view.composer.start - 1)
    entry = next((each for each in entries if each.marker[0] not in "●⚠"), None)
    if entry is None or entry.marker[0] != "✕":
        return None
    text = re.sub(" *[│█]", "", entry.text)
    # Esc puts a prompt back into the composer. The error above that is old, and offers no retry.
    return _failure(text, view.shown) if view.hint or "to retry)" in text else None


def _config_dir(environ: Mapping[str, str]) -> str:
    return re.sub(r"^~(?=/|$)", lambda _: environ["HOME"], environ.get("QWEN_HOME") or "~/.qwen")


def _chats(config_dir: str, cwd: str) -> str:
    name = re.sub(r"[^a-zA-Z0-9]", lambda found: "--" if found[0] > "\uffff" else "-", cwd)
    return f"{config_dir}/projects/{name}/chats"


def _read_pid_file(record: JsonObject) -> PidFile:
    if record.get("schemaVersion") != 1:
        raise UnknownRecordError("it is of a version that we do not know")
    return PidFile(int(record["procStart"].rpartition(":")[2]), record["sessionId"], record["cwd"], None)


def parts_of(record: JsonObject, kind: str) -> list[JsonObject]:
    """A message's `functionCall` or `functionResponse` parts."""
    return [part[kind] for part in record["message"]["parts"] if kind in part]


def _api_error(record: JsonObject) -> JsonObject:
    """That of the main conversation, if the record is one. Other requests have other ids."""
    event: JsonObject = record["systemPayload"]["uiEvent"] if record.get("subtype") == "ui_telemetry" else {}
    is_error = event.get("event.name") == "qwen-code.api_error"
    return event if is_error and re.search(r"#{8}\d+$", event["prompt_id"]) else {}


def _read_transcript(records: Iterator[JsonObject], zone: str) -> AgentStatus | None:
    steps = (each for each in records if each["type"] != "system" or _api_error(each))
    if (record := next(steps, None)) is None:
        return None
    match record["type"]:
        case "system":
            status = _read_error(_api_error(record), steps, MessageTime(timestamp(record), zone))
        case "assistant":
            status = _read_reply(record)
        case "tool_result":  # its turn ends if every call of the reply was refused or interrupted
            results = [record, *itertools.takewhile(lambda each: each["type"] == "tool_result", steps)]
            is_over = all(each.get("toolCallResult", {}).get("status") == "cancelled" for each in results)
            status = AgentStatus(AgentState.IDLE) if is_over else _OPEN_TURN
        case "user":
            status = _OPEN_TURN
        case _:
            raise UnknownRecordError("a record is of a kind that we do not know")
    return status._replace(since=timestamp(record), key=str(record["uuid"]))


def _read_error(error: JsonObject, earlier: Iterator[JsonObject], written: MessageTime) -> AgentStatus:
    """Each try records its error, and nothing marks the last, so they are counted."""
    stop, code = _failure(error["error_message"], written), error.get("status_code") or 500
    if re.match(_QUOTA, stop.quote) or (code < 500 and code != 429):
        return stop
    tries = _TRIES_WHEN_THROTTLED if code in (429, 503) else _TRIES
    same = itertools.takewhile(lambda each: _api_error(each).get("prompt_id") == error["prompt_id"], earlier)
    return stop if 1 + len(list(itertools.islice(same, tries))) >= tries else _OPEN_TURN


def _read_reply(record: JsonObject) -> AgentStatus:
    if not (calls := parts_of(record, "functionCall")):
        parts = record["message"]["parts"]
        return finished_turn("".join(part.get("text", "") for part in parts if not part.get("thought")))
    call = next((each for each in calls if each["name"] in _ASKS), calls[0])
    words = quoted(call_words(call["name"], call.get("args")))
    if len(calls) == 1 and call["name"] in _ASKS:
        return AgentStatus(AgentState.ASKING, _ASKS[call["name"]], quote=words)
    return AgentStatus(AgentState.WORKING, quote=words, tool_pending=True)


def _steps(record: JsonObject) -> Iterator[Step]:
    if record["type"] == "tool_result":
        for said in (each["response"] for each in parts_of(record, "functionResponse")):
            yield Result("error" in said, said.get("error"), timestamp(record))
    elif record["type"] != "system":
        calls = parts_of(record, "functionCall")
        yield from (Call(each["name"], each.get("args")) for each in calls) if calls else [BREAK]


def _usage(record: JsonObject) -> Usage:
    """Its output holds its thoughts with some services and not with others, so the total decides."""
    event = record["systemPayload"]["uiEvent"]
    given, cached = event["input_token_count"], event["cached_content_token_count"]
    output = max(event["output_token_count"], event["total_token_count"] - given)
    return Usage(record["uuid"], timestamp(record), given - cached, output, cached)


PROGRAM = AgentProgram(
    name="qwen",
    executable="qwen",
    other_names="qwen-code",
    package="@qwen-code/qwen-code",
    profile=gemini.PROGRAM.profile._replace(
        shapes=("ruled",),
        busy_status=r"  (?![ >◆✕]).*esc to cancel\)",
        busy_footer="Enter to steer",
        hint_sample=r"⏸|\(shift \+ tab",
    ),
    resume=RESUME,
    answers=AnswerRules("qwen", escapes=1),
    records_prompts=False,
    command_line=CommandLine(
        helper_commands=(
            *("auth", "board", "channel", "extensions", "hooks", "mcp", "review", "sandbox", "serve"),
            *("sessions", "update"),
        ),
        helper_flags=("--acp", "--experimental-acp", "--version", "-v", "--help", "-h", "--list-extensions"),
        run_flags=("-p", "--prompt", "--input-format", "--json-schema"),
        prompt_runs=True,
        value_flags=RESUME.syntax.value_flags,
        resume_words=("--resume", "-r", "--session-id"),
        fork_flags=("--fork-session",),
    ),
    screen=ScreenRules(
        last_stop=_last_stop,
        dialogs={
            StateCause.PERMISSION: r"\d\. Yes, allow once|\d\. No, (suggest changes|keep planning)",
            StateCause.QUESTION: r"AskUserQuestion|\d\. Type something|Submit answers",
            StateCause.STARTUP: r"Connect a Provider|Welcome back",
        },
        asking_title="✳",
        working_title="[◐◑]",
        marks=(TerminalMark.ALTERNATE_SCREEN,),
    ),
    records=RecordRules(
        config_dir=_config_dir,
        read_transcript=_read_transcript,
        transcript_of=lambda config_dir, cwd, conversation: f"{_chats(config_dir, cwd)}/{conversation}.jsonl",
        is_prompt=lambda record: record.get("type") == "user",
        pid_files="sessions",
        read_pid_file=_read_pid_file,
        transcripts=_chats,
        steps=_steps,
    ),
    tokens=TokenRules(b'"qwen-code.api_response"', _usage, has_cache_writes=False),
)
