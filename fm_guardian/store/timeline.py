"""What state each home was in, pass after pass."""

from collections.abc import Mapping
from typing import NamedTuple

from fm_guardian.store.database import Database

KEEP_SECONDS = 35 * 86400
KEEP_ROWS = 50_000
EVERY_PASS = ""  # in place of a home: its stretches say when passes ran, even with no home to guard
_VALID_ROW = "typeof(home) = 'text' AND typeof(first) = 'real' AND typeof(last) = 'real'"


class Stretch(NamedTuple):
    """A run of passes that all gave a home the same state. `first` and `last` are their times."""

    home: str
    state: str
    first: float
    last: float


def extend(db: Database, states: Mapping[str, str], now: float, longest_gap: float) -> None:
    """Record each home's state at this pass. After a longer gap a new stretch begins: nobody was looking."""
    recent = db.execute(
        "SELECT home, id, state FROM stretches WHERE last BETWEEN ? AND ? ORDER BY +id",
        (now - longest_gap, now),
    )
    latest = {row["home"]: row for row in recent if row["home"] in states}
    db.executemany(
        "UPDATE stretches SET last = ? WHERE id = ?", [(now, row["id"]) for row in latest.values()]
    )
    begun = [
        (home, state, now, now)
        for home, state in states.items()
        if home not in latest or latest[home]["state"] != state
    ]
    if begun:
        db.executemany("INSERT INTO stretches (home, state, first, last) VALUES (?, ?, ?, ?)", begun)
        db.execute(
            "DELETE FROM stretches WHERE last < ?"
            " OR (id <= (SELECT max(id) FROM stretches) - ? AND last < ?)",
            (now - KEEP_SECONDS, KEEP_ROWS, now),
        )


def count_damaged(db: Database) -> int:
    """How many rows `since` leaves out."""
    return int(db.execute(f"SELECT count(*) FROM stretches WHERE NOT ({_VALID_ROW})").fetchone()[0])


def since(db: Database, start: float) -> list[Stretch]:
    """The stretches that reach past `start`. Damaged rows are left out, so their time reads as unknown."""
    rows = db.execute(
        f"SELECT home, state, first, last FROM stretches WHERE last >= ? AND {_VALID_ROW} ORDER BY id",
        (start,),
    )
    return [Stretch(home, state, first, last) for home, state, first, last in rows]


def beginnings(db: Database) -> dict[str, float]:
    """The time of each home's earliest stretch."""
    rows = db.execute("SELECT home, min(first) FROM stretches WHERE typeof(first) = 'real' GROUP BY home")
    return {home: first for home, first in rows if isinstance(home, str)}
