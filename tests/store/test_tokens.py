import contextlib
import sqlite3
import time

from fm_guardian.settings import load
from fm_guardian.store import agent_rows, database, tokens
from fm_guardian.store.database import open_store
from fm_guardian.store.tokens import Cursor, Ledger, Owner, Tokens

DAY, ONE = 86400, Tokens(1, 2, 3, 4)
LEDGER = Ledger("key", "claude", "/c", "id", "/t", (Owner("a", 5),), {"/t": Cursor(1, 2, 3, "m", ONE)})


def test_a_version_4_store_keeps_its_agents_and_takes_tokens(world, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(database, "MIGRATIONS", database.MIGRATIONS[:4])
        with open_store(load()) as db:
            agent_rows.put(db, row := agent_rows.AgentRow("a", "api", "claude", 7, "idle", 5))
    assert [each["tokens"] for each in world.fm_json("report")["agent_history"]] == [None]
    with contextlib.closing(sqlite3.connect(f"{load().state_dir}/{database.FILE_NAME}")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (4,)
    with open_store(load()) as db:
        tokens.save(db, [LEDGER], {("a", 60): ONE}, 100)
        assert (agent_rows.current(db), tokens.since(db, 70), tokens.since(db, 120)) == (
            [row],
            {"a": ONE},
            {},
        )
        assert tokens.ledgers(db, ["a"], []) == tokens.ledgers(db, [], ["key"]) == [LEDGER]


def test_old_counts_are_merged_into_hours_and_then_dropped(world):
    with open_store(load()) as db:
        tokens.save(db, [LEDGER], {("a", DAY + 60 * minute): ONE for minute in range(120)}, DAY + 7200)
        tokens.save(db, [], {}, 4 * DAY)
        assert db.execute("SELECT count(*) FROM token_counts").fetchone()[0] == 2
        assert tokens.since(db, 0) == {"a": Tokens(120, 240, 360, 480)}
        tokens.save(db, [], {}, 40 * DAY)
        assert not (tokens.since(db, 0) or tokens.ledgers(db, ["a"], []))


def test_a_sum_is_incomplete_if_a_process_of_that_name_was_never_counted(world):
    def totals():
        (history,) = world.fm_json("report")["agent_history"]
        return history["tokens"]["output"], history["tokens"]["complete"]

    now = int(time.time())
    with open_store(load()) as db:
        agent_rows.put(db, agent_rows.AgentRow("a", "api", "claude", 7, "working", now - 600))
        tokens.save(db, [], {("a", now - 540): ONE}, now)
    assert totals() == (2, True)
    with open_store(load()) as db:
        agent_rows.drop(db, {"a"}, now - 400)
        agent_rows.put(db, agent_rows.AgentRow("b", "api", "claude", 8, "working", now - 300))
    assert totals() == (2, False)
