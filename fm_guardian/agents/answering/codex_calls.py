"""A call that Codex may be asking about, and what its transcript says of such calls."""

import contextlib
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
_USUAL_SHELL = r"((/usr)?/bin/)?(ba|z)?sh"
_TURN_EDGES = ("task_started", "task_complete", "turn_aborted")


class Call(NamedTuple):
    request: AgentRequest
    shown: tuple[str, ...]  # its dialog has one of these just above the options
    id: str = ""  # in the records, also where the request has only the screen's word
    transcript: str = ""
    subagent: str = ""  # its name
    asked: JsonObject = {}  # the daemon's request, if it came from there  # noqa: RUF012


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
    ended = set()
    for record in transcripts.newest_first(path):
        item = record.get("payload", {})
        kind = item.get("type", "")
        if kind in _TURN_EDGES or (kind.endswith("_call") and item.get("call_id") in ended):
            break
        if kind.endswith("_call_output"):
            ended.add(item["call_id"])
        elif kind in ("function_call", "custom_tool_call"):
            call = Call(AgentRequest(item["call_id"], DialogKind.PERMISSION, ""), ())
            with contextlib.suppress(*MALFORMED):  # the model wrote its arguments, and it may be any tool
                call = _recorded_call(item, folder)
            calls.insert(
                0,
                Call(call.request._replace(recorded_at=timestamp(record)), call.shown, call.request.id, path),
            )
    return calls


def _recorded_call(item: JsonObject, folder: str) -> Call:
    id = item["call_id"]
    if item["name"] == "apply_patch":
        return Call(
            AgentRequest(id, DialogKind.PERMISSION, item["input"]), (_patched(item["input"], folder),)
        )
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
    found = None
    for record in transcripts.newest_first(call.transcript):  # the oldest sign counts
        item = record.get("payload", {})
        kind, done = item.get("type", ""), item.get("item", {})
        is_its_own = call.id in (item.get("call_id"), done.get("id"))
        if (is_its_own and kind.endswith("_call")) or timestamp(record) < call.request.recorded_at:
            break
        if kind == "turn_aborted":
            found = DENY
        elif is_its_own and kind == "item_completed" and "status" in done:
            found = DENY if done["status"] == "declined" else ALLOW
        elif is_its_own and kind == "verified_answer":
            found = Choice(Verdict.OPTION, item["questions"][0]["answer"])
        elif is_its_own and kind.endswith("_output") and "Process running with" in str(item["output"]):
            found = ALLOW
    return found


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
    found = None
    for record in transcripts.newest_first(path):
        if timestamp(record) <= moment:
            break
        if (item := record.get("payload", {}).get("item", {})).get("type") == "UserMessage":
            found = "".join(part.get("text", "") for part in item["content"])
    return found
