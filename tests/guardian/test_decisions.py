"""Arrange a home, run passes over it in made-up time, and compare what each one says."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fm_guardian.alarms.kinds import DEAD, LAPSED
from fm_guardian.firstmate.checkout import Checkout
from fm_guardian.fleet import Member
from fm_guardian.guardian import memory
from fm_guardian.guardian.classify import Case
from fm_guardian.guardian.observe import Facts, WaitingWakes, WatcherFacts
from fm_guardian.guardian.plan import plan
from fm_guardian.home.away import Away
from fm_guardian.home.layout import Home
from fm_guardian.home.meta import Task
from fm_guardian.home.session import Session, Sighting
from fm_guardian.host.clock import Instant
from fm_guardian.host.proc import Process
from fm_guardian.settings.loading import resolve
from fm_guardian.store import attempts
from fm_guardian.store.agent_rows import AgentRole, AgentRow
from fm_guardian.store.pauses import Pause

AGENT = Process(7, "claude", "S", 1, 7, 0, 0, 100, b"claude\0")
ALIVE = Session("alive", "", AGENT, "claude", 0, Sighting("7@0", "boot:7:100"))
STRANGE = ALIVE._replace(
    state="unknown", detail="pid 7 (vim) is no known agent", process=AGENT._replace(comm="vim")
)
UNPROBED, ENDED, ABSENT = (
    Session("unknown", "no /proc"),
    Session("ended", "exited"),
    Session("absent", "none"),
)
MAIN = Member(Home("/main"))
MATE = Member(Home("/mate"), Checkout("/main"), Task("m1", {}))


class Night:
    def __init__(self, member=MAIN, **settings):
        self.member, self.settings = member, resolve({}, {})._replace(**settings)
        self.now, self.memory, self.history = Instant(1e9, 5000, "boot"), memory.HomeMemory(), []
        self.facts, self.pause = Facts(has_work=True, session=ALIVE, beacon=self.now.wall), None
        self.agents = []

    def after(self, seconds=0, *, asleep=0, beacon_age=None, **facts):
        """One pass, as `class action steps... ALARM`."""
        self.now = self.now._replace(wall=self.now.wall + seconds + asleep, awake=self.now.awake + seconds)
        if beacon_age is not None:
            facts["beacon"] = self.now.wall - beacon_age
        self.facts = self.facts._replace(**facts)
        known = memory.advance(self.memory, self.facts, self.settings, self.now)
        case = Case(self.member, self.facts, known, self.history, self.settings, self.now, agents=self.agents)
        self.plan = plan(case, self.pause)
        self.memory, self.reason = self.plan.memory, self.plan.verdict.reason
        if "relaunch" in self.plan.steps:
            self.history.append(attempts.RelaunchAttempt(0, self.now, "launched", ""))
        return " ".join(
            [
                self.plan.verdict.home_class,
                self.plan.verdict.action,
                *self.plan.steps,
                *["ALARM"] * len(self.plan.alarms),
            ]
        )


@pytest.mark.parametrize(
    ("member", "facts", "says", "reason"),
    [
        (MATE._replace(remote_host="box"), {}, "remote-skip none", "remote-host-box"),
        (MAIN, {"unreadable": "no-state-dir", "problems": ("x",)}, "skip none", "no-state-dir"),
        (
            MAIN,
            {"has_work": False, "session": ENDED, "beacon_age": 999},
            "idle none",
            "no-supervision-needed",
        ),
        (MAIN, {}, "healthy none", "watcher-fresh-model-autoarm"),
        (MAIN, {"beacon_age": 299}, "healthy none", "watcher-fresh-model-autoarm"),
        (MAIN, {"session": ABSENT}, "healthy none", "watcher-fresh-model-autoarm"),
        (MAIN, {"beacon_age": 300}, "lapsed confirm-wedge", "stale-beacon-model-autoarm-session-alive"),
        (MAIN, {"model": "persistent"}, "lapsed confirm-wedge", "no-watcher-model-persistent-session-alive"),
        (MAIN, {"model": "extension"}, "lapsed confirm-wedge", "no-watcher-model-extension-session-alive"),
        (
            MAIN,
            {"model": "persistent", "watcher": WatcherFacts(9, True)},
            "healthy none",
            "watcher-fresh-model-persistent",
        ),
        (
            MAIN,
            {"session": STRANGE, "beacon": None},
            "lapsed confirm-wedge",
            "stale-beacon-model-autoarm-session-unknown-vim",
        ),
        (
            MAIN,
            {"session": ABSENT, "beacon": None},
            "dead rearm+escalate arm ALARM",
            "stale-beacon-main-no-session",
        ),
        (
            MATE,
            {"session": ENDED, "beacon_age": 999},
            "dead relaunch relaunch",
            "stale-beacon-session-dead-id-m1",
        ),
        (
            MAIN,
            {"watcher": WatcherFacts(always_on=True)},
            "lapsed restart-watcher start-watcher",
            "watcher-unit-down",
        ),
        (MAIN, {"away": Away(True, ours=True)}, "lapsed restart-daemon start-daemon", "away-daemon-down"),
        (MAIN, {"away": Away(True, True, returning=True)}, "lapsed escalate", "away-return-unfinished"),
        (MAIN, {"away": Away(True)}, "lapsed escalate", "away-flag-without-daemon"),
        (MAIN, {"away": Away(True, daemon=AGENT)}, "healthy none", "watcher-fresh-model-autoarm"),
        (MAIN, {"unwritable": "full"}, "healthy none ALARM", "watcher-fresh-model-autoarm"),
    ],
)
def test_a_first_look(member, facts, says, reason):
    night = Night(member)
    assert (night.after(**facts), night.reason) == (says, reason)


def test_a_death_is_confirmed_and_our_own_watcher_never_hides_it():
    night = Night()
    night.after()
    assert night.after(30, session=ENDED, beacon_age=0) == "healthy none"
    assert night.after(59, beacon_age=0) == "healthy none"
    assert night.after(1, beacon_age=0) == "dead rearm+escalate arm ALARM"
    assert (
        night.after(9999, beacon_age=0, watcher=WatcherFacts(9, transient=True))
        == "dead rearm+escalate ALARM"
    )
    assert night.after(30, beacon_age=0, session=ALIVE) == "healthy none stop-watcher"
    assert DEAD in night.plan.over


def test_a_lost_memory_does_not_let_our_own_watcher_hide_a_death():
    assert (
        Night().after(session=ABSENT, watcher=WatcherFacts(9, transient=True)) == "dead rearm+escalate ALARM"
    )


def test_a_quick_restart_is_left_alone_even_under_a_stale_beacon():
    night = Night(MATE)
    night.after(beacon_age=999)
    assert night.after(30, session=ENDED) == "lapsed confirm-wedge"
    assert night.after(30, session=ALIVE, beacon_age=0) == "healthy none"


def test_a_removed_lock_is_a_death_although_the_always_on_watcher_beats():
    night = Night()
    night.after(watcher=WatcherFacts(9, always_on=True))
    night.after(30, session=ABSENT, beacon_age=0)
    assert night.after(60, beacon_age=0) == "dead rearm+escalate ALARM"


@pytest.mark.parametrize(
    "served",
    [
        {"watcher": WatcherFacts(9)},
        {"watcher": WatcherFacts(keeper=True)},
        {"away": Away(True, daemon=AGENT)},
    ],
)
def test_never_two_watchers(served):
    assert (
        Night(Member(Checkout("/main"))).after(session=ABSENT, beacon=None, **served)
        == "dead rearm+escalate ALARM"
    )


def test_a_watcher_that_is_alive_but_not_beating_is_named_and_confirmed():
    night = Night(wedge_after=0)
    assert night.after(beacon_age=600, watcher=WatcherFacts(9)) == "lapsed confirm-wedge"
    assert night.reason.startswith("watcher-not-beating")
    assert night.after(30) == "lapsed confirm-wedge ALARM"
    assert "pid 9" in night.plan.alarms[0].cause


def test_a_lapse_alarms_after_wedge_after_and_turning_dead_is_no_recovery():
    night = Night()
    night.after(beacon_age=600)
    assert night.after(1799) == "lapsed confirm-wedge"
    assert night.after(1) == "lapsed confirm-wedge ALARM"
    night.after(30, session=ENDED)
    assert night.after(60).startswith("dead")
    assert LAPSED not in night.plan.over


@pytest.mark.parametrize("jump", [36000, -36000])
def test_a_suspend_or_a_step_of_the_clock_gives_a_fresh_grace(jump):
    night = Night(wedge_after=0)
    night.after()
    assert night.after(30, asleep=jump) == "healthy none"
    assert night.after(299) == "healthy none"
    assert night.after(1) == "lapsed confirm-wedge"
    assert night.after(30) == "lapsed confirm-wedge ALARM"


def test_sleep_counts_towards_no_timer_and_a_future_beacon_proves_nothing():
    night = Night()
    assert night.after(beacon_age=-3600) == "lapsed confirm-wedge"
    assert night.reason.startswith("future-beacon")
    assert night.after(600, asleep=36000) == "lapsed confirm-wedge"
    assert Night().after(session=ABSENT, beacon_age=-3600).startswith("dead")


def test_a_reboot_restarts_the_timers():
    night = Night(wedge_after=60)
    night.after(beacon_age=600)
    night.now = Instant(night.now.wall + 90, 20, "next boot")
    assert night.after() == "healthy none"
    assert night.after(30, session=ENDED) == "healthy none"
    assert night.after(60) == "dead rearm+escalate arm ALARM"


def test_a_failed_probe_is_never_a_death_and_is_alarmed_with_its_error():
    night = Night(MATE)
    assert night.after(session=UNPROBED, beacon=None) == "lapsed confirm-wedge"
    assert night.after(1800) == "lapsed confirm-wedge ALARM"
    assert "no /proc" in night.plan.alarms[0].cause


def test_relaunches_back_off_give_up_and_expire():
    night = Night(MATE)
    night.after(session=ABSENT, beacon=None)
    assert night.after(299) == "lapsed await-start"
    assert night.after(1) == "dead rearm+escalate arm ALARM"
    for _ in range(2880):
        night.after(30)
    assert [attempt.at.awake - 5000 for attempt in night.history] == [0, 900, 2700, 86400]


def test_a_relaunch_that_failed_is_not_waited_for():
    night = Night(MATE)
    night.history.append(attempts.RelaunchAttempt(1, night.now, "failed", "no launch template"))
    assert night.after(30, session=ABSENT, beacon=None) == "dead rearm+escalate arm ALARM"
    assert "no launch template" in night.plan.alarms[0].cause


@pytest.mark.parametrize(("wanted", "says"), [(False, "idle none"), (True, "idle relaunch relaunch")])
def test_an_idle_mate_is_relaunched_only_on_request(wanted, says):
    assert Night(MATE, relaunch_idle=wanted).after(has_work=False, session=ENDED, beacon=None) == says


def test_a_plain_mate_with_no_relaunch_cmd_is_an_alarm():
    night = Night(MATE._replace(main=Home("/main")))
    assert night.after(session=ENDED, beacon=None) == "dead rearm+escalate arm ALARM"


def test_a_flag_without_a_daemon_alarms_after_a_grace():
    night = Night()
    night.after(away=Away(True))
    assert night.after(299, beacon_age=0) == "lapsed escalate"
    assert night.after(1, beacon_age=0) == "lapsed escalate ALARM"


def test_wakes_that_nobody_acknowledges_alarm_and_progress_restarts_the_wait():
    night = Night()
    queued_at = night.now.wall
    night.after(wakes=WaitingWakes(3, 1, queued_at))
    assert night.after(1799, beacon_age=0) == "healthy none"
    assert night.after(30, beacon_age=0, wakes=WaitingWakes(2, 2, queued_at)) == "healthy none"
    assert night.after(1800, beacon_age=0) == "lapsed escalate"
    assert night.after(30, beacon_age=0) == "lapsed escalate ALARM"
    assert night.after(30, beacon_age=0, wakes=WaitingWakes()) == "healthy none"
    assert LAPSED in night.plan.over


def test_a_paused_home_keeps_its_class_and_gets_nothing():
    night = Night(MATE)
    night.pause = Pause(0, None, "")
    assert night.after(session=ENDED, beacon=None, unwritable="full") == "dead none"


OBSERVATIONS = st.fixed_dictionaries(
    {
        "seconds": st.sampled_from([0, 30, 400, 4000]),
        "asleep": st.sampled_from([0, 0, 9000, -9000]),
        "beacon_age": st.sampled_from([None, 0, 999, -999]),
        "session": st.sampled_from([ALIVE, STRANGE, UNPROBED, ENDED, ABSENT]),
        "watcher": st.sampled_from(
            [WatcherFacts(), WatcherFacts(9), WatcherFacts(keeper=True), WatcherFacts(always_on=True)]
        ),
        "has_work": st.booleans(),
    }
)


@given(st.sampled_from([MAIN, MATE]), st.lists(OBSERVATIONS, max_size=12))
def test_whatever_happens_nothing_is_started_beside_a_session_or_a_watcher(member, observations):
    night = Night(member)
    for observation in observations:
        night.after(**observation)
        steps, facts = set(night.plan.steps), night.facts
        assert not (facts.session.present and steps & {"arm", "relaunch"})
        assert not ((facts.watcher.pid or facts.watcher.keeper) and "arm" in steps)
        assert not (member is MAIN and "relaunch" in steps)


def crashed_session(member, **settings):
    """The plan of the first pass after the monitor has stored the session's crash."""
    night = Night(member, **settings)
    night.after()
    night.after(1, session=ENDED)
    row = AgentRow("boot:7:100", "api", "claude", 7, "crashed", 0, ended=True, role=AgentRole.SESSION)
    return night.plan, plan(night.plan.case._replace(agents=[row]))


def test_a_proven_crash_is_an_alarm_without_confirm():
    for member in (MAIN, MATE._replace(main=Home("/main"))):  # nothing can relaunch that secondmate
        unproven, proven = crashed_session(member)
        assert (unproven.alarms, [alarm.kind for alarm in proven.alarms]) == ((), [DEAD])


def test_a_relaunch_waits_for_confirm_even_after_a_proven_crash():
    _, proven = crashed_session(MATE)
    assert (proven.steps, proven.alarms) == ((), ())


@pytest.mark.parametrize(("member", "steps"), [(MAIN, ("arm",)), (MATE, ("relaunch",))])
def test_a_session_whose_end_the_monitor_has_yet_to_judge_waits_for_that_but_not_for_long(member, steps):
    night = Night(member, confirm=0)
    night.after()
    night.agents = [AgentRow("boot:7:100", "api", "claude", 7, "idle", 0, role=AgentRole.SESSION)]
    assert night.after(1, session=ENDED) == "healthy none"
    assert night.after(19) == "healthy none"
    assert night.after(1).startswith("dead")
    assert night.plan.steps == steps


def test_with_default_settings_a_quit_that_no_pass_saw_coming_is_not_taken_for_a_death():
    night = Night()
    running = AgentRow("boot:7:100", "api", "claude", 7, "idle", 0, role=AgentRole.SESSION)
    night.agents = [running]
    assert "ALARM" not in night.after(session=ENDED, beacon_age=999)
    night.agents = [running._replace(state="quit", ended=True, quit_by_person=True)]
    assert night.after(1) == "dead rearm+escalate arm"
