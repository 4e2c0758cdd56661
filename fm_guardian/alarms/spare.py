"""The spare outbox, under $XDG_RUNTIME_DIR, for when the store cannot be used. It is a store of its own."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Sequence

from fm_guardian.alarms import incidents
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.alarms.sender_unit import runtime_file
from fm_guardian.host import files
from fm_guardian.settings import Settings
from fm_guardian.store.database import FILE_NAME, Database, StoreError, open_store, transaction


def _spare(settings: Settings) -> Settings:
    return settings._replace(state_dir=runtime_file(f"outbox-{files.short_hash(settings.state_dir)}"))


def in_use(settings: Settings) -> bool:
    return os.path.exists(f"{_spare(settings).state_dir}/{FILE_NAME}")


def send(settings: Settings, alarms: Sequence[Alarm]) -> None:
    """Only these: nobody can close the others while the store is away, so they may be over."""
    from fm_guardian.alarms import sender

    def record(db: Database) -> list[int]:
        for alarm in alarms:
            incidents.open_incident(settings, db, alarm, time.time())
        wanted = {(alarm.home, alarm.kind) for alarm in alarms}
        return [found.id for found in incidents.open_incidents(db) if (found.home, found.kind) in wanted]

    try:
        with open_store(_spare(settings)) as db, contextlib.suppress(TimeoutError):
            sender.send(_spare(settings), db, only=record(db))
    except (StoreError, OSError):
        # Nowhere to remember anything. Too many alarms are better than none.
        with open_store(settings._replace(state_dir=os.devnull), write=False) as db:
            sender.drain(settings, db, only=record(db))


def close(settings: Settings, home: str, kind: str) -> None:
    from fm_guardian.alarms import sender

    with open_store(_spare(settings)) as db:
        if incident := incidents.find_open(db, home, kind):
            incidents.close_incident(settings, db, home, kind, time.time())
            sender.send(_spare(settings), db, only=[incident.id])


def hand_back(settings: Settings, db: Database) -> None:
    """Move its incidents into a store that works again, so that none is sent twice or left without an end."""
    folder = _spare(settings).state_dir
    with contextlib.suppress(OSError), files.exclusive(f"{folder}/sender.lock", wait=0):
        try:
            with open_store(_spare(settings), write=False) as source:
                found = [
                    (
                        incident,
                        source.execute(
                            "SELECT * FROM deliveries WHERE incident = ?", (incident.id,)
                        ).fetchall(),
                    )
                    for incident in incidents.select(source, "NOT settled")
                ]
                reach = source.execute("SELECT * FROM reach").fetchall()
        except StoreError:
            found, reach = [], []
        with transaction(db):
            for incident, rows in found:
                _merge(db, incident, rows)
            db.executemany("INSERT OR REPLACE INTO reach VALUES (?, ?, ?, ?)", reach)
        files.remove(f"{folder}/{FILE_NAME}")


def _merge(db: Database, incident: incidents.Incident, rows: list[sqlite3.Row]) -> None:
    # The store may have opened the same trouble before it failed, and even closed it since.
    same = incidents.select(db, "home = ? AND kind = ? AND NOT settled", incident.home, incident.kind)
    target = same[-1].id if same else incidents.insert(db, incident)
    for _, key, number, *rest in rows:
        db.execute(
            "INSERT INTO deliveries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE"
            " SET state = 'sent', at = excluded.at, error = '' WHERE excluded.state = 'sent'",
            (target, key, number, *rest),
        )
