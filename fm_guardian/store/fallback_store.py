"""The store to use while the real one is full, unwritable or too new.

It is a database of the same schema under $XDG_RUNTIME_DIR. It holds the pass's memory and the outbox, so that
timers keep running and no alarm is repeated. Both are taken back once the real store works.
"""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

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

_FOLDER = "outbox"
_OLD_FOLDER = "memory"  # an earlier release kept the pass's memory apart, here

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
    return open_store(_settings_for(settings, _FOLDER))


def is_in_use(settings: Settings) -> bool:
    return os.path.exists(_path(_settings_for(settings, _FOLDER)))


def take_back_memory(settings: Settings, db: Database) -> None:
    """Move what passes remembered in the fallback store into `db`. The caller holds the pass's lock."""
    for fallback in _existing(settings, other_than=db):
        rows = []
        with contextlib.suppress(StoreError), open_store(fallback, write=False) as source:
            rows = source.execute("SELECT * FROM memory").fetchall()
        if rows:
            with transaction(db):
                for row in rows:
                    _insert(db, "INSERT OR REPLACE INTO memory", dict(row))
            _empty(fallback, "memory")


def take_back_outbox(settings: Settings, db: Database) -> None:
    """Move the fallback store's incidents into `db`, so that none is sent twice or left without an end.

    While a sender is at work there, they are left for the next call.
    """
    for fallback in _existing(settings, other_than=db):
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
        new_ids = {incident["id"]: _merge_incident(db, incident) for incident in incidents}
        for delivery in deliveries:
            if delivery["incident"] in new_ids:
                _merge_delivery(db, dict(delivery) | {"incident": new_ids[delivery["incident"]]})
        for row in reach:
            _insert(db, "INSERT OR REPLACE INTO reach", dict(row))
    if memories:  # only a pass may take those
        _empty(fallback, "incidents", "deliveries", "reach")
    else:
        files.remove(_path(fallback))


def _merge_incident(db: Database, incident: sqlite3.Row) -> int:
    """Its id in `db`, which may have opened the same incident before it failed, and even closed it since."""
    same = db.execute(
        "SELECT max(id) AS id FROM incidents WHERE home = ? AND kind = ? AND NOT settled",
        (incident["home"], incident["kind"]),
    ).fetchone()
    return same["id"] or _insert(db, "INSERT INTO incidents", dict(incident) | {"id": None})


def _merge_delivery(db: Database, delivery: dict[str, Any]) -> None:
    """Where both stores have the message, it counts as sent if either sent it."""
    on_conflict = "SET state = 'sent', at = excluded.at, error = '' WHERE excluded.state = 'sent'"
    _insert(db, "INSERT INTO deliveries", delivery, f"ON CONFLICT DO UPDATE {on_conflict}")


def _insert(db: Database, head: str, row: dict[str, Any], tail: str = "") -> int:
    values = ", ".join(f":{column}" for column in row)
    return db.execute(f"{head} ({', '.join(row)}) VALUES ({values}) {tail}", row).lastrowid or 0


def _empty(fallback: Settings, *tables: str) -> None:
    """Delete rows that were taken back. Taken a second time, they would replace newer ones."""
    try:
        with open_store(fallback) as source, transaction(source):
            for table in tables:
                source.execute(f"DELETE FROM {table}")
    except StoreError:  # the runtime folder is full
        files.remove(_path(fallback))


def _existing(settings: Settings, other_than: Database) -> Iterator[Settings]:
    """The fallback stores that exist, oldest first. None if `other_than` is in memory and would lose them."""
    for name in (_OLD_FOLDER, _FOLDER):
        fallback = _settings_for(settings, name)
        if other_than.folder not in ("", fallback.state_dir) and os.path.exists(_path(fallback)):
            yield fallback


def _settings_for(settings: Settings, name: str) -> Settings:
    folder = f"{units.runtime_dir()}/fm-guardian/{name}-{files.short_hash(settings.state_dir)}"
    return settings._replace(state_dir=folder)


def _path(fallback: Settings) -> str:
    return f"{fallback.state_dir}/{FILE_NAME}"
