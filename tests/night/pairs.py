"""One agent's pair of faults: the first, then a second during its repair, then the person's part.

What is true of the agent comes from its own files. The store only times the second fault.
"""

import contextlib
import os
import re
import signal
import time
from typing import NamedTuple

from tests.support.monitoring import named_agent
from tests.support.restoring import crash
from tests.support.world import is_running, wait_for

BOUND = 150  # seconds for a repair or an alarm. A whole crew is restored one at a time, on a loaded machine
LEFT_FOR = 12  # seconds after which a stop that we expected to be repaired counts as left to the person
RESTORING = ("restore-due", "preparing", "opening", "handing-over", "starting", "seating")
CONTINUING = ("continue-due", "checking", "typing")
KEY = "x"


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
}
_RESTORED = [kind for kind, first in FIRSTS.items() if first.starts]
_CONTINUED = [kind for kind, first in FIRSTS.items() if first.prompts]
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
    "pause": [kind for kind in FIRSTS if kind != "quit"],
}


class Pair:
    def __init__(self, night, name, kind, second, dice):
        self.night, self.name, self.kind, self.second, self.dice = night, name, kind, second, dice
        self.first, self.harness = FIRSTS[kind], dice.choice(("claude", "codex"))
        self.server = f"{'doomed' if 'tmux' in kind else 'crew'}-{night.round}"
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

    def is_stopped(self):
        return self.is_struck and self.kind != "quit" and not self.has_gone_on()

    @property
    def row(self):
        return self.night.rows.get(self.name)

    # Its part in a round

    def hire(self):
        world = self.night.world
        self.agent = named_agent(world, self.name, self.harness, server=self.server)
        self.first_pid = self.agent.pid
        self.agent.play("finished")
        if self.first.stop == "working":
            self.agent.play("working")

    def play(self):
        self.strike_first()
        if self.second in OWN_SECONDS:
            getattr(self, self.second.replace("-", "_"))()
        elif self.kind == "quit" or self.reach(self.moment):
            self.is_paired = self.night.strike_fleet(self)
        self.settle()
        if self.second in OWN_SECONDS and self.first.starts and not self.counts()[0]:
            self.is_paired = False  # no restore came to meet it

    def strike_first(self):
        if self.second == "trust-dialog":  # which only its next start shows
            (self.agent.folder / "dialog").write_text("Do you trust the files in this folder?")
        if "tmux" in self.kind:
            self.night.kill_doomed_server()
            wait_for(lambda: not is_running(self.first_pid), "the agent to go with its server")
        elif self.first.starts:
            crash(self.agent)
        elif self.kind == "quit":
            self.agent.quit()
        else:
            self.agent.play(self.first.stop, until=time.time() + 3)
        self.is_struck = True

    def wait(self, condition):
        """False if the bound, or the failure of another check, came first."""
        deadline = time.monotonic() + BOUND
        while not condition():
            if time.monotonic() > deadline or self.night.failed:
                return False
            time.sleep(0.05)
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
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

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
        is_unseen = self.night.fleet_second == "kill-monitor" and "tmux" in self.kind
        return ["for no known reason", "but not continued"] if is_unseen else []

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
        if self.kind == "quit":
            if not self.wait(lambda: not self.row or self.counts()[0]):
                self.night.violate("unanswered", self, "it was quit, and is still listed")
            self.outcome = "left alone"
            return
        if not (self.starts or self.prompts):
            if self.expect_alarm(self.first.cause):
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

    def mend(self):
        self.is_mended = True
        if not self.night.failed:
            self.agent.play("finished")
