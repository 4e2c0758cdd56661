"""Relaunching in a checkout, with real tmux and systemd, and a spawn script that notes how it was called."""

import os
import shutil
import signal

import pytest

from tests.support import monitoring
from tests.support.fake_herdr import FakeHerdr
from tests.support.fleet import add_mate, configure, dead_home, healthy_home, ledger
from tests.support.ntfy import Ntfy
from tests.support.stand_in_agent import StandIn
from tests.support.world import is_running, wait_for


@pytest.fixture
def fleet(world, manager):
    main, _ = healthy_home(world)
    record = {"window": "firstmate:fm-mate", "harness": "codex", "model": "big", "effort": "default"}
    mate = add_mate(world, main, dead_home(world, "mate"), **record)
    agent = f"echo \\$\\$ >state/.lock; exec {world.agent_program('codex')} 600"
    spawn, calls = ledger(world, "spawn", f'tmux new-window -d -t firstmate: -n fm-mate -c {mate} "{agent}"')
    (main / "bin").mkdir()
    (main / "bin/fm-watch-arm.sh").touch()
    shutil.copy(spawn, main / "bin/fm-spawn.sh")
    configure(world, [main])
    return mate, calls


def window(world, name, command):
    world.tmux("new-session", "-d", "-s", "firstmate", "-n", name, *command)
    shown = ("display-message", "-p", "-t", f"firstmate:{name}")
    wait_for(lambda: world.tmux(*shown, "#{pane_current_command}") == command[0].rpartition("/")[2])
    return int(world.tmux(*shown, "#{pane_pid}"))


@pytest.mark.parametrize("pane", ["no server", "window gone", "agent exited"])
def test_a_mate_is_relaunched_as_recorded_where_no_agent_runs(world, fleet, pane):
    mate, calls = fleet
    if pane == "window gone":  # tmux would answer for this one, whose name only starts the same
        neighbour = window(world, "fm-mate-two", [str(world.agent_program()), "600"])
    elif pane == "agent exited":
        window(world, "fm-mate", ["bash", "--norc"])
    assert "its agent is running" in world.fm("relaunch", "mate").stdout
    assert calls() == [["mate", "--secondmate", "--harness", "codex", "--model", "big", "--backend", "tmux"]]
    assert is_running(int((mate / "state/.lock").read_text()))
    assert world.tmux("list-windows", "-a", "-F#W").split().count("fm-mate") == 1
    assert "FM_" not in world.tmux("show-environment", "-g")
    assert pane != "window gone" or is_running(neighbour)
    assert "is not dead" in world.fm("relaunch", "mate", code=1).stderr


def test_a_mate_that_left_its_shell_in_herdr_is_relaunched(world, fleet):
    (mate, calls), herdr = fleet, FakeHerdr(world)
    shell = herdr.run("w1:p1", ["bash", "--norc", "-i"], agent="codex", status="working")
    record = {"window": "default:w1:p1", "backend": "herdr", "harness": "codex"}
    world.task(world.root / "main", "mate", kind="secondmate", home=mate, **record)
    window(world, "other", ["bash", "--norc"])  # for the spawn script, which knows only tmux
    assert "its agent is running" in world.fm("relaunch", "mate").stdout
    assert calls() == [["mate", "--secondmate", "--harness", "codex", "--backend", "herdr"]]
    assert not is_running(shell)


@pytest.mark.parametrize("program", ["claude", "vim"])
def test_a_pane_that_runs_anything_else_is_left_alone(world, fleet, program):
    pid = window(world, "fm-mate", [str(world.agent_program(program)), "600"])
    assert "is in use" in world.fm("relaunch", "mate", code=1).stderr
    assert (fleet[1](), is_running(pid)) == ([], True)


def test_a_failed_probe_relaunches_nothing_and_keeps_its_error(world, fleet):
    world.script("tmux", "echo 'fork failed' >&2; exit 1")
    try:
        assert "could not tell what its pane holds" in world.fm("relaunch", "mate", code=1).stderr
        assert "fork failed" in world.fm("--list").stdout
        assert fleet[1]() == []
    finally:
        (world.bin / "tmux").unlink()


def test_exit_zero_without_an_agent_is_a_failure(world, fleet):
    (world.root / "main/bin/fm-spawn.sh").write_text("#!/bin/sh\n")
    failed = world.fm("relaunch", "mate", env={"FM_GUARDIAN_GRACE": 2}, code=1)
    assert "the agent exited at once" in failed.stderr


def test_an_unknown_id_names_the_known_ones(world, fleet):
    assert "It has: mate" in world.fm("relaunch", "mat", code=1).stderr


def test_a_shell_inside_script_is_a_bare_shell(world, fleet):
    wrapper = window(world, "fm-mate", ["script", "-qc", "bash --norc", "/dev/null"])
    wait_for(lambda: "bash" in world.tmux("capture-pane", "-pt", "firstmate:fm-mate"), "its prompt")
    assert "its agent is running" in world.fm("relaunch", "mate").stdout
    wait_for(lambda: not is_running(wrapper), "the old pane to close")


def test_a_program_inside_script_is_left_alone_and_named_in_a_whole_sentence(world, fleet):
    wrapper = window(world, "fm-mate", ["script", "-qc", "echo ready; exec sleep 600", "/dev/null"])
    wait_for(lambda: "ready" in world.tmux("capture-pane", "-pt", "firstmate:fm-mate"), "its program")
    cause = "its pane firstmate:fm-mate is in use (sleep is in the foreground)"
    assert world.fm("relaunch", "mate", code=1).stderr.splitlines() == [
        f"fm-guardian: mate was not relaunched: {cause}",
        "  Fix that, then try again.",
    ]
    assert (fleet[1](), is_running(wrapper)) == ([], True)


@pytest.mark.parametrize("by_command", [False, True])
def test_a_relaunch_is_one_quiet_message(world, fleet, by_command):
    (mate, _), main = fleet, world.root / "main"
    agent = f"echo \\$\\$ >state/.lock; exec {world.agent_program()} 600"
    start, _ = ledger(world, "start-mate", f'tmux new-session -d -c "$1" "{agent}"')
    with Ntfy() as phone:
        guardian = {"relaunch_cmd": start} if by_command else {}
        configure(world, [main], guardian=guardian, alarms={"channels": [phone.url]})
        wait_for(lambda: world.fm() and phone.messages, "the message")
        world.fm()
        (message,) = phone.messages
    assert (message.title, message.message) == (
        "mate: was relaunched",
        f"{mate}: its session had ended, and was relaunched.",
    )
    assert [request.priority for request in phone.requests] == ["low"]


def test_the_alarm_for_a_dead_mate_with_no_work_gives_the_command_that_relaunches_it(world):
    main, _ = healthy_home(world)
    mate = add_mate(world, main, world.home("mate"))
    with Ntfy() as phone:
        monitoring.configure(world, phone, homes=[main], agents="", guardian='relaunch_cmd = "true"')
        agent = StandIn.in_tmux(world, window="mate", home=mate, cwd=mate, shell=True)
        monitoring.start_monitor(world)
        wait_for(lambda: [row.role for row in monitoring.stored().values()] == ["session"], "its session")
        os.kill(agent.pid, signal.SIGKILL)
        assert f"Run `fm-guardian relaunch mate --home {main}`" in monitoring.wait_line(phone, "crashed")
