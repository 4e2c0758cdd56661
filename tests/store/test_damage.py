"""A store with strange rows, an older schema or a killed writer, and what the fallback store gives back."""

import json
import signal
import sqlite3
import sys
from pathlib import Path

import pytest

from fm_guardian.alarms import incidents
from fm_guardian.cli import diagnostics
from fm_guardian.guardian import memory
from fm_guardian.guardian.run_pass import run_pass
from fm_guardian.host import clock
from fm_guardian.operate import bedtime
from fm_guardian.operate.doctor import CheckState, DoctorFinding
from fm_guardian.settings import load
from fm_guardian.store import database, fallback_store, pauses
from fm_guardian.store.database import StoreError, open_store
from tests.support import alarms
from tests.support.fleet import Seams, configure, dead_home, healthy_home, rows, tree


def store_path():
    return Path(load().state_dir, database.FILE_NAME)


def execute(statement):
    with open_store(load()) as db:
        return db.execute(statement).fetchall()


def store_warnings(world):
    checks = world.fm_json("doctor", code=None)["checks"]
    return [one["detail"] for one in checks if one["check"] == "store" and one["state"] != "ok"]


def test_an_unknown_key_in_a_row_stops_nothing(world):
    configure(world, [dead_home(world)])
    Seams(world)
    world.fm()
    execute("UPDATE memory SET body = json_set(body, '$.later', 7, '$.logged', 'rewrite me')")
    assert rows(world.fm("--list").stdout)["main"][0] == "dead"
    assert world.fm_json("status", code=1)["last_pass"]
    world.fm()
    home, last_pass = (json.loads(row["body"]) for row in execute("SELECT body FROM memory ORDER BY subject"))
    assert (home["logged"], "wall" in last_pass) == ("dead rearm+escalate", True)
    assert store_warnings(world) == []


@pytest.mark.parametrize(
    ("table", "damage"),
    [
        ("memory", "UPDATE memory SET body = '{' WHERE subject != 'pass'"),
        ("memory", "UPDATE memory SET body = json_set(body, '$.offset', 'x') WHERE subject != 'pass'"),
        ("memory", "UPDATE memory SET body = replace(body, 'awake', 'awaek') WHERE subject = 'pass'"),
        ("incidents", "UPDATE incidents SET began = 'x'"),
        ("deliveries", "UPDATE deliveries SET message = 'x'"),
        ("pauses", "INSERT INTO pauses VALUES ('/other', 0, 'x', '')"),
        ("relaunches", "INSERT INTO relaunches VALUES (1, '/other', 0, 0, 'boot', 'x', '')"),
    ],
)
def test_a_damaged_row_is_shown_by_doctor_and_set_aside_by_a_pass(world, table, damage):
    configure(world, [dead_home(world)])
    Seams(world)
    world.fm()
    execute(damage)
    (warning,) = store_warnings(world)
    assert "1 damaged row" in warning and f"of {table}" in warning
    assert world.fm_json("status", code=1)["homes"]
    world.fm()
    (kept,) = Path(load().state_dir, database.DAMAGED_ROWS_FILE).read_text().splitlines()
    assert json.loads(kept)["table"] == table
    assert store_warnings(world) == ["damaged rows were set aside"]
    assert [row["kind"] for row in execute("SELECT kind FROM incidents")] == ["guardian-dead"]


def test_report_and_status_survive_damaged_history_and_an_unknown_kind(world):
    home, _ = healthy_home(world)
    configure(world, [home])
    Seams(world)
    alarms.record(alarms.dead(home, kind="later-kind"))
    world.fm()
    execute("UPDATE events SET at = 'x'")
    execute("UPDATE stretches SET state = 'later-state'")
    execute("INSERT INTO stretches VALUES (9, 'h', 'dead', 'x', 'x')")
    execute("UPDATE reach SET state = 'x'")
    (warning,) = (one for one in store_warnings(world) if "of history" in one)
    assert warning.startswith(f"{len(execute('SELECT * FROM events')) + 1} damaged rows")
    assert "still open" in world.fm("report").stdout
    status = world.fm_json("status", code=1)
    assert (status["alarms"]["state"], status["homes"][0]["incidents"][0]["kind"]) == (
        "untested",
        "later-kind",
    )


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE events SET at = 'x' WHERE id = 1",
        "UPDATE events SET at = 1e299 WHERE id = 1",
        "UPDATE events SET detail = x'ff' WHERE id = 1",
        "UPDATE events SET level = x'ff' WHERE id = 1",
        "UPDATE stretches SET first = 'x' WHERE id = 1",
        "UPDATE incidents SET began = 'x'",
    ],
)
def test_report_says_that_it_leaves_a_damaged_row_out(world, capsys, damage):
    configure(world, [dead_home(world)])
    Seams(world)
    run_pass(load(), None)
    diagnostics.report()
    assert capsys.readouterr().err == ""
    execute(damage)
    for as_json in (False, True):
        diagnostics.report(as_json=as_json)
        assert "leaves out 1 damaged row of the store" in capsys.readouterr().err


def test_damage_that_sqlite_does_not_notice_still_lets_doctor_answer(world):
    configure(world, [world.home()])
    execute("INSERT INTO pauses VALUES ('/other', 0, NULL, '')")
    execute("ALTER TABLE pauses RENAME COLUMN home TO hone")
    assert "Not yet. See store" in " ".join(
        bedtime.examine([DoctorFinding("store", CheckState.FAIL, "")])[-1]
    )


def test_a_reader_sees_an_older_store_at_the_new_schema_and_writes_nothing(world, monkeypatch):
    alarms.record(alarms.dead())
    step = ["CREATE TABLE later (x)", "ALTER TABLE incidents ADD COLUMN y DEFAULT 5"]
    monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, step])
    before = tree(world.user), store_path().read_bytes()
    with open_store(load(), write=False) as db:
        assert [incident.kind for incident in incidents.open_incidents(db)] == ["guardian-dead"]
        assert db.execute("SELECT y FROM incidents").fetchone()["y"] == 5
        assert db.execute("SELECT * FROM later").fetchall() == []
    assert (tree(world.user), store_path().read_bytes()) == before


def test_a_reader_cannot_write_and_needs_no_permission_to(world):
    alarms.record(alarms.dead())
    with pytest.raises(StoreError, match="readonly"), open_store(load(), write=False) as db:
        db.execute("DELETE FROM incidents")
    store_path().chmod(0o400)
    store_path().parent.chmod(0o500)
    with open_store(load(), write=False) as db:
        assert len(incidents.open_incidents(db)) == 1


def test_status_reads_a_store_whose_writer_was_killed_in_a_transaction(world):
    home, _ = healthy_home(world)
    configure(world, [home])
    with open_store(load()) as db:
        pauses.put(db, str(home), pauses.Pause(0, None, "committed"))
    code = """
import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("PRAGMA cache_size = 1")  # so that the changes reach the file before the commit
db.execute("UPDATE pauses SET reason = 'half written'")
db.executemany("INSERT INTO memory VALUES (?, ?)", [(n, "x" * 4000) for n in range(100)])
os.kill(os.getpid(), 9)"""
    world.run(sys.executable, "-c", code, store_path(), code=-signal.SIGKILL)
    with pytest.raises(sqlite3.OperationalError, match="readonly"):  # the journal is hot
        sqlite3.connect(f"file:{store_path()}?mode=ro", uri=True).execute("PRAGMA user_version")
    assert world.fm_json("status", code=1)["homes"][0]["pause"]["reason"] == "committed"


def test_only_a_pass_takes_back_the_memory_and_it_does_so_once(world):
    with fallback_store.open_fallback(load()) as db:
        memory.save(db, {"/h": memory.HomeMemory(lapse="old")})
        incidents.open_incident(load(), db, alarms.dead(), clock.now())
    with open_store(load()) as db:
        fallback_store.take_back_outbox(load(), db)
        assert (len(incidents.open_incidents(db)), memory.recall(db)) == (1, {})
        fallback_store.take_back_memory(load(), db)
        assert memory.recall(db)["/h"].lapse == "old"
        memory.save(db, {"/h": memory.HomeMemory(lapse="new")})
        fallback_store.take_back_memory(load(), db)
        fallback_store.take_back_outbox(load(), db)
        assert (len(incidents.open_incidents(db)), memory.recall(db)["/h"].lapse) == (1, "new")
    assert not fallback_store.is_in_use(load())
