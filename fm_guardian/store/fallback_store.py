"""The store to use while the real one is full, unwritable or too new.

It is a database of the same schema under $XDG_RUNTIME_DIR. It holds the pass's memory and the outbox, so that
timers keep running and no alarm is repeated. Both are taken back once the real store works.
"""

import contextlib
import os
import sqlite3
from collections.abc import Callable
from typing import TypeVar

from fm_guardian.errors import GuardianError
from fm_guardian.host import files, units
from fm_guardian.settings import Settings
from fm_guardian.store.database import (
    FILE_NAME,
    SENDER_LOCK,
    Database,
    StoreError,
    open_in_memory,
    open_store,
    transaction,
)

# Where both stores have a message, it counts as sent if either sent it.
_KEEP_SENT = (
    "ON CONFLICT DO UPDATE SET state = 'sent', at = excluded.at, awake = excluded.awake,"
    " boot = excluded.boot, error = '' WHERE excluded.state = 'sent'"
)

T = TypeVar("T")


def run(settings: Settings, work: Callable[[Database], T]) -> T:
    """Do the work in the fallback store. If that fails too, do it in memory, where nothing is remembered."""
    try:
        with open_fallback(settings) as db:
            return work(db)
    except (GuardianError, OSError):
        with open_in_memory() as db:
            return work(db)


def open_fallback(settings: Settings) -> contextlib.AbstractContextManager[Database]:
    return open_store(_settings_for(settings))


def is_in_use(settings: Settings) -> bool:
    return os.path.exists(path(settings))


def path(settings: Settings) -> str:
    return _path(_settings_for(settings))


def take_back_memory(settings: Settings, db: Database) -> None:
    """Move what passes remembered in the fallback store into `db`. The caller holds the pass's lock."""
    if fallback := _existing(settings, other_than=db):
        rows = []
        with contextlib.suppress(StoreError), open_store(fallback, write=False) as source:
            rows = source.execute("SELECT * FROM memory").fetchall()
        if rows:
            with transaction(db):
                db.executemany("INSERT OR REPLACE INTO memory VALUES (?, ?)", rows)
            _empty(fallback, "memory")


def take_back_outbox(settings: Settings, db: Database) -> None:
    """Move the fallback store's incidents into `db`, so that none is sent twice or left without an end.

    While a sender is at work there, they are left for the next call.
    """
    if fallback := _existing(settings, other_than=db):
        with contextlib.suppress(OSError), files.exclusive(f"{fallback.state_dir}/{SENDER_LOCK}", wait=0):
            _move_outbox(fallback, db)


def _move_outbox(fallback: Settings, db: Database) -> None:
    incidents, deliveries, reach, memories = [], [], [], []
    with contextlib.suppress(StoreError), open_store(fallback, write=False) as source:
        incidents, deliveries, reach, memories = (
            source.execute(f"SELECT * FROM {rows} ORDER BY rowid").fetchall()
            for rows in ("incidents WHERE NOT settled", "deliveries", "reach", "memory")
        )
    with transaction(db):
        new_ids = {each["id"]: _merge_incident(db, each) for each in incidents if not _is_outdated(db, each)}
        for delivery in deliveries:
            if delivery["incident"] in new_ids:
                db.insert(
                    "deliveries", dict(delivery) | {"incident": new_ids[delivery["incident"]]}, _KEEP_SENT
                )
        db.executemany("INSERT OR REPLACE INTO reach VALUES (?, ?, ?, ?)", reach)
    if memories:  # only a pass may take those
        _empty(fallback, "incidents", "deliveries", "reach")
    else:
        files.remove(_path(fallback))


def _is_outdated(db: Database, incident: sqlite3.Row) -> bool:
    """Whether `db` has since opened that stop with another cause, which is yet to be told."""
    later = "SELECT 1 FROM incidents WHERE stop_key = :stop_key AND opened > :opened AND agent != :agent"
    return bool(incident["stop_key"] and db.execute(later, dict(incident)).fetchone())


def _merge_incident(db: Database, incident: sqlite3.Row) -> int:
    """Its id in `db`, which may have opened the same incident before it failed, and even closed it since."""
    row = dict(incident)
    about = "stop_key = :stop_key" if row["stop_key"] else "home = :home AND kind = :kind"
    (same,) = db.execute(f"SELECT max(id) FROM incidents WHERE {about} AND NOT settled", row).fetchone()
    if not same:
        return db.insert("incidents", row | {"id": None})
    # The cause that was sent from the fallback is the later one, and must not count as new again.
    words = "agent = :agent, cause = :cause, fix = :fix, headline = :headline"
    db.execute(f"UPDATE incidents SET {words} WHERE id = :id AND closed IS NULL", row | {"id": same})
    return int(same)


def _empty(fallback: Settings, *tables: str) -> None:
    """Delete rows that were taken back. Taken a second time, they would replace newer ones."""
    try:
        with open_store(fallback) as source, transaction(source):
            for table in tables:
                source.execute(f"DELETE FROM {table}")
    except StoreError:  # the runtime folder is full
        files.remove(_path(fallback))


def _existing(settings: Settings, other_than: Database) -> Settings | None:
    """The fallback store, if there is one. None too if `other_than` is in memory, and would lose its rows."""
    fallback = _settings_for(settings)
    return fallback if other_than.folder not in ("", fallback.state_dir) and is_in_use(settings) else None


def _settings_for(settings: Settings) -> Settings:
    folder = f"{units.runtime_dir()}/fm-guardian/outbox-{files.short_hash(settings.state_dir)}"
    return settings._replace(state_dir=folder)


def _path(fallback: Settings) -> str:
    return f"{fallback.state_dir}/{FILE_NAME}"
