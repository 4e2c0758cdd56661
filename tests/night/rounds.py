"""Rounds of faults, and the four checks. They look at processes, files and the phone, not at the store."""

import json
import time
from collections import Counter

from tests.night.faults import DRAFT, FAULTS, GUARDIAN, Blow, forget_restarts
from tests.night.stage import AWAY, MATES, NAMES

CHECKS = ("lost", "unanswered", "mistyped", "false")
BOUND = 45  # seconds for a repair or an alarm: the longest chain of settings is 12 + 12, on a loaded machine
HOLD = 3  # seconds that a broken channel stays broken
_REPAIRS = ("rearm", "relaunch", "restart-watcher", "restart-daemon", "stop-watcher", "escalate")


class Night:
    def __init__(self, stage):
        self.stage = stage
        self.faults, self.outcomes, self.slowest = Counter(), Counter(), 0
        self.violations = {check: [] for check in CHECKS}
        self.logged = self.heard = 0

    def play(self, faults):
        stage = self.stage
        began, sessions = time.monotonic(), {name: stage.session(name) for name in NAMES}
        blows = []
        for kind, target in faults:
            if blow := FAULTS[kind].strike(stage, target):
                blows.append(blow)
                self.faults[kind] += 1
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

        def check():
            self.check_typing()
            self.check_false(faults, {blow.victim for blow in blows}, died)
            return self.failed

        self.settle(check)
        check()
        self.heard = len(stage.phone.messages)

    @property
    def failed(self):
        return any(self.violations.values())

    def alarmed(self):
        """Whom this round's alarms are about. Many homes may not fit one message, which then lists names."""
        fresh = [
            one
            for one in self.stage.phone.messages[self.heard :]
            if not one.title.endswith(("recovered", "test alarm"))
        ]
        lines = [line.removeprefix("Still: ") for one in fresh for line in one.message.split("\n")]
        heads = [line if line.startswith("And ") else line.partition(": ")[0] for line in lines]
        lists = [head for head in heads if head.startswith("And ") or head[0].isdigit()]
        named = {head.rpartition("/")[2] for head in heads if head not in lists}
        listed = " ".join(lists)
        return named | {name for name in NAMES if name in listed}

    def check_answered(self, owed, faults, since):
        def answered():
            for blow in list(owed):
                if outcome := "repaired" if blow.repaired() else blow.victim in self.alarmed() and "alarmed":
                    self.outcomes[outcome] += 1
                    self.slowest = max(self.slowest, time.monotonic() - since)
                    owed.remove(blow)
            return not owed

        self.stage.wait(answered, BOUND, talking=True)
        self.violations["unanswered"] += [f"{blow.victim} after {faults}" for blow in owed]

    def settle(self, check):
        """The operator starts the sessions that nobody else may, and waits for a quiet fleet."""
        stage, world = self.stage, self.stage.world
        last = {}

        def quiet():
            forget_restarts(world)
            status = world.fm("status", "--json", code=None).stdout
            last.update(json.loads(status or "{}"))
            for home in last.get("homes", ()):
                name = home["home"].rpartition("/")[2]
                if not stage.session(name) and (name not in MATES or "gave-up" in home["reason"]):
                    stage.start_session(name)
                    if name in AWAY:
                        stage.go_away(name)
            if not status or last["needs_person"] or any(h["class"] != "healthy" for h in last["homes"]):
                stage.wait(lambda: False, 0.5)
                return False
            return all(map(stage.session, NAMES)) and not self.unseen() and not self.outbox()

        if not stage.wait(lambda: check() or quiet(), 2 * BOUND):
            troubled = [home for home in last["homes"] if home["needs_person"] or home["class"] != "healthy"]
            self.violations["lost"] += self.unseen()
            if not self.unseen():
                left = (last["problems"], troubled, self.outbox(), [n for n in NAMES if not stage.session(n)])
                self.violations["unanswered"].append(f"never settled: {left}")

    def outbox(self):
        incidents = self.stage.world.fm_json("alarm", "list")["incidents"]
        unsent = [one for found in incidents for one in found["deliveries"] if one["state"] == "pending"]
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
                screen = self.stage.world.tmux("capture-pane", "-pJ", "-t", agent.pane, code=None)
                if "event-" in screen.rpartition("for shortcuts")[2]:
                    self.violations["mistyped"].append(f"into {name}'s shell: {screen[-200:]!r}")

    def check_typing(self):
        history = self.stage.world.root / "typed-into-a-shell"
        if history.exists() and history.read_text():
            self.violations["mistyped"].append(f"a shell ran {history.read_text()!r}")
        for agent in self.stage.every_agent:
            over = getattr(agent, "typed_over_draft", b"") or [s for s in agent.submitted() if DRAFT in s]
            if over:
                self.violations["mistyped"].append(f"over a draft: {over!r:.200}")

    def check_false(self, faults, struck, died):
        """Since the fleet was last quiet, only what was struck may have been repaired or alarmed."""
        kinds = {kind for kind, _ in faults}
        excused = struck | set(died) | ({GUARDIAN} if "restart-manager" in kinds else set())
        lines = self.stage.world.log().splitlines()
        for line in lines[self.logged :]:
            _, _, home, _, action, _ = line.split("\t", 5)
            name, action = home.removeprefix("home=").rpartition("/")[2], action.removeprefix("action=")
            name = GUARDIAN if name == "-" else name
            allowed = name in died if action in ("relaunch", "rearm") else name in excused
            # A manager that restarts takes every watcher and daemon down with it.
            allowed = allowed or (action.startswith("restart-") and "restart-manager" in kinds)
            if action in _REPAIRS and not allowed:
                self.violations["false"].append(f"{line} after {faults}")
        self.violations["false"] += [f"{name} alarmed after {faults}" for name in self.alarmed() - excused]
        self.logged = len(lines)

    def summary(self):
        stage = self.stage
        return {
            "faults": dict(self.faults),
            "total": self.faults.total(),
            **self.outcomes,
            "slowest": round(self.slowest, 1),
            "events": sum(map(len, stage.events.values())),
            "digests": sum(len(agent.submitted()) for agent in stage.every_agent),
            "messages": len(stage.phone.messages),
            "violations": self.violations,
        }
