"""Alarms as an installed guardian raises them: the timer, the pass, the sender and the failure handler."""

import contextlib
import json
import os
import signal

import pytest

from fm_guardian.host import units
from tests.support.alarms import configure, deliveries, reach, wait_until_quiet
from tests.support.world import is_running, report, wait_for

QUICK = 'interval = "2s"\nconfirm = "0s"'


def install(world, home):
    return world.fm("install", "--home", home)


def passes(manager, count, unit=units.PASS):
    """Wait until that many more runs have ended."""
    seen = {manager.show(unit, "InactiveEnterTimestampMonotonic")}
    wait_for(lambda: seen.add(manager.show(unit, "InactiveEnterTimestampMonotonic")) or len(seen) > count)


@pytest.fixture
def home(world):
    made = world.home(tasks=["fix-login"], kind="ship")
    (made / "state/.last-watcher-beat").touch()
    return made


def test_the_server_is_down_when_a_home_dies_and_comes_back_later(world, manager, phone, home):
    configure(world, phone.url, guardian=QUICK, retry_after="1s")
    session = world.session(home)
    report(home, "fix-login", "needs-decision: which database?")
    install(world, home)
    passes(manager, 1)
    phone.down()
    session.kill()
    session.wait()
    wait_for(lambda: any(d.attempts >= 2 for d in deliveries()), "a retry")
    assert reach().state == "nobody"
    phone.up()
    (alarm,) = phone.wait()
    assert str(home) in alarm.message and "fix-login" in alarm.message and "needs-decision" in alarm.message
    assert "which database" not in alarm.message
    passes(manager, 2)
    world.session(home)
    assert phone.wait(2)[1].title.endswith("main recovered")
    passes(manager, 2)
    assert len(phone.messages) == 2 and reach().state == "reached"


def test_a_config_broken_after_install_raises_one_alarm(world, manager, phone, home):
    configure(world, phone.url, guardian=QUICK, retry_after="1s", ping_url=phone.http("/uuid"))
    world.session(home)
    install(world, home)
    good = world.config.read_text()
    wait_for(lambda: any(request.path == "/uuid" for request in phone.requests))
    phone.status = 503
    world.configure(good.replace("confirm", "confrim"))
    wait_for(lambda: any(d.error == "HTTP 503" for d in deliveries()))
    phone.status = 200
    (alarm,) = phone.wait()
    assert "unknown key 'guardian.confrim'" in alarm.message and "guardian.confirm?" in alarm.message
    passes(manager, 3)
    assert len(phone.messages) == 1 and world.log().count("action=escalate") == 1
    assert any(request.path == "/uuid/fail" for request in phone.requests)
    world.configure(good)
    assert phone.wait(2)[1].title.endswith("recovered")


def test_reminders_go_out_while_the_config_stays_broken(world, manager, phone, home):
    configure(world, phone.url, guardian=QUICK, remind_after="1s")
    world.session(home)
    install(world, home)
    world.configure("[alarms")
    assert phone.wait(2)[1].message.startswith("Still: ")


def test_a_pass_that_fails_for_another_reason_alarms_with_its_own_words(world, manager, phone, home):
    configure(world, phone.url, guardian='interval = "1h"')
    world.session(home)
    install(world, home)
    configure(world, phone.url)  # without `homes`
    manager.ctl("stop", units.TIMER)
    wait_for(lambda: manager.ctl("start", units.PASS, code=None).returncode)
    assert "no home to guard" in phone.wait()[0].message


def test_a_watcher_that_systemd_gave_up_on_raises_one_alarm(world, manager, phone, home):
    configure(world, phone.url, guardian=QUICK)
    world.session(home)
    install(world, home)
    manager.ctl("stop", units.TIMER)
    unit = units.instance(units.WATCHER, str(home))

    def crash():
        if pid := int(manager.show(unit, "MainPID")):
            os.kill(pid, signal.SIGKILL)
            wait_for(lambda: not is_running(pid))
        return manager.show(unit, "ActiveState") == "failed"

    wait_for(lambda: manager.show(unit, "ActiveState") == "active")
    crash()
    wait_for(lambda: manager.show(unit, "NRestarts") == "1")
    world.fm("alarm", "unit-failed", unit)  # as systemd 254 and later would, for a crash that a restart mends
    wait_until_quiet(manager)
    assert phone.messages == []
    wait_for(crash, "the start limit")
    (alarm,) = phone.wait()
    assert f"{home}: systemd gave up on the watcher: it was killed by signal" in alarm.message
    manager.ctl("start", units.TIMER)
    wait_for(lambda: manager.show(unit, "ActiveState") == "active")
    passes(manager, 2)
    assert [message for message in phone.messages if "recovered" not in message.title] == [alarm]


def test_install_says_when_no_channel_reaches_an_absent_person(world, manager, phone, home):
    done = install(world, home)
    assert "alarm add" in done.stdout + done.stderr
    world.fm("alarm", "add", phone.url)
    done = install(world, home)
    assert "alarm add" not in done.stdout + done.stderr


def test_a_pass_by_hand_sends_before_it_exits(world, manager, home):
    seam = world.script("seam", f'printf "%s\\n" "$MARK" "$@" >> {world.root}/calls')
    env = {"FM_GUARDIAN_ESCALATE_CMD": seam, "MARK": "inherited", "FM_GUARDIAN_CONFIRM_SECS": 0}
    session = world.session(home)
    world.fm("--home", home, env=env)
    session.kill()
    session.wait()
    for _ in range(3):
        world.fm("--home", home, env=env)
    mark, named, summary = (world.root / "calls").read_text().splitlines()
    assert (mark, named) == ("inherited", str(home)) and "session" in summary


def test_no_channel_leaks_its_secret(world, manager, phone, home):
    """Each kind of channel fails while quoting its own secret. Then everything that we wrote is searched."""
    host, secret = f"127.0.0.1:{phone.port}", "hunter2hunter2"
    leak = f"echo {secret}; echo {secret} >&2; exit 1"
    world.script("herdr", leak)
    urls = [
        f"ntfy://{host}/{secret}?mode=private",
        f"ntfys://user:{secret}@{host}/topic?mode=private",
        f"json://{host}/{secret}?+Authorization={secret}",
        f"gotify://{host}/{secret}",
        f"mailto://user:{secret}@{host}?from=a@example.invalid&to=b@example.invalid&smtp=127.0.0.1",
    ]
    (home / "config").mkdir()
    (home / "config/wedge-alarm").write_text(f"command:true; {leak}\n{secret}\ntgram://{secret}\nosascript\n")
    options = {"escalate_cmd": str(world.script(secret, leak)), "ping_url": phone.http(f"/{secret}")}
    configure(world, "desktop", "herdr", f"command:{leak}", guardian=QUICK, timeout="3s", **options)
    phone.status = 401
    printed = [world.fm("alarm", "add", url) for url in urls]
    printed.append(world.fm("alarm", "add", f"tgram://{secret}", code=2))
    session = world.session(home)
    printed.append(install(world, home))
    passes(manager, 1)
    session.kill()
    session.wait()
    wait_for(
        lambda: sum(bool(d.error) for d in deliveries()) == 13 and "ping-failed" in world.log(), timeout=120
    )
    printed.append(world.fm("alarm", "test", code=1))
    assert sum(secret in request.path + request.body for request in phone.requests) >= 4
    for command in ("alarm list", "config show", "config check", "status", "report", "doctor"):
        printed += [world.fm(*command.split(), *form, code=None) for form in ([], ["--json"])]
        assert printed[-1].returncode != 2, printed[-1].stderr
    world.configure(world.config.read_text() + f'\nchannel = "{secret}')
    wait_for(lambda: "the config is broken" in world.log())
    printed.append(world.fm("alarm", "list", code=78))
    manager.ctl("stop", units.TIMER)
    places = {"output": "".join(done.stdout + done.stderr for done in printed)}
    places["journal"] = json.dumps(manager.journal())
    places["units"] = manager.ctl("show", "--all", "fm-*").stdout
    for folder in (
        world.user / ".local",
        world.user / ".config/systemd",
        world.run_dir / "fm-guardian",
        home / "state",
    ):
        for path in folder.rglob("*"):
            with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                places[str(path)] = path.read_text("latin-1")
    assert (
        "alarm-failed" in places["journal"]
        and "HTTP 401" in places[f"{world.user}/.local/state/fm-guardian/guardian.sqlite3"]
    )
    assert [name for name, text in places.items() if secret in text] == []
