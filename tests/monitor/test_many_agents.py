"""Thirty agents with one cause are one message and one recovery notice."""

import os
import signal
import time

import pytest

from tests.support.monitoring import configure, named_agent, start_monitor, wait_stored

COUNT = int(os.environ.get("FM_TEST_CROWD", "6"))


@pytest.fixture
def crowd(world, phone, request):
    configure(world, phone)
    names = [f"{request.node.name[5:10]}{number}" for number in range(COUNT)]
    agents = {name: named_agent(world, name) for name in names}
    start_monitor(world)
    wait_stored(**dict.fromkeys(agents, "idle"))
    return agents


def test_death_of_their_tmux_server(world, phone, crowd):
    os.kill(int(world.tmux("display", "-p", "#{pid}")), signal.SIGKILL)
    (alarm,) = phone.wait(1)
    assert alarm.title == f"{COUNT} agents: the tmux server died"
    for name, old in crowd.items():
        named_agent(world, name, launch=f"{{}} --resume {old.conversation}")
    assert phone.wait(2)[1].title == f"{COUNT} agents recovered"
    assert len(phone.messages) == 2


def test_limit_of_their_account(phone, crowd):
    reset = int(time.time()) + 7200
    for agent in crowd.values():
        agent.play("limit", until=reset)
        phone.wait(1)
    wait_stored(**dict.fromkeys(crowd, "limited"))
    for agent in crowd.values():
        agent.play("finished")
    assert phone.wait(2)[1].title == f"{COUNT} agents recovered"
    assert len(phone.messages) == 2
