"""The `sh` script that needs no Python, and the faults that only it or the last good channels can report."""

import json
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from fm_guardian.alarms import dispatch, incidents, kinds, last_good, self_check
from fm_guardian.host import clock, units
from fm_guardian.settings import load
from fm_guardian.store.database import open_store
from tests.support.alarms import configure, recorder, wait_until_quiet
from tests.support.fleet import REAL_TIMES, healthy_home
from tests.support.world import wait_for

GONE = '/no such/"py\\thon" $(touch pwned)'


def run_script(world, news="alarm", python=GONE):
    return world.run("/bin/sh", units.last_resort_script(), news, python, cwd=world.root)


def let_the_waits_end(world):
    for record in (world.run_dir / "fm-guardian/last-resort").iterdir():
        if record.name not in ("cause", "unsent"):
            record.write_text(" ".join(["0", *record.read_text().split()[1:]]) + "\n")


def test_it_tells_every_channel_once_then_reminds_and_then_reports_the_recovery(world, phone):
    pager, got = recorder(world)
    tell = world.script("tell", f'printf "%s\\n" "$1" >> {world.root}/told')
    configure(world, phone.url, pager, escalate_cmd=str(tell), ping_url=phone.http("/uuid?create=1"))
    last_good.remember(load())
    for _ in range(3):
        run_script(world)
    (alarm,) = phone.messages
    assert alarm.topic == phone.topic and f"its Python is gone ({GONE})" in alarm.message
    assert got() == [alarm.message] and (world.root / "told").read_text() == "-\n"
    assert [request.path for request in phone.requests if request.method == "GET"] == ["/uuid/fail?create=1"]
    assert not (world.root / "pwned").exists()

    let_the_waits_end(world)
    run_script(world)
    run_script(world, "recovered")  # Python is still gone
    assert [line.split()[0] for line in got()] == ["fm-guardian", "Still:"]
    for _ in range(2):
        run_script(world, "recovered", sys.executable)
    run_script(world)  # straight after a recovery, which must not turn into a flood
    assert [line.split()[0] for line in got()] == ["fm-guardian", "Still:", "Recovered:"]
    assert [message.message for message in phone.messages] == got()


@pytest.mark.parametrize(
    ("option", "alarm", "recovery"),
    [("", "max", "low"), ("&priority=high", "high", "low"), ("&Priority=emergency", "max", "low")],
)
def test_it_is_as_loud_as_a_test_alarm_and_its_recovery_is_quiet(world, phone, option, alarm, recovery):
    configure(world, phone.url + option)
    last_good.remember(load())
    world.fm("alarm", "test")
    run_script(world)
    run_script(world, "recovered", sys.executable)
    assert [request.priority for request in phone.requests] == [alarm, alarm, recovery]


def test_a_channel_that_fails_is_tried_again_and_the_others_are_not(world, phone):
    pager, got = recorder(world)
    configure(world, phone.url, pager, "command:sleep 600", retry_after="1s", timeout="3s")
    last_good.remember(load())
    phone.status = 503
    assert "could not reach channel 1 (ntfy)" in run_script(world).stdout
    phone.status = 200
    wait_for(lambda: run_script(world) and phone.messages)
    assert len(got()) == 1


def test_no_secret_is_in_an_argument_or_in_its_output(world, phone):
    secret, calls = "hunter2hunter2", world.root / "calls"
    for name in ("curl", "timeout", "sh", "sed", "tr", "cat", "busctl"):
        world.script(name, f'echo "{name} $*" >> {calls}; exec {shutil.which(name)} "$@"')
    host = f"127.0.0.1:{phone.port}"
    urls = [f"ntfy://me:{secret}@{host}/{secret}", f"ntfy://tk_{secret}@{host}/{secret}"]
    leak = f"command:echo {secret}; echo {secret} >&2; exit 1"
    configure(world, *urls, leak, "desktop", ping_url=phone.http(f"/{secret}"))
    last_good.remember(load())
    done = run_script(world)
    assert [message.topic for message in phone.messages] == [secret, secret]
    assert {request.authorization for request in phone.requests} == {
        "",
        f"Bearer tk_{secret}",
        "Basic bWU6aHVudGVyMmh1bnRlcjI=",
    }
    assert calls.read_text().count("curl ") == 3 and "could not reach channel 3" in done.stdout
    kept = "".join(f"{path}{path.read_text()}" for path in world.run_dir.glob("fm-guardian/*/*"))
    assert secret not in calls.read_text() + done.stdout + done.stderr + kept
    assert os.stat(units.last_resort_script()).st_mode & 0o777 == 0o600


def test_a_lost_package_that_it_told_of_is_not_told_again_after_the_repair(world, phone):
    configure(world, phone.url)
    last_good.remember(settings := load())
    with open_store(settings) as db:
        lacks = incidents.Alarm("", kinds.PACKAGE_MISSING, "its Python lacks the package typer", "")
        incidents.open_incident(settings, db, lacks, clock.now())
        run_script(world)
        self_check.run(settings, db)
        dispatch.send_due(settings, db)
    assert len(phone.messages) == 1


def test_off_silences_it(world):
    pager, got = recorder(world)
    configure(world, pager, "off")
    last_good.remember(load())
    assert (run_script(world).stdout, got()) == ("", [])


def test_it_reaches_a_real_desktop(world, manager):
    import subprocess

    screen = world.spawn("Xvfb", "-displayfd", "1", "-nolisten", "tcp", stdout=subprocess.PIPE)
    with screen.stdout:
        display = {"DISPLAY": f":{int(screen.stdout.readline())}"}
    bus = {"DBUS_SESSION_BUS_ADDRESS": f"unix:path={world.run_dir}/bus"}
    world.spawn("dunst", env=display | bus)
    wait_for(lambda: "org.freedesktop.Notifications" in world.run("busctl", "--user", "--acquired").stdout)
    configure(world)
    last_good.remember(load())
    assert "told desktop" in run_script(world).stdout
    wait_for(lambda: world.run("dunstctl", "count", "displayed", env=bus).stdout.strip() == "1")
    world.run("dunstctl", "close-all", env=bus)
    assert "its Python is gone" in json.dumps(world.run("dunstctl", "history", env=bus).stdout)
    screen.terminate()  # so that it removes its socket
    screen.wait(30)


@pytest.fixture
def venv(world, manager, phone):
    """An installed guardian with a virtual environment of its own, made of links that a test may remove."""
    folder = world.root / "venv"
    world.run(sys.executable, "-m", "venv", "--without-pip", folder)
    (packages,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        (packages / entry.name).symlink_to(entry)
    quick = {} if REAL_TIMES else {"guardian": 'interval = "2s"', "retry_after": "1s"}
    configure(world, phone.url, **quick)
    world.run(folder / "bin/python", "-P", "-m", "fm_guardian", "install", "--home", healthy_home(world)[0])
    return folder


def assert_alarm_then_recovery(manager, phone, cause, repair):
    assert cause in phone.wait(timeout=120)[0].message
    repair()
    recovery = phone.wait(2, timeout=120)[1]
    assert recovery.title.endswith("recovered") and cause in recovery.message
    manager.ctl("stop", units.TIMER)
    wait_until_quiet(manager, "fm-guardian-[afl]*")
    assert [request.priority for request in phone.requests] == ["max", "low"]


@pytest.mark.parametrize(
    ("lost", "cause"),
    [
        ("bin/python", "its Python is gone"),
        ("lib", "lacks the package fm_guardian"),  # as when python3 moves to the next minor version
        ("lib/*/site-packages/apprise", "lacks the package apprise"),
        ("lib/*/site-packages/dbus_next", "lacks the package dbus_next"),
    ],
)
def test_a_lost_python_or_package_reaches_the_phone_and_so_does_its_return(
    world, manager, phone, venv, lost, cause
):
    (path,) = venv.glob(lost)
    aside = path.rename(world.root / "aside")
    assert_alarm_then_recovery(manager, phone, cause, lambda: aside.rename(path))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_text(""), "config.toml is empty"),
        (Path.unlink, "config.toml is gone"),
        (lambda path: path.write_text(path.read_text().replace("ntfy:", "ntyf:")), "channel 1 (ntyf) is not"),
    ],
    ids=["emptied", "deleted", "typo"],
)
def test_a_lost_config_or_channel_reaches_the_last_good_channel(world, manager, phone, venv, damage, cause):
    good = world.config.read_text()
    damage(world.config)
    assert_alarm_then_recovery(manager, phone, cause, lambda: world.configure(good))
