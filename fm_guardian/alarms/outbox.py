"""The outbox: what each channel is owed, and the record of every attempt."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

from fm_guardian.alarms import channels, grouping, history, incidents, kinds, policy, quiet_hours, quota
from fm_guardian.alarms.channel_types import Channel
from fm_guardian.alarms.grouping import GroupMember
from fm_guardian.alarms.history import DeliveryState, MessageKind, ReachState
from fm_guardian.alarms.incidents import Incident
from fm_guardian.alarms.message import SendResult
from fm_guardian.alarms.policy import LatestMessage, OutboxEntry, Volume
from fm_guardian.host import records
from fm_guardian.host.clock import Instant
from fm_guardian.settings import Settings
from fm_guardian.store import agent_rows, events, pauses
from fm_guardian.store.database import Database, transaction
from fm_guardian.store.monitor_lock import MonitorLock, beat_overdue_after

REMINDERS_KEPT = 10  # for each incident and channel
_FRESH_FOR = 45  # seconds for which a monitor's rows count at least, so that a busy machine wakes nobody
_THIS_ROW = "incident = :incident AND key = :key AND number = :number"


def update(settings: Settings, db: Database, now: Instant) -> list[OutboxEntry]:
    """Return what is still owed, now or later.

    On the way, drop the messages of channels that were removed, and archive incidents that owe nothing more.
    """
    is_fallback = db.folder != settings.state_dir
    paused = pauses.from_copy(settings, now.wall) if is_fallback else pauses.active(db, now.wall)
    routes: dict[str, dict[str, Channel]] = {}
    groups: dict[tuple[str, Hashable], list[tuple[OutboxEntry, GroupMember]]] = {}  # by channel and group
    quiet_since = quiet_hours.began(settings.quiet_hours, now.wall)
    channels.note_hung_homes({incident.home for incident in incidents.in_outbox(db)})
    with transaction(db):
        found = incidents.in_outbox(db)
        group_of = grouping.group_keys(found)
        for incident in found:
            if incident.home not in routes:
                routes[incident.home] = {c.key: c for c in channels.route(settings, incident.home).channels}
            route, latest = routes[incident.home], _latest_messages(db, incident.id)
            pause = pauses.covering(paused, incident.home, incident.agent_name)
            owed = _owed(incident, route, latest, settings, now, paused=pause is not None)
            for key, message in latest.items():
                if key not in route and message.delivery.state == DeliveryState.PENDING:
                    _drop_pending(db, incident.id, key, below=message.number + 1)
            if incident.closed is not None and not owed:
                incidents.archive(db, incident.id)
            for entry in owed:
                key = entry.channel.key
                own = quiet_hours.hold_reminder(incident, entry.decision) if quiet_since else entry.decision
                member = GroupMember(incident, own, _told_at(incident, latest.get(key)))
                groups.setdefault((key, group_of[incident.id]), []).append((entry, member))
    entries = []
    for group in groups.values():
        decisions = grouping.decide([member for _, member in group], settings, now)
        for (entry, _), decision in zip(group, decisions, strict=True):
            entries.append(entry._replace(decision=decision))
    entries.sort(key=lambda entry: entry.incident.id)
    if quiet_since and entries:
        entries = _in_quiet_hours(settings, db, entries, quiet_since, now)
    return list(map(_within_quota, entries))


def _within_quota(entry: OutboxEntry) -> OutboxEntry:
    """A quiet message waits for the next day's quota, rather than take the room of loud ones."""
    if entry.is_loud or not entry.decision.due:
        return entry
    is_stop = entry.volume is Volume.HUSHED and not entry.incident.closed_at
    reserve = quota.FOR_ACTION if is_stop or entry.incident.kind == kinds.SUMMARY else quota.FOR_NEWS
    if quota.has_room(entry.channel, reserve):
        return entry
    return entry._replace(decision=entry.decision._replace(reason=policy.WaitReason.QUOTA))


def _in_quiet_hours(
    settings: Settings, db: Database, entries: list[OutboxEntry], began: float, now: Instant
) -> list[OutboxEntry]:
    night, beat = quiet_hours.Night(began, None), MonitorLock(settings).holder()
    if db.folder == settings.state_dir and beat and beat.age <= max(_FRESH_FOR, beat_overdue_after(settings)):
        (answered_at,) = db.execute("SELECT max(at) FROM requests WHERE typeof(at) = 'real'").fetchone()
        spells = agent_rows.spells_since(db, began)
        night = quiet_hours.Night(began, agent_rows.current(db), spells, answered_at or 0)
    by_channel: dict[str, list[OutboxEntry]] = {}
    for entry in entries:
        by_channel.setdefault(entry.channel.key, []).append(entry)
    return [
        entry
        for key, owed in by_channel.items()
        for entry in quiet_hours.decide(owed, night, _woken_at(db, key), settings, now.wall)
    ]


def _woken_at(db: Database, key: str) -> float:
    """When that channel last took a loud message about an open stop. A hushed one has a reminder after it."""
    stops = [row.name for row in kinds.TABLE if row.at_night is kinds.AtNight.STOP]
    query = (
        "SELECT max(at) FROM deliveries AS told JOIN incidents ON id = incident"
        f" WHERE key = ? AND kind IN ({', '.join('?' * len(stops))}) AND state = 'sent'"
        " AND typeof(at) = 'real' AND (closed IS NULL OR closed > at)"
        " AND NOT EXISTS (SELECT 1 FROM deliveries WHERE incident = told.incident AND key = told.key"
        " AND number > told.number AND message = 'reminder')"
    )
    return float(db.execute(query, (key, *stops)).fetchone()[0] or 0)


def _was_told(latest: LatestMessage) -> bool:
    return latest.number > 0 or latest.delivery.state == DeliveryState.SENT


def _told_at(incident: Incident, latest: LatestMessage | None) -> Instant | None:
    if latest:
        return latest.delivery.instant if _was_told(latest) else None
    return incident.opened_at if incident.already_told and not incident.flaps else None


def _latest_messages(db: Database, incident_id: int) -> dict[str, LatestMessage]:
    """Each channel's latest message about the incident, by the channel's key."""

    def parse(row: dict[str, Any]) -> tuple[str, LatestMessage]:
        return row["key"], records.convert(LatestMessage, {"number": row["number"], "delivery": row})

    found = db.read_rows("deliveries", parse, "incident = ?", incident_id)
    return dict(sorted(found, key=lambda pair: pair[1].number))


def _owed(
    incident: Incident,
    route: Mapping[str, Channel],
    latest: Mapping[str, LatestMessage],
    settings: Settings,
    now: Instant,
    *,
    paused: bool,
) -> list[OutboxEntry]:
    announced = any(map(_was_told, latest.values()))
    owed = []
    for key, channel in route.items():
        decision = policy.decide(incident, latest.get(key), settings, now, paused=paused, announced=announced)
        if not decision.finished:
            is_stored = key in latest and latest[key].number == decision.number
            is_repeat = is_stored and decision.message == MessageKind.REMINDER
            owed.append(OutboxEntry(incident, channel, decision, is_repeat))
    return owed


def _drop_pending(db: Database, incident_id: int, key: str, *, below: int) -> None:
    db.execute(
        "UPDATE deliveries SET state = 'dropped'"
        " WHERE incident = ? AND key = ? AND number < ? AND state = 'pending'",
        (incident_id, key, below),
    )


def enqueue(db: Database, entries: Collection[OutboxEntry], now: Instant) -> None:
    """Store every channel's message before any is tried, so that a sender that dies leaves none out."""
    for entry in entries:
        added = db.execute(
            "INSERT OR IGNORE INTO deliveries (incident, key, number, channel, message, state, at, attempts,"
            " error, awake, boot)"
            " VALUES (:incident, :key, :number, :channel, :message, 'pending', :wall, 0, '', :awake, :boot)",
            entry.row(channel=entry.channel.label, message=entry.decision.message, **now._asdict()),
        )
        if added.rowcount and entry.decision.number:
            # A recovery notice replaces a reminder that is still pending.
            _drop_pending(db, entry.incident.id, entry.channel.key, below=entry.decision.number)
            db.execute(
                "DELETE FROM deliveries WHERE incident = :incident AND key = :key"
                " AND number BETWEEN 1 AND :number - :kept",
                entry.row(kept=REMINDERS_KEPT),
            )


def count_attempt(db: Database, entries: Collection[OutboxEntry]) -> None:
    """Count an attempt before it is made, so that a store that cannot be written fails before the send."""
    for entry in entries:
        db.execute(
            "UPDATE deliveries SET attempts = attempts + 1, channel = :channel,"
            " state = CASE state WHEN 'dropped' THEN 'pending' ELSE state END"  # its channel was put back
            f" WHERE {_THIS_ROW}",
            entry.row(channel=entry.channel.label),
        )


def record_result(
    settings: Settings, db: Database, entries: list[OutboxEntry], result: SendResult, now: Instant
) -> None:
    """Store how one message went. A failure is logged once, and again only if its cause changes."""
    first = entries[0]
    is_test = first.incident.kind == kinds.TEST
    if not result.error:
        state = DeliveryState.SENT
    elif is_test or not result.retry:
        state = DeliveryState.FAILED
    else:
        state = DeliveryState.PENDING
    with transaction(db):
        error_changed = [_update_delivery(db, entry, state, result.error, now) for entry in entries]
        home = first.incident.home if len({entry.incident.home for entry in entries}) == 1 else ""
        kind = first.incident.kind
        what = kind if kind in (kinds.TEST, kinds.SUMMARY) else first.decision.message
        detail = f"detail={what} to {first.channel.label}"
        if not result.error:
            enqueue(db, _repeats(db, entries), now)
            _set_reach(db, ReachState.REACHED, now.wall, first.channel.label)
            events.record(settings, db, events.Event("INFO", home, "alarm-sent", detail))
        elif any(error_changed):
            events.record(
                settings, db, events.Event("WARN", home, "alarm-failed", f"{detail}: {result.error}")
            )


def _repeats(db: Database, sent: list[OutboxEntry]) -> list[OutboxEntry]:
    """A reminder for each hushed alarm whose incident is still open. It goes when the quiet hours end."""
    repeat = policy.SendDecision(policy.WaitReason.QUIET_HOURS, MessageKind.REMINDER, 1)
    return [
        entry._replace(decision=repeat)
        for entry in sent
        if entry.volume is Volume.HUSHED
        and incidents.select(db, "id = ? AND closed IS NULL", entry.incident.id)
    ]


def _update_delivery(
    db: Database, entry: OutboxEntry, state: DeliveryState, error: str, now: Instant
) -> bool:
    """True if the error differs from that of the attempt before."""
    before = db.execute(f"SELECT error, state FROM deliveries WHERE {_THIS_ROW}", entry.row()).fetchone()
    if error and before and before["state"] == DeliveryState.DROPPED:
        state = DeliveryState.DROPPED  # it was dropped while it was being sent, so it gets no retry
    db.execute(
        "UPDATE deliveries SET state = :state, error = :error, at = :wall, awake = :awake, boot = :boot"
        f" WHERE {_THIS_ROW}",
        entry.row(state=state, error=error, **now._asdict()),
    )
    return not before or before["error"] != error


def update_reach(settings: Settings, db: Database, incident_ids: Collection[int], now: float) -> None:
    """Record "reached nobody" if every channel failed with its latest message about one of these."""
    for incident_id in incident_ids:
        latest = (message.delivery for message in _latest_messages(db, incident_id).values())
        tried = [delivery for delivery in latest if delivery.state != DeliveryState.DROPPED]
        if tried and all(delivery.error for delivery in tried):
            record_reached_nobody(settings, db, "; ".join(f"{d.channel}: {d.error}" for d in tried), now)
            return


def record_reached_nobody(settings: Settings, db: Database, detail: str, now: float) -> None:
    with transaction(db):
        before = history.reach(db)
        if before.state == ReachState.NOBODY:
            _set_reach(db, ReachState.NOBODY, before.at, detail)
        else:
            _set_reach(db, ReachState.NOBODY, now, detail)
            events.record(
                settings, db, events.Event("ERROR", "", "reached-nobody", f"detail={detail}", words=detail)
            )


def _set_reach(db: Database, state: ReachState, at: float | None, detail: str) -> None:
    db.execute(
        "INSERT OR REPLACE INTO reach (id, state, at, detail) VALUES (1, ?, ?, ?)", (state, at, detail)
    )
