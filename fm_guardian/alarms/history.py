"""What was sent, and whether it reached anybody: for `status`, `report`, `doctor` and `alarm list`."""

from typing import Literal, NamedTuple

from fm_guardian.alarms import incidents, kinds
from fm_guardian.alarms.incidents import Incident
from fm_guardian.store.database import Database

MessageKind = Literal["alarm", "reminder", "recovery"]


class Reach(NamedTuple):
    state: Literal["untested", "reached", "nobody"]
    at: float | None  # the last success; or since when nobody is reached
    detail: str


class Delivery(NamedTuple):
    channel: str  # its label
    message: MessageKind
    # pending: being sent, or waiting for a retry. failed: a retry cannot help. dropped: no longer tried.
    state: Literal["pending", "sent", "failed", "dropped"]
    at: float  # when the last attempt ended
    attempts: int
    error: str


def reach(db: Database) -> Reach:
    row = db.execute("SELECT state, at, detail FROM reach").fetchone()
    return Reach(*row) if row else Reach("untested", None, "no alarm has been sent yet")


def incidents_since(db: Database, start: float) -> list[Incident]:
    """Those that are open, or closed after `start`. Test alarms are left out."""
    return incidents.select(db, "kind != ? AND (closed IS NULL OR closed > ?)", kinds.TEST, start)


def deliveries(db: Database, incident_id: int) -> list[Delivery]:
    rows = db.execute(
        "SELECT channel, message, state, at, attempts, error FROM deliveries WHERE incident = ?"
        " ORDER BY rowid",
        (incident_id,),
    )
    return [Delivery(*row) for row in rows]
