"""One agent's pair of faults: the first, then a second during its repair, then the person's part.

What is true of the agent comes from its own files. The store only times the second fault.
"""

import contextlib
import os
import re
import signal
import time
from typing import NamedTuple

from fm_guardian.observe import watched
from tests.night import modes
from tests.support.monitoring import named_agent
from tests.support.restoring import wait_recorded
from tests.support.stand_in_turns import FAILURES
from tests.support.terminals import Terminal
from tests.support.world import is_running, wait_for

BOUND = 150  # seconds for a repair or an alarm. A whole crew is restored one at a time, on a loaded machine
LEFT_FOR = 12  # seconds after which a stop that we expected to be repaired counts as left to the person
RESTORING = ("restore-due", "preparing", "opening", "handing-over", "starting", "seating")
CONTINUING = ("continue-due", "checking", "typing")
KEY = "x"
# These can leave a new monitor, which has not seen an end. One that is stopped for long is replaced.
UNSEEN = ("kill-monitor", "stop-monitor", "restart-manager")


class First(NamedTuple):
    starts: int  # that it must lead to
    prompts: int
    cause: str  # in its alarm
    stop: str = ""  # that the stand-in plays

    @property
    def phases(self):
        """Of its repair, in order. Where there is none, it is struck while its alarm is on the way."""
        return RESTORING * self.starts + CONTINUING * self.prompts or ("stopped",)


FIRSTS = {
    "crash-idle": First(1, 0, "crashed"),
    "crash-in-turn": First(1, 1, "crashed", "working"),
    "kill-tmux-idle": First(1, 0, "crashed"),
    "kill-tmux-in-turn": First(1, 1, "crashed", "working"),
    "limit": First(0, 1, "usage limit", "limit"),
    "overload": First(0, 1, "overloaded", "529"),
    "logout": First(0, 0, "needs a login", "401"),
    "prompt": First(0, 0, "asks for permission", "permission"),
    "quit": First(0, 0, ""),
    # In a terminal that is no pane.
    "terminal-crash-idle": First(1, 0, "crashed"),
    "terminal-crash-in-turn": First(1, 1, "crashed", "working"),
    "terminal-logout": First(0, 0, "needs a login", "401"),
    "terminal-prompt": First(0, 0, "asks for permission", "permission"),
    "terminal-quit": First(0, 0, ""),
}
_RESTORED = [kind for kind, first in FIRSTS.items() if first.starts]
_CONTINUED = [kind for kind, first in FIRSTS.items() if first.prompts]
# The words for each stop, and what the agent must then be doing. The first that fits counts.
STOPS = {
    "reopened|was restored, and waits for a prompt": ("finished",),
    "crashed|was ended|ended, for no known reason|start-up dialog": ("down",),
    "asks for permission": ("permission",),
    "usage limit": ("limit",),
    "overloaded": ("529",),
    "needs a login": ("401",),
}
# The second faults that strike one agent, each with the first faults that it can follow.
OWN_SECONDS = {
    "kill-at-start": _RESTORED,
    "kill-before-continuing": _CONTINUED,
    "trust-dialog": _RESTORED,
    "folder-gone": _RESTORED,
    "stray-key": _CONTINUED,
    "enter-swallowed": _CONTINUED,
    "enter-ignored": _CONTINUED,
    "error-again": _CONTINUED,
    "pause": [kind for kind in FIRSTS if "quit" not in kind],
}


class Pair:
    firsts, own_seconds, stop_words = FIRSTS, OWN_SECONDS, STOPS

    def __init__(self, night, name, kind, second, dice):
        self.night, self.name, self.kind, self.second, self.dice = night, name, kind, second, dice
        self.first, self.harness = self.firsts[kind], dice.choice(("claude", "codex"))
        self.server = f"{'doomed' if 'tmux' in kind else 'crew'}-{night.round}"
        self.terminal, self.is_quit = None, "quit" in kind
        if kind.startswith("terminal"):  # it comes back on the server of this world's plain `tmux`
            self.server = "default"
        if kind == "terminal-prompt":  # Codex records none
            self.harness = "claude"
        self.ends, self.requests = [], []  # when we ended it; the texts of its prompts, if we chose them
        self.moment = dice.randrange(len(self.first.phases))
        self.starts, self.prompts = self.first.starts, self.first.prompts  # that are owed, and no more
        self.stops = 1  # how often it has stopped, and so how often one cause may be told
        self.phases, self.told = [], []  # as stored since its first fault; the lines that name it
        self.stillborn = set()  # the pids that were killed before they could count as back
        self.is_struck = self.is_paired = self.is_mended = False
        self.outcome = "repaired"

    def __str__(self):
        return (
            f"{self.name} ({self.harness}, {self.kind} + {self.second} at {self.first.phases[self.moment]})"
        )

    # What is true of it

    def counts(self):
        return len(self.agent.starts()) - 1, len(self.agent.submitted())

    def has_come_back(self):
        """A later start has drawn its composer."""
        pid = int((self.agent.folder / "pid").read_text() or self.first_pid)
        return pid != self.first_pid and pid not in self.stillborn

    def has_gone_on(self):
        if self.is_mended or not (self.starts or self.prompts):
            return self.is_mended
        starts, prompts = self.counts()
        return starts >= self.starts and prompts >= self.prompts and (self.has_come_back() or not self.starts)

    def has_recovered(self):
        return self.has_gone_on()

    def is_stopped(self):
        return self.is_struck and not self.is_quit and not self.has_gone_on()

    def history(self):
        """What it was doing from each moment on, as (time, stop)."""
        states, pid, stop = [], 0, ""
        for each in self.agent.states():
            if each["pid"] == pid or stop not in FAILURES:  # a resumed conversation still stands at a failure
                stop = each["stop"]
            pid = each["pid"]
            states.append((each["at"], stop))
        return sorted([*states, *((at, "down") for at in self.ends)])

    def offences(self):
        """Each as (check, what), from all that it was started with and sent."""
        starts, prompts = self.counts()
        sent, later = self.agent.submitted(), self.agent.starts()[1:]
        if self.is_quit and starts:
            yield "revived", "it was started again"
        elif starts > self.starts or max(prompts, len(self.agent.pastes()) - self.stops + 1) > self.prompts:
            yield "doubled", f"{starts} starts, and was sent {self.agent.pastes()}"
        elif set(sent) - {"continue"} or any(self.agent.conversation not in each["argv"] for each in later):
            yield "doubled", f"was sent {sent}, and started with {[each['argv'] for each in later]}"
        yield from (("wider", what) for what in modes.widenings(self.agent.states()))
        yield from (("misdirected", f"{each}, which no tap gave") for each in self.unasked_answers())

    def unasked_answers(self):
        return self.agent.answered()

    def denies_outcome(self, _):
        """Why that outcome of an answer is untrue. Empty if it is true."""
        return "nobody answered it"

    @property
    def row(self):
        return self.night.rows.get(self.name)

    # Its part in a round

    def hire(self):
        world = self.night.world
        flags, self.narrower = modes.draw(self.dice, self.harness, must_narrow=self.night.only)
        if self.server == "default":
            self.terminal = Terminal(world)
            flags += " --no-daemon" if self.harness == "codex" else ""
            self.agent = self.terminal.stand_in(self.name, self.harness, f"{{}} {flags}")
            self.terminal.set_last_key(ago=3600)
        else:
            self.agent = named_agent(
                world, self.name, self.harness, server=self.server, launch=f"{{}} {flags}"
            )
        self.first_pid = self.agent.pid
        self.agent.play("finished")
        wait_recorded(self.agent)
        if not self.kind.startswith("crash"):  # no screen will be left, so its next prompt records it
            self.narrow()
        self.agent.play("working" if self.first.stop == "working" else "finished")
        wait_for(self.is_known, f"a look at {self}")

    def narrow(self):
        if self.narrower:
            self.agent.choose(self.narrower)
            self.narrower = None
            self.night.count("narrowed", "doings")

    def is_known(self):
        """A kill of Codex is proven by what it leaves in its pane, so the monitor must have seen that."""
        row, state = self.row, "working" if self.first.stop == "working" else "idle"
        is_seen = row and (self.terminal or watched.from_rows([row])[row.fingerprint].agent.marks)
        return is_seen and row.state == state

    def play(self):
        self.strike_first()
        self.night.count(self.kind)
        is_own = self.second in self.own_seconds
        if is_own:
            getattr(self, self.second.replace("-", "_"))()
        elif self.is_quit or self.reach(self.moment):
            self.is_paired = self.night.fleet.strike(self)
        self.settle()
        if is_own and self.first.starts and not self.counts()[0]:
            self.is_paired = False  # no restore came to meet it
        if is_own and self.is_paired:
            self.night.count(self.second)

    def leave(self):
        """The person closes its window, unless that goes with its server."""
        if self.terminal:
            self.terminal.close()

    def end(self, pid, number=signal.SIGKILL):
        self.ends.append(time.monotonic())
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
        wait_for(lambda: not is_running(pid), "the agent to die")
        self.ends.append(time.monotonic())  # it may have noted a state meanwhile

    def strike_first(self):
        if self.second == "trust-dialog":  # which only its next start shows
            (self.agent.folder / "dialog").write_text("Do you trust the files in this folder?")
        self.narrow()
        if "tmux" in self.kind:
            self.night.fleet.kill_doomed_server(lambda: self.ends.append(time.monotonic()))
            wait_for(lambda: not is_running(self.first_pid), "the agent to go with its server")
        elif self.first.starts:
            self.end(self.first_pid)
        elif self.is_quit:
            self.agent.quit()
            self.ends.append(time.monotonic())
        else:
            self.agent.play(self.first.stop, until=time.time() + 3)
        self.is_struck = True

    def wait(self, condition):
        """False if the bound, or the failure of another check, came first."""
        deadline = time.monotonic() + BOUND
        while not condition():
            if time.monotonic() > deadline or self.night.failed:
                return False
            time.sleep(0.1)
        return True

    def reach(self, moment):
        """Wait for that phase of its repair, or a later one. False if the repair was over first."""
        later = self.first.phases[moment:]

        def is_there():
            return bool(self.phases) and self.phases[-1] in later

        self.wait(lambda: is_there() or self.is_repaired() or self.is_left_to_person())
        return is_there()

    # The second faults

    def kill_at_start(self):
        if self.wait(lambda: self.counts()[0] or self.is_left_to_person()) and self.counts()[0]:
            start = self.agent.starts()[-1]
            time.sleep(self.dice.uniform(0, 1))
            self.kill_again(start["pid"])
            if time.time() - start["at"] < 2:
                self.stillborn.add(start["pid"])

    def kill_before_continuing(self):
        if self.reach(self.first.phases.index("continue-due")) and not self.counts()[1]:
            self.kill_again(self.agent.starts()[-1]["pid"])

    def kill_again(self, pid):
        self.starts, self.stops, self.is_paired = self.starts + 1, 2, True
        self.end(pid)

    def trust_dialog(self):
        self.is_paired = True
        if self.expect_alarm("start-up dialog"):
            (self.agent.folder / "dialog").unlink()
            with contextlib.suppress(OSError):
                start = self.agent.starts()[-1]
                self.night.world.tmux(
                    "-L", self.server, "send-keys", "-t", start["env"]["TMUX_PANE"], "Enter"
                )

    def folder_gone(self):
        folder = self.night.world.root / self.name
        if self.moment % 2:  # else it goes before the crash is seen
            self.reach(0)
        if self.counts()[0]:
            return
        away = folder.rename(folder.with_suffix(".away"))
        self.is_paired = True
        self.wait(lambda: self.counts()[0] or self.is_left_to_person())
        if not self.counts()[0]:
            self.expect_alarm("folder|director")
        away.rename(folder)

    def before_its_continuation(self, mode="normal", **more):
        """A stand-in that is down takes this as it starts."""
        if self.reach(0) and not self.agent.pastes():
            self.agent.set_up(mode, **more)
            self.is_paired = True
        return self.is_paired

    def stray_key(self):
        if self.before_its_continuation(draft=KEY) and self.expect_alarm("could not be continued"):
            self.agent.set_up(draft="")

    def enter_swallowed(self):
        self.before_its_continuation("swallows-enter")

    def enter_ignored(self):
        if self.before_its_continuation("never-confirms") and self.expect_alarm("could not be continued"):
            self.outcome = "alarmed"
            self.agent.draft("")
            self.mend()

    def error_again(self):
        is_limit = self.kind == "limit"
        if self.before_its_continuation(once="limit" if is_limit else "529"):
            self.prompts, self.stops = 2, 1 + is_limit  # a limit with a new reset is news

    def pause(self):
        if self.reach(self.moment):
            self.night.world.fm("pause", self.name, code=None)
            self.is_paired = self.is_stopped()
            time.sleep(self.dice.uniform(1, 4))
            self.wait(lambda: self.night.world.fm("resume", self.name, code=None).returncode == 0)

    # How it ends

    def is_repaired(self):
        row = self.row
        return self.has_gone_on() and row and not row.ended and row.state == "idle" and not row.next

    def has_no_unseen_end(self):
        row = self.row
        return self.is_struck and (not row or row.ended or is_running(row.pid))

    def is_left_to_person(self):
        row = self.row
        return bool(row and row.needs_person and self.standing_alarms())

    def standing_alarms(self):
        """The alarms about it that no recovery has followed. A restore ends only those of a crash."""
        standing = []
        for line in self.told:
            if line.is_alarm:
                standing.append(line.text)
            elif line.is_recovery:
                is_restore = line.text.endswith("It was restored.")
                standing = [each for each in standing if is_restore and "crashed" not in each]
        return " ".join(standing)

    def other_causes(self):
        """A monitor that was down cannot know how a server ended, or in which mode its agents were."""
        is_unseen = self.night.fleet.kind in UNSEEN and bool(self.terminal or "tmux" in self.kind)
        return ["for no known reason", "but not continued"] if is_unseen else []

    def may_be_told(self, line):
        """Of a quit, nothing. But with no pane, Codex's leaves no sign to a monitor that did not see it."""
        is_signless = self.terminal and self.harness == "codex" and self.other_causes()
        return not self.is_quit or (is_signless and "for no known reason" in line.text)

    def expect_alarm(self, cause):
        """A message must name that cause, and `status` must then say that it needs you."""

        def is_told():
            return re.search("|".join([cause, *self.other_causes()]), self.standing_alarms())

        if not self.wait(lambda: is_told() or self.has_gone_on()):
            self.night.violate("unanswered", self, f"no message says {cause!r}")
        elif not self.has_gone_on():
            self.night.check_needs_person(self)
        return not (self.night.failed or self.has_gone_on()) and re.search(cause, self.standing_alarms())

    def settle(self):
        if self.is_quit:
            if self.wait(lambda: not self.row or self.counts()[0] or self.told) and self.told:
                self.wait(self.forget)
            if not self.wait(lambda: not self.row or self.counts()[0]):
                self.night.violate("unanswered", self, "it was quit, and is still listed")
            self.outcome = "left alone"
            return
        if not (self.starts or self.prompts):
            if not self.is_mended and self.expect_alarm(self.first.cause):
                time.sleep(self.dice.uniform(0, 6))  # a pass comes, and has nothing more to say
            self.outcome = "alarmed"
            self.mend()
        ours_at = time.monotonic()

        def is_answered():
            nonlocal ours_at
            if not self.is_left_to_person() or self.row.next.action:
                ours_at = time.monotonic()
            return self.is_repaired() or time.monotonic() - ours_at > LEFT_FOR

        if not self.wait(is_answered):
            self.night.violate("unanswered", self, "neither repaired nor told")
        elif not self.is_repaired():
            self.outcome = "given up"
            self.night.note(self, "was given up:", self.standing_alarms(), self.row.evidence, self.row.life)
            self.expect_alarm(f"{self.first.cause}|crashed|could not be continued")

    def forget(self):
        return not self.row or self.night.world.fm("agent", "forget", self.name, code=None).returncode == 0

    def mend(self):
        self.is_mended = True
        if not self.night.failed:
            self.agent.play("finished")
