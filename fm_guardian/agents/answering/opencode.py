"""OpenCode's and Kilo's dialogs. The database has the calls that run, and the screen says which asks."""

import functools
import json
import os
import re
from typing import NamedTuple

from fm_guardian.agents.agent import Agent
from fm_guardian.agents.answering.menus import legible
from fm_guardian.agents.answering.tool_calls import ALLOW, DENY, marked, question_lines
from fm_guardian.agents.dialogs import Dialog, effect_of, rows_now
from fm_guardian.agents.opencode_records import Call, database_in, has_begun, query, running_calls
from fm_guardian.agents.own_records import open_files
from fm_guardian.agents.request import FROM_SCREEN, AgentRequest, Choice, DialogKind, Doubt, Effect, Verdict
from fm_guardian.host.files import short_hash
from fm_guardian.panes.screen import Screen

_BAR = "  ┃"
_ASKS, _ONCE, _OWN_ANSWER = "△ Permission required", "Allow once", "Type your own answer"
_SHELL, _OUTSIDE = "# ", "← Access external directory "  # Kilo titles a command with its description
_FULL_HEIGHT = 13  # rows; a lower dialog shows all of its command


class _Shown(NamedTuple):
    rows: range  # of the screen
    title: str  # empty for a question
    body: list[str]


def read_dialog(agent: Agent, rows: list[str]) -> Dialog | None:
    shown = _read_screen(rows)
    if shown is None:
        return None
    database = database_in(open_files(agent))
    running = running_calls(database, agent.conversation, agent.started_at) if database else []
    calls = [call for call in running if not call.has_begun]
    matching = [call for call in calls if _is_shown(call, shown, agent.cwd)]
    keys = {DENY: "esc"}
    if len(matching) != 1:
        doubt = Doubt.DIFFER if calls else Doubt.NOT_RECORDED
        doubt = Doubt.LOOK_ALIKE if matching else doubt
        text = "\n".join(filter(None, [shown.title, *shown.body]))
        id = FROM_SCREEN + short_hash(ascii([legible(text), *(call.part for call in calls)]))
        request = AgentRequest(
            id, DialogKind.PERMISSION if shown.title else DialogKind.QUESTION, text, (), doubt
        )
    elif shown.title:
        request = _permission(matching[0], shown)
        keys[ALLOW] = "enter"
    else:
        request = _question(matching[0], shown)
        for number, label in enumerate(request.options[:9], 1):
            keys[Choice(Verdict.OPTION, label)] = str(number)
    confirm = functools.partial(_confirm, agent, database, matching or calls, shown)
    selection = functools.partial(_selection_doubt, shown.rows) if shown.title else None
    return Dialog(request, keys, shown.rows, confirm, by_colour=selection, denial_form="△ Reject permission")


def _read_screen(screen: list[str]) -> _Shown | None:
    end = max((at + 1 for at, row in enumerate(screen) if row.startswith(_BAR)), default=0)
    top = max((at + 1 for at in range(end) if not screen[at].startswith(_BAR)), default=0)
    sidebar = next(
        (found for row in screen[end - 1 :] if (found := re.search(r"• (OpenCode|Kilo) \S+$", row))), None
    )
    rows = [row[len(_BAR) + 2 : sidebar.start() if sidebar else None] for row in screen[top:end]]
    rows = list(filter(None, (row.rstrip(" ▀▄█") for row in rows)))  # without a scroll bar
    buttons = max((at for at, row in enumerate(rows) if row.startswith(f" {_ONCE} ")), default=0)
    if rows and rows[-1].endswith("esc dismiss"):
        return _Shown(range(top, end), "", rows[:-1])
    if buttons > 1 and rows[0] == _ASKS:
        return _Shown(range(top, end), rows[1].strip(), rows[2:buttons])
    return None


def _selection_doubt(rows: range, screen: Screen) -> str:
    """tmux cannot check a colour as it sends. Should the selection move first, Enter still grants nothing."""
    row = max(at for at in rows if _ONCE in screen.rows[at])
    start = screen.rows[row].index(_ONCE)
    is_selected = screen.style_at(row, start).background != screen.style_at(row, start - 2).background
    return "" if is_selected else f"its selection is not on '{_ONCE}'"


def _is_shown(call: Call, shown: _Shown, cwd: str) -> bool:
    given, body = call.arguments, legible("".join(shown.body))
    path = os.path.normpath(os.path.join(cwd, given.get("filePath", "")))
    if call.tool == "question":
        first, *others = given["questions"]
        return not shown.title and (bool(others) or body.startswith(legible(first["question"])))
    if shown.title.startswith(_OUTSIDE):  # that names no call, and any may have led to it
        return True
    if call.tool == "bash":
        # A long one is cut with no sign, so any that starts so may be the one.
        return shown.title.startswith(_SHELL) and legible(f"$ {given['command']}").startswith(body)
    if call.tool == "webfetch":
        return shown.title.startswith("% WebFetch") and body.endswith(legible(f"URL: {given['url']}"))
    verb = {"edit": "→ Edit ", "write": "→ Edit ", "read": "→ Read "}.get(call.tool)
    named = os.path.join(cwd, os.path.expanduser(shown.title.removeprefix(verb or "")))
    return verb is not None and shown.title.startswith(verb) and os.path.normpath(named) == path


def _permission(call: Call, shown: _Shown) -> AgentRequest:
    given, doubt = call.arguments, ""
    if call.tool == "bash":
        lines = (
            [f"Folder: {json.dumps(given['workdir'], ensure_ascii=False)}"] if given.get("workdir") else []
        )
        lines.append(f"$ {given['command']}")
        if shown.title.startswith(_SHELL) and len(shown.rows) < _FULL_HEIGHT:
            doubt = "" if legible(lines[-1]) == legible("".join(shown.body)) else Doubt.DIFFER
    elif call.tool == "edit":
        lines = [f"Edit {given['filePath']}", *(["(wherever it occurs)"] if given.get("replaceAll") else [])]
        lines += [*marked("-", given["oldString"]), *marked("+", given["newString"])]
    elif call.tool == "write":
        lines = [f"Write {given['filePath']}", *marked("+", given["content"])]
    else:
        lines = [call.tool, json.dumps(given, ensure_ascii=False, indent=1)]
    id = call.id
    if shown.title.startswith(_OUTSIDE):  # the call itself may be asked about next, as another request
        id, lines = f"{id}-outside", [shown.title.removeprefix("← "), *lines]
    options = (_ONCE, "Allow always", "Reject")
    return AgentRequest(id, DialogKind.PERMISSION, "\n".join(lines), options, doubt, call.recorded_at)


def _question(call: Call, shown: _Shown) -> AgentRequest:
    first, *others = questions = call.arguments["questions"]
    labels = tuple(str(each["label"]) for each in first["options"])
    listed = (legible(f"{number}. {label}") for number, label in enumerate(labels, 1))
    doubt = ""
    if others:
        doubt = Doubt.SEVERAL_QUESTIONS
    elif first.get("multiple") or not labels:
        doubt = Doubt.NO_SINGLE_CHOICE
    elif not (
        re.fullmatch(rf"\d+\. {_OWN_ANSWER}", shown.body[-1])  # a text field would open under it
        and all(each in legible("".join(shown.body)) for each in listed)
    ):
        doubt = Doubt.NO_OPTION
    text = "\n".join(line for each in questions for line in question_lines(each))
    return AgentRequest(call.id, DialogKind.QUESTION, text, labels, doubt, call.recorded_at)


def _confirm(agent: Agent, database: str, calls: list[Call], shown: _Shown, choice: Choice) -> Effect | None:
    for call in calls:
        ((data,),) = query(database, "SELECT data FROM part WHERE id = ?", call.part)
        state = json.loads(data)["state"]
        if re.match(r"The user (rejected|dismissed)|Tool execution aborted", state.get("error", "")):
            return effect_of(choice, DENY)
        if call.tool == "question" and state["status"] == "completed":
            return effect_of(choice, Choice(Verdict.OPTION, ", ".join(state["metadata"]["answers"][0])))
        if len(calls) == 1 and call.tool != "question" and (state["status"] != "running" or has_begun(state)):
            return effect_of(choice, ALLOW)
    if len(calls) == 1 and shown.title.startswith(_OUTSIDE):  # nothing is recorded between its two dialogs
        now = _read_screen(rows_now(agent))
        if now and not now.title.startswith(_OUTSIDE) and _is_shown(calls[0], now, agent.cwd):
            return effect_of(choice, ALLOW)
    return None
