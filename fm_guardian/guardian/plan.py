"""From a verdict to steps and alarms. Pure: `--list` prints a plan, and a pass carries out the same one."""

from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.alarms import kinds
from fm_guardian.alarms.incidents import Alarm, Incident
from fm_guardian.alarms.kinds import DEAD, FILES, LAPSED, SHARED_ENDS, UNREADABLE, Owner
from fm_guardian.guardian.classify import Action, Case, HomeClass, HomeVerdict, classify
from fm_guardian.guardian.memory import HomeMemory, elapsed, timer_start
from fm_guardian.home.session import SessionState
from fm_guardian.host.text import listed
from fm_guardian.store.pauses import Pause


class Step(StrEnum):
    """One repair."""

    ARM = "arm"  # start a transient watcher
    START_WATCHER = "start-watcher"  # start the always-on one
    STOP_WATCHER = "stop-watcher"  # stop the transient one
    ADD_WATCHER = "add-watcher"  # set up the always-on one, as `install` does
    REMOVE_WATCHER = "remove-watcher"  # of a plain home that has become a checkout
    START_DAEMON = "start-daemon"
    RELAUNCH = "relaunch"


class Plan(NamedTuple):
    case: Case
    verdict: HomeVerdict
    memory: HomeMemory  # for the next pass
    steps: tuple[Step, ...] = ()
    alarms: tuple[Alarm, ...] = ()
    over: tuple[str, ...] = ()  # kinds of incident that this plan resolves
    stopped_services: tuple[Owner, ...] = ()  # their incidents are resolved too
    pause: Pause | None = None

    def resolves(self, kind: str) -> bool:
        return kind in self.over or kinds.look_up(kind).owner in self.stopped_services


def plan(case: Case, pause: Pause | None = None) -> Plan:
    verdict = classify(case)
    lapse = verdict.lapse.name if verdict.lapse else ""
    since = timer_start(case.memory.lapse_since if lapse == case.memory.lapse else None, case.now)
    memory = case.memory._replace(lapse=lapse, lapse_since=since if lapse else None)
    planned = Plan(case, verdict, memory)
    if verdict.home_class != HomeClass.SKIP:  # nothing is known to be over in a home that cannot be read
        planned = planned._replace(
            over=_resolved_kinds(case, verdict), stopped_services=_stopped_services(case, verdict)
        )
    if pause:
        return planned._replace(verdict=verdict._replace(action=Action.NONE), pause=pause)
    alarms = (*_state_alarm(case, verdict), *_files_alarm(case, verdict))
    return planned._replace(steps=_steps(case, verdict), alarms=alarms)


def _steps(case: Case, verdict: HomeVerdict) -> tuple[Step, ...]:
    facts = case.facts
    steps: list[Step] = []
    if facts.watcher.transient and (facts.session.process or not facts.has_work or facts.watcher.always_on):
        steps.append(Step.STOP_WATCHER)
    if facts.unparsed and verdict.action != Action.RESTART_DAEMON:
        return tuple(steps)  # what we know of this home may be wrong, so we only alarm
    steps += _watcher_unit_steps(case, verdict)
    if verdict.action == Action.RELAUNCH:
        steps.append(Step.RELAUNCH)
    elif verdict.action == Action.RESTART_DAEMON:
        steps.append(Step.START_DAEMON)
    elif verdict.action == Action.RESTART_WATCHER:
        steps.append(Step.START_WATCHER)
    elif verdict.action == Action.REARM_AND_ESCALATE and facts.has_work and not _has_watcher(case):
        if facts.watcher.always_on:
            steps.append(Step.START_WATCHER)
        elif Step.ADD_WATCHER not in steps:
            steps.append(Step.ARM)
    return tuple(steps)


def _watcher_unit_steps(case: Case, verdict: HomeVerdict) -> list[Step]:
    """Every plain home of the installed fleet has an always-on watcher, and no checkout has."""
    if not case.keeps_watchers or verdict.home_class in (HomeClass.SKIP, HomeClass.REMOTE_SKIP):
        return []
    if case.member.home.has_own_watcher:
        return [Step.REMOVE_WATCHER] if case.facts.watcher.set_up else []
    return [] if case.facts.watcher.set_up else [Step.ADD_WATCHER]


def _has_watcher(case: Case) -> bool:
    """Whether anything already watches the home. A plain home's away daemon only reads the queue."""
    facts = case.facts
    return bool(
        facts.watcher.pid
        or facts.watcher.keeper
        or (case.member.home.has_own_watcher and facts.away.daemon)
        or (case.memory.launcher_armed and case.beacon_is_fresh)
    )


def _state_alarm(case: Case, verdict: HomeVerdict) -> list[Alarm]:
    """The alarm for a dead home, or for a lapse that has lasted too long."""
    home, lapse = case.member.key, verdict.lapse
    if verdict.action == Action.REARM_AND_ESCALATE:
        if case.monitor_tells_of_quit and not case.agent_without_lock:
            return []
        lasted = elapsed(case.memory.ended_since, case.now)
        # If it died before we first looked, its beacon says when.
        if not case.memory.lock and not case.beacon_is_fresh and case.facts.beacon:
            lasted = max(lasted, case.now.wall - case.facts.beacon)
        end = case.session_agent.cause if case.session_agent else ""
        shared = end if end in SHARED_ENDS else ""
        cause, fix = _dead_cause(case, verdict), _dead_fix(case)
        return [Alarm(home, DEAD, cause, fix, lasted, verdict.home_class, shared_cause=shared)]
    # The pass that first sees a lapse never alarms.
    if lapse is None or lapse.name != case.memory.lapse or case.in_fresh_grace:
        return []
    lasted = elapsed(case.memory.lapse_since, case.now)
    if lasted < lapse.alarm_after:
        return []
    kind = UNREADABLE if verdict.home_class == HomeClass.SKIP else LAPSED
    return [Alarm(home, kind, verdict.explanation, lapse.fix, max(lasted, lapse.lasted), verdict.home_class)]


def _dead_cause(case: Case, verdict: HomeVerdict) -> str:
    facts, parts = case.facts, [verdict.explanation]
    if facts.waiting_tasks:
        parts.append(f"unattended: {listed(facts.waiting_tasks, facts.tasks)}")
    if facts.watcher.pid and not case.beacon_is_fresh:
        parts.append(f"the watcher (pid {facts.watcher.pid}) is alive but not beating")
    if case.monitor_problem:
        parts.append(case.monitor_problem)
    return "; ".join(parts)


def _dead_fix(case: Case) -> str:
    import shlex

    member = case.member
    command = member.relaunch_command(case.settings)
    restart = f"Run `{command}`" if command else "Start a session there"
    restore, ended = case.session_restore, case.session_agent
    if restore and ended and restore.can_be_asked_for:
        restart = f"Run `fm-guardian agent restore {shlex.quote(ended.name)}`"
    if case.agent_without_lock:
        restart = member.home.how_to_take_lock
    fix = f"{restart}. If you quit on purpose: `fm-guardian pause {shlex.quote(member.home.path)}`."
    if restore and restore.obstacle and restore.by_hand and not restore.attach:
        fix = f"{restore.by_hand}. {fix}"
    agent = case.agent_without_lock or case.session_agent
    return f"{fix} Attach: {agent.attach}" if agent and agent.attach else fix


def _files_alarm(case: Case, verdict: HomeVerdict) -> list[Alarm]:
    """The alarm for a home that cannot be written, or has files that stay unreadable."""
    facts = case.facts
    lasted = elapsed(case.memory.problem_since, case.now)
    if facts.unwritable and facts.has_work:
        cause = f"{facts.unwritable}, so no wake can be queued"
        fix, shared = "Free some space, or fix the permissions.", kinds.DISK_FULL if facts.nearly_full else ""
    elif facts.problems and not facts.unreadable and lasted >= case.settings.grace:
        cause, fix, shared = "cannot read " + "; ".join(facts.problems[:3]), "Repair or remove the file.", ""
    else:
        return []
    return [Alarm(case.member.key, FILES, cause, fix, lasted, verdict.home_class, shared_cause=shared)]


def _resolved_kinds(case: Case, verdict: HomeVerdict) -> tuple[str, ...]:
    """The kinds of incident that this pass closes. A lapse that has become a death stays open."""
    over = [UNREADABLE]
    if case.memory.problem_since is None:
        over.append(FILES)
    well = verdict.is_well
    if well or case.facts.session.process:
        over.append(DEAD)
    is_proven = case.beacon_is_fresh and case.facts.session.state != SessionState.ENDED
    if well and (is_proven or verdict.home_class != HomeClass.HEALTHY):
        over.append(LAPSED)
    return tuple(over)


def _stopped_services(case: Case, verdict: HomeVerdict) -> tuple[Owner, ...]:
    """The services whose incidents the pass closes. One that still runs closes its own."""
    stopped: list[Owner] = []
    well = verdict.is_well
    watcher, away = case.facts.watcher, case.facts.away
    has_no_room = case.facts.unwritable or case.facts.nearly_full
    if well and not (watcher.keeper or (watcher.pid and not case.member.home.has_own_watcher) or has_no_room):
        stopped += [Owner.WATCHER, Owner.KEEPER]
    if not (away.on or away.daemon):
        stopped.append(Owner.AWAY_DAEMON)
    return tuple(stopped)


def already_told(planned: Plan, alarm: Alarm, known: Collection[Incident]) -> bool:
    """Whether an open incident of this home already reports the same fault, with a more exact cause."""
    if alarm.kind == LAPSED and planned.verdict.action not in (Action.RESTART_WATCHER, Action.RESTART_DAEMON):
        # No unit is down, so a failed unit does not explain this lapse. A session that has stalled does.
        session = planned.case.session_agent
        return session is not None and any(
            each.agent_name == session.name and each.kind == kinds.AGENT_STOP for each in known
        )
    if alarm.kind == FILES and not planned.case.facts.unwritable:
        return False  # a failed write does not explain a file that cannot be read
    return kinds.is_inhibited(alarm.kind, (each.kind for each in known))
