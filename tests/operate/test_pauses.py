"""A pause holds, or is refused."""

import sqlite3
import time

import pytest

from fm_guardian.guardian.run_pass import run_pass
from fm_guardian.host import unit_files
from fm_guardian.settings import load
from fm_guardian.store import database, pauses
from tests.support.fleet import Seams, configure, dead_home


@pytest.mark.parametrize("fault", ["BEGIN EXCLUSIVE", "PRAGMA user_version = 999"], ids=["locked", "newer"])
def test_a_pause_holds_while_the_store_cannot_be_read(world, monkeypatch, fault):
    monkeypatch.setattr(database, "_BUSY_TIMEOUT", 0.1)
    paused, resumed = dead_home(world, "paused"), dead_home(world, "resumed")
    configure(world, [paused, resumed], guardian={"confirm": "0s"})
    seams = Seams(world)
    for words in (["pause", paused], ["pause", resumed], ["resume", resumed]):
        world.fm(*words)
    other = sqlite3.connect(f"{load().state_dir}/{database.FILE_NAME}", isolation_level=None)
    other.execute(fault)
    run_pass(load(), None)
    other.close()
    assert [call[1] for call in seams.arms()] == [str(resumed)]
    assert sorted(call[0] for call in seams.alarms()) == ["-", str(resumed)]


def test_a_pass_copies_the_pauses_of_an_earlier_release_and_a_copied_pause_runs_out(world):
    home = dead_home(world)
    configure(world, [home])
    world.fm("pause", home, "--for", "1h")
    (copy,) = world.user.rglob("*.pauses")
    copy.write_text("{")
    assert pauses.from_copy(load(), time.time()) == {}
    world.fm()
    assert list(pauses.from_copy(load(), time.time())) == [str(home)]
    assert pauses.from_copy(load(), time.time() + 3601) == {}


def test_a_pause_that_the_units_would_not_see_is_refused(world):
    home = dead_home(world)
    configure(world, [home])
    unit_files.write_all(load())
    configure(world, [home], guardian={"state_dir": str(world.root / "moved")})
    for command in ("pause", "resume"):
        assert "fm-guardian install" in world.fm(command, home, code=1).stderr
    unit_files.write_all(load())
    world.fm("pause", home)
