"""Firstmate's scripts hang or fail, under the away daemon and under the keeper."""

import contextlib
import os
import signal
import sqlite3

import pytest

from fm_guardian.alarms import kinds, reporter
from fm_guardian.away.intake import Intake
from fm_guardian.firstmate import watcher
from fm_guardian.firstmate.keeper import Keeper
from fm_guardian.home.feed import FeedContext
from fm_guardian.homes import open_home
from fm_guardian.host.file_changes import FileChanges
from fm_guardian.host.service import Service
from fm_guardian.settings import load
from fm_guardian.store import database
from tests.support.alarms import configure, recorder
from tests.support.away import Stay
from tests.support.fleet import holder_pid
from tests.support.world import COMMAND, is_running, queued, report, wait_for

# It beats once and then hangs, every time. Its restarts keep the beacon fresh.
HANGS = "touch state/.last-watcher-beat; trap 'echo heartbeat; exit 0' TERM; sleep 600 & wait"
QUICK = {"FM_POLL": "1", "FM_SIGNAL_GRACE": "1"}


def scripts(home, body, names=("fm-watch.sh", "fm-watch-arm.sh")):
    (home / "bin").mkdir(exist_ok=True)
    for name in names:
        (home / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (home / "bin" / name).chmod(0o755)


def run_until(service, condition):
    service.add(lambda: 0.05)
    service.run(until=condition)


@pytest.fixture
def scene(world, monkeypatch):
    home = world.home()
    scripts(home, HANGS)
    channel, pages = recorder(world)
    configure(world, channel)
    monkeypatch.setattr(watcher, "STEADY_AFTER", 1.5)
    monkeypatch.setattr(watcher, "LEAST_HANG", 2)
    monkeypatch.setattr(watcher, "_LOOK_EVERY", 0.05)
    return Service(), load()._replace(grace=1), open_home(home), pages


def test_the_daemon_alarms(scene):
    service, settings, home, _ = scene
    troubles = []
    context = FeedContext(service, settings, FileChanges(service), Intake(home), lambda: "", troubles.append)
    with contextlib.closing(home.open_feed(context)):
        run_until(service, lambda: troubles)
    assert "watcher keeps failing under the away daemon: it timed out" in troubles[0]


def test_the_keeper_alarms(scene):
    service, settings, home, pages = scene
    with contextlib.closing(Keeper(service, settings, home)):
        run_until(service, pages)
    assert "so nothing is queued: it timed out" in pages()[0]


def test_an_alarm_is_closed_once_the_store_lets_it(scene, monkeypatch):
    service, settings, home, pages = scene
    monkeypatch.setattr(reporter, "_RETRY_CLEARING", 0.1)
    monkeypatch.setattr(database, "_BUSY_TIMEOUT", 0.1)
    alarms = reporter.Reporter(service, settings, home.path, kinds.Owner.KEEPER)
    alarms.report(kinds.KEEPER_FAILING, "trouble", "")
    run_until(service, lambda: pages() and alarms._job is None)
    with contextlib.closing(sqlite3.connect(f"{settings.state_dir}/{database.FILE_NAME}")) as db:
        db.execute("BEGIN IMMEDIATE")
        alarms.resolve(kinds.KEEPER_FAILING)
        run_until(service, lambda: alarms._job and alarms._job[1].done)
        assert len(pages()) == 1
    run_until(service, lambda: len(pages()) > 1)
    assert pages()[-1].startswith("Recovered")


def test_a_killed_keepers_alarm_is_closed_by_its_successor(world):
    home = world.home()
    scripts(home, "test -e works && echo heartbeat")
    channel, pages = recorder(world)
    configure(world, channel)
    first = world.spawn(COMMAND, "watch", "--home", home)
    wait_for(lambda: "alarm-sent" in world.log(), "the alarm")
    first.kill()
    first.wait()
    (home / "works").touch()
    second = world.spawn(COMMAND, "watch", "--home", home)
    wait_for(lambda: pages()[-1].startswith("Recovered"), "the recovery")
    assert second.poll() is None


def test_a_watcher_that_is_stopped_as_it_takes_its_lock_is_replaced(world, firstmate):
    home = world.checkout(firstmate)
    world.task(home, "api", kind="ship")
    world.spawn(COMMAND, "watch", "--home", home, env=QUICK)

    def watcher_pid():  # its migration script takes the lock first
        pid = holder_pid(home)
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            return file.read().endswith(b"fm-watch.sh\0") and pid

    stopped = wait_for(watcher_pid, "the watcher")
    os.kill(stopped, signal.SIGSTOP)
    report(home, "api", "done: meanwhile")
    wait_for(lambda: any(row[3] == "api.status" for row in queued(home)), "the wake", 120)
    assert not is_running(stopped)


def test_delivery_goes_on_while_the_drain_hangs(world, firstmate):
    home = world.checkout(firstmate)
    scripts(home, "touch hangs; exec sleep 600", ["fm-wake-drain.sh"])
    stay = Stay(world, home=home, **QUICK).on()
    stay.wake("check: never drained")
    wait_for((home / "hangs").exists, "the drain")
    report(home, "api", "done: meanwhile")
    stay.delivered("done: meanwhile")
    stay.stop()


def test_the_lines_behind_a_row_are_buffered_before_it_is_acknowledged(world):
    home = world.home()
    scripts(home, "exec sleep 600")
    drain = """
        [ $# = 0 ] || { cp state/.subsuper-escalations at-ack; exec rm state/.wake-queue; }
        yes 'working: on it' | head -n 200000 >log; echo 'needs-decision: which?' >>log; mv log state/t.status
        cat state/.wake-queue
        echo 'WAKE_ACK_REQUIRED: --ack-through 1 --recovery-generation g' >&2"""
    scripts(home, drain, ["fm-wake-drain.sh"])
    (home / "state/.wake-queue").write_text(f"1\t1\tsignal\tt.status\tsignal: {home}/state/t.status\n")
    Stay(world, "busy", home=home).on()
    wait_for(lambda: not queued(home), "the ack")
    assert (home / "at-ack").read_text().startswith("t.status: needs-decision: which?")
