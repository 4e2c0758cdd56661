"""What d968c0c stored about agents opens whole. A record may gain fields, but none may lose its value."""

import json
import time

import pytest

from fm_guardian.agents.launch import Launch
from fm_guardian.alarms import agent_incidents, history
from fm_guardian.host import clock, records
from fm_guardian.host.files import short_hash
from fm_guardian.monitor.life import Life
from fm_guardian.observe import watched
from fm_guardian.settings import load
from fm_guardian.store import agent_rows, events, pauses, restores
from fm_guardian.store.database import DAMAGED_ROWS_FILE, open_store
from tests.contract.crew import NAMES, released_crew
from tests.support.world import wait_for

# How today's code reads each table's records, in the order of its rows.
READERS = {
    "launches": lambda db: [records.decode(Launch, body) for body in restores.launches(db).values()],
    "restores": lambda db: restores.since(db, 0),
    "agent_spells": lambda db: agent_rows.spells_since(db, 0),
}


@pytest.fixture
def crew(world):
    return released_crew(world)


def as_stored(read, stored):
    """The part of `read` that `stored` has keys for, in the same form."""
    if isinstance(stored, dict):
        fields = read if isinstance(read, dict) else read._asdict()
        return {key: as_stored(fields[key], value) for key, value in stored.items()}
    if isinstance(stored, list):  # a record inside another is stored by position
        items = read[: len(stored)] if hasattr(read, "_fields") else read
        return [as_stored(*pair) for pair in zip(items, stored, strict=True)]
    return read


@pytest.mark.parametrize("table", READERS)
def test_every_key_and_value_of_a_record_is_read(crew, table):
    stored = [
        json.loads(row["body"]) if "body" in row else {key: row[key] for key in row.keys() - {"id"}}
        for row in crew.rows(table)
    ]
    stored = [{key: value for key, value in each.items() if key != "id"} for each in stored]  # its row's
    with open_store(load()) as db:
        assert stored and as_stored(list(READERS[table](db)), stored) == stored


def test_live_and_ended_agents_are_read_whole(crew):
    stored = sorted(crew.bodies("agents"), key=lambda each: each["name"])
    details = {each["fingerprint"]: json.loads(each["details"]) for each in stored}
    assert [each["name"] for each in stored] == sorted(NAMES)
    with open_store(load()) as db:
        assert as_stored(agent_rows.current(db), stored) == stored
        assert as_stored(watched.recall(db), details) == details


def test_plans_tries_and_continuations_become_each_agents_life(crew):
    plans = {row["fingerprint"]: json.loads(row["body"]) for row in crew.rows("restore_plans")}
    tries = {each["fingerprint"]: each["outcome"] for each in crew.bodies("restores")}
    typed = {each["subject"]: each for each in crew.bodies("continuations")}
    owed = {row["conversation"]: row["text"] for row in crew.rows("continuation_requests")}
    with open_store(load()) as db:
        rows, open_keys = agent_rows.current(db), agent_incidents.open_by_key(db)
    for row in rows:
        life = records.decode(Life, row.life)
        record, old = life.continuation, typed.pop(row.conversation, None)
        assert as_stored(row.plan, plans.get(row.fingerprint)) == plans.pop(row.fingerprint, None)
        assert (life.attempt and life.attempt.outcome) == tries.get(row.fingerprint)
        assert (record.message if record.debt == "owed" else None) == owed.pop(row.conversation, None)
        for key in (key for key in open_keys if key.agent == short_hash(row.fingerprint)):
            assert key.stop.endswith(f"-{life.stop.id}")
        if old:
            assert (record.failure, record.is_answered) == (old["stop"], old["phase"] != "waiting")
            assert record.tries + record.is_answered == old["tries"]
    assert plans == typed == owed == {}


def test_pauses_are_read_from_the_store_and_from_its_copy(crew):
    stored = {row.pop("home"): row for row in crew.rows("pauses")}
    assert stored.keys() == {"agent held", "agent resting"}
    assert as_stored(pauses.from_copy(load(), 0), stored) == stored
    with open_store(load()) as db:
        assert as_stored(pauses.active(db, 0), stored) == stored


def test_every_incident_is_listed_with_its_messages(crew):
    fields = ("id", "kind", "cause", "began", "closed")
    stored, sent = crew.rows("incidents"), crew.rows("deliveries")
    listed = sorted(crew.json("alarm", "list")["incidents"], key=lambda each: each["id"])
    assert [[each[key] for key in fields] for each in listed] == [
        [row[key] for key in fields] for row in stored
    ]
    assert sum(len(each["deliveries"]) for each in listed) == len(sent) > 0


def test_after_a_power_cut_the_released_units_go_on_from_the_released_store(world, crew):
    conversations = {each["name"]: each["conversation"] for each in crew.bodies("agents")}
    config, incident = world.config.read_text(), crew.open_incident("lost")
    (world.user / ".profile").write_text("export DATABASE_URL=postgres://staging\n")
    world.start_manager()
    crew.fm("install")
    # Its records have no mode and no hashes, so these come back in the narrowest, and wait for a person.
    narrowest = {
        "api": "--model sonnet --permission-mode plan",
        "docs": "--no-daemon -s read-only -a on-request",
    }
    for name, flags in narrowest.items():
        argv = wait_for(crew.agents[name].starts, f"{name} to be reopened")[0]["argv"]
        assert argv[1:] == [conversations[name], *flags.split()]
    wait_for(
        lambda: str(crew.json("alarm", "list")).count("recorded by an earlier release") >= 2, "the alarms"
    )
    assert [crew.agents[name].received() for name in narrowest] == [b"", b""]
    assert crew.open_incident("lost") == incident
    assert [name for name in ("held", "resting") if (crew.agents[name].folder / "starts").exists()] == []
    crew.fm("resume", "resting")
    assert conversations["resting"] in wait_for(crew.agents["resting"].starts, "resting's turn")[0]["argv"]
    assert world.config.read_text() == config
    assert not list(world.user.rglob(DAMAGED_ROWS_FILE))


def test_incidents_and_events_gain_their_fields(crew):
    with open_store(load()) as db:
        found = {each.agent.name: each for each in history.incidents_since(db, 0)}
        logged = [entry.event for entry in events.since(db, 0)]
        assert {key.agent for key in agent_incidents.told(db)} >= {found["lost"].agent.tag}
    retried, lost = found["retried"], found["lost"]
    assert (retried.kind, retried.agent.harness, retried.outcome) == ("agent-stop", "claude", "went-on")
    assert retried.headline == "stopped: the service is overloaded" and retried.cause.startswith("stopped")
    assert retried.lasted(clock.now()) == pytest.approx(retried.closed - retried.began, abs=0.01)
    assert lost.lasted(clock.now()) == pytest.approx(time.time() - lost.began, abs=5) and not lost.outcome
    shown = {(each.action, each.agent, each.shown) for each in logged}
    assert shown >= {("continued", "retried", "a retry can help"), ("restore", "back", "agent back")}
