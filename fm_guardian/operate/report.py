"""`report`: the agents' work, what waits for a person, each home's states, and each incident."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fm_guardian import fleet
from fm_guardian.alarms import history, kinds
from fm_guardian.alarms.incidents import Incident
from fm_guardian.guardian.run_pass import longest_gap
from fm_guardian.host import clock
from fm_guardian.operate.agent_history import CONTINUE_FAILED, CONTINUED, AgentHistory, histories
from fm_guardian.operate.agent_history import Segment as Segment
from fm_guardian.operate.token_use import StoredTokens
from fm_guardian.settings import Settings
from fm_guardian.store import agent_rows, events, pauses, requests, restores, timeline
from fm_guardian.store.database import open_store
from fm_guardian.store.events import LoggedEvent
from fm_guardian.store.monitor_lock import MonitorLock
from fm_guardian.store.requests import Settled
from fm_guardian.store.restores import Restore

UNKNOWN = "unknown"
# A cell of a strip shows the worst that happened in it.
WORST_FIRST = ("dead", "skip", "lapsed", UNKNOWN, "paused", "healthy", "idle", "remote-skip")
# Events that are no repair. The report shows them as incidents, states or messages.
_NOT_REPAIRS = ("escalate", "recovered", "closed", "observe", "none", "answer", CONTINUED, CONTINUE_FAILED)


class WaitingItem(NamedTuple):
    """Something that only a person can move on."""

    name: str
    words: str
    since: float
    fix: str


class Story(NamedTuple):
    """An incident, with the repairs that were made and the messages that were sent."""

    incident: Incident
    done: list[LoggedEvent]
    told: list[history.ChannelDelivery]
    lasted: float


class Report(NamedTuple):
    start: float
    end: float
    homes: dict[str, list[Segment]]
    stories: list[Story]
    other: list[LoggedEvent]  # repairs and pauses that were part of no incident
    agents: Sequence[agent_rows.AgentRow] = ()  # as the monitor last stored them
    agent_history: Sequence[AgentHistory] = ()
    restores: Sequence[Restore] = ()
    waiting: Sequence[WaitingItem] = ()
    first_seen: Mapping[str, float] = {}  # each home's earliest record; it was not guarded before
    monitor_is_down: bool = False  # while it has agents on record
    damaged_rows: int = 0  # left out, so something may be missing
    answers: Sequence[Settled] = ()


def report(settings: Settings, start: float, now: float) -> Report:
    with open_store(settings, write=False) as db:
        stretches = timeline.since(db, start - longest_gap(settings))
        troubles = (each for each in history.incidents_since(db, start) if not each.is_good_news)
        told = [(each, history.deliveries(db, each.id)) for each in troubles]
        logged = events.since(db, min([start, *(incident.began for incident, _ in told)]))
        agents, spells = agent_rows.current(db), agent_rows.spells_since(db, start)
        tried, answers = restores.since(db, start), requests.settled(db, "at >= ?", start)
        first_seen, paused = timeline.beginnings(db), pauses.active(db, now)
        stored_tokens = StoredTokens(db, agents, spells, start)
        damaged = events.count_damaged(db) + timeline.count_damaged(db) + len(set(db.skipped_rows))
    repairs = [entry for entry in logged if _is_repair(entry.event)]
    by_home: dict[str, list[timeline.Stretch]] = {home: [] for home in fleet.resolved(settings.homes)}
    for stretch in stretches:
        by_home.setdefault(stretch.home, []).append(stretch)
    passes = sorted(by_home.pop(timeline.EVERY_PASS, []), key=lambda stretch: stretch.first)
    homes = {home: segments(found, start, now, longest_gap(settings)) for home, found in by_home.items()}
    helped = [each for each in logged if each.event.action.startswith(("restore", "continue", "answer"))]
    end = clock.now().at_wall(now)
    stories = [
        Story(
            incident,
            _during(repairs, incident, now) + _help_during(helped, incident, now),
            sent,
            incident.lasted(end),
        )
        for incident, sent in told
    ]
    used = {entry for story in stories for entry in story.done}
    other = [one for one in repairs if one.at >= start and one not in used]
    monitor_is_down = bool(agents) and not MonitorLock(settings).holder()
    agents = [row.without_monitor() if monitor_is_down else row for row in agents]
    in_need = [row for row in agents if row.needs_person and not pauses.covering(paused, row.home, row.name)]
    worked = histories(spells, Segment(UNKNOWN, start, now), _gaps(passes, first_seen, start), tried, logged)
    return Report(
        start,
        now,
        homes,
        stories,
        other,
        agents,
        stored_tokens.added_to(worked),
        tried,
        _waiting(in_need, [story.incident for story in stories]),
        first_seen,
        monitor_is_down=monitor_is_down,
        damaged_rows=damaged,
        answers=answers,
    )


def _gaps(passes: Sequence[timeline.Stretch], first_seen: Mapping[str, float], start: float) -> list[Segment]:
    """The times between two passes in which none ran."""
    gaps = [Segment(UNKNOWN, before.last, after.first) for before, after in itertools.pairwise(passes)]
    if passes and first_seen[timeline.EVERY_PASS] < start < passes[0].first:
        gaps.insert(0, Segment(UNKNOWN, start, passes[0].first))
    return gaps


def _waiting(agents: Sequence[agent_rows.AgentRow], found: Sequence[Incident]) -> list[WaitingItem]:
    """The open alarms that are urgent, and the agents that need a person; the longest wait first.

    The alarm of a dead home stands for its sessions that have ended.
    """
    urgent = [each for each in found if not (each.closed_at or kinds.is_quiet(each.kind))]
    dead = {each.home for each in urgent if each.kind == kinds.DEAD}
    covered = {row.name for row in agents if row.ended and row.role == "session" and row.home in dead}
    stopped = {
        row.name: WaitingItem(
            row.name, row.words, row.since, "fm-guardian status" if row.ended else row.attach
        )
        for row in agents
        if row.name not in covered
    }
    others = []
    for incident in urgent:
        if (name := incident.agent_name) in stopped:
            stopped[name] = stopped[name]._replace(fix=incident.fix)
        elif name not in covered:
            name = incident.name if name or incident.home else "guardian"
            others.append(WaitingItem(name, incident.cause, incident.began, incident.fix))
    return sorted([*stopped.values(), *others], key=lambda each: each.since)


def _is_repair(event: events.Event) -> bool:
    return event.action not in _NOT_REPAIRS and not event.action.startswith(("alarm", "ping", "restore"))


def _during(repairs: Sequence[LoggedEvent], incident: Incident, now: float) -> list[LoggedEvent]:
    if incident.agent_name:  # the pass's repairs are of homes
        return []
    first, last = incident.began - 5, incident.closed or now  # the pass repairs first, and then opens it
    return [one for one in repairs if one.event.home == incident.home and first <= one.at <= last]


def _help_during(logged: Sequence[LoggedEvent], incident: Incident, now: float) -> list[LoggedEvent]:
    name, first, last = incident.agent_name, incident.began - 5, (incident.closed or now) + 5

    def is_about(event: events.Event) -> bool:
        if name:  # an answer is logged with no home
            return event.agent == name and event.home in (incident.home, "")
        return event.home == incident.home and event.action.startswith("restore")

    return [each for each in logged if first <= each.at <= last and is_about(each.event)]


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


def cells(
    found: Sequence[Segment], start: float, end: float, count: int, worst_first: Sequence[str] = WORST_FIRST
) -> list[str]:
    """The period cut into `count` equal cells, each with the worst state in it. One with none is empty."""
    width, last = (end - start) / count, count - 1
    ranks = [len(worst_first)] * count
    for segment in found:
        if segment.end < start:
            continue
        rank = worst_first.index(segment.state if segment.state in worst_first else UNKNOWN)
        first = min(max(0, int((segment.start - start) / width)), last)
        final = min(max(first, int((segment.end - start) / width - 1e-9)), last)
        for index in range(first, final + 1):
            ranks[index] = min(ranks[index], rank)
    return [[*worst_first, ""][rank] for rank in ranks]
