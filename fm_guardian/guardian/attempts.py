"""The record of relaunches, and the one limiter that reads it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from fm_guardian.host.clock import Instant
from fm_guardian.host.text import counted, format_duration
from fm_guardian.settings import Settings
from fm_guardian.store.database import Database

MOST_ATTEMPTS = 3
EXPIRY = 86400  # then even a home that was given up on is tried again

Outcome = Literal["pending", "launched", "confirmed", "failed"]


class Attempt(NamedTuple):
    id: int
    at: Instant
    outcome: Outcome  # `launched`: the command succeeded, and no session has been seen yet
    error: str

    def age(self, now: Instant) -> float:
        return (
            now.awake - self.at.awake if now.boot == self.at.boot else max(now.awake, now.wall - self.at.wall)
        )


class Hold(NamedTuple):
    reason: Literal["starting", "backing-off", "gave-up"]
    detail: str


def hold(history: Sequence[Attempt], settings: Settings, now: Instant) -> Hold | None:
    """Why not to relaunch now, if there is a reason."""
    history = [attempt for attempt in history if attempt.age(now) < EXPIRY]
    if not history:
        return None
    last = history[-1]
    if (
        last.outcome in ("pending", "launched")
        and last.age(now) < settings.grace
        and last.at.boot == now.boot
    ):
        return Hold("starting", f"relaunched {format_duration(last.age(now))} ago")
    result = {"confirmed": "the agent started, then died again", "failed": last.error}.get(
        last.outcome, f"no session took the lock within {format_duration(settings.grace)}"
    )
    if len(history) >= MOST_ATTEMPTS:
        return Hold("gave-up", f"gave up after {counted(len(history), 'attempt')} to relaunch it: {result}")
    wait = settings.relaunch_interval * 2 ** (len(history) - 1) - last.age(now)
    return (
        Hold("backing-off", f"relaunching did not help: {result}; next try in {format_duration(wait)}")
        if wait > 0
        else None
    )


def stable_after(settings: Settings) -> float:
    """How long a session must live before its relaunches are forgotten."""
    return 2 * max(settings.relaunch_interval, settings.grace)


def by_home(db: Database) -> dict[str, list[Attempt]]:
    found: dict[str, list[Attempt]] = {}
    for row in db.execute("SELECT * FROM relaunches ORDER BY id"):
        at = Instant(row["at"], row["awake"], row["boot"])
        found.setdefault(row["home"], []).append(Attempt(row["id"], at, row["outcome"], row["error"]))
    return found


def begin(db: Database, home: str, now: Instant) -> int:
    db.execute("DELETE FROM relaunches WHERE at < ?", (now.wall - 30 * EXPIRY,))
    row = db.execute(
        "INSERT INTO relaunches (home, at, awake, boot, outcome) VALUES (?, ?, ?, ?, 'pending')", (home, *now)
    )
    return row.lastrowid or 0


def settle(db: Database, attempt: int, outcome: Outcome, error: str = "") -> None:
    db.execute("UPDATE relaunches SET outcome = ?, error = ? WHERE id = ?", (outcome, error, attempt))


def clear(db: Database, home: str) -> None:
    db.execute("DELETE FROM relaunches WHERE home = ?", (home,))
