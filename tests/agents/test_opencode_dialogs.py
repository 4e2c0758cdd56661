"""Real OpenCode screens, read against a database with the columns and records of 1.19.5."""

import contextlib
import json
import os
import sqlite3
from pathlib import Path

import pytest

from fm_guardian import settings
from fm_guardian.agents import dialogs
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.messages import MessageTime
from fm_guardian.agents.programs.opencode import PROGRAM
from fm_guardian.agents.request import Choice, Doubt, Verdict
from fm_guardian.agents.screens import judge_screen
from fm_guardian.panes.model import Capture

SAMPLES = Path(__file__).parent / "samples"
ALLOW, DENY = Choice(Verdict.ALLOW), Choice(Verdict.DENY)
SHELL, LONG_SHELL = (
    (SAMPLES / f"dialogs/opencode-{name}.ansi").read_bytes() for name in ("shell", "shell-long")
)
TOUCH = "touch harbour.log"
LONG = "set -e\n" + "".join(f"touch step-{step:02}.log\n" for step in range(1, 41)) + "rm -f last"
REJECTED = "The user rejected permission to use this specific tool call."
ASKED = {"question": "Which?", "options": [{"label": name, "description": "It"} for name in ("one", "two")]}
QUESTION = (
    "Which?\n\n1. one\n   It\n2. two\n   It\n3. Type your own answer\n\n↑↓ select  enter submit  esc dismiss"
)
SCHEMA = """
    CREATE TABLE session (id, parent_id);
    CREATE TABLE message (id, session_id, time_created, data);
    CREATE TABLE part (id PRIMARY KEY, message_id, time_created, data);
    INSERT INTO session VALUES ('main', NULL), ('sub', 'main'), ('stranger', NULL);
    INSERT INTO message SELECT id, id, 1, '{"role": "assistant"}' FROM session;
    INSERT INTO message VALUES ('queued', 'main', 2, '{"role": "user"}');
"""


def barred(text):
    return "".join(f"  ┃  {row}\n" for row in text.split("\n")).encode()


def permission(title):
    """As in a narrow pane, where the hint has a row of its own."""
    (buttons,) = (row for row in SHELL.splitlines() if b"Allow once" in row)
    return barred(f"△ Permission required\n  {title}\n") + buttons + b"\n" + barred("enter confirm")


class OpenCode:
    """This process stands for it, since it holds the database open."""

    def __init__(self, database):
        self.database = database
        self.agent = Agent("it", os.getpid(), "opencode", 5, cwd="/", backend="tmux", conversation="main")

    def call(self, id, tool, given, session="main", at=9000, **state):
        data = {
            "type": "tool",
            "tool": tool,
            "callID": id,
            "state": {"status": "running", "input": given} | state,
        }
        self.database.execute("REPLACE INTO part VALUES (?, ?, ?, ?)", (id, session, at, json.dumps(data)))

    def read(self, screen=SHELL):
        return dialogs.read(self.agent, Capture(screen, (0, 0)))


@pytest.fixture
def opencode(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "opencode.db", isolation_level=None)) as database:
        database.executescript(f"PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; {SCHEMA}")
        yield OpenCode(database)


def test_the_call_on_screen_is_read_whole_and_its_answer_confirmed(opencode):
    short = {"command": TOUCH, "workdir": "/etc"}
    opencode.call("short", "bash", short)
    opencode.call("long", "bash", {"command": LONG}, "sub")
    opencode.call("theirs", "bash", short, "stranger")
    opencode.call("begun", "bash", short, metadata={"output": ""})
    opencode.call("before its start", "bash", short, at=1000)
    first, second = opencode.read(), opencode.read(LONG_SHELL)
    assert (first.request.text, first.request.doubt) == (f'Folder: "/etc"\n$ {TOUCH}', "")
    assert (second.request.text, second.request.doubt) == (f"$ {LONG}", "")
    assert (first.keys, first.confirm(ALLOW)) == ({ALLOW: "enter", DENY: "esc"}, None)
    opencode.call("short", "bash", short, metadata={"output": ""})
    opencode.call("long", "bash", {"command": LONG}, "sub", status="error", error=REJECTED)
    assert [each.confirm(ALLOW) for each in (first, second)] == ["done", "overtaken"]
    assert [each.confirm(DENY) for each in (first, second)] == ["overtaken", "done"]


@pytest.mark.parametrize(
    ("commands", "screen", "doubt"),
    [
        ([], SHELL, Doubt.NOT_RECORDED),
        (["ls"], SHELL, Doubt.DIFFER),
        ([f"{TOUCH}; ls"], SHELL, Doubt.DIFFER),
        ([TOUCH, TOUCH + "\n" * 20 + "ls"], SHELL, Doubt.LOOK_ALIKE),
        ([TOUCH, "ls"], permission("← Access external directory /etc"), Doubt.LOOK_ALIKE),
        ([TOUCH], permission("⟳ Continue after repeated failures"), Doubt.DIFFER),
        ([TOUCH], SHELL.replace(b"\x1b[48;5;215m", b""), "its selection is not on 'Allow once'"),
    ],
    ids=["no record", "another", "longer", "cut", "folder", "unknown", "selection"],
)
def test_what_can_only_be_denied(opencode, commands, screen, doubt):
    for number, command in enumerate(commands):
        opencode.call(str(number), "bash", {"command": command})
    dialog = opencode.read(screen)
    assert (dialog.request.doubt, dialog.keys[DENY]) == (doubt, "esc")


def test_an_edit_is_found_by_its_path(opencode):
    opencode.call("a", "write", {"filePath": "/ws/a", "content": "1\n2"})
    opencode.call("b", "edit", {"filePath": "/ws/b", "oldString": "1", "newString": "2", "replaceAll": True})
    texts = [opencode.read(permission(f"→ Edit ws/{name}")).request.text for name in "ab"]
    assert texts == ["Write /ws/a\n+ 1\n+ 2", "Edit /ws/b\n(wherever it occurs)\n- 1\n+ 2"]


def test_one_question_is_answered_by_its_digit(opencode):
    two, screen = Choice(Verdict.OPTION, "two"), barred(QUESTION)
    opencode.call("q", "question", {"questions": [ASKED]})
    dialog = opencode.read(screen)
    assert (dialog.request.options, dialog.request.doubt, dialog.keys[two]) == (("one", "two"), "", "2")
    assert (
        opencode.read(barred(QUESTION.replace("answer\n", "answer\n   my"))).request.doubt == Doubt.NO_OPTION
    )
    for questions, doubt in ([ASKED] * 2, "several questions"), ([ASKED | {"multiple": True}], "choices"):
        opencode.call("q", "question", {"questions": questions})
        assert doubt in opencode.read(screen).request.doubt
    opencode.call("q", "question", {}, status="completed", metadata={"answers": [["one"]]})
    assert dialog.confirm(two) == "overtaken"


def test_a_database_of_another_form_gives_no_request(opencode):
    opencode.database.execute("DROP TABLE part")
    assert opencode.read() is None


def state_of(screen):
    return judge_screen(Capture(screen, (5, 18)), PROGRAM, MessageTime(0, ""), settings.load())


def test_a_dialog_whose_hint_is_cut_off_is_still_one(world):
    assert state_of(SHELL)[:2] == ("asking", "permission")


@pytest.mark.parametrize(
    ("reply", "summary", "quote"),
    [
        ("Done.\n\nShall I merge\nit now?", "2s", "Shall I merge it now?"),
        (
            "Which one?\n1. The first,\nwrapped\n2. The second",
            "2s",
            "Which one? 1. The first, wrapped 2. The second",
        ),
        ("Shall I?\n\nI did.", "2s", ""),
        ("Shall I?", "interrupted", ""),
        ("", "2s", ""),
    ],
)
def test_a_turn_that_ends_with_a_question(world, reply, summary, quote):
    history = [
        "  ┃  Any news?",
        "",
        *(f"     {row}" for row in reply.split("\n")),
        "",
        f"     ▣  Build · {summary}",
    ]
    composer = [
        "",
        "  ┃",
        "  ┃",
        "  ┃",
        "  ┃  Build · Mock Model Mock",
        "  ╹" + "▀" * 70,
        "   ctrl+p commands",
    ]
    status = state_of("\n".join([*[""] * (16 - len(history)), *history, *composer]).encode())
    assert (status.state, status.cause, status.quote) == ("idle", "question" if quote else "", quote)


@pytest.mark.parametrize("size", ["50x24", "200x40"])
def test_kilo_titles_a_command_with_its_description_and_asks_on_after_a_leave_to_go_outside(opencode, size):
    leave = {"approval": {"source": "manual", "outsideWorkspace": True}}
    opencode.call("one", "bash", {"command": "touch ../x; sleep 3", "description": "Nap"}, metadata=leave)
    opencode.agent = opencode.agent._replace(harness="kilo")
    request = opencode.read((SAMPLES / f"screens/kilo-dialog_permission_{size}.ansi").read_bytes()).request
    assert (request.id, request.text, request.doubt) == ("one", "$ touch ../x; sleep 3", "")


def test_a_question_has_no_answer_until_its_call_has_ended(opencode):
    opencode.call("one", "question", {"questions": [ASKED]})
    dialog = opencode.read(barred(QUESTION))
    opencode.call("one", "question", {"questions": [ASKED]}, metadata={})
    assert dialog.confirm(Choice(Verdict.OPTION, "two")) is None
