"""Whichever program of the user's starts a tmux server, the end of our unit leaves that server running."""

import os
import signal

import pytest

from fm_guardian.host import proc, units
from tests.support.fleet import QUICK, beat, configure, dead_home, healthy_home, holder_pid
from tests.support.stand_in_agent import StandIn
from tests.support.world import is_running, wait_for


def starts_a_server(world, then=""):
    """A script's text, and a function that gives the pid of the agent on the server that it starts."""
    path = world.root / "agent.pid"
    text = (
        f"[ -s {path} ] || tmux -L theirs new-session -dPF '#{{pane_pid}}' 'exec sleep 600' >{path}\n{then}"
    )
    return text, lambda: int(wait_for(path.read_text, "the server"))


def with_scripts(home, body):
    (home / "bin").mkdir()
    for name in ("fm-watch.sh", "fm-watch-arm.sh"):
        (home / "bin" / name).write_text(f"#!/bin/bash\n{body}\n")
        (home / "bin" / name).chmod(0o755)


def assert_outlives_uninstall(world, manager, agent, unit):
    assert proc.unit_of(proc.read(agent).parent).startswith(unit)
    world.fm("uninstall")
    wait_for(lambda: not manager.active("fm-*"), "every unit to end")
    assert is_running(agent)


def test_the_keeper_leaves_it_and_can_be_armed_again(world, manager):
    home = dead_home(world)
    body, agent = starts_a_server(world, "echo $FM_SECONDMATE_LIVENESS_SECS >interval; exec sleep 600")
    with_scripts(home, body)
    configure(world, [home], guardian=QUICK)
    world.fm("install")
    agent()
    first = holder_pid(home, ".fm-guardian-keeper.lock")
    session = world.session(home)
    wait_for(lambda: not is_running(first) and not manager.active("fm-fleet-*"), "the keeper to leave")
    assert is_running(agent())
    assert int((home / "interval").read_text()) > 999_999  # a later watcher would relaunch secondmates
    session.kill()
    session.wait()
    wait_for(lambda: holder_pid(home, ".fm-guardian-keeper.lock") != first, "a second keeper")
    assert_outlives_uninstall(world, manager, agent(), "fm-fleet-")


def test_the_away_daemon_leaves_it_even_when_it_is_killed(world, manager):
    home = world.home(tasks=["work"])
    body, agent = starts_a_server(world, "echo $$ >>watchers; exec sleep 600")
    with_scripts(home, body)
    (home / "bin/fm-afk-return.sh").write_text("#!/bin/sh\nrm state/.afk\n")
    (home / "bin/fm-afk-return.sh").chmod(0o755)
    beat(home)
    StandIn.in_tmux(world, home=home)
    world.fm("install", "--home", home)
    world.fm("away", "on")
    agent()
    watcher = int(wait_for((home / "watchers").read_text).split()[0])
    os.kill(holder_pid(home, ".supervise-daemon.lock"), signal.SIGKILL)
    wait_for(lambda: not is_running(watcher), "the watcher that it had started to end")
    assert_outlives_uninstall(world, manager, agent(), "fm-guardian-daemon@")


def test_the_watcher_leaves_what_a_check_started(world, manager):
    home, _ = healthy_home(world)
    body, agent = starts_a_server(world)
    world.fm("check", "add", "starts", "--home", home, "--", world.script("starts", body))
    world.fm("install", "--home", home)
    assert_outlives_uninstall(world, manager, agent(), "fm-guardian-watcher@")


@pytest.mark.parametrize(("setting", "unit"), [("channel", units.SENDER), ("arm_launcher", units.PASS)])
def test_the_sender_and_the_pass_leave_what_a_command_started(world, manager, setting, unit):
    home = dead_home(world)
    with_scripts(home, "exec sleep 600")
    body, agent = starts_a_server(world)
    program = str(world.script("starts", body))
    if setting == "channel":
        configure(world, [home], guardian=QUICK, alarms={"channels": [f"command:{program}"]})
    else:
        configure(world, [home], guardian=QUICK | {"arm_launcher": program})
    world.fm("install")
    assert_outlives_uninstall(world, manager, agent(), unit)
