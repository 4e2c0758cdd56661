"""Gemini CLI's dialogs, the calls that wait in its transcripts, and the answers that they got."""

import collections
import contextlib
import json
import os
import re
from collections.abc import Callable

from fm_guardian.agents import transcripts
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.answering.menus import Menu, Subject, find_options, squeezed
from fm_guardian.agents.answering.tool_calls import ALLOW, DENY, ToolCall, dialog_for, file_text
from fm_guardian.agents.dialogs import Dialog, rows_now
from fm_guardian.agents.own_records import subagents_folder
from fm_guardian.agents.request import Choice, Verdict
from fm_guardian.agents.transcripts import MALFORMED

SUBJECTS = {
    "run_shell_command": Subject.COMMAND,
    "replace": Subject.EDIT,
    "write_file": Subject.EDIT,
    "ask_user": Subject.QUESTION,
    "exit_plan_mode": Subject.PLAN,
}
_WAITING = ("scheduled", "awaiting_approval")
HIDDEN = r"\.\.\. .*hidden.* \.\.\.$"
EDIT_TITLE = r"\? (?:WriteFile +Writing to|Edit) +(.*?)(: .*)?$"
CUT_PATH = r"^(.*\.\.\.|(\.\./)+)"
_SIGNED_ROW = r"│ ([-o⊷⊶✓])  (\S.*?)…? *│$"
_POSITION = r" +(\d+) of (\d+)$"
_ROWS_BELOW = 3  # that may follow a dialog. A box with more under it is history
_YES_NO = {"options": [{"label": "Yes"}, {"label": "No"}]}


def read_dialog(agent: Agent, rows: list[str]) -> Dialog | None:
    menu = read_menu(rows)
    if menu is None:
        return None
    calls: list[ToolCall] = []
    if agent.transcript:
        subagents = transcripts.written_since(subagents_folder(agent), agent.started_at)
        for path in [agent.transcript, *sorted(subagents)]:
            with contextlib.suppress(OSError, *MALFORMED):
                reply = _last_calls(path, agent)
                calls += reply if path == agent.transcript or any(call.waits for call in reply) else []
    in_reply = collections.Counter(call.transcript for call in calls)

    def seen(call: ToolCall) -> Choice | None:
        return seen_answer(agent, menu, read_menu, _SIGNED_ROW, is_alone=in_reply[call.transcript] == 1)

    # The calls of one reply stay `scheduled` until the last has ended, so only the screen tells which is up.
    position = re.search(_POSITION, menu.title)
    if position and int(position[2]) == len(calls) and len(in_reply) == 1:
        calls = calls[int(position[1]) - 1 :][:1]
    return dialog_for(menu, calls, agent.cwd, _recorded_answer, seen)


def read_menu(screen: list[str]) -> Menu | None:
    foot = max((at for at, row in enumerate(screen) if row.startswith("╰")), default=0)
    top = max((at for at in range(foot) if screen[at].startswith("╭")), default=-1)
    rows = [row[2:].removesuffix("│").rstrip() for row in screen[top + 1 : foot]]
    first, options = find_options(rows, r"([● ]) (\d)\. +(.*)")
    if not rows or sum(map(bool, screen[foot + 1 :])) > _ROWS_BELOW:
        return None
    title, above = rows[0] if top >= 0 else "", rows[top >= 0 : first]
    body = [row for row in above if not re.match(HIDDEN, row)]
    menu = Menu(Subject.OTHER, range(top + 1, foot), title, body, options, "Allow once")
    if title == "Answer Questions":
        return menu._replace(subject=Subject.QUESTION)
    if title == "Ready to start implementation?":
        return menu._replace(subject=Subject.PLAN, allow_label="Yes, manually accept edits")
    if not menu.digit_of("No, suggest changes (esc)"):
        return None
    boxed = [row[2:].removesuffix("│").rstrip() for row in above if row.startswith("│")]
    is_cut = bool(boxed) and re.match(HIDDEN, boxed[0]) is not None
    if title.startswith("? Shell ") or (top < 0 and "Allow execution of [Shell]?" in above):
        return menu._replace(subject=Subject.COMMAND, body=boxed[is_cut:], is_cut=is_cut)
    if edit := re.match(EDIT_TITLE, re.sub(_POSITION, "", title)):
        path = re.sub(CUT_PATH, "", edit[1])
        return menu._replace(subject=Subject.EDIT, body=boxed[is_cut:], is_cut=is_cut, path=path)
    return menu


def _last_calls(path: str, agent: Agent) -> list[ToolCall]:
    records = transcripts.newest_first(path)
    reply = next((record for record in records if record.get("type") in ("user", "gemini")), {})
    calls, at = [], transcripts.timestamp(reply)
    for call in reply.get("toolCalls", ()) if at >= agent.started_at else ():
        subject, given = SUBJECTS.get(call["name"], Subject.OTHER), call["args"]
        if subject is Subject.PLAN:
            project = os.path.dirname(os.path.dirname(agent.transcript))
            name = os.path.basename(given["plan_filename"])
            given = {"plan": file_text(f"{project}/{agent.conversation}/plans/{name}")}
        elif subject is Subject.QUESTION:
            asked = [each | _YES_NO if each.get("type") == "yesno" else each for each in given["questions"]]
            given = {"questions": asked}
        calls.append(ToolCall(call["id"], call["name"], subject, given, at, path, call["status"] in _WAITING))
    return calls


def _recorded_answer(call: ToolCall) -> Choice | None:
    records = transcripts.newest_with(call.transcript, call.id)
    states = (each for record in records for each in record.get("toolCalls", ()) if each["id"] == call.id)
    state = next(states, None)
    if state is None or state["status"] in _WAITING:
        return None
    if state["status"] == "cancelled":
        return DENY
    output = state["result"][0]["functionResponse"]["response"].get("output", "")
    if call.subject is Subject.QUESTION:
        return Choice(Verdict.OPTION, json.loads(output)["answers"].get("0", ""))
    return DENY if call.subject is Subject.PLAN and not output.startswith("Plan approved") else ALLOW


def seen_answer(
    agent: Agent, menu: Menu, read: Callable[[list[str]], Menu | None], signed_row: str, *, is_alone: bool
) -> Choice | None:
    """From the screen, since nothing is recorded until a reply's calls have all ended.

    Of several calls, each has a sign on its row. The refusal of one that is alone is recorded at once.
    """
    rows = rows_now(agent)
    if (now := read(rows)) and (now.title, now.body) == (menu.title, menu.body):
        return None
    if is_alone:
        return None if now or menu.subject in (Subject.QUESTION, Subject.PLAN) else ALLOW
    name = squeezed(re.sub(f"{_POSITION}|…", "", menu.title.removeprefix("? ")))
    for row in reversed(rows):
        found = re.match(signed_row, row)
        if found and name.startswith(squeezed(found[2])):
            return DENY if found[1] == "-" else ALLOW
    return None
