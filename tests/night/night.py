"""One night for the whole product: the homes' rounds, and beside them round after round of a crew.

The checks look at processes and files, at what each agent was started with and sent, at the phone, and at
`status --json`. The store only times the second faults.
"""

import contextlib
import json
import math
import random
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from fm_guardian.alarms import incidents
from fm_guardian.host import files
from fm_guardian.settings import load
from fm_guardian.store import agent_rows
from fm_guardian.store.database import StoreError, open_store
from tests.night import fleet
from tests.night.faults import FAULTS, ORDERED
from tests.night.homes import Homes
from tests.night.messages import Reader
from tests.night.pairs import BOUND, Pair
from tests.night.phone import CREW
from tests.night.runs import Loop
from tests.night.safeguards import REMOVALS
from tests.night.taps import Asker, Circler, Ended, NameOnly
from tests.support.monitoring import named_agent
from tests.support.stand_in_run import Runs
from tests.support.world import wait_for

ROUNDS = (*fleet.SECONDS, *ORDERED)  # what strikes the whole fleet in a round of the crew
# The kinds of agent, dealt in turn, so that a crew of eight has each.
HAND = (
    Pair,
    Asker,
    Loop,
    Ended,
    Pair,
    Circler,
    Pair,
    NameOnly,
    Pair,
    Asker,
    Pair,
    Pair,
    Loop,
    Asker,
    *[Pair] * 6,
)
_UNSENT = "SELECT incident FROM deliveries WHERE state = 'pending' AND message != 'reminder'"
_RESTORES = 7  # in one round at most: they go one at a time, and the rest of the crew would wait for them
_STATUS_EVERY = 2.5  # seconds
_QUIET_LASTS = (20, 70)  # seconds between two switches of the quiet hours


class Night:
    """`only` is the one fault of the homes, or the one pair of an agent's, that a shorter night deals."""

    def __init__(self, stage, seed, wanted, only=()):
        self.stage, self.world, self.phone = stage, stage.world, stage.phone
        # Each part has its own dice, so that a seed deals the same faults whatever the timing.
        self.dice, home_dice, self.quiet_dice = (random.Random(f"{seed} {part}") for part in range(3))
        self.wanted, self.only, self.began = wanted, only, time.monotonic()
        self.counts, self.counting = defaultdict(Counter), threading.Lock()
        self.violations = {check: [] for check in REMOVALS}
        self.crew, self.everybody, self.rows, self.round = [], {}, {}, 0
        self.is_over, self.crew_plays, self.has_broken = False, len(only) != 1, False
        self.status, self.owners = (0, {}), (0, {})  # each with when it was asked for
        self.status_wanted_at = 0
        self.worked_since = self.rested_at = 0  # of the steady worker
        self.settings, self.fleet = load(), fleet.Fleet(self)
        self.reader = Reader(self)
        self.homes = Homes(self, home_dice, list(only or (kind for kind in FAULTS if kind not in ORDERED)))

    @property
    def failed(self):
        return self.has_broken or any(self.violations.values())

    def has_enough(self):
        return self.counts["faults"].total() >= self.wanted

    def count(self, what, table="faults"):
        with self.counting:
            self.counts[table][what] += 1

    def note(self, *words):
        sys.stderr.write(" ".join(map(str, (time.strftime("%T"), *words))) + "\n")

    def violate(self, check, who, what):
        if self.failed and check == "unanswered":  # which only means that its wait was cut short
            return
        if (found := f"{who}: {what}") not in self.violations[check]:
            self.violations[check].append(found)
            more = (who.phases, who.history(), who.row and who.row.life) if isinstance(who, Pair) else ()
            self.note("VIOLATION", check, found, *more)

    def run(self, size, kinds):
        def guarded(part, *arguments):
            try:
                part(*arguments)
            except BaseException:
                self.has_broken = True
                raise

        with ThreadPoolExecutor(8) as threads:
            followers = (self.follow_store, self.follow_phone, self.follow_status, self.follow_hours)
            checks = [threads.submit(guarded, each) for each in followers]
            parts = [threads.submit(guarded, self.homes.run)] if self.stage.names else []
            try:
                if self.crew_plays:
                    guarded(self.run_crew, size, kinds or self.dice.sample(ROUNDS, len(ROUNDS)))
                for part in parts:
                    part.result()
            finally:
                self.is_over = True
                for check in checks:
                    check.result()

    # The crew's rounds

    def run_crew(self, size, kinds):
        """No fault is aimed at the steady worker or at the good loop, so no message may name them."""
        Runs(self.world, "good-loop", lasts=0.3).loop(pause=3)
        self.worker = named_agent(self.world, "steady", server="steady")
        while not (self.failed or self.has_enough()):
            self.play(size, kinds[self.round % len(kinds)])
        self.crew_plays = False

    def set_worker(self, works):
        if works and self.rested_at < math.inf:
            self.worker.play("working")
            wait_for(lambda: getattr(self.rows.get("steady"), "state", "") == "working", "the steady worker")
            self.worked_since, self.rested_at = time.monotonic(), math.inf
        elif not works and self.rested_at == math.inf:
            self.rested_at = time.monotonic()
            self.worker.play("finished")

    def deal(self, size, kind):
        restores = 0
        for at in range(size):
            role = HAND[at % len(HAND)]
            firsts = [each for each, first in role.firsts.items() if restores + first.starts <= _RESTORES]
            if kind == "restart-manager":  # it would take the servers that a restore has started with it
                firsts = [each for each in firsts if "tmux" not in each and "terminal-crash" not in each]
            first = self.dice.choice(firsts)
            restores += role.firsts[first].starts
            own = [second for second, after in role.own_seconds.items() if first in after]
            if kind == "restart-manager":  # see `order`
                own = [second for second in own if not second.startswith("kill")]
            is_own = own and (kind in ORDERED or self.dice.random() < min(0.75, 0.3 * len(own)))
            second = self.dice.choice(own) if is_own else kind
            if self.only:
                (first, second), (role, *_) = (
                    self.only,
                    (each for each in HAND if self.only[0] in each.firsts),
                )
            name = f"a{len(self.everybody):03}x"
            self.everybody[name] = role(self, name, first, second, random.Random(self.dice.random()))
            yield self.everybody[name]

    def play(self, size, kind):
        self.round += 1
        crew = list(self.deal(size, kind))
        self.note("round", self.round, kind, *crew)
        self.set_worker(works=self.round % 4 != 3)
        servers = {pair.server for pair in crew}
        for server in servers - {"default"}:
            self.world.tmux("-L", server, "-u", "new-session", "-d", "-s", "fleet", "-x100", "-y30", "cat")
        with ThreadPoolExecutor(size) as threads:
            list(threads.map(lambda pair: pair.hire(), crew))
            self.fleet.prepare(kind, crew)
            if kind == "fill-store-disk":
                self.order(kind)
            self.crew = crew
            played = threads.map(self.play_pair, crew)
            if kind == "restart-manager":
                self.order(kind, *crew)
            list(played)
        self.stage.wait(lambda: self.failed or not self.homes.orders.unfinished_tasks, 2 * BOUND)
        if not self.failed:
            self.dismiss(servers)
        for pair in crew:
            self.count(pair.outcome, "outcomes")
            if pair.is_paired:
                self.count("pairs", "doings")

    def order(self, kind, *crew):
        """Have the homes' next round deal that fault, once the monitor has stored the crew's ends.

        Whatever ends while the user manager is down counts as having gone down with it, even by a quit.
        """
        self.stage.wait(lambda: self.failed or all(pair.has_no_unseen_end() for pair in crew), BOUND)
        self.homes.orders.put(kind)
        self.stage.wait(lambda: self.failed or self.homes.orders.empty(), 2 * BOUND)

    def play_pair(self, pair):
        try:
            pair.play()
        except BaseException:
            self.has_broken = True
            raise
        self.note(pair, pair.outcome)

    def dismiss(self, servers):
        """The person closes every window. Nothing may then be left to tell, or come back."""
        crew = self.crew
        self.wait_until_told(all_must_close=all(pair.outcome != "given up" for pair in crew))
        self.crew = []
        for pair in crew:
            pair.leave()
        for server in servers:
            self.world.tmux("-L", server, "kill-server", code=None)
        for pair in crew:
            if pair.row and pair.row.ended and pair.outcome == "given up":
                self.world.fm("agent", "forget", pair.name, code=None)
        for pair in crew:
            if not pair.wait(lambda pair=pair: not pair.row):
                self.violate("unanswered", pair, "its window was closed, and it is still listed")
        self.wait_until_told(all_must_close=True)
        self.check_offences(self.everybody.values())

    def wait_until_told(self, *, all_must_close):
        left = ["the store cannot be read"]

        def is_told():
            with contextlib.suppress(StoreError), open_store(self.settings, write=False) as db:
                found = incidents.select(db, f"id IN ({_UNSENT}) OR (closed IS NULL AND ?)", all_must_close)
                left[:] = [each for each in found if each.agent and CREW.match(each.agent.name)]
            return not left

        if not self.stage.wait(lambda: self.failed or is_told() or time.sleep(0.2), BOUND):
            self.violate("unanswered", "the crew", f"these never ended, or were never told: {left}")

    # What runs all the time

    def follow_store(self):
        signature = None
        while not self.is_over:
            time.sleep(0.03)
            if signature == (now := files.signature(str(self.fleet.store))):
                continue
            with contextlib.suppress(StoreError), open_store(self.settings, write=False) as db:
                rows, signature = {row.name: row for row in agent_rows.current(db, hidden=True)}, now
                self.rows = rows
                for pair in self.crew:
                    phase = pair.row and json.loads(pair.row.life)["phase"]
                    if phase and [phase] != pair.phases[-1:]:
                        pair.phases.append(phase)

    def follow_phone(self):
        heard = 0
        while not self.is_over:
            time.sleep(0.2)
            fresh = self.phone.messages[heard:]
            self.reader.look_at_homes()
            for message in fresh:
                heard += 1
                self.reader.read(message)

    def follow_hours(self):
        while not self.is_over:
            self.fleet.switch_quiet()
            self.stage.wait(
                lambda: self.is_over, math.inf if self.only else self.quiet_dice.uniform(*_QUIET_LASTS)
            )

    def follow_status(self):
        while not self.is_over:
            time.sleep(_STATUS_EVERY)
            if self.status_wanted_at > self.status[0] or any(pair.is_stopped() for pair in self.crew):
                self.read_status()
            self.check_offences(self.crew)

    def check_offences(self, pairs):
        for pair in pairs:
            for check, what in pair.offences():
                self.violate(check, pair, what)

    def next_status(self):
        asked_at = self.status_wanted_at = time.monotonic()
        self.stage.wait(lambda: self.status[0] > asked_at or self.failed, BOUND)
        return self.status[1]

    def read_status(self):
        """Every agent that was stopped all the while must have an owner."""
        began, stopped = time.monotonic(), [pair for pair in self.crew if pair.is_stopped()]
        done = self.world.fm("status", "--json", code=None)
        status = json.loads(done.stdout or "{}")
        # It says why it cannot tell; or it has followed a config that names no agent.
        if ("agents" not in status and done.returncode) or self.fleet.struck(fleet.CONFIG_EDITS, began):
            return
        self.status = began, status
        owners = {each["name"]: each["next"] and each["next"]["owner"] for each in status["agents"]}
        if (
            self.fleet.struck(fleet.STORE_LOSSES, began - 10)
            and status["needs_person"]
            and status["problems"]
        ):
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
        return {
            "seconds": round(time.monotonic() - self.began),
            "total": self.counts["faults"].total(),
            **{table: dict(sorted(self.counts[table].items())) for table in ("faults", "outcomes", "doings")},
            **self.homes.summary(),
            "messages": len(self.phone.messages),
            "stalest": round(self.reader.stalest, 1),
            "violations": self.violations,
        }
