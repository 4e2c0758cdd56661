"""OpenCode's and Kilo's conversation and last turn, from the log that all its processes share."""

import itertools
import os
import tracemalloc
from datetime import UTC, datetime

import pytest

from fm_guardian import settings
from fm_guardian.agents.opencode_records import logged_conversation, logged_turn
from fm_guardian.agents.scanner import Scanner
from tests.agents.test_opencode_dialogs import opencode  # noqa: F401
from tests.support.world import PROJECT, wait_for

# Each line of input is a title, and then perhaps a line for its log.
PROGRAM = r"""exec 9>>"$HOME/log/opencode.log"
while IFS="#" read -r title line; do
  [ -z "$line" ] || echo "$line" >&9
  printf '\033]0;%s\007' "$title"
done"""


def test_each_process_is_in_the_session_of_its_last_turn_until_its_title_changes(world):
    (world.user / "log").mkdir()
    program, scanner = world.script("opencode", PROGRAM), Scanner(settings.load())
    panes = {
        run: world.tmux("new-session", "-dP", "-F", "#{pane_id}", f"exec {program}") for run in ("a1", "b2")
    }

    def after(run, title, message=""):
        line = message and f"timestamp={datetime.now(UTC).isoformat()} level=INFO run={run} message={message}"
        world.tmux("send-keys", "-t", panes[run], f"{title}#{line}", "Enter")
        wait_for(lambda: world.tmux("display-message", "-p", "-t", panes[run], "#{pane_title}") == title)
        found = {each.agent.pane: each.agent.conversation for each in scanner.scan()}
        return [found[pane] for pane in panes.values()]

    after("b2", "OpenCode")
    assert after("a1", "OpenCode") == ["", ""]
    assert after("a1", "OpenCode 1", "loop session.id=ses_one step=0") == ["ses_one", ""]
    assert after("b2", "OC | Buoy", "loop session.id=ses_two step=0") == ["ses_one", "ses_two"]
    assert after("a1", "OC | Jetty") == ["ses_one", "ses_two"]
    after("b2", "OC | Buoy 2", "created id=ses_sub slug=x parentID=ses_two")
    assert after("b2", "OC | Buoy", "loop session.id=ses_sub step=0") == ["ses_one", "ses_two"]
    assert after("a1", "OpenCode") == ["", "ses_two"]  # /new
    assert after("a1", "OC | Slipway") == ["", "ses_two"]  # chosen from the list
    assert after("a1", "OC | Slipway 2", "loop session.id=ses_three step=0") == ["ses_three", "ses_two"]


def test_a_limit_whose_toast_has_faded_is_read_from_the_log(world):
    (world.user / "log").mkdir()
    stamp = f"timestamp={datetime.now(UTC).isoformat()} level=INFO run=a1 message="
    lines = world.root / "lines"
    lines.write_text(f"{stamp}{BEGUN}\n{stamp}{FAILED.format('The usage limit has been reached')}\n")
    idle = PROJECT / "tests/agents/samples/screens/kilo-idle.ansi"
    body = f'exec 9>>"$HOME/log/opencode.log"; cat {lines} >&9; printf "%s\\033[31;6H" "$(<{idle})"; read -r'
    world.tmux("-u", "new-session", "-d", "-x", 100, "-y", 36, f"exec {world.script('kilo', body)}")
    scanner = Scanner(settings.load())
    wait_for(lambda: [each.status.state for each in scanner.scan()] == ["limited"], "the limit")


BEGUN = "loop session.id=ses_a step=0"
ASKS = r'asking id=per_1 permission=bash patterns="[\"touch x\"]"'
QUESTION = "asking id=que_1 questions=1"
TRY_FAILED = '"stream error" session.id=ses_a small=false error.error="AI_APICallError: Overloaded"'
FAILED = r'process session.id=ses_a messageID=msg_1 error="{}" stack="AI_APICallError: 401\n  at x"'
SUBAGENT = ["created id=ses_b slug=x parentID=ses_a", "loop session.id=ses_b step=0"]


@pytest.fixture
def log(tmp_path):
    """Appends lines as this process, which stands for the agent, and gives what the log then says."""
    (tmp_path / "log").mkdir()
    path, times = tmp_path / "log/opencode.log", itertools.count(1e9)

    def write(file, run, messages):
        for each in messages:
            at = datetime.fromtimestamp(next(times), UTC).isoformat()
            file.write(f"timestamp={at} level=INFO run={run} message={each}\n".encode())

    with path.open("ab", buffering=0) as first, path.open("ab", buffering=0) as ours:
        write(first, "c3", ["init"])  # as Kilo's screen does, in the same process

        def append(*messages):
            for each in messages:
                write(ours, "a1", [each])
                with path.open("ab") as anothers:
                    write(anothers, "b2", ["loop session.id=ses_z step=0", "asking id=que_9 questions=1"])
            return logged_turn(os.getpid())

        append.path = path
        yield append


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["init"], None),
        ([BEGUN, "tracking hash=1"], ("working", "")),
        ([BEGUN, '"exiting loop" session.id=ses_a', "stream session.id=title-ses_a"], ("idle", "")),
        ([BEGUN, TRY_FAILED], ("working", "")),
        ([BEGUN, TRY_FAILED, "cancel session.id=ses_a"], ("idle", "")),
        ([BEGUN, "cancel session.id=ses_a", FAILED.format("Aborted")], ("idle", "")),
        ([BEGUN, TRY_FAILED, FAILED.format("Overloaded")], ("error", "overloaded")),
        ([BEGUN, FAILED.format("The usage limit has been reached")], ("limited", "")),
        ([BEGUN, FAILED.format("Token expired"), BEGUN], ("working", "")),
        ([BEGUN, ASKS], ("asking", "permission")),
        ([BEGUN, ASKS, "loop session.id=ses_a step=1"], ("working", "")),
        ([BEGUN, QUESTION], ("asking", "question")),
        ([BEGUN, QUESTION, "replied requestID=que_1 answers=x"], ("working", "")),
        ([BEGUN, QUESTION, "rejected requestID=que_1"], ("idle", "")),
        ([BEGUN, *SUBAGENT, '"exiting loop" session.id=ses_b'], ("working", "")),
        ([BEGUN, ASKS, *SUBAGENT], ("asking", "permission")),
    ],
)
def test_its_own_lines_give_its_last_turn(log, lines, expected):
    turn = log(*lines)
    assert (turn and turn[:2]) == expected
    assert log("cleanup prune=7.days") == turn


def test_the_database_says_what_came_of_a_prompt(log, opencode):  # noqa: F811
    opencode.database.executescript("UPDATE message SET session_id = 'ses_a' WHERE id = 'main'")
    log(BEGUN, ASKS)
    outside = {"approval": {"source": "manual", "outsideWorkspace": True}}
    said = []
    for state in ({}, {"metadata": outside}, {"metadata": outside | {"output": ""}}, {"status": "error"}):
        opencode.call("one", "bash", {"command": "touch x"}, at=2e12, **state)
        said.append((log().state, log().quote))
    assert said == [("asking", "touch x"), ("asking", "touch x"), ("working", ""), ("idle", "")]


def test_only_the_end_of_a_huge_log_is_read(log):
    os.truncate(log.path, 1 << 30)
    with log.path.open("a") as file:
        file.write("\n")
    tracemalloc.start()
    try:
        assert log(BEGUN).state == "working"
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    assert logged_conversation(os.getpid())[:2] == ("ses_a", str(log.path))
