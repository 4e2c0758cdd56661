"""Who owns each stop and hears of it, and when; and how long an agent that has ended is kept."""

import pytest

from fm_guardian.agents.agent import Observation
from fm_guardian.alarms import incidents, outbox
from fm_guardian.alarms.channel_types import SendResult
from fm_guardian.home.reports import WorkerReport
from fm_guardian.host.clock import Instant
from fm_guardian.monitor import notify
from fm_guardian.monitor.notify import Circumstances
from fm_guardian.observe import roster
from fm_guardian.observe.roster import Departure, Roster
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.database import open_in_memory
from tests.support.lives import DEFAULTS, T0, Lived, agent, status

DAY = 86400
ALONE, WORKER, SESSION = AgentRole.NONE, AgentRole.WORKER, AgentRole.SESSION
LED = {"session_can_act": True, "session_was_woken": True}


def stopped(found, role=ALONE, settings=DEFAULTS, *, had_turn=True, quit_by_person=False, **around):
    each = agent(found, role=role)._replace(turn_began=had_turn and T0 - 9, quit_by_person=quit_by_person)
    lived = Lived(settings, each, Circumstances(**around))
    lived.look()
    return lived


def told(*arguments, **options):
    """Each message's family, and the second at which it is due."""
    due = (each for each in stopped(*arguments, **options).duty.tellings if each.due_at < T0 + DAY)
    return {each.family.removeprefix("agent-"): each.due_at - T0 for each in due}


@pytest.mark.parametrize(
    ("found", "alone", "worker_of_an_able_session"),
    [
        (status("working"), {}, {}),
        (status("idle"), {}, {}),
        (status("quit", turn_cut=True), {"end": 0}, {"stop": 1800}),
        *(
            (status(f"asking {cause}"), {"stop": 60}, {"stop": 1800})
            for cause in ("permission", "question", "startup", "other")
        ),
        *(
            (status(f"error {cause}"), {"stop": 60}, {"stop": 1800})
            for cause in ("overloaded", "rate-limit", "network")
        ),
        *(
            (status(f"error {cause}"), {"stop": 0}, {"stop": 1800})
            for cause in ("login", "credit", "context", "other")
        ),
        (status("limited"), {"limit": 0}, {"limit": 1800}),
        (status("limited", until=T0 + 3000), {"limit": 0, "stop": 3300}, {"limit": 1800, "stop": 3300}),
        (status("stalled no-progress"), {"stop": 3660}, {"stop": 5400}),
        (status("stalled stopped"), {}, {"stop": 1800}),
        *(
            (status(f"crashed {cause}"), {"end": 0}, {"stop": 1800})
            for cause in ("killed", "memory", "tmux", "reboot")
        ),
        (status("unknown"), {"stop": 1800}, {"stop": 1800}),
        (status("unknown", ended=True), {"end": 1800}, {"stop": 1800}),
        (status("unknown", ended=True, turn_cut=True), {"end": 0}, {"stop": 1800}),
    ],
)
def test_each_state_is_told_at_its_time(found, alone, worker_of_an_able_session):
    assert told(found) == alone
    assert told(found, WORKER, **LED) == worker_of_an_able_session
    assert told(found, left_alone=True) == {}
    in_a_home = {"stop" if family == "end" else family: at for family, at in alone.items()}
    if found.cause == "stopped":
        in_a_home = {"stop": 60}
    assert told(found, WORKER) == told(found, SESSION) == in_a_home
    # Its home's alarm tells of its end.
    assert told(found, SESSION, home_is_guarded=True) == ({} if found.ended else in_a_home)


@pytest.mark.parametrize(
    ("found", "owner"),
    [
        (status("working"), None),
        (status("idle"), None),
        (status("asking question"), "person"),
        (status("error overloaded"), "person"),
        (status("limited", until=T0 + 3000), "person"),
        (status("limited", until=T0 + 3000, waits_itself=True), "guardian"),
        (status("stalled stopped"), "nobody"),
        (status("crashed killed"), "person"),
        (status("unknown"), "guardian"),
        (status("unknown", ended=True), "person"),
    ],
)
def test_with_no_repairs_each_stop_has_its_owner(found, owner):
    lived = stopped(found)
    assert lived.owner == owner
    assert lived.wait(3300).owner == ("person" if owner == "guardian" else owner)
    assert stopped(found, left_alone=True).owner == (owner and "nobody")


def test_a_worker_is_its_sessions_for_a_minute_and_longer_only_once_that_was_woken():
    crashed = status("crashed killed", turn_cut=True)
    unwoken, woken = stopped(crashed, WORKER, session_can_act=True), stopped(crashed, WORKER, **LED)
    assert (unwoken.wait(59).owner, unwoken.told()) == ("session", [])
    assert (unwoken.wait(1).owner, unwoken.told()) == ("person", ["crashed, in the middle of a turn"])
    assert [woken.wait(1799).owner, woken.wait(1).owner] == ["session", "person"]


def test_a_stop_that_can_no_longer_be_read_stays_the_persons():
    lived = stopped(status("asking question"))
    lived.wait(5).show("unknown")
    assert lived.owner == "person"


@pytest.mark.parametrize("jump", [7200, -7200])
def test_a_suspend_or_a_correction_moves_no_deadline_and_no_duration(jump):
    lived = stopped(status("asking question"))
    lived.wait(30).move_the_clock(jump)
    lived.wait(29).look()
    assert lived.alarms() == []
    assert [each.lasted for each in lived.wait(1).alarms()] == [60]


def test_a_finished_turn_is_told_only_on_request():
    asked = DEFAULTS._replace(notify_idle=True)
    assert told(status("idle"), ALONE, asked) == {"idle": 0}
    assert told(status("idle"), ALONE, asked, had_turn=False) == {}
    assert told(status("idle"), WORKER, asked, **LED) == {}


def test_a_persons_quit_is_told_only_of_a_main_session_with_work_and_quietly():
    cut = status("quit", turn_cut=True)
    assert (
        told(cut, quit_by_person=True) == told(cut, SESSION, quit_by_person=True, home_is_guarded=True) == {}
    )
    assert told(cut, SESSION, quit_by_person=True, home_is_guarded=True, is_main_session=True) == {"idle": 60}


def test_typing_delays_the_phone_for_wedge_after_at_most():
    crashed = status("crashed killed")
    assert told(crashed, typed_at=T0 + 100) == {"end": 160}
    assert told(crashed, typed_at=T0 + DAY) == {"end": 1800}
    assert told(crashed, WORKER, typed_at=T0 + DAY) == {"stop": 1800}


def test_an_ended_agent_is_kept_until_its_return_or_a_day():
    dead = agent("crashed killed", conversation="c1")

    def departure(*live, after=10, of=dead):
        return roster.departure(of, of, live, T0 + after)

    assert departure() is None
    assert departure(after=DAY) is Departure.EXPIRED
    assert departure(agent("idle", pane="%2", conversation="c2")) is None  # a neighbour in its folder
    assert departure(agent("idle", pane="%2", conversation="c2", started_at=T0 + 5)) is None
    assert departure(agent("idle", pane="%2", conversation="c1", started_at=T0 + 5)) is Departure.RETURNED
    assert departure(agent("idle", started_at=T0 + 5)) is Departure.RETURNED
    assert departure(agent("idle", started_at=T0 + 5, server="a later server")) is None
    worker = dead._replace(belonging=agent(role=WORKER).belonging)
    assert departure(after=2 * DAY, of=worker) is None
    assert roster.departure(worker, dead, [], T0) is Departure.RELEASED


def test_one_that_was_started_while_no_monitor_ran_can_follow_an_end_that_nobody_saw():
    dead = agent("crashed reboot", started_at=T0 - 9000, ended_unseen=True)
    new = agent(server="a later server", started_at=T0 - 600)
    assert new._replace(first_seen=T0 - 1).came_after(dead)
    assert not new._replace(first_seen=T0 - 600).came_after(dead)


@pytest.mark.parametrize(("unattended", "state"), [(False, "crashed"), (True, "unknown")])
def test_a_reboot_is_a_crash_only_if_the_monitor_watched_until_then(unattended, state):
    last = agent("working")._replace(unattended=unattended)
    seen = Observation(last.agent, status("crashed reboot"))
    (found,) = roster.update(Roster({last.agent.fingerprint: last}), [seen], DEFAULTS, T0).agents.values()
    assert found.status.state == state


@pytest.mark.parametrize("cause", ["killed", "tmux", "reboot"])
def test_an_agent_that_ran_on_after_its_window_was_closed_has_been_quit_however_it_ends(cause):
    last = agent("idle")._replace(window_closed=True)
    seen = Observation(last.agent, status(f"crashed {cause}"))
    after = roster.update(Roster({last.agent.fingerprint: last}), [seen], DEFAULTS, T0)
    assert (after.agents, [reason for _, reason in after.departed]) == ({}, [Departure.QUIT])


def test_watch_and_ignore_choose_the_agents():
    both = Roster({each.agent.fingerprint: each for each in (agent(), agent(name="web", cwd="/src/web"))})
    assert len(both.watched(DEFAULTS)) == 2
    assert both.watched(DEFAULTS._replace(watch="homes")) == []
    for glob in ("a*", "/src/ap?"):
        assert [each.agent.name for each in both.watched(DEFAULTS._replace(ignore=(glob,)))] == ["web"]


def test_a_status_line_is_the_persons_only_if_no_session_can_act():
    line, settings = WorkerReport("/home", "api", "blocked: no \x1b token", T0), DEFAULTS._replace(quote=True)
    around = (Circumstances(), Circumstances(session_can_act=True), Circumstances(left_alone=True))
    found = [notify.decide_report(line, each, settings) for each in around]
    assert [(owner.owner, at == T0 + 60) for owner, at in found] == [
        ("person", True),
        ("session", False),
        ("nobody", False),
    ]
    alarm = notify.alarm_for_report(line, None, settings, Instant(T0 + 60, 0, ""))
    assert incidents.named_cause(alarm) == 'api: is blocked, and no session can act on that: "no ? token"'


@pytest.mark.parametrize(
    ("words", "messages"), [("asking question", 2), ("crashed killed", 1), ("limited", 1)]
)
def test_a_crash_in_no_home_and_a_limit_get_no_reminder(world, words, messages):
    settings = DEFAULTS._replace(channels=("command:true",), log=str(world.log_file), group_wait=0)
    lived, sent = stopped(status(words)).wait(100), 0
    with open_in_memory() as db:
        incidents.open_incident(settings, db, *lived.alarms(), lived.now)
        for now in (lived.now, lived.wait(DAY / 2).now):
            if owed := [each for each in outbox.update(settings, db, now) if each.decision.due]:
                outbox.enqueue(db, owed, now)
                outbox.record_result(settings, db, owed, SendResult(), now)
                sent += 1
    assert sent == messages


@pytest.mark.parametrize(("started", "words"), [(-500, "limit until"), (30, "limit until"), (90, "reset at")])
def test_a_limit_that_reset_before_its_agent_was_restored_is_told_as_over(started, words):
    lived = Lived(DEFAULTS, agent(status("limited", until=T0 + 60), started_at=T0 + started)).wait(100)
    lived.look()
    assert words in lived.told()[0]
