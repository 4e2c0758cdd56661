"""The watcher: from a `done:` line to its row, and what it costs to watch idle tmux windows.

Usage: python -m benchmarks.watcher [latency] [long_queue] [idle]
Firstmate's watcher is measured beside it, at its defaults, when FIRSTMATE_CHECKOUT is set.
"""

import random
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.measure import FIRSTMATE, cpu_of, megabytes_of, show
from tests.support.world import COMMAND, World, report, wait_for

POLL = 15  # the default of both watchers
POLLS = 6
SAMPLES = 500


def fleet(world, homes, count):
    """Real windows, each with a stand-in agent that shows a busy footer, so that nothing is worth a wake."""
    footer = world.root / "footer"
    footer.write_text(
        "".join(f"line {n} of earlier output\n" for n in range(20)) + "✻ Working… (esc to interrupt)\n"
    )
    command = ("sh", "-c", 'cat "$0"; exec "$1" 86400', footer, world.agent_program())
    world.tmux("new-session", "-d", "-s", "work", "sleep 86400")
    for number in range(count):
        world.tmux("new-window", "-d", "-t", "work:", "-n", f"fm-t{number}", *command)
        for home in homes:
            world.task(home, f"t{number}", window=f"work:fm-t{number}", harness="claude")


def watch(world, home, *argv):
    process = world.spawn(*argv, env={"FM_HOME": str(home)}, stdout=subprocess.DEVNULL)
    wait_for((home / "state/.last-watcher-beat").exists, "the first beat")
    return process


def time_to_row(home, task, note, pause):
    """Until a row that names the task's log is in the queue."""
    queue = home / "state/.wake-queue"
    size, started = queue.stat().st_size if queue.exists() else 0, time.perf_counter()
    report(home, task, f"done: {note}")
    while not (queue.exists() and f"{task}.status".encode() in queue.read_bytes()[size:]):
        assert time.perf_counter() - started < 600, "no row came"
        time.sleep(pause)
    return time.perf_counter() - started


def long_queue():
    """The watcher's CPU for 200 wakes, with an empty queue and with a long one."""
    spent = {}
    for waiting in (0, 50_000):
        with World() as world:
            home = world.home(tasks=["api"])
            now = int(time.time())
            rows = (f"{now}\t{seq}\tcheck\tc{seq}\tcheck: {seq}\n" for seq in range(1, waiting + 1))
            (home / "state/.wake-queue").write_text("".join(rows))
            pid = watch(world, home, COMMAND, "watch").pid
            time_to_row(home, "api", "the first", 0.02)
            before = cpu_of(pid)
            for number in range(200):
                time_to_row(home, "api", number, 0.02)
            spent[waiting] = cpu_of(pid) - before
    ratio = spent[50_000] / spent[0]
    show("a wake with 50,000 rows waiting, against none", f"{ratio:.2f}x", "1.25x", ratio < 1.25)


def latency():
    dice = random.Random(1)
    with World() as world:
        home = world.home()
        fleet(world, [home], 50)
        watch(world, home, COMMAND, "watch")
        times = []
        for number in range(SAMPLES):
            time.sleep(dice.uniform(0.02, 0.1))  # so that the samples span several polls
            times.append(time_to_row(home, f"t{dice.randrange(50)}", number, 0.0005))
    median, p99 = statistics.median(times), statistics.quantiles(times, n=100)[98]
    show(f"done: to its row, 50 tasks, median of {SAMPLES}", f"{median * 1e3:.1f} ms", "50 ms", median < 0.05)
    show("the same, p99", f"{p99 * 1e3:.1f} ms", "250 ms", p99 < 0.25)
    if FIRSTMATE:
        # With one task and no window: its best case, since each window slows its cycle.
        with World() as world:
            home = world.checkout(FIRSTMATE)
            world.task(home, "t0", kind="ship")
            watch(world, home, home / "bin/fm-watch.sh")
            time.sleep(POLL / 2)
            theirs = time_to_row(home, "t0", "x", 0.05)
        figure = f"{theirs:.1f} s, {theirs / median:.0f}x our median"
        show("firstmate, one task, one line in mid-poll", figure, "100x", theirs / median >= 100)


def idle_cost(count):
    """The share of a core, for the watcher with its children and for the tmux server on its behalf."""
    with World() as world:
        home, calls = world.home(), world.root / "calls"
        fleet(world, [home], count)
        for number in range(count):
            report(home, f"t{number}", "working: on it")
        server = int(world.tmux("display-message", "-p", "#{pid}"))
        watcher = watch(world, home, COMMAND, "watch")
        time.sleep(2.5 * POLL)  # an agent that has just been found is looked at more often
        before = cpu_of(watcher.pid), cpu_of(server)
        time.sleep(POLLS * POLL)
        ours, servers = (
            (cpu_of(pid) - at) / (POLLS * POLL) for pid, at in zip((watcher.pid, server), before, strict=True)
        )
        megabytes = megabytes_of(watcher.pid)
        # Counted apart, since the wrapper has a cost of its own.
        world.script("tmux", f'echo >> {calls}; exec {shutil.which("tmux")} "$@"')
        time.sleep(2 * POLL)
        assert watcher.poll() is None and not (home / "state/.wake-queue").exists(), "it was not idle"
        return ours, servers, megabytes, calls.stat().st_size


def firstmate_idle_cost(count):
    """One cycle can take minutes, so this is its CPU over the same stretch of time."""
    with World() as world:
        home = world.checkout(FIRSTMATE)
        fleet(world, [home], count)
        watcher = watch(world, home, home / "bin/fm-watch.sh")
        started, before, spent = time.monotonic(), cpu_of(watcher.pid), 0.0
        stat = Path(f"/proc/{watcher.pid}/stat")
        while time.monotonic() - started < POLLS * POLL and ") Z" not in stat.read_text():
            time.sleep(1)
            spent = cpu_of(watcher.pid) - before
        return spent / (time.monotonic() - started), time.monotonic() - started


def idle():
    small, server, megabytes, processes = idle_cost(50)
    show("idle, 50 windows, with children", f"{small:.3%} of a core", "0.5%", small < 0.005)
    show("  the tmux server meanwhile", f"{server:.3%} of a core")
    show("  memory", f"{megabytes:.1f} MB", "30 MB", megabytes < 30)
    large, server, megabytes, more = idle_cost(500)
    show("idle, 500 windows", f"{large:.3%} of a core, {large / small:.1f}x", "10x", large <= 10 * small)
    show("  the tmux server meanwhile", f"{server:.3%} of a core")
    show("  memory", f"{megabytes:.1f} MB")
    show("processes in two polls, at 50 and 500", f"{processes} and {more}", "fixed", processes == more)
    if FIRSTMATE:
        theirs, seconds = firstmate_idle_cost(50)
        show(
            f"firstmate, 50 windows, over {seconds:.0f} s",
            f"{theirs:.1%} of a core, {theirs / small:.0f}x ours",
        )


if __name__ == "__main__":
    for part in (latency, long_queue, idle):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
