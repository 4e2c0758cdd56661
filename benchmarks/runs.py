"""What a loop of ten headless runs a second costs the monitor, and leaves in its store.

Usage: python -m benchmarks.runs [SECONDS [STOP]]. STOP is what each run comes to: `finished`, or `limit`.
"""

import sys
import time
from pathlib import Path

from benchmarks.measure import cpu_of, megabytes_of, show
from fm_guardian.settings import load
from tests.support.monitoring import configure, start_monitor
from tests.support.ntfy import Ntfy
from tests.support.stand_in_run import Runs
from tests.support.world import World

RATE = 10


def run_for(seconds, loops):
    """Start the runs on time, whether or not the earlier ones have ended. Returns how many there were."""
    began, running, count = time.monotonic(), [], round(seconds * RATE)
    for number in range(count):
        time.sleep(max(0, began + number / RATE - time.monotonic()))
        running = [each for each in running if each.poll() is None]
        running.append(loops[number % len(loops)].start())
    for each in running:
        each.wait()
    return count


def main(seconds=600, stop="finished"):
    with World() as world, Ntfy() as phone:
        configure(world, phone)
        monitor, marks = start_monitor(world), []
        loops = [Runs(world, f"loop-{harness}", harness) for harness in ("claude", "codex")]
        for each in loops:
            each.play(stop)
        for when, lasts in (("start", 10), ("middle", float(seconds) / 2), ("end", float(seconds) / 2)):
            cpu, began = cpu_of(monitor.pid), time.monotonic()
            count = run_for(lasts, loops)
            took = time.monotonic() - began
            stored = sum(each.stat().st_size for each in Path(load().state_dir).glob("*") if each.is_file())
            marks.append((megabytes := megabytes_of(monitor.pid), stored))
            cost = f"{100 * (cpu_of(monitor.pid) - cpu) / took:.1f}% of a core"
            show(
                when,
                f"{count / took:.1f} runs a second, {cost}, {megabytes:.1f} MB, store {stored >> 10} KiB",
            )
        grown, added = (end - middle for middle, end in zip(marks[1], marks[2], strict=True))
        show("memory, from the middle to the end", f"{grown:+.1f} MB", "under 1 MB", grown < 1)
        show(
            "the store, from the start to the end",
            f"{marks[2][1] - marks[0][1]:+} bytes",
            "flat",
            added < 100,
        )
        wanted = 0 if stop == "finished" else len(loops)
        show("messages", len(phone.messages), f"at most {wanted}", len(phone.messages) <= wanted)


if __name__ == "__main__":
    main(*sys.argv[1:])
