"""Who hears of each state, and when; and how long an agent that has ended is kept."""

import pytest

from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.states import AgentState, AgentStatus, StateCause
from fm_guardian.alarms import agent_incidents, incidents, kinds, outbox
from fm_guardian.alarms.agent_incidents import StopKey
from fm_guardian.alarms.channel_types import SendResult
from fm_guardian.host import clock
from fm_guardian.monitor import concerns
from fm_guardian.monitor.concerns import WorkerReport
from fm_guardian.monitor.hearing import Circumstances, decide
from fm_guardian.monitor.recorder import Recorder
from fm_guardian.observe import roster
from fm_guardian.observe.roster import Departure, Roster
from fm_guardian.observe.watched import Belonging, WatchedAgent
from fm_guardian.settings import load
from fm_guardian.settings.loading import resolve
from fm_guardian.store import pauses
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.database import open_in_memory

SETTINGS = resolve({"agents": {"watch": "all"}}, {})
T0, DAY = 1_000_000, 86400
ALONE = Circumstances(had_turn=True)
SESSION = Circumstances(AgentRole.SESSION, home_is_guarded=True)
LED_WORKER = Circumstances(AgentRole.WORKER, session_can_act=True, had_turn=True)
LONE_WORKER = Circumstances(AgentRole.WORKER)


def status(words, **fields):
    state, _, cause = words.partition(" ")
    return AgentStatus(
        AgentState(state), StateCause(cause), since=T0, **{"ended": state in ("crashed", "quit")} | fields
    )


def told(found, around, settings=SETTINGS):
    """Each message's family, and the first second at which it is due, over two hours."""
    first = {}
    for second in range(0, 7200, 10):
        for each in decide(found, around, settings, T0 + second):
            if each.held_by is None:
                first.setdefault(each.family.removeprefix("agent-"), second)
    return first


@pytest.mark.parametrize(
    ("found", "alone", "worker_of_an_able_session"),
    [
        (status("working"), {}, {}),
        (status("idle"), {}, {}),
        (status("quit"), {}, {}),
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
    assert told(found, ALONE) == alone
    assert told(found, LED_WORKER) == worker_of_an_able_session
    assert told(found, ALONE._replace(paused=True)) == {}
    in_a_home = {"stop" if family == "end" else family: at for family, at in alone.items()}
    if found.cause is StateCause.STOPPED:
        in_a_home = {"stop": 60}
    assert told(found, LONE_WORKER) == in_a_home
    assert told(found, SESSION._replace(home_is_guarded=False)) == in_a_home
    assert told(found, SESSION) == ({} if found.ended else in_a_home)  # its home's alarm tells of its end


def test_a_finished_turn_is_told_only_on_request():
    asked = SETTINGS._replace(notify_idle=True)
    assert told(status("idle"), ALONE, asked) == {"idle": 0}
    assert told(status("idle"), ALONE._replace(had_turn=False), asked) == {}
    assert told(status("idle"), LED_WORKER, asked) == {}


def test_a_persons_quit_is_told_only_of_a_main_session_with_work_and_quietly():
    cut, main = status("quit", turn_cut=True), SESSION._replace(is_main_session=True)
    for around in (ALONE, LONE_WORKER, SESSION, main._replace(home_is_guarded=False)):
        assert told(cut, around._replace(quit_by_person=True)) == {}
    assert told(cut, main._replace(quit_by_person=True)) == {"idle": 60}


def test_typing_delays_only_an_agent_in_no_home_and_for_wedge_after_at_most():
    crashed = status("crashed killed")
    assert told(crashed, ALONE._replace(typed_at=T0 + 100)) == {"end": 160}
    assert told(crashed, ALONE._replace(typed_at=T0 + DAY)) == {"end": 1800}
    assert told(crashed, LONE_WORKER._replace(typed_at=T0 + DAY)) == {"stop": 0}


def tracked(words, name="api", belonging=Belonging(), started_at=T0 - 500, **fields):  # noqa: B008
    place = {"cwd": "/src/api", "backend": "tmux", "socket": "/s", "server": "s", "pane": "%1"} | fields
    return WatchedAgent(
        Agent(f"b:{name}:{started_at}", 1, "claude", started_at, name, **place), status(words), belonging
    )


def test_an_ended_agent_is_kept_until_its_return_or_a_day():
    dead = tracked("crashed killed", conversation="c1")

    def departure(*live, after=10, of=dead):
        return roster.departure(of, of, live, T0 + after)

    assert departure() is None
    assert departure(after=DAY) is Departure.EXPIRED
    assert departure(tracked("idle", pane="%2", conversation="c2")) is None  # a neighbour in its folder
    assert departure(tracked("idle", pane="%2", conversation="c2", started_at=T0 + 5)) is None
    assert departure(tracked("idle", pane="%2", conversation="c1", started_at=T0 + 5)) is Departure.RETURNED
    assert departure(tracked("idle", started_at=T0 + 5)) is Departure.RETURNED
    assert departure(tracked("idle", started_at=T0 + 5, server="a later server")) is None
    worker = dead._replace(belonging=Belonging("/home", AgentRole.WORKER, "api"))
    assert departure(after=2 * DAY, of=worker) is None
    assert roster.departure(worker, dead, [], T0) is Departure.RELEASED


@pytest.mark.parametrize(("unattended", "state"), [(False, "crashed"), (True, "unknown")])
def test_a_reboot_is_a_crash_only_if_the_monitor_watched_until_then(unattended, state):
    last = tracked("working")._replace(unattended=unattended)
    seen = Observation(last.agent, status("crashed reboot"))
    (found,) = roster.update(Roster({last.agent.fingerprint: last}), [seen], SETTINGS, T0).agents.values()
    assert found.status.state == state


@pytest.mark.parametrize("cause", ["killed", "tmux", "reboot"])
def test_an_agent_that_ran_on_after_its_window_was_closed_has_been_quit_however_it_ends(cause):
    last = tracked("idle")._replace(window_closed=True)
    seen = Observation(last.agent, status(f"crashed {cause}"))
    after = roster.update(Roster({last.agent.fingerprint: last}), [seen], SETTINGS, T0)
    assert (after.agents, [reason for _, reason in after.departed]) == ({}, [Departure.QUIT])


def due(agents, settings=SETTINGS, reports=(), paused=None, after=100):
    found = Roster({each.agent.fingerprint: each for each in agents})
    every = concerns.find(found, list(reports), paused or {}, settings, T0 + after)
    return [each.alarm for each in every if each.hearing.held_by is None]


def test_watch_and_ignore_choose_the_agents():
    agents = [tracked("error login"), tracked("error login", "web", cwd="/src/web")]
    assert len(due(agents)) == 2
    assert due(agents, SETTINGS._replace(watch="homes")) == []
    for glob in ("a*", "/src/ap?"):
        assert [each.agent.name for each in due(agents, SETTINGS._replace(ignore=(glob,)))] == ["web"]


def test_a_status_line_is_retired_by_a_later_turn_and_held_by_its_homes_pause():
    worker = tracked("idle", belonging=Belonging("/home", AgentRole.WORKER, "api"))
    line = [WorkerReport("/home", "api", "blocked: no \x1b token", T0)]
    assert due([worker], reports=line, after=59) == []
    (alarm,) = due([worker], SETTINGS._replace(quote=True), line)
    assert incidents.named_cause(alarm) == 'api: is blocked, and no session can act on that: "no ? token"'
    assert due([worker._replace(turn_began=T0 + 30)], reports=line) == []
    assert due([worker], reports=line, paused={"/home": pauses.Pause(0, None, "")}) == []


@pytest.mark.parametrize(
    ("words", "messages"), [("asking question", 2), ("crashed killed", 1), ("limited", 1)]
)
def test_a_crash_in_no_home_and_a_limit_get_no_reminder(world, words, messages):
    settings = SETTINGS._replace(channels=("command:true",), log=str(world.log_file))
    (alarm,), sent = due([tracked(words)]), 0
    with open_in_memory() as db:
        incidents.open_incident(settings, db, alarm, clock.now().at_wall(T0))
        for now in map(clock.now().at_wall, (T0, T0 + DAY / 2)):
            if owed := [each for each in outbox.update(settings, db, now) if each.decision.due]:
                outbox.enqueue(db, owed, now)
                outbox.record_result(settings, db, owed, SendResult(), now)
                sent += 1
    assert sent == messages


def test_a_new_name_or_home_opens_no_second_incident(world):
    settings, key = SETTINGS._replace(log=str(world.log_file)), StopKey("tag", "stop")
    with open_in_memory() as db:
        for name, home in (("folder", ""), ("task", "/home")):
            alarm = incidents.Alarm(home, kinds.AGENT_STOP, name, "", agent=incidents.AgentStop(*key, name))
            agent_incidents.update(settings, db, [alarm], {key}, {}, clock.now())
        assert [(each.cause, each.closed) for each in incidents.in_outbox(db)] == [("task", None)]


def test_a_stored_stop_is_not_told_before_its_agent_is_seen_again(world):
    settings, last = load()._replace(watch="all"), tracked("asking question")
    recorder = Recorder({last.agent.fingerprint: last}, manager="")
    assert not recorder.run(settings, [], []).has_news
    assert recorder.run(settings, [last.observation], []).has_news
