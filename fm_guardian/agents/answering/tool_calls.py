"""Which of the recorded tool calls a dialog is for, and the request that the two make."""

import contextlib
import json
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from fm_guardian.agents.answering import menus
from fm_guardian.agents.answering.menus import Menu, Subject, letters
from fm_guardian.agents.dialogs import Dialog, effect_of
from fm_guardian.agents.request import FROM_SCREEN, AgentRequest, Choice, Doubt, Effect, Verdict
from fm_guardian.agents.transcripts import JsonObject
from fm_guardian.host import files

ALLOW, DENY = Choice(Verdict.ALLOW), Choice(Verdict.DENY)
_RECORD_LAG = 0.5  # seconds by which the record of a refusal may follow the screen
# Arguments that the text shows in its own way, or that do not change what would happen.
_NO_NOTE = (
    *("command", "file_path", "content", "old_string", "new_string"),
    *("description", "instruction", "timeout", "wait_for_previous"),
)
_NOTES = {
    "dangerouslyDisableSandbox": "outside the sandbox",
    "run_in_background": "in the background",
    "is_background": "in the background",
    "replace_all": "wherever it occurs",
    "allow_multiple": "wherever it occurs",
    "dir_path": "in the folder {}",
}


class ToolCall(NamedTuple):
    """One of the last reply. Claude and Gemini give their arguments the same names."""

    id: str
    name: str
    subject: Subject
    arguments: JsonObject  # a plan's text is `plan`, and a folder other than the agent's is `dir_path`
    recorded_at: float
    transcript: str
    waits: bool  # it has neither begun nor ended


AnswerOf = Callable[[ToolCall], Choice | None]


def dialog_for(
    menu: Menu, calls: list[ToolCall], cwd: str, recorded: AnswerOf, seen: AnswerOf
) -> Dialog | None:
    """None if the screen is behind the records.

    `recorded` gives a call's answer from the records. `seen` gives it from the screen, for a call that is
    recorded only when it ends.
    """
    alike = [call for call in calls if call.subject is menu.subject and call.waits]
    shown = [call for call in calls if call.subject is menu.subject and _is_shown(call, menu, cwd)]
    matching = [call for call in shown if call.waits]
    if shown and not matching:
        return None
    if len(matching) == 1:
        request, keys = _recorded_request(matching[0], menu)
    else:
        doubt = Doubt.LOOK_ALIKE if matching else Doubt.DIFFER if alike else Doubt.NOT_RECORDED
        request, keys = _screen_request(menu, matching or alike, doubt), {}

    def confirm(choice: Choice) -> Effect | None:
        def answer_by(source: AnswerOf) -> Choice | None:
            return next(filter(None, map(source, matching or alike)), None)

        given = answer_by(recorded)
        if given is None and answer_by(seen):
            time.sleep(_RECORD_LAG)
            given = answer_by(recorded) or answer_by(seen)
        return effect_of(choice, given)

    return Dialog(request, keys | {DENY: "esc"}, menu.rows, confirm)


def file_text(path: str) -> str:
    """Empty if it cannot be read."""
    with contextlib.suppress(OSError, ValueError):
        return files.read_text(path)
    return ""


def _recorded_request(call: ToolCall, menu: Menu) -> tuple[AgentRequest, dict[Choice, str]]:
    """With the keys of its choices. Of a question's options, it offers those that the screen shows."""
    options = menu.labels
    digits = {ALLOW: menu.digit_of(menu.allow_label)}
    if call.subject is Subject.QUESTION:
        options = tuple(option["label"] for option in call.arguments["questions"][0].get("options", ()))
        digits = {Choice(Verdict.OPTION, label): menu.digit_of(label, may_wrap=True) for label in options}
    keys = {choice: digit for choice, digit in digits.items() if digit}
    doubt = _doubt(call, menu, has_option=bool(keys))
    if call.subject is Subject.QUESTION and not doubt:
        options = tuple(choice.label for choice in keys)
    return AgentRequest(call.id, menu.kind, _text(call), options, doubt, call.recorded_at), keys


def _screen_request(menu: Menu, candidates: list[ToolCall], doubt: str) -> AgentRequest:
    """The ids of the calls that it may be for tell it from a later one that looks the same."""
    seen = menus.squeezed("".join([menu.title, *menu.body, *(call.id for call in candidates)]))
    text = "\n".join(["…", *menu.body] if menu.is_cut else menu.body).strip("\n") or menu.title
    return AgentRequest(FROM_SCREEN + files.short_hash(ascii(seen)), menu.kind, text, menu.labels, doubt)


def _is_shown(call: ToolCall, menu: Menu, cwd: str) -> bool:
    given = call.arguments
    match call.subject:
        case Subject.COMMAND:
            return not menu.body or menus.shows_command(menu, given["command"])
        case Subject.EDIT:
            path = os.path.normpath(os.path.join(cwd, given["file_path"]))
            if not (menu.path and menus.squeezed(path).endswith(menus.squeezed(menu.path))):
                return False
            before = file_text(path)
            if "content" in given:
                return menus.shows_change(menu, before, given["content"])
            old, new = given["old_string"], given["new_string"]
            return menus.shows_change(menu, before, before.replace(old, new) if old else new)
        case Subject.QUESTION:
            return not _is_one_choice(call) or menus.shows_prose(menu.body, _text(call))
        case Subject.PLAN:
            return bool(given["plan"]) and menus.shows_prose(menu.body, given["plan"])
    # A path may be drawn from the agent's folder or from `~`.
    values = [each for each in given.values() if isinstance(each, str)] or [call.name.rpartition("__")[2]]
    ends = (os.path.basename(each.rstrip("/")) if each.startswith("/") else each for each in values)
    return all(letters(each) in letters("".join([menu.title, *menu.body])) for each in ends)


def _doubt(call: ToolCall, menu: Menu, *, has_option: bool) -> str:
    if menu.has_draft:
        return "a draft in its composer would take the key"
    if call.subject is Subject.QUESTION and not _is_one_choice(call):
        return Doubt.SEVERAL_QUESTIONS if call.arguments["questions"][1:] else Doubt.NO_SINGLE_CHOICE
    if call.subject is Subject.COMMAND and not menu.body:
        return "its screen does not show the command"
    if letters(call.name).lower() == "enterplanmode":
        return "it would change the agent's mode"
    if [option.digit for option in menu.options if option.selected] != ["1"]:
        return "somebody has begun to answer it, and a text field could take the key"
    return "" if has_option else Doubt.NO_OPTION


def _is_one_choice(call: ToolCall) -> bool:
    first, *others = call.arguments["questions"]
    return bool(first.get("options")) and not (others or first.get("multiSelect"))


def _text(call: ToolCall) -> str:
    given = call.arguments
    notes = [
        f"({_NOTES[name].format(value)})" if name in _NOTES else f"({name}: {json.dumps(value)})"
        for name, value in given.items()
        if value and name not in _NO_NOTE
    ]
    match call.subject:
        case Subject.COMMAND:
            lines = [*notes, given["command"]]
        case Subject.EDIT if "content" in given:
            lines = [f"Write {given['file_path']}", *notes, *marked("+", given["content"])]
        case Subject.EDIT:
            change = [*marked("-", given["old_string"]), *marked("+", given["new_string"])]
            lines = [f"Edit {given['file_path']}", *notes, *change]
        case Subject.QUESTION:
            lines = [line for question in given["questions"] for line in question_lines(question)]
        case Subject.PLAN:
            lines = [given["plan"]]
        case Subject.OTHER:
            lines = [call.name, json.dumps(given, ensure_ascii=False, indent=1)]
    return "\n".join(lines)


def marked(sign: str, text: str) -> list[str]:
    return [f"{sign} {line}" for line in text.split("\n")] if text else []


def question_lines(question: JsonObject) -> list[str]:
    options = ((each["label"], each.get("description")) for each in question.get("options") or ())
    return [question["question"], *(f"- {': '.join(filter(None, option))}" for option in options)]
