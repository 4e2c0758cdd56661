"""Copilot CLI's dialogs, the requests that wait in its transcript, and the answers that they got."""

import os
import re

from fm_guardian.agents import transcripts
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.answering.menus import Menu, MenuOption, Subject, find_options
from fm_guardian.agents.answering.tool_calls import ALLOW, DENY, ToolCall, dialog_for, file_text
from fm_guardian.agents.dialogs import Dialog
from fm_guardian.agents.programs.copilot import waiting
from fm_guardian.agents.request import Choice, Verdict
from fm_guardian.agents.transcripts import JsonObject, timestamp

_APPROVE = (
    "Accept plan and continue in Interactive execution mode (Manual Approval for this session;"
    " future defaults unchanged)"
)
_NOT_ASKED = ("kind", "toolCallId", "accessKind", "canOfferSessionApproval", "_permissionRequestSessionId")


def read_dialog(agent: Agent, rows: list[str]) -> Dialog | None:
    menu = read_menu(rows)
    if menu is None:
        return None
    records = waiting(transcripts.newest_first(agent.transcript)) if agent.transcript else []
    started = {each["data"]["toolCallId"]: each["data"] for each in records if "toolName" in each["data"]}
    calls = (_call(each, started, agent) for each in records if timestamp(each) >= agent.started_at)
    dialog = dialog_for(menu, list(filter(None, calls)), agent.cwd, _recorded_answer, lambda call: None)
    if dialog and menu.subject is Subject.QUESTION:
        return dialog._replace(keys=dict.fromkeys(dialog.keys, "enter") | {DENY: "esc"})
    return dialog


def read_menu(screen: list[str]) -> Menu | None:
    foot = max((at for at, row in enumerate(screen) if row), default=0)
    top = max((at for at in range(foot) if screen[at].startswith(("╭", "─"))), default=-1)
    if screen[foot].startswith("─") and screen[top + 1] == " Copilot needs information.":
        return _question(screen, range(top + 1, foot))
    rows = [row[2:].removesuffix("│").rstrip() for row in screen[top + 1 : foot]]
    indented = [re.sub(r"^  (?!\d\. )", " " * 5, row) for row in rows]  # a label wraps under its digit
    first, options = find_options(indented, r"([❯ ]) (\d)\. +(.*)")
    if not (screen[foot].startswith("╰") and options):
        return None
    title, above = (rows[0], rows[2:first]) if top >= 0 else ("", rows[:first])
    menu = Menu(Subject.OTHER, range(top + 1, foot), title, above, options, "Yes", is_cut=top < 0)
    if title == "Plan Ready for Review":
        labels = (" ".join(" ".join(each.rows).split()).removesuffix(" (recommended)") for each in options)
        options = [each._replace(rows=[label]) for each, label in zip(options, labels, strict=True)]
        return menu._replace(subject=Subject.PLAN, options=options, allow_label=_APPROVE)
    asks_at = max((at for at, row in enumerate(above) if row.startswith("Do you want to ")), default=None)
    if asks_at is None:
        return None
    body, question = above[:asks_at], " ".join(above[asks_at:]).strip()
    if question == "Do you want to run this command?":
        boxed = [row[2:].removesuffix("│").rstrip() for row in body if row.startswith("│")]
        return menu._replace(subject=Subject.COMMAND, body=boxed)
    if edit := re.fullmatch(r"Do you want to (?:create|edit) (.*)\?", question):
        change = body[body.index("") :] if top >= 0 else body  # under the file's name and folder
        return menu._replace(subject=Subject.EDIT, body=change, path=edit[1])
    if title == "Allow path access":  # it opens on its second option, and has no text field
        menu = menu._replace(options=[each._replace(selected=each.digit == "1") for each in options])
    return menu


def _question(screen: list[str], place: range) -> Menu:
    """Its options have no keys of their own, so only the selected one can be chosen, by Enter."""
    rows = screen[place.start + 1 : place.stop]
    selected = [MenuOption("1", [row[3:]], True) for row in rows if row.startswith(" ❯ ")]
    body = rows[: rows.index("")] if "" in rows else rows
    return Menu(Subject.QUESTION, place, screen[place.start].strip(), body, selected[-1:])


def _call(record: JsonObject, started: dict[str, JsonObject], agent: Agent) -> ToolCall | None:
    data = record["data"]
    name, given, subject = data.get("toolName", ""), data.get("arguments", {}), Subject.OTHER
    if request := data.get("promptRequest"):
        tool = started.get(request.get("toolCallId"), {})
        name, given = tool.get("toolName", request["kind"]), tool.get("arguments", {})
        if request["kind"] == "commands":
            subject, given = Subject.COMMAND, given | {"command": request["fullCommandText"]}
        elif request["kind"] == "write" and len(request["fileEdits"]) == 1:
            change = {"content": request["newFileContents"]}
            if name == "edit":
                change = {"old_string": given["old_str"], "new_string": given["new_str"]}
            subject, given = Subject.EDIT, {"file_path": request["fileName"], **change}
        else:
            asked = {key: value for key, value in request.items() if key not in _NOT_ASKED}
            paths = {"paths": "\n".join(asked["paths"])} if "paths" in asked else {}
            given = asked | paths | {"call": [given]}
    elif name == "ask_user":
        fields = given["requestedSchema"]["properties"].values()
        subject, given = Subject.QUESTION, {"questions": [_asked(given["message"], each) for each in fields]}
    elif name == "exit_plan_mode":
        written = file_text(f"{os.path.dirname(agent.transcript)}/plan.md")
        subject, given = Subject.PLAN, {"plan": f"{given['summary']}\n\n{written}".strip()}
    else:
        return None
    known_by = data.get("requestId") or data["toolCallId"]
    return ToolCall(known_by, name, subject, given, timestamp(record), agent.transcript, waits=True)


def _asked(message: str, field: JsonObject) -> JsonObject:
    values = field.get("enum", ())
    labels = dict(zip(values, field.get("enumNames") or values, strict=False))
    labels |= {each["const"]: each["title"] for each in field.get("oneOf", ())}
    question = "\n".join(filter(None, (message, field.get("title"), field.get("description"))))
    options = [{"label": label, "value": value} for value, label in labels.items()]
    return {"question": question, "options": options}


def _recorded_answer(call: ToolCall) -> Choice | None:
    for record in transcripts.newest_with(call.transcript, call.id):
        data = record["data"]
        if record["type"] == "permission.completed":
            return ALLOW if data["result"]["kind"].startswith("approved") else DENY
        if record["type"] == "tool.execution_complete":
            if call.subject is Subject.PLAN:
                return ALLOW if data["success"] else DENY
            _, answered, value = data.get("result", {}).get("content", "").partition("User responded: ")
            if not answered:
                return DENY
            labels = {each["value"]: each["label"] for each in call.arguments["questions"][0]["options"]}
            return Choice(Verdict.OPTION, labels.get(value, value))
        if record["type"] in ("permission.requested", "tool.execution_start"):
            break
    return None
