"""What happened: one line in the log, one journal entry and one row of history for each real event."""

import contextlib
import os
import sqlite3
import sys
import time
from typing import Literal, NamedTuple

from fm_guardian.host import clock, files, notify
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings
from fm_guardian.store.database import Database

LOG_LIMIT = 5 << 20  # bytes; a larger log is renamed to `.1`
HISTORY_ROWS = 20_000
_DETAIL_LIMIT = 600
_VALID_ROW = "typeof(at) = 'real' AND at BETWEEN 0 AND 1e11" + "".join(  # a later time cannot be shown
    f" AND typeof({column}) = 'text'" for column in ("level", "home", "action", "detail", "class", "agent")
)
# Syslog priorities. INFO is sent as a notice, because the pass's unit drops anything lower.
_PRIORITY = {"INFO": "5", "WARN": "4", "ERROR": "3"}

Level = Literal["INFO", "WARN", "ERROR"]


class Event(NamedTuple):
    level: Level
    home: str  # empty for the guardian itself
    action: str
    detail: str
    home_class: str = "-"
    agent: str = ""  # the name of the agent that it is about; `report` finds an agent's events by it
    words: str | None = None  # what `report` shows, if `detail` has codes or repeats the agent's name

    @property
    def shown(self) -> str:
        return self.detail if self.words is None else self.words


class LoggedEvent(NamedTuple):
    at: float
    event: Event


def record(settings: Settings, db: Database | None, event: Event) -> None:
    """Write the event everywhere. Never raises: a full disk must not stop the repair that it reports."""
    at = time.time()
    home, detail = printable(event.home), printable(event.detail, _DETAIL_LIMIT)
    line = f"{event.level}\thome={home or '-'}\tclass={event.home_class}\taction={event.action}\t{detail}"
    notify.journal(
        MESSAGE=f"{event.action} {home}: {detail}" if home else f"{event.action}: {detail}",
        PRIORITY=_PRIORITY[event.level],
        SYSLOG_IDENTIFIER="fm-guardian",
        FM_HOME=home,
        FM_CLASS=event.home_class,
        FM_ACTION=event.action,
    )
    try:
        _append(settings.log, f"{clock.stamp(at)}\t{line}\n")
    except OSError:
        with contextlib.suppress(OSError):
            print(line, file=sys.stderr)
    if db is not None:
        with contextlib.suppress(sqlite3.OperationalError):
            words = event.words and printable(event.words, _DETAIL_LIMIT)
            row = event._replace(
                home=home, detail=detail, agent=printable(event.agent), words=words
            )._asdict()
            row |= {"at": at, "class": row.pop("home_class")}
            db.execute("DELETE FROM events WHERE id <= ?", (db.insert("events", row) - HISTORY_ROWS,))


def count_damaged(db: Database) -> int:
    """How many rows `since` leaves out."""
    return int(db.execute(f"SELECT count(*) FROM events WHERE NOT ({_VALID_ROW})").fetchone()[0])


def since(db: Database, start: float) -> list[LoggedEvent]:
    """The history from `start` on. SQLite leaves out damaged rows, since there may be thousands to check."""
    rows = db.execute(
        f"SELECT at, level, home, action, detail, class, agent, CAST(words AS TEXT) FROM events"
        f" WHERE at >= ? AND {_VALID_ROW} ORDER BY id",
        (start,),
    )
    return [LoggedEvent(at, Event(*fields)) for at, *fields in rows]


def _append(path: str, line: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.isfile(path) and os.path.getsize(path) > LOG_LIMIT:
        os.replace(path, f"{path}.1")
    files.append(path, line, sync=False)
