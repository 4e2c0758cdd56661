"""Whether an agent that has ended is restored, and whether one that was started has come back. Pure."""

import re
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.agents.agent import Observation
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource, StateCause, describe
from fm_guardian.host.clock import Instant
from fm_guardian.host.text import counted, printable
from fm_guardian.monitor.continuation import Continuation
from fm_guardian.observe.homes import HomeView
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.settings import Settings
from fm_guardian.store.agent_rows import AgentRole, RestoreAction, RestorePlan, RestoreReason
from fm_guardian.store.attempts import MOST_ATTEMPTS, HoldReason, RelaunchHold
from fm_guardian.store.restores import Restore, RestoreOutcome

LEAST_MEMORY = 300 << 20  # bytes; with less, one more agent would only have another killed
STARTER_PATIENCE = 10  # seconds for a shell loop around the agent to start it again
PERSON_PATIENCE = 30  # seconds for somebody who is typing to resume it themselves
MOST_CONTINUATIONS = 2  # of one turn, if each ends in another crash
SETTLE = 2  # seconds for which a new agent must show one thing, before that counts
_MODE_SHOWN_WITHIN = 8  # seconds after its composer, in which it may still be loading its mode
_LONGEST_START = 120
_QUOTE_LIMIT = 200
_STARTUP_DIALOGS = (StateCause.STARTUP, StateCause.OTHER)
UNWATCHED = RestorePlan(RestoreAction.NONE, RestoreReason.OFF, "it is not watched")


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
    hold: RelaunchHold | None = None  # the limiter's
    paused: bool = False
    neighbour: str = ""  # an agent that runs in its home's folder, or holds its lock
    starter_runs: bool = False
    failed_login: str = ""  # a restored agent of the same account that could not log in
    memory: int = LEAST_MEMORY  # available, in bytes
    typed_at: float = 0  # the last key in any tmux server
    ended_at: float = 0
    store_problem: str = ""  # why a try could not be stored, moments ago


def decide(case: RestoreCase, settings: Settings, now: float) -> RestorePlan:
    """The first rule that fits wins."""

    def plan(
        action: RestoreAction, reason: RestoreReason, detail: str = "", at: float | None = None
    ) -> RestorePlan:
        return RestorePlan(action, reason, detail, case.command, by_hand=case.by_hand, at=at)

    if repairer := other_repairer(case, settings):
        return RestorePlan(RestoreAction.NONE, RestoreReason.OTHER_REPAIRER, repairer)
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
        is_backing_off = spent.reason is RestoreReason.BACKING_OFF
        return plan(RestoreAction.ESCALATE, *spent, case.hold.until if case.hold and is_backing_off else None)
    if case.store_problem:
        detail = f"it is not restored: no attempt can be recorded: {case.store_problem}"
        return plan(RestoreAction.ESCALATE, RestoreReason.CANNOT_WRITE, detail)
    if case.failed_login:
        detail = f"its restore waits until {case.failed_login} has logged in"
        return plan(RestoreAction.HOLD, RestoreReason.LOGIN_FAILED, detail)
    if case.memory < LEAST_MEMORY:
        detail = f"its restore waits until {LEAST_MEMORY >> 20} MiB of memory are free"
        return plan(RestoreAction.HOLD, RestoreReason.LOW_MEMORY, detail)
    if case.starter_runs and now < (until := case.ended_at + STARTER_PATIENCE):
        return plan(RestoreAction.AWAIT_START, RestoreReason.MAY_RESTART_ITSELF, at=until)
    if case.typed_at > case.ended_at - PERSON_PATIENCE and now < (until := case.ended_at + PERSON_PATIENCE):
        return plan(RestoreAction.AWAIT_START, RestoreReason.SOMEBODY_TYPES, at=until)
    return plan(RestoreAction.RESTORE, RestoreReason.CRASHED)


def other_repairer(case: RestoreCase, settings: Settings) -> str:
    """Who else starts this agent. Two repairers would start two."""
    if case.ended.agent.is_headless:
        return "it runs headless, and is never restored"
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
    if case.hold is None or (last is None and case.ended.status.cause is StateCause.REBOOT):
        return None
    result = last.problem if last else "it started, then died again"
    if case.hold.reason is HoldReason.GAVE_UP:
        tries = counted(MOST_ATTEMPTS, "attempt")
        return RestoreObstacle(RestoreReason.GAVE_UP, f"gave up after {tries} to restore it: {result}")
    return RestoreObstacle(
        RestoreReason.BACKING_OFF, f"restoring did not help: {result}; another try follows"
    )


class StartSign(StrEnum):
    """What an agent that a restore has started shows."""

    NOTHING_YET = ""
    READY = "ready"
    DIALOG = "dialog"
    OTHER_CONVERSATION = "other-conversation"
    NEVER_READY = "never-ready"


class StartSeen(NamedTuple):
    """What is in the pane that a restore has opened."""

    settings: Settings
    runs: bool  # the command that we gave it
    agent: Observation | None = None  # once it has loaded its history
    difference: str = ""  # between that agent and the one that was asked for


def judge_start(restore: Restore, start: StartSeen, now: Instant) -> StartSign:
    is_late, seen = now.since(restore.began) > min(start.settings.grace, _LONGEST_START), start.agent
    if (
        seen is None
        or seen.status.state is AgentState.UNKNOWN
        or (seen.status.state is AgentState.STALLED and seen.status.cause is not StateCause.LOOP)
        or seen.status.source is EvidenceSource.TERMINAL
    ):
        return StartSign.NEVER_READY if is_late else StartSign.NOTHING_YET
    if seen.status.state is AgentState.ASKING and seen.status.cause in _STARTUP_DIALOGS:
        return StartSign.DIALOG
    if seen.agent.conversation == restore.conversation:
        return StartSign.READY
    return StartSign.OTHER_CONVERSATION if seen.agent.conversation or is_late else StartSign.NOTHING_YET


def verdict_on_start(
    restore: Restore, start: StartSeen, sign: StartSign, lasted: float, now: float
) -> Restore | None:
    """The try, as a sign that has lasted so long leaves it. None while the sign does not count."""
    seen, difference = start.agent, start.difference
    patience = _MODE_SHOWN_WITHIN if difference and sign is StartSign.READY else SETTLE
    if sign is StartSign.NOTHING_YET or lasted < patience:
        return None
    if seen and sign is StartSign.READY:
        doubts = (restore.doubt, "" if difference in restore.doubt else difference)
        return restore._replace(
            successor=seen.agent.fingerprint,
            back_at=now - lasted,
            problem="",
            doubt="; ".join(filter(None, doubts)),
            permissions="" if difference else restore.permissions,
        )
    if seen and sign is StartSign.OTHER_CONVERSATION:
        problem = f"it came up as pid {seen.agent.pid}, but not in its conversation"
        return restore._replace(
            outcome=RestoreOutcome.REFUSED, problem=problem, successor=seen.agent.fingerprint
        )
    stuck = restore._replace(outcome=RestoreOutcome.STUCK, problem="it shows no composer", at_login=False)
    if seen and sign is StartSign.DIALOG:
        dialog = seen.status.quote
        asks_for_login = re.search(r"\b(log|sign)[ -]?in\b", dialog, re.IGNORECASE) is not None
        problem = f"it waits at a start-up dialog{aside(dialog, start.settings)}"
        return stuck._replace(problem=problem, at_login=asks_for_login)
    return stuck


def aside(words: str, settings: Settings) -> str:
    """An agent's own words in brackets, if they may be quoted."""
    return f' ("{printable(words, _QUOTE_LIMIT)}")' if settings.quote and words else ""


def for_starting(restore: Restore) -> RestorePlan:
    return RestorePlan(RestoreAction.AWAIT_START, RestoreReason.STARTING, command=restore.command)


def for_stuck(restore: Restore) -> RestorePlan:
    detail = f"it was started again, but {restore.problem}"
    return RestorePlan(RestoreAction.ESCALATE, RestoreReason.STUCK, detail, restore.command, restore.attach)


def awaits_prompt(each: WatchedAgent, reopened: Restore) -> bool:
    """Whether nobody has given it a prompt since that restore."""
    recorded_at = each.status.since if each.status.source is EvidenceSource.TRANSCRIPT else 0
    return max(each.turn_began, recorded_at) <= reopened.back_at + SETTLE


def for_reopened(restore: Restore) -> RestorePlan:
    """The plan of the agent that such a restore brought back."""
    mode = f" in {restore.permissions} mode" if restore.permissions else ""
    end = (
        describe(AgentStatus(AgentState.CRASHED, StateCause(restore.cause)), restore.at)
        if restore.cause
        else "ended"
    )
    detail = f"{end}, and was reopened{mode} but not continued, because {restore.doubt}"
    return RestorePlan(RestoreAction.ESCALATE, RestoreReason.REOPENED, detail)


def continued_before(record: Continuation) -> int:
    """How often the turn that was cut had been continued after a crash."""
    return record.cuts - (record.typed is None) if record.cuts else 0


def precedence(each: WatchedAgent) -> tuple[bool, bool, float]:
    """Sessions first, then those whose turn was cut."""
    return each.belonging.role is not AgentRole.SESSION, not each.status.turn_cut, each.agent.started_at
