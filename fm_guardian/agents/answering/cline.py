"""Cline's dialogs, the calls of its last reply, and the answers that they got."""

import itertools
import re

from fm_guardian.agents.agent import Agent
from fm_guardian.agents.answering.menus import Menu, MenuOption, Subject, squeezed
from fm_guardian.agents.answering.tool_calls import ALLOW, DENY, ToolCall, dialog_for
from fm_guardian.agents.dialogs import Dialog
from fm_guardian.agents.programs.cline import blocks, load
from fm_guardian.agents.request import Choice, Verdict
from fm_guardian.agents.transcripts import JsonObject

_TITLES = (" Cline needs permission", " Cline is asking a question")
_SUBJECTS = {"run_commands": Subject.COMMAND, "editor": Subject.EDIT}
_OWN_ANSWER = "Type a response..."
_MOST_DIGITS = 9
_LATEST = 10  # messages that may follow a call before its answer is looked for
_WIDEST_MARGIN = 24  # columns that a row which is cut at a word may leave empty


def read_dialog(agent: Agent, rows: list[str]) -> Dialog | None:
    menu = read_menu(rows)
    if menu is None:
        return None
    reply = next(itertools.islice(load(agent.transcript), 1, None), {}) if agent.transcript else {}
    at = reply.get("ts", 0) / 1000
    calls = [_call(each, at, agent) for each in blocks(reply, "tool_use") if at >= agent.started_at]
    if menu.subject is Subject.QUESTION and menu.options:
        menu = _numbered(menu, calls)
    elif menu.subject is Subject.COMMAND and len(menu.body) == 1:
        # It shows one row of a long command.
        whole = [call.arguments["command"] for call in calls if call.subject is Subject.COMMAND]
        whole = [each for each in whole if " ".join(each.split()).startswith(menu.body[0])]
        if len(menu.body[0]) >= max(map(len, rows)) - _WIDEST_MARGIN:
            if len(whole) == 1:
                menu = menu._replace(body=whole)
            elif whole:  # the row is the start of several, so none may be taken for it
                calls = []
    elif menu.subject is Subject.OTHER:  # it names the tool, and shows only the start of its arguments
        calls = [call for call in calls if call.name == menu.title]

    def runs(call: ToolCall) -> Choice | None:
        """A result is written when all calls of the reply have ended. A refusal ends its call at once."""
        is_alone = len(blocks(reply, "tool_use")) == 1 and call.subject is not Subject.QUESTION
        return ALLOW if is_alone and next(load(agent.transcript))["status"] == "running" else None

    dialog = dialog_for(menu, calls, agent.cwd, _recorded_answer, runs)
    if dialog and ALLOW in dialog.keys:
        return dialog._replace(keys={ALLOW: "y", DENY: "esc"})
    return dialog


def read_menu(screen: list[str]) -> Menu | None:
    top = max((at for at, row in enumerate(screen) if row in _TITLES), default=None)
    if top is None or any(row.startswith(("─", "❯")) for row in screen[top:]):
        return None
    ends = (at for at, row in enumerate(screen) if re.search(rf"\[n\] Deny$|{_OWN_ANSWER}$", row))
    end = max(ends, default=top)
    place, title = range(top, max(end, top) + 1), screen[top].strip()
    rows = [row for row in screen[top + 1 : end] if row]
    if title == "Cline is asking a question":
        body = list(itertools.takewhile(lambda row: not row.startswith("  "), rows))
        options = [MenuOption("", [row[4:]], row.startswith("  > ")) for row in rows[len(body) :]]
        return Menu(Subject.QUESTION, place, title, body, options)
    if rows[:1] != [" Approve tool call?"] or len(rows) < 2:
        return None
    name, body = rows[1].strip(), [row.strip() for row in rows[2:]]
    menu = Menu(Subject.OTHER, place, name, body, [MenuOption("1", ["Approve"], True)], "Approve")
    match _SUBJECTS.get(name):
        case Subject.COMMAND:
            return menu._replace(subject=Subject.COMMAND, body=[row.removeprefix("$ ") for row in body])
        case Subject.EDIT:  # it shows the file, and not the change
            return menu._replace(subject=Subject.EDIT, body=[], path="".join(body).removeprefix("..."))
    return menu


def _numbered(menu: Menu, calls: list[ToolCall]) -> Menu:
    """An option's key is its place in the list. Only the records tell where one that wraps ends."""
    shown = squeezed("".join(menu.labels))
    for call in (each for each in calls if each.subject is Subject.QUESTION):
        labels = [each["label"] for each in call.arguments["questions"][0]["options"]]
        if squeezed("".join(labels)) == shown and len(labels) <= _MOST_DIGITS:
            is_untouched = menu.options[0].selected
            options = [
                MenuOption(str(at), [each], is_untouched and at == 1) for at, each in enumerate(labels, 1)
            ]
            return menu._replace(options=options)
    return menu


def _call(block: JsonObject, at: float, agent: Agent) -> ToolCall:
    name, given, subject = block["name"], block["input"], Subject.OTHER
    # One with a name that we give a meaning to would stand in for the real argument, or go unshown.
    ours = ("command", "content", "file_path", "old_string", "new_string")
    rest = {
        f"its {key}" if key in ours else key: value
        for key, value in given.items()
        if key not in ("commands", "path", "old_text", "new_text")
    }
    if name == "run_commands" and all(isinstance(each, str) for each in given["commands"]):
        subject, given = Subject.COMMAND, rest | {"command": "\n".join(given["commands"])}
    elif name == "editor":
        change = {"old_string": given.get("old_text") or "", "new_string": given["new_text"]}
        subject, given = Subject.EDIT, rest | change | {"file_path": given["path"]}
    elif name == "ask_question":
        asked = {"question": given["question"], "options": [{"label": each} for each in given["options"]]}
        subject, given = Subject.QUESTION, {"questions": [asked]}
    return ToolCall(block["id"], name, subject, given, at, agent.transcript, waits=True)


def _recorded_answer(call: ToolCall) -> Choice | None:
    for message in itertools.islice(load(call.transcript), 1, _LATEST):
        for result in (each for each in blocks(message, "tool_result") if each["tool_use_id"] == call.id):
            said = str(result["content"])
            if result.get("is_error") and re.search("rejected by the user|user did not answer", said):
                return DENY
            return Choice(Verdict.OPTION, said) if call.subject is Subject.QUESTION else ALLOW
    return None
