"""What state each home was in, pass after pass."""

from collections.abc import Mapping
from typing import NamedTuple

from fm_guardian.store.database import Database

KEEP_SECONDS = 35 * 86400
KEEP_ROWS = 50_000


class Stretch(NamedTuple):
    home: str
    state: str
    first: float
    last: float


def extend(db: Database, states: Mapping[str, str], now: float, longest_gap: float) -> None:
    """Note this pass. Across a longer gap nothing is claimed."""
    recent = db.execute(
        "SELECT home, id, state FROM stretches WHERE last BETWEEN ? AND ? ORDER BY +id",
        (now - longest_gap, now),
    )
    running = {home: (row_id, state) for home, row_id, state in recent if home in states}
    db.executemany("UPDATE stretches SET last = ? WHERE id = ?", [(now, row[0]) for row in running.values()])
    begun = [
        (home, state, now, now) for home, state in states.items() if running.get(home, (0, ""))[1] != state
    ]
    if begun:
        db.executemany("INSERT INTO stretches (home, state, first, last) VALUES (?, ?, ?, ?)", begun)
        db.execute(
            "DELETE FROM stretches WHERE last < ?"
            " OR (id <= (SELECT max(id) FROM stretches) - ? AND last < ?)",
            (now - KEEP_SECONDS, KEEP_ROWS, now),
        )


def since(db: Database, start: float) -> list[Stretch]:
    rows = db.execute("SELECT home, state, first, last FROM stretches WHERE last >= ? ORDER BY id", (start,))
    return [Stretch(*row) for row in rows]
