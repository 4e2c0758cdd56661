"""Each agent's work over a period: its states, what stopped it, and what brought it back. Pure."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fm_guardian.agents.states import AgentState, AgentStatus, StateCause, describe
from fm_guardian.host.text import counted, format_duration
from fm_guardian.store.agent_rows import AgentSpell
from fm_guardian.store.events import LoggedEvent
from fm_guardian.store.restores import Restore

STOPPED = (AgentState.CRASHED, AgentState.ERROR, AgentState.ASKING, AgentState.STALLED, AgentState.LIMITED)
CONTINUED, CONTINUE_FAILED = "continued", "continue-failed"  # the monitor's events


class Segment(NamedTuple):
    state: str
    start: float
    end: float
    cause: str = ""


class TokenUse(NamedTuple):
    input: int  # without what was read from a cache, or written to one
    output: int
    cache_read: int
    cache_write: int | None  # None if its program does not record that
    complete: bool  # else some of its records have not been read, and these are too low


class AgentHistory(NamedTuple):
    name: str
    harness: str
    home: str
    segments: list[Segment]
    restores: Sequence[Restore] = ()
    continuations: Sequence[LoggedEvent] = ()
    fingerprints: Sequence[str] = ()  # of the processes that had its name
    tokens: TokenUse | None = None  # None if they are not known

    @property
    def worked(self) -> float:
        return totals(self.segments).get(AgentState.WORKING, 0)

    @property
    def stops(self) -> list[Segment]:
        return [each for each in self.segments if each.state in STOPPED]

    @property
    def latest(self) -> Segment:
        return max(reversed(self.segments), key=lambda each: each.start)

    @property
    def last_stop(self) -> Segment | None:
        """The stop from which it has not gone on, if there is one."""
        return self.latest if self.latest.state in STOPPED else None

    @property
    def times_back(self) -> int:
        return sum(each.down_for is not None for each in self.restores)

    @property
    def times_continued(self) -> int:
        return sum(each.event.action == CONTINUED for each in self.continuations)


def histories(
    spells: Sequence[AgentSpell],
    period: Segment,
    unwatched: Sequence[Segment],
    restores: Sequence[Restore],
    logged: Sequence[LoggedEvent],
) -> list[AgentHistory]:
    """One for each name, so that an agent that came back continues its own line.

    `unwatched` are the times, in order, in which the machine may have been off or asleep.
    """
    found: dict[tuple[str, str, str], list[Segment]] = {}
    latest = {spell.fingerprint: (spell.name, spell.harness, spell.home) for spell in spells}
    for spell in spells:
        first = min(max(spell.first, period.start), period.end)
        last = period.end if spell.last is None else min(max(spell.last, first), period.end)
        segment = Segment(spell.state, first, last, spell.cause)
        parts = _without(segment, unwatched) if spell.state == AgentState.WORKING else [segment]
        found.setdefault(latest[spell.fingerprint], []).extend(parts)
    processes: dict[tuple[str, str, str], list[str]] = {}
    for fingerprint, line in latest.items():
        processes.setdefault(line, []).append(fingerprint)
    typed: dict[tuple[str, str], list[LoggedEvent]] = {}
    for entry in logged:
        if entry.event.action in (CONTINUED, CONTINUE_FAILED) and entry.at >= period.start:
            typed.setdefault((entry.event.agent, entry.event.home), []).append(entry)
    return [
        AgentHistory(
            name,
            harness,
            home,
            segments,
            [each for each in restores if latest.get(each.fingerprint) == (name, harness, home)],
            typed.get((name, home), []),
            processes[name, harness, home],
        )
        for (name, harness, home), segments in sorted(found.items())
    ]


def totals(found: Sequence[Segment]) -> dict[str, float]:
    seconds: dict[str, float] = {}
    for segment in found:
        seconds[segment.state] = seconds.get(segment.state, 0) + segment.end - segment.start
    return seconds


def stop_words(stop: Segment) -> str:
    cause = StateCause(stop.cause) if stop.cause in list(StateCause) else StateCause.NONE
    return describe(AgentStatus(AgentState(stop.state), cause), stop.start)


def worked_words(seconds: float) -> str:
    """In hours even past a day, since the hours of many agents are added up."""
    hours, minutes = divmod(int(seconds) // 60, 60)
    return f"{hours}h {minutes}m" if hours >= 24 else format_duration(seconds)


def token_words(use: TokenUse | None) -> str:
    if use is None:
        return "tokens: not known"
    kinds = zip(use[:4], ("in", "out", "cache read", "cache write"), strict=True)
    words = ", ".join(f"{count:,} {kind}" for count, kind in kinds if count is not None)
    return f"tokens: {words}" if use.complete else f"tokens: at least {words}; not all are counted"


def overview(agents: Sequence[AgentHistory]) -> str:
    """Such as "3 agents worked 14h 5m; 2 stops, 1 brought back". Help that did not last is not counted."""
    counts = [counted(sum(len(each.stops) for each in agents), "stop")]
    going = [each for each in agents if not each.last_stop]
    if back := sum(each.times_back for each in going):
        counts.append(f"{back} brought back")
    if continued := sum(each.times_continued for each in going):
        counts.append(f"{continued} continued")
    if len(going) < len(agents):
        counts.append(f"{len(agents) - len(going)} did not go on")
    worked = worked_words(sum(each.worked for each in agents))
    return f"{counted(len(agents), 'agent')} worked {worked}; {', '.join(counts)}"


def _without(segment: Segment, gaps: Sequence[Segment]) -> Iterator[Segment]:
    """The segment, with the parts that lie in a gap made unknown."""
    reached = segment.start
    for gap in gaps:
        first, last = max(gap.start, reached), min(gap.end, segment.end)
        if first < last:
            if reached < first:
                yield segment._replace(start=reached, end=first)
            yield Segment(AgentState.UNKNOWN, first, last)
            reached = last
    if reached < segment.end or reached == segment.start:
        yield segment._replace(start=reached)
