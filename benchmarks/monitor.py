"""How soon the monitor knows and tells, and what it costs. It takes about twenty minutes.

Usage: python -m benchmarks.monitor [SECONDS [AGENTS...]]: how long to measure the idle units, and over how
many agents. With FM_TEST_AGENTS set, `agent list` is compared with the real `claude agents --json`.
"""

import os
import signal
import statistics
import sys
import time
from pathlib import Path

from benchmarks.measure import cheapest_of_each, cost, cpu_of_cgroup, megabytes_of, show
from fm_guardian.host import proc, units
from tests.support.fleet import await_passes
from tests.support.monitoring import named_agent, stored, wait_line, wait_stored
from tests.support.ntfy import Ntfy
from tests.support.real_agent import RealAgent
from tests.support.world import COMMAND, World, wait_for

REAL_AGENTS = os.environ.get("FM_TEST_AGENTS")
HARNESSES = ("claude", "codex")


def install(world, phone):
    manager = world.start_manager()
    world.fm("install")
    world.fm("alarm", "add", phone.url)
    return manager


def worst_time_to_store(agent, name, *, with_prompt=True):
    took = []
    for stop, state in [("permission", "asking")] * with_prompt + [("429", "error"), ("limit", "limited")]:
        agent.play("working")
        wait_stored(**{name: "working"})
        time.sleep(2)  # past the looks that the turn's start has caused
        began = time.monotonic()
        agent.play(stop)
        wait_stored(**{name: state})
        took.append(time.monotonic() - began)
    return max(took)


def time_to_know_and_tell():
    with World() as world, Ntfy() as phone:
        install(world, phone)
        agents = {
            f"agent{number}": named_agent(world, f"agent{number}", HARNESSES[number % 2])
            for number in range(6)
        }
        wait_stored(**dict.fromkeys(agents, "idle"))
        for harness, name in zip(HARNESSES, agents, strict=False):
            took = worst_time_to_store(agents[name], name)
            show(
                f"{harness}: a prompt, error or limit to the store, worst", f"{took:.2f} s", "2 s", took <= 2
            )
        took = []
        for name, agent in agents.items():
            time.sleep(2)
            os.kill(agent.pid, signal.SIGKILL)
            killed = time.monotonic()
            line = wait_line(phone, f"{name} (", "crashed")
            took.append(next(each.at for each in phone.messages if line in each.message) - killed)
        median = statistics.median(took)
        show(f"kill -9 to the phone, median of {len(took)}", f"{median:.1f} s", "5 s", median < 5)


def time_to_continue():
    with World() as world, Ntfy() as phone:
        world.configure('[agents]\nwatch = "all"\nauto_continue = true\n')
        install(world, phone)
        took = []
        for number in range(4):
            agent = named_agent(world, f"agent{number}", HARNESSES[number % 2])
            agent.play("limit", until=(reset := int(time.time()) + 12))
            wait_for(agent.submitted, "the continuation", 90)
            took.append(time.time() - reset)
        show("a limit's reset to the next prompt, worst of 4", f"{max(took):.1f} s", "30 s", max(took) < 30)


def private_megabytes(pid):
    """A child's own pages. Its program and libraries are shared with the tmux server."""
    rows = (row.split() for row in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(row[1]) for row in rows if row[0].startswith("Private_")) / 1024


def idle_cost(count, seconds):
    """The monitor's share of a core, in percent. A cgroup counts children and ended processes too."""
    with World() as world, Ntfy() as phone:
        for number in range(count):
            named_agent(world, f"agent{number}", HARNESSES[number % 2], shell=False).play("finished")
        manager = install(world, phone)
        wait_for(lambda: [row.state for row in stored().values()] == ["idle"] * count, "every agent", 300)
        pid = int(manager.show(units.MONITOR, "MainPID"))
        monitor = manager.show(units.MONITOR, "ControlGroup")
        our_slice = os.path.dirname(monitor)  # the agents and their tmux server are outside the manager
        cgroups = (monitor, our_slice, os.path.dirname(our_slice))
        await_passes(world, 2)  # the first ones follow the install
        time.sleep(1)
        before = list(map(cpu_of_cgroup, cgroups))
        time.sleep(seconds)
        share, ours, with_manager = (
            (cpu_of_cgroup(path) - began) / seconds * 100 for path, began in zip(cgroups, before, strict=True)
        )
        size = megabytes_of(pid) + sum(map(private_megabytes, proc.children(pid)))
        if count == 30:
            show("30 idle agents: all units' share of a core", f"{ours:.3f}%", "0.3%", ours < 0.3)
            show("  the monitor", f"{share:.3f}%")
            show("  the passes and the sender", f"{ours - share:.3f}%")
            show("  besides, systemd's own work", f"{with_manager - ours:.3f}%")
            show("30 idle agents: the monitor's memory", f"{size:.1f} MB", "30 MB", size <= 30)
            cost_of_an_idle_pass(world)
            processes_of_a_pass(world)
            cost_of_agent_list(world)
        return share


def cost_of_an_idle_pass(world):
    bare, ours = cheapest_of_each(
        [([sys.executable, "-c", "pass"], {}), ([*units.own_command(), "--from-unit"], {})]
    )
    show("a pass with no home", f"{ours:.3f} s, {ours / bare:.1f}x a bare interpreter")


def processes_of_a_pass(world):
    trace = world.root / "trace"
    world.run("strace", "-f", "-qq", "-e", "trace=execve", "-o", trace, COMMAND, "--from-unit")
    started = trace.read_text().count("execve(") - 1
    show("processes that a pass starts", started, "0", started == 0)


def cost_of_agent_list(world):
    ours = cost([COMMAND, "agent", "list"])
    show("piped `agent list`", f"{ours.cpu:.3f} s, {ours.megabytes:.0f} MB")
    if not REAL_AGENTS:
        return
    claude = RealAgent(world, os.path.abspath(REAL_AGENTS), "claude")
    try:
        theirs = cost(["claude", "agents", "--json"], env=claude.env)
    finally:
        claude.close()
    cpu, memory = ours.cpu / theirs.cpu, ours.megabytes / theirs.megabytes
    show("its CPU against `claude agents --json`", f"{cpu:.2f}x", "1.5x", cpu <= 1.5)
    show("its memory against that", f"{memory:.2f}x", "under 0.5x", memory < 0.5)


def main(seconds=330, *counts):
    shares = {count: idle_cost(count, seconds) for count in counts or (30, 300)}
    if {30, 300} <= shares.keys():
        ratio = shares[300] / shares[30]
        show("CPU with 300 agents against 30", f"{ratio:.1f}x", "10x", ratio <= 10)
    time_to_know_and_tell()
    time_to_continue()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
