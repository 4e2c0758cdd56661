"""An unusable store, a broken config, and the dead-man's switch."""

import json
import os
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from fm_guardian.alarms import dispatch, last_good, ping, sender_unit, unit_failure
from fm_guardian.host import units
from fm_guardian.settings import load
from tests.support.alarms import configure, dead, deliveries, recorder, wait_until_quiet, write_units
from tests.support.world import age, in_unit, wait_for


def block_the_store():
    os.makedirs(os.path.dirname(load().state_dir))
    os.mknod(load().state_dir)


def test_without_a_store_an_alarm_goes_once_and_so_does_its_recovery(world):
    pager, got = recorder(world)
    configure(world, pager)
    block_the_store()
    for _ in range(3):
        in_unit(dispatch.raise_alarm, load(), dead())
        dispatch.send_directly(load(), [dead()])
    in_unit(dispatch.clear_alarm, load(), dead().home, dead().kind)
    assert [line.startswith("Recovered") for line in got()] == [False, True]


def test_a_store_that_comes_back_takes_over_without_repeating(world):
    pager, got = recorder(world)
    configure(world, pager)
    block_the_store()
    dispatch.send_directly(load(), [dead()])
    os.unlink(load().state_dir)
    dispatch.raise_alarm(load(), dead())
    assert len(got()) == 1 and [delivery.state for delivery in deliveries()] == ["sent"]
    dispatch.clear_alarm(load(), dead().home, dead().kind)
    assert len(got()) == 2


def test_with_nowhere_to_write_the_alarm_still_goes(world):
    pager, got = recorder(world)
    configure(world, pager)
    block_the_store()
    (world.run_dir / "fm-guardian").touch()
    dispatch.raise_alarm(load(), dead())
    assert len(got()) == 1


def test_a_disk_that_fills_after_an_alarm_is_recorded_sends_it_once(world):
    pager, got = recorder(world)
    disk = world.root / "disk"
    disk.mkdir()
    configure(world, pager, guardian=f'state_dir = "{disk}"')
    code = f"""
        import subprocess
        from fm_guardian.alarms import incidents, service
        from fm_guardian.host import clock
        from fm_guardian.settings import load
        from fm_guardian.store.database import open_store
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "none", "{disk}"], check=True)
        with open_store(load()) as db:
            incidents.open_incident(load(), db, incidents.Alarm("", "guardian-x", "trouble", ""), clock.now())
        assert subprocess.run(["cp", "/dev/zero", "{disk}/filler"]).returncode
        service.run(), service.run()
        subprocess.run(["rm", "{disk}/filler"], check=True)
        service.run()"""
    world.run("unshare", "-Urm", sys.executable, "-c", textwrap.dedent(code))
    assert len(got()) == 1


def test_clearing_what_was_never_raised_creates_nothing(world):
    in_unit(dispatch.clear_alarm, load(), "/homes/main", "watcher-x")
    assert not list(world.user.iterdir()) and not list(world.run_dir.iterdir())


def test_last_good_holds_the_files_channels_and_changes_only_with_them(world, monkeypatch):
    configure(world, "herdr", remind_after="1h")
    last_good.remember(load())
    first = os.stat(last_good.path())
    with monkeypatch.context() as shell:
        shell.setenv("FM_WEDGE_ALARM_EXEC", "discard")
        last_good.remember(load())
    configure(world, "hedrr", remind_after="1h")
    last_good.remember(load())
    assert (os.stat(last_good.path()).st_ino, first.st_mode & 0o777) == (first.st_ino, 0o600)
    world.configure("[alarms")
    monkeypatch.setenv("FM_GUARDIAN_GRACE", "junk")
    settings, error = last_good.load_or_last_good()
    assert (settings.channels, settings.remind_after, settings.alarm_exec) == (("herdr",), 3600, "")
    assert "config.toml" in str(error)
    last_good.forget()
    assert last_good.load_or_last_good()[0].channels == ()


def test_last_good_keeps_unknown_keys_and_one_wrong_value_costs_no_channel(world):
    configure(world, "herdr")
    saved = Path(last_good.path())
    saved.write_text(json.dumps({"alarms.later": 1, "alarms.timeout": [], "alarms.channels": ["herdr"]}))
    assert "wrong value for alarms.timeout" in world.fm("doctor", "--json", code=None).stdout
    world.configure("[alarms")
    assert last_good.load_or_last_good()[0].channels == ("herdr",)
    configure(world, "herdr")
    last_good.remember(load())
    assert (json.loads(saved.read_text())["alarms.later"], last_good.problem()) == (1, "")


@pytest.mark.parametrize("text", ["{", "[]", '"alarms.channels"', "[" * 100_000], ids=lambda text: text[:3])
def test_a_damaged_last_good_file_gives_the_defaults(world, text):
    world.configure("[alarms")
    Path(last_good.path()).write_text(text)
    assert last_good.load_or_last_good()[0].channels == ()
    assert last_good.problem() == "cannot be read as a JSON object"


@pytest.mark.parametrize(
    ("unit", "given_up", "result", "status", "cause"),
    [
        ("fm-guardian-watcher@a-1.service", False, "exit-code", "1", None),
        (units.PASS, True, "signal", "TERM", None),
        (
            units.PASS,
            True,
            "timeout",
            "TERM",
            "the guardian's pass failed, so no home is guarded: it took too long",
        ),
        (
            "fm-guardian-daemon@a-1.service",
            True,
            "watchdog",
            "ABRT",
            "systemd gave up on the away daemon: it stopped",
        ),
        (units.SENDER, True, "", "", "the alarm sender failed: systemd did not say why"),
    ],
)
def test_only_a_real_failure_of_a_unit_is_an_alarm(unit, given_up, result, status, cause):
    alarm = unit_failure.alarm_for(unit_failure.UnitFailure(unit, given_up, result, status, ""), None)
    assert alarm.cause.startswith(cause) if cause else alarm is None


def test_pings_go_once_a_minute_and_a_bad_pass_goes_to_fail(world, phone):
    configure(world, ping_url=phone.http("/ping/uuid?create=1"))
    for good in (True, True, False, False, True):
        ping.after_pass(load(), good=good)
    age(world.root / sender_unit.runtime_file("ping-good"), ping.EVERY + 1)
    for good in (True, False):
        in_unit(ping.after_pass, load(), good=good)  # no unit is installed
    assert [request.path for request in phone.requests] == [
        "/ping/uuid?create=1",
        "/ping/uuid/fail?create=1",
    ] * 2
    assert world.log() == ""


def test_a_failed_ping_is_logged_once_and_raises_nothing(world, phone):
    configure(world, ping_url=phone.http("/uuid"))
    for status in (500, 500, 200):
        phone.status = status
        ping.after_pass(load(), good=True)
        os.unlink(sender_unit.runtime_file("ping-good"))
    assert [line.split("\t", 4)[4] for line in world.log().splitlines()] == [
        "action=ping-failed\tdetail=HTTP 500",
        "action=ping-sent\tdetail=works again",
    ]
    shutil.rmtree(world.run_dir / "fm-guardian")
    (world.run_dir / "fm-guardian").touch()
    in_unit(ping.after_pass, load(), good=True)
    assert len(phone.requests) == 4


def test_from_a_unit_the_sender_waits_for_a_hanging_ping(world, manager, phone):
    configure(world, ping_url=phone.http("/uuid"), timeout="4m")
    write_units(manager)
    phone.hang()
    in_unit(ping.after_pass, load(), good=True)
    wait_for(lambda: phone.requests)
    assert manager.show(units.SENDER, "ActiveState") == "active"
    phone.up()
    wait_until_quiet(manager)
