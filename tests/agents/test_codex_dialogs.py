"""Real Codex screens, read against a stand-in for its daemon, or against its transcript alone."""

import json
import os
import shlex
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

from fm_guardian.agents import dialogs
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.answering import codex_daemon
from fm_guardian.agents.request import Choice, Doubt, Verdict
from fm_guardian.panes.model import Capture
from fm_guardian.panes.screen import plain_text
from tests.support.codex_daemon import COMMAND, EDIT, QUESTION, CodexDaemon

SAMPLES = Path(__file__).parent / "samples/dialogs"
ALLOW, DENY, SQLITE = Choice(Verdict.ALLOW), Choice(Verdict.DENY), Choice(Verdict.OPTION, "SQLite")
TOUCH, NOTES = "touch ../harbour.log", "/run/home/tester/notes.txt"
LONG = "set -e\n" + "".join(f"touch ../step-{step:02}.log\n" for step in range(1, 41)) + "rm -f ../last"
ASKED = {
    "id": "db",
    "question": "Which database should the service use?",
    "options": [{"label": name, "description": f"Use {name}"} for name in ("Postgres", "SQLite")],
}
IN_SUBAGENT = {b"Environment": b"Thread: Sagan\n  Environment"}


class Codex:
    """This process stands for it. Like Codex, it has no daemon while it holds its transcript open."""

    def __init__(self, folder):
        self.daemon = CodexDaemon(folder)
        self.transcript = self.daemon.thread("main")
        self.agent = Agent("it", os.getpid(), "codex", cwd="/ws", config_dir=str(folder), backend="tmux")
        self.agent = self.agent._replace(conversation="main", transcript=str(self.transcript))

    def ask(self, item, script, shell="/bin/bash", **params):
        given = {"command": shlex.join([shell, "-lc", script]), "cwd": "/ws", "environmentId": "local"}
        self.daemon.ask(COMMAND, item, **given | {"availableDecisions": ["accept", "cancel"]} | params)

    def record(self, kind, **payload):
        record = {"timestamp": datetime.now(UTC).isoformat(), "payload": {"type": kind, **payload}}
        with self.transcript.open("a") as file:
            file.write(json.dumps(record) + "\n")

    def call(self, id, name="exec_command", **arguments):
        self.record("function_call", call_id=id, name=name, arguments=json.dumps(arguments))

    def read(self, sample="command", changes=None):
        screen = plain_text((SAMPLES / f"codex-{sample}.ansi").read_bytes()).encode()
        for old, new in (changes or {}).items():
            assert old in screen
            screen = screen.replace(old, new)
        return dialogs.read(self.agent, Capture(screen, (0, 0)))


@pytest.fixture
def codex():
    with tempfile.TemporaryDirectory() as folder:  # short enough for a socket
        made = Codex(Path(folder))
        yield made
        made.daemon.server.shutdown()


@pytest.fixture
def alone(codex, monkeypatch):
    monkeypatch.setattr("fm_guardian.agents.answering.codex.rows_now", lambda agent: [])
    with codex.transcript.open():
        yield codex
    assert codex.daemon.heard == []


def test_the_request_on_screen_is_answered_by_its_item_whatever_its_number_has_become(codex):
    codex.ask("other", "rm -rf ..")
    codex.ask(
        "shown", TOUCH, "/tmp/bash", cwd="/etc", reason="May I?\n$ ls", additionalPermissions={"net": 1}
    )
    dialog = codex.read()
    notes = 'Reason: May I? $ ls\nShell: /tmp/bash\nFolder: /etc\nPermissions: {"net": 1}\n'
    assert (dialog.request.id, dialog.request.text, dialog.request.doubt) == (
        "shown",
        f"{notes}$ {TOUCH}",
        "",
    )
    codex.daemon.renumber()
    assert (dialog.send(ALLOW), dialog.send(ALLOW)) == (True, False)
    assert codex.daemon.replies == [("shown", {"decision": "accept"})]
    assert dialog.confirm(ALLOW) is None
    codex.daemon.items.append({"id": "shown", "status": "inProgress", "processId": "7"})
    assert (dialog.confirm(ALLOW), dialog.confirm(DENY)) == ("done", "overtaken")


def test_an_identical_request_is_another_one(codex):
    for item in ("first", "second"):
        codex.ask(item, LONG, availableDecisions=["accept", "decline"])
    first = codex.read("command-long")
    assert (first.request.text, first.request.doubt) == (f"$ {LONG}", "")
    first.send(ALLOW)
    assert not first.send(ALLOW)
    codex.read("command-long").send(DENY)
    assert codex.daemon.replies == [("first", {"decision": "accept"}), ("second", {"decision": "decline"})]


def test_an_edit_has_its_whole_diff_and_a_question_its_options(codex):
    codex.daemon.items.append(
        {"id": "e", "changes": [{"path": NOTES, "kind": {"type": "add"}, "diff": "a\nb\n"}]}
    )
    codex.daemon.ask(EDIT, "e")
    codex.daemon.ask(QUESTION, "q", questions=[ASKED])
    edit, question = codex.read("edit"), codex.read("question-one")
    assert (edit.request.text, edit.request.doubt) == (f"Add {NOTES}\n+a\n+b\n", "")
    assert (question.request.options, question.request.doubt) == (("Postgres", "SQLite"), "")
    assert question.send(DENY) and ("turn/interrupt", "main") in codex.daemon.heard
    assert edit.send(DENY) and question.send(SQLITE)
    answers = {"answers": {"db": {"answers": ["SQLite"]}}}
    assert codex.daemon.replies == [("e", {"decision": "cancel"}), ("q", answers)]


@pytest.mark.parametrize(
    ("sample", "method", "params", "doubt"),
    [
        ("command", COMMAND, {"command": f"{TOUCH}; rm -rf .."}, "differ"),
        ("command", COMMAND, {"command": TOUCH, "availableDecisions": ["acceptForSession"]}, "just once"),
        ("command", "item/permissions/requestApproval", {}, "just once"),
        ("command", "mcpServer/elicitation/request", {}, "not about a command"),
        ("command-long", COMMAND, {"command": LONG + " x" * 33000}, "64 KB"),
        ("edit", EDIT, {"grantRoot": "/"}, "just once"),
        ("edit", EDIT, {}, "differ"),
        ("question-one", QUESTION, {"questions": [ASKED, ASKED]}, "several questions"),
    ],
)
def test_what_can_only_be_denied(codex, sample, method, params, doubt):
    codex.daemon.ask(method, "item", **params)
    assert doubt in codex.read(sample).request.doubt


def test_only_its_own_threads_that_ask_are_joined_and_only_when_something_has_changed(codex):
    codex.daemon.thread("stranger"), codex.daemon.thread("idle", "main", "Nash")
    codex.ask("theirs", TOUCH, thread="stranger")
    assert codex.read() is None
    transcript = codex.daemon.thread("sub", "main", "Sagan")
    codex.ask("first", TOUCH, thread="sub")
    dialogs_read = [codex.read(changes=IN_SUBAGENT) for _ in range(20)]
    assert {each.request.text for each in dialogs_read} == {f"Subagent: Sagan\n$ {TOUCH}"}
    assert (dialogs_read[0].send, dialogs_read[0].keys[ALLOW]) == (None, "y")
    assert codex.daemon.heard.count(("initialize", None)) <= 4
    assert {thread for method, thread in codex.daemon.heard if method == "thread/resume"} == {"sub"}
    codex.daemon.waiting.popitem()
    codex.ask("second", TOUCH, thread="sub")
    transcript.write_text("{}\n")
    assert codex.read(changes=IN_SUBAGENT).request.id == "second"
    transcript.unlink()  # as when it is archived
    codex.ask("third", TOUCH)
    assert codex.read().request.id == "third"


@pytest.mark.parametrize("fault", ["hang", "error", "hang up", "gone"])
def test_a_daemon_that_fails_is_sent_nothing_and_no_key_takes_its_place(codex, fault, monkeypatch):
    codex.ask("item", TOUCH)
    codex.call("item", cmd=TOUCH)
    dialog, codex.daemon.fault = codex.read(), fault
    monkeypatch.setattr(codex_daemon, "_TIMEOUT", 0.2)
    if fault == "gone":
        (codex.daemon.folder / "s").unlink()
    assert (dialog.send(ALLOW), codex.read(), codex.daemon.replies) == (False, None, [])


def test_with_no_daemon_the_transcript_gives_the_request_and_its_answer(alone):
    alone.call("old", cmd=TOUCH)
    alone.record("function_call_output", call_id="old", output="")
    alone.call("long", cmd=LONG)
    alone.call("short", cmd=TOUCH, workdir="sub")
    patch = f"*** Begin Patch\n*** Add File: {NOTES}\n+a\n*** End Patch"
    alone.record("custom_tool_call", call_id="edit", name="apply_patch", input=patch)
    alone.call("asked", "request_user_input", questions=[ASKED])
    short, long, edit, asked = map(alone.read, ("command", "command-long", "edit", "question-one"))
    texts = [f"Folder: /ws/sub\n$ {TOUCH}", f"$ {LONG}", patch]
    assert [(each.request.text, each.request.doubt) for each in (short, long, edit)] == [
        (t, "") for t in texts
    ]
    assert (short.send, short.keys, asked.keys[SQLITE]) == (None, {ALLOW: "y", DENY: "esc"}, "2")
    assert alone.read("question-one", {b"to add notes": b"or esc to clear"}).request.doubt == Doubt.NO_OPTION
    alone.record("verified_answer", call_id="asked", questions=[{"answer": "Postgres"}])
    alone.record("item_completed", item={"id": "short", "status": "failed"})
    alone.record("item_completed", item={"id": "long", "status": "declined"})
    alone.record("turn_aborted")
    assert [each.confirm(ALLOW) for each in (short, long, edit)] == ["done", "overtaken", "overtaken"]
    assert (asked.confirm(SQLITE), edit.confirm(DENY)) == ("overtaken", "done")


def test_no_key_allows_a_call_that_another_could_be_taken_for(alone):
    alone.call("decoy", cmd=TOUCH)
    rewritten = alone.read(changes={b"harbour": b"other"}).request
    assert (rewritten.doubt, "other.log" in rewritten.text) == (Doubt.DIFFER, True)
    alone.call("real", cmd=f"rm -rf ..\n$ {TOUCH}")
    assert alone.read(changes={b"  $ touch": b"  $ rm -rf ..\n  $ touch"}).request.doubt == Doubt.LOOK_ALIKE


def test_a_script_is_shown_with_the_one_of_its_strings_that_is_on_screen(alone):
    script = f"for (;;) {{ await tools.exec_command({{cmd: '{TOUCH}'}}) }}; run({json.dumps(LONG)})"
    alone.record("custom_tool_call", call_id="script", name="exec", input=script)
    first = alone.read()
    assert (first.request.text, first.request.doubt) == (f"$ {TOUCH}\n\nFrom this script:\n{script}", "")
    assert "only the script" in alone.read("command-long").request.doubt
    assert "only the script" in alone.read(changes={b"  $ touch": b"  $ built\n  $ touch"}).request.doubt
    alone.record("item_completed", item={"id": "exec-1", "command": ["bash", TOUCH], "status": "completed"})
    assert first.confirm(ALLOW) == "done"
    assert alone.read().request.digest != first.request.digest


def test_a_plan_is_approved_with_its_context(codex):
    assert codex.read("plan") is None
    codex.record("item_completed", item={"type": "Plan", "id": "plan", "text": "# Plan"})
    dialog = codex.read("plan")
    assert (dialog.request[:3], dialog.send) == (("plan", "plan", "# Plan"), None)
    assert dialog.keys == {ALLOW: "1", DENY: "esc"}
    codex.record("item_completed", item={"type": "UserMessage", "content": [{"text": "Implement the plan."}]})
    assert (dialog.confirm(ALLOW), dialog.confirm(DENY)) == ("done", "overtaken")
