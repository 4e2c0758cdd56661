"""A night of paired faults for agents in no home: `python -m tests.night.agents`. Exits 1 if a check fails.

The installed monitor restores and continues stand-in agents. The checks look at what each agent was started
with and sent, at the phone, and at `status --json`.
"""

import argparse
import contextlib
import json
import os
import random
import re
import signal
import sqlite3
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fm_guardian.alarms import incidents
from fm_guardian.host import files, units
from fm_guardian.observe import watched
from fm_guardian.settings import load
from fm_guardian.store import agent_rows
from fm_guardian.store.database import FILE_NAME, StoreError, open_store
from tests.night import safeguards
from tests.night.faults import forget_restarts
from tests.night.pairs import BOUND, FIRSTS, OWN_SECONDS, Pair
from tests.support.monitoring import configure
from tests.support.ntfy import Ntfy
from tests.support.restoring import ON, wait_recorded
from tests.support.world import World, wait_for

CHECKS = ("doubled", "revived", "noisy", "unowned", "untrue")
# The second faults that strike every agent. A round has one kind, since the monitor and its store cannot
# both be lost without loss.
FLEET_SECONDS = (
    "kill-monitor",
    "stop-monitor",
    "stop-tmux",
    "lock-store",
    "delete-store",
    "corrupt-store",
    "empty-config",
    "half-config",
    "edit-config",
)
_STATUS_EVERY = 2  # seconds


class Line(NamedTuple):
    """What one message says of one agent."""

    text: str

    @property
    def is_recovery(self):
        return self.text.startswith("Recovered")

    @property
    def is_alarm(self):
        return " It has lasted " in self.text

    @property
    def says_restored(self):
        return "was restored" in self.text

    @property
    def cause(self):
        """Without the names, the times and the advice."""
        words = re.split(r"\. It (?:has )?lasted", self.text.partition(": ")[2])[0]
        return re.sub(r" (until|after) \d\S*|, which reset at [\d:]+", "", words)


def lines_of(message):
    """Where a cause is followed by a line for each agent's fix, each of those gets the cause."""
    shared = ""
    for text in message.splitlines():
        if re.match(r"\d+ agents: ", text):
            shared = text.partition(": ")[2]
        else:
            yield Line(text.replace(": ", f": {shared} ", 1) if re.match(r"a\d+x: ", text) else text)


class AgentNight:
    def __init__(self, world, phone, seed, unit_environment):
        self.world, self.phone, self.dice = world, phone, random.Random(seed)
        self.pairs, self.outcomes = Counter(), Counter()
        self.violations = {check: [] for check in ("unanswered", *CHECKS)}
        self.crew, self.everybody, self.rows, self.round = [], {}, {}, 0
        self.is_over, self.heard, self.began = False, 0, time.monotonic()
        self.striking, self.owners = threading.Lock(), (0, {})  # when `status` was last asked, and its answer
        self.config_is_whole_since = self.store_lost_at = 0
        self.configure(2)
        self.settings = load()
        self.store = Path(self.settings.state_dir) / FILE_NAME
        (world.config.parent / "environment").write_text(unit_environment)
        self.manager = world.start_manager()
        world.fm("install")

    def configure(self, continue_after):
        agents = f"{ON}\ncontinue_after = {continue_after}"
        alarms = "group_wait = 0.5\ngroup_interval = 2"
        guardian = "interval = 5\nrelaunch_interval = 1\nwedge_after = 20"
        configure(
            self.world, self.phone, agents=agents, ask_after=2, poll=2, alarms=alarms, guardian=guardian
        )

    @property
    def failed(self):
        return any(self.violations.values())

    def note(self, *words):
        print(time.strftime("%T"), *words, file=sys.stderr, flush=True)

    def violate(self, check, pair, what):
        if not (self.failed and check == "unanswered"):  # which only means that its wait was cut short
            self.violations[check].append(f"{pair}: {what}")
            self.note(check, pair, what, pair.phases, *pair.told, pair.row and pair.row.life)

    # A round

    def deal(self, size, only):
        for _ in range(size):
            second = self.dice.choice((self.fleet_second, self.dice.choice(list(OWN_SECONDS))))
            kind = self.dice.choice(OWN_SECONDS.get(second, list(FIRSTS)))
            name = f"a{len(self.everybody):03}x"
            pair = Pair(self, name, *only or (kind, second), random.Random(self.dice.random()))
            self.everybody[name] = pair
            yield pair

    def play(self, size, fleet_second, only=()):
        self.round, self.fleet_second = self.round + 1, fleet_second
        crew = list(self.deal(size, only))
        self.note("round", self.round, fleet_second, *crew)
        servers = {pair.server for pair in crew}
        for server in servers:
            self.world.tmux("-L", server, "-u", "new-session", "-d", "-s", "fleet", "-x100", "-y30", "cat")
        self.doomed = [self.server_pid(server) for server in servers if server.startswith("doomed")]
        self.all_doomed = threading.Barrier(sum("tmux" in pair.kind for pair in crew) or 1, timeout=BOUND)
        with ThreadPoolExecutor(size) as threads:
            list(threads.map(Pair.hire, crew))
            wait_recorded(*(pair.agent for pair in crew))
            wait_for(lambda: all(map(self.is_known, crew)), "a look at each pane")
            self.crew = crew
            list(threads.map(Pair.play, crew))
        if not self.failed:
            self.dismiss(servers)
        for pair in crew:
            if pair.is_paired:
                self.pairs[pair.kind, pair.second] += 1
                self.outcomes[pair.outcome] += 1

    def is_known(self, pair):
        """A kill of Codex is proven by what it leaves in its pane, so the monitor must have seen that."""
        row, state = pair.row, "working" if pair.first.stop == "working" else "idle"
        return row and row.state == state and watched.from_rows([row])[row.fingerprint].agent.marks

    def dismiss(self, servers):
        """The person closes every window. Nothing may then be left to tell, or come back."""
        crew = self.crew
        self.wait_until_told(lambda: all(pair.outcome != "given up" for pair in crew))
        self.crew = []
        for server in servers:
            self.world.tmux("-L", server, "kill-server", code=None)
        for pair in crew:
            if pair.row and pair.row.ended and pair.outcome == "given up":
                self.world.fm("agent", "forget", pair.name, code=None)
        for pair in crew:
            if not pair.wait(lambda pair=pair: not pair.row):
                self.violate("unanswered", pair, "its window was closed, and it is still listed")
        self.wait_until_told(lambda: True)
        for pair in self.everybody.values():
            self.check_counts(pair)

    def wait_until_told(self, all_must_close):
        def is_told():
            with contextlib.suppress(StoreError), open_store(self.settings, write=False) as db:
                is_open = any(each.agent for each in incidents.open_incidents(db))
                is_pending = db.execute("SELECT 1 FROM deliveries WHERE state = 'pending'").fetchone()
                return not (is_pending or (is_open and all_must_close()))

        wait_for(lambda: self.failed or is_told() or time.sleep(0.2), "every incident to end", BOUND)

    # Faults that strike more than one agent

    def server_pid(self, server):
        return int(self.world.tmux("-L", server, "display", "-p", "#{pid}", code=None) or 0)

    def kill_doomed_server(self):
        if self.all_doomed.wait() == 0:
            os.kill(self.doomed[0], signal.SIGKILL)

    def strike_fleet(self, pair):
        """False if it found nothing to strike. One that is still in force counts for this agent too."""
        if not self.striking.acquire(blocking=False):
            return True
        try:
            self.note(pair.second, "for", pair, "in", pair.phases[-1:])
            # The longer time is beyond the product's patience with tmux and with the store.
            seconds = pair.dice.choice((1, 2, 4, 12))
            return getattr(self, pair.second.replace("-", "_"))(pair, seconds) is not False
        finally:
            self.striking.release()

    def monitor_pid(self):
        return int(self.manager.show(units.MONITOR, "MainPID"))

    def kill_monitor(self, *_):
        forget_restarts(self.world)
        if not (pid := self.monitor_pid()):
            return False
        os.kill(pid, signal.SIGKILL)
        return wait_for(lambda: self.monitor_pid() not in (0, pid) or time.sleep(0.2), "a new monitor", BOUND)

    def stop_monitor(self, _, seconds):
        return self.stop(self.monitor_pid(), seconds)

    def stop_tmux(self, pair, seconds):
        return self.stop(self.server_pid(pair.server), seconds)

    @staticmethod
    def stop(pid, seconds):
        if pid:
            os.kill(pid, signal.SIGSTOP)
            time.sleep(seconds)
            os.kill(pid, signal.SIGCONT)
        return bool(pid)

    def lock_store(self, _, seconds):
        with contextlib.closing(sqlite3.connect(self.store, timeout=60)) as db:
            db.execute("BEGIN EXCLUSIVE")
            time.sleep(seconds)

    def delete_store(self, *_):
        return self.lose_store(self.store.unlink)

    def corrupt_store(self, *_):
        def overwrite():
            with open(self.store, "r+b") as file:
                file.write(b"no database" * 1000)

        return self.lose_store(overwrite)

    def lose_store(self, how):
        self.store_lost_at = time.monotonic()
        try:
            how()
        except FileNotFoundError:
            return False
        return True

    def empty_config(self, _, seconds):
        self.rewrite_config(0, seconds)

    def half_config(self, pair, seconds):
        self.rewrite_config(pair.dice.random(), seconds)

    def rewrite_config(self, share, seconds):
        whole, self.config_is_whole_since = self.world.config.read_text(), float("inf")
        self.world.config.write_text(whole[: int(len(whole) * share)])
        time.sleep(min(seconds, 4))
        self.world.config.write_text(whole)
        self.config_is_whole_since = time.monotonic()

    def edit_config(self, pair, _):
        self.config_is_whole_since = float("inf")
        self.configure(pair.dice.choice((2, 3)))
        self.config_is_whole_since = time.monotonic()

    # The checks, which run all the time

    def follow_store(self):
        signature = None
        while not self.is_over:
            time.sleep(0.01)
            if signature == (now := files.signature(str(self.store))):
                continue
            with contextlib.suppress(StoreError), open_store(self.settings, write=False) as db:
                rows, signature = {row.name: row for row in agent_rows.current(db, hidden=True)}, now
                self.rows = rows
                for pair in self.crew:
                    phase = pair.row and json.loads(pair.row.life)["phase"]
                    if phase and [phase] != pair.phases[-1:]:
                        pair.phases.append(phase)

    def follow_phone(self):
        while not self.is_over:
            time.sleep(0.05)
            for message in self.phone.messages[self.heard :]:
                self.heard += 1
                for line in lines_of(message.message):
                    self.note("  phone:", line.text[:230])
                    for name in set(re.findall(r"\ba\d+x\b", line.text)):
                        self.check_line(self.everybody[name], line)

    def follow_status(self):
        while not self.is_over:
            time.sleep(_STATUS_EVERY)
            if any(pair.is_stopped() for pair in self.crew):
                self.read_status()
            for pair in self.crew:
                self.check_counts(pair)

    def check_counts(self, pair):
        starts, prompts = pair.counts()
        sent, later = pair.agent.submitted(), pair.agent.starts()[1:]
        if pair.kind == "quit" and starts:
            self.violate("revived", pair, "it was started again")
        elif starts > pair.starts or max(prompts, len(pair.agent.pastes()) - pair.stops + 1) > pair.prompts:
            self.violate("doubled", pair, f"{starts} starts, and was sent {pair.agent.pastes()}")
        elif set(sent) - {"continue"} or any(pair.agent.conversation not in each["argv"] for each in later):
            self.violate("doubled", pair, f"was sent {sent}, and started with {[e['argv'] for e in later]}")

    def check_line(self, pair, line):
        earlier = list(pair.told)
        pair.told.append(line)
        if line.says_restored and not pair.has_come_back():
            self.violate("untrue", pair, f"it is not back: {line.text}")
        elif line.is_recovery and not line.text.endswith("It was restored.") and not pair.has_gone_on():
            self.violate("untrue", pair, f"it has not gone on: {line.text}")
        if line.text.startswith("Still: "):
            return
        alike = (
            each for each in earlier if (each.is_recovery, each.is_alarm) == (line.is_recovery, line.is_alarm)
        )
        same = [each for each in alike if f"{each.cause};".startswith(f"{line.cause};")]
        if pair.kind == "quit" or len(same) >= pair.stops:
            self.violate("noisy", pair, line.text)

    def read_status(self):
        """Every agent that was stopped all the while must have an owner."""
        began, stopped = time.monotonic(), [pair for pair in self.crew if pair.is_stopped()]
        done = self.world.fm("status", "--json", code=None)
        status = json.loads(done.stdout or "{}")
        # It says why it cannot tell; or it has followed a config that names no agent.
        if ("agents" not in status and done.returncode) or began < self.config_is_whole_since:
            return
        owners = {each["name"]: each["next"] and each["next"]["owner"] for each in status["agents"]}
        if self.store_lost_at > began - 10 and status["needs_person"] and status["problems"]:
            return  # what has ended is known again once the monitor has filled the new store
        for pair in stopped:
            owner = owners.get(pair.name)
            is_wrong = (
                not owner
                or (owner == "nobody" and pair.second != "pause")
                or (owner == "person" and not status["needs_person"])
            )
            if is_wrong and pair.is_stopped() and pair in self.crew:
                shown = [each for each in status["agents"] if pair.name in each["name"]]
                self.violate("unowned", pair, f"status has {shown}, and {status['problems']}")
        self.owners = began, owners

    def check_needs_person(self, pair):
        told_at = time.monotonic()

        def says_so():
            asked_at, owners = self.owners
            return (asked_at > told_at and owners.get(pair.name) == "person") or pair.has_gone_on()

        if not pair.wait(says_so) and not self.failed:
            self.violate("unowned", pair, "it was told, but status does not say that it needs you")

    def summary(self):
        firsts, seconds = Counter(), Counter()
        for (first, second), count in self.pairs.items():
            firsts[first] += count
            seconds[second] += count
        counts = {
            "total": self.pairs.total(),
            "firsts": firsts,
            "seconds": seconds,
            "outcomes": self.outcomes,
        }
        return {"took": round(time.monotonic() - self.began), **counts, "violations": self.violations}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pairs", type=int, default=100, help="at least this many")
    parser.add_argument("--crew", type=int, default=14, help="agents in each round")
    parser.add_argument("--fleet", choices=FLEET_SECONDS, nargs="+", help="the rounds take these in turn")
    parser.add_argument("--without", choices=CHECKS, help="take out the safeguard behind this check")
    options = parser.parse_args()
    only = safeguards.REMOVALS[options.without].fault.split() if options.without else ()
    with World() as world, Ntfy() as phone, ThreadPoolExecutor() as threads:
        environment = safeguards.without(options.without, world.root / "copy") if options.without else ""
        if environment:  # for `status`
            os.environ["PYTHONPATH"] = str(world.root / "copy")
        night = AgentNight(world, phone, options.seed, environment)
        fleet = options.fleet or night.dice.sample(FLEET_SECONDS, len(FLEET_SECONDS))
        checks = [threads.submit(f) for f in (night.follow_store, night.follow_phone, night.follow_status)]
        try:
            while night.pairs.total() < options.pairs and not night.failed:
                night.play(options.crew, fleet[night.round % len(fleet)], only)
                if any(check.done() for check in checks):
                    break
        finally:
            night.is_over = True
            if sys.exception() or night.failed:
                print(*world.log().splitlines()[-60:], sep="\n", file=sys.stderr)
                said = (str(each.get("MESSAGE")) for each in night.manager.journal())
                print(
                    *[each for each in said if not re.match("Start|Finish|home=", each)][-40:],
                    sep="\n",
                    file=sys.stderr,
                )
            for check in checks:
                check.result()
        print(json.dumps({"seed": options.seed, **night.summary()}))
    sys.exit(night.failed)


if __name__ == "__main__":
    main()
