"""Whether and when to continue an agent that has stopped. Pure."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.agents.states import OWN_WAIT_FIRES_WITHIN, AgentState, AgentStatus, EvidenceSource
from fm_guardian.host.clock import Instant
from fm_guardian.host.waiting import backoff
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.settings import Settings

_ERROR_TRIES, _BLIND_TRIES = 5, 12  # that may fail before the person is told; blind: with no known reset
_MENU_KEYS = 2  # for one stop
_LONGEST_WAIT = 3600
_ERROR_LONGEST, _BLIND_FIRST, _BLIND_LONGEST = 10, 30, 120  # times `agents.continue_after`
_AFTER_RESET = 3  # seconds, for a clock that runs ahead of the provider's
_DIGEST_FIRST = 60  # seconds in which an away digest may continue its session for us
_SPACING = 10  # seconds in which a continued agent may show that the limit still holds
_DEBT_LASTS = 86400
_DENIAL_IS_NEWS = 60
_NEW_RUN = 900  # a failure this long after a continuation is no failure of it


class Stop(NamedTuple):
    id: str
    began: Instant
    cause: str  # its status's cause, or else its state


class Debt(StrEnum):
    """Whether an idle agent is owed a message, as after a restore."""

    NONE = ""
    OWED = "owed"
    TYPED = "typed"  # and it has not moved yet


class Continuation(NamedTuple):
    """What we have typed for an agent since its last turn that ended well."""

    debt: Debt = Debt.NONE
    message: str = ""  # that is owed; empty for `agents.continue_text`
    cuts: int = 0  # how often a crash has cut this turn
    failure: str = ""  # the id of its latest failed turn
    is_inherited: bool = False  # that failure is older than this run of the agent
    first: Stop | None = None  # the failure that began a run of them
    tries: int = 0  # the continuations that have failed in that run
    is_answered: bool = False  # the latest failure has had its continuation
    menu_keys: int = 0  # sent for the latest failure
    text: str = ""  # that may stand in its composer
    typed: Instant | None = None
    denied: Instant | None = None  # when we denied the step that `message` is about

    def paid(self) -> "Continuation":
        return self._replace(debt=Debt.NONE, message="", denied=None)


class ContinueReason(StrEnum):
    """Why an agent is to be continued."""

    LIMIT_RESET = "its limit has reset"
    OWN_WAIT_FAILED = "its own wait did not fire"
    LIMIT_MAY_BE_OVER = "its limit may have reset"
    RETRY = "a retry can help"
    TURN_CUT = "its turn was cut"
    RESTORED = "it was restored"
    DENIED = "nobody was there to allow a step"
    LEFTOVER = "our text may stand in its composer"


OWES_MESSAGE = (ContinueReason.RESTORED, ContinueReason.DENIED)


class StandBackReason(StrEnum):
    """Why an agent that has stopped is not to be continued."""

    OFF = "agents.auto_continue is off"
    TOO_LATE = "it was restored over a day ago"
    NEEDS_PERSON = "no retry can help"
    INHERITED = "the stop is older than this run of the agent"
    ANSWERED = "this stop has had its continuation"
    NO_ROUTE = "it has no pane to type in"
    MENU_STAYS = "its menu did not close"


class ContinuationCase(NamedTuple):
    """What the decision may depend on, besides the agent's life."""

    digest_waits: bool = False  # it is a session, and the away daemon has a digest for it
    others: Sequence[tuple[WatchedAgent, Continuation]] = ()  # the other live agents


class ContinuationPlan(NamedTuple):
    reason: ContinueReason | StandBackReason
    due_at: float | None = None  # None where we stand back


def follow(record: Continuation, each: WatchedAgent, stop: Stop | None, now: Instant) -> Continuation:
    """The record, given what the agent shows now."""
    status = each.status
    is_new_failure = status.failed and stop is not None and stop.id != record.failure
    if _is_debt_settled(record, status, now, has_moved=status.in_turn or is_new_failure):
        record = record.paid()
    if status.failed and stop:
        return _after_new_failure(record, each, stop) if is_new_failure else record
    if not record.debt and _has_finished_turn(record, status, now):
        return Continuation()
    if not status.in_turn:
        return record
    may_fail_again = record.is_answered and record.typed and now.since(record.typed) < _NEW_RUN
    return record._replace(
        text="", first=record.first if may_fail_again and not status.tool_pending else None
    )


def decide(
    record: Continuation,
    stop: Stop | None,
    each: WatchedAgent,
    case: ContinuationCase,
    settings: Settings,
    now: Instant,
) -> ContinuationPlan | None:
    """None unless it has failed, or is idle and owed a message."""
    status = each.status
    if not (status.failed or (status.state is AgentState.IDLE and (record.debt or record.text))):
        return None
    assert stop
    since = now.wall_of(stop.began)
    if reason := _why_not(record, status, now.wall - since, settings):
        return ContinuationPlan(reason)
    if not each.can_be_reached:
        return ContinuationPlan(StandBackReason.NO_ROUTE)
    if record.text:
        return ContinuationPlan(ContinueReason.LEFTOVER, since)
    if status.failed:
        reason_to, due_at = _after_failure(record, status, since, case, settings)
    elif record.message:
        return ContinuationPlan(ContinueReason.DENIED if record.denied else ContinueReason.RESTORED, since)
    else:
        reason_to, due_at = ContinueReason.TURN_CUT, since
    return ContinuationPlan(reason_to, _after_its_account(due_at, each, case.others, now))


def after_unseen_turn(record: Continuation, status: AgentStatus) -> Continuation:
    """For an idle agent whose rest has a new date. A recorded turn of its person's replaces the cut one."""
    is_cut_turn_owed = record.debt is Debt.OWED and not (record.message or record.typed)
    is_recorded = status.source is EvidenceSource.TRANSCRIPT
    return record._replace(debt=Debt.NONE) if is_cut_turn_owed and is_recorded else record


def proven_at(record: Continuation, now: Instant) -> float:
    """When an agent that has moved since its continuation has gone on, unless it shows that sooner."""
    if not (record.first and record.is_answered and record.typed):
        return 0
    # One that has failed before may look busy for minutes, while it only retries.
    return now.wall_of(record.typed) + (_NEW_RUN if record.tries else _SPACING)


def has_failed_too_often(record: Continuation, status: AgentStatus) -> bool:
    """Whether the person is told. The tries go on."""
    return status.failed and record.tries >= (_ERROR_TRIES if status.retry_can_help else _BLIND_TRIES)


def is_as_planned(planned: AgentStatus, seen: AgentStatus, now: float) -> bool:
    """Whether a last look, just before the keys, still shows the stop that the plan is for."""
    # Read again after the reset, a screen's words name the same time of the next day.
    resets_later = seen.source is not EvidenceSource.SCREEN and (seen.until or 0) > now
    is_same = seen.state is planned.state and seen.cause is planned.cause
    return is_same and seen.waits_itself == planned.waits_itself and not resets_later


def _is_debt_settled(record: Continuation, status: AgentStatus, now: Instant, *, has_moved: bool) -> bool:
    """A cut turn that runs on, or fails, needs nothing more. A message is owed until it has been typed."""
    is_recorded = status.source is not EvidenceSource.SCREEN
    if record.debt is Debt.TYPED and is_recorded and _has_finished_turn(record, status, now):
        return True  # its whole turn fell between two looks
    # An agent that works a while after a denial has gone on by itself, or somebody is here after all.
    is_outdated = record.denied is not None and now.since(record.denied) > _DENIAL_IS_NEWS
    return has_moved and (record.debt is Debt.TYPED or not record.message or is_outdated)


def _has_finished_turn(record: Continuation, status: AgentStatus, now: Instant) -> bool:
    # A rest that is dated in the future began before the clock was set back.
    is_later = not record.typed or now.wall_of(record.typed) < status.since <= now.wall + 1
    return status.state is AgentState.IDLE and is_later


def _after_new_failure(record: Continuation, each: WatchedAgent, stop: Stop) -> Continuation:
    agent, status = each.observation
    is_limit = status.state is AgentState.LIMITED
    is_passing = status.retry_can_help or (is_limit and (status.until or 0) <= status.since)
    repeats = is_passing and record.first and is_limit == (record.first.cause == AgentState.LIMITED)
    # Somebody has opened a conversation that had ended so. They may only want to read it.
    over_at = status.since if agent.shared_with else max(status.since, status.until or 0)
    return record._replace(
        failure=stop.id,
        is_inherited=over_at < agent.started_at - 1,
        first=record.first if repeats else stop if is_limit or is_passing else None,
        tries=record.tries + record.is_answered if repeats else 0,
        is_answered=False,
        menu_keys=0,
        text="",
    )


def _why_not(
    record: Continuation, status: AgentStatus, lasted: float, settings: Settings
) -> StandBackReason | None:
    if settings.dry_run or (not settings.auto_continue and (status.failed or not record.message)):
        return StandBackReason.OFF
    if status.state is AgentState.ERROR and not status.retry_can_help:
        return StandBackReason.NEEDS_PERSON
    if status.failed and record.is_inherited:
        return StandBackReason.INHERITED
    if not status.failed and lasted > _DEBT_LASTS:
        return StandBackReason.TOO_LATE
    if record.text:
        return None
    if record.is_answered if status.failed else record.debt is Debt.TYPED:
        return StandBackReason.ANSWERED
    return StandBackReason.MENU_STAYS if status.menu_open and record.menu_keys >= _MENU_KEYS else None


def _after_failure(
    record: Continuation, status: AgentStatus, since: float, case: ContinuationCase, settings: Settings
) -> tuple[ContinueReason, float]:
    unit = settings.continue_after
    if status.state is AgentState.ERROR:
        # A long outage is tried less often, but never so seldom that the wait adds over a quarter to it.
        lasted = status.since - record.first.began.wall if record.first else 0
        wait = backoff(unit, record.tries, max(_ERROR_LONGEST * unit, lasted / 4))
        return ContinueReason.RETRY, since + min(wait, _LONGEST_WAIT)
    if status.until is None or (record.tries and status.until <= status.since):  # that reset has proved wrong
        wait = backoff(_BLIND_FIRST, record.tries, _BLIND_LONGEST) * unit
        return ContinueReason.LIMIT_MAY_BE_OVER, since + min(wait, _LONGEST_WAIT)
    reset = status.until + (_DIGEST_FIRST if case.digest_waits and not status.menu_open else 0)
    if status.waits_itself:
        return ContinueReason.OWN_WAIT_FAILED, reset + OWN_WAIT_FIRES_WITHIN
    return ContinueReason.LIMIT_RESET, reset + _AFTER_RESET


def _after_its_account(
    own: float, each: WatchedAgent, others: Sequence[tuple[WatchedAgent, Continuation]], now: Instant
) -> float:
    """Put it off while the agent that went before it, on the same account, runs or is limited again."""
    due_at = own
    for other, record in others:
        if other.agent.account != each.agent.account or not record.typed:
            continue
        status, typed_at = other.status, now.wall_of(record.typed)
        if status.state is not AgentState.IDLE or status.since <= typed_at:
            due_at = max(due_at, typed_at + _SPACING)
        # Only a limit that came back after our own was to end says anything about ours.
        is_limited_again = status.state is AgentState.LIMITED and status.since >= typed_at - 1
        if is_limited_again and status.until and typed_at >= own - _DIGEST_FIRST:
            due_at = max(due_at, status.until + _AFTER_RESET)
    return due_at
