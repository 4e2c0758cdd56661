"""An agent that repeats one failing call, under the monitor."""

import os
import signal

import pytest

from tests.support import calls
from tests.support.answering import listen
from tests.support.monitoring import configure, named_agent, start_monitor, stored, wait_line, wait_stored
from tests.support.real_ntfy import RealNtfy
from tests.support.world import wait_for


@pytest.fixture
def looping(world, phone):
    """It began before the monitor did."""
    configure(world, phone, alarms="group_wait = 0")
    agent = named_agent(world, "circler")
    agent.play("working")
    calls.append(agent.transcript, calls.failures(20))
    start_monitor(world)
    assert wait_stored(circler="stalled")["circler"].cause == "loop"
    return agent


def test_it_is_told_and_gets_no_text(world, phone, looping):
    wait_line(phone, "circler", "repeats one failing call")
    assert "make test" not in stored()["circler"].details + world.log()
    world.fm("agent", "say", "circler", "Stop that", code=1)
    assert not looping.received()


def test_it_is_interrupted_from_the_phone(world):
    with RealNtfy() as phone:
        listen(world, phone)
        agent = named_agent(world, "circler")
        agent.play("working")
        calls.append(agent.transcript, calls.failures(15))
        phone.tap(phone.wait("repeats one failing call", "Interrupt"), "Interrupt")
        phone.wait("Outcome: interrupted")
        wait_stored(circler="idle")


def test_another_call_ends_it(looping):
    calls.append(looping.transcript, calls.call(command="cat Makefile"))
    wait_stored(circler="working")


def test_a_crash_in_it_cuts_a_turn(looping):
    os.kill(looping.pid, signal.SIGKILL)
    wait_for(lambda: stored()["circler"].ended, "its end")
    assert stored()["circler"].turn_cut
