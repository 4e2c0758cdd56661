"""An agent's life cycle: its phases, the table of their transitions, and `step`. Pure.

`step` has a reader turn an event into a trigger and a changed life. The table then says whether that counts
in the present phase, which phase follows, and which action starts.
"""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from fm_guardian.agents.messages import quoted
from fm_guardian.agents.request import Effect
from fm_guardian.agents.states import UNKNOWN_STATUS, AgentState, AgentStatus
from fm_guardian.alarms.incidents import Outcome
from fm_guardian.host.clock import Instant
from fm_guardian.monitor import answering, continuation, restore_policy
from fm_guardian.monitor.continuation import (
    Continuation,
    ContinuationCase,
    Debt,
    StandBackReason,
    Stop,
)
from fm_guardian.monitor.restore_policy import RestoreCase, StartSeen, StartSign
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.settings import Settings
from fm_guardian.store.agent_rows import NextAction, RestoreAction, RestorePlan
from fm_guardian.store.requests import DENY_AFTER, Answer, Request, RequestKind, nothing_done
from fm_guardian.store.restores import Restore, RestoreOutcome

_SOON, _SOON_FOR, _LATER = 3, 60, 15  # seconds: an action that was put off is tried soon at first, then later


class Phase(StrEnum):
    """The values are stored."""

    RUNNING = "running"  # it works, or its turn has ended well
    UNCLEAR = "unclear"  # it ran, and now cannot be read
    STOPPED = "stopped"  # and we will not continue it
    REOPENED = "reopened"  # it may not have come back as it was, so it waits for a prompt
    CONTINUE_DUE = "continue-due"
    CHECKING = "checking"  # a last look at its pane; no key has been sent
    TYPING = "typing"
    CONTINUED = "continued"  # and it has not moved yet
    TRYING = "trying"  # it has moved, but may be about to fail again
    VERIFYING = "verifying"  # that what an answer is for still waits; nothing has been sent
    ANSWERING = "answering"
    DOWN = "down"  # it has ended, and we will not restore it
    RESTORE_DUE = "restore-due"
    PREPARING = "preparing"  # its command is being made; nothing has been started
    OPENING = "opening"  # a pane is being opened
    HANDING_OVER = "handing-over"  # that pane is being given the command
    STARTING = "starting"
    STUCK = "stuck"  # it was started, and does not get ready
    DIAGNOSING = "diagnosing"  # it exited as it started, and its pane is being read
    SEATING = "seating"  # it is ready, and is being given its place in its home
    GONE = "gone"


class Trigger(Enum):
    # What a look shows.
    RUNS = auto()
    UNREADABLE = auto()
    STOPS = auto()
    AWAITS_PROMPT = auto()
    CONTINUE_LATER = auto()
    CONTINUE_NOW = auto()
    HAS_NOT_MOVED = auto()
    MOVES = auto()
    DENY_NOW = auto()
    STAYS_DOWN = auto()
    RESTORE_LATER = auto()
    RESTORE_NOW = auto()
    # What the pane of a restore shows.
    NOT_READY = auto()
    GOT_STUCK = auto()
    READY = auto()
    EXITED = auto()
    NEVER_RAN = auto()
    # An action asks before each effect, and goes ahead only once its new phase is stored.
    ABOUT_TO_CLOSE_MENU = auto()
    ABOUT_TO_TYPE = auto()
    ABOUT_TO_ANSWER = auto()
    ABOUT_TO_OPEN = auto()
    ABOUT_TO_HAND_OVER = auto()
    # How an action ends.
    TYPED = auto()
    ANSWERED = auto()
    HANDED_OVER = auto()
    SEATED = auto()
    FAILED = auto()
    PUT_OFF = auto()  # it had no effect
    INTERRUPTED = auto()  # its monitor ended
    # From a person, and from the roster.
    ANSWER_ASKED = auto()
    ANSWER_REFUSED = auto()
    RESTORE_ASKED = auto()
    FORGET_ASKED = auto()
    LEFT = auto()


class Action(Enum):
    """`actions.py` has a function for each."""

    CONTINUE = auto()
    ANSWER = auto()
    START = auto()
    READ_EXIT = auto()
    SEAT = auto()


class Transition(NamedTuple):
    phases: tuple[Phase, ...]
    trigger: Trigger
    to: Phase | None  # None: it stays
    action: Action | None = None


P, T = Phase, Trigger
_GOING = (P.RUNNING, P.UNCLEAR, P.TRYING)
_AT_REST = (*_GOING, P.STOPPED, P.REOPENED, P.CONTINUE_DUE, P.CONTINUED)
_ALIVE = (*_AT_REST, P.CHECKING)  # a look may cancel an action that has had no effect yet
BEING_ANSWERED = (P.VERIFYING, P.ANSWERING)
_NOT_STARTED = (P.DOWN, P.RESTORE_DUE, P.PREPARING)
STARTED = (P.STARTING, P.STUCK, P.SEATING)
_ENDED = (*_NOT_STARTED, P.OPENING, P.HANDING_OVER, *STARTED, P.DIAGNOSING)

# A trigger that has no row for a phase changes nothing.
TRANSITIONS = (
    Transition(_ALIVE, T.RUNS, P.RUNNING),
    Transition(_ALIVE, T.STOPS, P.STOPPED),
    Transition(_ALIVE, T.AWAITS_PROMPT, P.REOPENED),
    Transition(_GOING, T.UNREADABLE, P.UNCLEAR),
    Transition((P.STOPPED, P.CONTINUE_DUE, P.CHECKING), T.UNREADABLE, P.STOPPED),
    Transition((P.CONTINUED,), T.UNREADABLE, None),
    # Continuing.
    Transition(_ALIVE, T.CONTINUE_LATER, P.CONTINUE_DUE),
    Transition(_AT_REST, T.CONTINUE_NOW, P.CHECKING, Action.CONTINUE),
    Transition((P.CHECKING, P.TYPING), T.ABOUT_TO_CLOSE_MENU, P.TYPING),
    Transition((P.CHECKING, P.TYPING), T.ABOUT_TO_TYPE, P.TYPING),
    Transition((P.TYPING,), T.TYPED, P.CONTINUED),
    Transition((P.CHECKING, P.TYPING), T.PUT_OFF, P.CONTINUE_DUE),
    Transition((P.CHECKING, P.TYPING), T.INTERRUPTED, P.CONTINUE_DUE),
    Transition(_ALIVE, T.HAS_NOT_MOVED, P.CONTINUED),
    Transition(_ALIVE, T.MOVES, P.TRYING),
    # Answering. The look that follows in the same round says how it then stands.
    Transition(_AT_REST, T.ANSWER_ASKED, P.VERIFYING, Action.ANSWER),
    Transition(_AT_REST, T.DENY_NOW, P.VERIFYING, Action.ANSWER),
    Transition((*_AT_REST, *_ENDED), T.ANSWER_REFUSED, None),
    Transition((P.VERIFYING,), T.ABOUT_TO_ANSWER, P.ANSWERING),
    Transition((P.ANSWERING,), T.ANSWERED, P.UNCLEAR),
    Transition(BEING_ANSWERED, T.PUT_OFF, P.UNCLEAR),
    Transition(BEING_ANSWERED, T.INTERRUPTED, P.UNCLEAR),
    # Restoring.
    Transition((*_ALIVE, *_NOT_STARTED), T.STAYS_DOWN, P.DOWN),
    Transition((*_ALIVE, *_NOT_STARTED), T.RESTORE_LATER, P.RESTORE_DUE),
    Transition((*_ALIVE, P.DOWN, P.RESTORE_DUE), T.RESTORE_NOW, P.PREPARING, Action.START),
    Transition((P.PREPARING,), T.ABOUT_TO_OPEN, P.OPENING),
    Transition((P.OPENING,), T.ABOUT_TO_HAND_OVER, P.HANDING_OVER),
    Transition((P.HANDING_OVER,), T.HANDED_OVER, P.STARTING),
    Transition((P.PREPARING, P.OPENING, P.HANDING_OVER), T.PUT_OFF, P.RESTORE_DUE),
    Transition((P.PREPARING, P.OPENING), T.INTERRUPTED, P.RESTORE_DUE),
    Transition((P.HANDING_OVER, P.DIAGNOSING, P.SEATING), T.INTERRUPTED, P.STARTING),
    Transition((P.STARTING, P.STUCK), T.NOT_READY, None),
    Transition((P.STARTING, P.STUCK), T.GOT_STUCK, P.STUCK),
    Transition((P.STARTING, P.STUCK), T.READY, P.SEATING, Action.SEAT),
    Transition((P.SEATING,), T.SEATED, P.GONE),
    Transition(STARTED, T.EXITED, P.DIAGNOSING, Action.READ_EXIT),
    Transition(STARTED, T.NEVER_RAN, P.RESTORE_DUE),
    Transition((P.PREPARING, P.OPENING, P.HANDING_OVER, *STARTED, P.DIAGNOSING), T.FAILED, P.DOWN),
    # Requests, and the end.
    Transition(_ENDED, T.RESTORE_ASKED, None),
    Transition(_ENDED, T.FORGET_ASKED, P.GONE),
    Transition((*_ALIVE, P.TYPING, *BEING_ANSWERED, *_ENDED), T.LEFT, P.GONE),
)
_TABLE = {(phase, row.trigger): row for row in TRANSITIONS for phase in row.phases}
ASKS = [each for each in Trigger if each.name.startswith("ABOUT_TO_")]

# Who owns each phase. A phase that is in neither is the person's, or a worker's session's.
NO_STOP = (P.RUNNING, P.TRYING, P.GONE)
OURS = {
    P.UNCLEAR: NextAction.WATCH,
    **dict.fromkeys((P.CONTINUE_DUE, P.CHECKING, P.TYPING, P.CONTINUED), NextAction.CONTINUE),
    **dict.fromkeys(BEING_ANSWERED, NextAction.ANSWER),
    **dict.fromkeys(
        (P.RESTORE_DUE, P.PREPARING, P.OPENING, P.HANDING_OVER, P.STARTING, P.DIAGNOSING, P.SEATING),
        NextAction.RESTORE,
    ),
}


class Life(NamedTuple):
    """One process's. The field names are the stored keys; the records inside it are stored by position."""

    phase: Phase = Phase.RUNNING
    stop: Stop | None = None  # as its status shows it now
    reason: str = ""  # why it is to be continued, or is not
    due_at: float | None = None  # when we act on it next
    serial: int = 0  # of its latest action; a report from an earlier one is out of date
    tried: Instant | None = None  # when we first acted on this stop
    put_off: Instant | None = None
    continuation: Continuation = Continuation()
    plan: RestorePlan | None = None
    request: int = 0  # the id of the person's request that we are serving
    attempt: Restore | None = None  # the latest try to restore it
    sign: StartSign = StartSign.NOTHING_YET
    sign_since: Instant | None = None
    strangers: tuple[str, ...] = ()  # those that came up in another conversation, by fingerprint
    origin: Restore | None = None  # the try that started this process
    doubt: str = ""  # why that only reopened it, until it gets a prompt
    outcome: Outcome = Outcome.NONE  # once it is gone
    order: Request | None = None  # the answer that it is being given
    about: str = ""  # the start of the dialog that this answers
    answered: str = ""  # the dialog or stop that was last sent an answer; none gets two
    denials: tuple[Instant, ...] = ()  # by `agents.deny_after`

    def told_stop(self, status: AgentStatus) -> Stop | None:
        """The stop as a person knows it: failures that follow our continuations are one."""
        return (self.continuation.first if status.failed else None) or self.stop


class Look(NamedTuple):
    """The agent as the observer has it, and what lies around it."""

    agent: WatchedAgent
    settings: Settings
    left_alone: bool = False  # it is paused or ignored
    case: ContinuationCase | RestoreCase | None = None  # None for one that runs, or has ended unwatched
    is_next: bool = True  # no other agent's action has to finish first
    desk_until: float = 0  # until when somebody counts as being at the desk


class Report(NamedTuple):
    """From an action: the effect that it is about to have, or how it ended."""

    serial: int
    trigger: Trigger
    attempt: Restore | None = None
    text: str = ""  # that it types, has left in the composer, or that the restored agent must be told
    problem: str = ""
    effect: Effect = Effect.NONE  # of an answer


class Asked(NamedTuple):
    request: Request | None  # None once it is withdrawn
    status: AgentStatus = UNKNOWN_STATUS


class Left(NamedTuple):
    """The roster has let it go."""

    outcome: Outcome


class Restarted(NamedTuple):
    """This life was stored by a monitor that has ended."""


Event = Look | StartSeen | Report | Asked | Left | Restarted


class Step(NamedTuple):
    life: Life
    trigger: Trigger | None = None  # None if the event did not count
    action: Action | None = None
    attempt: Restore | None = None  # a try that has changed, for the history
    answer: Answer | None = None
    successor: Life | None = None  # of the agent that a restore has brought back


def step(life: Life, event: Event, now: Instant) -> Step:
    read = _read(life, event, now)
    row = _TABLE.get((life.phase, read.trigger)) if read.trigger else None
    if row is None:
        return Step(life)
    new = read.life._replace(phase=row.to or life.phase)
    if row.action:
        new = new._replace(serial=life.serial + 1, tried=new.tried or now, put_off=None)
    attempt = read.attempt or (new.attempt if new.attempt != life.attempt else None)
    done = read._replace(life=new, action=row.action, attempt=attempt)
    return _with_answer(done) if new.request else done


def _read(life: Life, event: Event, now: Instant) -> Step:
    match event:
        case Look(agent) if agent.status.ended:
            return _look_at_ended(_with_stop(life, agent.status, now), event, now)
        case Look(agent):
            return _look_at_live(_with_stop(life, agent.status, now), event, now)
        case StartSeen() if life.attempt:
            return _look_at_start(life, life.attempt, event, now)
        case Report(serial) if serial == life.serial and life.order:
            return _answer_reported(life, life.order, event, now)
        case Report(serial) if serial == life.serial:
            return _reported(life, event, now)
        case Restarted() if life.order:
            effect = Effect.UNCONFIRMED if life.phase is Phase.ANSWERING else Effect.NONE
            ended = Report(life.serial, Trigger.INTERRUPTED, problem="the monitor was ended", effect=effect)
            return _answer_reported(life, life.order, ended, now)
        case Restarted() if life.phase is Phase.OPENING:
            return _withdrawn(life, Trigger.INTERRUPTED)
        case Restarted():
            return Step(life, Trigger.INTERRUPTED)
        case Asked(request) if request and request.kind is RequestKind.FORGET:
            return _leaving(life, Trigger.FORGET_ASKED, Outcome.FORGOTTEN)._replace(answer=Answer(request.id))
        case Asked(request, status) if request and request.kind is not RequestKind.RESTORE:
            return _answer_asked(life, request, status)
        case Asked(None) if life.phase is Phase.VERIFYING:
            return Step(life._replace(request=0, order=None, about="", tried=None), Trigger.PUT_OFF)
        case Asked(request):
            return Step(life._replace(request=request.id if request else 0), Trigger.RESTORE_ASKED)
        case Left(outcome):
            return _leaving(life, Trigger.LEFT, outcome)
    return Step(life)


def _with_stop(life: Life, status: AgentStatus, now: Instant) -> Life:
    """A stop is dated once, when it is first seen, so that no suspend or correction moves it later."""
    if status.state is AgentState.WORKING:
        return life._replace(stop=None, answered="")
    stop_id = status.stop_id or str(int(status.since))
    own_cause = "" if status.waits_for_reply else status.cause  # that is a rest like any other
    cause = own_cause or status.state
    if life.stop is None or life.stop.id != stop_id or (status.ended and life.plan is None):
        if life.stop and life.stop.cause == cause == AgentState.IDLE:
            life = life._replace(continuation=continuation.after_unseen_turn(life.continuation, status))
        may_be_same = status.state in (AgentState.UNKNOWN, AgentState.ASKING)  # as the one that was answered
        stop = Stop(stop_id, now.at_wall(status.since), cause)
        return life._replace(stop=stop, answered=life.answered if may_be_same else "")
    return life._replace(stop=life.stop._replace(cause=own_cause or life.stop.cause))


def _look_at_live(life: Life, look: Look, now: Instant) -> Step:
    each, status = look.agent, look.agent.status
    record = continuation.follow(life.continuation, each, life.stop, now)
    tried = life.tried if record.failure == life.continuation.failure else None
    if life.origin and each.agent.conversation not in ("", life.origin.conversation):
        record = record if record.denied else record.paid()  # that was owed in the one that it came back in
    life = life._replace(continuation=record, reason="", due_at=None, tried=None)
    if life.doubt and life.origin and restore_policy.awaits_prompt(each, life.origin):
        return Step(life._replace(plan=restore_policy.for_reopened(life.origin)), Trigger.AWAITS_PROMPT)
    life = life._replace(doubt="", plan=None)
    if status.is_silent and status.had_worked:
        return Step(life, Trigger.STOPS)
    if status.state is AgentState.UNKNOWN:
        return Step(life._replace(tried=tried), Trigger.UNREADABLE)
    case = look.case if isinstance(look.case, ContinuationCase) else ContinuationCase()
    if (plan := continuation.decide(record, life.stop, each, case, look.settings, now)) is None:
        if status.waits_for_reply or status.state not in (AgentState.WORKING, AgentState.IDLE):
            return _look_at_stopped(life, look, now)
        if now.wall < (proven_at := continuation.proven_at(record, now)):
            return Step(life._replace(due_at=proven_at), Trigger.MOVES)
        return Step(life, Trigger.RUNS)
    if look.left_alone:
        return Step(life, Trigger.STOPS)
    life = life._replace(reason=plan.reason, tried=tried)
    if plan.reason is StandBackReason.ANSWERED:
        return Step(life._replace(tried=tried or record.typed or now), Trigger.HAS_NOT_MOVED)
    if plan.due_at is None:
        return Step(life, Trigger.STOPS)
    due_at = max(plan.due_at, _retry_at(life, now))
    is_now = look.is_next and due_at <= now.wall
    return Step(life._replace(due_at=due_at), Trigger.CONTINUE_NOW if is_now else Trigger.CONTINUE_LATER)


def _look_at_stopped(life: Life, look: Look, now: Instant) -> Step:
    each, settings, request = look.agent, look.settings, look.agent.status.request
    life = life._replace(denials=answering.recent(life.denials, now))
    if look.left_alone or not answering.may_deny(each.status, life.answered, life.denials, settings):
        return Step(life, Trigger.STOPS)
    assert life.stop and request
    retry_at = now.wall_of(life.put_off) + _LATER if life.put_off else 0
    due_at = max(now.wall_of(life.stop.began) + settings.deny_after, look.desk_until, retry_at)
    if due_at > now.wall or not look.is_next:
        return Step(life._replace(due_at=due_at), Trigger.STOPS)
    agent = each.agent
    order = Request(
        0, RequestKind.DENY, agent.fingerprint, request.digest, name=agent.name, source=DENY_AFTER
    )
    return Step(life._replace(order=order, about=quoted(request.text)), Trigger.DENY_NOW)


def _look_at_ended(life: Life, look: Look, now: Instant) -> Step:
    assert life.stop
    ended_at = now.wall_of(life.stop.began)
    plan = restore_policy.UNWATCHED
    if isinstance(look.case, RestoreCase):
        case = look.case._replace(
            paused=look.left_alone, last=life.attempt, requested=bool(life.request), ended_at=ended_at
        )
        plan = restore_policy.decide(case, look.settings, now.wall)
    goes_on = life.plan is not None and life.plan.is_under_way and plan.is_under_way
    life = life._replace(plan=plan, reason="", due_at=plan.at, tried=life.tried if goes_on else None)
    if plan.action is not RestoreAction.RESTORE:
        return Step(life, Trigger.RESTORE_LATER if plan.is_under_way else Trigger.STAYS_DOWN)
    due_at = max(ended_at, _retry_at(life, now))
    is_now = look.is_next and due_at <= now.wall
    return Step(life._replace(due_at=due_at), Trigger.RESTORE_NOW if is_now else Trigger.RESTORE_LATER)


def _retry_at(life: Life, now: Instant) -> float:
    if not (life.put_off and life.tried):
        return 0
    return now.wall_of(life.put_off) + (_SOON if life.put_off.since(life.tried) < _SOON_FOR else _LATER)


def _look_at_start(life: Life, attempt: Restore, seen: StartSeen, now: Instant) -> Step:
    if attempt.boot != now.boot or not (attempt.handed_over or seen.runs):
        return _withdrawn(life, Trigger.NEVER_RAN)  # its monitor was ended, which is not the agent's fault
    if not seen.runs:
        return Step(life, Trigger.EXITED)
    if seen.agent:  # its monitor may have ended before it could note that
        life = life._replace(attempt=(attempt := attempt._replace(handed_over=True)))
    sign = restore_policy.judge_start(attempt, seen, now)
    since = life.sign_since if life.sign_since and sign is life.sign else now
    life = life._replace(sign=sign, sign_since=since)
    verdict = restore_policy.verdict_on_start(attempt, seen, sign, now.since(since), now.wall)
    if verdict is None:
        return Step(life, Trigger.NOT_READY)
    if sign is StartSign.READY:  # its outcome is stored once it has its place
        return Step(life._replace(attempt=verdict), Trigger.READY)
    if sign is StartSign.OTHER_CONVERSATION:
        strangers = (*life.strangers, verdict.successor)
        return Step(life._replace(attempt=verdict, strangers=strangers, tried=None), Trigger.FAILED)
    return Step(life._replace(attempt=verdict, plan=restore_policy.for_stuck(verdict)), Trigger.GOT_STUCK)


def _reported(life: Life, report: Report, now: Instant) -> Step:
    trigger, record = report.trigger, life.continuation
    match trigger:
        case Trigger.ABOUT_TO_CLOSE_MENU:  # which may leave it idle
            record = record._replace(menu_keys=record.menu_keys + 1, debt=record.debt or Debt.OWED, typed=now)
        case Trigger.ABOUT_TO_TYPE:
            pays_debt = record.debt and (life.reason in continuation.OWES_MESSAGE or not record.message)
            debt = Debt.TYPED if pays_debt else record.debt
            record = record._replace(is_answered=True, typed=now, text=report.text, debt=debt)
        case Trigger.TYPED:
            record = record._replace(text="")
            if record.debt is Debt.TYPED and not report.problem:
                record = record.paid()
        case Trigger.PUT_OFF if OURS.get(life.phase) is NextAction.RESTORE:
            life = life._replace(put_off=now)
            return Step(life, trigger) if life.phase is Phase.PREPARING else _withdrawn(life, trigger)
        case Trigger.PUT_OFF:
            life = life._replace(put_off=now)
            if record.text and not report.text:  # it was stored, and then nothing was typed
                debt = Debt.OWED if record.debt else Debt.NONE
                record = record._replace(text="", is_answered=False, debt=debt)
        case Trigger.SEATED if life.attempt:
            return _brought_back(life, life.attempt, report.text)
        case Trigger.FAILED:
            life = life._replace(attempt=report.attempt, tried=None)
        case _ if report.attempt:
            plan = restore_policy.for_starting(report.attempt)
            life = life._replace(attempt=report.attempt, plan=plan, due_at=None, sign_since=None)
    return Step(life._replace(continuation=record), trigger)


def _answer_asked(life: Life, request: Request, status: AgentStatus) -> Step:
    stop_id = stop.id if (stop := life.told_stop(status)) else ""
    if reason := answering.refusal(request, stop_id, life.answered, has_ended=life.phase in _ENDED):
        return Step(life, Trigger.ANSWER_REFUSED, answer=nothing_done(request.id, reason))
    dialog = status.request
    about = quoted(dialog.text) if dialog and dialog.digest == request.stop else ""
    return Step(life._replace(request=request.id, order=request, about=about), Trigger.ANSWER_ASKED)


def _answer_reported(life: Life, order: Request, report: Report, now: Instant) -> Step:
    if report.trigger is Trigger.ABOUT_TO_ANSWER:
        return Step(life, report.trigger)
    effect, record = report.effect, life.continuation
    answer = Answer(order.id, answering.problem_of(effect, report.problem), about=life.about)
    life = life._replace(request=0, order=None, about="", tried=None)
    if effect is Effect.NONE and order.source == DENY_AFTER:  # it is tried again, so there is nothing to list
        return Step(life._replace(put_off=now), report.trigger)
    if effect is Effect.NONE:
        return Step(life, report.trigger, answer=answer)
    if order.source == DENY_AFTER:
        if effect is Effect.DONE:
            record = Continuation(Debt.OWED, answering.NOBODY_IS_HERE, denied=now)
        life = life._replace(denials=(*life.denials, now))
    elif order.kind in (RequestKind.SAY, RequestKind.CONTINUE):  # so that we add no continuation of our own
        record = record.paid()._replace(is_answered=True, typed=now)
    return Step(life._replace(continuation=record, answered=order.stop), report.trigger, answer=answer)


def _withdrawn(life: Life, trigger: Trigger) -> Step:
    """As if its try had never been made."""
    attempt = life.attempt._replace(outcome=RestoreOutcome.WITHDRAWN) if life.attempt else None
    return Step(life._replace(attempt=None), trigger, attempt=attempt)


def _brought_back(life: Life, attempt: Restore, message: str) -> Step:
    back = attempt._replace(outcome=RestoreOutcome.REOPENED if attempt.doubt else RestoreOutcome.RESTORED)
    # A limit or an error that it had shows again in its records, and is still ours to continue.
    record = life.continuation.paid()._replace(text="")
    if back.turn_cut:
        record = Continuation(cuts=back.continued_before + 1)
    if not back.doubt and (message or back.turn_cut):
        record = record._replace(debt=Debt.OWED, message=message)
    return Step(
        life._replace(attempt=back, outcome=Outcome.REOPENED if back.doubt else Outcome.RESTORED),
        Trigger.SEATED,
        successor=Life(continuation=record, origin=back, doubt=back.doubt, denials=life.denials),
    )


def _leaving(life: Life, trigger: Trigger, outcome: Outcome) -> Step:
    if life.attempt and life.attempt.is_open:
        problem = "it was forgotten, or came back by other means"
        life = life._replace(attempt=life.attempt._replace(outcome=RestoreOutcome.FAILED, problem=problem))
    return Step(life._replace(outcome=outcome), trigger)


def _with_answer(done: Step) -> Step:
    """A request to restore is answered once its try has an outcome, or none can be made."""
    life, attempt = done.life, done.life.attempt
    if done.trigger is Trigger.STAYS_DOWN and life.plan:
        answer = Answer(life.request, life.plan.detail)
    elif attempt and done.trigger in (Trigger.FAILED, Trigger.GOT_STUCK, Trigger.SEATED):
        answer = Answer(life.request, attempt.problem, attempt.attach, attempt.doubt)
    else:
        return done
    return done._replace(life=life._replace(request=0), answer=answer)
