"""The one limiter for relaunches and restores: each attempt, and how often another may follow."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from fm_guardian.host import records
from fm_guardian.host.clock import Instant
from fm_guardian.host.text import counted, format_duration
from fm_guardian.host.waiting import backoff
from fm_guardian.settings import Settings
from fm_guardian.store.database import Database

MOST_ATTEMPTS = 3
EXPIRY = 86400  # seconds for which an attempt counts; after that even a home we gave up on is tried again


class RelaunchOutcome(StrEnum):
    PENDING = "pending"
    LAUNCHED = "launched"  # the command succeeded, and no session has been seen yet
    CONFIRMED = "confirmed"
    FAILED = "failed"
    WITHDRAWN = "withdrawn"  # nothing was started, so it does not count


class HoldReason(StrEnum):
    STARTING = "starting"
    BACKING_OFF = "backing-off"
    GAVE_UP = "gave-up"


class RelaunchAttempt(NamedTuple):
    id: int
    at: Instant
    outcome: RelaunchOutcome
    error: str

    def age(self, now: Instant) -> float:
        return now.since(self.at)


class RelaunchHold(NamedTuple):
    """Why a home is not relaunched now."""

    reason: HoldReason
    detail: str
    until: float | None = None  # when a back-off ends


def hold(history: Sequence[RelaunchAttempt], settings: Settings, now: Instant) -> RelaunchHold | None:
    """Why not to relaunch now, if there is a reason."""
    history = [
        each for each in history if each.age(now) < EXPIRY and each.outcome != RelaunchOutcome.WITHDRAWN
    ]
    # What a reboot ended, or cut short, has not failed.
    history = [each for each in history if each.at.boot == now.boot or each.outcome == RelaunchOutcome.FAILED]
    if not history:
        return None
    last = history[-1]
    if (
        last.outcome in (RelaunchOutcome.PENDING, RelaunchOutcome.LAUNCHED)
        and last.age(now) < settings.grace
        and last.at.boot == now.boot
    ):
        return RelaunchHold(HoldReason.STARTING, f"relaunched {format_duration(last.age(now))} ago")
    if last.outcome == RelaunchOutcome.CONFIRMED:
        result = "the agent started, then died again"
    elif last.outcome == RelaunchOutcome.FAILED:
        result = last.error
    else:
        result = f"no session took the lock within {format_duration(settings.grace)}"
    if len(history) >= MOST_ATTEMPTS:
        return RelaunchHold(
            HoldReason.GAVE_UP, f"gave up after {counted(len(history), 'attempt')} to relaunch it: {result}"
        )
    wait = backoff(settings.relaunch_interval, len(history) - 1)
    if wait <= last.age(now):
        return None
    detail = f"relaunching did not help: {result}; it will be tried again"
    return RelaunchHold(HoldReason.BACKING_OFF, detail, now.wall_of(last.at) + wait)


def stable_after(settings: Settings) -> float:
    """How long a session must live before its relaunches are forgotten."""
    return 2 * max(settings.relaunch_interval, settings.grace)


def by_home(db: Database) -> dict[str, list[RelaunchAttempt]]:
    """Each home's attempts, oldest first."""

    def parse(row: dict[str, Any]) -> tuple[str, RelaunchAttempt]:
        at = {"wall": row["at"], "awake": row["awake"], "boot": row["boot"]}
        return row["home"], records.convert(RelaunchAttempt, row | {"at": at})

    found: dict[str, list[RelaunchAttempt]] = {}
    for home, attempt in db.read_rows("relaunches", parse):
        found.setdefault(home, []).append(attempt)
    return found


def begin(db: Database, home: str, now: Instant) -> int:
    """Record a new attempt, and return its id."""
    db.execute("DELETE FROM relaunches WHERE at < ?", (now.wall - 30 * EXPIRY,))
    row = db.execute(
        "INSERT INTO relaunches (home, at, awake, boot, outcome) VALUES (?, ?, ?, ?, ?)",
        (home, now.wall, now.awake, now.boot, RelaunchOutcome.PENDING),
    )
    return row.lastrowid or 0


def redate(db: Database, attempt: int, now: Instant) -> None:
    """For an attempt that has only waited so far."""
    db.execute("UPDATE relaunches SET at = ?, awake = ? WHERE id = ?", (now.wall, now.awake, attempt))


def record_outcome(db: Database, attempt: int, outcome: RelaunchOutcome, error: str = "") -> None:
    db.execute("UPDATE relaunches SET outcome = ?, error = ? WHERE id = ?", (outcome, error, attempt))


def clear(db: Database, home: str) -> None:
    db.execute("DELETE FROM relaunches WHERE home = ?", (home,))
