"""Firstmate's watcher beats once and then hangs, every time. Its restarts keep the beacon fresh."""

import contextlib
import sqlite3

import pytest

from fm_guardian.away.feeds import WatcherFeed
from fm_guardian.away.intake import Intake
from fm_guardian.away.pace import Pace
from fm_guardian.away.trouble import Alarms
from fm_guardian.home import firstmate
from fm_guardian.home.layout import Home
from fm_guardian.host.run import Result
from fm_guardian.settings import load
from fm_guardian.store.database import FILE_NAME
from fm_guardian.watcher import keeper
from tests.support.alarms import configure, recorder
from tests.support.world import wait_for

HANGS = "#!/bin/sh\ntouch state/.last-watcher-beat; trap 'echo heartbeat; exit 0' TERM; sleep 600 & wait\n"


@pytest.fixture
def scene(world, monkeypatch):
    home = world.home()
    (home / "bin").mkdir()
    for name in ("fm-watch.sh", "fm-watch-arm.sh"):
        (home / "bin" / name).write_text(HANGS)
        (home / "bin" / name).chmod(0o755)
    channel, pages = recorder(world)
    configure(world, channel)
    monkeypatch.setattr(firstmate, "STEADY_AFTER", 1.5)
    monkeypatch.setattr(firstmate, "LEAST_HANG", 2)
    monkeypatch.setattr(keeper, "_LOOK_EVERY", 0.05)
    return load()._replace(grace=1), Home(str(home)), pages


def test_the_daemon_alarms(scene):
    settings, home, pages = scene
    pace = Pace()
    alarms = Alarms(settings, home, pace)
    feed = WatcherFeed(settings, home, Intake(settings, home, pace), pace, alarms)
    try:
        (page,) = wait_for(lambda: feed.attend("", look_at_queue=False) and pages(), "the alarm", 90)
    finally:
        feed.close()
    assert "watcher keeps failing under the away daemon: it timed out" in page


def test_the_keeper_alarms(scene):
    settings, home, pages = scene
    it = keeper._Keeper(settings, home)
    for _ in range(3):
        result = it.cycle()
        assert not result.ok
        it.failed(result)
    assert "so nothing is queued: it timed out" in pages()[0]


def test_the_keeper_closes_its_alarm_once_the_store_lets_it(scene):
    settings, home, pages = scene
    it = keeper._Keeper(settings, home)
    for _ in range(3):
        it.failed(Result(1))
    with contextlib.closing(sqlite3.connect(f"{settings.state_dir}/{FILE_NAME}")) as db:
        db.execute("BEGIN IMMEDIATE")
        it.recovered()
    it.recovered()
    assert pages()[-1].startswith("Recovered")
