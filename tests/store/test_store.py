import contextlib
import os
import re
import sqlite3
from pathlib import Path

import pytest

from fm_guardian.alarms import incidents
from fm_guardian.guardian import memory
from fm_guardian.host import clock
from fm_guardian.monitor import rounds
from fm_guardian.settings import load
from fm_guardian.store import agent_rows, attempts, database, events, timeline
from fm_guardian.store.database import open_store
from tests.support.fleet import add_mate, configure, dead_home


def test_a_later_schema_step_keeps_what_is_stored(world, monkeypatch):
    with open_store(load()) as db:
        events.record(load(), db, events.Event("INFO", "/home", "rearm", "x"))
    monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, ["CREATE TABLE later (x)"]])
    with open_store(load()) as db:
        assert db.execute("PRAGMA user_version").fetchone()[0] == len(database.MIGRATIONS)
        assert [event.action for _, event in events.since(db, 0)] == ["rearm"]


def test_an_event_is_one_line_whatever_it_holds(world):
    events.record(load(), None, events.Event("WARN", "/a\tb", "rearm", "x\ny\x1b", "dead"))
    stamp = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d{4}"
    assert re.fullmatch(stamp + r"\tWARN\thome=/a b\tclass=dead\taction=rearm\tx y\?\n", world.log())


def test_the_log_and_the_history_are_bounded(world, monkeypatch):
    monkeypatch.setattr(events, "HISTORY_ROWS", 5)
    monkeypatch.setattr(events, "LOG_LIMIT", 500)
    with open_store(load()) as db:
        for number in range(50):
            events.record(load(), db, events.Event("INFO", "", "x", str(number)))
        assert [event.detail for _, event in events.since(db, 0)] == ["45", "46", "47", "48", "49"]
    assert len(world.log()) < 600


def test_a_stretch_grows_until_the_state_changes_or_passes_stop(world):
    with open_store(load()) as db:
        for now, state in ((0, "healthy"), (30, "healthy"), (60, "dead"), (90, "dead"), (900, "dead")):
            timeline.extend(db, {"h": state}, now, 95)
        assert [row[1:] for row in timeline.since(db, 0)] == [
            ("healthy", 0, 60),
            ("dead", 60, 90),
            ("dead", 900, 900),
        ]
        timeline.extend(db, {"h": "idle"}, 40 * 86400, 95)
        assert [row.state for row in timeline.since(db, 0)] == ["idle"]


def test_a_version_1_store_opens_whole(world):
    main = dead_home(world)
    add_mate(world, main, dead_home(world, "mate"))
    configure(world, [main])
    os.makedirs(load().state_dir)
    dump = Path(__file__).with_name("version-1.sql").read_text().replace("/fleet", str(world.root))
    with contextlib.closing(sqlite3.connect(f"{load().state_dir}/{database.FILE_NAME}")) as db:
        db.executescript(dump)
    first, mate = world.fm_json("status", code=1)["homes"]
    assert (mate["pause"]["reason"], first["incidents"][0]["kind"]) == ("upgrading", "guardian-dead")
    told = [incident["told"][0]["state"] for incident in world.fm_json("report")["incidents"]]
    assert told == ["sent", "sent"]
    with open_store(load()) as db:
        assert "no harness" in attempts.by_home(db)[mate["home"]][0].error
        assert all(known.gone for known in memory.recall(db).values())
        assert db.execute("PRAGMA user_version").fetchone()[0] == len(database.MIGRATIONS)
        agent_rows.put(db, row := agent_rows.AgentRow("boot:7:1", "api", "claude", 7, "idle", 5))
        assert (agent_rows.current(db), len(agent_rows.spells_since(db, 0))) == ([row], 1)


@pytest.mark.parametrize(
    ("kind", "cause", "fields"),
    [
        ("guardian-dead", "gone; it was not repaired, but has left the fleet", ("gone", "unguarded", "")),
        ("guardian-files", "No space left on device", ("No space left on device", "recovered", "disk-full")),
        ("agent-stop-a/t/s", "a: No space left on device", ("No space left on device", "went-on", "")),
        ("agent-end-a/t/s", "b (pi session): crashed; it has since been quit", ("crashed", "closed", "")),
        ("summary", "Title\nBody\nMore", ("Body\nMore", "recovered", "")),
    ],
)
def test_the_words_of_a_version_2_incident_become_fields(world, monkeypatch, kind, cause, fields):
    with monkeypatch.context() as patch:
        patch.setattr(database, "MIGRATIONS", database.MIGRATIONS[:2])
        with open_store(load()) as db:
            times = {"opened": 70.0, "closed": 100.0, "began": 10.0}
            db.insert(
                "incidents",
                {"home": "", "kind": kind, "cause": cause, "fix": "", "flaps": 0, "class": "-"} | times,
            )
    with open_store(load()) as db:
        (found,) = incidents.in_outbox(db)
    assert (found.cause, found.outcome, found.shared_cause) == fields
    assert found.lasted(clock.now()) == pytest.approx(90)


def test_a_locked_store_has_its_own_error(world, monkeypatch):
    with open_store(load()) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        monkeypatch.setattr(database, "_BUSY_TIMEOUT", 0.01)
        with pytest.raises(database.LockedStoreError), open_store(load()):
            pass


def test_a_locked_store_is_never_read_as_one_in_which_no_agent_has_crashed(world, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_TIMEOUT", 0.01)
    with open_store(load()) as db:
        db.execute("BEGIN EXCLUSIVE")
        with pytest.raises(database.LockedStoreError):
            rounds.foresee(load())
