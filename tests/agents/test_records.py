"""The agents' own records, and how they are weighed against the screen."""

import json
import threading
from pathlib import Path

import pytest

from fm_guardian.agents import own_records, transcripts
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.conversations import ConversationClues, prove
from fm_guardian.agents.judge import LiveEvidence, RecordEvidence, TerminalEvidence, judge
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource, StateCause
from fm_guardian.agents.transcripts import Conversation

RECORDS = Path(__file__).with_name("samples") / "records"
QUESTION, COMMAND = "Which branch should I merge first?", "touch ../harbour.log"
EXPECTED = {
    "after-exit": None,
    "after-sighup": None,
    "turn-complete": {"state": "idle"},
    "interrupted": {"state": "idle"},
    "permission-denied": {"state": "idle"},
    "limit-auto-continued": {"state": "idle"},
    "killed-mid-turn": {"state": "working", "tool_pending": False},
    "permission-pending": {"state": "working", "tool_pending": True, "quote": COMMAND},
    "claude question-pending": {"state": "working", "tool_pending": True, "quote": QUESTION},
    "codex question-pending": {"state": "asking", "cause": "question", "quote": QUESTION},
    "copilot question-pending": {"state": "asking", "cause": "question", "quote": "Which port?"},
    "copilot permission-pending": {"state": "asking", "cause": "permission", "quote": COMMAND},
    "copilot limit": {"state": "limited", "until": None},
    "claude limit": {"state": "limited", "until": 1798274169, "waits_itself": True},
    "limit-cancelled": {"state": "limited", "until": 1798282800, "waits_itself": False},
    "limit-weekly": {"state": "limited", "until": 1798533491, "waits_itself": False},
    "limit_today": {"state": "limited", "until": 1798275189},
    "limit_other_day": {"state": "limited", "until": 1798534413},
    "gemini limit": {"state": "limited", "until": pytest.approx(1798285113.142, abs=0.01)},
    "qwen limit": {"state": "limited", "until": 1798563600},
    "qwen question-pending": {"state": "asking", "cause": "question", "quote": "Which port?"},
    "qwen retrying": {"state": "working"},
    "pi limit": {"state": "limited", "until": None},
    "gemini error_401": {
        "state": "error",
        "cause": "other",
    },  # the sample begins after the error's own record
    "pi error_stream_cut": {"state": "idle"},  # Pi takes it for a finished answer
} | {
    f"error_{name}": {"state": "error", "cause": cause}
    for cause, names in {
        "login": ("401", "401_login"),
        "rate-limit": ("429", "429_api_key"),
        "overloaded": ("500", "529", "overloaded"),
        "context": ("context",),
        "credit": ("credit",),
        "network": ("stream_cut", "stream_cut_gave_up"),
    }.items()
    for name in names
}


@pytest.mark.parametrize("path", sorted(RECORDS.glob("*-transcript-*")), ids=lambda path: path.stem)
def test_every_sample_transcript_gives_its_state(path, tmp_path):
    harness, name = path.stem.split("-transcript-")
    expected = EXPECTED.get(f"{harness} {name}") or EXPECTED[name]
    untidy = tmp_path / "untidy"
    untidy.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n"))
    for each in (path, untidy):
        status = program_of(harness).records.read_transcript(transcripts.newest_first(str(each)), "UTC")
        assert (status and {field: getattr(status, field) for field in expected}) == expected


def test_claudes_pid_files_give_the_process_the_conversation_and_the_state():
    rows = map(json.loads, (RECORDS / "claude-pid-files.jsonl").read_text().splitlines())
    found = [program_of("claude").records.read_pid_file(row) for row in rows]
    assert [each.status[:2] for each in found] == [("idle", ""), ("working", ""), ("asking", "permission")]
    assert (found[0].start_ticks, found[0].conversation[:8]) == (131994, "4f7d28b1")


def test_records_longer_than_a_read_come_whole_and_newest_first(tmp_path):
    rows = [{"number": number, "text": "x" * 9000 * number} for number in range(12)]
    (tmp_path / "log").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert list(transcripts.newest_first(str(tmp_path / "log"))) == rows[::-1]


def test_a_read_that_hangs_is_given_up_and_not_begun_again(tmp_path, monkeypatch):
    released, begun = threading.Event(), []
    monkeypatch.setattr(own_records, "file_signature", lambda path: begun.append(released) or released.wait())
    agent = Agent("boot:1:1", 1, "claude", config_dir=str(tmp_path))
    try:
        problems = [own_records.read(agent, "", None, None, pane_changed=True).evidence.problem for _ in "12"]
        assert all(problem.startswith(f"{tmp_path}: no answer within") for problem in problems)
        assert len(begun) <= 1
    finally:
        released.set()


def said(source, text, since=0, **fields):
    state, _, cause = text.partition(" ")
    return AgentStatus(AgentState(state), StateCause(cause), EvidenceSource(source), since, **fields)


def evidence(pid_file="", transcript="", screen="", written=900):
    records = RecordEvidence(
        said("pid file", pid_file, 800) if pid_file else None,
        said("transcript", transcript, written) if transcript else None,
        written_at=written,
    )
    shown = said("screen", screen, menu_open=screen.startswith("asking")) if screen else None
    return LiveEvidence(started_at=500, records=records, screen=shown)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (evidence(), "unknown"),
        (evidence("idle", "limited", "idle"), "limited"),
        (evidence("idle", "working", "idle"), "idle"),
        (evidence("idle", "working", "error login"), "error login"),
        (evidence("idle", "idle", "error login"), "idle"),
        (evidence("working", "working", "idle"), "working"),
        (evidence("working", "idle", "idle", written=700), "working"),
        pytest.param(evidence("working", "idle", "idle"), "idle", id="background work is no turn"),
        (evidence("asking other", "limited"), "limited"),
        (evidence("asking permission", "working", "unknown"), "asking permission"),
        (evidence("", "working", "asking permission"), "asking permission"),
        (evidence("", "error overloaded", "working"), "working"),
        (evidence("", "error other", "error login"), "error login"),
        pytest.param(evidence("", "working", "idle", written=100), "idle", id="a turn cut before a resume"),
        pytest.param(evidence("", "working", "idle", written=499.6), "idle", id="restored within a second"),
        pytest.param(evidence("", "working", "idle", written=500.4), "working", id="a turn from its start"),
        pytest.param(
            evidence("", "idle", "unknown", written=100), "unknown", id="resumed at an unknown screen"
        ),
        pytest.param(evidence("", "idle", "asking startup", written=100), "asking startup", id="at a picker"),
    ],
)
def test_records_and_screen_are_weighed(given, expected):
    assert " ".join(judge(given, None, 1000, 3600)[:2]).strip() == expected


def test_a_frozen_turn_stalls_from_its_last_progress_and_a_moving_one_never_does():
    frozen = moving = None
    for now in range(1000, 9000, 1000):
        given = evidence("", "working", "working")
        frozen = judge(given, frozen, now, 3600)
        moving = judge(given._replace(screen=given.screen._replace(progress=str(now))), moving, now, 3600)
        assert (frozen.state, moving.state) == ("stalled" if now > 4500 else "working", "working")
    assert (frozen.since, moving.since) == (900, 900)


@pytest.mark.parametrize(
    ("screens", "lost"),
    [
        ({0: "working", 1: ""}, True),
        ({0: "working", 1: "", 30: ""}, True),
        ({0: "working", 1: "", 31: ""}, False),
        ({0: "working", 1: "", 2: "idle", 3: ""}, False),
        ({0: "working", 1: "", 4: "unknown"}, False),
        ({0: "working", 1: "unknown", 3: "unknown"}, True),
        ({0: "asking permission", 1: "unknown"}, True),
        ({0: "working", 1: "unknown", 4: "unknown"}, False),
        ({0: "idle", 1: "unknown"}, False),
        ({0: "idle", 1: ""}, False),
    ],
)
def test_a_turn_is_remembered_only_for_as_long_as_an_exit_takes(screens, lost):
    status = None
    for second, screen in screens.items():
        status = judge(evidence(screen=screen), status, 1000 + second, 3600)
    assert (status.state, status.lost_in_turn) == ("unknown", lost)


def test_a_stop_keeps_its_identity_when_the_record_follows_the_screen():
    first = judge(evidence("idle", "working", "error login"), None, 1000, 3600)
    second = judge(evidence("idle", "error login", "error login"), first, 1001, 3600)
    assert (first.source, second.source, second.stop_id) == ("screen", "transcript", first.stop_id)


OURS, LATER = Conversation("ours", "/a", 101, "fix the build"), Conversation("later", "/b", 500, "other work")
OLD = Conversation("old", "/c", 1, "old work")


@pytest.mark.parametrize(
    ("clues", "candidates", "proven"),
    [
        ({}, [OURS], OURS),
        ({}, [LATER], None),
        ({"rivals": (99,)}, [OURS], None),
        ({}, [OURS, LATER], None),
        ({"rivals": (499,)}, [OURS, LATER], OURS),
        ({"taken": {"later"}}, [OURS, LATER], OURS),
        ({"taken": {"ours"}}, [OURS], None),
        ({"open_files": {"/b"}}, [OURS, LATER], LATER),
        ({"title_name": "other work"}, [OURS, LATER], LATER),
        ({"title_name": "fix the…", "rivals": (99,)}, [OURS, LATER], OURS),
        ({"title_name": ""}, [OURS], None),
        ({"presumed": OLD}, [OLD], OLD),
        ({"presumed": OLD}, [OLD, LATER], None),
        ({"presumed": OLD, "title_name": "something new"}, [OLD], None),
    ],
)
def test_a_conversation_needs_proof(clues, candidates, proven):
    assert prove(ConversationClues(started_at=100, **clues), candidates) == proven


@pytest.mark.parametrize(("recorded_at", "since"), [(1001, 1000), (1050, 1050)])
def test_a_turn_that_was_never_seen_to_run_still_dates_the_rest_after_it(recorded_at, since):
    screen = AgentStatus(AgentState.IDLE, source=EvidenceSource.SCREEN)
    restored = judge(LiveEvidence(990, screen=screen), None, 1000, 3600)
    turn = AgentStatus(AgentState.IDLE, source=EvidenceSource.TRANSCRIPT, since=recorded_at, key="turn")
    later = LiveEvidence(990, records=RecordEvidence(transcript=turn), screen=screen)
    assert judge(later, restored, 1060, 3600).since == since


@pytest.mark.parametrize("transcript", ["", "working"])
def test_a_prompt_stays_one_stop_while_its_pane_cannot_be_read(transcript):
    shown = evidence("", transcript, "asking permission")
    first = judge(shown, None, 1000, 3600)
    blind = judge(shown._replace(screen=None), first, 1010, 3600)
    again = judge(shown, blind, 1020, 3600)
    assert {(each.state, each.stop_id) for each in (first, blind, again)} == {("asking", first.stop_id)}
    assert blind.in_turn


def after(given, **records):
    """A later look, by which its transcript has grown."""
    return given._replace(records=given.records._replace(progress="longer", **records))


NO_TERMINAL, TERMINAL = TerminalEvidence(0), TerminalEvidence(910)
SILENCE = TERMINAL._replace(hides_prompts=True)
IN_AN_OPEN_TURN = {
    "asking permission": evidence("asking permission", "working", "asking permission"),
    "stalled no-progress": evidence("working", "working", "working"),
    "asking question": evidence("", "working", "asking question"),
    "error login": evidence("idle", "working", "error login"),
    "stalled silent": evidence("", "working")._replace(terminal=SILENCE),
}


@pytest.mark.parametrize(
    ("stop", "screen", "terminal"),
    [
        *((stop, screen, None) for stop in IN_AN_OPEN_TURN for screen in ("", "unknown")),
        ("asking permission", "idle", None),
        ("asking permission", "", TERMINAL),
        ("stalled silent", "", NO_TERMINAL),
    ],
)
def test_a_stop_stands_while_its_agent_exits(stop, screen, terminal):
    first = judge(IN_AN_OPEN_TURN[stop], None, 5000, 3600)
    exiting = after(evidence("", "working", screen)._replace(terminal=terminal))
    second = judge(exiting, first, 5010, 3600)
    third = judge(exiting, second, 5011, 3600)
    assert {(" ".join(each[:2]), each.stop_id) for each in (first, second, third)} == {(stop, first.stop_id)}


@pytest.mark.parametrize("stop", IN_AN_OPEN_TURN)
def test_an_agent_that_does_not_exit_after_all_is_judged_by_its_transcript(stop):
    status, states = judge(IN_AN_OPEN_TURN[stop], None, 5000, 3600), []
    for now in (5010, 5039, 5040, 5041):
        status = judge(after(evidence("", "working", "unknown")), status, now, 3600)
        states.append(status.state)
    assert states == [stop.split()[0]] * 2 + ["working"] * 2


@pytest.mark.parametrize("stop", IN_AN_OPEN_TURN)
@pytest.mark.parametrize(
    "moved",
    [evidence("working", "working"), evidence("", "working", written=5005)],
    ids=["pid file", "record"],
)
def test_a_new_sign_of_work_ends_that_stop(stop, moved):
    assert judge(after(moved), judge(IN_AN_OPEN_TURN[stop], None, 5000, 3600), 5010, 3600).state == "working"


@pytest.mark.parametrize(
    ("shown", "change"),
    [
        ("", {"daemon": said("daemon", "asking permission")}),
        ("", {"terminal": SILENCE}),
        ("", {"stopped": True}),
        ("working", {"screen": IN_AN_OPEN_TURN["asking question"].screen}),
    ],
)
def test_a_stop_ends_with_no_new_record_when_what_showed_it_says_so(shown, change):
    terminal = None if shown or "stopped" in change else SILENCE._replace(output_at=1000)
    running = evidence("", "working", shown)._replace(terminal=terminal)
    first = judge(running._replace(**change), None, 1000, 3600)
    assert first.stop_id
    assert judge(running, first, 1001, 3600).state == "working"


def test_a_transcript_ends_the_prompt_that_it_showed_even_with_an_old_step():
    first = judge(evidence("", "asking permission"), None, 1000, 3600)
    assert judge(after(evidence("", "working", written=890)), first, 1001, 3600).state == "working"
