"""What the monitor knows of each agent, and each agent's states over time.

Rows hold plain values, so that a pass can read them without importing what judges agents.
"""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.host import records
from fm_guardian.store.database import Database
from fm_guardian.store.timeline import KEEP_ROWS, KEEP_SECONDS


class AgentRole(StrEnum):
    """What an agent is to its home."""

    NONE = ""
    SESSION = "session"
    WORKER = "worker"
    WITHOUT_LOCK = "without-lock"  # it runs in the folder of a home that has no session


class AgentRow(NamedTuple):
    """The field names are the stored keys. Nothing that the agent wrote is stored."""

    fingerprint: str
    name: str
    harness: str
    pid: int
    state: str
    since: float
    cause: str = ""
    until: float | None = None
    ended: bool = False
    evidence: str = ""
    words: str = ""  # the state, for a person
    problem: str = ""  # what could not be read
    pane: str = ""
    socket: str = ""
    target: str = ""
    attach: str = ""  # the command that shows its pane
    cwd: str = ""
    conversation: str = ""
    home: str = ""
    role: AgentRole = AgentRole.NONE
    locked_at: float = 0  # for a session: the mtime of the lock that it holds
    details: str = ""  # the monitor's whole record, as JSON
    turn_cut: bool = False  # it ended in the middle of a turn
    quit_by_person: bool = False  # it was quit while somebody was typing in tmux


class AgentSpell(NamedTuple):
    """A time in which an agent had one state."""

    fingerprint: str
    name: str
    harness: str
    home: str
    state: str
    cause: str
    first: float
    last: float | None  # None while it lasts


def current(db: Database) -> list[AgentRow]:
    """The agents that run, and those whose end still matters, by name."""
    found = db.read_rows("agents", lambda row: records.decode(AgentRow, row["body"]), "NOT forgotten")
    return sorted(found, key=lambda row: row.name)


def put(db: Database, row: AgentRow) -> None:
    """Store the row, and begin a spell if its state is new."""
    db.execute(
        "INSERT INTO agents (fingerprint, body) VALUES (?, ?) ON CONFLICT DO UPDATE SET body = excluded.body",
        (row.fingerprint, records.encode(row)),
    )
    values = row._asdict()
    lasting = "fingerprint = :fingerprint AND last IS NULL"
    same = f"{lasting} AND state = :state AND cause = :cause"
    if db.execute(f"UPDATE agent_spells SET name = :name, home = :home WHERE {same}", values).rowcount:
        return
    # A stop can be dated before the spell that it ends, which was dated by when we looked.
    ended = db.execute(
        f"UPDATE agent_spells SET last = max(first, :since) WHERE {lasting} RETURNING last", values
    ).fetchall()
    # A restored agent's state is dated by its transcript, and so before the end of the one that it replaces.
    namesake = (
        "SELECT max(first) FROM agent_spells WHERE last IS NULL AND name = :name AND harness = :harness"
    )
    first = ended[0]["last"] if ended else max(row.since, db.execute(namesake, values).fetchone()[0] or 0)
    added = db.execute(
        "INSERT INTO agent_spells (fingerprint, name, harness, home, state, cause, first)"
        " VALUES (:fingerprint, :name, :harness, :home, :state, :cause, :first)",
        values | {"first": first},
    )
    db.execute(
        "DELETE FROM agent_spells WHERE last < ? OR (id <= ? AND last IS NOT NULL)",
        (row.since - KEEP_SECONDS, (added.lastrowid or 0) - KEEP_ROWS),
    )


def drop(db: Database, fingerprints: Iterable[str], now: float) -> None:
    for fingerprint in fingerprints:
        db.execute("DELETE FROM agents WHERE fingerprint = ?", (fingerprint,))
        _end_spell(db, fingerprint, now)


def mark_forgotten(db: Database, fingerprint: str, now: float) -> None:
    """The row stays until the monitor has seen the mark, or the monitor would store the agent again."""
    db.execute("UPDATE agents SET forgotten = 1 WHERE fingerprint = ?", (fingerprint,))
    _end_spell(db, fingerprint, now)


def marks(db: Database) -> dict[str, bool]:
    """Whether each stored agent was forgotten, by fingerprint."""
    return {key: bool(mark) for key, mark in db.execute("SELECT fingerprint, forgotten FROM agents")}


def spells_since(db: Database, start: float) -> list[AgentSpell]:
    return db.read_rows(
        "agent_spells", lambda row: records.convert(AgentSpell, row), "last IS NULL OR last >= ?", start
    )


def _end_spell(db: Database, fingerprint: str, now: float) -> None:
    db.execute(
        "UPDATE agent_spells SET last = max(first, ?) WHERE fingerprint = ? AND last IS NULL",
        (now, fingerprint),
    )
