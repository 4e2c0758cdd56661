"""Whether and when to continue an agent that has stopped. Pure."""

from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.agents.states import OWN_WAIT_FIRES_WITHIN, AgentState, AgentStatus, EvidenceSource
from fm_guardian.host.waiting import backoff
from fm_guardian.monitor.restore_policy import awaits_person
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.settings import Settings
from fm_guardian.store import pauses
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.continuations import Continuation, ContinuationPhase, ContinuationRequest
from fm_guardian.store.restores import Restore

ERROR_TRIES = 5
BLIND_TRIES = 12  # at a limit whose reset is not known
MENU_KEYS = 2  # for one stop
_BLIND_FIRST, _BLIND_LONGEST = 30, 120  # times `agents.continue_after`: 15 minutes and an hour by default
_AFTER_RESET = 3  # seconds, for a clock that runs ahead of the provider's
_DIGEST_FIRST = 60  # seconds in which an away digest may continue its session for us
_SPACING = 10  # seconds in which a continued agent may show that the limit still holds
_NEW_STREAK = 900  # a stop this long after a continuation is no failure of it
REQUEST_LASTS = 86400


class ContinueReason(StrEnum):
    """Why an agent is to be continued."""

    LIMIT_RESET = "its limit has reset"
    OWN_WAIT_FAILED = "its own wait did not fire"
    LIMIT_MAY_BE_OVER = "its limit may have reset"
    RETRY = "a retry can help"
    TURN_CUT = "its turn was cut"
    RESTORED = "it was restored"
    LEFTOVER = "our text may stand in its composer"


class StandBackReason(StrEnum):
    """Why an agent that has stopped is not to be continued."""

    OFF = "agents.auto_continue is off"
    PAUSED = "it is paused"
    REOPENED = "it may not have come back as it was"
    NEEDS_PERSON = "no retry can help"
    INHERITED = "the stop is older than this run of the agent"
    ANSWERED = "this stop has had its continuation"
    GAVE_UP = "too many continuations in a row have failed"
    MENU_STAYS = "its menu did not close"


class ContinuationPlan(NamedTuple):
    tracked: WatchedAgent
    reason: ContinueReason | StandBackReason
    record: Continuation  # for this stop, whether or not it is stored yet
    due_at: float | None = None  # None where we stand back
    request: ContinuationRequest | None = None

    @property
    def hoped_for_at(self) -> float | None:
        """When its work should move again through us, if it should."""
        return self.record.typed_at if self.reason is StandBackReason.ANSWERED else self.due_at


class ContinuationState(NamedTuple):
    """What the decision reads besides the agents."""

    records: Mapping[str, Continuation] = {}
    requests: Mapping[str, ContinuationRequest] = {}
    paused: Mapping[str, pauses.Pause] = {}
    digests: Collection[str] = ()  # the homes whose away daemon has a digest waiting
    reopened: Mapping[str, Restore] = {}  # by the fingerprint of the agent that came up


def subject_of(each: WatchedAgent) -> str:
    return each.agent.conversation or each.agent.fingerprint


def plan(
    agents: Iterable[WatchedAgent], state: ContinuationState, settings: Settings
) -> list[ContinuationPlan]:
    """One plan for each live agent that has failed, or that a restore has asked a message for."""
    live = [each for each in agents if not each.status.ended]
    plans = []
    for each in live:
        found = (
            _after_failure(each, state, settings) if each.status.failed else _requested(each, state, settings)
        )
        if found and pauses.covering(state.paused, each.belonging.home, each.agent.name):
            plans.append(found._replace(reason=StandBackReason.PAUSED, due_at=None))
        elif found and awaits_person(each, state.reopened.get(each.agent.fingerprint)):
            plans.append(found._replace(reason=StandBackReason.REOPENED, due_at=None))
        elif found:
            plans.append(_in_turn(found, live, state.records))
    return plans


def is_as_planned(planned: ContinuationPlan, seen: AgentStatus, now: float) -> bool:
    """Whether a last look, just before the keys, still shows the stop that the plan is for."""
    old = planned.tracked.status
    # Read again after the reset, a screen's words name the same time of the next day.
    resets_later = seen.source is not EvidenceSource.SCREEN and (seen.until or 0) > now
    is_same = (seen.state, seen.cause, seen.waits_itself) == (old.state, old.cause, old.waits_itself)
    return is_same and not resets_later


def is_spent(
    request: ContinuationRequest, agents: Iterable[WatchedAgent], settings: Settings, now: float
) -> bool:
    """Whether a request has lost its point. A cut turn that runs on, or fails, needs nothing from it."""
    theirs = [each.status for each in agents if each.agent.conversation == request.conversation]
    if not theirs or now - request.at > REQUEST_LASTS:  # whoever opens that conversation later did not ask
        return True
    if request.text:
        return False
    return not settings.auto_continue or any(not it.ended and (it.in_turn or it.failed) for it in theirs)


def is_over(record: Continuation, agents: Iterable[WatchedAgent], now: float) -> bool:
    """Whether a record can go: its agent has left, or has since finished a turn."""
    theirs = [each.status for each in agents if subject_of(each) == record.subject]
    if record.phase is ContinuationPhase.TYPING and now - record.typed_at < _NEW_STREAK:
        return not theirs
    since = record.typed_at
    return not theirs or any(it.state is AgentState.IDLE and it.since > since > 0 for it in theirs)


def _after_failure(each: WatchedAgent, state: ContinuationState, settings: Settings) -> ContinuationPlan:
    status, stored = each.status, state.records.get(subject_of(each))
    is_known = stored is not None and stored.stop == status.stop_id
    record = stored if stored and is_known else _for_new_stop(each, stored)
    if reason := _why_not(each, record, settings, is_known=is_known):
        return ContinuationPlan(each, reason, record)
    if record.phase is ContinuationPhase.TYPING:
        return ContinuationPlan(each, ContinueReason.LEFTOVER, record, record.typed_at)
    if status.state is AgentState.ERROR:
        due_at = status.since + backoff(settings.continue_after, record.tries)
        return ContinuationPlan(each, ContinueReason.RETRY, record, due_at)
    if (reset := _reset_of(status, record)) is None:
        wait = backoff(_BLIND_FIRST, record.tries, _BLIND_LONGEST) * settings.continue_after
        return ContinuationPlan(each, ContinueReason.LIMIT_MAY_BE_OVER, record, status.since + wait)
    if (
        each.belonging.role is AgentRole.SESSION
        and each.belonging.home in state.digests
        and not status.menu_open
    ):
        reset += _DIGEST_FIRST
    if status.waits_itself:
        return ContinuationPlan(each, ContinueReason.OWN_WAIT_FAILED, record, reset + OWN_WAIT_FIRES_WITHIN)
    return ContinuationPlan(each, ContinueReason.LIMIT_RESET, record, reset + _AFTER_RESET)


def _for_new_stop(each: WatchedAgent, earlier: Continuation | None) -> Continuation:
    new = Continuation(subject_of(each), each.status.stop_id)
    if earlier and each.status.since - earlier.typed_at < _NEW_STREAK:
        return new._replace(tries=earlier.tries, typed_at=earlier.typed_at)
    return new


def _why_not(
    each: WatchedAgent, record: Continuation, settings: Settings, *, is_known: bool
) -> StandBackReason | None:
    status = each.status
    if not settings.auto_continue:
        return StandBackReason.OFF
    if status.state is AgentState.ERROR and not status.retry_can_help:
        return StandBackReason.NEEDS_PERSON
    # Somebody has opened an old conversation that once ended so. They may only want to read it.
    if not is_known and max(status.since, status.until or 0) < each.agent.started_at - 1:
        return StandBackReason.INHERITED
    if record.phase is ContinuationPhase.DONE:
        return StandBackReason.ANSWERED
    if record.phase is ContinuationPhase.TYPING:
        return None
    if record.tries >= (ERROR_TRIES if status.state is AgentState.ERROR else BLIND_TRIES):
        return StandBackReason.GAVE_UP
    return StandBackReason.MENU_STAYS if status.menu_open and record.menu_keys >= MENU_KEYS else None


def _reset_of(status: AgentStatus, record: Continuation) -> float | None:
    """A reset that had passed when we last tried has been proven wrong."""
    if status.until is None or (record.tries and status.until <= record.typed_at):
        return None
    return status.until


def _requested(each: WatchedAgent, state: ContinuationState, settings: Settings) -> ContinuationPlan | None:
    if each.status.state is not AgentState.IDLE:
        return None
    stored = state.records.get(subject_of(each))
    if stored and stored.phase is ContinuationPhase.TYPING:
        return ContinuationPlan(each, ContinueReason.LEFTOVER, stored, stored.typed_at)
    request = state.requests.get(each.agent.conversation)
    if request is None or not (request.text or settings.auto_continue):
        return None
    reason = ContinueReason.RESTORED if request.text else ContinueReason.TURN_CUT
    return ContinuationPlan(each, reason, Continuation(subject_of(each)), request.at, request)


def _in_turn(
    mine: ContinuationPlan, live: list[WatchedAgent], records: Mapping[str, Continuation]
) -> ContinuationPlan:
    """Put it off while the agent that went before it, on the same account, runs or is limited again."""
    if mine.due_at is None or mine.reason in (ContinueReason.LEFTOVER, ContinueReason.RESTORED):
        return mine
    due_at, agent = mine.due_at, mine.tracked.agent
    for other in live:
        record, status = records.get(subject_of(other)), other.status
        same_account = (other.agent.harness, other.agent.config_dir) == (agent.harness, agent.config_dir)
        if other is mine.tracked or not same_account or record is None or not record.typed_at:
            continue
        if status.state is not AgentState.IDLE or status.since <= record.typed_at:
            due_at = max(due_at, record.typed_at + _SPACING)
        # Only a limit that came back after our own was to end says anything about ours.
        is_limited_again = status.state is AgentState.LIMITED and status.since >= record.typed_at - 1
        if is_limited_again and status.until and record.typed_at >= mine.due_at - _DIGEST_FIRST:
            due_at = max(due_at, status.until + _AFTER_RESET)
    return mine._replace(due_at=due_at)
