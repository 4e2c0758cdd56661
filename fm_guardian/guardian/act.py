"""Carrying out one home's plan."""

from fm_guardian.alarms.incidents import Alarm
from fm_guardian.alarms.kinds import REPAIR
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.guardian.classify import Action, Case, HomeClass
from fm_guardian.guardian.memory import elapsed
from fm_guardian.guardian.plan import Plan, Step, plan
from fm_guardian.host import clock, units
from fm_guardian.store import attempts
from fm_guardian.store.attempts import RelaunchOutcome
from fm_guardian.store.database import Database
from fm_guardian.store.events import Event, record

_FAILURE_CAUSES = {
    Step.ARM: "no watcher could be started",
    Step.START_WATCHER: "the watcher's unit could not be started",
    Step.STOP_WATCHER: "the transient watcher could not be stopped",
    Step.START_DAEMON: "the away daemon could not be started",
}
_LOGGED_AS = {
    Step.ARM: "rearm",
    Step.START_WATCHER: "restart-watcher",
    Step.STOP_WATCHER: "stop-watcher",
    Step.START_DAEMON: "restart-daemon",
}


def act(db: Database, planned: Plan) -> Plan:
    """Take the plan's steps, and return it as it turned out: a repair that failed adds an alarm."""
    _update_attempts(db, planned.case)
    planned = _log_change(db, planned)
    if Step.RELAUNCH in planned.steps:
        planned = _relaunch(db, planned)
    for step in planned.steps:
        if step == Step.RELAUNCH:
            continue
        try:
            planned = _repair(db, planned, step)
        except (GuardianError, OSError) as error:
            cause = f"{_FAILURE_CAUSES[step]}: {cause_of(error)}"
            alarm = Alarm(planned.case.member.key, REPAIR, cause, "Run `fm-guardian doctor`.")
            return planned._replace(alarms=(*planned.alarms, alarm))
    return planned if planned.pause else planned._replace(over=(*planned.over, REPAIR))


def _update_attempts(db: Database, case: Case) -> None:
    """Confirm a relaunch once its session is seen, and forget the attempts once that session has lasted."""
    if not case.history or not case.facts.session.process:
        return
    if elapsed(case.memory.seen_since, case.now) >= attempts.stable_after(case.settings):
        attempts.clear(db, case.member.key)
    elif case.history[-1].outcome == RelaunchOutcome.LAUNCHED:
        attempts.record_outcome(db, case.history[-1].id, RelaunchOutcome.CONFIRMED)


def _log_change(db: Database, planned: Plan) -> Plan:
    """Log the home's state if it has changed, so that a lasting state is not logged by every pass."""
    verdict, case = planned.verdict, planned.case
    state = "" if verdict.quiet else f"{verdict.home_class} {verdict.action}"
    if state == planned.memory.logged or (verdict.quiet and verdict.lapse):
        return planned
    action: str = verdict.action
    if verdict.action == Action.REARM_AND_ESCALATE and case.history:
        action = "relaunch-suppressed"
    elif verdict.action in (Action.RELAUNCH, Action.ESCALATE, Action.REARM_AND_ESCALATE):
        action = "observe"  # these actions log a line of their own when they are done
    detail = f"reason={verdict.reason} note={verdict.explanation}"
    trouble = verdict.home_class in (HomeClass.DEAD, HomeClass.SKIP)
    event = Event("WARN" if trouble else "INFO", case.member.key, action, detail)
    record(case.settings, db, event._replace(home_class=verdict.home_class))
    return planned._replace(memory=planned.memory._replace(logged=state))


def _relaunch(db: Database, planned: Plan) -> Plan:
    from fm_guardian.guardian import relaunch

    case = planned.case
    relaunch.request(case.settings, db, case.member)
    history = attempts.by_home(db)[case.member.key]
    if history[-1].outcome != RelaunchOutcome.FAILED:
        return planned
    # It failed at once. Plan again, so that the watcher and the alarm do not wait for the next pass.
    held = case._replace(history=history, now=clock.now(), memory=planned.memory, may_relaunch=False)
    return plan(held)


def _repair(db: Database, planned: Plan, step: Step) -> Plan:
    from fm_guardian.guardian import repairs

    settings, home, verdict = planned.case.settings, planned.case.member.home, planned.verdict
    done = _LOGGED_AS[step]
    if step == Step.ARM:
        if not repairs.arm(settings, home):
            return planned
        planned = planned._replace(memory=planned.memory._replace(launcher_armed=bool(settings.arm_launcher)))
    elif step == Step.STOP_WATCHER:
        repairs.stop_transient(home)
    else:
        repairs.start(units.WATCHER if step == Step.START_WATCHER else units.DAEMON, home)
    if done != verdict.action:  # otherwise `_log_change` has logged it
        record(settings, db, Event("INFO", home.path, done, f"reason={verdict.reason}", verdict.home_class))
    return planned
