"""A night of faults for agents in no home: `python -m tests.night.agents --seed 1`. Exits 1 if a check fails.

The installed monitor restores and continues stand-in agents. The checks look at what each agent was started
with and sent, and at the phone.
"""

import argparse
import json
import os
import random
import signal
import sys
import time
from collections import Counter

from fm_guardian.alarms import history, incidents
from fm_guardian.host import units
from fm_guardian.observe import watched
from fm_guardian.settings import load
from fm_guardian.store.database import open_store
from tests.night import safeguards
from tests.night.faults import forget_restarts
from tests.support.monitoring import configure, lines, stored, wait_stored
from tests.support.ntfy import Ntfy
from tests.support.restoring import ON, crash, talking_agent, wait_recorded
from tests.support.world import World, is_running, wait_for

CHECKS = ("doubled", "revived", "noisy")
CREW = 4
BOUND = 90  # seconds for the fleet to settle after a round
# For each fault of an agent: the starts and the continuations that it must lead to.
FAULTS = {
    "crash-idle": (1, 0),
    "crash-in-turn": (1, 1),
    "limit": (0, 1),
    "overload": (0, 1),
    "logout": (0, 0),
    "prompt": (0, 0),
    "quit": (0, 0),
}
SETBACKS = ("none", "kill-monitor", "stop-monitor", "stop-tmux", "edit-config")
_STOPS = {"overload": "529", "logout": "401", "prompt": "permission"}


class AgentNight:
    def __init__(self, world, phone, seed, unit_environment):
        self.world, self.phone, self.dice = world, phone, random.Random(seed)
        self.faults, self.violations = Counter(), {check: [] for check in ("unanswered", *CHECKS)}
        self.crew, self.quit, self.hired = {}, {}, 0
        self.configure(1)
        (world.config.parent / "environment").write_text(unit_environment)
        self.manager = world.start_manager()
        world.fm("install")
        world.tmux("-u", "new-session", "-d", "-s", "fleet", "-x100", "-y30")

    def configure(self, continue_after):
        agents = f"{ON}\ncontinue_after = {continue_after}"
        alarms = "group_wait = 0.5\ngroup_interval = 2"
        guardian = "interval = 3\nrelaunch_interval = 1"
        configure(
            self.world, self.phone, agents=agents, ask_after=1, poll=1, alarms=alarms, guardian=guardian
        )

    def hire(self):
        while len(self.crew) < CREW:
            self.hired += 1
            name = f"{self.world.root.name[-4:]}-{self.hired}x"
            self.crew[name] = talking_agent(self.world, name, self.dice.choice(("claude", "codex")))
        wait_recorded(*self.crew.values())
        wait_stored(**dict.fromkeys(self.crew, "idle"))
        wait_for(self.all_are_seen_drawn, "a look at each pane")

    def all_are_seen_drawn(self):
        """A kill of Codex is proven by what it leaves in its pane, so the monitor must have seen that."""
        with open_store(load(), write=False) as db:
            agents = [each.agent for each in watched.recall(db).values()]
        return self.crew.keys() <= {each.name for each in agents if each.marks}

    def play(self, kinds):
        self.hire()
        dealt = {name: self.dice.choice(kinds) for name in self.crew}
        setback = self.dice.choice(SETBACKS)
        print(setback, *dealt.values(), sep=" | ", file=sys.stderr)
        before = {name: self.counts(agent) for name, agent in self.crew.items()}
        heard = len(lines(self.phone))
        for name, kind in dealt.items():
            self.strike(name, kind)
        self.set_back(setback)
        self.faults.update([*dealt.values(), *([setback] if setback != "none" else [])])
        # A logout holds the restores of its account, so the person mends those first.
        for name, kind in sorted(dealt.items(), key=lambda each: each[1] != "logout"):
            self.settle(name, kind, before[name])
        # One that was wrongly revived may be only reopened, and that alarm stays open.
        was_quit = self.quit.values()
        wait_for(lambda: self.all_is_told() or any(it.revived() for it in was_quit), "the messages", BOUND)
        for name, kind in dealt.items():
            self.judge(name, kind, before[name], lines(self.phone)[heard:])
        for name, agent in self.quit.items():
            if agent.revived():
                self.violations["revived"].append(name)

    @staticmethod
    def counts(agent):
        return len(agent.starts()), len(agent.submitted())

    def strike(self, name, kind):
        agent = self.crew[name]
        if kind == "crash-in-turn":
            agent.play("working")
            wait_stored(**{name: "working"})
        if kind.startswith("crash"):
            crash(agent)
        elif kind == "limit":
            agent.play("limit", until=time.time() + 3)
        elif kind == "quit":
            agent.quit()
            starts = len(agent.starts())
            agent.revived = lambda: len(agent.starts()) > starts
            self.quit[name] = agent
        else:
            agent.play(_STOPS[kind])

    def set_back(self, kind):
        time.sleep(self.dice.uniform(0, 2))
        monitor = int(self.manager.show(units.MONITOR, "MainPID"))
        if kind == "edit-config":
            self.configure(self.dice.choice((1, 2)))
        elif kind == "kill-monitor" and monitor:
            forget_restarts(self.world)
            os.kill(monitor, signal.SIGKILL)
        elif kind.startswith("stop") and monitor:
            pid = monitor if kind == "stop-monitor" else int(self.world.tmux("display", "-p", "#{pid}"))
            os.kill(pid, signal.SIGSTOP)
            time.sleep(self.dice.uniform(1, 4))
            os.kill(pid, signal.SIGCONT)

    def settle(self, name, kind, before):
        """Wait for the repair. Where there is none, or it is given up with an alarm, be the person."""
        agent, (starts, prompts) = self.crew[name], FAULTS[kind]

        def is_answered():
            row = stored().get(name)
            if kind == "quit":
                return row is None or agent.revived()
            if row is None or row.ended or not is_running(row.pid):
                return False
            agent.pid = row.pid
            started, prompted = self.counts(agent)
            has_repair = bool(starts or prompts)  # with none, `idle` is only a stop that is not seen yet
            is_repaired = has_repair and started >= before[0] + starts and prompted >= before[1] + prompts
            return (is_repaired and row.state == "idle") or self.needs_person(name)

        try:
            wait_for(is_answered, "an answer", BOUND)
        except AssertionError:
            self.violations["unanswered"].append(f"{name} after {kind}: {stored().get(name)!r:.300}")
            return
        if kind == "prompt":
            wait_for(lambda: any(name in line for line in lines(self.phone)), "its alarm", BOUND)
            self.run_sender()  # which has nothing more to say
        if kind != "quit" and stored()[name].state != "idle":
            agent.play("finished")
            wait_stored(**{name: "idle"})

    def run_sender(self):
        wait_for(lambda: not self.manager.active(units.SENDER), "the sender to end", BOUND)
        self.manager.ctl("start", units.SENDER)
        wait_for(lambda: not self.manager.active(units.SENDER), "the sender to end", BOUND)

    def open_kinds(self):
        """From the store itself: running `alarm list` in each turn of a wait would take a whole core."""
        with open_store(load(), write=False) as db:
            return [(each.kind, each.agent_name) for each in incidents.open_incidents(db)]

    def needs_person(self, name):
        return ("agent-stop", name) in self.open_kinds()

    def all_is_told(self):
        with open_store(load(), write=False) as db:
            return self.failed or all(
                found.closed and [each.state for each in history.deliveries(db, found.id)][-1:] == ["sent"]
                for found in history.incidents_since(db, 0)
            )

    def judge(self, name, kind, before, told):
        agent = self.crew[name]
        starts, prompts = (now - then for now, then in zip(self.counts(agent), before, strict=True))
        new_starts = agent.starts()[before[0] :]
        is_wrong = any(agent.conversation not in start["argv"] for start in new_starts)
        if kind != "quit" and (is_wrong or starts > FAULTS[kind][0] or prompts > FAULTS[kind][1]):
            self.violations["doubled"].append(f"{name} after {kind}: {starts} starts, {prompts} prompts")
        news = [line for line in told if name in line and not line.startswith(("Recovered", "Still:"))]
        # An agent that could not be continued is a second cause, after its limit.
        if len([line for line in news if "could not be continued" not in line]) > (kind != "quit"):
            self.violations["noisy"].append(f"{name} after {kind}: {news}")
        if kind == "quit":
            del self.crew[name]
        elif len(agent.starts()) > 2 or len(agent.submitted()) > 3:  # or the limiters would give it up
            agent.quit()
            wait_stored(**{name: None})
            del self.crew[name]

    @property
    def failed(self):
        return any(self.violations.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=200, help="at least this many")
    parser.add_argument("--without", choices=CHECKS, help="take out the safeguard behind this check")
    options, began = parser.parse_args(), time.monotonic()
    kinds = [safeguards.REMOVALS[options.without].fault] if options.without else list(FAULTS)
    with World() as world, Ntfy() as phone:
        environment = safeguards.without(options.without, world.root / "copy") if options.without else ""
        night = AgentNight(world, phone, options.seed, environment)
        try:
            while night.faults.total() < options.faults and not night.failed:
                night.play(kinds)
        finally:
            if sys.exception() or night.failed:
                print(*world.log().splitlines()[-40:], sep="\n", file=sys.stderr)
        summary = {"faults": night.faults, "total": night.faults.total(), "violations": night.violations}
        print(json.dumps({"seed": options.seed, "seconds": round(time.monotonic() - began), **summary}))
    sys.exit(night.failed)


if __name__ == "__main__":
    main()
