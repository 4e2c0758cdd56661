"""Copilot CLI, from one real session's records and screens."""

import contextlib
import json
import os
import time
from pathlib import Path

import pytest

from fm_guardian.agents import dialogs, own_records, resume
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.answering.tool_calls import ALLOW, DENY
from fm_guardian.agents.modes import Mode
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.request import Choice, Verdict
from fm_guardian.agents.screens import mode_left_on
from fm_guardian.panes.model import Capture
from tests.support.holding import holding
from tests.support.screens import STOPS

PROGRAM = program_of("copilot")
SESSION = (Path(__file__).with_name("samples") / "records/copilot-session.jsonl").read_text().splitlines(True)
ONE, TWO = "11111111-one", "22222222-two"


@pytest.fixture
def agent(tmp_path):
    path = tmp_path / f"session-state/{ONE}/events.jsonl"
    path.parent.mkdir(parents=True)
    known = {"config_dir": str(tmp_path), "conversation": ONE, "transcript": str(path), "backend": "tmux"}
    return Agent("1:1", os.getpid(), "copilot", cwd="/home/user/w", **known)


def record(agent, lines):
    """The session as it was after that many records."""
    Path(agent.transcript).write_text("".join(SESSION[:lines]))


def read(agent, before=None):
    return own_records.read(agent, "", before, None, pane_changed=False)


def test_the_records_alone_give_each_state_of_a_session(agent):
    ranges = {
        None: [(1, 2)],
        ("idle", ""): [
            (6, 6),
            (17, 17),
            (26, 26),
            (36, 36),
            (45, 45),
            (60, 60),
            (67, 68),
            (92, 92),
            (111, 111),
        ],
        ("asking", "permission"): [(11, 11), (22, 22), (51, 54), (65, 66), (78, 80), (108, 109)],
        ("asking", "question"): [(30, 31), (40, 40)],
        ("error", "login"): [(96, 103)],
    }
    expected = {at: state for state, spans in ranges.items() for a, b in spans for at in range(a, b + 1)}
    for lines in range(1, len(SESSION) + 1):
        record(agent, lines)
        turn = own_records.last_turn(agent)
        assert (turn and turn[:2]) == expected.get(lines, ("working", "")), lines


def test_a_transcript_of_an_unknown_version_gives_no_state(agent):
    Path(agent.transcript).write_text("".join(SESSION[:6]).replace('"version": 1', '"version": 2'))
    evidence = own_records.read(agent, None, None, None, pane_changed=True).evidence
    assert evidence.transcript is None and "a version that we do not know" in evidence.problem


def test_a_transcript_of_a_gigabyte_is_read_from_its_end(agent):
    with open(agent.transcript, "w") as file:
        file.write(SESSION[0])
        file.seek(1 << 30)
        file.write("\n" + "".join(SESSION[1:11]))
    began = time.process_time()
    assert own_records.last_turn(agent)[:2] == ("asking", "permission")
    assert time.process_time() - began < 0.2


@pytest.fixture
def hold(agent):
    with contextlib.ExitStack() as stack:
        yield lambda *names: stack.enter_context(holding(agent, *names))


def test_its_log_names_its_conversation_among_those_that_it_has_locked(agent, hold):
    live = hold("logs/process-1-7.log", *(f"session-state/{each}/inuse.7.hold" for each in (ONE, TWO)))
    reading = None
    for session in (ONE, TWO, ONE, "33333333-resumed"):
        with open(f"{agent.config_dir}/logs/process-1-7.log", "a") as log:
            log.write(f"T [INFO] Registering foreground session: {session}\nT [INFO] Something else\n")
        reading = read(live._replace(transcript=reading.transcript if reading else ""), reading)
        lock = f"{agent.config_dir}/session-state/{session}/inuse.7.lock" if session in (ONE, TWO) else ""
        assert (reading.conversation, reading.pid_file) == (session, lock)
    assert f"{agent.config_dir}/logs" in own_records.watch_paths(live)


def test_with_no_log_the_lock_last_used_counts_and_a_stale_one_never_does(agent, hold):
    stale = hold()
    Path(agent.transcript).with_name(f"inuse.{stale.pid}.lock").write_text(f"{stale.pid}\n")
    assert read(stale).conversation == ""
    live = hold(*(f"session-state/{each}/inuse.7.hold" for each in (ONE, TWO)))
    Path(agent.config_dir, f"session-state/{TWO}/inuse.7.lock").touch()
    assert read(live).conversation == TWO
    record(agent, 6)
    os.utime(agent.transcript, (time.time() + 1,) * 2)
    assert read(live).conversation == ONE


def test_a_crash_leaves_its_lock_and_a_quit_removes_it(agent):
    lock = Path(agent.transcript).with_name("inuse.7.lock")
    ended = agent._replace(pid_file=str(lock))
    assert own_records.pid_file_remains(ended) is False
    lock.touch()
    assert own_records.pid_file_remains(ended) is True


def dialog_at(agent, lines, sample):
    record(agent, lines)
    return dialogs.read(agent, Capture(STOPS[f"copilot-dialog_{sample}"].data))


@pytest.mark.parametrize(
    ("sample", "lines", "words", "keys", "answered_by", "answer"),
    [
        *(
            (f"permission_{size}", 11, "touch ../harbour.log", {ALLOW: "1"}, 12, ALLOW)
            for size in ("50x24", "80x24", "200x50")
        ),
        ("permission_contrast", 80, "touch ../harbour.log", {ALLOW: "1"}, 81, ALLOW),  # a subagent's
        ("permission_folder", 22, "thirteen fourteen\\necho b", {ALLOW: "1"}, 23, DENY),
        ("permission_create", 52, "a.txt\n+ one\n+ two", {ALLOW: "1"}, 53, ALLOW),
        ("question_second", 30, "- 8080\n- 9090", {Choice(Verdict.OPTION, "9090"): "enter"}, 32, None),
        ("question_50x24", 30, "Which port?", {Choice(Verdict.OPTION, "8080"): "enter"}, 32, "another"),
        ("plan", 108, "Do **this**", {}, 110, DENY),
    ],
)
def test_a_request_is_shown_whole_and_its_answer_is_confirmed(
    agent, sample, lines, words, keys, answered_by, answer
):
    dialog = dialog_at(agent, lines, sample)
    assert words in dialog.request.text
    if keys:
        assert (dialog.request.doubt, dialog.keys) == ("", keys | {DENY: "esc"})
    else:  # the option that keeps approvals, and not the one that is selected
        assert dialog.keys == {ALLOW: "2", DENY: "esc"}
    choice = answer if isinstance(answer, Choice) else next(iter(keys))
    assert dialog.confirm(choice) is None
    record(agent, answered_by)
    assert dialog.confirm(choice) == ("overtaken" if answer == "another" else "done")


@pytest.mark.parametrize(("lines", "sample"), [(52, "permission_80x24"), (6, "permission_80x24")])
def test_a_command_that_is_not_the_recorded_one_can_only_be_denied(agent, lines, sample):
    dialog = dialog_at(agent, lines, sample)
    assert dialog.request.doubt and dialog.keys == {DENY: "esc"}


@pytest.mark.parametrize("sample", ["trust_80x24", "autopilot"])
def test_a_dialog_that_grants_something_lasting_is_no_request(agent, sample):
    assert dialog_at(agent, 11, sample) is None


def test_its_mode_is_in_its_footer_and_in_its_records(agent):
    shown = {"idle_50x24": "interactive", "error_401_plan": "plan", "idle_autopilot": "autopilot allow-all"}
    for sample, permissions in (shown | {"busy_80x24": ""}).items():
        assert mode_left_on(STOPS[f"copilot-{sample}"].data, PROGRAM).permissions == permissions
    for lines, permissions in {6: "interactive", 98: "autopilot", 111: "plan allow-all"}.items():
        record(agent, lines)
        assert own_records.recorded_mode(agent, agent.transcript).permissions == permissions


@pytest.mark.parametrize(
    ("launch", "permissions", "typed", "expected"),
    [
        ("--yolo --autopilot -i go", "interactive", "", "--mode interactive"),
        ("--deny-tool write", "plan allow-all", "", "--deny-tool write --mode plan --allow-all"),
        ("--allow-all-tools", "interactive", "/allow-all", "--allow-all-tools --mode interactive"),
        ("--allow-all-tools", "interactive", "/allow-all off", "--mode interactive"),
        ("--allow-tool write shell", "interactive", "/reset-allowed-tools", "--mode interactive"),
        ("--allow-all-tools --allow-all", "plan", "", "--mode plan"),
    ],
)
def test_a_restore_gives_no_grant_that_was_taken_back(agent, launch, permissions, typed, expected):
    record(agent, 6)
    Path(agent.config_dir, "command-history-state.json").write_text(json.dumps({"commandHistory": [typed]}))
    mode = Mode(permissions, withdrawn=own_records.recorded_mode(agent, agent.transcript).withdrawn)
    options = PROGRAM.resume.modes.apply(
        resume.kept(resume.parse(launch.split(), PROGRAM.resume.syntax)), mode
    )
    assert " ".join(word.text for word in resume.words_of(options)) == expected


@pytest.mark.parametrize(
    ("mode", "is_kept"),
    [
        (Mode("interactive"), True),
        (Mode("plan"), False),
        (Mode("interactive", withdrawn=("--allow-tool",)), False),
    ],
)
def test_a_variable_that_allows_everything_goes_with_the_grants(mode, is_kept):
    assert ("COPILOT_ALLOW_ALL" not in PROGRAM.resume.variables_left_out(mode)) == is_kept
