"""The share of a night's possible working time that agents lose, by what the guardian may do.

Usage: python -m benchmarks.lost_time [SECONDS [SEED [NIGHT...]]]: each night's length, at first 600.

The nights are `off`, `restore`, `tap` and `deny`. The last two have restore and continue on too. In `tap` a
person taps Allow 30 s after each message; in the others nobody attends. Each agent works until one of the
night of faults' stops meets it, and again from the moment that it is allowed or sent a prompt. Time under a
usage limit is not possible working time.
"""

import random
import sys
import time
from dataclasses import dataclass

from benchmarks.measure import show
from tests.support.monitoring import wait_stored
from tests.support.real_ntfy import RealNtfy
from tests.support.restoring import crash, talking_agent, wait_recorded
from tests.support.stand_in_agent import StandIn
from tests.support.world import World

REPAIRABLE = ("crash", "limit", "529")
NEEDS_A_PERSON = ("401", "permission")
AGENTS_FOR_EACH_STOP = 4
HARNESSES = ("claude", "codex")
ASK_AFTER, TAP_AFTER, DENY_AFTER = 60, 30, 120  # seconds; the first is the default
WAITS_AT_A_PROMPT = {"tap": ASK_AFTER + TAP_AFTER, "deny": DENY_AFTER}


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
        elif self.resumed_at is None and (self.agent.submitted() or self.agent.ran()):
            self.resumed_at = now

    def lost(self, night):
        return (self.resumed_at or night) - self.stops_at - self.limit


def tap_what_is_due(phone, tapped):
    for each in phone.showing():
        # The server dates a message in whole seconds, so it is dated by when it is first seen.
        if "Allow" in each.buttons and time.monotonic() >= tapped.setdefault(
            each.ref, time.monotonic() + TAP_AFTER
        ):
            phone.tap(each, "Allow")
            tapped[each.ref] = float("inf")


def play(seconds, seed, night):
    dice, workers, tapped = random.Random(seed), [], {}
    with World() as world, RealNtfy() as phone:
        world.start_manager()
        if night == "deny":
            world.configure(f"[agents]\ndeny_after = {DENY_AFTER}\n")
        world.fm("install", *(() if night == "off" else ("--restore",)))
        if night == "tap":
            world.fm("alarm", "add", phone.url, "--answers")
        for number, stop in enumerate((*REPAIRABLE, *NEEDS_A_PERSON) * AGENTS_FOR_EACH_STOP):
            harness = (
                "claude" if stop == "permission" else HARNESSES[number % 2]
            )  # its stand-in takes answers
            agent = talking_agent(world, f"agent{number}", harness, stop="working")
            limit = seconds / 10 if stop == "limit" else 0
            workers.append(Worker(agent, stop, dice.uniform(0, seconds - limit), limit))
        wait_recorded(*(worker.agent for worker in workers))
        wait_stored(**{f"agent{number}": "working" for number in range(len(workers))})
        began = time.monotonic()
        while (now := time.monotonic() - began) < seconds:
            for worker in workers:
                worker.step(now)
            if night == "tap":
                tap_what_is_due(phone, tapped)
            time.sleep(0.1)
    return workers


def share_lost(workers, seconds):
    return sum(each.lost(seconds) for each in workers) / sum(seconds - each.limit for each in workers)


def main(seconds=600, seed=1, *nights):
    seconds = int(seconds)
    for night in nights or ("off", "restore", "tap", "deny"):
        workers = play(seconds, int(seed), night)
        show(f"{night}: working time lost", f"{share_lost(workers, seconds):.1%}")
        for words, stops in (("a crash, limit or overload", REPAIRABLE), ("a prompt", ("permission",))):
            some = [each for each in workers if each.stop in stops]
            show(f"  by agents at {words}", f"{share_lost(some, seconds):.1%}")
        if waits := WAITS_AT_A_PROMPT.get(night):
            extra = [each.lost(seconds) - waits for each in some if each.stops_at + waits < seconds]
            figure = f"{max(extra):.2f} s at worst, of {len(extra)} that had the time"
            show(f"  lost at a prompt beyond its {waits} s of waits", figure, "2 s", max(extra) <= 2)


if __name__ == "__main__":
    main(*sys.argv[1:])
