"""Cline, from one real session's records and screens."""

import json
import os
import time
from pathlib import Path

import pytest

from fm_guardian.agents import command_lines, dialogs, own_records, resume
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.answering import cline
from fm_guardian.agents.answering.tool_calls import ALLOW, DENY
from fm_guardian.agents.modes import Mode
from fm_guardian.agents.own_records import Neighbours
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.request import Choice, Verdict
from fm_guardian.agents.screens import mode_left_on
from fm_guardian.host.proc import Process
from fm_guardian.panes.model import Capture
from tests.support.holding import holding
from tests.support.screens import STOPS, classify

PROGRAM = program_of("cline")
RECORDS = Path(__file__).with_name("samples") / "records"
MANIFEST, WHOLE = (
    json.loads((RECORDS / f"cline-{name}.json").read_text()) for name in ("manifest", "messages")
)
ONE, TWO = MANIFEST["session_id"], "1798686499000_other"
STARTED_AT = int(ONE[:13]) / 1000 - 1
ALONE = Neighbours(tuple, frozenset, tuple)


@pytest.fixture
def agent(tmp_path):
    transcript = str(tmp_path / f"sessions/{ONE}/{ONE}.messages.json")
    known = {"config_dir": str(tmp_path), "conversation": ONE, "transcript": transcript, "backend": "tmux"}
    return Agent("1:1", os.getpid(), "cline", STARTED_AT, cwd=MANIFEST["cwd"], **known)


def record(agent, status, count, *more, session=ONE, **fields):
    """The session as it was with that status, and that many messages."""
    folder = Path(agent.config_dir, "sessions", session)
    folder.mkdir(parents=True, exist_ok=True)
    messages = [*WHOLE["messages"][:count], *more]
    (folder / f"{session}.messages.json").write_text(json.dumps(WHOLE | {"messages": messages}, indent=2))
    (folder / f"{session}.json").write_text(json.dumps(MANIFEST | {"status": status} | fields))
    written_at = messages[-1]["ts"] / 1000 - 0.05 if messages else STARTED_AT
    os.utime(folder / f"{session}.json", (written_at, written_at))


def read(agent, before=None):
    return own_records.read(agent, "", before, ALONE, pane_changed=True)


def reply(*content, **fields):
    return {"id": "m", "role": "assistant", "content": content, "ts": WHOLE["messages"][-1]["ts"], **fields}


def calling(*calls):
    given = enumerate(calls)
    return reply(*({"type": "tool_use", "id": f"c{n}", "name": name, "input": it} for n, (name, it) in given))


@pytest.mark.parametrize(
    ("status", "count", "state", "words"),
    [
        ("running", 0, ("working", ""), ""),
        ("running", 2, ("working", ""), ""),  # in the hub, its prompt is not yet written
        ("idle", 2, ("idle", ""), ""),
        ("failed", 2, ("idle", ""), ""),  # as a quit is recorded after a resume
        ("cancelled", 3, ("idle", ""), ""),
        ("pending", 4, ("asking", "permission"), "touch ../harbour.log; echo two"),
        ("running", 4, ("working", ""), "touch ../harbour.log; echo two"),
        ("running", 8, ("asking", "question"), "Which port?"),
        ("running", 9, ("working", ""), ""),
        ("idle", 17, ("error", "login"), "Provided authentication token is expired."),
        ("running", 17, ("working", ""), ""),
    ],
)
def test_the_records_alone_give_each_state(agent, status, count, state, words):
    record(agent, status, count)
    turn = own_records.last_turn(agent)
    assert (turn[:2], turn.quote) == (state, words)


def test_a_limit_is_an_error_with_its_words(agent):
    said = {"type": "text", "text": "The usage limit has been reached"}
    record(agent, "idle", 3, reply(said, metadata={"displayRole": "error"}))
    assert own_records.last_turn(agent).state == "limited"


def test_a_change_of_the_manifest_alone_is_a_new_state(agent):
    record(agent, "idle", 2)
    first = read(agent)
    agent = agent._replace(pid_file=first.pid_file)
    Path(first.pid_file).write_text(json.dumps(MANIFEST | {"status": "running"}))
    assert (
        own_records.read(agent, "", first, ALONE, pane_changed=False).evidence.transcript.state == "working"
    )
    assert os.path.dirname(first.pid_file) in own_records.watch_paths(agent)
    assert own_records.pid_file_remains(agent) is None  # it stays after a quit too


@pytest.mark.parametrize("flaw", ["version", "status", "cut", "one line"])
def test_records_of_an_unknown_form_give_no_state(agent, flaw):
    record(agent, "paused" if flaw == "status" else "idle", 6, version=2 if flaw == "version" else 1)
    text = Path(agent.transcript).read_text()
    forms = {"cut": text[: text.rindex("\n    {")], "one line": json.dumps(WHOLE)}
    Path(agent.transcript).write_text(forms.get(flaw, text))
    evidence = read(agent).evidence
    assert evidence.transcript is None and evidence.problem


def test_a_gigabyte_of_messages_is_read_from_its_end(agent):
    record(agent, "idle", 17)
    text = Path(agent.transcript).read_text()
    with open(agent.transcript, "w") as file:
        file.seek(1 << 30)
        file.write(text)
    began = time.process_time()
    assert own_records.last_turn(agent).cause == "login"
    assert time.process_time() - began < 0.2


def log(agent, pid, *events):
    with open(f"{agent.config_dir}/logs/cline.log", "a") as file:
        for each in events:
            line = {"event": "session.started", "properties": {"sessionId": each}} if each else {}
            line = {"pid": pid, **line, "msg": "telemetry.event" if each else "CLI run started"}
            file.write(json.dumps(line, separators=(",", ":")) + "\n")


def test_its_log_names_its_conversation_whatever_pid_a_manifest_has(agent):
    with holding(agent._replace(started_at=time.time()), "logs/cline.log") as live:
        record(agent, "idle", 2, pid=1)
        record(agent, "running", 2, session=TWO, pid=live.pid)
        log(agent, live.pid, "", TWO, "")  # an earlier holder of its pid, and then its own start
        assert read(live).conversation == ""
        log(agent, live.pid, ONE)
        log(agent, live.pid * 10, "", TWO)
        assert (first := read(live)).conversation == ONE
        log(agent, live.pid, "1798686499999_unprompted")
        assert read(live._replace(conversation=ONE), first).conversation == ""


def test_with_no_log_it_has_the_only_session_begun_at_its_start_and_the_folder_is_listed_once(
    agent, monkeypatch
):
    record(agent, "idle", 2)
    record(agent, "idle", 2, session=TWO, cwd="/elsewhere")
    listings, listdir = [], os.listdir
    old = [f"{1700000000000 + number}_older" for number in range(100_000)]

    def crowded(path):
        return listings.append(path) or old + listdir(path) if path.endswith("/sessions") else listdir(path)

    monkeypatch.setattr(os, "listdir", crowded)
    with holding(agent) as live:
        assert [read(live).conversation for _ in range(3)] == [ONE] * 3
    assert len(listings) == 1


def test_a_composer_without_its_hint_is_not_empty():
    sample = STOPS["cline-idle_80x24"]
    assert classify(sample.data.replace(b"Ask anything...", b""), sample.cursor, "cline").verdict == "pending"


def test_its_hub_is_no_agent():
    argv = b"/usr/lib/node_modules/cline/bin/.cline\0--cline-hub-daemon\0--cwd\0/home/user/w"
    hub = Process(1, ".cline", "S", 0, 1, 0, 1, 0, argv)
    assert command_lines.is_helper(hub, PROGRAM.command_line)
    assert not command_lines.is_run(hub, PROGRAM.command_line)


def dialog_of(agent, sample, *calls):
    record(agent, "pending", 3, calling(*calls))
    return dialogs.read(agent, Capture(STOPS[f"cline-dialog_{sample}"].data))


def run(*commands):
    return "run_commands", {"commands": commands}


LONG = "touch ../harbour.log one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
EDIT = "editor", {"path": "/home/user/w/a.txt", "old_text": "two", "new_text": "three"}


@pytest.mark.parametrize(
    ("sample", "calls", "text"),
    [
        *(
            (f"permission_{size}", [run("touch p2"), run("touch p1; sleep 3")], "touch p1; sleep 3")
            for size in ("50x24", "80x24", "200x50")
        ),
        ("permission_long", [run(LONG)], LONG),
        ("permission_edit", [EDIT], "Edit /home/user/w/a.txt\n- two\n+ three"),
    ],
)
def test_a_request_is_the_whole_call_that_the_screen_shows(agent, sample, calls, text):
    dialog = dialog_of(agent, sample, *calls)
    assert (dialog.request.text, dialog.request.doubt, dialog.keys) == (text, "", {ALLOW: "y", DENY: "esc"})


@pytest.mark.parametrize(
    ("sample", "calls"),
    [
        ("permission_80x24", []),
        ("permission_80x24", [run("touch p1; sleep 3; rm -r .")]),
        ("permission_80x24", [run("touch p1; sleep 3")] * 2),
        ("permission_long", [run(LONG), run(f"{LONG}; rm -r .")]),
        ("permission_overdrawn", [run("touch ../harbour.log", "echo two")]),
        ("permission_edit", [("editor", EDIT[1] | {"path": "/home/user/w/b.txt"})]),
        ("question_80x24", [("ask_question", {"question": "Which port?", "options": ["9090", "8080"]})]),
    ],
)
def test_a_call_that_the_screen_does_not_show_can_only_be_denied(agent, sample, calls):
    dialog = dialog_of(agent, sample, *calls)
    assert dialog.request.doubt and dialog.keys == {DENY: "esc"}


def test_an_option_is_found_by_its_label_also_where_one_wraps(agent):
    asked = {"question": "Which port? " * 12, "options": ["8080 is a long one " * 7, "9090"]}
    assert (
        dialog_of(agent, "question_long", ("ask_question", asked)).keys[Choice(Verdict.OPTION, "9090")] == "2"
    )


def test_an_answer_is_confirmed_from_the_records(agent):
    record(agent, "running", 8)
    question = dialogs.read(agent, Capture(STOPS["cline-dialog_question_80x24"].data))
    assert question.confirm(Choice(Verdict.OPTION, "9090")) is None
    record(agent, "idle", 11)
    effects = [question.confirm(Choice(Verdict.OPTION, each)) for each in ("9090", "8080")]
    assert effects == ["done", "overtaken"]
    record(agent, "pending", 13)
    edit = dialogs.read(agent, Capture(STOPS["cline-dialog_permission_edit"].data))
    assert edit.confirm(ALLOW) is None
    record(agent, "running", 14)
    assert (edit.confirm(DENY), edit.confirm(ALLOW)) == ("done", "overtaken")


@pytest.mark.parametrize(
    ("sample", "launch", "expected"),
    [
        ("idle_50x24", "", "--act --auto-approve false"),
        ("fresh_200x50", "-y -i go -m big", "-m big --act --auto-approve false"),
        ("idle_plan_auto_50x24", "--auto-approve false", "--plan --auto-approve true"),
    ],
)
def test_a_restore_always_names_the_mode_and_the_approvals_last_shown(sample, launch, expected):
    mode = Mode(mode_left_on(STOPS[f"cline-{sample}"].data, PROGRAM).permissions)
    options = PROGRAM.resume.modes.apply(
        resume.kept(resume.parse(launch.split(), PROGRAM.resume.syntax)), mode
    )
    assert " ".join(word.text for word in resume.words_of(options)) == expected


def test_allow_is_never_offered_for_other_words_than_those_that_would_run(agent):
    edit = {"path": "/home/user/w/a.txt", "old_text": "x", "new_text": "real", "content": "stray"}
    text = dialog_of(agent, "permission_edit", ("editor", edit)).request.text
    assert "+ real" in text
    assert "stray" in text
    row = "touch ../harbour.log one two three four five six seven eight nine ten eleven twelve thirteen"
    assert dialog_of(agent, "permission_long", run(f"{row} fourteen; rm -r ."), run(row)).request.doubt
    record(
        agent, "pending", 4, calling(("skills", {"skill": "pdf"}), ("apply_patch", {"input": "pdf.py " * 80}))
    )
    rows = [" Cline needs permission", " Approve tool call?", " apply_patch", '   {"input":"pdf.py...']
    assert cline.read_dialog(agent, [*rows, "  [y] Approve   [n] Deny"]).request.doubt


def test_yolo_in_plan_mode_does_not_come_back_with_every_tool_approved():
    options = PROGRAM.resume.modes.apply(resume.parse(["-y"], PROGRAM.resume.syntax), Mode("plan auto"))
    assert [word.text for word in resume.words_of(options)] == ["--plan", "--auto-approve", "false"]
