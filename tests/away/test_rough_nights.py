"""Faults that meet: a locked store at a recovery, an editor in a log, a stop between two steps."""

import contextlib
import os
import signal
import sqlite3
import time

from fm_guardian.away import diagnosis
from fm_guardian.host import unit_files, units
from fm_guardian.settings import load
from fm_guardian.store.database import FILE_NAME
from tests.support.away import Stay
from tests.support.world import COMMAND, report, wait_for


def test_an_alarm_that_could_not_be_closed_is_closed_later(world):
    stay = Stay(world, "busy", FM_MAX_DEFER_SECS=1).on()
    stay.wake("check: one")
    wait_for(stay.alarms, "the alarm")
    with contextlib.closing(sqlite3.connect(f"{load().state_dir}/{FILE_NAME}", timeout=30)) as db:
        db.execute("BEGIN IMMEDIATE")
        stay.agent.set_mode("normal")
        stay.delivered("check: one")
        stay.idle_for(0.1)  # the loop is past its attempt
    wait_for(lambda: not stay.open_alarms(), "the all-clear", 20)


def test_a_log_saved_in_place_repeats_none_of_its_old_lines(world):
    stay = Stay(world)
    log = stay.state / "api.status"
    log.write_text("blocked: last week\nresolved: long since\n")
    stay.on().settle()
    old = log.read_text()
    with open(log, "w") as file:
        time.sleep(0.2)  # an editor that has emptied the file, and not yet written it
        file.write(f"{old}done: today\n")
    stay.delivered("done: today")
    assert "last week" not in stay.heard()


def test_off_shows_the_catch_up_though_the_queue_cannot_be_read(world):
    stay = Stay(world, "busy").on()
    report(stay.home, "api", "done: only copy")
    stay.streak("busy")
    stay.idle_for(0.1)
    (stay.state / ".wake-queue").unlink()
    (stay.state / ".wake-queue").mkdir()
    shown = stay.fm("off").stdout
    assert "only copy" in shown
    assert "the wake queue cannot be read" in shown
    assert stay.json("status")["state"] == "off"


def test_a_capped_digest_is_an_alarm_though_its_cause_was_lost(world):
    stay = Stay(world, "never-confirms", FM_MAX_DEFER_SECS=1).on()
    stay.wake("check: one")
    wait_for(lambda: stay.read(".subsuper-inject-capped"), "the cap")
    stay.kill()
    for name in (diagnosis.CAUSE, diagnosis.WEDGED):  # as after a power cut just past the cap
        (stay.state / name).write_text("")
    stay.run()
    wait_for(lambda: "verdict=unconfirmed" in stay.read(diagnosis.WEDGED), "the marker", 20)
    assert wait_for(stay.open_alarms) == ["away-undelivered"]


def test_a_second_entry_that_fails_leaves_the_stay_its_daemon(world, manager):
    stay = Stay(world)
    unit_files.write_all(load())
    template = world.user / ".config/systemd/user" / units.DAEMON
    template.write_text(template.read_text() + "ExecStartPre=/bin/sh -c 'test \"$$FM_INJECT_SKIP\" != bad'\n")
    stay.fm("on")
    assert "did not start" in stay.fm("on", env={"FM_INJECT_SKIP": "bad"}, code=1).stderr
    assert stay.json("status")["state"] == "on"
    stay.settle()


def test_a_return_by_someone_else_leaves_no_unit_set_up(world, manager):
    stay = Stay(world)
    unit_files.write_all(load())
    stay.fm("on")
    os.unlink(stay.state / ".afk")
    wait_for(lambda: not manager.active("fm-guardian-daemon@*"), "the daemon to leave")
    assert units.instances(units.DAEMON) == []


def test_timers_that_cannot_be_kept_are_an_alarm(world):
    home = world.home()
    (home / "bin").mkdir()
    for name in ("fm-watch.sh", "fm-watch-arm.sh"):
        (home / "bin" / name).write_text("#!/bin/sh\nexec sleep 600\n")
        (home / "bin" / name).chmod(0o755)
    world.task(home, "api")
    (home / "state/.subsuper-stale-api").mkdir()
    stay = Stay(world, home=home, FM_HOUSEKEEPING_TICK=600).on()  # the turns between two ticks go well
    assert "not a regular file" in wait_for(stay.alarms, "the alarm", 20)[0]


def test_a_lock_from_before_a_reboot_is_taken_over_though_its_pid_is_in_use(world):
    stay = Stay(world, "busy").on()
    stay.wake("check: kept")
    stay.streak("busy")
    stay.kill()
    (stay.state / ".supervise-daemon.lock/pid").write_text(f"{world.spawn('sleep', '600').pid}\n")
    stay.agent.set_mode("normal")
    stay.run()
    stay.delivered("check: kept")


def test_a_foreground_entry_that_gets_no_lock_leaves_no_unit_set_up(world, manager):
    stay = Stay(world)
    unit_files.write_all(load())
    (stay.state / ".supervise-daemon.lock").mkdir()
    (stay.state / ".supervise-daemon.lock/pid").write_text(f"{world.spawn('sleep', '600').pid}\n")
    assert "already has an away daemon" in stay.fm("on", "--foreground", code=1).stderr
    assert (units.instances(units.DAEMON), stay.json("status")["state"]) == ([], "off")


def test_an_entry_whose_ssh_connection_drops_is_undone(world, manager):
    stay = Stay(world)
    unit_files.write_all(load())
    template = world.user / ".config/systemd/user" / units.DAEMON
    slow = f"ExecStartPre=/bin/sh -c 'touch {world.root}/starting; exec sleep 600'\n"
    template.write_text(template.read_text() + slow)
    before = sorted(os.listdir(stay.state))
    entering = world.spawn(COMMAND, "away", "on", env=stay.env)
    wait_for((world.root / "starting").exists, "the unit to be starting")
    entering.send_signal(signal.SIGHUP)
    assert entering.wait(60) == 130
    assert (sorted(os.listdir(stay.state)), units.instances(units.DAEMON)) == (before, [])
    assert manager.show(units.instance(units.DAEMON, str(stay.home)), "ActiveState") == "inactive"
