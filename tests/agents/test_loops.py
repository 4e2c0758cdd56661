"""Loops, from the records that the real agents wrote and from new ones in Claude Code's form."""

import json
import threading

import pytest

from fm_guardian.agents import loops, opencode_records, transcripts
from fm_guardian.agents.judge import LiveEvidence, RecordEvidence, judge
from fm_guardian.agents.loops import Streak, Trail
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource, StateCause
from tests.support.calls import (
    SAMPLES,
    append,
    bytes_read,
    call,
    failures,
    opencode_database,
    prompt,
    reply,
    result,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "transcript.jsonl"


def follow(path, text="", trail=None, harness="claude"):
    append(path, text)
    return loops.follow(str(path), program_of(harness).records.steps, trail or Trail())


@pytest.mark.parametrize("harness", ["claude", "codex", "gemini", "qwen", "copilot", "pi"])
def test_each_programs_failures_are_counted_as_they_are_written(path, harness):
    trail, counts, text = Trail(), [], (SAMPLES / f"{harness}.jsonl").read_text()
    for at in range(0, len(text), 97):  # so most looks meet half a line
        trail = follow(path, text[at : at + 97], trail, harness)
        counts.append(trail.streak.failures)
    assert counts == sorted(counts) and set(counts) == {0, 1, 2, 3, 4}
    assert trail.streak.words in ("sh check.sh", "ls /no/such/harbour")
    assert follow(path, harness=harness).streak == trail.streak


def test_the_failures_in_opencodes_database_count_once(tmp_path):
    database, session = opencode_database(tmp_path)
    trail = opencode_records.logged_calls({database}, session, 0, Trail())
    assert (trail.streak.failures, trail.streak.words) == (4, "ls /no/such/harbour")
    assert opencode_records.logged_calls({database}, session, 0, trail) == trail
    assert not opencode_records.logged_calls(
        {database}, session, trail.streak.failed_at, trail
    ).streak.failures


def test_a_script_of_codex_fails_with_its_command_or_by_itself(path):
    trail, failed = Trail(), []
    for line in (SAMPLES / "codex-scripts.jsonl").read_text().splitlines(keepends=True):
        trail = follow(path, line, trail, "codex")
        failed += [trail.streak.failures] if "call_output" in line else []
    assert failed == [1] * 5 and not trail.streak.failures


def test_the_calls_in_which_codex_waits_for_a_slow_command_are_part_of_it(path):
    def item(kind, **payload):
        return json.dumps({"type": "response_item", "payload": {"type": kind, **payload}}) + "\n"

    def cycle(session, chars=""):
        waits = json.dumps({"session_id": session, "chars": chars})
        return (
            item("function_call", name="exec_command", arguments='{"cmd": "make test"}')
            + item("function_call_output", output=f"Process running with session ID {session}\nOutput:\n")
            + item("function_call", name="write_stdin", arguments=waits)
            + item("function_call_output", output="Process exited with code 1\nOutput:\n1 failed")
        )

    assert follow(path, "".join(map(cycle, range(15))), harness="codex").streak.is_loop
    assert not follow(path, cycle(16, "y"), harness="codex").streak.is_loop


def test_a_loop_dates_from_its_fifteenth_failure(path):
    trail = follow(path, prompt() + failures(14) + call())
    assert not trail.streak.is_loop
    trail = follow(path, result(at=1000), trail)
    for text in ("", call(command="make test", description="Once more"), result(), failures(50)):
        trail = follow(path, text, trail)
        assert (trail.streak.is_loop, trail.streak.looped_at) == (True, 1000)
    assert follow(path).streak == trail.streak


@pytest.mark.parametrize(
    "text",
    [
        call(command="make"),
        call() + result(failed=False),
        call() + result("2 failed"),
        prompt(),
        reply(),
        "{\n",
    ],
    ids=["another call", "a success", "another failure", "a prompt", "the turn's end", "a damaged record"],
)
def test_what_ends_a_loop(path, text):
    trail = follow(path, failures(20))
    assert trail.streak.is_loop and not follow(path, text, trail).streak.is_loop


@pytest.mark.parametrize(
    "cycle",
    [
        lambda n: failures(1) + call("Edit", file_path="a.py", new_string=str(n)) + result(failed=False),
        lambda n: call(command="gh run view") + result("in progress", failed=False),
        lambda n: call() + result(f"{40 - n} failed in 3s"),
    ],
    ids=["edits between", "a poll", "fewer failures each time"],
)
def test_what_is_no_loop(path, cycle):
    trail = Trail()
    for number in range(30):
        trail = follow(path, cycle(number), trail)
        assert trail.streak.failures <= 1


@pytest.mark.parametrize(
    "said",
    [
        "1 failed in {n}.{n}s (0:00:{n:02})",
        "real 0m{n}.003s, took {n} ms",
        "2026-12-{n:02}T06:17:{n:02}.{n}Z refused",
        "(node:{n}) died, pid={n}",
        "Chunk ID: f{n:x}e\nWall time: 0.{n} seconds",
        "<Job object at 0x7f00{n:04x}>",
        "npm error A complete log is in: /home/user/.npm/_logs/2026-12-31T06_55_{n:02}_6{n:02}Z-debug-0.log",
        "tmp_path = PosixPath('/tmp/pytest-of-user/pytest-{n}/test_a0')",
        "thread 'a' (40{n}) panicked at src/lib.rs:3:5",
        "Full output: /tmp/pi-bash-{n:x}.log",
    ],
)
def test_times_and_ids_do_not_make_another_result(path, said):
    assert follow(path, "".join(call() + result(said.format(n=n)) for n in range(1, 16))).streak.is_loop


def test_a_loop_of_huge_results_is_found_and_then_only_what_is_appended_is_read(path):
    cycle = call() + result("failed\n" * 150_000)
    trail = follow(path, prompt() + cycle * 15)
    before = bytes_read(thread=threading.get_native_id())
    assert trail.streak.is_loop and follow(path, cycle, trail).streak.failures == 16
    assert len(cycle) <= bytes_read(thread=threading.get_native_id()) - before < len(cycle) + 1000


def test_a_line_too_long_to_hold_is_passed_over(path, monkeypatch):
    monkeypatch.setattr(transcripts, "_LONGEST_LINE", 1000)
    trail = follow(path, failures(3) + result("x" * 5000) + failures(2))
    assert (trail.streak.failures, trail.offset) == (2, path.stat().st_size)


def test_a_transcript_that_was_cut_is_read_afresh(path):
    trail = follow(path, failures(20))
    path.write_text(failures(2))
    assert follow(path, "", trail).streak.failures == 2


def test_a_loop_is_one_stop_in_a_turn_and_gives_way_to_any_other_state():
    def judged(state, previous, now):
        turn = state and AgentStatus(state, source=EvidenceSource.TRANSCRIPT, since=now)
        loop = Streak(words="make test", failures=15, looped_at=100)
        return judge(LiveEvidence(1, records=RecordEvidence(transcript=turn), loop=loop), previous, now, 60)

    first = status = judged(AgentState.WORKING, None, 101)
    assert (first.state, first.cause, first.since) == (AgentState.STALLED, StateCause.LOOP, 100)
    assert first.in_turn and first.quote == "make test"
    for state, now in ((AgentState.WORKING, 102), (None, 103), (AgentState.WORKING, 9000)):
        status = judged(state, status, now)
        assert (status.cause, status.stop_id) == (StateCause.LOOP, first.stop_id)
    for state in (AgentState.IDLE, AgentState.ASKING, AgentState.ERROR):
        assert judged(state, status, 9001).state is state
