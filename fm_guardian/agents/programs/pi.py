"""Pi. It overwrites its argv, so its command line says nothing."""

import contextlib
import re
from collections.abc import Iterator, Mapping

from fm_guardian.agents import transcripts
from fm_guardian.agents.loops import BREAK, Call, Result, Step
from fm_guardian.agents.messages import MessageTime, failure, finished_turn
from fm_guardian.agents.program import (
    AgentProgram,
    CommandLine,
    RecordRules,
    ScreenRules,
    SupervisionModel,
    TokenRules,
)
from fm_guardian.agents.screen_view import ScreenView
from fm_guardian.agents.states import AgentState, AgentStatus, TerminalMark
from fm_guardian.agents.transcripts import MALFORMED, Conversation, JsonObject, Usage, timestamp
from fm_guardian.panes.profiles import SPINNER_ROW, Profile
from fm_guardian.panes.screen import is_red


def _last_stop(view: ScreenView) -> AgentStatus | None:
    """The last paragraph, if it is red and has no band. That tells it from a reply or a tool's output."""
    rows, end = view.screen.rows, view.composer.start - 1
    for top in reversed(range(end)):
        if not rows[top] or (top and rows[top - 1]):
            continue
        text, end = " ".join(rows[top:end]).strip(), top
        if text.startswith("Warning:"):
            continue
        style = view.screen.first_style(top)
        own = not view.screen.styled or (is_red(style.colour) and not style.background)
        if own and re.match(r"Error: |Context overflow recovery failed", text):
            return failure(text, view.shown)
        break
    return None


def _config_dir(environ: Mapping[str, str]) -> str:
    return environ.get("PI_CODING_AGENT_DIR") or f"{environ['HOME']}/.pi/agent"


def _transcripts(config_dir: str, cwd: str) -> str:
    return f"{config_dir}/sessions/--{re.sub('[/:]', '-', cwd.removeprefix('/'))}--"


def _conversations(config_dir: str, cwd: str, since: float) -> list[Conversation]:
    found = []
    for path in transcripts.written_since(_transcripts(config_dir, cwd), since):
        with contextlib.suppress(OSError, *MALFORMED):  # it may be another agent's
            header = transcripts.first_record(path)
            found.append(Conversation(str(header["id"]), path, timestamp(header)))
    return found


def _read_transcript(records: Iterator[JsonObject], zone: str) -> AgentStatus | None:
    record = next((each for each in records if each.get("type") == "message"), None)
    if record is None:
        return None
    message, since, key = record["message"], timestamp(record), str(record.get("id"))
    if message["role"] in ("user", "toolResult") or message.get("stopReason") == "toolUse":
        return AgentStatus(AgentState.WORKING, since=since, tool_pending=message["role"] == "assistant")
    if message.get("stopReason") == "error":
        return failure(message.get("errorMessage", ""), MessageTime(since, zone))._replace(
            since=since, key=key
        )
    if message["role"] != "assistant":
        return None
    text = "\n".join(block.get("text", "") for block in message.get("content", ()))
    return finished_turn(text)._replace(since=since, key=key)


def _steps(record: JsonObject) -> Iterator[Step]:
    message = record.get("message", {})
    if message.get("role") == "toolResult":
        yield Result(bool(message.get("isError")), message["content"], timestamp(record))
    elif message.get("stopReason") == "toolUse":
        calls = (block for block in message["content"] if block["type"] == "toolCall")
        yield from (Call(each["name"], each["arguments"]) for each in calls)
    elif message and message.get("stopReason") != "error":  # after an error it tries again
        yield BREAK


def _usage(record: JsonObject) -> Usage:
    used = record["message"]["usage"]
    return Usage(
        record["id"], timestamp(record), used["input"], used["output"], used["cacheRead"], used["cacheWrite"]
    )


PROGRAM = AgentProgram(
    name="pi",
    executable="pi",
    other_names="pi-launcher",
    package="pi-coding-agent",
    supervision=SupervisionModel.EXTENSION,
    profile=Profile(shapes=("separated",), busy_text=r"Working(\.\.\.|…)", busy_status=SPINNER_ROW),
    command_line=CommandLine(run_flags=("-p", "--print"), resume_words=("--session",)),
    screen=ScreenRules(last_stop=_last_stop, marks=(TerminalMark.HIDDEN_CURSOR,)),
    records=RecordRules(
        config_dir=_config_dir,
        read_transcript=_read_transcript,
        conversations=_conversations,
        is_prompt=lambda record: record.get("message", {}).get("role") == "user",
        transcripts=_transcripts,
        steps=_steps,
    ),
    tokens=TokenRules(b'"usage"', _usage),
)
