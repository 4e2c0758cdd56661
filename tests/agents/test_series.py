"""What a headless run came to, and what that makes of its series."""

import pytest

from fm_guardian.agents import series
from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource, StateCause
from fm_guardian.observe.roster import KEEP_ENDED, Departure, departure
from fm_guardian.observe.watched import WatchedAgent

OPEN, DONE, CUT = (AgentStatus(each) for each in (AgentState.WORKING, AgentState.IDLE, AgentState.QUIT))
LIMIT = AgentStatus(AgentState.LIMITED, source=EvidenceSource.TRANSCRIPT, since=1000, until=9000)


def run(status, cwd="/srv/shop", unit=""):
    return Observation(Agent("boot:7:1", 7, "claude", cwd=cwd, unit=unit), status)


@pytest.mark.parametrize(
    ("turn", "code", "left_pid_file", "state"),
    [
        (DONE, 0, False, "idle"),
        (DONE, None, False, "idle"),
        (None, 0, False, "idle"),
        (LIMIT, 1, False, "limited"),
        (None, 2, False, "error"),
        (OPEN, -9, False, "crashed"),
        (OPEN, 137, False, "crashed"),
        (OPEN, None, True, "crashed"),
        (OPEN, None, False, "quit"),
        (OPEN, 143, False, "quit"),
        (None, -2, False, "quit"),
        (CUT, 1, False, "quit"),
        (None, None, True, "quit"),
    ],
)
def test_how_a_run_ended(turn, code, left_pid_file, state):
    assert series.verdict(turn, code, 1000, left_pid_file=left_pid_file).state == state


def test_runs_that_fail_alike_change_nothing_for_minutes():
    failing = {}
    (first,) = series.follow(failing, [run(LIMIT)])
    bare = series.verdict(None, 1, 1002, left_pid_file=False)
    assert series.follow(failing, [run(LIMIT._replace(since=1001, until=9001)), run(bare), run(CUT)]) == []
    (later,) = series.follow(failing, [run(LIMIT._replace(since=2000))])
    assert later.status == first.status._replace(progress_at=2000)


def test_a_unit_is_one_series_in_any_folder_and_takes_over_that_of_its_unseen_run():
    failing = {}
    (unseen,) = series.follow(failing, [run(LIMIT, unit=None)])
    series.follow(failing, [run(LIMIT, unit="triage.service"), run(LIMIT, "/srv/other", "triage.service")])
    assert [(key, each.agent.unit) for key, each in failing.items()] == [
        (unseen.agent.fingerprint, "triage.service")
    ]
    assert series.follow(failing, [run(DONE._replace(since=2000))]) == []  # by hand, in its folder


def test_runs_in_ever_new_folders_are_bounded():
    failing = {}
    series.follow(failing, [run(LIMIT, f"/tmp/{number}") for number in range(500)])
    assert len(failing) == 100


def test_a_failure_that_no_run_follows_is_let_go_after_a_day():
    login = AgentStatus(AgentState.ERROR, StateCause.LOGIN, since=1000)
    ended = WatchedAgent(*series.follow({}, [run(login)])[0])
    assert departure(ended, ended, [], 1000 + KEEP_ENDED - 1) is None
    assert departure(ended, ended, [], 1000 + KEEP_ENDED) is Departure.EXPIRED


def test_a_success_among_failures_counts_only_once_they_have_stopped_for_a_minute():
    record, counted = series.Record(), []
    for at, state in (
        (0, "error"),
        (3, "idle"),
        (6, "error"),
        (9, "idle"),
        (12, "error"),
        (60, "idle"),
        (80, "idle"),
    ):
        record, counts = series.weigh(record, AgentStatus(AgentState(state), since=1000 + at))
        counted += [at] * counts
    assert counted == [0, 3, 6, 12, 80]
