"""Claude Code's dialogs, the calls that wait in its transcripts, and the answers that those record."""

import contextlib
import glob
import os
import re
import time
from collections.abc import Iterator
from functools import partial

from fm_guardian.agents import transcripts
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.answering.menus import Menu, Subject, find_options
from fm_guardian.agents.answering.tool_calls import ALLOW, DENY, ToolCall, dialog_for, file_text
from fm_guardian.agents.dialogs import Dialog, rows_now
from fm_guardian.agents.request import Choice, DialogKind, Verdict
from fm_guardian.agents.transcripts import MALFORMED, JsonObject

_SUBJECTS = {
    "Bash": Subject.COMMAND,
    "Edit": Subject.EDIT,
    "Write": Subject.EDIT,
    "AskUserQuestion": Subject.QUESTION,
    "ExitPlanMode": Subject.PLAN,
}
# A command's rows are indented, so only Claude's own rules start at the edge.
_TOP, _DASHES = ("──", "▔▔"), "╌╌"
_EDIT_PROMPT = r"Do you want to (?:make this edit to|create|overwrite) (.*)\?$"
_APPROVES_PLAN = "Yes, manually approve edits"
_DEAF_FOR = 0.4  # seconds; it ignores keys for about half of that after it opens a dialog
_DRAWN_WITHIN = 2  # seconds after the record that leads to it


def read_dialog(agent: Agent, rows: list[str]) -> Dialog | None:
    menu = read_menu(rows)
    if menu is None:
        return None
    subagents = f"{glob.escape(agent.transcript.removesuffix('.jsonl'))}/subagents/**/*.jsonl"
    calls: list[ToolCall] = []
    paths = [agent.transcript, *sorted(glob.glob(subagents, recursive=True))] if agent.transcript else []
    for path in paths:
        with contextlib.suppress(OSError, *MALFORMED):
            calls += _last_calls(path, agent)
    written = (os.path.getmtime(path) for path in (agent.pid_file, *paths) if os.path.exists(path))
    is_new = time.time() - max(written, default=0) < _DRAWN_WITHIN
    dialog = dialog_for(menu, calls, agent.cwd, _recorded_answer, partial(_seen_answer, agent, menu))
    return dialog and dialog._replace(deaf_for=_DEAF_FOR if is_new else 0)


def read_menu(screen: list[str]) -> Menu | None:
    rules = [at for at, row in enumerate(screen) if row.startswith(_TOP)]
    # With a draft, the composer stays under the dialog. Its first row starts at the edge.
    composer = next((at for at in reversed(rules[:-1]) if screen[at + 1][:1] in ("❯", ">", "!")), None)
    top = max((at for at in rules if composer is None or at < composer), default=-1)
    rows = screen[top + 1 : composer]
    menu = _plan(rows) or _question(rows) or _permission(rows)
    if menu is None or not menu.options:
        return None
    return menu._replace(rows=range(len(screen))[top + 1 : composer], has_draft=composer is not None)


def _permission(rows: list[str]) -> Menu | None:
    first, options = find_options(rows, r" ([❯ ]) (\d)\. (.*)")
    dashes = [at for at, row in enumerate(rows[:first]) if row.startswith(_DASHES)]
    prompt = " ".join(row.strip() for row in rows[dashes[-1] + 1 if dashes else 0 : first])
    if "Do you want to " not in prompt or not (dashes or "to amend" in " ".join(rows[first:]).lower()):
        return None
    is_cut = len(dashes) == 1
    head = rows[: dashes[0]] if len(dashes) > 1 else []
    body = rows[dashes[-2] + 1 if len(dashes) > 1 else 0 : dashes[-1] if dashes else first]
    menu = Menu(Subject.OTHER, range(0), " ".join(" ".join(head).split()), body, options, "Yes", is_cut)
    if edit := re.search(_EDIT_PROMPT, prompt):
        path = "".join(row.strip() for row in head[1:]) or edit[1]
        return menu._replace(subject=Subject.EDIT, path=re.sub(r"^(~|\.\.)(/\.\.)*/", "", path))
    has_gutter = len(body) > 1 and all(row.startswith(" │") for row in body)
    if menu.title.startswith("Bash command") or (len(head) < 2 and has_gutter):
        command = [row[3 if has_gutter else 1 :] for row in body]
        is_withheld = "".join(body).startswith(" (value cannot be shown in full")  # it is some KB long
        return menu._replace(subject=Subject.COMMAND, body=[] if is_withheld else command)
    return menu


def _question(rows: list[str]) -> Menu | None:
    first, options = find_options(rows, r"  ([❯ ]) (\d)\. (.*)")
    is_headed = bool(rows) and re.match(r"  Ask\b", rows[0]) is not None
    if not (is_headed or any(option.rows[0].endswith("Type something else") for option in options)):
        return None
    body = [row.strip() for row in rows[is_headed:first]]
    return Menu(Subject.QUESTION, range(0), rows[0].strip() if is_headed else "", body, options)


def _plan(rows: list[str]) -> Menu | None:
    first, options = find_options(rows, r"   ([❯ ]) (\d)\. (.*)")
    if not (rows and rows[0] == "   Ready to code?" and "Would you like to proceed?" in rows[first - 1]):
        return None
    body = [row.strip() for row in rows[1 : first - 1] if not row.startswith(("  ╌", "  ─"))]
    return Menu(Subject.PLAN, range(0), rows[0].strip(), body, options, _APPROVES_PLAN)


def _last_calls(path: str, agent: Agent) -> list[ToolCall]:
    calls: list[ToolCall] = []
    settled: set[str] = set()
    reply, cwd = None, ""
    for record in transcripts.newest_first(path):
        cwd = cwd or record.get("cwd", "")
        settled.update(call_id for call_id, _ in _answers_in(record))
        if record.get("type") != "assistant":
            continue
        message, at = record["message"], transcripts.timestamp(record)
        uses = [block for block in message["content"] if block["type"] == "tool_use"]
        if at < agent.started_at or (message.get("id") != reply if calls else not uses):
            break
        reply = message.get("id")
        for use in reversed(uses):
            subject, given = _SUBJECTS.get(use["name"], Subject.OTHER), use["input"]
            if subject is Subject.PLAN:  # its file can be edited while the dialog waits
                given = {"plan": file_text(given.get("planFilePath", "")) or given.get("plan", "")}
            elif subject is Subject.COMMAND and cwd != agent.cwd:
                given = given | {"dir_path": cwd}
            calls.append(ToolCall(use["id"], use["name"], subject, given, at, path, waits=True))
    return [call._replace(waits=call.id not in settled) for call in reversed(calls)]


def _recorded_answer(call: ToolCall) -> Choice | None:
    for record in transcripts.newest_first(call.transcript):
        given = dict(_answers_in(record)).get(call.id)
        if given and not (call.subject is Subject.QUESTION and given == ALLOW):
            return given
        if record.get("type") == "assistant" and transcripts.timestamp(record) < call.recorded_at:
            break
    return None


def _seen_answer(agent: Agent, menu: Menu, call: ToolCall) -> Choice | None:
    """The start of a subagent's call is not recorded. Its refusal is, at once, in the main transcript."""
    if call.transcript == agent.transcript or menu.kind is not DialogKind.PERMISSION:
        return None
    if (now := read_menu(rows_now(agent))) and now.body == menu.body:
        return None
    return _recorded_answer(call._replace(transcript=agent.transcript)) or ALLOW


def _answers_in(record: JsonObject) -> Iterator[tuple[str, Choice]]:
    """Each call that the record shows as begun or ended, and what that says of its answer."""
    if record.get("type") == "call-started":
        yield record["toolUseId"], ALLOW
    if record.get("type") == "declined-call":
        yield record["call"]["id"], DENY
    if record.get("type") != "user" or isinstance(content := record["message"]["content"], str):
        return
    given, result = DENY if record.get("toolDenialKind") else ALLOW, record.get("toolUseResult")
    if isinstance(result, dict) and result.get("answers"):
        given = Choice(Verdict.OPTION, next(iter(result["answers"].values())))
    yield from ((block["tool_use_id"], given) for block in content if block["type"] == "tool_result")
