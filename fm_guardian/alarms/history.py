"""What was sent, and whether it reached anybody: for `status`, `report`, `doctor` and `alarm list`."""

from enum import StrEnum
from typing import NamedTuple

from fm_guardian.alarms import incidents, kinds
from fm_guardian.alarms.incidents import Incident
from fm_guardian.host import records
from fm_guardian.host.clock import Instant
from fm_guardian.store.database import Database


class MessageKind(StrEnum):
    ALARM = "alarm"
    REMINDER = "reminder"
    RECOVERY = "recovery"


class DeliveryState(StrEnum):
    PENDING = "pending"  # being sent, or waiting for a retry
    SENT = "sent"
    FAILED = "failed"  # a quick retry cannot help
    DROPPED = "dropped"  # no longer tried


class ReachState(StrEnum):
    UNTESTED = "untested"
    REACHED = "reached"
    NOBODY = "nobody"


class Reach(NamedTuple):
    """Whether the last message reached anybody."""

    state: ReachState
    at: float | None  # the last success; or since when nobody is reached
    detail: str


class ChannelDelivery(NamedTuple):
    """One message about one incident, to one channel."""

    channel: str  # its label
    message: MessageKind
    state: DeliveryState
    at: float  # when the last attempt ended
    attempts: int
    error: str
    awake: float = 0
    boot: str = ""

    @property
    def instant(self) -> Instant:
        return Instant(self.at, self.awake, self.boot)


def reach(db: Database) -> Reach:
    found = db.read_rows("reach", lambda row: records.convert(Reach, row))
    return found[0] if found else Reach(ReachState.UNTESTED, None, "no alarm has been sent yet")


def last_sent(db: Database, channel_key: str) -> float:
    """When a message last arrived on that channel; 0 if none is on record."""
    query = "SELECT max(at) FROM deliveries WHERE key = ? AND state = ? AND typeof(at) = 'real'"
    return float(db.execute(query, (channel_key, DeliveryState.SENT)).fetchone()[0] or 0)


def incidents_since(db: Database, start: float) -> list[Incident]:
    """Those that are open, or closed after `start`. Test alarms and summaries are left out."""
    condition = "kind NOT IN (?, ?) AND (closed IS NULL OR closed > ?)"
    return incidents.select(db, condition, kinds.TEST, kinds.SUMMARY, start)


def deliveries(db: Database, incident_id: int) -> list[ChannelDelivery]:
    """A reminder that was never tried is left out: it only waited for the quiet hours to end."""
    condition = "incident = ? AND (attempts OR message != 'reminder')"
    return db.read_rows(
        "deliveries", lambda row: records.convert(ChannelDelivery, row), condition, incident_id
    )
