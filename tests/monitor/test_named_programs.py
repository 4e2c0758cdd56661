"""`agents.programs` under a running monitor."""

from tests.support.monitoring import configure, start_monitor, stored
from tests.support.world import wait_for


def test_a_running_monitor_follows_an_edit_of_the_named_programs(world, phone):
    configure(world, phone, poll=1)
    for name in ("claude", "my-agent"):
        world.tmux("new-session", "-d", "-n", f"a-{name}", "-c", world.root, world.agent_program(name), "600")
    start_monitor(world)
    wait_for(lambda: list(stored()) == ["a-claude"], "the known program alone")
    configure(world, phone, poll=1, agents='watch = "all"\nprograms = ["my-agent"]')
    assert wait_for(lambda: stored().get("a-my-agent"), "the named program").harness == "my-agent"
