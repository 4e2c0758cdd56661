"""Carrying out the plans: first what they write to the store, then their repairs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fm_guardian.alarms import incidents
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.alarms.kinds import DEAD, RELAUNCHED, REPAIR
from fm_guardian.errors import cause_of
from fm_guardian.guardian.classify import Action, Case, HomeClass
from fm_guardian.guardian.memory import elapsed
from fm_guardian.guardian.plan import Plan, Step
from fm_guardian.host import clock, deadline
from fm_guardian.store import attempts
from fm_guardian.store.attempts import RelaunchOutcome
from fm_guardian.store.database import Database
from fm_guardian.store.events import Event, record

_REPAIR_TIMEOUT = 45  # seconds for all repairs together: above a launcher's own, and well within the pass's
_SLOW_AFTER = 2
_FAILURE_CAUSES = {
    Step.ADD_WATCHER: "the watcher's unit could not be set up",
    Step.REMOVE_WATCHER: "the watcher's unit could not be removed",
    Step.ARM: "no watcher could be started",
    Step.START_WATCHER: "the watcher's unit could not be started",
    Step.STOP_WATCHER: "the transient watcher could not be stopped",
    Step.START_DAEMON: "the away daemon could not be started",
}
_LOGGED_AS = {
    Step.ADD_WATCHER: "add-watcher",
    Step.REMOVE_WATCHER: "remove-watcher",
    Step.ARM: "rearm",
    Step.START_WATCHER: "restart-watcher",
    Step.STOP_WATCHER: "stop-watcher",
    Step.START_DAEMON: "restart-daemon",
}


class RepairResult(NamedTuple):
    done: tuple[Step, ...] = ()  # without those that turned out needless
    failure: str = ""


def record_verdict(db: Database, planned: Plan) -> Plan:
    """Store what the plan says about the home, before anything is repaired."""
    _update_attempts(db, planned.case)
    return _log_change(db, planned)


def repair(db: Database, plans: Sequence[Plan], when_slow: Callable[[], None]) -> list[Plan]:
    """Take every step but a relaunch, and return the plans as they turned out: a failure adds an alarm.

    Repairs that hang wait side by side. `when_slow` is called once, so that no alarm waits for them.
    """
    needy = [planned for planned in plans if set(planned.steps) - {Step.RELAUNCH}]
    results: dict[str, RepairResult | Exception] = {}
    if needy:
        batch = deadline.BackgroundCall(lambda: deadline.call_each(_take_steps, needy, _REPAIR_TIMEOUT))
        if not batch.wait(_SLOW_AFTER):
            when_slow()
            batch.wait(2 * _REPAIR_TIMEOUT)
        results = {one.case.member.key: result for one, result in zip(needy, batch.result(), strict=True)}
    return [
        _with_outcome(db, planned, results.get(planned.case.member.key, RepairResult())) for planned in plans
    ]


def _update_attempts(db: Database, case: Case) -> None:
    """Confirm a relaunch once its session is seen, and forget the attempts once that session has lasted."""
    if not case.history or not case.facts.session.process:
        return
    if elapsed(case.memory.seen_since, case.now) >= attempts.stable_after(case.settings):
        attempts.clear(db, case.member.key)
    elif case.history[-1].outcome == RelaunchOutcome.LAUNCHED:
        attempts.record_outcome(db, case.history[-1].id, RelaunchOutcome.CONFIRMED)
        if case.member.task and case.settings.relaunch_cmd:  # any other launch is the monitor's restore
            tell_of_relaunch(db, case.member.key)


def tell_of_relaunch(db: Database, home: str) -> None:
    """Store one quiet message, unless the recovery notice of an alarm for that session will say it."""
    known = (each for each in incidents.open_incidents(db) if each.home == home)
    if not any(each.kind == DEAD or (each.agent and each.agent.is_session) for each in known):
        notice = Alarm(home, RELAUNCHED, "its session had ended, and was relaunched", "")
        incidents.insert(db, notice, clock.now(), incidents.Outcome.RECOVERED)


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
    event = Event("WARN" if trouble else "INFO", case.member.key, action, detail, words=verdict.explanation)
    record(case.settings, db, event._replace(home_class=verdict.home_class))
    return planned._replace(memory=planned.memory._replace(logged=state))


def _take_steps(planned: Plan) -> RepairResult:
    """Take one home's steps, up to the first that fails. It runs in a thread, and so uses no store."""
    from fm_guardian.guardian import repairs

    done: list[Step] = []
    for step in planned.steps:
        try:
            if step != Step.RELAUNCH and repairs.take(step, planned.case.settings, planned.case.member.home):
                done.append(step)
        except Exception as error:  # one bad repair stops no other home's
            return RepairResult(tuple(done), f"{_FAILURE_CAUSES[step]}: {cause_of(error)}")
    return RepairResult(tuple(done))


def _with_outcome(db: Database, planned: Plan, result: RepairResult | Exception) -> Plan:
    """Log the repairs that were made, and add their outcome to the plan."""
    if isinstance(result, Exception):
        result = RepairResult(failure=f"its repair hangs: {cause_of(result)}")
    settings, key, verdict = planned.case.settings, planned.case.member.key, planned.verdict
    for action in (_LOGGED_AS[step] for step in result.done):
        if action != verdict.action:  # otherwise `_log_change` has logged it
            record(
                settings,
                db,
                Event("INFO", key, action, f"reason={verdict.reason}", verdict.home_class, words=""),
            )
    if Step.ARM in result.done:
        planned = planned._replace(memory=planned.memory._replace(launcher_armed=bool(settings.arm_launcher)))
    if result.failure:
        alarm = Alarm(key, REPAIR, result.failure, "Run `fm-guardian doctor`.")
        return planned._replace(alarms=(*planned.alarms, alarm))
    if planned.pause or verdict.home_class == HomeClass.SKIP:  # nothing was tried, so nothing is proven
        return planned
    return planned._replace(over=(*planned.over, REPAIR))
