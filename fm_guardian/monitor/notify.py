"""Who owns each stop, and the incidents that tell the person of it. Pure."""

import shlex
from enum import Enum, auto
from typing import NamedTuple

from fm_guardian.agents.coverage import ONLY_SILENCE
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource, StateCause, describe
from fm_guardian.alarms import kinds
from fm_guardian.alarms.incidents import AgentStop, Alarm
from fm_guardian.home import status as status_log
from fm_guardian.home.reports import WorkerReport
from fm_guardian.host.clock import Instant
from fm_guardian.host.files import short_hash
from fm_guardian.host.service import NEVER
from fm_guardian.host.text import counted, format_duration, listed, printable
from fm_guardian.monitor import answering, continuation
from fm_guardian.monitor.continuation import StandBackReason, Stop
from fm_guardian.monitor.life import NO_STOP, OURS, Life, Phase
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.settings import Settings
from fm_guardian.store.agent_rows import AgentRole, Next, NextAction, RestoreAction, RestorePlan, StopOwner
from fm_guardian.store.cards import Offer
from fm_guardian.store.restores import Restore

TYPING_LASTS = 60  # seconds after a key in which its person counts as present
_LONG_TURN = 600  # seconds from which a turn that ends well is news
_DESK_AFTER = 3  # seconds that a stop lasts before the status line tells of it
_RESET_PATIENCE = 300  # seconds after a limit's reset in which its work should move
_RESTORE_PATIENCE = 300  # seconds from a restore's first action to its outcome
_ANSWER_PATIENCE = 60  # seconds from an answer's first look to its outcome
_DRAWN_WITHIN = 3
_READABLE_WITHIN = 10  # seconds in which a record that was half written is whole
_WAKE_PATIENCE = 60  # seconds in which a worker's session must have been woken
_QUOTE_LIMIT = 300


class TellReason(Enum):
    """Why the person is told. The name is part of an incident's stored key."""

    ASKS = auto()
    ERROR = auto()
    STALLED = auto()
    CRASHED = auto()
    TURN_CUT = auto()
    SESSION_QUIT = auto()
    UNKNOWN_TOO_LONG = auto()
    LIMITED = auto()
    NOT_MOVED_AFTER_RESET = auto()
    NOT_CONTINUED = auto()
    REOPENED = auto()
    FINISHED = auto()
    QUESTION = auto()
    SILENT = auto()
    UNREADABLE = auto()
    RUN_FAILED = auto()


class Circumstances(NamedTuple):
    """Everything besides an agent and its life that the decision may depend on."""

    left_alone: bool = False  # paused or ignored
    session_can_act: bool = False  # of a worker's home
    session_was_woken: bool = False  # for this stop
    home_is_guarded: bool = False  # it is configured and has work, so the pass reports its session's end
    is_main_session: bool = False  # and so is never relaunched
    tasks: tuple[str, ...] = ()  # of a session's home
    relaunch_command: str = ""  # of a secondmate
    typed_at: float = 0  # the last key in any of this user's tmux servers
    phone_answers: bool = False  # it asks, and a channel can answer


class Telling(NamedTuple):
    """One thing that the person is to be told, if the stop lasts until then."""

    reason: TellReason
    family: str  # of its incident
    due_at: float
    desk_at: float = NEVER  # when somebody who is typing is told
    overdue_at: float = NEVER  # when the phone would be told, if nobody were typing


class Duty(NamedTuple):
    next: Next | None  # None unless it has stopped
    tellings: list[Telling]


def decide(each: WatchedAgent, life: Life, around: Circumstances, settings: Settings, now: Instant) -> Duty:
    """A stop is ours until our deadline, then its session's until theirs, and then the person's."""
    since = now.wall_of(life.stop.began) if life.stop else now.wall
    tellings = _tellings(each, life, around, settings, since)
    action, ours_until = _our_turn(each.status, life, settings, since, now)
    theirs_until = _sessions_turn(each, life, around, settings, since)
    is_in_home = each.belonging.role is not AgentRole.NONE
    # Outside a home, Ctrl-Z is its person's own doing.
    is_left_alone = around.left_alone or (each.status.cause is StateCause.STOPPED and not is_in_home)

    def delayed(telling: Telling) -> Telling:
        due_at = NEVER if is_left_alone else telling.due_at
        if ours_until and not is_left_alone and telling.family in (kinds.AGENT_STOP, kinds.AGENT_END):
            # A pane that cannot be read for a moment is no news, however long we have tried.
            due_at = max(ours_until, due_at if telling.reason is TellReason.UNKNOWN_TOO_LONG else 0)
        return _at_desk(each, telling._replace(due_at=max(due_at, theirs_until)), telling, around, settings)

    owner: Next | None = Next(StopOwner.PERSON)
    is_stop = each.status.ended or any(one.reason is not TellReason.UNREADABLE for one in tellings)
    if life.phase in NO_STOP or not is_stop:  # it may move while we still type
        owner = None
    elif is_left_alone:
        owner = Next(StopOwner.NOBODY)
    elif now.wall < ours_until:
        owner = Next(StopOwner.GUARDIAN, action, ours_until if action is NextAction.WATCH else life.due_at)
    elif now.wall < theirs_until:
        owner = Next(StopOwner.SESSION, at=theirs_until)
    elif each.status.request and life.due_at:
        owner = Next(StopOwner.PERSON, NextAction.DENY, life.due_at)
    elif action and action is not NextAction.WATCH and life.phase is not Phase.CONTINUED:
        owner = Next(StopOwner.PERSON, action, life.due_at)  # our tries go on
    return Duty(owner, list(map(delayed, tellings)))


def _at_desk(
    each: WatchedAgent, telling: Telling, undelayed: Telling, around: Circumstances, settings: Settings
) -> Telling:
    """While somebody types, the status line tells of it and the phone waits, for `wedge_after` at most."""
    due_at = desk_at = telling.due_at
    if telling.reason is TellReason.ASKS and each.is_in_a_menu:
        desk_at = NEVER
    elif telling.reason in (TellReason.ASKS, TellReason.QUESTION) and due_at == undelayed.due_at:
        desk_at = min(due_at, each.status.since + _DESK_AFTER)
    if telling.reason is TellReason.FINISHED and each.finished_at_desk and not settings.notify_idle:
        return telling._replace(due_at=NEVER, desk_at=desk_at)
    if telling.reason not in (TellReason.REOPENED, TellReason.SESSION_QUIT):
        due_at = max(due_at, min(around.typed_at + TYPING_LASTS, due_at + settings.wedge_after))
    return telling._replace(due_at=due_at, desk_at=desk_at, overdue_at=telling.due_at)


def is_worth_telling(each: WatchedAgent, settings: Settings) -> bool:
    """Whether the end of its last turn is news."""
    return bool(settings.notify_idle and each.turn_began) or each.turn_lasted >= _LONG_TURN


def _sessions_turn(
    each: WatchedAgent, life: Life, around: Circumstances, settings: Settings, since: float
) -> float:
    """When a worker's stop ceases to be its session's. 0 if it never is."""
    if (
        each.belonging.role is not AgentRole.WORKER
        or not around.session_can_act
        or life.phase is Phase.REOPENED
    ):
        return 0
    began = since + (settings.busy_max if each.status.cause is StateCause.NO_PROGRESS else 0)
    return began + min(settings.wedge_after, NEVER if around.session_was_woken else _WAKE_PATIENCE)


def _our_turn(
    status: AgentStatus, life: Life, settings: Settings, since: float, now: Instant
) -> tuple[NextAction, float]:
    """What we still do for it, and when the stop ceases to be ours. That is 0 if it never is."""
    action, tried_at = OURS.get(life.phase), now.wall_of(life.tried) if life.tried else NEVER
    if action is NextAction.WATCH:
        return action, since + settings.wedge_after
    if action is NextAction.ANSWER:
        return action, tried_at + _ANSWER_PATIENCE
    if action is NextAction.RESTORE:
        return action, tried_at + _RESTORE_PATIENCE
    if action is NextAction.CONTINUE:
        is_overdue = continuation.has_failed_too_often(life.continuation, status)
        return action, since if is_overdue else tried_at + settings.continue_after + settings.ask_after
    if life.phase is Phase.STOPPED and status.waits_itself and status.until:
        return NextAction.WATCH, max(status.until, since) + _RESET_PATIENCE
    return NextAction.RESTORE if life.plan and life.plan.is_planned else NextAction.NONE, 0


def _tellings(
    each: WatchedAgent, life: Life, around: Circumstances, settings: Settings, since: float
) -> list[Telling]:
    """Each with the time at which it is due if nobody else takes care of the stop."""
    status, role, soon = each.status, each.belonging.role, since + settings.ask_after
    if each.agent.is_series and status.ended:  # a limit too, since nothing continues it
        is_hung = status.cause is StateCause.NO_PROGRESS and status.source is EvidenceSource.TRANSCRIPT
        due_at = soon + settings.busy_max if is_hung else soon if status.retry_can_help else since
        return [Telling(TellReason.RUN_FAILED, kinds.AGENT_END, due_at)]
    if status.ended and role is AgentRole.SESSION and around.home_is_guarded:
        if each.quit_by_person and around.is_main_session:  # they may be about to start it again
            return [Telling(TellReason.SESSION_QUIT, kinds.AGENT_IDLE, since + settings.confirm)]
        return []  # its home's alarm tells of it
    stop, end = kinds.AGENT_STOP, kinds.AGENT_END if role is AgentRole.NONE else kinds.AGENT_STOP
    found = [Telling(TellReason.REOPENED, stop, 0)] if life.phase is Phase.REOPENED else []
    if status.unread_since and status.source is EvidenceSource.TERMINAL:
        due_at = status.unread_since + max(settings.ask_after, _READABLE_WITHIN)
        found.append(Telling(TellReason.UNREADABLE, kinds.AGENT_UNREADABLE, due_at))
    match status.state:
        case AgentState.ASKING:
            # Its records come before its screen, and the first message should have its buttons.
            is_unread = around.phone_answers and (status.request is None or status.request.doubt)
            found.append(Telling(TellReason.ASKS, stop, max(soon, since + _DRAWN_WITHIN if is_unread else 0)))
        case AgentState.ERROR:
            found.append(Telling(TellReason.ERROR, stop, soon if status.retry_can_help else since))
        case AgentState.STALLED if status.cause is StateCause.LOOP:  # it spends tokens meanwhile
            found.append(Telling(TellReason.STALLED, stop, since))
        case AgentState.STALLED:  # with no progress, `since` is its last progress
            wait = settings.busy_max if status.cause is StateCause.NO_PROGRESS else 0
            found.append(Telling(TellReason.STALLED, stop, soon + wait))
        case AgentState.LIMITED:
            overdue = NEVER if status.until is None else max(status.until, since) + _RESET_PATIENCE
            found.append(Telling(TellReason.LIMITED, kinds.AGENT_LIMIT, since))
            found.append(Telling(TellReason.NOT_MOVED_AFTER_RESET, stop, since if life.tried else overdue))
        # A crash whose window is closed becomes a quit, and stays the incident that it was.
        case AgentState.CRASHED | AgentState.QUIT if not each.quit_by_person:
            found.append(Telling(TellReason.CRASHED, end, since))
        case AgentState.UNKNOWN if status.ended and status.turn_cut:
            found.append(Telling(TellReason.TURN_CUT, end, since))
        case AgentState.UNKNOWN if status.source is EvidenceSource.TERMINAL and not status.ended:
            # A session rests between its wakes, and its home's alarm tells of one that it leaves waiting.
            if life.phase is Phase.STOPPED and not (around.session_can_act or around.home_is_guarded):
                found.append(Telling(TellReason.SILENT, kinds.AGENT_IDLE, soon))
        case AgentState.UNKNOWN if life.phase in (Phase.TYPING, Phase.CONTINUED) and life.continuation.debt:
            found.append(Telling(TellReason.NOT_CONTINUED, stop, soon))
        case AgentState.UNKNOWN:
            family = end if status.ended else stop
            found.append(Telling(TellReason.UNKNOWN_TOO_LONG, family, since + settings.wedge_after))
        case AgentState.IDLE if life.continuation.debt:
            found.append(Telling(TellReason.NOT_CONTINUED, stop, soon))
        case AgentState.IDLE if status.waits_for_reply and not around.session_can_act:
            found.append(
                Telling(TellReason.QUESTION, kinds.AGENT_IDLE, since if settings.notify_idle else soon)
            )
        case AgentState.IDLE if is_worth_telling(each, settings) and not around.session_can_act:
            found.append(Telling(TellReason.FINISHED, kinds.AGENT_IDLE, since))
    return found


# The incidents


def alarm_for(
    each: WatchedAgent, life: Life, telling: Telling, around: Circumstances, settings: Settings, now: Instant
) -> Alarm:
    status, plan, reason = each.status, life.plan, telling.reason
    stop = life.told_stop(status) or Stop("", now, "")
    key, cause = f"{reason.name.lower()}-{stop.id}", stop.cause
    if reason is TellReason.NOT_CONTINUED:  # its rest is dated anew whenever its pane could not be read
        key, cause = f"not_continued-{life.continuation.failure}", AgentState.IDLE
    headline = words = _headline(each, reason, now.wall)
    if reason is TellReason.NOT_CONTINUED and life.continuation.denied:
        headline = words = "was denied a step, and waits for a prompt"
    fix = each.whereabouts
    if reason is TellReason.UNREADABLE:
        key, cause, stop = "unreadable", "unreadable", Stop("", now.at_wall(status.unread_since), "")
        words += f", so {ONLY_SILENCE}"
        fix = f"If {each.agent.harness} was updated, upgrade fm-guardian. `fm-guardian doctor` says more."
    elif reason is TellReason.REOPENED and plan and life.origin:
        key, cause, words = "reopened", "reopened", plan.detail
        fix, stop = f"Check it, and give it a prompt. {fix}", Stop("", now.at_wall(life.origin.ended_at), "")
    elif reason is TellReason.SESSION_QUIT:
        words += f"{_in_a_turn(status)}; unattended: {listed(around.tasks) or 'its event sources'}"
        fix = f"Start it again, or run `fm-guardian pause {shlex.quote(each.belonging.home)}`. {fix}"
    elif reason is TellReason.RUN_FAILED:
        cause = status.key.rpartition(" ")[2]  # one that it has had before is no news
        words += (f" ({status.remark})" if status.remark else "") + _quoted(status.quote, settings)
        forget = f"fm-guardian agent forget {shlex.quote(each.agent.name)}"
        fix += f" This ends when a run succeeds, or with `{forget}`."
    elif status.ended:
        words += _in_a_turn(status)
        fix = _fix_for_ended(each.agent.name, plan, around.relaunch_command, fix)
        if plan and plan.obstacle:  # each new one is news
            words, cause = f"{words}; {plan.obstacle}", f"{cause}/{plan.reason}"
    elif reason is TellReason.FINISHED and each.turn_lasted:
        words += f" after {format_duration(each.turn_lasted)}" + _quoted(status.quote, settings)
    else:
        words += _what_we_tried(status, life, reason, settings) + _quoted(status.quote, settings)
        if status.request or (reason is TellReason.QUESTION and each.can_be_reached):
            name = shlex.quote(each.agent.name)
            fix = (
                f"Run `fm-guardian agent {f'answer {name}' if status.request else f'say {name} TEXT'}`. {fix}"
            )
    return Alarm(
        each.belonging.home,
        telling.family,
        printable(words),
        fix,
        max(0, now.since(stop.began)),
        origin=_origin(each, reason, plan),
        agent=_about(each, key, cause),
        headline=headline,
    )


def offer_for(each: WatchedAgent, life: Life, telling: Telling) -> Offer | None:
    """A limit that has not reset has none, and nor has a stop that was sent its answer."""
    stop = life.told_stop(each.status)
    if stop is None or telling.reason in (TellReason.LIMITED, TellReason.SESSION_QUIT, TellReason.UNREADABLE):
        return None
    if not (each.status.ended or each.can_be_reached):
        return None
    is_owed = telling.reason is TellReason.NOT_CONTINUED
    offer = answering.offer_for(each.agent.fingerprint, each.status, stop.id, life.plan, is_owed=is_owed)
    return offer if offer and (each.status.ended or offer.stop != life.answered) else None


def restored_notice(ended: WatchedAgent, restore: Restore) -> Alarm:
    headline = f"{describe(ended.status, restore.back_at)}, and was restored"
    words = f"{headline} in its conversation after {format_duration(restore.down_for or 0)}"
    words += f", in {restore.permissions} mode" + (f", {restore.remark}" if restore.remark else "")
    shared = kinds.SHARED_ENDS.get(ended.status.cause)
    return Alarm(
        restore.home,
        kinds.AGENT_RESTORED,
        printable(words),
        "",
        restore.down_for or 0,
        origin=f"restored after {shared}" if shared else "",
        agent=_about(ended, "restored", ended.status.cause),
        headline=headline,
    )


def _quoted(words: str, settings: Settings) -> str:
    return f': "{printable(words, _QUOTE_LIMIT)}"' if settings.quote and words else ""


def _about(each: WatchedAgent, stop: str, cause: str) -> AgentStop:
    agent = each.agent
    return AgentStop(
        tag=each.tag,
        stop=stop,
        name=agent.name,
        harness=agent.harness,
        project=each.project,
        is_session=each.belonging.role is AgentRole.SESSION,
        cause=cause,
        account=short_hash(agent.account),
        until=each.status.until,
    )


def _headline(each: WatchedAgent, reason: TellReason, now: float) -> str:
    status = each.status
    match reason:
        case TellReason.LIMITED:  # as of the stop or a restore, so that its words do not change at the reset
            return describe(status, max(status.since, each.agent.started_at))
        case TellReason.NOT_MOVED_AFTER_RESET:
            return f"{describe(status, now)}, and its work has not moved since"
        case TellReason.UNKNOWN_TOO_LONG if not status.ended:
            return "its state cannot be told"
    return _HEADLINES.get(reason) or describe(status, now)


_HEADLINES = {
    TellReason.FINISHED: "has finished its turn",
    TellReason.QUESTION: "ended its turn with a question",
    TellReason.SESSION_QUIT: "was quit",
    TellReason.UNREADABLE: "can no longer be read",
    TellReason.NOT_CONTINUED: "was restored, and waits for a prompt",
    TellReason.REOPENED: "was reopened, but not continued",
}


def _in_a_turn(status: AgentStatus) -> str:
    return ", in the middle of a turn" if status.turn_cut else ""


def _what_we_tried(status: AgentStatus, life: Life, reason: TellReason, settings: Settings) -> str:
    if reason is TellReason.LIMITED:
        return ""
    if continuation.has_failed_too_often(life.continuation, status) and life.phase in OURS:
        return f"; {counted(life.continuation.tries, 'continuation')} have failed, and the tries go on"
    if life.reason == StandBackReason.NO_ROUTE:
        return "; with no pane, it cannot be continued from here"
    if life.tried:
        return "; it could not be continued"
    is_off = reason is TellReason.NOT_CONTINUED and not settings.auto_continue
    return "; its turn was cut, and agents.auto_continue is off" if is_off else ""


def _fix_for_ended(name: str, plan: RestorePlan | None, relaunch: str, where: str) -> str:
    if plan and plan.attach:
        return f"Attach: {plan.attach}"
    forget = f"run `fm-guardian agent forget {shlex.quote(name)}`. {where}"
    by_hand = f"{plan.by_hand}. " if plan and plan.by_hand and plan.detail else ""
    if not (plan and plan.can_be_asked_for):
        start = f"Run `{relaunch}`" if relaunch else "Start it again"
        return f"{by_hand}Or {forget}" if by_hand else f"{start}, or {forget}"
    run = "Once that is mended, run" if plan.detail else "Run"
    if plan.action is RestoreAction.NONE:
        run = f"Restore is not possible now: {plan.detail}. {run}"
    return f"{by_hand}{run} `fm-guardian agent restore {shlex.quote(name)}`, or {forget}"


def _origin(each: WatchedAgent, reason: TellReason, plan: RestorePlan | None) -> str:
    """The cause that it may share with other agents, so that they get one message."""
    status, harness = each.status, each.agent.harness
    if reason is TellReason.UNREADABLE:
        return f"{harness} can no longer be read"
    if reason is TellReason.LIMITED or (
        reason is TellReason.RUN_FAILED and status.state is AgentState.LIMITED
    ):
        return f"{harness} is {describe(status, status.since)}"
    if reason is TellReason.NOT_MOVED_AFTER_RESET:
        return f"{harness} has not gone on after its usage limit"
    if status.state is AgentState.ERROR and status.cause not in (StateCause.CONTEXT, StateCause.OTHER):
        return f"{harness} {describe(status, status.since)}"
    held = plan.detail if plan and plan.action is RestoreAction.HOLD else ""
    return kinds.SHARED_ENDS.get(status.cause, held)


# Workers' status lines

_REPORTS = {"needs-decision": "needs a decision", "blocked": "is blocked", "failed": "has failed"}


def decide_report(report: WorkerReport, around: Circumstances, settings: Settings) -> tuple[Next, float]:
    """Who owns a line that waits for somebody, and when the person is told of it."""
    if around.left_alone:
        return Next(StopOwner.NOBODY), NEVER
    if around.session_can_act:  # it has had a wake, and the pass reports one that it leaves waiting
        return Next(StopOwner.SESSION), NEVER
    return Next(StopOwner.PERSON), report.written_at + settings.ask_after


def alarm_for_report(
    report: WorkerReport, worker: WatchedAgent | None, settings: Settings, now: Instant
) -> Alarm:
    headline, said = _REPORTS[status_log.verb(report.line)], report.line.partition(":")[2].strip()
    fix = (
        f"Attach: {worker.attach}" if worker and worker.attach else f"Read state/{report.task}.status there."
    )
    return Alarm(
        report.home,
        kinds.AGENT_STOP,
        f"{headline}, and no session can act on that{_quoted(said, settings)}",
        fix,
        max(0, now.wall - report.written_at),
        agent=AgentStop(short_hash(f"{report.home}/{report.task}"), short_hash(report.line), report.task),
        headline=headline,
    )
