"""Homes that the operator asked us to leave alone."""

from typing import NamedTuple

from fm_guardian.store.database import Database


class Pause(NamedTuple):
    since: float
    until: float | None  # None: until `resume`
    reason: str


def active(db: Database, now: float) -> dict[str, Pause]:
    rows = db.execute(
        "SELECT home, since, until, reason FROM pauses WHERE until IS NULL OR until > ?", (now,)
    )
    return {home: Pause(*rest) for home, *rest in rows}


def put(db: Database, home: str, pause: Pause) -> None:
    db.execute("INSERT OR REPLACE INTO pauses VALUES (?, ?, ?, ?)", (home, *pause))


def drop(db: Database, home: str) -> None:
    db.execute("DELETE FROM pauses WHERE home = ?", (home,))
