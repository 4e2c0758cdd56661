"""Is the fleet all right, now?"""

from typing import NamedTuple

from fm_guardian.alarms import channels, history, incidents
from fm_guardian.alarms.incidents import Incident
from fm_guardian.errors import GuardianError
from fm_guardian.guardian import memory, survey
from fm_guardian.guardian.plan import Plan
from fm_guardian.guardian.run_pass import longest_gap
from fm_guardian.host import clock, units
from fm_guardian.host.text import format_duration
from fm_guardian.operate import machine
from fm_guardian.settings import Settings
from fm_guardian.store.database import open_store


class Schedule(NamedTuple):
    next_in: float | None = None  # seconds; 0 while a pass runs
    problem: str = ""


class Snapshot(NamedTuple):
    """What the homes and the store say. It needs no bus, so a pass can afford it."""

    now: clock.Instant
    plans: list[Plan]
    last_pass: clock.Instant | None
    incidents: list[Incident]
    reach: history.Reach

    @property
    def since_last_pass(self) -> float | None:
        """In awake time where that can be told: sleeping is no failure of the timer."""
        last = self.last_pass
        if last is None:
            return None
        return (
            self.now.awake - last.awake if last.boot == self.now.boot else max(0, self.now.wall - last.wall)
        )

    def incidents_of(self, home: str) -> list[Incident]:
        return [incident for incident in self.incidents if incident.home == home]


class Status(NamedTuple):
    snapshot: Snapshot
    schedule: Schedule
    lingers: bool
    reaches_absent_person: bool
    problems: list[str]  # of the guardian itself
    troubled: list[Plan]

    @property
    def needs_person(self) -> bool:
        return bool(self.problems or self.troubled)


def snapshot(settings: Settings, flag: str | None, plans: list[Plan] | None = None) -> Snapshot:
    with open_store(settings, write=False) as db:
        past = survey.recall(db) if plans is None else survey.Past()
        stored = memory.last_pass(db), incidents.open_incidents(db), history.reach(db)
    return Snapshot(clock.now(), survey.survey(settings, flag, past) if plans is None else plans, *stored)


def schedule() -> Schedule:
    if not units.is_installed(units.TIMER):
        return Schedule(problem="the timer is not installed")
    from fm_guardian.host import systemd

    try:
        timer = systemd.properties(units.TIMER)
    except GuardianError as error:
        return Schedule(problem=str(error))
    if timer["SubState"] == "running":
        return Schedule(0)
    if timer["SubState"] != "waiting":
        return Schedule(problem=f"the timer has no next trigger (it is {timer['SubState']})")
    return Schedule(max(0, timer["NextElapseUSecMonotonic"] / 1e6 - clock.now().awake))


def pass_problem(settings: Settings, seen: Snapshot) -> str:
    age = seen.since_last_pass
    if age is None:
        return "no pass has finished yet"
    return f"the last pass finished {format_duration(age)} ago" if age > longest_gap(settings) else ""


def status(settings: Settings, flag: str | None) -> Status:
    seen, timer = snapshot(settings, flag), schedule()
    keys = {plan.case.member.key for plan in seen.plans}
    problems = [pass_problem(settings, seen), timer.problem]
    if seen.reach.state == "nobody":
        problems.append(f"alarms are reaching nobody: {seen.reach.detail}")
    problems += [
        f"{incident.home + ': ' if incident.home else ''}{incident.cause}. {incident.fix}"
        for incident in seen.incidents
        if incident.home not in keys and not (flag and incident.home)
    ]
    troubled = [plan for plan in seen.plans if not plan.pause and _is_troubled(plan, seen)]
    reaches = channels.reaches_absent_person(settings)  # a home's own channels serve that home alone
    return Status(seen, timer, machine.lingers(), reaches, list(filter(None, problems)), troubled)


def _is_troubled(plan: Plan, seen: Snapshot) -> bool:
    """A lapse alone may be a long turn; it needs a person once it is an alarm."""
    bad = plan.verdict.home_class in ("dead", "skip") or plan.verdict.action == "escalate"
    return bool(bad or plan.alarms or seen.incidents_of(plan.case.member.key))
