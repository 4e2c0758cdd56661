"""The real agents, with a person at the desk."""

import pytest

from fm_guardian.observe import watched
from tests.live.test_monitor import wait_state
from tests.support.monitoring import configure, lines, start_monitor, stored, wait_line
from tests.support.ntfy import Ntfy
from tests.support.terminals import Terminal


@pytest.mark.parametrize(
    ("agent", "command"),
    [("claude", "/model"), ("claude", "/permissions"), ("codex", "/model"), ("codex", "/permissions")],
    indirect=["agent"],
)
def test_a_menu_that_they_opened_is_no_alarm_until_they_leave_it_standing(world, agent, command):
    with Ntfy() as phone:
        configure(world, phone, poll=1)
        agent.start().say("hello")
        start_monitor(world)
        wait_state(agent, "idle")
        terminal = Terminal(world, "tmux", "-u", "attach")
        agent.wait(lambda: world.tmux("list-clients"), "the terminal")
        agent.draft(command)
        terminal.type("\r")
        terminal.set_last_key()
        wait_state(agent, "asking")
        (each,) = watched.from_rows(stored().values()).values()
        assert each.is_in_a_menu, (each.status, agent.screen())
        assert not lines(phone)
        assert b"fm-guardian:" not in terminal.output
        world.tmux("detach-client")
        wait_line(phone, "waits at a dialog")
