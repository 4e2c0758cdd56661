"""Homes that the operator asked us to leave alone."""

from typing import NamedTuple

from fm_guardian.host import records
from fm_guardian.store.database import Database


class Pause(NamedTuple):
    since: float
    until: float | None  # None: until `resume`
    reason: str


def active(db: Database, now: float) -> dict[str, Pause]:
    """The pauses that have not run out, by home."""
    found = db.read_rows(
        "pauses", lambda row: (row["home"], records.convert(Pause, row)), "until IS NULL OR until > ?", now
    )
    return dict(found)


def put(db: Database, home: str, pause: Pause) -> None:
    db.execute(
        "INSERT OR REPLACE INTO pauses (home, since, until, reason) VALUES (?, ?, ?, ?)",
        (home, pause.since, pause.until, pause.reason),
    )


def drop(db: Database, home: str) -> None:
    db.execute("DELETE FROM pauses WHERE home = ?", (home,))
