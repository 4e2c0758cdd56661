"""The checks of each message: `untrue`, `noisy` and `woken`."""

import math
import re
import time
from datetime import datetime

from tests.night import modes
from tests.night.faults import GUARDIAN
from tests.night.fleet import BLINDING, IN_FLIGHT, STORE_LOSSES
from tests.night.phone import CREW
from tests.night.stage import NAMES

# After one of these, a sender may not know that its last message has arrived.
_REPEATING = ("kill-sender", "restart-manager", "fill-store-disk", "lock-store", *STORE_LOSSES)
# After one of these, it cannot know who works, or the config that it reads has no quiet hours.
_UNSURE = (*(kind for kind in BLINDING if kind != "stop-tmux"), "empty-config", "half-config")
_OWN_FAILURES = "No space left|disk is full"  # of its services in a home
# The words for a home's stops, and what must then be so. The first that fits counts.
HOME_STOPS = {
    "session is gone|session had ended|^crashed|pane is gone|not running in its pane": "gone",
    "process is stopped|acknowledges none": "stopped",
    "No space left|disk is full": "full",
    "unsent draft": "draft",
    "no watcher has run": "lapsed",
}


def last_time(history, stops, until):
    """The last moment up to that one at which it was at one of those stops. None if it never was."""
    ends = [at for at, _ in history[1:]] + [math.inf]
    spells = [end for (at, stop), end in zip(history, ends, strict=False) if stop in stops and at <= until]
    return min(spells[-1], until) if spells else None


class Reader:
    def __init__(self, night):
        self.night, self.fleet = night, night.fleet
        self.stalest = 0  # the longest that a message was behind, in seconds
        self.heard_at = {}  # when each agent was last told each text
        self.last_so = {}  # by home, fact and its value

    def look_at_homes(self):
        for name in self.night.stage.names:
            for fact, value in self.night.stage.facts(name).items():
                self.last_so[name, fact, value] = time.monotonic()

    def read_about_home(self, name, line, message):
        """Any other words are left to the check `false`, by which only a home that was struck is alarmed."""
        fact = next((fact for words, fact in HOME_STOPS.items() if re.search(words, line.cause)), None)
        if not fact:
            self.night.note("  unchecked:", line.cause)
            return
        untruth = self.why_not(self.last_so.get((name, fact, True)), message, is_present=line.is_present)
        if line.is_recovery or "was relaunched" in line.text:
            untruth = untruth or self.why_not(self.last_so.get((name, fact, False)), message, is_present=True)
        if untruth:
            self.night.violate("untrue", name, f"{untruth}: {line.text}")

    def read(self, message):
        for line in message.lines:
            self.night.note(
                "  PHONE:" if message.is_loud else "  phone:", message.title[:40], "|", line.text[:260]
            )
            for name in line.names:
                if CREW.fullmatch(name) and name in self.night.everybody:
                    self.read_about_agent(self.night.everybody[name], line, message)
                elif name in NAMES:
                    self.read_about_home(name, line, message)
                elif name != GUARDIAN:
                    self.night.violate("false", name, f"no fault was aimed at it: {line.text}")
        self.check_woken(message)

    def is_repeat(self, pair, line, message):
        """A crash or a timeout may repeat a message, but not lose it."""
        key = pair.name, line.cause, line.outcome, line.is_recovery, line.is_alarm
        last, self.heard_at[key] = self.heard_at.get(key), message.at
        return last and (self.fleet.struck(_REPEATING, last, last + 1) or self.timed_out(last))

    def timed_out(self, at):
        """Whether the sender gave up just as a message arrived, and so could not know that it had."""
        log, wall = self.night.world.log(), time.time() - (time.monotonic() - at)
        stamps = re.findall(r"(?m)^(\S+)\t.*\taction=alarm-failed\t.*timed out$", log)
        return any(abs(datetime.fromisoformat(each).timestamp() - wall) < 5 for each in stamps)

    def read_about_agent(self, pair, line, message):
        earlier, is_repeat = list(pair.told), self.is_repeat(pair, line, message)
        if not is_repeat:
            pair.told.append(line)
        if untruth := self.untruth(pair, line, message):
            self.night.violate("untrue", pair, f"{untruth}: {line.text}")
        if is_repeat or line.outcome or line.is_card or line.text.startswith("Still: "):
            return
        form = line.is_recovery, line.is_alarm
        alike = (each for each in earlier if (each.is_recovery, each.is_alarm) == form and not each.is_card)
        same = [each for each in alike if f"{each.cause};".startswith(f"{line.cause};")]
        if (
            not pair.may_be_told(line)
            or sum(not each.text.startswith("Still: ") for each in same) >= pair.stops
        ):
            self.night.violate("noisy", pair, line.text)

    def untruth(self, pair, line, message):
        """Why what that line says was not so. Empty if it was."""
        if line.outcome:
            return pair.denies_outcome(line.outcome)
        if line.says_restored and not pair.has_come_back():
            return "it is not back"
        if line.is_recovery and not line.text.endswith("It was restored.") and not pair.has_recovered():
            return "it has not gone on"
        if mode := re.search(r"(?:restored in its conversation.*?,|reopened) in (.*?) mode", line.text):
            had = {modes.words(each["mode"]) for each in pair.agent.states() if each["pid"] != pair.first_pid}
            if mode[1] not in had:
                return f"it came back in {had}"
        if "its state cannot be told" in line.cause:
            return "" if self.fleet.kind in BLINDING else "nothing hid it"
        stops = next((stops for words, stops in pair.stop_words.items() if re.search(words, line.cause)), ())
        history = pair.history()
        if message.request and pair.requests:  # that very request, and no other
            history, stops = [(each["at"], each["words"]) for each in pair.agent.states()], (message.request,)
        return self.why_not(last_time(history, stops, message.at), message, is_present=line.is_present)

    def why_not(self, last, message, *, is_present):
        """Why it is untrue to say what was last so at that time."""
        if last is None:
            return "that never was so"
        behind = self.fleet.seen_for(last, message.at) if is_present else 0
        self.stalest = max(self.stalest, behind)
        return f"that had been over for {behind:.0f} s" if behind > IN_FLIGHT else ""

    def check_woken(self, message):
        """The steady worker is the proof that a stop left somebody working."""
        since, night = message.at - IN_FLIGHT, self.night
        if not any(each.began < since and each.ended > message.at for each in self.fleet.quiet):
            return
        is_own = any(GUARDIAN in line.names or re.search(_OWN_FAILURES, line.cause) for line in message.lines)
        if not message.is_loud:
            night.count("quiet hours: silent", "doings")
        elif is_own or not message.lines or self.fleet.struck(_UNSURE, since, message.at):
            night.count("quiet hours: loud, as the guardian failed", "doings")
        elif night.worked_since < since and night.rested_at > message.at:
            night.violate("woken", message.title, f"somebody worked: {message.lines[0].text}")
        else:
            night.count("quiet hours: loud, as nobody was sure to work", "doings")
