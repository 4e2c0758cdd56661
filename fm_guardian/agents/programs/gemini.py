"""Gemini CLI."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping

from fm_guardian.agents import transcripts
from fm_guardian.agents.loops import BREAK, Call, Result, Step
from fm_guardian.agents.messages import MessageTime, failure, finished_turn, quoted
from fm_guardian.agents.program import (
    AgentProgram,
    AnswerRules,
    CommandLine,
    RecordRules,
    ScreenRules,
    TokenRules,
)
from fm_guardian.agents.resuming.gemini import RESUME
from fm_guardian.agents.screen_view import ScreenDialog, ScreenView
from fm_guardian.agents.states import AgentState, AgentStatus, StateCause, TerminalMark
from fm_guardian.agents.transcripts import MALFORMED, Conversation, JsonObject, Usage, call_words, timestamp
from fm_guardian.host import files
from fm_guardian.panes.profiles import SPINNER_ROW, Profile

_AFTER_A_FAILURE = "This request failed"


def _last_stop(view: ScreenView) -> AgentStatus | None:
    """The newest entry is `✕`. The composer's own frame, and notices, come after it."""
    rule = next(
        (row for row in reversed(range(view.composer.start)) if view.screen.rows[row][:2] == "──"), None
    )
    above = view.composer.start - 1 if rule is None else rule
    failed = False
    for entry in view.entries(r"[✕ℹ✦⚠] +|[╰▀]| > ", above):
        if entry.marker == "✕":
            return failure(entry.text, view.shown)
        if entry.marker not in ("ℹ", "⚠") or entry.text.startswith("Request cancelled"):
            break
        failed = failed or entry.text.startswith(_AFTER_A_FAILURE)
    return AgentStatus(AgentState.ERROR, StateCause.OTHER) if failed else None


def _limit_menu(view: ScreenView, dialog: ScreenDialog) -> AgentStatus | None:
    if dialog.prompt.startswith("Usage limit reached") or re.search(r"\d\. Keep trying", dialog.text):
        return failure(dialog.prompt, view.shown)
    return None


def _config_dir(environ: Mapping[str, str]) -> str:
    return f"{environ.get('GEMINI_CLI_HOME') or environ['HOME']}/.gemini"


def _conversations(config_dir: str, cwd: str, since: float) -> list[Conversation]:
    projects = transcripts.parse(files.read_bytes(f"{config_dir}/projects.json") or b"{}").get("projects", {})
    if cwd not in projects:
        return []
    found = []
    for path in transcripts.written_since(f"{config_dir}/tmp/{projects[cwd]}/chats", since):
        with contextlib.suppress(OSError, *MALFORMED):  # it may be another agent's
            header = transcripts.first_record(path)
            if header.get("kind", "main") == "main":
                found.append(Conversation(str(header["sessionId"]), path, timestamp(header, "startTime")))
    return found


def _read_transcript(records: Iterator[JsonObject], zone: str) -> AgentStatus | None:
    """A last `user` record says nothing: a cancelled turn ends in one, and so does a fresh launch."""
    failed = None
    for record in records:
        kind, since, key = record.get("type"), timestamp(record), str(record.get("id"))
        if kind == "error":
            return failure(record["content"], MessageTime(since, zone))._replace(since=since, key=key)
        if kind == "info" and record["content"].startswith(_AFTER_A_FAILURE):
            failed = AgentStatus(AgentState.ERROR, StateCause.OTHER, since=since, key=key)
        elif kind in ("user", "gemini") or (kind == "info" and "cancelled" in record["content"]):
            return failed or _read_message(record, since, key)
    return failed


def _read_message(record: JsonObject, since: float, key: str) -> AgentStatus | None:
    for call in record.get("toolCalls", ()):
        if call.get("status") in ("scheduled", "awaiting_approval", "executing"):
            words = quoted(call_words(call["name"], call.get("args")))
            return AgentStatus(AgentState.WORKING, since=since, quote=words, key=key, tool_pending=True)
    answered = record["type"] == "gemini" and record["content"] and not record.get("toolCalls")
    return finished_turn(str(record["content"]))._replace(since=since, key=key) if answered else None


def _steps(record: JsonObject) -> Iterator[Step]:
    """A command that fails is a call that has succeeded, with an exit code in its output."""
    yield from (Call(each["name"], each.get("args")) for each in record.get("toolCalls", ()))
    if record.get("type") == "user":
        for part in record["content"]:
            if isinstance(part, dict) and "functionResponse" in part:
                said = part["functionResponse"]["response"]
                exited = re.search(r"(?m)^Exit Code: -?[1-9]", str(said.get("output"))[-300:])
                yield Result(bool("error" in said or exited), list(said.values()), timestamp(record))
        if "functionResponse" not in str(record["content"][:1]):
            yield BREAK


def _usage(record: JsonObject) -> Usage | None:
    if not (used := record.get("tokens")):
        return None
    fresh, output = (
        used["input"] + used.get("tool", 0) - used["cached"],
        used["output"] + used.get("thoughts", 0),
    )
    return Usage(record["id"], timestamp(record), fresh, output, used["cached"])


def _subagents(config_dir: str, transcript: str, conversation: str, since: float) -> list[str]:
    return transcripts.written_since(f"{os.path.dirname(transcript)}/{conversation}", since)


PROGRAM = AgentProgram(
    name="gemini",
    executable="gemini",
    other_names="gemini-cli",
    package="gemini-cli",
    profile=Profile(
        shapes=("ruled", "box"),
        glyphs=">*",  # `*` is its prompt when it approves everything
        placeholder=r"Type your message( or @path/to/file)?",
        busy_text=r"esc to cancel",
        busy_status=rf"{SPINNER_ROW}| ?[^\s>✦].*\(esc to cancel, \d+[smh][\d sm]*\)",
        needs_paste=True,
    ),
    resume=RESUME,
    records_prompts=False,
    answers=AnswerRules("gemini", escapes=1),
    command_line=CommandLine(
        helper_commands=(
            "mcp",
            "extensions",
            "extension",
            "skills",
            "skill",
            "hooks",
            "hook",
            "gemma",
            "models",
        ),
        helper_flags=("--acp", "--experimental-acp", "--version", "--help"),
        run_flags=("-p", "--prompt"),
        value_flags=RESUME.syntax.value_flags,
        resume_words=("--resume", "-r", "--session-id"),
    ),
    screen=ScreenRules(
        last_stop=_last_stop,
        limit_menu=_limit_menu,
        closes_limit_menu=r"(?m)\b(\d)\. Stop\W*$",
        dialogs={
            StateCause.QUESTION: r"Answer Questions|Enter a custom value",
            StateCause.PERMISSION: r"Allow execution of|Apply this change|\d\. Allow once|manually accept",
        },
        asking_title=r"✋ ",
        working_title=r"✦ ",
        marks=(TerminalMark.HIDDEN_CURSOR,),
    ),
    records=RecordRules(
        config_dir=_config_dir,
        read_transcript=_read_transcript,
        conversations=_conversations,
        is_prompt=lambda record: record.get("type") == "user",
        subagents="{folder}/{conversation}",
        steps=_steps,
    ),
    tokens=TokenRules(b'"tokens"', _usage, subagents=_subagents, has_cache_writes=False),
)
