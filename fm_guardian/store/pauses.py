"""Homes and agents that the operator asked us to leave alone. `pause_copies` keeps them outside the store."""

from collections.abc import Iterable, Mapping

from fm_guardian.host import records
from fm_guardian.settings import Settings
from fm_guardian.store import pause_copies
from fm_guardian.store.database import Database
from fm_guardian.store.pause_copies import EVERYTHING as EVERYTHING
from fm_guardian.store.pause_copies import Pause as Pause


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


def renamed(paused: Mapping[str, Pause], names: Iterable[tuple[str, str]]) -> dict[str, Pause]:
    """The pauses, once each agent's has followed it from its old name to its new one."""
    found = dict(paused)
    for old, new in names:
        if pause := found.pop(agent_key(old), None):
            found[agent_key(new)] = pause
    return found


def rename(db: Database, old: str, new: str) -> None:
    if db.execute(
        "UPDATE OR REPLACE pauses SET home = ? WHERE home = ?", (agent_key(new), agent_key(old))
    ).rowcount:
        save_copy(db)


def save_copy(db: Database) -> None:
    if db.folder:
        pause_copies.write(db.folder, active(db, now=0))


def from_copy(settings: Settings, now: float) -> dict[str, Pause]:
    """The pauses that have not run out, without opening the store. Empty if the copy is damaged."""
    return pause_copies.read(settings.state_dir, now) or {}
