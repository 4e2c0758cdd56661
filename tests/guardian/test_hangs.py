"""A home on a mount that never answers, and repairs that never end, stop nothing else."""

import contextlib
import os
import subprocess
import threading
import time

import pytest

from fm_guardian.host import deadline, units
from tests.support.fleet import (
    QUICK,
    REAL_TIMES,
    Seams,
    add_mate,
    configure,
    dead_home,
    end,
    healthy_home,
    rows,
)
from tests.support.ntfy import Ntfy
from tests.support.world import COMMAND, wait_for


@contextlib.contextmanager
def hanging(hung_mount, *folders):
    """Each folder is a link to the mount meanwhile."""
    for folder in folders:
        folder.rename(f"{folder}.kept")
        folder.symlink_to(hung_mount)
    try:
        yield
    finally:
        for folder in folders:
            folder.unlink()
            os.rename(f"{folder}.kept", folder)


def told(phone, words):
    return wait_for(lambda: [one.message for one in phone.messages if words in one.message], words, 120)[0]


def test_items_that_hang_wait_side_by_side_and_a_hung_folder_is_not_asked_again():
    release, asked = threading.Event(), []

    def work(name):
        asked.append(name)
        return release.wait() if name.startswith("hung") else 1 / int(name)

    names = ["hung one", "0", "hung two", "2"]
    for _ in range(2):
        results = deadline.read_each(work, names, str, timeout=0.5)
        assert list(map(type, results)) == [deadline.HungError, ZeroDivisionError, deadline.HungError, float]
    assert sorted(asked) == sorted([*names, "0", "2"])
    release.set()
    wait_for(lambda: deadline.read_each(work, names[:1], str) == [True], "the folder to be read again")


def test_a_hung_read_blocks_only_its_own_reader_until_a_second_one_hangs(tmp_path):
    folder, mount = str(tmp_path), threading.Event()

    def others_can_read():
        with contextlib.suppress(deadline.HungError):
            return deadline.read_in(folder, lambda: True, "other")

    for reader in ("first", "second"):
        assert others_can_read()
        with pytest.raises(deadline.HungError):
            deadline.read_in(folder, mount.wait, reader, timeout=0.05)
    assert not others_can_read()
    mount.set()
    wait_for(others_can_read)


def test_a_hung_home_reaches_the_phone_and_the_manager_and_the_others_go_on(world, manager, hung_mount):
    (stuck, _), (other, session) = healthy_home(world, "stuck"), healthy_home(world, "other")
    with Ntfy() as phone:
        times = {} if REAL_TIMES else QUICK | {"grace": "3s"}
        configure(world, [stuck, other], guardian=times, alarms={"channels": [phone.url]})
        world.fm("install")
        with hanging(hung_mount, stuck):
            manager.ctl("restart", "--no-block", units.instance(units.WATCHER, str(stuck)))
            end(session)
            hung_at = time.time()
            asked = [
                world.spawn(COMMAND, word, "--json", stdout=subprocess.PIPE, text=True)
                for word in ("status", "doctor")
            ]
            assert str(other) in told(phone, "the session is gone")
            told(phone, f"{stuck}/state hangs")
            assert time.time() - hung_at < 120
            for process in asked:
                assert f"{stuck}/state hangs" in process.communicate(timeout=60)[0]
            assert manager.active(units.TIMER)
        assert "hangs" in told(phone, f": {stuck}. It was")
    assert not any("no longer guarded" in f"{one.title} {one.message}".lower() for one in phone.messages)


def test_a_hung_link_keeps_its_homes_key_and_its_mates_stay_guarded(world, hung_mount):
    (main, _), (mate, session) = healthy_home(world), healthy_home(world, "mate")
    add_mate(world, main, mate)
    (world.root / "link").symlink_to(main)
    configure(world, [world.root / "link"], guardian={"confirm": "0s"})
    seams = Seams(world)
    world.fm()
    end(session)
    with hanging(hung_mount, main):
        found = rows(world.fm().stdout)
    assert {name: row[:2] for name, row in found.items()} == {
        "main": ("skip", "none"),
        "mate": ("dead", "rearm+escalate"),
    }
    ((home, summary),) = seams.alarms()
    assert (home, seams.relaunches()) == (str(mate), []) and f"{main} hangs" in summary


def test_alarms_go_out_while_five_repairs_hang(world):
    homes = [dead_home(world, f"home{number}") for number in range(5)]
    configure(world, homes)
    seams, gate = Seams(world), world.root / "gate"
    world.script("arm", f"touch $2/started; until [[ -e {gate} ]]; do sleep 0.1; done")
    running = world.spawn(COMMAND, stdout=subprocess.DEVNULL)
    wait_for(lambda: all(str(home) in str(seams.alarms()) for home in homes), "every alarm", 25)
    wait_for(lambda: all((home / "started").exists() for home in homes), "the repairs to run together", 25)
    gate.touch()
    assert running.wait(60) == 0


def test_a_path_that_cannot_be_followed_or_stored_stops_no_other_home(world):
    main, seams = dead_home(world), Seams(world)
    world.task(main, os.fsdecode(b"\xff"), kind="secondmate")
    (world.root / "link").symlink_to(world.home(os.fsdecode(b"\xfe")))
    world.task(main, "linked", kind="secondmate", home=world.root / "link")
    assert sorted(row[0] for row in rows(world.fm("--home", main).stdout).values()) == [
        "dead",
        "skip",
        "skip",
    ]
    assert [call[0] for call in seams.alarms()] == [str(main)]
