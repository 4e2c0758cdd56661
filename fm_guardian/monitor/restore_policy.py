"""Whether an agent that has ended is restored, and whether one that was started has come back. Pure."""

import re
from enum import Enum, auto
from typing import NamedTuple

from fm_guardian.agents.agent import Observation
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource, StateCause
from fm_guardian.agents.wording import describe
from fm_guardian.host.text import counted
from fm_guardian.observe.homes import HomeView
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.settings import Settings
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.attempts import MOST_ATTEMPTS, HoldReason
from fm_guardian.store.continuations import Continuation
from fm_guardian.store.restores import Restore, RestoreAction, RestoreOutcome, RestorePlan, RestoreReason

LEAST_MEMORY = 300 << 20  # bytes; with less, one more agent would only have another killed
STARTER_PATIENCE = 10  # seconds for a shell loop around the agent to start it again
PERSON_PATIENCE = 30  # seconds for somebody who is typing to resume it themselves
MOST_CONTINUATIONS = 2  # of one turn, if each ends in another crash
SETTLE = 2  # seconds for which a new agent must show one thing, before that counts
_SEEN_WITHIN = 30  # seconds in which a restored agent takes the place of its record
_LONGEST_START = 120
_STARTUP_DIALOGS = (StateCause.STARTUP, StateCause.OTHER)


class RestoreObstacle(NamedTuple):
    reason: RestoreReason
    detail: str


class RestoreCase(NamedTuple):
    """Everything that the decision may depend on."""

    ended: WatchedAgent
    home: HomeView | None = None
    command: str = ""
    by_hand: str = ""
    obstacle: RestoreObstacle | None = None  # in its launch record, or on the disk
    last: Restore | None = None  # its latest try
    requested: bool = False
    hold: HoldReason | None = None  # the limiter's
    paused: bool = False
    neighbour: str = ""  # an agent that runs in its home's folder, or holds its lock
    starter_runs: bool = False
    failed_login: str = ""  # a restored agent of the same account that could not log in
    memory: int = LEAST_MEMORY  # available, in bytes
    typed_at: float = 0  # the last key in any tmux server


def decide(case: RestoreCase, settings: Settings, now: float) -> RestorePlan:
    """The first rule that fits wins."""

    def plan(action: RestoreAction, reason: RestoreReason, detail: str = "") -> RestorePlan:
        return RestorePlan(action, reason, detail, case.command, by_hand=case.by_hand)

    last = case.last
    if repairer := other_repairer(case, settings):
        return RestorePlan(RestoreAction.NONE, RestoreReason.OTHER_REPAIRER, repairer)
    if last and last.outcome is RestoreOutcome.STUCK:
        stuck = plan(RestoreAction.ESCALATE, RestoreReason.STUCK, f"it was started again, but {last.problem}")
        return stuck._replace(attach=last.attach)
    if last and _is_starting(last, now):
        return plan(RestoreAction.AWAIT_START, RestoreReason.STARTING)
    obstacle, left_to_a_person = _obstacle(case), _left_to_a_person(case, settings)
    if case.requested and not obstacle:
        return plan(RestoreAction.RESTORE, RestoreReason.REQUESTED)
    if left_to_a_person and not case.requested:
        if obstacle:
            return plan(RestoreAction.NONE, *obstacle)
        return plan(RestoreAction.BY_HAND, left_to_a_person)
    if obstacle:
        return plan(RestoreAction.ESCALATE, obstacle.reason, f"it is not restored: {obstacle.detail}")
    if spent := _spent(case):
        return plan(RestoreAction.ESCALATE, *spent)
    if case.failed_login:
        detail = f"its restore waits until {case.failed_login} has logged in"
        return plan(RestoreAction.HOLD, RestoreReason.LOGIN_FAILED, detail)
    if case.memory < LEAST_MEMORY:
        detail = f"its restore waits until {LEAST_MEMORY >> 20} MiB of memory are free"
        return plan(RestoreAction.HOLD, RestoreReason.LOW_MEMORY, detail)
    ended_at = case.ended.status.since
    if case.starter_runs and 0 <= now - ended_at < STARTER_PATIENCE:
        return plan(RestoreAction.AWAIT_START, RestoreReason.MAY_RESTART_ITSELF)
    if case.typed_at > ended_at - PERSON_PATIENCE and 0 <= now - ended_at < PERSON_PATIENCE:
        return plan(RestoreAction.AWAIT_START, RestoreReason.SOMEBODY_TYPES)
    return plan(RestoreAction.RESTORE, RestoreReason.CRASHED)


def _is_starting(last: Restore, now: float) -> bool:
    if last.is_back:
        return abs(now - last.back_at) < _SEEN_WITHIN
    return last.outcome in (RestoreOutcome.PENDING, RestoreOutcome.STARTED)


def other_repairer(case: RestoreCase, settings: Settings) -> str:
    """Who else starts this agent. Two repairers would start two."""
    if case.home is None:
        return ""
    member, belonging = case.home.member, case.ended.belonging
    if belonging.role is AgentRole.WORKER:
        if member.home.can_spawn:
            return "it is a worker of a checkout, and firstmate restarts those"
        is_mate = any(task.id == belonging.task and task.is_secondmate for task in case.home.tasks)
    else:
        is_mate = member.task is not None
    if is_mate and (
        settings.relaunch_cmd or (belonging.role is not AgentRole.WORKER and member.main_can_spawn)
    ):
        return "it is a secondmate, which `fm-guardian relaunch` starts"
    return ""


def _is_session(case: RestoreCase) -> bool:
    return case.ended.belonging.role in (AgentRole.SESSION, AgentRole.WITHOUT_LOCK)


def _obstacle(case: RestoreCase) -> RestoreObstacle | None:
    if _is_session(case) and case.neighbour:
        return RestoreObstacle(RestoreReason.HOME_TAKEN, f"{case.neighbour} runs in its home")
    return case.obstacle


def is_on(case: RestoreCase, settings: Settings) -> bool:
    """Whether the settings let us restore this agent unasked."""
    is_main = _is_session(case) and case.home is not None and case.home.member.task is None
    return not settings.dry_run and (settings.restore_main if is_main else settings.restore)


def _left_to_a_person(case: RestoreCase, settings: Settings) -> RestoreReason | None:
    if not is_on(case, settings):
        return RestoreReason.OFF
    if case.ended.status.state is not AgentState.CRASHED:
        return RestoreReason.END_UNKNOWN
    return RestoreReason.PAUSED if case.paused else None


def _spent(case: RestoreCase) -> RestoreObstacle | None:
    """What its earlier tries say against another."""
    last = case.last
    if last and last.outcome is RestoreOutcome.REFUSED:
        return RestoreObstacle(RestoreReason.REFUSED, f"it was not restored: {last.problem}")
    if last and last.is_back:
        return RestoreObstacle(RestoreReason.REFUSED, "it was restored, but has not been seen since")
    if case.hold is None or (last is None and case.ended.status.cause is StateCause.REBOOT):
        return None
    result = last.problem if last else "it started, then died again"
    if case.hold is HoldReason.GAVE_UP:
        tries = counted(MOST_ATTEMPTS, "attempt")
        return RestoreObstacle(RestoreReason.GAVE_UP, f"gave up after {tries} to restore it: {result}")
    return RestoreObstacle(
        RestoreReason.BACKING_OFF, f"restoring did not help: {result}; another try follows"
    )


class StartSign(Enum):
    """What an agent that a restore has started shows."""

    NOTHING_YET = auto()
    READY = auto()
    DIALOG = auto()
    OTHER_CONVERSATION = auto()
    NEVER_READY = auto()


def judge_start(restore: Restore, seen: Observation | None, settings: Settings, now: float) -> StartSign:
    is_late = now - restore.at > min(settings.grace, _LONGEST_START)
    if seen is None or seen.status.state in (AgentState.UNKNOWN, AgentState.STALLED):
        return StartSign.NEVER_READY if is_late else StartSign.NOTHING_YET
    if seen.status.state is AgentState.ASKING and seen.status.cause in _STARTUP_DIALOGS:
        return StartSign.DIALOG
    if seen.agent.conversation == restore.conversation:
        return StartSign.READY
    return StartSign.OTHER_CONVERSATION if seen.agent.conversation or is_late else StartSign.NOTHING_YET


def awaits_person(each: WatchedAgent, reopened: Restore | None) -> bool:
    """Whether it was only reopened, and nobody has given it a prompt since."""
    if reopened is None:
        return False
    recorded_at = each.status.since if each.status.source is EvidenceSource.TRANSCRIPT else 0
    return max(each.turn_began, recorded_at) <= reopened.back_at + SETTLE


def for_reopened(restore: Restore, *, paused: bool) -> RestorePlan:
    """The plan of the agent that such a restore brought back."""
    mode = f" in {restore.permissions} mode" if restore.permissions else ""
    end = (
        describe(AgentStatus(AgentState.CRASHED, StateCause(restore.cause)), restore.at)
        if restore.cause
        else "ended"
    )
    detail = f"{end}, and was reopened{mode} but not continued, because {restore.doubt}"
    return RestorePlan(
        RestoreAction.NONE if paused else RestoreAction.ESCALATE, RestoreReason.REOPENED, detail
    )


def continued_before(earlier: Restore | None, last: Continuation | None) -> int:
    """How often the turn that was cut had been continued after a crash.

    `earlier` brought back the agent that has ended. A continuation stays on record until a turn ends well.
    """
    is_same_turn = earlier and earlier.turn_cut and last and last.typed_at > earlier.at
    return earlier.continued_before + 1 if earlier and is_same_turn else 0


def asks_for_login(dialog: str) -> bool:
    return re.search(r"\b(log|sign)[ -]?in\b", dialog, re.IGNORECASE) is not None


def precedence(each: WatchedAgent) -> tuple[bool, bool, float]:
    """Sessions first, then those whose turn was cut."""
    return each.belonging.role is not AgentRole.SESSION, not each.status.turn_cut, each.agent.started_at
