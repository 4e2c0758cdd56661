"""The watcher as a process: its lock, its beacon and its unit."""

import os
import shutil
import signal

import pytest

from fm_guardian.errors import ConfigError
from fm_guardian.home.layout import Home
from fm_guardian.host import systemd, unit_files, units
from fm_guardian.settings import load
from fm_guardian.watcher import service
from tests.support.watching import Probe, beats, holder, launch, payloads, settle, start, stop, wait_row
from tests.support.world import in_unit, is_running, report, wait_for


def test_it_holds_the_lock_beats_and_leaves_cleanly(world):
    home = world.home()
    watcher = start(world, home, FM_POLL="1h", FM_GUARD_GRACE="0.3")
    assert (home / "state/.watch.lock/fm-home").read_text() == f"{home}\n"
    beats(home, 3)
    stop(watcher)
    assert not list((home / "state").glob(".watch.lock*"))
    assert watcher.stderr.read() == world.log() == ""


def test_of_several_started_over_a_dead_holder_exactly_one_stays(world):
    home, other = world.home(), world.home("other")
    bystander, dead = start(world, other), start(world, home)
    dead.kill()
    dead.wait()
    rivals = [launch(world, home) for _ in range(4)]
    wait_for(lambda: sum(rival.poll() is None for rival in rivals) == 1, "three to give way")
    report(home, "t", "done: once")
    settle(home)
    assert payloads(home) == ["signal: t.status: done: once"]
    for rival in rivals:
        if rival.pid != holder(home):
            assert rival.returncode == 1 and "already has a watcher" in rival.stderr.read()
    assert holder(other) == bystander.pid


def test_an_unwritable_state_fails_once_with_the_cause(world):
    home = world.home()
    (home / "state").chmod(0o500)
    assert "lock cannot be created" in (said := world.fm("watch", "--home", home, code=1).stderr)
    assert "Permission denied" in said


def test_it_leaves_a_home_that_becomes_a_checkout_and_never_starts_in_one(world):
    home = world.home()
    watcher = start(world, home)
    (home / "bin").mkdir()
    (home / "bin/fm-watch-arm.sh").touch()
    assert watcher.wait(30) == 1 and "firstmate checkout" in watcher.stderr.read()
    with pytest.raises(ConfigError, match="firstmate checkout"):  # on which a unit does not restart
        in_unit(service.run, load(), Home(str(home)))
    assert not (home / "state/.watch.lock").is_symlink()


def test_it_follows_a_state_folder_that_was_replaced(world):
    home = world.home()
    watcher = start(world, home)
    watcher.send_signal(signal.SIGSTOP)
    shutil.rmtree(home / "state")
    (home / "state").mkdir()
    watcher.send_signal(signal.SIGCONT)
    report(home, "t", "done: after")
    wait_row(home, "done: after")
    wait_for(lambda: holder(home) == watcher.pid)


def test_stopping_ends_a_running_check_and_calls_it_no_timeout(world):
    home = world.home()
    probe = Probe(world, home, body='echo $$ > "$0"; exec sleep 600')
    watcher = start(world, home)
    pid = int(wait_for(probe.state.read_text))
    stop(watcher)
    assert not is_running(pid) and payloads(home) == []


def install(world, manager, home):
    world.configure(
        '[guardian]\ngrace = "25s"\n[watcher]\ncheck_interval = 0.2\n[alarms]\nexec = "discard"\n'
    )
    unit_files.write_all(load())
    unit = units.write_instance(units.WATCHER, str(home))
    manager.ctl("daemon-reload")
    manager.ctl("enable", "--now", unit)
    return unit


def test_a_stopped_watcher_is_replaced_by_the_watchdog_and_loses_nothing(world, manager):
    home = world.home("a home with $pace and 100%")
    probe = Probe(world, home, text="OPEN")
    unit = install(world, manager, home)
    first = holder(home)  # the unit is ready only once the lock is held
    assert manager.show(unit, "MainPID") == str(first) and units.is_enabled(unit)
    wait_row(home, "OPEN")
    probe.wait_runs()

    os.kill(first, signal.SIGSTOP)
    report(home, "t", "needs-decision: while it was stopped")
    report(home, "t", "working: on")
    probe.set("MERGED")
    wait_row(home, "MERGED")
    settle(home)
    assert holder(home) != first and not is_running(first)
    assert manager.show(unit, "NRestarts") == "1"
    assert sorted(row.rpartition(": ")[2] for row in payloads(home)) == [
        "MERGED",
        "OPEN",
        "while it was stopped",
    ]
    manager.ctl("stop", unit)
    assert manager.show(unit, "Result") == "success" and not (home / "state/.watch.lock").is_symlink()


def test_the_unit_waits_beside_another_watcher_and_then_takes_over(world, manager):
    home = world.home()
    foreground = start(world, home)
    unit = install(world, manager, home)
    fed = set()
    wait_for(lambda: fed.add(manager.show(unit, "WatchdogTimestampMonotonic")) or len(fed) > 2, "two feeds")
    assert holder(home) == foreground.pid
    stop(foreground)
    wait_for(lambda: str(holder(home)) == manager.show(unit, "MainPID"), "the unit to take the lock")
    assert manager.show(unit, "NRestarts") == "0"


def test_the_unit_does_not_restart_on_a_bad_config(world, manager):
    unit = install(world, manager, world.home())
    world.configure("nonsense = 1\n")
    manager.ctl("restart", unit, code=None)
    wait_for(lambda: manager.show(unit, "ActiveState") == "failed")
    assert (manager.show(unit, "ExecMainStatus"), manager.show(unit, "NRestarts")) == ("78", "0")


def test_it_runs_as_a_transient_unit(world, manager):
    home = world.home()
    unit, env = units.fleet_unit(str(home)), units.own_environment(load()) | {"FM_HOME": str(home)}
    systemd.start_transient(unit, [*units.own_command(), "watch", "--from-unit"], description="test", env=env)
    report(home, "t", "done: x")
    wait_row(home, "done: x")
    assert manager.show(unit, "MainPID") == str(holder(home))
    manager.ctl("stop", unit)
    assert not (home / "state/.watch.lock").is_symlink()
