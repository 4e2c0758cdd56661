"""The passes bring the units to what the config asks for, and notice one that keeps ending."""

import os
import signal
import time
from pathlib import Path

import pytest

from fm_guardian.guardian.restart_loops import ServiceEnd, has_settled, is_loop
from fm_guardian.host import units
from fm_guardian.operate import migrations
from tests.support.fleet import QUICK, REAL_TIMES, add_mate, await_passes, configure, healthy_home
from tests.support.ntfy import Ntfy
from tests.support.world import wait_for


def test_watchers_follow_a_corrected_typo_a_new_mate_and_a_new_checkout(world, manager):
    main, _ = healthy_home(world)
    configure(world, [main], guardian=QUICK)
    world.fm("install")
    unit = units.instance(units.WATCHER, str(main))
    configure(world, [f"{main}-typo"], guardian=QUICK)
    wait_for(lambda: not units.has_instance(unit), "the watcher to be retired")
    mate = add_mate(world, main, healthy_home(world, "mate")[0])
    configure(world, [main], guardian=QUICK)
    mates_unit = units.instance(units.WATCHER, str(mate))
    wait_for(lambda: sorted(manager.active("fm-guardian-watcher@*")) == [unit, mates_unit], "both watchers")
    assert units.is_enabled(unit) and units.is_enabled(mates_unit)
    (mate / "bin").mkdir()
    (mate / "bin/fm-watch-arm.sh").touch()
    wait_for(lambda: not units.has_instance(mates_unit), "the checkout to lose our watcher")


def test_an_upgrade_drops_the_path_condition_of_the_first_release(world):
    unit = units.write_instance(units.DAEMON, "/home")
    path = Path(units.unit_dir(), f"{unit}.d/home.conf")
    now = path.read_text()
    path.write_text(f"[Unit]\nConditionPathIsDirectory=/home/state\n{now}")
    migrations.drop_path_conditions()
    assert path.read_text() == now and "Condition" not in now


def test_a_watcher_that_keeps_being_killed_reaches_the_phone_and_so_does_its_recovery(world, manager):
    home, _ = healthy_home(world)
    unit = units.instance(units.WATCHER, str(home))
    with Ntfy() as phone:
        times = {} if REAL_TIMES else QUICK | {"grace": "2s"}
        configure(world, [home], guardian=times, alarms={"channels": [phone.url]})
        world.fm("install")
        for killed in range(1, 4):
            pid = wait_for(lambda: int(manager.show(unit, "MainPID")), "a watcher")
            os.kill(pid, signal.SIGKILL)
            if REAL_TIMES:
                time.sleep(20)
                continue
            wait_for(lambda killed=killed: world.log().count("action=restarted") == killed, "its log line")
            await_passes(world, 1)

        def about_the_loop():
            return [
                line for one in phone.messages for line in one.message.split("\n") if "keeps ending" in line
            ]

        wait_for(about_the_loop, "the alarm", 60)
        alarm, recovery = wait_for(
            lambda: len(about_the_loop()) == 2 and about_the_loop(), "both messages", 120
        )
    assert "the watcher keeps ending, 3 times" in alarm and "killed by signal KILL" in alarm
    assert recovery.startswith("Recovered")


@pytest.mark.parametrize("gap", [20, 600, 6 * 3600])
def test_a_loop_of_any_speed_is_one_at_its_third_end_and_is_not_over_between_two(gap):
    ends = [ServiceEnd(number * gap, "signal") for number in range(3)]
    assert (is_loop(ends[:2], grace=300), is_loop(ends, grace=300)) == (False, True)
    assert not has_settled(ends, grace=300, now=3.5 * gap)
    assert has_settled(ends, grace=300, now=4 * gap + 60)
