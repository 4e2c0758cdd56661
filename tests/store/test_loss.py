"""Pauses outlive the store, and a person hears that it was lost."""

import shutil
import time
from pathlib import Path

import pytest

from fm_guardian.settings import load
from fm_guardian.store import database, pauses
from tests.support import fleet
from tests.support.monitoring import lines, start_monitor, wait_line, wait_stored
from tests.support.ntfy import Ntfy
from tests.support.restoring import configure_restore, crash, talking_agent, tries, wait_back, wait_recorded

TOLD = "the store was deleted or damaged"


def store():
    return Path(load().state_dir, database.FILE_NAME)


LOSSES = {
    "file": lambda: store().unlink(),
    "folder": lambda: shutil.rmtree(store().parent.rename(store().parent.with_name("gone"))),
    "damaged": lambda: store().write_bytes(b"not a database" * 999),
    "emptied": lambda: store().write_bytes(b""),
}


def paused():
    with database.open_store(load(), write=False) as db:
        return list(pauses.active(db, time.time()))


@pytest.mark.parametrize("loss", ["file", "folder", "damaged"])
def test_a_monitor_with_no_pass_tells_of_the_loss_and_restores_no_paused_agent(world, loss):
    with Ntfy() as phone:
        configure_restore(world, phone)
        held = talking_agent(world, f"held-{loss}")
        start_monitor(world)
        wait_recorded(held)
        world.fm("pause", f"held-{loss}")
        LOSSES[loss]()
        assert f"agent held-{loss}" in wait_line(phone, TOLD)
        free = talking_agent(world, f"free-{loss}")
        wait_recorded(free)
        crash(held)
        wait_stored(**{f"held-{loss}": "crashed"})
        crash(free)
        wait_back(free, f"free-{loss}")
        assert tries(f"held-{loss}") == [] and len(held.starts()) == 1
        assert sum(TOLD in line for line in lines(phone)) == 1 and phone.requests[0].priority == "max"


@pytest.mark.parametrize("loss", LOSSES)
def test_a_pass_keeps_the_pauses_that_still_held_and_says_so_once(world, loss):
    held, resumed = fleet.dead_home(world, "held"), world.home("resumed")
    fleet.configure(world, [held, resumed], guardian={"confirm": "0s"})
    seams = fleet.Seams(world)
    for words in (["pause", held], ["pause", resumed], ["resume", resumed]):
        world.fm(*words)
    LOSSES[loss]()
    for _ in range(2):
        world.fm()
    (alarm,) = (call[-1] for call in seams.alarms())
    assert TOLD in alarm and str(held) in alarm and str(resumed) not in alarm
    assert (seams.arms(), paused()) == ([], [str(held)])
    world.fm("resume", held)
    assert paused() == [] and list(world.user.rglob("*pauses*")) == []


def test_a_reader_sees_the_pauses_before_any_writer_has_made_a_new_store(world):
    world.fm("pause", "--all")
    LOSSES["folder"]()
    assert paused() == ["*"] and not store().parent.exists()


def test_pauses_that_cannot_be_put_back_are_said_to_be_lost(world):
    fleet.configure(world, [world.home()])
    seams = fleet.Seams(world)
    world.fm("pause", "--all")
    for copy in world.user.rglob("*pauses*"):
        copy.write_text("{")
    store().unlink()
    world.fm()
    (alarm,) = (call[-1] for call in seams.alarms())
    assert "its pauses are lost" in alarm


def test_a_purge_leaves_no_pause_for_the_next_install(world):
    world.fm("pause", "--all")
    world.fm("uninstall", "--purge")
    assert paused() == []
