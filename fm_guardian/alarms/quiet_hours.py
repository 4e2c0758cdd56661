"""When the quiet hours are, and which messages are loud in them. Pure.

A silent alarm leaves a pending reminder in the outbox. Reminders wait for the quiet hours to end, so that one
is the morning's repeat.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from fm_guardian.alarms import kinds
from fm_guardian.alarms.history import MessageKind
from fm_guardian.alarms.incidents import Incident
from fm_guardian.alarms.kinds import AtNight
from fm_guardian.alarms.policy import OutboxEntry, SendDecision, SendReason, Volume, WaitReason
from fm_guardian.settings import Settings
from fm_guardian.store.agent_rows import AgentRow, AgentSpell, NextAction, StopOwner

_SETTLE = 5  # seconds after `ask_after`, in which the last agent's stop gets its own alarm


class Night(NamedTuple):
    """What the store says of the quiet hours that are under way. Times are wall times."""

    began: float
    agents: Sequence[AgentRow] | None  # None if no monitor keeps them up to date
    spells: Sequence[AgentSpell] = ()  # since they began
    answered_at: float = 0  # the last answer to any agent


def began(hours: str, now: float) -> float | None:
    """When the quiet hours that are under way began. None outside them."""
    return span[0] if hours and (span := _under_way(hours, now)) else None


def _under_way(hours: str, now: float) -> tuple[float, float] | None:
    today = datetime.fromtimestamp(now).date()
    start, end = (datetime.fromisoformat(f"{today}T{time}") for time in hours.split("-"))
    end += timedelta(days=end < start)
    for back in (timedelta(), timedelta(days=1)):
        if (first := _first_reached(start - back)) <= now < (last := _first_reached(end - back)):
            return first, last
    return None


def _first_reached(local: datetime) -> float:
    """A time that the clocks repeat counts the first time. One that they skip counts when they jump."""
    while datetime.fromtimestamp(local.timestamp()) != local:
        local += timedelta(minutes=1)
    return local.timestamp()


def length(hours: str) -> float:
    """In hours."""
    start, end = (datetime.fromisoformat(f"2000-01-01T{time}") for time in hours.split("-"))
    return (end - start).seconds / 3600


def goes_on(agent: AgentRow, morning: float) -> bool:
    """Whether it works, or will by then with no person's help. Not if our tries have failed to move it."""
    if agent.next is None:
        return agent.state == "working"
    owner, action, at = agent.next
    if owner is StopOwner.GUARDIAN:  # we also watch one that we cannot read
        return (at or 0) < morning if agent.state == "limited" else action is not NextAction.WATCH
    return owner is StopOwner.SESSION or action is NextAction.DENY


def hold_reminder(incident: Incident, decision: SendDecision) -> SendDecision:
    """In quiet hours only the guardian's own failure has reminders."""
    is_own = kinds.look_up(incident.kind).at_night is AtNight.LOUD
    has_failed = decision.reason is WaitReason.BACKING_OFF
    if decision.message == MessageKind.REMINDER and not (is_own or has_failed):
        return decision._replace(reason=WaitReason.QUIET_HOURS)
    return decision


def decide(
    entries: Sequence[OutboxEntry], night: Night, woken_at: float, settings: Settings, now: float
) -> list[OutboxEntry]:
    """One channel's entries, each with its volume. `woken_at` is its last loud message about a stop."""
    stops = [entry for entry in entries if _is_open_stop(entry)]
    loud = _worth_waking_for(stops, night, woken_at, settings, now)
    others = tuple(entry.incident for entry in stops if entry not in loud)
    decided = []
    for entry in entries:
        if entry in loud:
            if entry.decision.reason is WaitReason.QUIET_HOURS:
                entry = entry._replace(decision=entry.decision._replace(reason=SendReason.REMINDER))
            volume = Volume.NORMAL if night.agents is None else Volume.STANDSTILL
            entry = entry._replace(volume=volume, also_waiting=others)
        elif kinds.look_up(entry.incident.kind).at_night is not AtNight.LOUD:
            if entry.decision.message == MessageKind.REMINDER:
                entry = entry._replace(decision=entry.decision._replace(reason=WaitReason.QUIET_HOURS))
            entry = entry._replace(volume=Volume.HUSHED)
        decided.append(entry)
    return decided


def _is_open_stop(entry: OutboxEntry) -> bool:
    is_stop = kinds.look_up(entry.incident.kind).at_night is AtNight.STOP
    return is_stop and not entry.incident.closed_at and entry.decision.reason is not WaitReason.PAUSED


def _worth_waking_for(
    stops: list[OutboxEntry], night: Night, woken_at: float, settings: Settings, now: float
) -> list[OutboxEntry]:
    """The stops of a standstill's one loud message: the new ones, or else the latest that was told."""
    new = [entry for entry in stops if entry.decision.message == MessageKind.ALARM]
    if night.agents is None:
        return new
    worked_at = _last_work(night.spells, [entry.incident for entry in stops])
    _, morning = _under_way(settings.quiet_hours, now) or (now, now)
    if any(goes_on(each, morning) for each in night.agents) or max(worked_at, night.began) <= woken_at <= now:
        return []
    if new:
        return new
    if night.began <= woken_at <= now and all(entry.incident.opened_at.wall <= woken_at for entry in stops):
        return []  # they were woken for these, and an agent has only had a turn since
    # A standstill from before the quiet hours is no news, unless one of its stops was told silently.
    is_news = worked_at >= night.began or any(entry.is_repeat for entry in stops)
    changed_at = max(worked_at, night.answered_at, *(spell.first for spell in night.spells))
    return stops[-1:] if is_news and abs(now - changed_at) >= settings.ask_after + _SETTLE else []


def _last_work(spells: Sequence[AgentSpell], stops: Sequence[Incident]) -> float:
    """When an agent last worked. A try that left its agent's stop open is no work."""
    opened = {stop.agent_name: stop.opened_at.wall for stop in stops}
    worked = (each for each in spells if each.state == "working")
    return max(
        (each.last or 0 for each in worked if each.first <= opened.get(each.name, each.first)), default=0
    )
