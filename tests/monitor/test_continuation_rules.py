"""When an agent is continued, and what its person hears meanwhile."""

import threading

import pytest

from fm_guardian.agents import own_records
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.states import AgentState, AgentStatus, StateCause
from fm_guardian.errors import GuardianError
from fm_guardian.home import away
from fm_guardian.monitor import concerns, continuation, continuer
from fm_guardian.monitor.continuation import ContinuationState, ContinueReason, StandBackReason
from fm_guardian.observe.roster import Roster
from fm_guardian.observe.watched import Belonging, WatchedAgent
from fm_guardian.settings import load
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.continuations import Continuation, ContinuationPhase, ContinuationRequest
from fm_guardian.store.database import open_in_memory

T = 1_000_000
LIMITED = AgentStatus(AgentState.LIMITED, since=T, until=T + 3600, stop_id="s1")
OVERLOADED = AgentStatus(AgentState.ERROR, StateCause.OVERLOADED, since=T, stop_id="s1")
IDLE = AgentStatus(AgentState.IDLE, since=T)


@pytest.fixture
def settings(world):
    return load()._replace(auto_continue=True, watch="all")


def agent(status, name="a", started_at=T - 100, harness="claude"):
    found = Agent(f"pid-{name}", 9, harness, started_at, name, backend="tmux", conversation=name)
    return WatchedAgent(found, status)


def tried(tries, at=T - 1, stop="s0", subject="a"):
    return {subject: Continuation(subject, stop, ContinuationPhase.DONE, "continue", at, tries)}


def decide(settings, *agents, **state):
    plans = continuation.plan(agents, ContinuationState(**state), settings)
    return [(each.reason, each.due_at and each.due_at - T) for each in plans]


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (LIMITED, [(ContinueReason.LIMIT_RESET, 3603)]),
        (LIMITED._replace(menu_open=True), [(ContinueReason.LIMIT_RESET, 3603)]),
        (LIMITED._replace(waits_itself=True), [(ContinueReason.OWN_WAIT_FAILED, 3900)]),
        (LIMITED._replace(until=None), [(ContinueReason.LIMIT_MAY_BE_OVER, 900)]),
        (OVERLOADED, [(ContinueReason.RETRY, 30)]),
        *(
            (OVERLOADED._replace(cause=cause), [(StandBackReason.NEEDS_PERSON, None)])
            for cause in (StateCause.CREDIT, StateCause.LOGIN, StateCause.CONTEXT, StateCause.OTHER)
        ),
        *((AgentStatus(state), []) for state in ("idle", "working", "asking", "stalled", "unknown")),
    ],
)
def test_each_stop_has_its_time(settings, status, expected):
    assert decide(settings, agent(status._replace(state=AgentState(status.state)))) == expected


def test_it_is_off_by_default(world):
    assert decide(load(), agent(LIMITED)) == [(StandBackReason.OFF, None)]


def test_a_stop_gets_one_continuation(settings):
    assert decide(settings, agent(LIMITED), records=tried(1, stop="s1")) == [(StandBackReason.ANSWERED, None)]


def test_retries_back_off_and_end(settings):
    found = [decide(settings, agent(OVERLOADED), records=tried(tries))[0][1] for tries in range(1, 6)]
    assert found == [60, 120, 240, 480, None]
    assert decide(settings, agent(OVERLOADED), records=tried(5, at=T - 3600)) == [(ContinueReason.RETRY, 30)]


def test_a_reset_that_proved_wrong_is_treated_as_unknown(settings):
    again = agent(LIMITED._replace(until=T - 10))
    found = [decide(settings, again, records=tried(tries))[0][1] for tries in (1, 2, 11, 12)]
    assert found == [1800, 3600, 3600, None]


def test_an_old_conversation_opened_by_hand_is_left_alone_and_a_restored_one_is_not(settings):
    resumed = agent(LIMITED, started_at=T + 7200)
    assert decide(settings, resumed) == [(StandBackReason.INHERITED, None)]
    seen_before = {"a": Continuation("a", "s1")}
    assert decide(settings, resumed, records=seen_before) == [(ContinueReason.LIMIT_RESET, 3603)]


def test_agents_go_one_at_a_time_and_wait_if_the_limit_returns(settings):
    first = tried(1, at=T + 3603, stop="s1", subject="b")

    def due(status, harness="claude"):
        return decide(settings, agent(LIMITED), agent(status, "b", harness=harness), records=first)[0][1]

    again = LIMITED._replace(since=T + 3604, until=T + 9000, stop_id="s2")
    assert due(AgentStatus(AgentState.WORKING, since=T + 3604)) == 3613
    assert due(IDLE._replace(since=T + 3605)) == 3603
    assert due(again) == 9003
    assert due(again, harness="codex") == 3603


def test_a_waiting_digest_goes_first_but_cannot_close_a_menu(settings):
    def due(status):
        session = agent(status)._replace(belonging=Belonging("/h", AgentRole.SESSION))
        return decide(settings, session, digests=["/h"])[0][1]

    assert (due(LIMITED), due(LIMITED._replace(menu_open=True))) == (3663, 3603)


def test_a_cut_turn_is_continued_only_if_it_does_not_run_on(settings):
    cut, working = ContinuationRequest("a", "", T + 1), agent(AgentStatus(AgentState.WORKING))
    assert decide(settings, agent(IDLE), requests={"a": cut}) == [(ContinueReason.TURN_CUT, 1)]
    assert not continuation.is_spent(cut, [agent(IDLE)], settings, T)
    assert continuation.is_spent(cut, [working], settings, T)
    assert continuation.is_spent(cut, [], settings, T)
    off, told = settings._replace(auto_continue=False), cut._replace(text="take your lock")
    assert decide(off, agent(IDLE), requests={"a": cut}) == []
    assert decide(off, agent(IDLE), requests={"a": told}) == [(ContinueReason.RESTORED, 1)]
    assert not continuation.is_spent(told, [working], off, T)


def told(settings, status, now, records=None):
    each = agent(status)
    plans = continuation.plan([each], ContinuationState(records or {}), settings)
    found = concerns.find(Roster({"pid-a": each}), [], {}, settings, T + now, plans=plans)
    return [one.alarm.cause.partition(": ")[2] for one in found if not one.hearing.held_by]


def test_no_alarm_wakes_anybody_while_retries_go_on(settings):
    assert told(settings, OVERLOADED, 500, tried(4)) == []
    assert told(settings, OVERLOADED, 571, tried(4)) == [
        "stopped: the service is overloaded; it could not be continued"
    ]
    assert told(settings, OVERLOADED, 60, tried(5)) == [
        "stopped: the service is overloaded; gave up after 5 continuations"
    ]


def test_a_limit_with_no_reset_is_told_once_and_again_at_giving_up(settings):
    blind = LIMITED._replace(until=None)
    assert told(settings, blind, 1) == ["at its usage limit"]
    assert told(settings, blind, 1, tried(3)) == []
    assert "gave up after 12" in told(settings, blind, 1, tried(12))[0]


@pytest.mark.parametrize("text", ["/clear", "!rm x", "see @file", "two\\nlines", "x" * 501])
def test_a_text_that_is_no_plain_message_is_refused(world, text):
    world.configure(f'[agents]\ncontinue_text = "{text}"\n')
    with pytest.raises(GuardianError, match="continue_text"):
        load()


def test_a_limited_session_in_a_home_that_hangs_holds_no_round_up(world, monkeypatch):
    mount = threading.Event()
    monkeypatch.setattr(own_records, "READ_TIMEOUT", 0.05)
    monkeypatch.setattr(away, "has_digest_waiting", lambda home: mount.wait(5) or True)
    session = agent(LIMITED)._replace(belonging=Belonging(str(world.root), AgentRole.SESSION))
    with open_in_memory() as db:
        assert continuer.read_state(db, [session]).digests == []
    mount.set()
