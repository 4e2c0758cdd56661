"""The real agents under the installed monitor: each stop on the phone, and each recovery."""

import time

import pytest

from tests.support.monitoring import configure, lines, stored, wait_line
from tests.support.ntfy import Ntfy
from tests.support.world import is_running

NO_POLL = '"1h"'


def only(*harnesses):
    return pytest.mark.parametrize("agent", harnesses, indirect=True)


@pytest.fixture
def phone(world, manager, agent):
    """Claude and Codex need no poll: their records tell the monitor."""
    with Ntfy() as server:
        configure(world, server, ask_after=2, poll=NO_POLL if agent.harness in ("claude", "codex") else 2)
        world.fm("install")
        yield server


def wait_state(agent, state):
    try:
        agent.wait(lambda: [row.state for row in stored().values()] == [state], f"the store to say {state}")
    except AssertionError as error:
        error.add_note(repr(stored()))
        raise


def provoke(agent, *modes, until=None):
    agent.model.play(*modes, until=until)
    agent.deliver(f"Any news of {' '.join(modes) or 'work'}")


def test_a_failed_login_a_recovery_and_a_crash(agent, phone):
    agent.start().say("hello")
    wait_state(agent, "idle")
    provoke(agent, "401")
    assert "tmux attach -t" in wait_line(phone, f"({agent.harness}): stopped: needs a login")
    agent.model.answering.clear()
    provoke(agent)
    wait_state(agent, "working")
    wait_line(phone, "Recovered", "needs a login")
    agent.kill()
    wait_line(phone, f"({agent.harness}): crashed, in the middle of a turn")
    assert len(lines(phone)) == 3


@only("claude", "codex")
def test_a_429_a_limit_a_prompt_and_a_quit(agent, phone):
    if agent.harness == "claude":
        agent.subscribe()
    agent.start(*(["--permission-mode", "default"] if agent.harness == "claude" else []))
    provoke(agent, "429")
    wait_line(phone, "stopped: rate limited. It has lasted")
    reset = int(time.time()) + 7200
    provoke(agent, "limit", until=reset)
    wait_line(phone, "at its usage limit until", time.strftime("%H:%M", time.localtime(reset)))
    provoke(agent)
    wait_line(phone, "Recovered", "usage limit")
    agent.wait_idle()
    agent.model.play("permission")
    agent.draft("Start the log")
    agent.keys("Enter")
    wait_line(phone, "asks for permission. It has lasted")
    agent.model.play()
    agent.keys("Escape")
    wait_line(phone, "Recovered", "asks for permission")
    agent.wait_idle()
    agent.draft("/quit")
    agent.wait(lambda: agent.keys("Enter") or time.sleep(1) or not is_running(agent.pid), "it to quit")
    agent.wait(lambda: stored() == {}, "the quit to be seen")
    assert len(lines(phone)) == 5, lines(phone)  # the limit replaces the 429, with no notice
