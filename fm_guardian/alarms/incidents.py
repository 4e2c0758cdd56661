"""Incidents: one for each thing that is wrong, from when it is seen until it ends."""

from typing import Any, NamedTuple

from fm_guardian.host import records
from fm_guardian.host.text import format_duration, printable
from fm_guardian.settings import Settings
from fm_guardian.store import events
from fm_guardian.store.database import Database, transaction

KEPT = 1000  # how many closed incidents the store keeps
CAUSE_LIMIT = 1000
FIX_LIMIT = 500
UNGUARDED = "it was not repaired, but has left the fleet"  # ends the cause of such an incident


class Alarm(NamedTuple):
    """A report that something is wrong. The first one for a home and kind opens an incident."""

    home: str  # empty for the guardian itself
    kind: str  # a name from `kinds`
    cause: str
    fix: str
    lasted: float = 0
    home_class: str = "-"
    origin: str = ""  # a cause that others may share, in words; see `grouping`


class Incident(NamedTuple):
    id: int
    home: str
    kind: str
    cause: str
    fix: str
    opened: float
    closed: float | None
    began: float  # `opened`, less how long it had lasted by then
    flaps: int  # how often it came back within `remind_after` of ending
    home_class: str
    origin: str = ""
    snoozed_until: float = 0

    @property
    def left_unguarded(self) -> bool:
        """Whether it ended because its home is no longer guarded, which is no recovery."""
        return self.cause.endswith(UNGUARDED)

    def lasted(self, now: float) -> float:
        return max(0, (now if self.closed is None else self.closed) - self.began)


def select(db: Database, condition: str, *values: object) -> list[Incident]:
    def parse(row: dict[str, Any]) -> Incident:
        return records.convert(Incident, row | {"home_class": row["class"]})

    return db.read_rows("incidents", parse, condition, *values)


def in_outbox(db: Database) -> list[Incident]:
    """Those that are not archived: open, or closed with a message still to send."""
    return select(db, "NOT settled")


def any_in_outbox(db: Database) -> bool:
    return db.execute("SELECT 1 FROM incidents WHERE NOT settled").fetchone() is not None


def any_untried(db: Database, kind: str) -> bool:
    """Whether one of this kind is in the outbox, and no sender has taken it up."""
    untried = "NOT settled AND kind = ? AND id NOT IN (SELECT incident FROM deliveries)"
    return bool(select(db, untried, kind))


def open_incidents(db: Database) -> list[Incident]:
    return select(db, "NOT settled AND closed IS NULL")


def find_open(db: Database, home: str, kind: str) -> Incident | None:
    return next(iter(select(db, "home = ? AND kind = ? AND closed IS NULL", home, kind)), None)


def open_incident(settings: Settings, db: Database, alarm: Alarm, now: float) -> bool:
    """Open the incident of this home and kind, or refresh its cause. True if it was not open."""
    cause, fix = printable(alarm.cause, CAUSE_LIMIT), printable(alarm.fix, FIX_LIMIT)
    with transaction(db):
        same = select(db, "home = ? AND kind = ?", alarm.home, alarm.kind)
        last = same[-1] if same else None
        if last and last.closed is None:
            if (last.cause, last.fix) != (cause, fix):
                db.execute("UPDATE incidents SET cause = ?, fix = ? WHERE id = ?", (cause, fix, last.id))
            return False
        came_back_soon = last and last.closed is not None and 0 <= now - last.closed < settings.remind_after
        if last and came_back_soon and last.flaps:
            # Reopen it. Its recovery notice was held back, so to the operator it never ended.
            db.execute(
                "UPDATE incidents SET cause = ?, fix = ?, closed = NULL, settled = 0, flaps = flaps + 1"
                " WHERE id = ?",
                (cause, fix, last.id),
            )
        else:
            if last:  # drop its recovery notice, if unsent: that would now be false
                archive(db, last.id)
            insert(db, alarm._replace(cause=cause, fix=fix), now, flaps=1 if came_back_soon else 0)
        detail = f"detail={sentence(cause)} {fix}".rstrip()
        events.record(settings, db, events.Event("ERROR", alarm.home, "escalate", detail, alarm.home_class))
    return True


def close_incident(settings: Settings, db: Database, home: str, kind: str, now: float) -> bool:
    """Close the incident of this home and kind. True if it was open."""
    if not find_open(db, home, kind):  # the usual case takes no write lock
        return False
    with transaction(db):
        incident = find_open(db, home, kind)
        if not incident:
            return False
        db.execute("UPDATE incidents SET closed = ? WHERE id = ?", (now, incident.id))
        detail = f"detail=ended after {format_duration(incident.lasted(now))}: {incident.cause}"
        action = "unguarded" if incident.left_unguarded else "recovered"
        events.record(settings, db, events.Event("INFO", home, action, detail))
    return True


def snooze(db: Database, incident_id: int, until: float) -> None:
    db.execute("UPDATE incidents SET snoozed_until = ? WHERE id = ?", (until, incident_id))


def insert(db: Database, alarm: Alarm, now: float, *, closed: float | None = None, flaps: int = 0) -> int:
    """Store a new incident and return its id. The oldest closed ones are deleted."""
    row = db.execute(
        "INSERT INTO incidents (home, kind, cause, fix, opened, closed, began, flaps, class, origin)"
        " VALUES (:home, :kind, :cause, :fix, :now, :closed, :now - :lasted, :flaps, :home_class, :origin)",
        alarm._asdict() | {"now": now, "closed": closed, "flaps": flaps},
    )
    old = (
        f"SELECT id FROM incidents WHERE closed IS NOT NULL ORDER BY settled, id DESC LIMIT -1 OFFSET {KEPT}"
    )
    db.execute(f"DELETE FROM deliveries WHERE incident IN ({old})")
    db.execute(f"DELETE FROM incidents WHERE id IN ({old})")
    return row.lastrowid or 0


def archive(db: Database, incident_id: int) -> None:
    """Take a closed incident out of the outbox, and drop its unsent messages."""
    db.execute("UPDATE incidents SET settled = 1 WHERE id = ? AND closed IS NOT NULL", (incident_id,))
    db.execute(
        "UPDATE deliveries SET state = 'dropped' WHERE incident = ? AND state = 'pending'", (incident_id,)
    )


def sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?", "…")) else f"{text}."
