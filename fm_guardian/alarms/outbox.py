"""The outbox: what each channel is owed, and the record of every attempt."""

from collections.abc import Collection
from typing import NamedTuple

from fm_guardian.alarms import channels, history, incidents, kinds, policy
from fm_guardian.alarms.channels import Channel
from fm_guardian.alarms.history import Delivery
from fm_guardian.alarms.incidents import Incident
from fm_guardian.alarms.policy import Decision, Track
from fm_guardian.settings import Settings
from fm_guardian.store import events, pauses
from fm_guardian.store.database import Database, transaction

REMINDERS_KEPT = 10  # for each incident and channel


class Entry(NamedTuple):
    incident: Incident
    channel: Channel
    decision: Decision


class Outcome(NamedTuple):
    error: str = ""  # empty: the channel says that it delivered. Never holds a secret.
    retry: bool = True  # whether trying again soon can help


def tracks(db: Database, incident_id: int) -> dict[str, Track]:
    rows = db.execute(
        "SELECT key, number, channel, message, state, at, attempts, error FROM deliveries"
        " WHERE incident = ? ORDER BY number, rowid",
        (incident_id,),
    )
    return {key: Track(number, Delivery(*rest)) for key, number, *rest in rows}


def review(settings: Settings, db: Database, now: float) -> list[Entry]:
    """Everything that is still owed, now or later. Incidents that owe nothing more are settled."""
    paused = pauses.active(db, now)
    routes: dict[str, dict[str, Channel]] = {}
    entries = []
    with transaction(db):
        for incident in incidents.select(db, "NOT settled"):
            if incident.home not in routes:
                routes[incident.home] = {c.key: c for c in channels.route(settings, incident.home).channels}
            route, known = routes[incident.home], tracks(db, incident.id)
            announced = any(track.number or track.last.state == "sent" for track in known.values())
            owed = []
            for key, channel in route.items():
                decision = policy.decide(
                    incident,
                    known.get(key),
                    settings,
                    now,
                    paused=incident.home in paused,
                    announced=announced,
                )
                if not decision.finished:
                    owed.append(Entry(incident, channel, decision))
            for key, track in known.items():
                if key not in route and track.last.state == "pending":
                    _drop(db, incident.id, key, track.number + 1)
            if incident.closed is not None and not owed:
                incidents.settle(db, incident.id)
            entries += owed
    return entries


def _drop(db: Database, incident_id: int, key: str, below: int) -> None:
    db.execute(
        "UPDATE deliveries SET state = 'dropped'"
        " WHERE incident = ? AND key = ? AND number < ? AND state = 'pending'",
        (incident_id, key, below),
    )


def enqueue(db: Database, entries: Collection[Entry], now: float) -> None:
    """Note every channel before any is tried, so that a sender that dies midway leaves none out."""
    for incident, channel, decision in entries:
        where = (incident.id, channel.key, decision.number)
        row = db.execute(
            "INSERT OR IGNORE INTO deliveries VALUES (?, ?, ?, ?, ?, 'pending', ?, 0, '')",
            (*where, channel.label, decision.message, now),
        )
        if row.rowcount and decision.number:
            _drop(db, *where)  # a reminder that the recovery overtook
            db.execute(
                "DELETE FROM deliveries WHERE incident = ? AND key = ? AND number BETWEEN 1 AND ?",
                (incident.id, channel.key, decision.number - REMINDERS_KEPT),
            )


def begin(db: Database, entries: Collection[Entry]) -> None:
    """A write before the send: a store that could not record the outcome fails here, and not after."""
    for incident, channel, decision in entries:
        db.execute(
            "UPDATE deliveries SET attempts = attempts + 1, channel = ?,"
            " state = CASE state WHEN 'dropped' THEN 'pending' ELSE state END"  # its channel is back
            " WHERE incident = ? AND key = ? AND number = ?",
            (channel.label, incident.id, channel.key, decision.number),
        )


def record(settings: Settings, db: Database, entries: list[Entry], outcome: Outcome, now: float) -> None:
    """The outcome of one message. A failure is logged once, and again only if its cause changes."""
    first = entries[0]
    once = first.incident.kind == kinds.TEST or not outcome.retry
    state = "sent" if not outcome.error else "failed" if once else "pending"
    news = False
    with transaction(db):
        for incident, channel, decision in entries:
            where = (incident.id, channel.key, decision.number)
            row = "incident = ? AND key = ? AND number = ?"
            before = db.execute(f"SELECT error, state FROM deliveries WHERE {row}", where).fetchone()
            news = news or not before or before[0] != outcome.error
            overtaken = outcome.error and before and before[1] == "dropped"  # while it was on its way
            db.execute(
                f"UPDATE deliveries SET state = ?, at = ?, error = ? WHERE {row}",
                ("dropped" if overtaken else state, now, outcome.error, *where),
            )
        home = first.incident.home if len({entry.incident.home for entry in entries}) == 1 else ""
        what = "test" if first.incident.kind == kinds.TEST else first.decision.message
        label = first.channel.label
        if not outcome.error:
            db.execute("INSERT OR REPLACE INTO reach VALUES (1, 'reached', ?, ?)", (now, label))
            events.record(settings, db, events.Event("INFO", home, "alarm-sent", f"detail={what} to {label}"))
        elif news:
            detail = f"detail={what} to {label}: {outcome.error}"
            events.record(settings, db, events.Event("WARN", home, "alarm-failed", detail))


def judge_reach(settings: Settings, db: Database, incident_ids: Collection[int], now: float) -> None:
    """Record "reached nobody" if every channel failed with its latest message about one of these."""
    for incident_id in incident_ids:
        latest = [track.last for track in tracks(db, incident_id).values() if track.last.state != "dropped"]
        if latest and all(delivery.error for delivery in latest):
            record_nobody(settings, db, "; ".join(f"{d.channel}: {d.error}" for d in latest), now)
            return


def record_nobody(settings: Settings, db: Database, detail: str, now: float) -> None:
    with transaction(db):
        before = history.reach(db)
        since = before.at if before.state == "nobody" else now
        db.execute("INSERT OR REPLACE INTO reach VALUES (1, 'nobody', ?, ?)", (since, detail))
        if before.state != "nobody":
            events.record(settings, db, events.Event("ERROR", "", "reached-nobody", f"detail={detail}"))
