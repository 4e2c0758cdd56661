"""Claude Code."""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Mapping

from fm_guardian.agents import transcripts
from fm_guardian.agents.loops import BREAK, Call, Result, Step
from fm_guardian.agents.messages import MessageTime, failure, finished_turn, quoted, reset_time
from fm_guardian.agents.program import (
    AgentProgram,
    AnswerRules,
    CommandLine,
    JobRules,
    PidFile,
    RecordRules,
    RunRecord,
    RunRules,
    ScreenRules,
    SupervisionModel,
    TokenRules,
)
from fm_guardian.agents.resuming.claude import RESUME
from fm_guardian.agents.screen_view import ScreenDialog, ScreenEntry, ScreenView
from fm_guardian.agents.states import AgentState, AgentStatus, StateCause, TerminalMark
from fm_guardian.agents.transcripts import JsonObject, UnknownRecordError, Usage, call_words, epoch, timestamp
from fm_guardian.host import files
from fm_guardian.panes.profiles import INTERRUPT_HINT, Profile
from fm_guardian.panes.screen import grey_level

_ENTRY = r"  ⎿ +|[^\w\s─▔] +"
_STOP_MESSAGE = (
    r"You['’]ve (hit|reached) your |API Error|Please run /login|Credit balance|Context limit reached"
    r"|Prompt is too long|Invalid API key|Not logged in|OAuth token|Request timed out"
    r"|(Claude )?[Uu]sage limit reached|[\w-]+ limit reached|(You['’]re|Your org(anization)? is) out of "
)
_LIMIT_NOTICE = r"Usage limit reached|Automatic continue cancelled"
_WAITS_FOR_AGENTS = r"Waiting for \d+ (background agent|dynamic workflow)"
_FAILED_HINT = r"Send a message to try|Once fixed, send a"
_WAITING_FOR = {"permission prompt": StateCause.PERMISSION, "input needed": StateCause.QUESTION}
_ERRORS = {"authentication_failed": StateCause.LOGIN, "billing_error": StateCause.CREDIT}
_LOCAL_COMMAND = ("<command-name>", "<command-message>", "<local-command-", "<bash-input>", "<bash-stdout>")


def _last_stop(view: ScreenView) -> AgentStatus | None:
    """The newest entry, if it is a stop or a wait. When that is out of sight, the footer or hint tells."""
    stop = _stop_above(view, view.composer.start)
    if stop and stop.cause is StateCause.CREDIT:  # its footer calls that a usage limit too
        return stop
    if footer := re.match(r"[─ ]*⚠ Usage limit reached.*", view.footer):
        limit = stop if stop and stop.state is AgentState.LIMITED else failure(footer[0], view.shown)
        armed = re.search(r"Continuing (automatically|shortly)", footer[0]) is not None
        return limit._replace(waits_itself=armed, until=limit.until or reset_time(footer[0], view.shown))
    if stop is None and re.match(_FAILED_HINT, view.hint):
        return AgentStatus(AgentState.ERROR, StateCause.OTHER)
    return stop


def _stop_above(view: ScreenView, row: int) -> AgentStatus | None:
    limit_notice = None
    for entry in view.entries(_ENTRY, row):
        head = _head_of(view, entry)
        if re.match(r"[❯>] /", head):  # a slash command and its output start no turn
            continue
        if entry.marker == "∷" and re.match(_LIMIT_NOTICE, entry.text):
            until = reset_time(entry.text, view.shown)
            limit_notice = limit_notice or AgentStatus(
                AgentState.LIMITED, until=until, quote=quoted(entry.text)
            )
        elif re.match(_STOP_MESSAGE, entry.text) and _is_own_message(view, entry, head):
            stop = failure(entry.text, view.shown)
            explains = stop.state is AgentState.LIMITED or stop.cause is StateCause.CREDIT
            return stop if limit_notice is None or explains else limit_notice
        elif entry.marker == "✻" and re.match(_WAITS_FOR_AGENTS, entry.text):
            return limit_notice or AgentStatus(AgentState.WORKING)
        elif entry.marker != "∷" or entry.text.startswith("Usage limit reset"):
            break
    return limit_notice


def _head_of(view: ScreenView, entry: ScreenEntry) -> str:
    """The first row of the paragraph that holds the entry."""
    rows, row = view.screen.rows, entry.row
    while row and rows[row].startswith(" ") and rows[row - 1]:
        row -= 1
    return rows[row]


def _is_own_message(view: ScreenView, entry: ScreenEntry, head: str) -> bool:
    """Whether Claude itself says this. A tool's output has the same `⎿`, and a prompt can quote one."""
    if entry.marker != "⎿":
        return entry.marker == "∷"
    style = view.screen.style_at(entry.row, entry.column)
    if style.background:  # the band of a prompt
        return False
    if head.startswith(("❯", ">", "∷")):
        return True
    coloured = bool(style.colour) and grey_level(style.colour) is None
    first_under_call = head.startswith(("●", "⏺", "!")) and not _follows_output(view, entry)
    return coloured and not first_under_call


def _follows_output(view: ScreenView, entry: ScreenEntry) -> bool:
    earlier = next(view.entries(_ENTRY, entry.row), None)
    return earlier is not None and earlier.marker == "⎿"


def _limit_menu(view: ScreenView, dialog: ScreenDialog) -> AgentStatus | None:
    if not re.search(r"\d\. Stop and wait for limit to reset", dialog.text):
        return None
    stop = _stop_above(view, max(dialog.top - 1, 0))
    if stop and stop.state is AgentState.LIMITED and stop.until:
        return stop
    return AgentStatus(AgentState.LIMITED, until=reset_time(dialog.text, view.shown))


def _config_dir(environ: Mapping[str, str]) -> str:
    return environ.get("CLAUDE_CONFIG_DIR") or f"{environ['HOME']}/.claude"


def _transcripts(config_dir: str, cwd: str) -> str:
    return f"{config_dir}/projects/{re.sub(r'[^A-Za-z0-9]', '-', cwd)}"


def _transcript_of(config_dir: str, cwd: str, conversation: str) -> str:
    """It is elsewhere when the folder's name was too long, or the conversation was begun in another."""
    usual = f"{_transcripts(config_dir, cwd)}/{conversation}.jsonl"
    if os.path.exists(usual):
        return usual
    return next(glob.iglob(f"{glob.escape(config_dir)}/projects/*/{conversation}.jsonl"), usual)


def _read_pid_file(record: JsonObject) -> PidFile:
    since = epoch(record.get("statusUpdatedAt"), 1000) or 0
    status = None
    match record.get("status"):
        case "busy":
            status = AgentStatus(AgentState.WORKING, since=since, key=str(since))
        case "waiting":
            cause = _WAITING_FOR.get(record.get("waitingFor", ""), StateCause.OTHER)
            status = AgentStatus(AgentState.ASKING, cause, since=since, key=str(since), menu_open=True)
        case "idle":
            status = AgentStatus(AgentState.IDLE, since=since)
    job = str(record.get("jobId")) if record.get("kind") == "bg" else ""
    job = job if re.fullmatch(r"\w[\w-]{0,63}", job) else ""
    return PidFile(int(record["procStart"]), record["sessionId"], str(record["cwd"]), status, job)


def _read_run(path: str) -> RunRecord | None:
    """A record has the folder that its tools are in, so the one that it started in is sought above that."""
    messages = (each for each in transcripts.newest_first(path) if each.get("type") in ("user", "assistant"))
    last = next((each for each in messages if not each.get("isSidechain")), {})
    if not str(last.get("entrypoint")).startswith("sdk"):
        return None
    cwd = folder = os.path.normpath(last["cwd"])
    while folder.strip("/") and not os.path.dirname(path).endswith(_transcripts("", folder)):
        folder = os.path.dirname(folder)
    is_interrupted = last["type"] == "user" and "[Request interrupted by user" in str(last["message"])
    return RunRecord(folder if folder.strip("/") else cwd, is_interrupted)


def _job_needs(config_dir: str, job: str) -> str | None:
    """Its `state` stays `working` at a prompt, so only its `tempo` counts."""
    state = transcripts.parse(files.read_bytes(f"{config_dir}/jobs/{job}/state.json") or b"{}")
    return str(state.get("needs") or "") if state.get("tempo") == "blocked" else None


def _attach_job(config_dir: str, job: str) -> str:
    is_usual = config_dir == os.path.expanduser("~/.claude")
    return ("" if is_usual else f"CLAUDE_CONFIG_DIR={shlex.quote(config_dir)} ") + f"claude attach {job}"


def _read_transcript(records: Iterator[JsonObject], zone: str) -> AgentStatus | None:
    armed, familiar, empty, awaits_agents = None, False, True, None
    for record in records:
        familiar, empty = familiar or "sessionId" in record, False
        kind = record.get("type")
        if record.get("isSidechain"):  # a sub-agent's
            continue
        if kind == "system" and armed is None and re.match(_LIMIT_NOTICE, str(record.get("content"))):
            armed = "continue automatically" in record["content"]
        if record.get("subtype") == "turn_duration" and awaits_agents is None:
            awaits_agents = bool(record.get("pendingBackgroundAgentCount"))
        if kind in ("user", "assistant") and (status := _read_message(record, zone)):
            if awaits_agents and status.state is AgentState.IDLE and kind == "assistant":
                status = AgentStatus(AgentState.WORKING, remark="it waits for its background agents")
            waits = bool(armed) and status.state is AgentState.LIMITED
            return status._replace(since=timestamp(record), waits_itself=waits)
    if not (familiar or empty):
        raise UnknownRecordError("it holds no record that we know")
    return None


def _read_message(record: JsonObject, zone: str) -> AgentStatus | None:
    content, key = record["message"]["content"], str(record.get("uuid"))
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    text = " ".join(block["text"] for block in blocks if block["type"] == "text")
    if record["type"] == "user":
        if text.startswith(_LOCAL_COMMAND) or record.get("isCompactSummary"):
            return None
        interrupted = text.startswith("[Request interrupted by user")
        return AgentStatus(AgentState.IDLE, key=key) if interrupted else AgentStatus(AgentState.WORKING)
    if record.get("isApiErrorMessage"):
        return _read_failure(record, failure(text, MessageTime(timestamp(record), zone)))._replace(key=key)
    if call := next((block for block in blocks if block["type"] == "tool_use"), None):
        words = quoted(call_words(call["name"], call.get("input")))
        return AgentStatus(AgentState.WORKING, quote=words, tool_pending=True)
    if record["message"].get("stop_reason") in (None, "tool_use"):
        return AgentStatus(AgentState.WORKING)
    return finished_turn(text)._replace(key=key)


def _read_failure(record: JsonObject, by_words: AgentStatus) -> AgentStatus:
    """The record's own fields come before its words. Spent credit has the fields of a limit."""
    if by_words.cause is StateCause.CREDIT:
        return by_words
    resets_at = epoch((record.get("quotaLimits") or {}).get("resetsAt"))
    if record.get("apiError") == "usage_limit_reached" or (resets_at and record.get("error") == "rate_limit"):
        return AgentStatus(AgentState.LIMITED, until=resets_at or by_words.until, quote=by_words.quote)
    cause = _ERRORS.get(record.get("error", ""))
    if by_words.cause is StateCause.OTHER:
        vague = {"rate_limit": StateCause.RATE_LIMIT, "server_error": StateCause.OVERLOADED}
        cause = cause or vague.get(record.get("error", ""))
    return AgentStatus(AgentState.ERROR, cause, quote=by_words.quote) if cause else by_words


def _steps(record: JsonObject) -> Iterator[Step]:
    is_aside = record.get("isSidechain") or record.get("isMeta") or record.get("isCompactSummary")
    if is_aside or record.get("type") not in ("user", "assistant"):
        return
    message = record["message"]
    blocks = [] if isinstance(message["content"], str) else message["content"]
    for block in blocks:
        if block["type"] == "tool_use":
            yield Call(block["name"], block.get("input"))
        elif block["type"] == "tool_result":
            yield Result(bool(block.get("is_error")), block.get("content"), timestamp(record))
    is_prompt = record["type"] == "user" and all(block["type"] != "tool_result" for block in blocks)
    if is_prompt or message.get("stop_reason") in ("end_turn", "stop_sequence"):
        yield BREAK


def _usage(record: JsonObject) -> Usage | None:
    """Each block of a reply is a record, with the usage of the whole reply so far."""
    if record["type"] != "assistant":
        return None
    message = record["message"]
    kinds = ("input", "output", "cache_read_input", "cache_creation_input")
    return Usage(
        message["id"], timestamp(record), *(message["usage"].get(f"{each}_tokens") or 0 for each in kinds)
    )


def _subagents(config_dir: str, transcript: str, conversation: str, since: float) -> list[str]:
    return glob.glob(f"{glob.escape(transcript.removesuffix('.jsonl'))}/subagents/**/*.jsonl", recursive=True)


PROGRAM = AgentProgram(
    name="claude",
    executable="claude",
    other_names="claude-code",
    package="claude-code",
    marks=(b"/$bunfs/root/claude-code", b"/$bunfs/root/anthropicSans"),
    tool_names=("rg", "ugrep", "bfs"),
    supervision=SupervisionModel.AUTOARM,
    strips_mark=True,
    profile=Profile(
        shapes=("ruled", "box", "bare"),
        glyphs="❯>",
        placeholder=r'Try "[^"]*"|Press up to edit queued messages',
        busy_text=r"esc to interrupt|…\s+\(\d+[smh]",
        busy_footer=INTERRUPT_HINT,
        busy_status=r"[·✢✳✶✻✽*] (\w[^…]{0,120}…( +\(| *$)|.*(retrying in \d|esc to interrupt\)))",
        busy_last_entry=r"● (\w[^…]{0,120}…( +\(.*)? *$|.* · retrying in \d)",  # with prefersReducedMotion
        elsewhere=r"^❯ (describe a task for a new session|Message @\S+…$)",
        mode_row=r"^  (-- [A-Z]+ --|⏵⏵ |⏸ |\? for shortcuts)",
    ),
    resume=RESUME,
    answers=AnswerRules("claude", escapes=1),
    command_line=CommandLine(
        helper_commands=(
            *("agents", "attach", "logs", "respawn", "rm", "stop", "kill", "daemon", "bg-spare", "gateway"),
            *("mcp", "doctor", "update", "upgrade", "install", "plugin", "plugins", "auth", "setup-token"),
            *("accept-program", "auto-mode", "import", "purge", "ultrareview", "remote-control"),
        ),
        helper_flags=(
            *("--agent-id", "--sdk-url", "--chrome-native-host", "--bg-spare", "--bg-pty-host"),
            *("--version", "--help"),
        ),
        run_flags=("-p", "--print"),
        value_flags=RESUME.syntax.value_flags,
        resume_words=("--resume", "-r", "--session-id"),
        fork_flags=("--fork-session", "--teleport"),
    ),
    screen=ScreenRules(
        last_stop=_last_stop,
        limit_menu=_limit_menu,
        closes_limit_menu=r"\b([Ee]sc) to cancel",
        dialogs={
            StateCause.QUESTION: r"\d\. Type something|Submit answers",
            StateCause.STARTUP: r"trust this folder|Do you trust|use this API key",
            StateCause.PERMISSION: r"Do you want to |Would you like to proceed",
        },
        own_title=r"^[✳\u2800-\u28ff] ",
        marks=tuple(TerminalMark),
    ),
    records=RecordRules(
        config_dir=_config_dir,
        read_transcript=_read_transcript,
        transcript_of=_transcript_of,
        pid_files="sessions",
        read_pid_file=_read_pid_file,
        transcripts=_transcripts,
        steps=_steps,
    ),
    runs=RunRules("projects", 1, _read_run, JobRules(_job_needs, _attach_job)),
    tokens=TokenRules(b'"usage"', _usage, subagents=_subagents),
)
