"""Carrying out one home's plan."""

from fm_guardian.alarms.incidents import Alarm
from fm_guardian.alarms.kinds import REPAIR
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.guardian import attempts
from fm_guardian.guardian.classify import Case
from fm_guardian.guardian.memory import elapsed
from fm_guardian.guardian.plan import Plan, Step, plan
from fm_guardian.host import clock, units
from fm_guardian.store.database import Database
from fm_guardian.store.events import Event, record

_FAILED = {
    "arm": "no watcher could be started",
    "start-watcher": "the watcher's unit could not be started",
    "stop-watcher": "the transient watcher could not be stopped",
    "start-daemon": "the away daemon could not be started",
}


def act(db: Database, planned: Plan) -> Plan:
    """Returns the plan as it turned out: a repair that failed adds an alarm."""
    _tend_history(db, planned.case)
    planned = _log_change(db, planned)
    if "relaunch" in planned.steps:
        planned = _relaunch(db, planned)
    for step in planned.steps:
        if step == "relaunch":
            continue
        try:
            planned = _repair(db, planned, step)
        except (GuardianError, OSError) as error:
            cause = f"{_FAILED[step]}: {cause_of(error)}"
            alarm = Alarm(planned.case.member.key, REPAIR, cause, "Run `fm-guardian doctor`.")
            return planned._replace(alarms=(*planned.alarms, alarm))
    return planned if planned.pause else planned._replace(over=(*planned.over, REPAIR))


def _tend_history(db: Database, case: Case) -> None:
    if not case.history or not case.facts.session.process:
        return
    if elapsed(case.memory.seen_since, case.now) >= attempts.stable_after(case.settings):
        attempts.clear(db, case.member.key)
    elif case.history[-1].outcome == "launched":
        attempts.settle(db, case.history[-1].id, "confirmed")


def _log_change(db: Database, planned: Plan) -> Plan:
    """A state is logged as it begins and as it ends, not on every pass."""
    verdict, case = planned.verdict, planned.case
    state = "" if verdict.quiet else f"{verdict.home_class} {verdict.action}"
    if state == planned.memory.logged or (verdict.quiet and verdict.lapse):
        return planned
    # The actions below have a line of their own, written when they are done.
    action = {"relaunch": "observe", "escalate": "observe", "rearm+escalate": "observe"}.get(verdict.action)
    if verdict.action == "rearm+escalate" and case.history:
        action = "relaunch-suppressed"
    detail = f"reason={verdict.reason} note={verdict.explanation}"
    trouble = verdict.home_class in ("dead", "skip")
    event = Event("WARN" if trouble else "INFO", case.member.key, action or verdict.action, detail)
    record(case.settings, db, event._replace(home_class=verdict.home_class))
    return planned._replace(memory=planned.memory._replace(logged=state))


def _relaunch(db: Database, planned: Plan) -> Plan:
    from fm_guardian.guardian import relaunch

    case = planned.case
    relaunch.request(case.settings, db, case.member)
    history = attempts.by_home(db)[case.member.key]
    if history[-1].outcome != "failed":
        return planned
    # It failed here and now, so the watcher and the alarm need not wait for the next pass.
    held = case._replace(history=history, now=clock.now(), memory=planned.memory, may_relaunch=False)
    return plan(held)


def _repair(db: Database, planned: Plan, step: Step) -> Plan:
    from fm_guardian.guardian import repairs

    settings, home, verdict = planned.case.settings, planned.case.member.home, planned.verdict
    done = {"arm": "rearm", "stop-watcher": "stop-watcher"}.get(step, f"re{step}")
    if step == "arm":
        if not repairs.arm(settings, home):
            return planned
        planned = planned._replace(memory=planned.memory._replace(launcher_armed=bool(settings.arm_launcher)))
    elif step == "stop-watcher":
        repairs.stop_transient(home)
    else:
        repairs.start(units.WATCHER if step == "start-watcher" else units.DAEMON, home)
    if done != verdict.action:  # otherwise the change of state has said it
        record(settings, db, Event("INFO", home.path, done, f"reason={verdict.reason}", verdict.home_class))
    return planned
