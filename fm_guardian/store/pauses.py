"""Homes and agents that the operator asked us to leave alone.

A copy is kept in a file beside the store, so that they hold while the store is locked or too new.
"""

import contextlib
import json
from collections.abc import Mapping
from typing import NamedTuple

from fm_guardian.host import files, records
from fm_guardian.settings import Settings
from fm_guardian.store.database import FILE_NAME, Database

_COPY = f"{FILE_NAME}.pauses"

EVERYTHING = "*"  # the key of `pause --all`; a home's key is its path


class Pause(NamedTuple):
    since: float
    until: float | None  # None: until `resume`
    reason: str


def active(db: Database, now: float) -> dict[str, Pause]:
    """The pauses that have not run out, by key."""
    found = db.read_rows(
        "pauses", lambda row: (row["home"], records.convert(Pause, row)), "until IS NULL OR until > ?", now
    )
    return dict(found)


def agent_key(name: str) -> str:
    return f"agent {name}"


def covering(paused: Mapping[str, Pause], home: str, agent: str = "") -> Pause | None:
    """The pause that holds for a home, or for an agent of that home. None does for the guardian itself."""
    if not (home or agent):
        return None
    return paused.get(agent_key(agent)) or paused.get(home) or paused.get(EVERYTHING)


def put(db: Database, home: str, pause: Pause) -> None:
    db.execute(
        "INSERT OR REPLACE INTO pauses (home, since, until, reason) VALUES (?, ?, ?, ?)",
        (home, pause.since, pause.until, pause.reason),
    )
    save_copy(db)


def drop(db: Database, home: str) -> None:
    db.execute("DELETE FROM pauses WHERE home = ?", (home,))
    save_copy(db)


def save_copy(db: Database) -> None:
    """Bring the copy up to date. If the disk refuses, the next pass tries again."""
    if not db.folder:
        return
    stored = {home: pause._asdict() for home, pause in active(db, now=0).items()}
    path = f"{db.folder}/{_COPY}"
    with contextlib.suppress(OSError):
        if not stored:
            files.remove(path)
        elif (text := json.dumps(stored)) != files.read_text(path):
            files.write(path, text)


def from_copy(settings: Settings, now: float) -> dict[str, Pause]:
    """The pauses that have not run out, without opening the store. None if the copy is damaged."""
    try:
        stored = records.parse_object(files.read_text(f"{settings.state_dir}/{_COPY}"))
        found = {home: records.convert(Pause, fields) for home, fields in stored.items()}
    except (OSError, records.DamagedRecordError):
        return {}
    return {home: pause for home, pause in found.items() if pause.until is None or pause.until > now}
