"""Qwen Code, from its saved screens and records."""

import json
import os
from pathlib import Path

import pytest

from fm_guardian import settings
from fm_guardian.agents import dialogs, own_records, resume
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.answering.tool_calls import ALLOW, DENY
from fm_guardian.agents.messages import MessageTime
from fm_guardian.agents.modes import Mode
from fm_guardian.agents.programs.qwen import PROGRAM
from fm_guardian.agents.request import Choice, Doubt, Verdict
from fm_guardian.agents.screens import read_screen
from fm_guardian.host import proc
from fm_guardian.panes.model import Capture
from tests.support.screens import STOPS, classify

RECORDS = Path(__file__).with_name("samples") / "records"
TOKEN = "token-that-is-never-kept"
TOUCH = "run_shell_command", {"command": "touch ../harbour.log"}


def records(name):
    return list(map(json.loads, (RECORDS / f"qwen-transcript-{name}.jsonl").read_text().splitlines()))


def read_own(tmp_path, pane="", transcript="killed-mid-turn", edit=("", ""), **changes):
    """This process stands for the agent."""
    me, record = proc.read(os.getpid()), json.loads((RECORDS / "qwen-pid-file.json").read_text())
    record |= {"procStart": f"boot:{me.start_ticks}", "ipcToken": TOKEN} | changes
    files = {
        f"sessions/{me.pid}.json": json.dumps(record).replace(*edit),
        f"projects/-home-user-project/chats/{record['sessionId']}.jsonl": "\n".join(
            map(json.dumps, records(transcript))
        ),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    agent = Agent(me.fingerprint, me.pid, "qwen", config_dir=str(tmp_path), pane=pane)
    nobody = own_records.Neighbours(tuple, frozenset, tuple)
    return own_records.read(agent, "", None, nobody, pane_changed=True)


def test_its_pid_file_names_its_conversation_unless_it_is_stale(tmp_path):
    reading = read_own(tmp_path, transcript="limit")
    assert (reading.conversation[:8], reading.evidence.transcript.state) == ("bacbed9d", "limited")
    assert TOKEN not in repr(reading)
    assert read_own(tmp_path, procStart="boot:1").conversation == ""


@pytest.mark.parametrize(
    "damage", [{"schemaVersion": 2}, {"procStart": TOKEN}, {"sessionId": f"{TOKEN}!"}, {"edit": ("}", "")}]
)
def test_a_pid_file_that_we_cannot_read_is_a_problem_that_never_quotes_its_token(tmp_path, damage):
    reading = read_own(tmp_path, **damage)
    assert reading.evidence.problem and not reading.conversation and TOKEN not in repr(reading)


def test_an_open_turn_is_left_to_the_screen_if_there_is_one_since_esc_leaves_no_record(tmp_path):
    assert read_own(tmp_path).evidence.transcript.state == "working"
    assert read_own(tmp_path, pane="%1").evidence.transcript is None


@pytest.mark.parametrize(("code", "tries"), [(500, 7), (None, 7), (429, 77), (400, 1)])
def test_an_error_is_a_stop_only_at_its_last_try(code, tries):
    (error,) = records("retrying")
    error["systemPayload"]["uiEvent"]["status_code"] = code
    older = json.loads(json.dumps(error).replace("########6", "########5"))
    states = [
        PROGRAM.records.read_transcript(
            iter([error] * count + records("killed-mid-turn") + [older]), ""
        ).state
        for count in (tries - 1, tries)
    ]
    assert states == ["working", "error"]


@pytest.mark.parametrize(
    ("footer", "mode"),
    [
        ("⏸ Ask permissions (shift + tab to cycle)", "default"),
        ("Enter to steer · Ctrl+Q to queue · ⏸ Ask perm…", "default"),
        ("plan mode (shift + tab to cycle)", "plan"),
        ("Enter to steer · Ctrl+Q to queue · plan mode …", "plan"),
        ("auto-accept edits (shift + tab to cycle)", "auto-edit"),
        ("Auto mode (shift + tab to cycle)", "auto"),
        ("YOLO mode (shift + tab to cycle)", "yolo"),
        ("Enter to steer · Ctrl+Q to queue · A…", None),
        ("Press Ctrl+C again to exit.", None),
    ],
)
def test_it_is_resumed_in_the_mode_of_its_footer_whatever_its_flags_were(footer, mode):
    rules = PROGRAM.resume
    shown = rules.modes.on_screen(["  YOLO mode (", "─" * 9, ">", "─" * 9, f"  {footer}"], range(2, 3))
    assert rules.modes.knows(shown.permissions) == bool(mode)
    if mode:
        given = resume.kept(resume.parse(["-y", "--exclude-tools", "a", "b", "-c", "-i", "go"], rules.syntax))
        words = [word.text for word in resume.words_of(rules.modes.apply(given, shown))]
        assert words == ["--exclude-tools", "a", "b", "--approval-mode", mode]


def test_a_run_with_a_bare_prompt_is_never_repeated():
    with pytest.raises(resume.UnclearLaunchError, match="a prompt"):
        resume.kept(resume.parse(["fix it"], PROGRAM.resume.syntax))


def test_a_suggestion_is_no_draft_but_the_same_words_typed_are():
    sample = STOPS["qwen-idle_suggestion"]
    capture, shown = Capture(sample.data, sample.cursor), MessageTime(0)
    assert read_screen(capture, PROGRAM, shown, settings.load())[1] == Mode("Ask permissions", "mock-model")
    typed = sample.data.replace(b"\x1b[38;5;103m\x1b[49moted", b"oted")
    verdicts = [classify(data, sample.cursor, "qwen").verdict for data in (sample.data, typed)]
    assert verdicts == ["empty", "pending"]


def test_an_old_error_above_a_prompt_that_esc_took_back_is_no_stop():
    sample = STOPS["qwen-error_401"]
    drafted = sample.data.replace(b"Type your message", b"Any news")
    states = [
        read_screen(Capture(data, (12, sample.cursor_y)), PROGRAM, MessageTime(0), settings.load())[0].state
        for data in (drafted, drafted.replace(b"(Press Ctrl+Y to retry)", b""))
    ]
    assert states == ["error", "idle"]


@pytest.fixture
def dialog(tmp_path):
    def read(name, *calls):
        parts = [
            {"functionCall": {"id": f"call{at}", "name": tool, "args": given}}
            for at, (tool, given) in enumerate(calls)
        ]
        path = tmp_path / "chat.jsonl"
        path.write_text(json.dumps(records("permission-pending")[-1] | {"message": {"parts": parts}}) + "\n")
        agent = Agent("1:1", 1, "qwen", cwd=str(tmp_path), backend="tmux", transcript=str(path))
        return dialogs.read(agent, Capture(STOPS[f"qwen-dialog_{name}"].data))

    return read


@pytest.mark.parametrize("name", ["shell", "50x24", "100x30"])
def test_a_command_can_be_allowed_only_if_screen_and_record_agree(dialog, name):
    other = "run_shell_command", {"command": "touch ../harbour.log; rm x"}
    found = dialog(f"permission_{name}", other, TOUCH)
    assert (found.request.id, found.request.doubt, found.keys) == ("call1", "", {ALLOW: "1", DENY: "esc"})
    assert dialog(f"permission_{name}", other).request.doubt == Doubt.DIFFER


def test_a_command_whose_end_is_hidden_can_only_be_denied(dialog):
    command = "\n".join(f"touch ../line{at} " + "word " * 30 * (at == 1) for at in range(50))
    assert dialog("permission_long", ("run_shell_command", {"command": command})).keys == {DENY: "esc"}


def test_an_edit_a_plan_and_a_question_have_their_own_keys(dialog, tmp_path):
    (tmp_path / "n.txt").write_text("one\ntwo\n")
    edit = dialog(
        "permission_edit", ("edit", {"file_path": "n.txt", "old_string": "two", "new_string": "three"})
    )
    assert (edit.request.text, edit.keys[ALLOW]) == ("Edit n.txt\n- two\n+ three", "1")
    plan = dialog(
        "permission_plan", ("exit_plan_mode", {"plan": "# Plan\n1. Read the **ledger**\n2. Fix it"})
    )
    assert (plan.request.kind, plan.keys[ALLOW]) == ("plan", "3")
    asked = {"question": "Which branch should I merge first?", "options": [{"label": "search"}]}
    question = dialog("question", ("ask_user_question", {"questions": [asked]}))
    assert question.keys == {Choice(Verdict.OPTION, "search"): "2", DENY: "esc"}
