"""The fleet as Prometheus metrics."""

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from fm_guardian.agents.states import AgentState
from fm_guardian.alarms.history import ReachState
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.guardian.classify import HomeClass
from fm_guardian.guardian.monitor_check import MonitorState
from fm_guardian.guardian.plan import Plan
from fm_guardian.host import files
from fm_guardian.host.text import printable
from fm_guardian.operate.machine import user_name
from fm_guardian.operate.status import Snapshot, snapshot
from fm_guardian.settings import Settings
from fm_guardian.store.events import Event, record


def render(seen: Snapshot) -> str:
    # Two users may each write a textfile on one host, and node_exporter refuses a series that comes twice.
    registry, user = CollectorRegistry(), user_name()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"fm_guardian_{name}", meaning, ("user", *labels), registry=registry)

    def single(name: str, meaning: str, value: float) -> None:
        gauge(name, meaning).labels(user).set(value)

    finished = seen.last_pass.wall if seen.last_pass else 0
    single("last_pass_timestamp_seconds", "When the last pass finished; 0 if none has.", finished)
    single("alarms_reaching_nobody", "1 while no channel works.", seen.reach.state == ReachState.NOBODY)
    single("open_incidents", "Incidents that have not ended.", len(seen.incidents))
    classes = gauge("home_class", "1 for the class that the home has.", "home", "class")
    paused = gauge("home_paused", "1 while the home is paused.", "home")
    away = gauge("home_away", "1 while the home is in away mode.", "home")
    wakes = gauge("home_waiting_wakes", "Rows in the home's queue.", "home")
    beacon = gauge("home_beacon_age_seconds", "Time since the home's watcher last beat.", "home")
    for plan in seen.plans:
        home, facts = printable(plan.case.member.key), plan.case.facts
        for home_class in HomeClass:
            classes.labels(user, home, home_class).set(home_class == plan.verdict.home_class)
        paused.labels(user, home).set(plan.pause is not None)
        away.labels(user, home).set(facts.away.on)
        wakes.labels(user, home).set(facts.wakes.waiting)
        if facts.beacon is not None:
            beacon.labels(user, home).set(round(seen.now.wall - facts.beacon))
    if seen.monitor is not MonitorState.NOT_INSTALLED:
        single("monitor_up", "1 while the monitor works.", seen.monitor is MonitorState.RUNNING)
    labels = ("agent", "harness", "home")
    states = gauge("agent_state", "1 for the state that the agent has.", *labels, "state")
    since = gauge("agent_state_since_timestamp_seconds", "When the agent's state began.", *labels)
    agent_paused = gauge("agent_paused", "1 while the agent is paused.", *labels)
    for each in seen.agents:
        who = [printable(value) for value in (each.row.name, each.row.harness, each.row.home)]
        for state in AgentState:
            states.labels(user, *who, state).set(state == each.row.state)
        since.labels(user, *who).set(round(each.row.since))
        agent_paused.labels(user, *who).set(each.pause is not None)
    return generate_latest(registry).decode()


def write_textfile(settings: Settings, plans: list[Plan]) -> None:
    """Write the metrics file. A failure is only logged: Prometheus alerts on a file that stops changing."""
    try:
        files.write(settings.textfile, render(snapshot(settings, None, plans)), 0o644, sync=False)
    except (GuardianError, OSError) as error:
        record(settings, None, Event("WARN", "", "textfile-failed", cause_of(error)))
