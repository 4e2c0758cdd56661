"""The sender unit, the desktop and the watchdog, on a real user manager."""

import json
import os
import signal
import subprocess
import sys

import pytest

from fm_guardian.alarms import dispatch
from fm_guardian.host import unit_files, units
from fm_guardian.settings import load
from tests.support.alarms import (
    configure,
    count_sender_runs,
    dead,
    deliveries,
    record,
    recorder,
    wait_until_quiet,
    write_units,
)
from tests.support.world import COMMAND, in_unit, wait_for


def test_the_unit_delivers_through_apprise_and_runs_only_when_something_is_due(world, manager, phone):
    configure(world, phone.url)
    write_units(manager)
    for unit in (units.SENDER, units.FAILED.replace("@", "@x.service")):
        world.run("systemd-analyze", "verify", "--user", "--recursive-errors=no", unit)
    runs = count_sender_runs(manager)
    in_unit(dispatch.raise_alarm, load(), dead())
    (message,) = phone.wait()
    assert message.title.startswith("main: ") and "the session is gone" in message.message
    wait_until_quiet(manager)
    sent = wait_for(lambda: [row for row in manager.journal() if row.get("FM_ACTION") == "alarm-sent"])
    assert len(sent) == 1
    in_unit(dispatch.raise_alarm, load(), dead())
    wait_until_quiet(manager)
    assert runs() == 1


def test_a_sender_that_is_busy_gives_no_more_alarms_to_the_channels_of_an_old_config(world, manager):
    slow, gate = world.root / "slow", world.root / "gate"
    configure(world, f'command:echo "$1" >>{slow}; until [ -e {gate} ]; do sleep 0.1; done', timeout=100)
    write_units(manager)
    in_unit(dispatch.raise_alarm, load(), dead("/homes/first"))
    wait_for(slow.read_text, "the slow channel")
    pager, heard = recorder(world)
    configure(world, pager)
    record(dead("/homes/second"))
    gate.touch()
    wait_for(lambda: all(name in "".join(heard()) for name in ("first", "second")), "the new channel")
    assert "second" not in slow.read_text()


def test_alarm_test_sees_what_the_unit_sees(world, manager):
    world.script("only-in-this-shell", "exit 0")
    configure(world, "command:only-in-this-shell")
    assert world.fm_json("alarm", "test")["through_unit"] is False
    write_units(manager)
    result = world.fm_json("alarm", "test", code=1)
    assert result["through_unit"] and [d["error"] for d in result["deliveries"]] == ["exited 127"]


def test_an_alarm_recorded_after_the_senders_last_look_is_not_left_waiting(world, manager):
    pager, got = recorder(world)
    configure(world, pager)
    write_units(manager)
    # Holds the unit active after the sender is done: the gap before its exit, made wide.
    done, go = world.root / "done", world.root / "go"
    slow = world.script(
        "slow", f"{COMMAND} alarm send --from-unit; touch {done}; until test -e {go}; do sleep 0.05; done"
    )
    folder = world.user / f".config/systemd/user/{units.SENDER}.d"
    folder.mkdir()
    (folder / "slow.conf").write_text(f"[Service]\nExecStart=\nExecStart={slow}\n")
    manager.ctl("daemon-reload")
    in_unit(dispatch.raise_alarm, load(), dead("/homes/first"))
    wait_for(done.exists)
    in_unit(dispatch.raise_alarm, load(), dead("/homes/second"))
    assert len(got()) == 1
    go.touch()
    wait_for(lambda: len(got()) == 2)
    wait_until_quiet(manager)


def test_without_the_unit_or_the_bus_it_sends_inline(world):
    pager, got = recorder(world)
    configure(world, pager)
    in_unit(dispatch.raise_alarm, load(), dead("/homes/no-unit"))
    unit_files.write_all(load())
    in_unit(dispatch.raise_alarm, load(), dead("/homes/no-bus"))
    assert len(got()) == 2


def test_a_sender_killed_in_the_middle_of_a_request_loses_nothing(world, manager, phone):
    configure(world, phone.url, timeout="2m")
    write_units(manager)
    phone.hang()
    in_unit(dispatch.raise_alarm, load(), dead())
    wait_for(lambda: phone.requests)
    pid = int(manager.show(units.SENDER, "MainPID"))
    os.kill(pid, signal.SIGSTOP)
    phone.up()
    os.kill(pid, signal.SIGKILL)
    text = phone.wait()[0].message
    assert "the session is gone" in text and "the alarm sender failed: it was killed by signal KILL" in text


def test_kill_9_at_any_moment_loses_no_alarm(world):
    """The sender is killed as it enters each call to SQLite, and as it leaves it."""
    (first, got_first), (second, got_second) = recorder(world, "first"), recorder(world, "second")
    configure(world, first, second)
    code = """
import os, sqlite3, sys
from fm_guardian.alarms import service
left = int(sys.argv[1])
def step(frame, event, called):
    global left
    if event in ("c_call", "c_return") and isinstance(getattr(called, "__self__", None), sqlite3.Connection):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), 9)
sys.setprofile(step)
service.run()"""
    for moment in range(1, 1000):
        alarm = dead(f"/homes/h{moment}")
        record(alarm)
        killed = subprocess.run([sys.executable, "-c", code, str(moment)], timeout=60).returncode
        dispatch.clear_alarm(load(), alarm.home, alarm.kind)
        for got in (got_first, got_second):
            assert any(line.startswith(f"{alarm.home}: ") for line in got()), moment
        if not killed:
            break
        assert killed == -signal.SIGKILL
    assert moment > 20 and {delivery.state for delivery in deliveries()} == {"sent"}


def test_a_failing_sender_does_not_loop_with_its_handler(world, manager):
    pager, got = recorder(world)
    configure(world, pager)
    write_units(manager)
    broken = world.script(
        "broken", f"echo run >> {world.root}/runs; rm {world.run_dir}/fm-guardian/send-again; exit 3"
    )
    folder = world.user / f".config/systemd/user/{units.SENDER}.d"
    folder.mkdir()
    (folder / "broken.conf").write_text(f"[Service]\nExecStart=\nExecStart={broken}\n")
    manager.ctl("daemon-reload")
    in_unit(dispatch.raise_alarm, load(), dead())
    (message,) = wait_for(got)
    assert "the session is gone" in message and "the alarm sender failed: it exited 3" in message
    wait_until_quiet(manager)
    assert (world.root / "runs").read_text() == "run\n"
    (folder / "broken.conf").unlink()
    manager.ctl("daemon-reload")
    manager.ctl("start", units.SENDER)
    assert wait_for(lambda: got()[1:])[0].startswith("Recovered")


def test_a_real_dunst_shows_the_default_channels_alarm(world, manager):
    write_units(manager)
    screen = world.spawn("Xvfb", "-displayfd", "1", "-nolisten", "tcp", stdout=subprocess.PIPE)
    with screen.stdout:
        display = {"DISPLAY": f":{int(screen.stdout.readline())}"}
    bus = {"DBUS_SESSION_BUS_ADDRESS": f"unix:path={world.run_dir}/bus"}
    world.spawn("dunst", env=display | bus)
    wait_for(lambda: "org.freedesktop.Notifications" in world.run("busctl", "--user", "--acquired").stdout)
    in_unit(
        dispatch.raise_alarm, load(), dead(cause="<b>gone</b> & lost")._replace(headline="<b>gone</b> & lost")
    )
    wait_for(lambda: world.run("dunstctl", "count", "displayed", env=bus).stdout.strip() == "1")
    world.run("dunstctl", "close-all", env=bus)
    (shown,) = json.loads(world.run("dunstctl", "history", env=bus).stdout)["data"][0]
    assert shown["summary"]["data"] == "main: <b>gone</b> & lost"  # a summary is never markup
    assert "&lt;b&gt;gone&lt;/b&gt; &amp; lost" in shown["body"]["data"]
    wait_for(lambda: [(d.channel, d.state) for d in deliveries()] == [("desktop", "sent")])
    screen.terminate()  # so that it removes its socket
    screen.wait(30)


def test_a_desktop_with_no_display_is_a_failure(world, manager):
    configure(world, timeout="2s")
    (delivery,) = world.fm_json("alarm", "test", code=1)["deliveries"]
    assert (delivery["channel"], delivery["state"]) == ("desktop", "failed")


def test_a_services_alarm_keeps_the_watchdog_fed_through_a_hanging_channel(world, manager):
    pytest.importorskip("pystemd")
    configure(world, "command:sleep 600", timeout="5s")
    code = """
from fm_guardian.alarms import kinds, reporter
from fm_guardian.host.service import Service
from fm_guardian.settings import load
service = Service()
service.run(until=lambda: True)
alarms = reporter.Reporter(service, load(), "", kinds.Owner.WATCHER)
alarms.report("watcher-x", "trouble", "")
alarms.close(100)"""
    world.run(
        "systemd-run", "--user", "--wait", "-pType=notify", "-pWatchdogSec=3", sys.executable, "-c", code
    )
    assert [delivery.error for delivery in deliveries()] == ["timed out"]
