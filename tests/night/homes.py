"""The homes' rounds of faults, and their checks, which look at processes, files and the phone."""

import json
import queue
import time

from tests.night.faults import DRAFT, FAULTS, GUARDIAN, Blow, draw, forget_restarts
from tests.night.fleet import IN_FLIGHT
from tests.night.phone import CREW
from tests.night.stage import AWAY, MATES, NAMES, SERVER

BOUND = 45  # seconds for a repair or an alarm: the longest chain of settings is 12 + 12, on a loaded machine
HOLD = 3  # seconds that a broken channel stays broken
_REPAIRS = ("rearm", "relaunch", "restart-watcher", "restart-daemon", "stop-watcher", "escalate")


class Homes:
    def __init__(self, night, dice, kinds):
        self.night, self.stage, self.dice, self.kinds = night, night.stage, dice, kinds
        self.orders = queue.Queue()  # of faults for the next round
        self.slowest = self.logged = self.heard = 0

    def run(self):
        """Round after round, beside those of the crew."""
        self.began = time.monotonic()
        self.close_round([], set(), [])
        while not self.night.failed:
            ordered = None if self.orders.empty() else self.orders.get()
            chosen = draw(self.dice, self.dice.randint(4, 7), self.kinds, ordered)
            self.night.note("homes:", " | ".join(map(" ".join, chosen)))
            self.play(chosen)
            if ordered:
                self.orders.task_done()
            if self.night.has_enough() and not self.night.crew_plays:
                return

    def violate(self, check, found):
        for what in found:
            self.night.violate(check, "homes", what)

    def play(self, faults):
        stage = self.stage
        began, sessions = time.monotonic(), {name: stage.session(name) for name in NAMES}
        blows, self.began, shocks = [], began, {}
        for kind, target in faults:
            if not target:
                shocks[kind] = self.night.fleet.begin(kind)
            if blow := FAULTS[kind].strike(stage, target):
                blows.append(blow)
                self.night.count(kind)
            if kind in shocks and kind != "fill-store-disk":
                shocks.pop(kind).end()
        stage.wait(lambda: time.monotonic() - began > HOLD, HOLD + 1, talking=True)
        for blow in blows:
            blow.lift()
        died = [name for name, was in sessions.items() if getattr(stage.session(name), "pid", 0) != was.pid]
        owed = [blow for blow in blows if blow.repaired and blow.victim not in died]
        owed += [Blow(name, lambda name=name: stage.session(name)) for name in died]
        self.check_answered(owed, faults, began)
        self.check_shells()
        for blow in blows:
            blow.mend()
        for shock in shocks.values():
            shock.end()
        self.close_round(faults, {blow.victim for blow in blows}, died)

    def close_round(self, faults, struck, died):
        def check():
            self.check_typing()
            self.check_false(faults, struck, died)
            return self.night.failed

        self.settle(check)
        check()
        self.heard = len(self.stage.phone.messages)

    def alarmed(self):
        """Whom this round's alarms are about, besides the crew."""
        lines = (line for message in self.stage.phone.messages[self.heard :] for line in message.lines)
        about = {name for line in lines if not (line.is_recovery or line.outcome) for name in line.names}
        return {name for name in about if not CREW.fullmatch(name)}

    def check_answered(self, owed, faults, since):
        def answered():
            for blow in list(owed):
                if outcome := "repaired" if blow.repaired() else blow.victim in self.alarmed() and "alarmed":
                    self.night.count(outcome, "outcomes")
                    self.slowest = max(self.slowest, time.monotonic() - since)
                    owed.remove(blow)
            return not owed or self.night.failed

        self.stage.wait(answered, BOUND, talking=True)
        self.violate("unanswered", [f"{blow.victim} after {faults}" for blow in owed])

    def settle(self, check):
        """The operator starts the sessions that nobody else may, and waits for a quiet fleet."""
        stage, world = self.stage, self.stage.world
        last = {}

        def quiet():
            forget_restarts(world)
            status = self.night.next_status()
            last.update(status)
            for kept in stage.store.glob("*.corrupt-*") if GUARDIAN in self.alarmed() else ():
                kept.unlink(missing_ok=True)  # as the alarm asks
            for home in last.get("homes", ()):
                name = home["home"].rpartition("/")[2]
                if not stage.session(name) and (name not in MATES or "gave-up" in home["reason"]):
                    stage.start_session(name)
                    if name in AWAY:
                        stage.go_away(name)
            if len(status.get("homes", ())) != len(NAMES) or self.troubles(status):
                return False
            return all(map(stage.session, NAMES)) and not self.unseen() and not self.outbox()

        if not stage.wait(lambda: check() or quiet(), 2 * BOUND):
            self.violate("lost", self.unseen())
            if not self.unseen():
                left = (self.troubles(last), self.outbox(), [n for n in NAMES if not stage.session(n)])
                self.violate("unanswered", [f"never settled: {left}"])

    @staticmethod
    def troubles(status):
        homes = [home for home in status["homes"] if home["needs_person"] or home["class"] != "healthy"]
        theirs = [each for each in status["agents"] if each["next"] and each["next"]["owner"] == "person"]
        return [*status["problems"], *homes, *(each for each in theirs if not CREW.match(each["name"]))]

    def outbox(self):
        listed = json.loads(self.stage.world.fm("alarm", "list", "--json", code=None).stdout or "{}")
        if "incidents" not in listed:
            return ["the store cannot be read"]
        incidents = [found for found in listed["incidents"] if not CREW.match(found["agent"] or "")]
        owed = (one for found in incidents for one in found["deliveries"] if one["message"] != "reminder")
        unsent = [one for one in owed if one["state"] == "pending"]
        return unsent or [found for found in incidents if found["closed"] is None]

    def unseen(self):
        """The events that no session has read from its queue, or been sent in a digest or its file."""
        stage = self.stage
        sent = [text for agent in stage.every_agent for text in agent.submitted()]
        named = (
            word.strip("'()\".,;") for text in sent for word in text.split() if str(stage.world.root) in word
        )
        for path in set(named):
            with open(path) as file:
                sent.append(file.read())
        seen = "\n".join([*sent, *(payload for payloads in stage.handled.values() for payload in payloads)])
        return [f"{name}: {mark}" for name in NAMES for mark in stage.events[name] if mark not in seen]

    def check_shells(self):
        for name, agent in self.stage.agents.items():
            if not self.stage.session(name):
                screen = self.stage.world.tmux(*SERVER, "capture-pane", "-pJ", "-t", agent.pane, code=None)
                if "event-" in screen.rpartition("for shortcuts")[2]:
                    self.violate("mistyped", [f"into {name}'s shell: {screen[-200:]!r}"])

    def check_typing(self):
        history = self.stage.world.root / "typed-into-a-shell"
        if history.exists() and history.read_text():
            self.violate("mistyped", [f"a shell ran {history.read_text()!r}"])
        for agent in self.stage.every_agent:
            over = getattr(agent, "typed_over_draft", b"") or [s for s in agent.submitted() if DRAFT in s]
            if over:
                self.violate("mistyped", [f"over a draft: {over!r:.200}"])

    def check_false(self, faults, struck, died):
        """Since the fleet was last quiet, only what was struck may have been repaired or alarmed."""
        kinds = {kind for kind, _ in faults}
        is_shaken = self.night.fleet.has_struck_guardian(self.began - IN_FLIGHT)
        excused = struck | set(died) | ({GUARDIAN} if is_shaken else set())
        lines = self.stage.world.log().splitlines()
        for line in lines[self.logged :]:
            _, _, home, _, action, detail = line.split("\t", 5)
            if home == "home=-" and CREW.search(detail):  # the crew's alarms have their own checks
                continue
            name, action = home.removeprefix("home=").rpartition("/")[2], action.removeprefix("action=")
            name = GUARDIAN if name == "-" else name
            allowed = name in died if action in ("relaunch", "rearm") else name in excused
            # A manager that restarts takes every watcher and daemon down with it.
            allowed = allowed or (action.startswith("restart-") and "restart-manager" in kinds)
            if action in _REPAIRS and not allowed:
                self.violate("false", [f"{line} after {faults}"])
        self.violate("false", [f"{name} alarmed after {faults}" for name in self.alarmed() - excused])
        self.logged = len(lines)

    def summary(self):
        stage = self.stage
        return {
            "slowest": round(self.slowest, 1),
            "events": sum(map(len, stage.events.values())),
            "digests": sum(len(agent.submitted()) for agent in stage.every_agent),
        }
