"""From a verdict to steps and alarms. Pure: `--list` prints a plan, and a pass carries out the same one."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from fm_guardian.alarms import kinds
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.alarms.kinds import DEAD, FILES, LAPSED, UNREADABLE, Owner
from fm_guardian.guardian.classify import Case, Verdict, classify
from fm_guardian.guardian.memory import Memory, elapsed, start
from fm_guardian.store.pauses import Pause

Step = Literal["arm", "start-watcher", "stop-watcher", "start-daemon", "relaunch"]


class Plan(NamedTuple):
    case: Case
    verdict: Verdict
    memory: Memory  # for the next pass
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
    since = start(case.memory.lapse_since if lapse == case.memory.lapse else None, case.now)
    memory = case.memory._replace(lapse=lapse, lapse_since=since if lapse else None)
    planned = Plan(case, verdict, memory)
    if verdict.home_class != "skip":  # a home that cannot be read gives no news
        planned = planned._replace(
            over=_over(case, verdict), stopped_services=_stopped_services(case, verdict)
        )
    if pause:
        return planned._replace(verdict=verdict._replace(action="none"), pause=pause)
    alarms = (*_state_alarm(case, verdict), *_files_alarm(case, verdict))
    return planned._replace(steps=_steps(case, verdict), alarms=alarms)


def _steps(case: Case, verdict: Verdict) -> tuple[Step, ...]:
    facts = case.facts
    steps: list[Step] = []
    if facts.watcher.transient and (facts.session.process or not facts.has_work or facts.watcher.always_on):
        steps.append("stop-watcher")
    if verdict.action == "relaunch":
        steps.append("relaunch")
    elif verdict.action == "restart-daemon":
        steps.append("start-daemon")
    elif verdict.action == "restart-watcher":
        steps.append("start-watcher")
    elif verdict.action == "rearm+escalate" and facts.has_work and not _served(case):
        steps.append("start-watcher" if facts.watcher.always_on else "arm")
    return tuple(steps)


def _served(case: Case) -> bool:
    """Never two watchers. In a plain home the away daemon only reads the queue, so it does not count."""
    facts = case.facts
    return bool(
        facts.watcher.pid
        or facts.watcher.keeper
        or (facts.checkout and facts.away.daemon)
        or (case.memory.launcher_armed and case.fresh)
    )


def _state_alarm(case: Case, verdict: Verdict) -> list[Alarm]:
    home, lapse = case.member.key, verdict.lapse
    if verdict.action == "rearm+escalate":
        lasted = elapsed(case.memory.ended_since, case.now)
        if not case.memory.lock and not case.fresh and case.facts.beacon:  # it died before we first looked
            lasted = max(lasted, case.now.wall - case.facts.beacon)
        return [Alarm(home, DEAD, _dead_cause(case, verdict), _dead_fix(case), lasted, verdict.home_class)]
    # The pass that first sees a lapse never alarms.
    if lapse is None or lapse.name != case.memory.lapse or case.settling:
        return []
    lasted = elapsed(case.memory.lapse_since, case.now)
    if lasted < lapse.alarm_after:
        return []
    kind = UNREADABLE if verdict.home_class == "skip" else LAPSED
    return [Alarm(home, kind, verdict.explanation, lapse.fix, lasted, verdict.home_class)]


def _dead_cause(case: Case, verdict: Verdict) -> str:
    facts, parts = case.facts, [verdict.explanation]
    if facts.waiting_tasks:
        more = facts.tasks - len(facts.waiting_tasks)
        parts.append("waiting: " + ", ".join(facts.waiting_tasks) + (f" and {more} more" if more else ""))
    if facts.watcher.pid and not case.fresh:
        parts.append(f"the watcher (pid {facts.watcher.pid}) is alive but not beating")
    return "; ".join(parts)


def _dead_fix(case: Case) -> str:
    import shlex

    member = case.member
    restart = "Start a session there"
    if member.main and member.task and (member.main_is_checkout or case.settings.relaunch_cmd):
        restart = f"Run `fm-guardian relaunch {shlex.join([member.task.id, '--home', member.main.path])}`"
    return f"{restart}. If you quit on purpose: `fm-guardian pause {shlex.quote(member.home.path)}`."


def _files_alarm(case: Case, verdict: Verdict) -> list[Alarm]:
    facts = case.facts
    lasted = elapsed(case.memory.problem_since, case.now)
    if facts.unwritable and facts.has_work:
        cause, fix = (
            f"{facts.unwritable}, so no wake can be queued",
            "Free some space, or fix the permissions.",
        )
    elif facts.problems and not facts.unreadable and lasted >= case.settings.grace:
        cause, fix = "cannot read " + "; ".join(facts.problems[:3]), "Repair or remove the file."
    else:
        return []
    return [Alarm(case.member.key, FILES, cause, fix, lasted, verdict.home_class)]


def _over(case: Case, verdict: Verdict) -> tuple[str, ...]:
    """An incident ends on good news only: a lapse that turns into a death is no recovery."""
    over = [UNREADABLE]
    if case.memory.problem_since is None:
        over.append(FILES)
    well = verdict.is_well
    if well or case.facts.session.process:
        over.append(DEAD)
    if well and (verdict.home_class != "healthy" or (case.fresh and case.facts.session.state != "ended")):
        over.append(LAPSED)
    return tuple(over)


def _stopped_services(case: Case, verdict: Verdict) -> tuple[Owner, ...]:
    """The services whose incidents the pass closes. One that still runs closes its own."""
    stopped: list[Owner] = []
    well = verdict.is_well
    watcher, away = case.facts.watcher, case.facts.away
    if well and not (watcher.keeper or (watcher.pid and not case.facts.checkout) or case.facts.unwritable):
        stopped += [Owner.WATCHER, Owner.KEEPER]
    if not (away.on or away.daemon):
        stopped.append(Owner.AWAY_DAEMON)
    return tuple(stopped)


def already_told(planned: Plan, alarm: Alarm, open_kinds: Collection[str]) -> bool:
    """Whether an open incident of this home already reports the same fault, with a more exact cause."""
    if alarm.kind == LAPSED and planned.verdict.action not in ("restart-watcher", "restart-daemon"):
        return False  # no unit is down, so a failed unit does not explain this lapse
    if alarm.kind == FILES and not planned.case.facts.unwritable:
        return False  # a failed write does not explain a file that cannot be read
    return kinds.is_inhibited(alarm.kind, open_kinds)
