"""`status`: whether the fleet is all right now."""

import time
from typing import TYPE_CHECKING, NamedTuple

from fm_guardian import fleet
from fm_guardian.agents.request import AgentRequest
from fm_guardian.alarms import channels, history, incidents, kinds
from fm_guardian.alarms.incidents import Incident
from fm_guardian.errors import GuardianError
from fm_guardian.guardian import memory, survey
from fm_guardian.guardian.classify import Action, HomeClass
from fm_guardian.guardian.monitor_check import MonitorState
from fm_guardian.guardian.plan import Plan
from fm_guardian.guardian.run_pass import longest_gap
from fm_guardian.host import clock, units
from fm_guardian.host.text import format_duration
from fm_guardian.operate import machine
from fm_guardian.settings import Settings
from fm_guardian.store import agent_rows, pauses
from fm_guardian.store.agent_rows import AgentRow, Next, StopOwner
from fm_guardian.store.database import open_store
from fm_guardian.store.monitor_lock import MonitorLock

if TYPE_CHECKING:  # a pass does not pay for what judges agents
    from fm_guardian.observe.roster import Gap


class Schedule(NamedTuple):
    """When the timer starts the next pass, or why it will not."""

    next_in: float | None = None  # seconds; 0 while a pass runs
    problem: str = ""


class AgentStanding(NamedTuple):
    row: AgentRow
    pause: pauses.Pause | None = None
    request: AgentRequest | None = None


class WaitingTask(NamedTuple):
    """A worker's status line, which no session can act on."""

    home: str
    cause: str
    fix: str
    next: Next


class Snapshot(NamedTuple):
    """The state of the homes and the store. Reading it needs no D-Bus, so it is cheap enough for a pass."""

    now: clock.Instant
    plans: list[Plan]
    last_pass: clock.Instant | None
    incidents: list[Incident]
    reach: history.Reach
    monitor: MonitorState
    agents: list[AgentStanding]
    waiting_tasks: list[WaitingTask]
    gaps: "list[Gap]"

    @property
    def since_last_pass(self) -> float | None:
        """Seconds since the last pass. Within one boot a suspend is not counted, since no timer runs then."""
        last = self.last_pass
        if last is None:
            return None
        if last.boot == self.now.boot:
            return self.now.awake - last.awake
        return max(0, self.now.wall - last.wall)

    def incidents_of(self, home: str) -> list[Incident]:
        return [incident for incident in self.incidents if incident.home == home and not incident.agent]


class Status(NamedTuple):
    snapshot: Snapshot
    schedule: Schedule
    lingers: bool
    reaches_absent_person: bool
    problems: list[str]  # of the guardian itself
    troubled: list[Plan]  # the homes that need a person

    @property
    def needs_person(self) -> bool:
        return bool(self.problems or self.troubled or self.agents_in_need)

    @property
    def agents_in_need(self) -> int:
        return sum(each.row.needs_person for each in self.snapshot.agents) + len(self.snapshot.waiting_tasks)


def snapshot(settings: Settings, flag: str | None, plans: list[Plan] | None = None) -> Snapshot:
    """Given a pass's plans, it takes the agents from the store, and so starts no process."""
    with open_store(settings, write=False) as db:
        stored = survey.recall(settings, db)
        last_pass, open_incidents, reach = (
            memory.last_pass(db),
            incidents.open_incidents(db),
            history.reach(db),
        )
    agents, tasks = list(map(AgentStanding, stored.agents)), list[WaitingTask]()
    gaps: list[Gap] = []
    if plans is None:
        fleet.named_homes(flag, settings)  # raises on bad usage, before any agent is looked at
        agents, tasks, gaps = _look_at_agents(settings._replace(home=flag or settings.home))
        plans = survey.survey(settings, flag, stored._replace(agents=[each.row for each in agents]))
    agents = [
        each._replace(pause=pauses.covering(stored.pauses, each.row.home, each.row.name)) for each in agents
    ]
    if flag:
        keys = {plan.case.member.key for plan in plans}
        agents = [each for each in agents if each.row.home in keys]
        tasks = [each for each in tasks if each.home in keys]
        gaps = [each for each in gaps if each.name in {one.row.name for one in agents}]
    return Snapshot(clock.now(), plans, last_pass, open_incidents, reach, stored.monitor, agents, tasks, gaps)


def _look_at_agents(settings: Settings) -> tuple[list[AgentStanding], list[WaitingTask], "list[Gap]"]:
    """Judge the agents now, as the monitor's next round would."""
    from fm_guardian.monitor import rounds

    (roster, standings), now = rounds.foresee(settings), time.time()
    agents = [
        AgentStanding(each.row(now), request=each.agent.status.request)
        for each in standings
        if each.agent and roster.is_watched(each.agent, settings)
    ]
    tasks = [
        WaitingTask(alarm.home, incidents.named_cause(alarm), alarm.fix, each.next)
        for each in standings
        for alarm, *_ in each.concerns
        if each.agent is None and each.next and each.next.owner is StopOwner.PERSON
    ]
    return sorted(agents, key=lambda each: each.row.name), tasks, roster.gaps(settings)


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
    beat, filled_at = MonitorLock(settings).holder(), _filled_at(settings)
    seen, timer = snapshot(settings, flag), schedule()
    keys = {plan.case.member.key for plan in seen.plans}
    problems = [pass_problem(settings, seen), timer.problem]
    if not any(incident.kind == kinds.MONITOR_DOWN for incident in seen.incidents):
        problems.append(seen.monitor.problem)
    # Only the store knows who has ended, so without it all would look well.
    if beat and beat.has_had_a_round and (filled_at is None or filled_at != _filled_at(settings)):
        problems.append("the store was lost moments ago, so agents that have ended may be missing here")
    if seen.reach.state == history.ReachState.NOBODY:
        problems.append(f"alarms are reaching nobody: {seen.reach.detail}")
    problems += [
        f"{incident.home + ': ' if incident.home else ''}{incident.cause}. {incident.fix}"
        for incident in seen.incidents
        if incident.home not in keys and not (flag and incident.home) and not incident.agent
    ]
    troubled = [plan for plan in seen.plans if not plan.pause and _is_troubled(plan, seen)]
    reaches = channels.reaches_absent_person(settings)  # not counting any home's own channels
    return Status(
        snapshot=seen,
        schedule=timer,
        lingers=machine.lingers(),
        reaches_absent_person=reaches,
        problems=list(filter(None, problems)),
        troubled=troubled,
    )


def _filled_at(settings: Settings) -> object:
    with open_store(settings, write=False) as db:
        return agent_rows.filled_at(db)


def _is_troubled(plan: Plan, seen: Snapshot) -> bool:
    """Whether the home needs a person. A lapse may be only a long turn, so it counts once it is an alarm."""
    bad = (
        plan.verdict.home_class in (HomeClass.DEAD, HomeClass.SKIP) or plan.verdict.action == Action.ESCALATE
    )
    return bool(bad or plan.alarms or seen.incidents_of(plan.case.member.key))
