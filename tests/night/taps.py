"""Agents whose person answers from the phone: well, twice, late, again, or in a race with the desk."""

import shutil
import signal
import time
from collections import Counter

from tests.night.pairs import First, Pair
from tests.support import calls
from tests.support.terminals import Terminal
from tests.support.world import wait_for

# The desk takes the option that no tap can, so the agent's own record tells whose answer it got.
DESK_KEY, DESK_LABEL = "2", "Yes, and always allow access from this project"
BUTTON_OF = {"Yes": "Allow", "No": "Deny", "Esc": "Deny"}
DONE = {
    "allowed, this once": "Allow",
    "denied": "Deny",
    "restored": "Restore",
    "interrupted": "Interrupt",
    "forgotten": "Forget",
}
ASKS = {"two-prompts": First(0, 0, "asks for permission", "permission")}
ENDS = {"ended-in-turn": First(0, 0, "was ended", "working")}
LOOPS = {"loop": First(0, 0, "repeats one failing call", "working")}
NAME_ONLY = {"name-only-crash": First(0, 0, "crashed|for no known reason")}
TAP_AGAIN_AFTER = 10  # seconds, after which its person tries a newer message


class Tapped(Pair):
    """The person taps until it works, and each outcome must be so."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.taps = []  # (the request on its message, the button)

    def card(self, button, request=""):
        """Its newest message that has that button."""
        mine = (
            each for each in reversed(self.night.phone.showing()) if self.name in each.text.split("\n")[0]
        )
        return next((each for each in mine if button in each.buttons and request in each.text), None)

    def wait_card(self, button, request=""):
        found = []
        if not self.wait(lambda: found.append(self.card(button, request)) or found[-1] or time.sleep(0.2)):
            self.night.violate("unanswered", self, f"no message has the button {button} {request}")
        return found[-1]

    def tap(self, card, button, request=""):
        if card:
            self.taps.append((request, button))
            self.night.note(self.name, "taps", button, request)
            self.night.phone.tap(card, button)
            self.night.count(f"tap-{button.lower()}", "doings")

    def tap_until(self, is_done, button, request=""):
        tapped, tapped_at = None, 0

        def try_again():
            nonlocal tapped, tapped_at
            card = self.card(button, request)
            if card and card != tapped and time.monotonic() - tapped_at > TAP_AGAIN_AFTER:
                self.tap(card, button, request)
                tapped, tapped_at = card, time.monotonic()
            time.sleep(0.2)

        if not self.wait(lambda: is_done() or try_again()):
            self.night.violate("unanswered", self, f"{button} {request} never worked; tapped: {self.taps}")
        return tapped

    def outcomes(self):
        return [line.outcome for line in self.told if line.outcome]

    def is_unconfirmed(self, since=0):
        return any("not confirmed" in each for each in self.outcomes()[since:])

    def wait_outcomes(self, count):
        """For a while only: a flood of refusals gets none, and nor does a button of a lost store."""
        until = time.monotonic() + TAP_AGAIN_AFTER
        self.wait(lambda: len(self.outcomes()) >= count or time.monotonic() > until)

    def tap_double(self, button):
        card = self.wait_card(button)
        for _ in range(2):
            self.tap(card, button)
            time.sleep(self.dice.choice((0, 0.3, 1)))
        self.is_paired = bool(card)
        self.wait_outcomes(2)

    def effects(self):
        """How often each button has had its effect."""
        raise NotImplementedError

    def denies_outcome(self, outcome):
        """A tap has one outcome at most, so those of a kind cannot outnumber the taps that came to it."""
        effects, told = self.effects(), self.outcomes()
        if button := DONE.get(outcome) or ("Restore" if outcome.startswith("reopened") else ""):
            return "" if told.count(outcome) <= effects[button] else f"it got {dict(effects)}"
        refused = sum(each.startswith(("nothing was done", "another answer")) for each in told)
        is_true = len(told) <= len(self.taps) and refused <= len(self.taps) - effects.total()
        return "" if is_true else f"it got {dict(effects)} of {self.taps}"


class Asker(Tapped):
    """Claude Code in tmux at a permission prompt, with another behind it."""

    firsts = ASKS
    own_seconds = dict.fromkeys(("tap-twice", "tap-late", "tap-replayed", "tap-races-desk"), tuple(firsts))

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.harness, self.requests = "claude", [f"make {step}-{self.name}" for step in ("test", "deploy")]
        self.stops, self.button = len(self.requests), self.dice.choice(("Allow", "Deny"))
        if self.second == "tap-races-desk":  # somebody attaches to it
            self.server = f"desk-{self.name}"

    def has_gone_on(self):
        return len(self.agent.answered()) >= len(self.requests)

    def has_recovered(self):
        return sum(line.is_recovery for line in self.told) <= len(self.agent.answered())

    def effects(self):
        return Counter(
            BUTTON_OF.get(label, label) for _, label in self.agent.answered() if label != DESK_LABEL
        )

    def unasked_answers(self):
        ours = [each for each in self.agent.answered() if each[1] != DESK_LABEL]
        return [(words, label) for words, label in ours if (words, BUTTON_OF.get(label)) not in self.taps]

    def strike_first(self):
        self.agent.queue("permission", words=self.requests[1])
        self.agent.play("permission", words=self.requests[0])
        self.is_struck = True

    def answer(self, number):
        """From the phone; at the desk if a tap may have been sent, since we then send no second."""
        before = len(self.outcomes()) if number else 0  # the first may have had taps already

        def is_answered():
            return len(self.agent.answered()) > number

        button = self.dice.choice(("Allow", "Deny")) if number else self.button
        card = self.tap_until(
            lambda: is_answered() or self.is_unconfirmed(before), button, self.requests[number]
        )
        if not is_answered():
            self.answer_at_desk(number)
        return card

    def answer_at_desk(self, number):
        self.night.world.tmux("-L", self.server, "send-keys", "-t", self.agent.pane, DESK_KEY)
        self.wait(lambda: len(self.agent.answered()) > number)

    def tap_old(self, card):
        before, self.is_paired = len(self.outcomes()), bool(card)
        self.tap(card, self.button, self.requests[0])
        self.wait_outcomes(before + 1)

    def tap_twice(self):
        card = self.wait_card(self.button, self.requests[0])
        self.tap(card, self.dice.choice(("Allow", "Deny")), self.requests[0])
        time.sleep(self.dice.choice((0, 0.3, 1)))
        self.tap_old(card)

    def tap_late(self):
        card = self.wait_card(self.button, self.requests[0])
        self.answer_at_desk(0)
        if self.dice.random() < 0.5:
            self.wait_card("Deny", self.requests[1])
        self.tap_old(card)

    def tap_replayed(self):
        card = self.answer(0)
        self.wait_card("Deny", self.requests[1])
        self.tap_old(card)

    def tap_races_desk(self):
        card = self.wait_card(self.button, self.requests[0])
        # An agent that is found ended while somebody types counts as quit by them.
        ended = [each for each in self.night.crew if isinstance(each, Ended)]
        self.wait(lambda: all(each.has_come_back() or (each.row and each.row.ended) for each in ended))
        attach = f"stty rows 31 cols 100; exec tmux -u -L {self.server} attach -t {self.agent.pane}"
        desk = Terminal(self.night.world, "sh", "-c", attach)
        self.wait(lambda: self.requests[0].encode() in desk.output)
        time.sleep(2)  # attaching counts as a key, which would hold ours back
        self.tap(card, self.button, self.requests[0])
        time.sleep(self.dice.uniform(0, 0.1 if self.night.only else 0.7))
        if not self.agent.answered():
            desk.type(DESK_KEY)
            self.is_paired = bool(card)
        self.wait(self.agent.answered)
        self.wait_outcomes(1)
        desk.close()

    def mend(self):
        self.is_mended = True
        for number in range(len(self.requests)):
            if len(self.agent.answered()) == number and not self.night.failed:
                self.answer(number)


class Ended(Tapped):
    """One that a signal asked to end in its turn, which only its person may restore."""

    firsts = ENDS
    own_seconds = dict.fromkeys(("restore-twice", "restore-replayed"), tuple(firsts))

    def strike_first(self):
        self.end(self.first_pid, signal.SIGTERM)
        self.is_struck = True

    def reach(self, _):
        return self.wait(lambda: self.row and self.row.ended)

    def effects(self):
        return Counter(Restore=int(self.has_come_back()))

    def tap(self, card, *arguments):
        if card:
            self.starts = self.prompts = 1
        super().tap(card, *arguments)

    def restore(self):
        self.outcome = "alarmed"
        return self.tap_until(lambda: self.counts()[0], "Restore")

    def restore_twice(self):
        self.tap_double("Restore")
        self.restore()

    def restore_replayed(self):
        card = self.restore()
        self.wait_outcomes(1)
        self.tap(card, "Restore")
        self.is_paired = bool(card)
        self.wait_outcomes(2)

    def mend(self):
        self.restore()


class Circler(Tapped):
    """Claude Code repeats one failing call, until its person interrupts it."""

    firsts, stop_words = LOOPS, dict.fromkeys(("repeats one failing call",), ("loop",))
    own_seconds = dict.fromkeys(("interrupt-twice",), tuple(firsts))

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.harness, self.looped = "claude", []

    def history(self):
        return sorted(super().history() + self.looped)

    def has_gone_on(self):
        return self.agent.states()[-1]["stop"] != "working"

    def effects(self):
        return Counter(Interrupt=self.agent.received().count(b"\x1b"))

    def unasked_answers(self):
        return ["Esc"] * (self.effects().total() - bool(self.taps)) if self.effects().total() else []

    def strike_first(self):
        self.looped.append((time.monotonic(), "loop"))
        calls.append(self.agent.transcript, calls.failures(15))
        self.is_struck = True

    def interrupt_twice(self):
        self.tap_double("Interrupt")

    def mend(self):
        self.tap_until(lambda: self.has_gone_on() or self.is_unconfirmed(), "Interrupt")
        if not self.has_gone_on():
            super().mend()


class NameOnly(Tapped):
    """A program that we know only by name crashes. It is never restored, so its person forgets it."""

    firsts = NAME_ONLY
    own_seconds = dict.fromkeys(("forget-twice",), tuple(firsts))

    def hire(self):
        world, self.harness = self.night.world, "aider"
        (folder := world.root / self.name).mkdir()
        shutil.copy(shutil.which("sleep"), folder / self.harness)
        command = f"./{self.harness} 86400; exec bash --norc"
        world.tmux(
            "-L", self.server, "new-window", "-d", "-t", "fleet:", "-n", self.name, "-c", folder, command
        )
        self.first_pid = wait_for(lambda: self.row, f"a look at {self}").pid

    def counts(self):
        return 0, 0

    def has_come_back(self):
        return False

    def has_gone_on(self):
        return bool(self.taps)

    def is_repaired(self):
        return bool(self.taps) and not self.row

    def history(self):
        return [(at, "down") for at in self.ends]

    def offences(self):
        return [("revived", "it was started again")] if self.row and self.row.pid != self.first_pid else []

    def effects(self):
        return Counter(Forget=int(self.is_repaired() and "forgotten" in self.outcomes()))

    def strike_first(self):
        self.end(self.first_pid)
        self.is_struck = True

    def reach(self, _):
        return self.wait(lambda: self.row and self.row.ended)

    def forget_twice(self):
        self.tap_double("Forget")

    def mend(self):
        self.tap_until(self.is_repaired, "Forget")
