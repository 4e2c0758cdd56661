"""`report`: each home's states over a period, and each incident with its repairs and messages."""

from collections.abc import Sequence
from typing import NamedTuple

from fm_guardian.alarms import history, kinds
from fm_guardian.alarms.incidents import Incident
from fm_guardian.guardian.run_pass import longest_gap
from fm_guardian.home.layout import canonical
from fm_guardian.settings import Settings
from fm_guardian.store import agent_rows, events, restores, timeline
from fm_guardian.store.database import open_store
from fm_guardian.store.events import LoggedEvent
from fm_guardian.store.restores import Restore, RestoreOutcome

UNKNOWN = "unknown"
# A cell of a strip shows the worst that happened in it.
WORST_FIRST = ("dead", "skip", "lapsed", UNKNOWN, "paused", "healthy", "idle", "remote-skip")
# Events that are no repair. The report shows them as incidents, states or messages.
_NOT_REPAIRS = ("escalate", "recovered", "observe", "none")


class Segment(NamedTuple):
    state: str
    start: float
    end: float


class Story(NamedTuple):
    """An incident, with the repairs that were made and the messages that were sent."""

    incident: Incident
    done: list[LoggedEvent]
    told: list[history.ChannelDelivery]


class AgentHistory(NamedTuple):
    name: str
    harness: str
    home: str
    segments: list[Segment]


class Report(NamedTuple):
    start: float
    end: float
    homes: dict[str, list[Segment]]
    stories: list[Story]
    other: list[LoggedEvent]  # repairs and pauses that were part of no incident
    agents: Sequence[agent_rows.AgentRow] = ()  # as the monitor last stored them
    agent_history: Sequence[AgentHistory] = ()
    restores: Sequence[Restore] = ()


def report(settings: Settings, start: float, now: float) -> Report:
    with open_store(settings, write=False) as db:
        stretches = timeline.since(db, start - longest_gap(settings))
        told = [(found, history.deliveries(db, found.id)) for found in history.incidents_since(db, start)]
        logged = events.since(db, min([start, *(incident.began for incident, _ in told)]))
        agents, spells = agent_rows.current(db), agent_rows.spells_since(db, start)
        tried = [each for each in restores.since(db, start) if each.outcome is not RestoreOutcome.REQUESTED]
    repairs = [entry for entry in logged if _is_repair(entry.event)]
    by_home: dict[str, list[timeline.Stretch]] = {canonical(home): [] for home in settings.homes}
    for stretch in stretches:
        by_home.setdefault(stretch.home, []).append(stretch)
    homes = {home: segments(found, start, now, longest_gap(settings)) for home, found in by_home.items()}
    restoring = [entry for entry in logged if entry.event.action.startswith("restore")]
    stories = [
        Story(incident, _during(repairs, incident, now) + _restores_during(restoring, incident, now), sent)
        for incident, sent in told
    ]
    used = {entry for story in stories for entry in story.done}
    other = [one for one in repairs if one.at >= start and one not in used]
    return Report(start, now, homes, stories, other, agents, _agent_history(spells, start, now), tried)


def _agent_history(spells: Sequence[agent_rows.AgentSpell], start: float, end: float) -> list[AgentHistory]:
    """One for each name, so that an agent that came back continues its own line."""
    found: dict[tuple[str, str, str], list[Segment]] = {}
    latest = {spell.fingerprint: (spell.name, spell.harness, spell.home) for spell in spells}
    for spell in spells:
        first = min(max(spell.first, start), end)
        last = end if spell.last is None else min(max(spell.last, first), end)
        found.setdefault(latest[spell.fingerprint], []).append(Segment(spell.state, first, last))
    return [AgentHistory(name, harness, home, each) for (name, harness, home), each in sorted(found.items())]


def _is_repair(event: events.Event) -> bool:
    return event.action not in _NOT_REPAIRS and not event.action.startswith(("alarm", "ping", "restore"))


def _during(repairs: Sequence[LoggedEvent], incident: Incident, now: float) -> list[LoggedEvent]:
    # The pass repairs first and opens the incident a moment later.
    if kinds.agent_name(incident.kind):  # the pass's repairs are of homes
        return []
    first, last = incident.began - 5, incident.closed or now
    return [one for one in repairs if one.event.home == incident.home and first <= one.at <= last]


def _restores_during(logged: Sequence[LoggedEvent], incident: Incident, now: float) -> list[LoggedEvent]:
    name, first, last = kinds.agent_name(incident.kind), incident.began - 5, (incident.closed or now) + 5
    about = (each for each in logged if each.event.home == incident.home and first <= each.at <= last)
    return [each for each in about if not name or each.event.detail.startswith(f"agent={name} ")]


def segments(stretches: Sequence[timeline.Stretch], start: float, end: float, gap: float) -> list[Segment]:
    """A home's states from `start` to `end`, with no gap. Time in which no pass ran is unknown."""
    found, reached = [], start
    ordered = sorted(stretches, key=lambda stretch: stretch.first)
    for stretch in ordered:
        # The latest state holds until the next pass is overdue.
        until = end if stretch is ordered[-1] and end - stretch.last <= gap else min(stretch.last, end)
        if until < reached or stretch.first > end:
            continue
        if stretch.first > reached:
            found.append(Segment(UNKNOWN, reached, stretch.first))
        state = stretch.state if stretch.state in WORST_FIRST else UNKNOWN  # it may be another release's
        found.append(Segment(state, max(stretch.first, reached), until))
        reached = until
    return [*found, Segment(UNKNOWN, reached, end)] if reached < end else found


def cells(found: Sequence[Segment], start: float, end: float, count: int) -> list[str]:
    """The period cut into `count` equal cells, each with the worst state in it."""
    width, last = (end - start) / count, count - 1
    ranks = [len(WORST_FIRST) - 1] * count
    for segment in found:
        first = min(int((segment.start - start) / width), last)
        final = min(max(first, int((segment.end - start) / width - 1e-9)), last)
        for index in range(first, final + 1):
            ranks[index] = min(ranks[index], WORST_FIRST.index(segment.state))
    return [WORST_FIRST[rank] for rank in ranks]


def totals(found: Sequence[Segment]) -> dict[str, float]:
    seconds: dict[str, float] = {}
    for segment in found:
        seconds[segment.state] = seconds.get(segment.state, 0) + segment.end - segment.start
    return seconds
