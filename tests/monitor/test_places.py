"""Agents under a real sshd, screen and zellij."""

import os
import signal

import pytest

from tests.support.monitoring import configure, lines, start_monitor, stored, wait_line, wait_stored
from tests.support.places import SESSION, WHERE, shell_in
from tests.support.restoring import crash

MULTIPLEXERS = {"screen": "screen -x ", "zellij": f"zellij attach {SESSION}"}


@pytest.fixture(autouse=True)
def monitor(world, phone):
    configure(world, phone, guardian='wedge_after = "1s"')  # so that our own keys hold no message back
    return start_monitor(world)


@pytest.mark.parametrize("place", ["ssh", *MULTIPLEXERS])
def test_a_prompt_and_a_crash_are_told_with_their_place_and_a_quit_is_not(world, phone, place):
    terminal = shell_in(world, place)
    first = terminal.stand_in(f"quits-{place}")
    wait_stored(**{f"quits-{place}": "idle"})
    first.quit()
    agent = terminal.stand_in(name := f"asks-{place}")
    agent.play("permission")
    line = wait_line(phone, name, "asks for permission", WHERE[place])
    assert (
        ("Attach: " + MULTIPLEXERS.get(place, "")) in line if place in MULTIPLEXERS else "Attach" not in line
    )
    crash(agent)
    wait_line(phone, name, "crashed", WHERE[place])
    assert list(stored()) == [name]
    assert not any("quits-" in each for each in lines(phone))


@pytest.mark.parametrize("place", MULTIPLEXERS)
def test_a_killed_server_is_a_crash_though_its_agent_tidies_up(world, phone, place):
    terminal = shell_in(world, place)
    agent = terminal.stand_in(name := f"killed-{place}")
    agent.play("finished")
    wait_stored(**{name: "idle"})
    os.kill(terminal.host, signal.SIGKILL)
    assert "Attach" not in wait_line(phone, name, "crashed")
    assert stored()[name].evidence == "server: its screen or zellij server was killed"
    assert not agent.pid_file.exists()


@pytest.mark.parametrize("place", MULTIPLEXERS)
def test_detaching_changes_nothing_and_ending_its_server_in_order_is_a_quit(world, phone, place):
    terminal = shell_in(world, place)
    agent = terminal.stand_in(name := f"detached-{place}")
    wait_stored(**{name: "idle"})
    terminal.close()
    terminal.process.wait(30)
    agent.play("working")
    wait_stored(**{name: "working"})
    agent.play("finished")
    wait_stored(**{name: "idle"})
    os.kill(terminal.host, signal.SIGTERM)
    wait_stored(**{name: None})
    assert phone.messages == []


def test_a_connection_that_drops_in_a_turn_is_told(world, phone):
    terminal = shell_in(world, "ssh")
    terminal.stand_in("dropped-ssh").play("working")
    wait_stored(**{"dropped-ssh": "working"})
    terminal.process.kill()
    wait_line(phone, "dropped-ssh", "lost its terminal, in the middle of a turn")
    assert stored()["dropped-ssh"].state == "quit"
