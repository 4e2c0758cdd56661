"""The monitor and a restore in herdr, against its stand-in."""

import pytest

from tests.support.fake_herdr import FakeHerdr
from tests.support.monitoring import start_monitor, stored, wait_stored
from tests.support.restoring import configure_restore, crash, wait_back, wait_recorded
from tests.support.stand_in_agent import StandIn
from tests.support.world import wait_for


def test_an_agent_that_crashed_in_herdr_comes_back_in_a_new_tab(world, phone):
    configure_restore(world, phone)
    herdr, agent = FakeHerdr(world), StandIn(world, harness="claude")
    herdr.run("w1:p1", ["bash", "--norc", "-i"], label="keel")
    herdr.type("w1:p1", f"{agent.command}\r")
    agent.wait_ready()
    agent.play("finished")
    start_monitor(world)
    assert wait_stored(keel="idle")["keel"].attach == "herdr --session default"
    wait_recorded(agent)
    crash(agent)
    wait_back(agent, "keel")
    assert agent.pane.startswith("default:w1:") and agent.pane != "default:w1:p1"
    assert len(agent.starts()) == 2


@pytest.mark.parametrize("watched_before", [True, False])
def test_an_agent_that_crashed_after_a_handoff_comes_back(world, phone, watched_before):
    configure_restore(world, phone)
    herdr, agent = FakeHerdr(world), StandIn(world, harness="claude")
    herdr.run("w1:p1", ["bash", "--norc", "-i"], label="hull")
    herdr.type("w1:p1", f"{agent.command}\r")
    agent.wait_ready()
    agent.play("finished")
    if watched_before:
        start_monitor(world)
        wait_recorded(agent)
    herdr.hand_off()
    if not watched_before:
        start_monitor(world)
    heir = f":{herdr.servers['default'].pid}:"
    wait_for(lambda: any(heir in row.details for row in stored().values()), "the agent on the new server")
    wait_recorded(agent)
    crash(agent)
    wait_back(agent, "hull")
    assert len(agent.starts()) == 2
