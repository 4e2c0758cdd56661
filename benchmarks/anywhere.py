"""Agents with no pane: how soon a stop is known, and what watching them costs.

Usage: python -m benchmarks.anywhere [SECONDS [AGENTS]]. The cost is measured with the real programs, so it
needs FM_TEST_AGENTS, and about 300 MB of memory for each agent.
"""

import contextlib
import itertools
import os
import sys
import time

from benchmarks.measure import cpu_of_cgroup, megabytes_of, show
from benchmarks.monitor import HARNESSES, REAL_AGENTS, install, worst_time_to_store
from fm_guardian.host import units
from tests.live.outside import Outside
from tests.support.monitoring import stored, wait_stored
from tests.support.ntfy import Ntfy
from tests.support.real_agent import SETUPS, RealAgent
from tests.support.terminals import Terminal
from tests.support.world import World, wait_for


def time_to_know():
    with World() as world, Ntfy() as phone:
        install(world, phone)
        for harness in HARNESSES:
            agent = Terminal(world).stand_in(harness, harness)
            wait_for(lambda name=harness: name in stored(), "the agent")
            # The stand-in has no daemon, which alone would show Codex's prompt.
            took = worst_time_to_store(agent, harness, with_prompt=harness == "claude")
            show(f"{harness} with no pane: a stop to the store, worst", f"{took:.2f} s", "2 s", took <= 2)
            agent.quit()
            wait_stored(**{harness: None})


def idle_share(count, seconds, *, half_outside):
    """The monitor's share of a core, in percent. Each agent has had one turn."""
    with World() as world, Ntfy() as phone, contextlib.ExitStack() as running:
        manager = install(world, phone)
        kinds = [RealAgent(world, os.path.abspath(REAL_AGENTS), harness) for harness in SETUPS]
        for each in kinds:
            running.callback(each.close)
        for number, agent in zip(range(count), itertools.cycle(kinds)):
            if half_outside and number % 2:
                outside = Outside(agent).start()
                outside.prompts = number
                outside.prompt()
            else:
                agent.start().say(f"Errand number {number + 1}")
        time.sleep(40)  # past the looks that a start and a key cause
        states = [(row.place, row.state) for row in stored().values()]
        show("  places and states", {each: states.count(each) for each in sorted(set(states))})
        cgroup = manager.show(units.MONITOR, "ControlGroup")
        before = cpu_of_cgroup(cgroup)
        time.sleep(seconds)
        share = (cpu_of_cgroup(cgroup) - before) / seconds * 100
        size = megabytes_of(int(manager.show(units.MONITOR, "MainPID")))
        place = "half with no pane" if half_outside else "all in tmux"
        show(f"{count} idle agents of {len(kinds)} kinds, {place}", f"{share:.3f}% of a core, {size:.0f} MB")
        return share


def main(seconds=120, count=30):
    time_to_know()
    if REAL_AGENTS:
        in_tmux, mixed = (idle_share(count, seconds, half_outside=each) for each in (False, True))
        show(
            "half with no pane against all in tmux", f"{mixed / in_tmux:.2f}x", "1.5x", mixed <= 1.5 * in_tmux
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
