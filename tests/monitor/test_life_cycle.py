"""`step` under any order of events, restarts and failed actions. What really happened is kept beside it."""

import pytest
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from fm_guardian.agents.request import AgentRequest, DialogKind, Effect
from fm_guardian.alarms.incidents import Outcome
from fm_guardian.host import records
from fm_guardian.host.service import NEVER
from fm_guardian.monitor.life import (
    NO_STOP,
    OURS,
    STARTED,
    TRANSITIONS,
    Action,
    Asked,
    Life,
    Phase,
    Report,
    Restarted,
    Trigger,
)
from fm_guardian.monitor.restore_policy import RestoreObstacle
from fm_guardian.store.agent_rows import RestoreReason
from fm_guardian.store.attempts import HoldReason, RelaunchHold
from fm_guardian.store.requests import Request, RequestKind
from fm_guardian.store.restores import RestoreOutcome
from tests.support.lives import REPAIRING, Lived, agent, status

FAILURES = ("limited", "error overloaded", "error login")
STATES = ("working", "idle", "asking permission", "stalled no-progress", *FAILURES)
FIRST_FAULTS = ("limited", "error overloaded", "asking permission", "working")  # one that works is killed
BREAKABLE = ("store", "pane", "pause", "settings", "obstacle", "hold", "queue")
ACTING = {
    Phase.CHECKING,
    Phase.TYPING,
    Phase.VERIFYING,
    Phase.ANSWERING,
    Phase.PREPARING,
    Phase.OPENING,
    Phase.HANDING_OVER,
    Phase.DIAGNOSING,
    Phase.SEATING,
}


class Monitored(RuleBasedStateMachine):
    """One conversation. An action is a generator, so that anything can happen between two of its steps."""

    def __init__(self):
        super().__init__()
        self.lived = Lived(REPAIRING._replace(deny_after=60))
        self.truth = status("idle")  # what the agent's process is really doing
        self.is_readable, self.store_works = True, True
        self.stored = self.lived.life, self.lived.agent
        self.actions = []  # oldest first, as in one lane of the executor
        self.started = []  # what each process that a restore started, and that still runs, shows
        self.pasted_since_it_moved = 0
        self.turn_is_cut = False  # and has had no prompt since
        self.is_told = False
        self.asked, self.keyed = {}, set()  # the requests that wait, by id; the dialogs that got a key

    # The monitor

    def give(self, event):
        return self.take(self.lived.give(event))

    def take(self, done):
        if done.answer:
            self.asked.pop(done.answer.request, None)
        if done.action:
            self.actions.append(getattr(self, f"act_{done.action.name.lower()}")(done.life))
        if done.successor:
            assert self.started == ["idle"], "a false recovery: nothing is back"
            self.lived.life, self.started = done.successor, []
            self.truth, self.pasted_since_it_moved = status("idle", self.lived.now.wall), 0
            self.lived.agent = agent(self.truth, started_at=self.lived.now.wall - 3, conversation="c")
        return done

    def play_round(self, report=None):
        """In the order of `Rounds.decide`. True if the report was taken, and stored."""
        lived, is_ask = self.lived, report and report.trigger.name.startswith("ABOUT")
        was_harmless = lived.life.phase in (Phase.CHECKING, Phase.PREPARING) and not lived.life.request
        if lived.life.phase in STARTED:
            self.take(lived.see_start(self.started[0] if self.started else "", runs=bool(self.started)))
        if report and not is_ask:
            self.give(report)
        for request in list(self.asked.values()):
            self.give(Asked(request, self.truth))
        shown = self.truth if self.is_readable or self.truth.ended else status("unknown", self.lost_at)
        lived.agent = lived.agent._replace(status=shown)
        self.take(lived.look())
        is_taken = is_ask and self.give(report).trigger
        self.follow_incident()
        if self.store_works:
            self.stored = records.decode(Life, records.encode(lived.life)), lived.agent
            assert self.stored[0] == lived.life
        assert not (is_taken and lived.around.left_alone and was_harmless), "an effect in spite of a pause"
        return is_taken and self.store_works

    def follow_incident(self):
        if self.is_told and self.lived.life.phase is Phase.RUNNING:
            assert self.truth.state in ("working", "idle"), "a false recovery"
        is_due = any(each.kind != "agent-limit" for each in self.lived.alarms())
        self.is_told = is_due or (self.is_told and self.lived.life.phase is not Phase.RUNNING)

    # Its actions. Each `yield` gives whether the next thing goes well.

    def act_continue(self, life):
        def report(trigger, **fields):
            return self.play_round(Report(life.serial, trigger, **fields))

        leftover, planned_for = life.continuation.text, self.lived.agent.status
        is_free = (yield) and self.truth == planned_for
        if is_free and planned_for.menu_open and not leftover:
            is_free = report(Trigger.ABOUT_TO_CLOSE_MENU) and (yield)
        if not (is_free and report(Trigger.ABOUT_TO_TYPE, text="continue") and (yield)):
            return report(Trigger.PUT_OFF, text=leftover)
        is_same = self.truth == planned_for
        if not leftover and is_same:
            self.pasted_since_it_moved += 1
            assert self.pasted_since_it_moved == 1, "a double continuation"
        is_taken = (yield) and is_same and self.pasted_since_it_moved
        if is_taken:
            self.become("working")
        yield
        return report(Trigger.TYPED, problem="" if is_taken else "it was not taken")

    def act_answer(self, life):
        def report(trigger, effect=Effect.NONE):
            return self.play_round(Report(life.serial, trigger, effect=effect))

        def waits():
            return self.truth.request and self.truth.request.digest == life.order.stop

        if not ((yield) and waits() and report(Trigger.ABOUT_TO_ANSWER) and (yield) and waits()):
            return report(Trigger.PUT_OFF)
        assert life.order.stop not in self.keyed, "a second key for one dialog"
        self.keyed.add(life.order.stop)
        if is_taken := (yield) and waits():
            self.become("working" if life.order.kind is RequestKind.ALLOW else "idle")
        yield
        return report(Trigger.ANSWERED, Effect.DONE if is_taken else Effect.UNCONFIRMED)

    def act_start(self, life):
        def report(trigger, attempt=None):
            return self.play_round(Report(life.serial, trigger, attempt))

        record = life.continuation
        attempt = self.lived.new_try(turn_cut=self.truth.turn_cut or bool(record.debt and record.cuts))
        if self.lived.life.serial % 5 == 0:
            attempt = attempt._replace(doubt="its mode cannot be told")
        if not (yield):
            return report(Trigger.FAILED, attempt._replace(outcome=RestoreOutcome.REFUSED, problem="no"))
        if not report(Trigger.ABOUT_TO_OPEN, attempt):
            return report(Trigger.PUT_OFF)
        if not (yield):
            return report(Trigger.FAILED, attempt._replace(outcome=RestoreOutcome.FAILED, problem="no pane"))
        attempt = attempt._replace(outcome=RestoreOutcome.STARTED, pane="%9")
        if not report(Trigger.ABOUT_TO_HAND_OVER, attempt):
            return report(Trigger.PUT_OFF)
        yield
        assert self.truth.ended and not self.started, "a double start"
        self.started.append("")
        yield
        return report(Trigger.HANDED_OVER, attempt._replace(handed_over=True))

    def act_read_exit(self, life):
        yield
        failed = life.attempt._replace(outcome=RestoreOutcome.FAILED, problem="it exited")
        self.play_round(Report(life.serial, Trigger.FAILED, failed))

    def act_seat(self, life):
        yield
        self.play_round(Report(life.serial, Trigger.SEATED))

    def become(self, words, **fields):
        self.truth = status(words, self.lived.wait(1).now.wall, **fields)
        if words == "asking permission":
            request = AgentRequest(
                self.truth.stop_id, DialogKind.PERMISSION, "make", recorded_at=self.lived.now.awake
            )
            self.truth = self.truth._replace(request=request)
        if words != "crashed killed":
            self.pasted_since_it_moved, self.turn_is_cut = 0, False

    # What can happen

    @initialize(words=st.sampled_from(FIRST_FAULTS), steps=st.integers(0, 16))
    def begin(self, words, steps):
        self.the_agent_changes(words)
        if words == "working":
            self.it_crashes()
        self.all_goes_well(steps)

    @rule(steps=st.integers(1, 8))
    def all_goes_well(self, steps):
        """So that the faults also strike deep inside a repair."""
        for _ in range(steps):
            if self.actions:
                self.an_action_goes_on([True])
            elif self.started:
                self.the_new_process_changes("idle")
            elif self.truth.state == "working":
                self.the_agent_changes("error overloaded")
            else:
                self.time_passes(max(3, (self.lived.life.due_at or 0) - self.lived.now.wall))

    @precondition(lambda self: self.actions)
    @rule(steps=st.lists(st.sampled_from((True, True, True, False)), min_size=1, max_size=5))
    def an_action_goes_on(self, steps):
        for goes_well in steps:
            action = self.actions[0]
            try:
                if not action.gi_suspended:
                    next(action)
                action.send(goes_well)
            except StopIteration:
                self.actions.remove(action)
                return

    @rule(seconds=st.sampled_from((0, 3, 31, 100, 400, 4000)))
    def time_passes(self, seconds):
        self.lived.wait(seconds)
        self.play_round()

    @rule(seconds=st.sampled_from((7200, -7200)))
    def the_clock_jumps(self, seconds):
        before = self.lived.duty
        self.lived.move_the_clock(seconds)
        if self.truth.state != "limited":  # a reset is a time of day
            assert (self.lived.duty.next or [None])[0] == (before.next or [None])[0]

    @precondition(lambda self: not self.truth.ended)
    @rule(words=st.sampled_from(STATES))
    def the_agent_changes(self, words):
        self.become("working")
        self.play_round()
        self.become(
            words, **({"until": self.lived.now.wall + 50, "menu_open": True} if words == "limited" else {})
        )
        self.play_round()

    @rule()
    def it_crashes(self):
        """The agent, or else the process that a restore has started for it."""
        self.started = []
        if not self.truth.ended:
            self.turn_is_cut |= self.truth.in_turn
            self.become("crashed killed", turn_cut=self.truth.in_turn)
        self.play_round()

    @precondition(lambda self: self.started)
    @rule(shows=st.sampled_from(("idle", "asking startup")))
    def the_new_process_changes(self, shows):
        if self.lived.life.phase is not Phase.SEATING:
            self.started = [shows]
        self.play_round()
        self.lived.wait(2)
        self.play_round()

    @rule()
    def the_monitor_is_killed(self):
        """Not while a return is unstored: the agent that came back would then be found afresh."""
        if self.stored[1].agent == self.lived.agent.agent:
            self.actions, (self.lived.life, self.lived.agent) = [], self.stored
            self.give(Restarted())
            self.play_round()

    @rule(what=st.sampled_from(BREAKABLE))
    def something_breaks_or_is_mended(self, what):
        lived = self.lived
        if what == "store":
            self.store_works = not self.store_works
        elif what == "pane":
            self.is_readable, self.lost_at = not self.is_readable, lived.now.wall
        elif what == "pause":
            lived.around = lived.around._replace(left_alone=not lived.around.left_alone)
        elif what == "settings":
            is_on = not lived.settings.restore
            lived.settings = REPAIRING._replace(restore=is_on, auto_continue=is_on, deny_after=60 * is_on)
        elif what == "queue":
            lived.is_next = not lived.is_next
        elif lived.case.pop(what, None) is None:
            gone = RestoreObstacle(RestoreReason.FOLDER_GONE, "its folder is gone")
            lived.case[what] = gone if what == "obstacle" else RelaunchHold(HoldReason.GAVE_UP, "")
        self.play_round()

    @precondition(lambda self: self.truth.ended)
    @rule()
    def a_person_asks_for_a_restore(self):
        self.give(Asked(Request(1, RequestKind.RESTORE, "")))
        self.play_round()

    @precondition(lambda self: self.truth.request)
    @rule()
    def a_person_answers(self):
        number = 2 + max([self.lived.life.serial, *self.asked])
        self.asked[number] = Request(number, RequestKind.ALLOW, "", self.truth.request.digest)
        self.play_round()

    # What must hold

    @invariant()
    def an_action_is_under_way_in_each_phase_that_waits_for_one(self):
        assert self.actions or self.lived.life.phase not in ACTING

    @invariant()
    def each_stop_has_one_owner(self):
        lived = self.lived
        shown, (owner, tellings) = lived.agent.status, lived.duty
        if shown.state not in ("working", "idle") or (self.turn_is_cut and shown.state == "idle"):
            assert owner, f"{shown.state} in {lived.life.phase} has no owner"
        if owner and owner.owner == "nobody":
            assert lived.around.left_alone
        elif owner and owner.owner == "person":
            assert any(each.due_at < NEVER for each in tellings), "the person will never hear of it"
        elif owner:
            has_deadline = any(each.due_at < NEVER for each in tellings if each.family != "agent-limit")
            assert has_deadline or lived.life.due_at, "it is ours for ever"

    def teardown(self):
        """However it stands, half a day of actions that all fail leaves it running, left alone, or told."""
        self.lived.is_next = True
        for _ in range(6):
            self.time_passes(7200)
            while self.actions:
                self.an_action_goes_on([False])
        lived = self.lived
        assert lived.owner in (None, "nobody") or (lived.owner == "person" and lived.alarms())
        assert lived.life.outcome is Outcome.NONE and not self.asked


TestLifeCycle = Monitored.TestCase
TestLifeCycle.settings = hypothesis_settings(max_examples=400, stateful_step_count=15)


def test_the_table_has_one_row_for_each_pair_and_uses_every_name():
    pairs = [(phase, row.trigger) for row in TRANSITIONS for phase in row.phases]
    assert len(pairs) == len(set(pairs))
    assert {row.to for row in TRANSITIONS} - {None} == set(Phase)
    assert {row.trigger for row in TRANSITIONS} == set(Trigger)
    assert {row.action for row in TRANSITIONS} - {None} == set(Action)
    assert {phase for phase, trigger in pairs if trigger is Trigger.INTERRUPTED} == ACTING
    assert OURS.keys() >= ACTING and not OURS.keys() & set(NO_STOP)


SECOND_FAULTS = {
    "the monitor is killed": Monitored.the_monitor_is_killed,
    "it crashes": Monitored.it_crashes,
    "a person answers": lambda machine: machine.truth.request and machine.a_person_answers(),
    "the clock jumps": lambda machine: machine.the_clock_jumps(7200),
    **{what: lambda machine, what=what: machine.something_breaks_or_is_mended(what) for what in BREAKABLE},
}


@pytest.mark.parametrize("second", SECOND_FAULTS)
@pytest.mark.parametrize("first", FIRST_FAULTS)
def test_a_second_fault_at_each_step_of_a_repair(first, second):
    for steps in range(17):
        machine = Monitored()
        machine.begin(first, steps)
        SECOND_FAULTS[second](machine)
        for _ in range(20):
            machine.each_stop_has_one_owner()
            machine.an_action_is_under_way_in_each_phase_that_waits_for_one()
            machine.all_goes_well(1)
        machine.teardown()
