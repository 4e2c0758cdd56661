"""Qwen Code's dialogs, the calls that wait in its transcript, and the answers that they got."""

import contextlib
import re

from fm_guardian.agents import transcripts
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.answering import gemini
from fm_guardian.agents.answering.menus import Menu, Subject, find_options
from fm_guardian.agents.answering.tool_calls import ALLOW, DENY, ToolCall, dialog_for
from fm_guardian.agents.dialogs import Dialog
from fm_guardian.agents.programs.qwen import parts_of
from fm_guardian.agents.request import Choice, Verdict
from fm_guardian.agents.transcripts import MALFORMED

_SUBJECTS = gemini.SUBJECTS | {"edit": Subject.EDIT, "ask_user_question": Subject.QUESTION}
_APPROVES_PLAN = "Yes, and manually approve edits"
_SIGNED_ROW = r"  ([^?>◆●✕\s])\ufe0e? (\S.*?)…?[ │█]*$"


def read_dialog(agent: Agent, rows: list[str]) -> Dialog | None:
    menu = read_menu(rows)
    if menu is None:
        return None
    calls: list[ToolCall] = []
    with contextlib.suppress(OSError, *MALFORMED):
        calls = _last_calls(agent)

    def seen(call: ToolCall) -> Choice | None:
        return gemini.seen_answer(agent, menu, read_menu, _SIGNED_ROW, is_alone=len(calls) == 1)

    return dialog_for(menu, calls, agent.cwd, _recorded_answer, seen)


def read_menu(screen: list[str]) -> Menu | None:
    """It has no frame. It begins at the call that `←` marks, unless that has scrolled out of sight."""
    foot = max((at for at, row in enumerate(screen) if re.match(r"  \S+ +Waiting for user", row)), default=0)
    rows = [re.sub(r" *[│█]$", "", row) for row in screen[:foot]]
    top = max((at for at, row in enumerate(rows) if re.match(r"  \? .*←$", row)), default=-1)
    end = next((at for at in range(top + 1, foot) if re.match(r" {0,2}\S", rows[at])), foot)
    first, options = find_options(rows[top + 1 : end], r"   ([›❯ ]) (\d)\. +(.*)")
    if not options or any(row.startswith("──") for row in screen[foot:]):
        return None
    title, above = rows[top].strip(" ←") if top >= 0 else "", rows[top + 1 : top + 1 + first]
    # A title may wrap, and the row that asks stands between the body and the options.
    *body, asks = [row for row in above[above.index("") if "" in above else 0 :] if row] or [""]
    menu = Menu(Subject.OTHER, range(max(top, 0), end), title, body, options, "Yes, allow once")
    if title.startswith("? AskUserQuestion"):
        return menu._replace(subject=Subject.QUESTION, body=[*body[1:], asks])  # without its header
    uncut = [row for row in body if not re.match(gemini.HIDDEN, row.strip())]
    if menu.digit_of("No, keep planning (esc)"):
        plan = [row for row in uncut if row.strip() != "o open full plan in editor"]
        return menu._replace(subject=Subject.PLAN, body=plan, allow_label=_APPROVES_PLAN)
    if not (menu.digit_of("No, suggest changes (esc)") or menu.digit_of("No")):
        return None
    if asks.startswith("   Allow execution of: ") or title.startswith("? Shell "):
        return menu._replace(subject=Subject.COMMAND)
    if edit := re.match(gemini.EDIT_TITLE, title):
        return menu._replace(subject=Subject.EDIT, body=uncut, path=re.sub(gemini.CUT_PATH, "", edit[1]))
    return menu


def _last_calls(agent: Agent) -> list[ToolCall]:
    """Their results are recorded together, once the last has ended."""
    calls: list[ToolCall] = []
    ended: set[str] = set()
    for record in transcripts.newest_first(agent.transcript):
        at = transcripts.timestamp(record)
        if record["type"] == "tool_result":
            ended.update(each["id"] for each in parts_of(record, "functionResponse"))
        elif record["type"] != "system":
            for call in parts_of(record, "functionCall") if at >= agent.started_at else ():
                id, name, given = call["id"], call["name"], call["args"]
                subject = _SUBJECTS.get(name, Subject.OTHER)
                calls.append(ToolCall(id, name, subject, given, at, agent.transcript, id not in ended))
            break
    return calls


def _recorded_answer(call: ToolCall) -> Choice | None:
    records = transcripts.newest_with(call.transcript, call.id)
    results = (each for each in records if each.get("toolCallResult", {}).get("callId") == call.id)
    record = next(results, None)
    if record is None or transcripts.timestamp(record) < call.recorded_at:
        return None
    result = record["toolCallResult"]
    if result["status"] == "cancelled" and result.get("executionStatus") != "cancelled":
        return DENY
    if call.subject is Subject.QUESTION:
        return Choice(Verdict.OPTION, result["resultDisplay"]["answers"][0]["answer"])
    return ALLOW
