"""The away daemon: from a status line to a submitted digest, and what it costs while nothing happens.

Usage: python -m benchmarks.away [latency] [idle]
Firstmate's daemon is measured beside it when FIRSTMATE_CHECKOUT is set. Only batching is changed.
"""

import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.measure import FIRSTMATE, cpu_of, megabytes_of, show
from fm_guardian.away import open_turn
from fm_guardian.home.away import BUFFER
from fm_guardian.host import unit_files
from fm_guardian.settings import load
from tests.support.stand_in_agent import StandIn
from tests.support.world import COMMAND, World, report, wait_for

ENV = {"FM_ESCALATE_BATCH_SECS": "0", "FM_WEDGE_ALARM_EXEC": "discard"}
SAMPLES = 30
IDLE_SECONDS = 90
LOGS = 50


def prepare(world, home):
    for number in range(LOGS):
        report(home, f"t{number}", "working: on it")
    return StandIn.in_tmux(world, window=home.name, home=home)


def daemon_of(home):
    return int(wait_for((home / "state/.supervise-daemon.lock/pid").read_text, "the daemon"))


def ours(world, home):
    """In its unit, with the watchdog on."""
    agent = prepare(world, home)
    if not world.manager:
        world.start_manager()
        unit_files.write_all(load())
    if not (home / "bin").exists():
        world.spawn(COMMAND, "watch", "--home", home)
    world.fm("away", "on", "--home", home, env=ENV)
    return agent


def theirs(world, home):
    agent = prepare(world, home)
    env = ENV | {"FM_HOME": str(home), "FM_SUPERVISOR_TARGET": agent.pane}
    world.spawn(home / "bin/fm-afk-start.sh", env=env, stdout=subprocess.DEVNULL)
    return agent


def time_to_submit(home, agent, note):
    started = time.perf_counter()
    report(home, "t0", f"done: {note}.")
    while not any(f"{note}." in digest for digest in agent.submitted()):
        assert time.perf_counter() - started < 600, "no digest came"
        time.sleep(0.005)
    return time.perf_counter() - started


def turn_has_ended(home):
    state = home / "state"
    is_buffered = (state / BUFFER).exists() and (state / BUFFER).stat().st_size
    return not is_buffered and not (state / open_turn.RECORD).exists()


def latency():
    dice = random.Random(1)
    with World() as world:
        home = world.home()
        agent = ours(world, home)
        after_turn, close_behind = [], []
        for number in range(SAMPLES):
            time.sleep(dice.random())
            after_turn.append(time_to_submit(home, agent, f"sample {number}"))
            time.sleep(dice.random())
            close_behind.append(time_to_submit(home, agent, f"next sample {number}"))
            wait_for(lambda: turn_has_ended(home), "the end of the digest's turn")
        for name, times in {
            "status line to submitted digest": after_turn,
            "  within 1 s of the last digest": close_behind,
        }.items():
            figure = f"median {statistics.median(times):.2f} s, worst {max(times):.2f} s of {SAMPLES}"
            show(name, figure, "within 2 s", max(times) < 2)
    if FIRSTMATE:
        with World() as world:
            home = world.checkout(FIRSTMATE)
            agent = theirs(world, home)
            time_to_submit(home, agent, "warm-up")
            show("  firstmate's daemon", f"{time_to_submit(home, agent, 'sample'):.0f} s, once")


def cpu_of_tree(pid):
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return cpu_of(pid) + sum(map(cpu_of_tree, children))
    except (FileNotFoundError, ProcessLookupError):
        return 0


def idle():
    with World() as world:
        homes = {"plain home": world.home()}
        ours(world, homes["plain home"])
        if FIRSTMATE:
            for name, start in {"checkout": ours, "firstmate": theirs}.items():
                homes[name] = world.checkout(FIRSTMATE, name)
                start(world, homes[name])
            for name in ("checkout", "firstmate"):
                wait_for((homes[name] / f"state/.seen-t{LOGS - 1}_status").exists, "its first wake", 600)
        time.sleep(60 if FIRSTMATE else 2)  # for that wake to be handled
        pids = {name: daemon_of(home) for name, home in homes.items()}
        before = {name: (cpu_of(pid), cpu_of_tree(pid)) for name, pid in pids.items()}
        time.sleep(IDLE_SECONDS)
        for name, pid in pids.items():
            own, tree = (
                100 * (now - then) / IDLE_SECONDS
                for now, then in zip((cpu_of(pid), cpu_of_tree(pid)), before[name], strict=True)
            )
            figure = f"{own:.2f}% of a core, {megabytes_of(pid):.1f} MB"
            if name != "plain home":
                figure += f"; {tree:.2f}% with firstmate's watcher"
            if name == "firstmate":
                show("  firstmate's daemon", figure)
            else:
                show(f"idle, {name}", figure, "under 0.5% and 35 MB", own < 0.5 and megabytes_of(pid) < 35)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("latency", "idle"):
        {"latency": latency, "idle": idle}[part]()
