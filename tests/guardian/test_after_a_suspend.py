"""After a suspend every beacon looks old, so a home gets a fresh grace before any alarm."""

import contextlib
import sqlite3

import pytest

from tests.support.fleet import beat, configure, healthy_home, ledger, rows

NIGHT = 36000


@pytest.fixture
def home(world):
    return healthy_home(world)[0]


@pytest.fixture
def alarms(world, home):
    tell, calls = ledger(world, "escalate")
    configure(world, [home], guardian={"wedge_after": 0}, alarms={"escalate_cmd": tell})
    return calls


def shift_memory(world, key, seconds):
    """Move back one moment that the last pass stored about the home."""
    store = world.user / ".local/state/fm-guardian/guardian.sqlite3"
    change = (
        "UPDATE memory SET body = json_set(body, :key, json_extract(body, :key) - :by) WHERE subject = :home"
    )
    with contextlib.closing(sqlite3.connect(store)) as db, db:
        values = {"key": f"$.{key}", "by": seconds, "home": str(world.root / "main")}
        assert db.execute(change, values).rowcount == 1


def suspend(world, home):
    """The wall clock has moved on since the last pass, and awake time has not."""
    shift_memory(world, "offset", NIGHT)
    beat(home, NIGHT)


def end_the_grace(world):
    shift_memory(world, "disturbed", 300)


def run_pass(world):
    return rows(world.fm().stdout)["main"]


def test_a_healthy_home_stays_healthy_until_the_fresh_grace_ends(world, home, alarms):
    assert run_pass(world)[0] == "healthy"
    suspend(world, home)
    for _ in range(2):
        assert run_pass(world) == ("healthy", "none", "fresh-grace-model-autoarm")
    assert alarms() == []
    end_the_grace(world)
    assert [run_pass(world)[0], run_pass(world)[0], len(alarms())] == ["lapsed", "lapsed", 1]


def test_a_lapse_from_before_the_suspend_raises_no_alarm_until_the_fresh_grace_ends(world, home, alarms):
    beat(home, 3600)
    assert run_pass(world)[0] == "lapsed"
    suspend(world, home)
    assert (run_pass(world)[0], alarms()) == ("lapsed", [])
    end_the_grace(world)
    assert (run_pass(world)[0], len(alarms())) == ("lapsed", 1)
