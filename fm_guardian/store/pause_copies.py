"""Copies of the pauses, so that they hold while the store cannot be read, and after it is lost.

One is beside the store. The other is beside the config, where it outlives the whole state folder.
"""

import contextlib
import json
import os
import sqlite3
from collections.abc import Mapping
from typing import NamedTuple

from fm_guardian.host import clock, files, records
from fm_guardian.host.text import printable
from fm_guardian.settings import config_path

STORE_LOST = "guardian-store-lost"  # a kind of incident
EVERYTHING = "*"  # the key of `pause --all`; a home's key is its path


class Pause(NamedTuple):
    since: float
    until: float | None  # None: until `resume`
    reason: str


def write(folder: str, pauses: Mapping[str, Pause]) -> None:
    """Bring the copies of that folder's store up to date. If the disk refuses, the next pass tries again."""
    text = json.dumps({key: pause._asdict() for key, pause in pauses.items()})
    for path in _paths(folder):
        with contextlib.suppress(OSError):
            if not pauses:
                files.remove(path)
            elif text != files.read_text(path):
                os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
                files.write(path, text)


def read(folder: str, now: float) -> dict[str, Pause] | None:
    """The pauses that have not run out, from the first copy that exists. None if it is damaged."""
    path = next(filter(os.path.exists, _paths(folder)), None)
    try:
        stored = records.parse_object(files.read_text(path)) if path else {}
        found = {key: records.convert(Pause, fields) for key, fields in stored.items()}
    except (OSError, records.DamagedRecordError):
        return None
    return {key: pause for key, pause in found.items() if pause.until is None or pause.until > now}


def put_back(db: sqlite3.Connection, folder: str) -> None:
    """Give a new store the pauses of the one that was there before, and the notice that says so.

    It is part of making the store, so that no process ever sees it without them.
    """
    now = clock.now()
    kept = read(folder, now.wall)
    if kept == {}:
        return
    outcome = "its pauses are lost. Pause again what was paused"
    if kept:
        db.executemany(
            "INSERT INTO pauses (home, since, until, reason) VALUES (?, ?, ?, ?)",
            [(key, *pause) for key, pause in kept.items()],
        )
        names = ", ".join("everything" if key == EVERYTHING else key for key in kept)
        outcome = f"its history is lost. These pauses were kept, and still hold: {names}"
    db.execute(
        "INSERT INTO incidents (home, kind, cause, fix, opened, closed, began, flaps, class, outcome,"
        " opened_awake, opened_boot, closed_awake, closed_boot)"
        " VALUES ('', :kind, :cause, '', :wall, :wall, :wall, 0, '-', 'recovered',"
        " :awake, :boot, :awake, :boot)",
        {
            "kind": STORE_LOST,
            "cause": printable(f"the store was deleted or damaged; {outcome}", 1000),
            **now._asdict(),
        },
    )


def remove_beside_config() -> None:
    import glob

    for path in glob.glob(f"{glob.escape(config_path())}.pauses-*.json"):
        files.remove(path)


def _paths(folder: str) -> tuple[str, str]:
    return f"{folder}/guardian.sqlite3.pauses", f"{config_path()}.pauses-{files.short_hash(folder)}.json"
