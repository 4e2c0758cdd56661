import os
import shutil
import sys

import pytest

from fm_guardian.home.layout import Home
from fm_guardian.home.session import Sighting, claim, read_session
from fm_guardian.host import proc
from tests.support.fleet import end
from tests.support.world import age, is_running, wait_for


def lock(home, pid, seconds_ago=0):
    (home / "state/.lock").write_text(f"{pid}\n")
    age(home / "state/.lock", seconds_ago)


def state(home, known=None):
    return read_session(Home(str(home)), known).state


@pytest.mark.parametrize("harness", ["claude", "codex", "opencode", "pi", "grok", "kimi", "cursor-agent"])
def test_a_session_is_absent_then_alive_then_a_zombie_then_gone(world, harness):
    home = world.home()
    assert state(home) == "absent"
    agent = world.session(home, harness)
    assert state(home) == "alive"
    agent.kill()
    wait_for(lambda: not is_running(agent.pid))
    assert state(home) == "ended"
    agent.wait()
    assert state(home) == "ended"


def test_a_stranger_is_unknown_until_it_claims_the_home(world):
    home, stranger = world.home(), world.spawn("sleep", "600")
    lock(home, stranger.pid)
    assert state(home) == "unknown"
    claim(Home(str(home)), proc.read(stranger.pid))
    assert state(home) == "alive"
    end(stranger)
    assert state(home) == "ended"


def test_a_python_with_an_agents_name_in_its_arguments_is_no_agent(world):
    home = world.home()
    lock(home, world.spawn(sys.executable, "-c", "import time; time.sleep(600)", "/home/claude/x").pid)
    assert state(home) == "unknown"


def test_a_step_of_the_clock_does_not_kill_a_live_session(world):
    home = world.home()
    lock(home, world.session(home).pid, seconds_ago=86400 * 400)  # as old as a forward step makes it look
    assert state(home) == "alive"


def test_a_remembered_process_is_judged_by_boot_and_start_ticks_alone(world):
    home, agent = world.home(), world.spawn(world.agent_program(), "600", cwd="/")
    lock(home, agent.pid, seconds_ago=3600)
    writing = f"{agent.pid}@{os.stat(home / 'state/.lock').st_mtime!r}"
    fingerprint = proc.read(agent.pid).fingerprint
    assert state(home, Sighting(writing, fingerprint)) == "alive"
    assert state(home, Sighting(writing, f"{fingerprint}1")) == "ended"
    assert state(home, Sighting(writing, f"earlier-boot{fingerprint}")) == "ended"


@pytest.mark.parametrize("program", ["sleep", "claude"])
def test_a_reused_pid_does_not_hold_the_lock(world, program):
    home = world.home()
    newcomer = world.spawn(shutil.which(program) or world.agent_program(), "600", cwd="/")
    lock(home, newcomer.pid, seconds_ago=3600)
    assert state(home) == "ended"


def test_another_homes_agent_does_not_hold_the_lock(world):
    home, other = world.home(), world.home("other")
    lock(home, world.session(other).pid)
    assert (state(home), state(other)) == ("ended", "alive")


@pytest.mark.parametrize("content", ["", "0", "-1", "abc", "9" * 30])
def test_a_lock_without_a_pid_holds_nothing(world, content):
    home = world.home()
    lock(home, content)
    assert state(home) == "ended"
