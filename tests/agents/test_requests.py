"""The request that a real screen of Claude or Gemini makes with its records, and the stop that it is."""

import json
from pathlib import Path

import pytest

from fm_guardian.agents import dialogs
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.judge import with_request
from fm_guardian.agents.request import AgentRequest, Choice, DialogKind, Verdict
from fm_guardian.agents.states import AgentState, AgentStatus
from fm_guardian.panes.model import Capture
from fm_guardian.panes.screen import plain_text

SAMPLES = Path(__file__).with_name("samples")
ALLOW, DENY = Choice(Verdict.ALLOW), Choice(Verdict.DENY)
TOUCH = "touch ../harbour.log"
LONG = "set -e\n" + "".join(f"touch ../step-{n:02}.log\n" for n in range(1, 41)) + "rm -f ../last-line.log"
PLAN = "# Plan\n" + "\n".join(f"{n}. Do step {n} of the move" for n in range(1, 31))
DATABASES = [{"label": name, "description": f"Use {name}"} for name in ("Postgres", "SQLite", "MySQL")]
WHICH = {"question": "Which database should the service use?", "options": DATABASES}
AT = "2026-01-01T00:00:00Z"


def shell(sample, command, **more):
    return "Bash" if sample.startswith("claude") else "run_shell_command", {"command": command, **more}


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def read(tmp_path):
    """The dialog of a sample, with these calls waiting. `edit` is one replacement in its screen."""

    def read(sample, *calls, edit=("", ""), into="one.jsonl", backend="tmux"):
        harness = sample.partition("-")[0]
        numbered = [{"id": f"call{at}", "name": name} for at, (name, _) in enumerate(calls)]
        given = list(zip(numbered, (arguments for _, arguments in calls), strict=True))
        if harness == "claude":
            uses = ([call | {"type": "tool_use", "input": arguments}] for call, arguments in given)
            records = [{"type": "assistant", "message": {"id": "m", "content": use}} for use in uses]
        else:
            waiting = [call | {"args": arguments, "status": "scheduled"} for call, arguments in given]
            records = [{"type": "gemini", "toolCalls": waiting}]
        (tmp_path / into).unlink(missing_ok=True)
        write(tmp_path / into, [record | {"timestamp": AT, "cwd": str(tmp_path)} for record in records])
        screen = plain_text((SAMPLES / f"dialogs/{sample}.ansi").read_bytes())
        assert edit[0] in screen
        agent = Agent("1:1", 1, harness, cwd=str(tmp_path), backend=backend, conversation="one")
        agent = agent._replace(transcript=str(tmp_path / "one.jsonl"))
        return dialogs.read(agent, Capture(screen.replace(*edit).encode()))

    return read


@pytest.mark.parametrize("harness", ["claude-bash", "gemini-shell"])
def test_a_command_is_the_waiting_call_that_the_screen_shows(read, harness):
    for sample, command in ((harness, TOUCH), (f"{harness}-long", LONG)):
        others = [shell(sample, each) for each in (f"{command} x", command.replace("../", ".. /"))]
        dialog = read(sample, *others, shell(sample, command, description="Create the log"))
        assert (dialog.request.id, dialog.request.text, dialog.request.doubt) == ("call2", command, "")
        assert dialog.keys == {ALLOW: "1", DENY: "esc"}


@pytest.mark.parametrize("sample", ["claude-bash", "gemini-shell"])
@pytest.mark.parametrize(
    ("commands", "doubt"),
    [
        ([], "its records do not show it"),
        (["touch ../other.log"], "its screen and its records differ"),
        ([f"rm -r ..; {TOUCH}"], "its screen and its records differ"),
        (["touch .. /harbour.log"], "its screen and its records differ"),
        ([TOUCH, TOUCH], "several waiting calls look the same on its screen"),
        ([TOUCH, TOUCH.replace("bour", "\u200bbour")], "several waiting calls look the same on its screen"),
    ],
)
def test_a_command_that_the_records_do_not_prove_can_only_be_denied(read, sample, commands, doubt):
    dialog = read(sample, *(shell(sample, each) for each in commands))
    assert (dialog.request.text, dialog.request.doubt, dialog.keys) == (TOUCH, doubt, {DENY: "esc"})


def test_what_only_one_of_screen_and_record_hides(read):
    hidden = (" touch ../harbour", " touch ../<U+202E>harbour")
    assert read("claude-bash", shell("claude", TOUCH), edit=hidden).request.doubt
    assert not read("claude-bash", shell("claude", TOUCH.replace("/", "/\u202e")), edit=hidden).request.doubt
    tails = read("claude-bash-long", shell("claude", LONG), shell("claude", f"rm -r ..\n{LONG}")).request
    assert tails.doubt and tails.text.startswith("…\ntouch ../step-28.log\n")
    withheld = (f"\n {TOUCH}\n", "\n (value cannot be shown in full — approval withheld)\n")
    request = read("claude-bash", shell("claude", LONG), edit=withheld).request
    assert (request.text, request.doubt) == (LONG, "its screen does not show the command")


def test_gemini_s_place_in_its_queue_tells_identical_calls_apart(read):
    second = (f"Shell  {TOUCH}" + " " * 8, f"Shell  {TOUCH}  2 of 2")
    request = read("gemini-shell", *[shell("gemini", TOUCH)] * 2, edit=second).request
    assert (request.id, request.doubt) == ("call1", "")


def test_the_text_says_what_changes_a_command_s_meaning(read):
    unsandboxed = shell("claude", TOUCH, dangerouslyDisableSandbox=True, novel=[1])
    assert read("claude-bash", unsandboxed).request.text == f"(outside the sandbox)\n(novel: [1])\n{TOUCH}"
    elsewhere = shell("gemini", TOUCH, dir_path="sub")
    assert read("gemini-shell", elsewhere).request.text == f"(in the folder sub)\n{TOUCH}"


def test_a_subagent_s_request_is_in_its_own_transcript(read):
    assert not read(
        "claude-bash-subagent", shell("claude", TOUCH), into="one/subagents/a.jsonl"
    ).request.doubt
    assert not read("gemini-shell", shell("gemini", TOUCH), into="one/b.jsonl").request.doubt


def test_an_option_is_found_by_its_label_and_never_in_the_agent_s_words(read):
    call, imitation = shell("claude", TOUCH), " Do you want to proceed?\n ❯ 1. Yes\n   2. No\n\n Do you"
    last = (
        "1. Yes\n   2. Yes, and always allow access to /run/home/tester from this project",
        "1. No\n   2. Yes",
    )
    assert read("claude-bash", call, edit=last).keys[ALLOW] == "2"
    assert read("claude-bash", call, edit=(" Do you", imitation)).request.options[3] == "No"
    for edit in (
        ("1. Yes\n", "1. Yes, and tell Claude what to do next\n"),
        ("❯ 1. Yes\n   2", "  1. Yes\n ❯ 2"),
    ):
        assert "text field" in read("claude-bash", call, edit=edit).request.doubt


def test_a_draft_or_a_backend_with_no_check_leaves_only_deny(read):
    assert "draft" in read("claude-bash-behind-draft", shell("claude", "touch ../d2.log")).request.doubt
    assert "herdr" in read("claude-bash", shell("claude", TOUCH), backend="herdr").request.doubt


def test_an_edit_has_its_path_and_its_whole_change(read, tmp_path):
    (tmp_path / "README.md").write_text("# Title\nold\n")
    lines = [f"line {number}" for number in range(40)]
    edit = {"file_path": "README.md", "old_string": "old", "new_string": "\n".join(lines)}
    others = [edit | {"new_string": "line 39"}, edit | {"file_path": "NOTES.md"}]
    request = read("claude-edit-long", *(("Edit", each) for each in (*others, edit))).request
    assert (request.text, request.doubt) == ("\n+ ".join(["Edit README.md\n- old", *lines]), "")


def test_a_plan_is_approved_with_approvals_still_asked(read):
    dialog = read("claude-plan", ("ExitPlanMode", {"plan": PLAN}))
    assert (dialog.request.kind, dialog.request.text, dialog.keys[ALLOW]) == ("plan", PLAN, "2")
    assert read("claude-plan", ("ExitPlanMode", {"plan": "# Plan\n1. Stay"})).request.doubt


@pytest.mark.parametrize(("harness", "tool"), [("claude", "AskUserQuestion"), ("gemini", "ask_user")])
def test_a_question_s_options_are_its_own(read, harness, tool):
    another = WHICH | {"question": "Which should be dropped?"}
    dialog = read(f"{harness}-question-one", *((tool, {"questions": [each]}) for each in (another, WHICH)))
    assert dialog.request[:4] == (
        "call1",
        "question",
        f"{WHICH['question']}\n- Postgres: Use Postgres\n- SQLite: Use SQLite\n- MySQL: Use MySQL",
        ("Postgres", "SQLite", "MySQL"),
    )
    assert (dialog.request.doubt, dialog.keys[Choice(Verdict.OPTION, "MySQL")]) == ("", "3")


@pytest.mark.parametrize(
    ("sample", "questions"),
    [("several", [WHICH, WHICH]), ("review", [WHICH, WHICH]), ("multi", [WHICH | {"multiSelect": True}])],
)
def test_a_question_that_one_key_cannot_answer(read, sample, questions):
    request = read(f"claude-question-{sample}", ("AskUserQuestion", {"questions": questions})).request
    assert (request.id, "several" in request.doubt) == ("call0", True)


def test_the_records_say_whose_answer_it_got(read, tmp_path):
    dialog = read("claude-bash", shell("claude", TOUCH))
    assert dialog.confirm(ALLOW) is None
    write(tmp_path / "one.jsonl", [{"type": "call-started", "toolUseId": "call0"}])
    assert (dialog.confirm(ALLOW), dialog.confirm(DENY)) == ("done", "overtaken")


def test_no_other_screen_is_a_request():
    found = set()
    for path in SAMPLES.glob("screens/*.ansi"):
        agent = Agent("1:1", 1, path.name.partition("-")[0], cwd="/", backend="tmux")
        if agent.harness in ("claude", "gemini") and dialogs.read(agent, Capture(path.read_bytes())):
            found.add(path.stem)
    assert found
    assert not {
        name for name in found if not any(word in name for word in ("permission", "question", "plan"))
    }


def test_each_request_is_one_stop():
    def after(last, request_id, now, **more):
        request = AgentRequest(request_id, DialogKind.PERMISSION, "words", **more)
        return with_request(last._replace(request=None), request, last, now)

    unread = AgentStatus(AgentState.ASKING, since=1, stop_id="first")
    readable = after(after(after(unread, "screen-1", 2), "a", 3), "a", 4, doubt="a draft")
    assert (readable.since, readable.stop_id) == (1, "first")
    for later in (
        after(readable, "b", 5),
        after(readable, "a", 5, recorded_at=5),
        after(readable, "screen-2", 5),
    ):
        assert (later.since, later.stop_id != "first") == (5, True)
