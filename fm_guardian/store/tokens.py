"""Each agent's tokens over time, and how far each conversation has been counted."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fm_guardian.host import records
from fm_guardian.store.database import Database, transaction
from fm_guardian.store.timeline import KEEP_SECONDS

MINUTE, _HOUR = 60, 3600
_BY_MINUTE_FOR = 2 * 86400  # seconds; older counts are merged into hours
_SUMS = "sum(input), sum(output), sum(cache_read), sum(cache_write)"
_ADDING = (
    "ON CONFLICT DO UPDATE SET input = input + excluded.input, output = output + excluded.output,"
    " cache_read = cache_read + excluded.cache_read, cache_write = cache_write + excluded.cache_write"
)


class Tokens(NamedTuple):
    input: int = 0  # without what was read from a cache, or written to one
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    def plus(self, other: "Tokens") -> "Tokens":
        return Tokens(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))


Counts = dict[tuple[str, int], Tokens]  # by an agent's fingerprint and the start of a minute


class Cursor(NamedTuple):
    """How far one file has been counted. It is stored by position."""

    inode: int = 0
    offset: int = 0
    latest: float = 0  # the time of its last reply; 0 until one has given its usage
    reply: str = ""  # that reply's id, since more records of it may follow
    counted: Tokens = Tokens()  # of that reply


class Owner(NamedTuple):
    """It is stored by position."""

    fingerprint: str
    since: float  # the replies after this are that agent's
    until: float = 0  # its end, once that is known


class Ledger(NamedTuple):
    """One conversation, with its subagents. The field names are the stored keys."""

    key: str
    harness: str
    config_dir: str
    conversation: str
    path: str  # its transcript, or its program's database
    owners: tuple[Owner, ...]  # the last few agents that had it open, oldest first
    cursors: dict[str, Cursor]  # by path
    searched_at: float = 0  # for the files of new subagents
    recent: tuple[str, ...] = ()  # the ids of its last replies, which a subagent's file may copy

    @property
    def latest(self) -> float:
        return self.cursors.get(self.path, Cursor()).latest


def ledgers(db: Database, fingerprints: Iterable[str], keys: Iterable[str]) -> list[Ledger]:
    """Those that these agents were the last to have open, and those with these keys."""
    condition = "agent IN (SELECT value FROM json_each(?)) OR key IN (SELECT value FROM json_each(?))"
    wanted = json.dumps(list(fingerprints)), json.dumps(list(keys))
    found = db.read_rows("token_ledgers", lambda row: records.decode(Ledger, row["body"]), condition, *wanted)
    return [each for each in found if each.owners]


def save(
    db: Database, changed: Iterable[Ledger], counts: Mapping[tuple[str, int], Tokens], now: float
) -> None:
    """The counts go with the cursors, so that none is added twice."""
    with transaction(db):
        rows = ((each.key, each.owners[-1].fingerprint, now, records.encode(each)) for each in changed)
        db.executemany("INSERT OR REPLACE INTO token_ledgers VALUES (?, ?, ?, ?)", rows)
        added = ((*key, *tokens) for key, tokens in counts.items())
        db.executemany(f"INSERT INTO token_counts VALUES (?, ?, ?, ?, ?, ?) {_ADDING}", added)
        old = f"FROM token_counts WHERE at < {now - _BY_MINUTE_FOR} AND at % {_HOUR}"
        db.execute(
            f"INSERT INTO token_counts SELECT agent, at - at % {_HOUR}, {_SUMS} {old} GROUP BY 1, 2 {_ADDING}"
        )
        db.execute(f"DELETE {old}")
        db.execute("DELETE FROM token_counts WHERE at < ?", (now - KEEP_SECONDS,))
        db.execute("DELETE FROM token_ledgers WHERE at < ?", (now - KEEP_SECONDS,))


def since(db: Database, start: float) -> dict[str, Tokens]:
    """By fingerprint, from the start of that minute."""
    rows = db.execute(
        f"SELECT agent, {_SUMS} FROM token_counts WHERE at > ? GROUP BY agent", (start - MINUTE,)
    )
    return {agent: Tokens(*map(int, sums)) for agent, *sums in rows}
