"""The share of a night's possible working time that agents lose, with restore and continue on and off.

Usage: python -m benchmarks.lost_time [SECONDS [SEED]]: the length of each of the two nights, at first 600.

The settings are the defaults, and nobody attends. Each agent works until one of the night of faults' stops
meets it, and again from the moment that it is sent a prompt. Time under a usage limit is not possible
working time.
"""

import random
import sys
import time
from dataclasses import dataclass

from benchmarks.measure import show
from tests.support.monitoring import wait_stored
from tests.support.restoring import crash, talking_agent, wait_recorded
from tests.support.stand_in_agent import StandIn
from tests.support.world import World

REPAIRABLE = ("crash", "limit", "529")
NEEDS_A_PERSON = ("401", "permission")
AGENTS_FOR_EACH_STOP = 4
HARNESSES = ("claude", "codex")


@dataclass
class Worker:
    agent: StandIn
    stop: str
    stops_at: float
    limit: float  # seconds until the reset
    has_stopped: bool = False
    resumed_at: float | None = None

    def step(self, now):
        if not self.has_stopped and now >= self.stops_at:
            self.has_stopped = True
            if self.stop == "crash":
                crash(self.agent)
            else:
                self.agent.play(self.stop, until=int(time.time() + self.limit))
        elif self.resumed_at is None and self.agent.submitted():
            self.resumed_at = now

    def lost(self, night):
        return (self.resumed_at or night) - self.stops_at - self.limit


def play(seconds, seed, flags):
    dice, workers = random.Random(seed), []
    with World() as world:
        world.start_manager()
        world.fm("install", *flags)
        for number, stop in enumerate((*REPAIRABLE, *NEEDS_A_PERSON) * AGENTS_FOR_EACH_STOP):
            agent = talking_agent(world, f"agent{number}", HARNESSES[number % 2], stop="working")
            limit = seconds / 10 if stop == "limit" else 0
            workers.append(Worker(agent, stop, dice.uniform(0, seconds - limit), limit))
        wait_recorded(*(worker.agent for worker in workers))
        wait_stored(**{f"agent{number}": "working" for number in range(len(workers))})
        began = time.monotonic()
        while (now := time.monotonic() - began) < seconds:
            for worker in workers:
                worker.step(now)
            time.sleep(0.2)
    return workers


def share_lost(workers, seconds):
    return sum(each.lost(seconds) for each in workers) / sum(seconds - each.limit for each in workers)


def main(seconds=600, seed=1):
    for label, flags in (("off", ()), ("on", ("--restore",))):
        workers = play(seconds, seed, flags)
        repairable = [each for each in workers if each.stop in REPAIRABLE]
        show(f"restore and continue {label}: working time lost", f"{share_lost(workers, seconds):.1%}")
        show("  by agents at a crash, limit or overload", f"{share_lost(repairable, seconds):.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
