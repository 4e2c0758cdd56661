"""A call that Codex may be asking about, and what its transcript says of such calls."""

import contextlib
import itertools
import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fm_guardian.agents import transcripts
from fm_guardian.agents.answering.tool_calls import ALLOW, DENY, question_lines
from fm_guardian.agents.request import AgentRequest, Choice, DialogKind, Doubt, Verdict
from fm_guardian.agents.transcripts import MALFORMED, JsonObject, timestamp

_PATCHED = r"(?m)^\*\*\* (?:Add File|Update File|Delete File|Move to): (.+)"
_STRING = r""""(?:[^"\\\n]|\\.)*"|'[^'\n]*'|`[^`]*`"""
_USUAL_SHELL = r"((/usr)?/bin/)?(ba|z)?sh"
_TURN_EDGES = ("task_started", "task_complete", "turn_aborted")


class Call(NamedTuple):
    request: AgentRequest
    shown: tuple[str, ...]  # its dialog has one of these just above the options
    id: str = ""  # in the records, also where the request has only the screen's word
    transcript: str = ""
    subagent: str = ""  # its name
    asked: JsonObject = {}  # the daemon's request, if it came from there  # noqa: RUF012
    is_script: bool = False  # JavaScript that calls tools. Only its strings tell what it may ask for


def command(id: str, script: str, notes: Mapping[str, object]) -> Call:
    """Each note is one line, and the command comes last, so that no part of it can pass for a note."""
    if re.fullmatch(_USUAL_SHELL, str(notes.get("Shell"))):
        notes = {**notes, "Shell": None}
    text = f"{note_lines(notes)}$ {script}"
    return Call(AgentRequest(id, DialogKind.PERMISSION, text), (f"$ {script}",))


def note_lines(notes: Mapping[str, object]) -> str:
    written = {
        name: each if isinstance(each, str) else json.dumps(each) for name, each in notes.items() if each
    }
    return "".join(f"{name}: {' '.join(each.splitlines())}\n" for name, each in written.items())


def destinations(paths: Iterable[str]) -> str:
    return "".join(f"Destination: {path}" for path in sorted(set(paths)))


def question(id: str, questions: list[JsonObject]) -> Call:
    lines = [line for each in questions for line in question_lines(each)]
    labels = tuple(str(each["label"]) for each in questions[0].get("options") or ())
    doubt = Doubt.SEVERAL_QUESTIONS if len(questions) > 1 else ""
    request = AgentRequest(id, DialogKind.QUESTION, "\n".join(lines), labels, doubt)
    return Call(request, tuple(each["question"] for each in questions))


def without_result(path: str, folder: str) -> list[Call]:
    """Oldest first. Results are written in order, and those of parallel calls only once none waits."""
    calls: list[Call] = []
    ended, last_item_at = set(), 0.0
    for record in transcripts.newest_first(path):
        item = record.get("payload", {})
        kind, id = item.get("type", ""), item.get("call_id")
        if kind in _TURN_EDGES or (kind.endswith("_call") and id in ended):
            break
        if kind == "item_completed":
            last_item_at = last_item_at or timestamp(record)
        elif kind.endswith("_call_output"):
            ended.add(id)
        elif kind in ("function_call", "custom_tool_call"):
            call = Call(AgentRequest(id, DialogKind.PERMISSION, ""), ())
            with contextlib.suppress(*MALFORMED):  # the model wrote its arguments, and it may be any tool
                call = _recorded_call(item, folder)
            # A script can ask many times, each after the one before has ended.
            request = call.request._replace(
                recorded_at=(call.is_script and last_item_at) or timestamp(record)
            )
            calls.insert(0, call._replace(request=request, id=id, transcript=path))
    return calls


def _recorded_call(item: JsonObject, folder: str) -> Call:
    id = item["call_id"]
    if "input" in item:
        request = AgentRequest(id, DialogKind.PERMISSION, item["input"])
        if item["name"] != "exec":
            return Call(request, (_patched(item["input"], folder),))
        strings = [
            json.loads(each) if each[0] == '"' else each[1:-1] for each in re.findall(_STRING, request.text)
        ]
        return Call(request, tuple(_patched(each, folder) or f"$ {each}" for each in strings), is_script=True)
    arguments = json.loads(item["arguments"])
    if item["name"] == "request_user_input":
        return question(id, arguments["questions"])
    script = arguments.get("cmd") or arguments["command"]
    script = script if isinstance(script, str) else shlex.join(script)
    workdir = os.path.normpath(os.path.join(folder, arguments.get("workdir") or ""))
    notes = {
        "Reason": arguments.get("justification"),
        "Folder": workdir != folder and workdir,
        "Shell": arguments.get("shell"),
        "Permissions": arguments.get("additional_permissions"),
    }
    call = command(id, script, notes)
    return call._replace(shown=(*call.shown, _patched(script, workdir)))  # a command may be an edit


def _patched(patch: str, folder: str) -> str:
    paths = re.findall(_PATCHED, patch)
    return destinations(os.path.normpath(os.path.join(folder, path.strip())) for path in paths)


def recorded_answer(call: Call) -> Choice | None:
    """The answer that the transcript shows for it. A command that was allowed shows once it has ended."""
    for item in _since(call.transcript, call.request.recorded_at):
        done = item.get("item", {})
        if "status" in done and (_shown_as(done) in call.shown if call.is_script else done["id"] == call.id):
            return DENY if done["status"] == "declined" else ALLOW
        if item.get("type") == "verified_answer" and item["call_id"] == call.id:
            return Choice(Verdict.OPTION, item["questions"][0]["answer"])
    return None


def was_interrupted(call: Call) -> bool:
    """That is all that is recorded of most denials."""
    return any(
        item.get("type") == "turn_aborted" for item in _since(call.transcript, call.request.recorded_at)
    )


def _shown_as(done: JsonObject) -> str:
    return f"$ {done['command'][-1]}" if "command" in done else destinations(done.get("changes", ()))


def _since(path: str, moment: float) -> list[JsonObject]:
    """What it has recorded since then, oldest first."""
    records = itertools.takewhile(lambda each: timestamp(each) > moment, transcripts.newest_first(path))
    return [record.get("payload", {}) for record in records][::-1]


def last_plan(path: str) -> AgentRequest | None:
    """The plan of its last turn."""
    for record in transcripts.newest_first(path):
        item = record.get("payload", {})
        if item.get("type") == "task_started":
            break
        if (plan := item.get("item", {})).get("type") == "Plan":
            return AgentRequest(plan["id"], DialogKind.PLAN, plan["text"], recorded_at=timestamp(record))
    return None


def prompt_after(path: str, moment: float) -> str | None:
    """The first prompt since then."""
    items = (each.get("item", {}) for each in _since(path, moment))
    prompt = next((item for item in items if item.get("type") == "UserMessage"), None)
    return "".join(part.get("text", "") for part in prompt["content"]) if prompt else None
