"""How soon crashed agents are back, at the default settings. It takes about two minutes.

Usage: python -m benchmarks.restore
"""

import statistics
import time

from benchmarks.measure import show
from tests.support.monitoring import stored
from tests.support.restoring import crash, talking_agent, wait_back, wait_recorded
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


def main():
    with World() as world:
        manager, agents = ten_agents(world)
        took = []
        for name, agent in list(agents.items())[:6]:
            killed = time.time()
            crash(agent)
            took.append(wait_back(agent, name)["at"] - killed)
        figure = f"median {statistics.median(took):.1f} s, worst {max(took):.1f} s"
        show(f"kill -9 to the resumed program's first line, of {len(took)}", figure, "3 s", max(took) < 3)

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
