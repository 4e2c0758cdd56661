"""How soon crashed agents are back, at the default settings. It takes about two minutes.

Usage: python -m benchmarks.restore
"""

import statistics
import time

from benchmarks.measure import show
from tests.support.monitoring import start_monitor, stored
from tests.support.restoring import ON, crash, talking_agent, wait_back, wait_recorded
from tests.support.world import World, is_running, wait_for

HARNESSES = ("claude", "codex")


def ten_agents(world):
    """On a server that goes down with the user manager."""
    manager = world.start_manager()
    world.fm("install", "--restore")
    world.run("systemd-run", "--user", "tmux", "-f", "/dev/null", "-L", "unit", "-D")
    wait_for(lambda: list(world.run_dir.glob("tmux-*/unit")), "the server")
    names = [f"agent{number}" for number in range(10)]
    agents = {
        name: talking_agent(world, name, HARNESSES[number % 2], server="unit")
        for number, name in enumerate(names)
    }
    wait_recorded(*agents.values())
    return manager, agents


def show_times(what, took, goal):
    figure = f"median {statistics.median(took):.1f} s, worst {max(took):.1f} s"
    show(
        f"kill -9 to the resumed program's first line, {what}, of {len(took)}",
        figure,
        f"{goal} s",
        max(took) < goal,
    )


def with_rebuilt_variables():
    """The monitor is down at the kill, so this counts its start, a login shell and direnv too."""
    with World() as world:
        world.configure(f"[agents]\n{ON}\n")
        (world.user / ".bash_profile").write_text("export DATABASE_URL=production\n")
        (world.root / ".envrc").write_text("export DATABASE_URL=staging\n")
        world.run("direnv", "allow", world.root)
        monitor, took = start_monitor(world), []
        for number in range(6):
            name = f"agent{number}"
            agent = talking_agent(world, name, HARNESSES[number % 2], launch="direnv exec . {}")
            wait_recorded(agent)
            monitor.kill()
            monitor.wait()
            killed = time.time()
            crash(agent)
            monitor = start_monitor(world)
            start = wait_back(agent, name)
            assert start["env"]["DATABASE_URL"] == "staging"
            took.append(start["at"] - killed)
        show_times("variables rebuilt", took, 3)


def main():
    with_rebuilt_variables()
    with World() as world:
        manager, agents = ten_agents(world)
        took = []
        for name, agent in list(agents.items())[:6]:
            killed = time.time()
            crash(agent)
            took.append(wait_back(agent, name)["at"] - killed)
        show_times("variables at hand", took, 1)

        wait_recorded(*agents.values())
        manager.stop()
        wait_for(lambda: not any(is_running(agent.pid) for agent in agents.values()), "the agents to go down")
        began, old = time.monotonic(), {agent.pid for agent in agents.values()}
        manager.start()

        def are_back():
            return sum(row.state == "idle" and row.pid not in old for row in stored().values()) == len(agents)

        wait_for(are_back, "all ten", 600)
        seconds = time.monotonic() - began
        show("the user manager's start to ten agents ready", f"{seconds:.0f} s", "120 s", seconds < 120)


if __name__ == "__main__":
    main()
