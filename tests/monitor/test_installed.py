"""The monitor as `install` leaves it: a real user manager, real tmux, and a loopback phone."""

import os
import re
import signal
import time

from fm_guardian.alarms import ntfy
from fm_guardian.host import units
from fm_guardian.settings import load
from tests.support.monitoring import (
    configure,
    freeze_monitor,
    ignoring_others,
    lines,
    named_agent,
    stored,
    wait_line,
    wait_stored,
)
from tests.support.person import attach
from tests.support.stand_in_agent import StandIn
from tests.support.world import is_running, wait_for


def test_six_stops_are_each_told_rightly_after_install_and_alarm_add(world, manager, phone):
    assert "Monitor: watching all your agents" in world.fm("install").stdout
    world.configure(f"{world.config.read_text()}{ignoring_others(world)}\n")
    wait_for(lambda: stored() == {}, "other tests' to go")
    world.fm("alarm", "add", phone.url)
    names = {"alder": "claude", "birch": "codex", "cedar": "claude", "elm": "codex"}
    fleet = {
        name: named_agent(world, name, kind)
        for name, kind in (names | {"fir": "claude", "hazel": "claude"}).items()
    }
    fleet["alder"].play("working")
    wait_stored(alder="working", birch="idle", cedar="idle", elm="idle", fir="idle", hazel="idle")
    assert "Nothing needs you. Guarding 6 agents." in world.fm("status").stdout

    reset = time.time() + 3600
    for name, stop in (
        ("birch", "permission"),
        ("cedar", "question"),
        ("elm", "429"),
        ("hazel", "finished"),
    ):
        fleet[name].play(stop)
    fleet["fir"].play("limit", until=int(reset))
    os.kill(fleet["alder"].pid, signal.SIGKILL)
    assert "attach -t fleet:0.0" in wait_line(phone, "alder (claude): crashed, in the middle of a turn")
    wait_line(phone, "fir (claude): at its usage limit until", time.strftime("%H:%M", time.localtime(reset)))
    status = world.fm_json("status", code=1)
    assert {
        each["name"]: (each["state"], each["cause"], each["needs_person"]) for each in status["agents"]
    } == {
        "alder": ("crashed", "killed", True),
        "birch": ("asking", "permission", True),
        "cedar": ("asking", "question", True),
        "elm": ("error", "rate-limit", True),
        "fir": ("limited", None, True),
        "hazel": ("idle", None, False),
    }
    assert status["problems"] == []

    # Rather than wait out the default minute, shorten it: the monitor follows the config file.
    world.configure(world.config.read_text().replace("[agents]\n", "[agents]\nask_after = 1\n"))
    assert "attach -t fleet:1.0" in wait_line(phone, "birch (codex): asks for permission. It has lasted")
    wait_line(phone, "cedar (claude): asks a question. It has lasted")
    wait_line(phone, "elm (codex): stopped: rate limited. It has lasted")
    assert "agent=birch\tharness=codex\tstate=asking\tcause=permission\thome=-" in world.fm("--list").stdout

    for name in ("birch", "cedar", "elm", "fir"):
        fleet[name].play("finished")
    world.tmux("send-keys", "-t", fleet["alder"].pane, f"{fleet['alder'].command}", "Enter")
    for name in ("alder", "birch", "cedar", "elm", "fir"):
        wait_line(phone, "Recovered after", f": {name}. It was")
    assert sorted(name for name in fleet for line in lines(phone) if f"{name} (" in line) == sorted(
        2 * ["alder", "birch", "cedar", "elm", "fir"]
    )
    assert world.fm("status").stdout.startswith("Nothing needs you")
    report = world.fm_json("report")
    assert {each["agent"] for each in report["incidents"]} >= {"alder", "birch", "cedar", "elm", "fir"}
    history = {each["name"]: [one["state"] for one in each["timeline"]] for each in report["agent_history"]}
    assert history["cedar"][-2:] == ["asking", "idle"]
    assert "cedar" in world.fm("report").stdout
    found = world.fm_json("doctor", code=None)["checks"]
    checks = {each["check"]: each["state"] for each in found}
    assert [checks[name] for name in ("config", "homes", "units", "monitor", "agents")] == ["ok"] * 5, found

    world.fm("uninstall")
    assert manager.active("fm-guardian*") == []
    assert stored() == {}
    assert is_running(fleet["hazel"].pid)


def test_a_persons_quit_closed_window_and_closed_server_send_nothing(world, manager, phone):
    configure(world, phone, guardian="wedge_after = 0")
    last, names = named_agent(world, "last-one"), []
    leaving, closing = [], []
    for harness in ("claude", "codex"):
        names += (leaves := f"leaves-{harness}", closed := f"closed-{harness}", inside := f"inside-{harness}")
        leaving.append(named_agent(world, leaves, harness))
        closing.append(named_agent(world, closed, harness))
        for each in (leaving[-1], closing[-1], named_agent(world, inside, harness, server="other")):
            each.play("working")
    attach(world)
    world.fm("install")
    wait_stored(**dict.fromkeys(names, "working"))
    for each in leaving:
        each.quit()
    for each in closing:
        world.tmux("kill-window", "-t", each.pane)
    world.tmux("-L", "other", "kill-server")
    wait_stored(**dict.fromkeys(names))
    world.tmux("detach-client", "-s", "fleet")
    os.kill(last.pid, signal.SIGKILL)
    wait_line(phone, "last-one", "crashed")
    assert len(lines(phone)) == 1


def test_a_crashed_session_and_its_home_are_one_alarm_that_skips_confirm(world, manager, phone):
    home = world.home(tasks=["fix"], kind="ship")
    configure(world, phone, homes=[home], agents="", guardian='confirm = "1h"\ninterval = "1h"')
    session = StandIn.in_tmux(world, harness="claude", home=home, shell=True, window="skipper")
    stranger = named_agent(world, "stranger")
    world.fm("install")
    assert list(wait_stored(skipper="idle")) == ["skipper"]
    assert load().watch == "homes"

    session.play("401")
    wait_line(phone, f"{home}: skipper (claude session): stopped: needs a login")
    assert (
        world.fm("--list").stdout == f"home={home}\tclass=lapsed\taction=none\treason=session-error-login\n"
    )
    session.play("finished")
    wait_line(phone, "Recovered")

    os.kill(stranger.pid, signal.SIGKILL)
    os.kill(session.pid, signal.SIGKILL)
    assert "attach -t fleet:0.0" in wait_line(
        phone, f"{home}: the session is gone (skipper, claude, crashed)"
    )
    assert [each["kind"] for each in world.fm_json("report")["incidents"] if not each["closed"]] == [
        "guardian-dead"
    ]
    assert len(lines(phone)) == 3


def session_with_work(world, phone, confirm):
    home = world.home(tasks=["fix", "paint"], kind="ship")
    configure(world, phone, homes=[home], agents="", guardian=f'confirm = {confirm}\ninterval = "1h"')
    session = StandIn.in_tmux(world, harness="claude", home=home, shell=True, window="skipper")
    world.fm("install")
    wait_stored(skipper="idle")
    return home, session


def test_a_session_that_its_person_quits_is_one_quiet_message_with_the_work_left(world, manager, phone):
    home, session = session_with_work(world, phone, confirm=0)
    attach(world)
    session.quit()
    wait_line(phone, f"{home}: skipper (claude session): was quit; unattended: fix, paint")
    manager.ctl("start", units.PASS)
    assert "the session was quit" in world.fm("status", code=1).stdout
    assert [each["kind"].partition("/")[0] for each in world.fm_json("report")["incidents"]] == [
        "agent-idle-skipper"
    ]
    assert [each.priority for each in phone.requests] == [ntfy.QUIET]
    StandIn.in_tmux(world, harness="claude", home=home, window="relief")
    wait_stored(skipper=None)
    assert all(each["closed"] for each in world.fm_json("report")["incidents"])


def test_a_session_that_is_quit_with_nobody_typing_is_an_alarm_that_says_so(world, manager, phone):
    home, session = session_with_work(world, phone, confirm=0)
    session.quit()
    wait_line(phone, f"{home}: the session was quit (skipper, claude); unattended: fix, paint")
    assert [each.priority for each in phone.requests] == [ntfy.URGENT]


def test_a_pass_that_sees_an_end_before_the_monitor_does_leaves_the_alarm_until_its_cause_is_known(
    world, manager, phone
):
    home, session = session_with_work(world, phone, confirm=0)
    monitor = int(manager.show(units.MONITOR, "MainPID"))
    freeze_monitor(monitor)
    try:
        session.quit()
        wait_for(lambda: not is_running(session.pid), "the session to exit")
        manager.ctl("start", units.PASS)
        assert world.fm_json("report")["incidents"] == []
    finally:
        os.kill(monitor, signal.SIGCONT)
    wait_line(phone, f"{home}: the session was quit (skipper, claude)")


def test_a_session_that_is_ended_in_a_turn_is_an_alarm_that_skips_confirm(world, manager, phone):
    home, session = session_with_work(world, phone, confirm='"1h"')
    session.play("working")
    os.kill(session.pid, signal.SIGTERM)
    wait_line(phone, f"{home}: the session was ended in the middle of a turn (skipper, claude)")


def test_the_pass_starts_a_stopped_monitor_and_reports_one_that_cannot_start(world, manager, phone):
    home = world.home(tasks=["fix"], kind="ship")
    configure(world, phone, homes=[home], guardian='confirm = 0\ninterval = "1h"')
    session = world.session(home)
    world.fm("install")
    manager.ctl("stop", units.TIMER, units.PASS)
    manager.ctl("stop", units.MONITOR)
    assert "the monitor is down" in world.fm("status", code=1).stdout
    assert re.search(r"(?m)^fm_guardian_monitor_up{.*} 0.0$", world.fm("status", "--prometheus").stdout)
    manager.ctl("start", units.PASS)
    wait_for(lambda: world.fm_json("--list")["monitor"] == "running", "the pass to start it")
    manager.ctl("start", units.PASS)
    assert phone.messages == []

    manager.ctl("stop", units.MONITOR)
    drop_in = world.user / f".config/systemd/user/{units.MONITOR}.d/refuse.conf"
    drop_in.parent.mkdir()
    drop_in.write_text("[Unit]\nRefuseManualStart=yes\n")
    manager.ctl("daemon-reload")
    session.kill()
    session.wait()
    manager.ctl("start", units.PASS)
    wait_line(phone, f"{home}: the session is gone", "the monitor is down")
    wait_line(phone, "fm-guardian: the monitor is down, so no agent is watched")


def test_a_monitor_that_is_not_installed_is_no_alarm_but_fails_doctor(world, manager, phone):
    home = world.home()
    configure(world, phone, homes=[home], agents="")
    world.fm("install")
    manager.ctl("disable", "--now", units.MONITOR)
    (world.user / ".config/systemd/user" / units.MONITOR).unlink()
    manager.ctl("daemon-reload")
    manager.ctl("start", units.PASS)
    assert world.fm_json("status")["monitor"] == "not-installed"
    checks = {each["check"]: each["state"] for each in world.fm_json("doctor", code=None)["checks"]}
    assert (checks["monitor"], checks["units"]) == ("warn", "fail")


def test_agents_that_exit_as_the_user_manager_goes_down_have_crashed(world, manager, phone):
    configure(world, phone)
    world.fm("install")
    # The server's unit stops first, and the monitor sees its agents leave in order.
    server = ["tmux", "-f", "/dev/null", "-L", "unit", "-D"]
    linger = f"ExecStopPost=/bin/sh -c 'until [ -e {world.root}/go-on ]; do sleep 0.1; done'"
    world.run("systemd-run", "--user", "-p", f"After={units.MONITOR}", "-p", linger, *server)
    wait_for(lambda: list(world.run_dir.glob("tmux-*/unit")), "the server")
    named_agent(world, "early", server="unit")
    late, quit_before = named_agent(world, "late"), named_agent(world, "gone")
    wait_stored(early="idle", late="idle", gone="idle")
    quit_before.quit()
    wait_stored(gone=None)

    manager.ctl("--no-block", "exit")
    wait_stored(early="crashed")
    (world.root / "go-on").touch()
    wait_for(lambda: world.fm_json("--list")["monitor"] == "down", "the monitor to stop")
    manager.stop()
    late.quit()  # as a session's scope is ended after the manager
    manager.start()
    found = wait_stored(late="crashed")
    assert {name: row.cause for name, row in found.items()} == {"early": "reboot", "late": "reboot"}
    wait_line(phone, "early (claude): went down with the machine")
    wait_for(lambda: "late (claude): went down with the machine" in world.fm("alarm", "list").stdout)
