"""From a tap on a real ntfy server to a real agent's next request to its model, and what listening costs.

Usage: python -m benchmarks.answers [TAPS [SECONDS]]. The taps need FM_TEST_AGENTS.
"""

import os
import statistics
import sys
import time

from benchmarks.measure import megabytes_of, show
from tests.live.asking_others import ASKERS
from tests.support.answering import configure, listen
from tests.support.fake_telegram import FakeTelegram
from tests.support.monitoring import start_monitor
from tests.support.real_agent import RealAgent
from tests.support.real_ntfy import RealNtfy
from tests.support.world import World

AGENTS = os.environ.get("FM_TEST_AGENTS")


def time_taps(harness, count):
    with World() as world, RealNtfy() as phone:
        listen(world, phone, poll=15)
        agent, times = RealAgent(world, os.path.abspath(AGENTS), harness), []
        try:
            asker = ASKERS[harness](agent).start()
            for number in range(count):
                asker.ask([asker.command(f"touch tap{number}.log")])
                told = phone.wait(f"tap{number}.log", "Allow")
                time.sleep(3)  # a person reads it
                turns, began = len(agent.model.turns), time.monotonic()
                phone.tap(told, "Allow")
                while len(agent.model.turns) == turns and time.monotonic() < began + 30:
                    time.sleep(0.005)
                times.append(time.monotonic() - began)
        finally:
            agent.close()
    figure = f"{statistics.median(times):.2f} s, the median of {count}; {max(times):.2f} s at worst"
    show(f"{harness}: from a tap to the model's next request", figure, "2 s", max(times) < 2)


def cpu_of_threads(pid):
    """In seconds, with those of its threads that have ended. The kernel's own clock has nanoseconds."""
    return time.clock_gettime(~pid << 3 | 2)


def idle_share(phone, answers, seconds):
    """The percentage of a core that a monitor with no agent takes, and its megabytes."""
    with World() as world:
        configure(world, phone.url, poll=15)
        monitor = listen(world, phone, poll=15) if answers else start_monitor(world)
        time.sleep(5)
        before = cpu_of_threads(monitor.pid)
        time.sleep(seconds)
        return (cpu_of_threads(monitor.pid) - before) / seconds * 100, megabytes_of(monitor.pid)


def main(taps=10, seconds=180):
    for harness in ASKERS if AGENTS and taps else ():
        time_taps(harness, taps)
    if not seconds:
        return
    with RealNtfy() as ntfy, FakeTelegram() as telegram:
        plain, size = idle_share(ntfy, False, seconds)
        for name, phone in (("ntfy", ntfy), ("Telegram", telegram)):
            share, larger = idle_share(phone, True, seconds)
            figure = f"{share - plain:.3f}% of a core, and {larger - size:.1f} MB"
            show(f"listening to {name} adds", figure, "0.05%", share - plain < 0.05)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
