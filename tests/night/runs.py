"""A shell loop of headless runs that begin to fail, until its person mends the cause."""

import os
import signal
import time

from tests.night.pairs import First, Pair
from tests.support.stand_in_run import Runs

LASTS, PAUSE = 0.7, 1  # seconds of each run, and between two
FIRSTS = {
    "runs-limit": First(0, 0, "usage limit", "limit"),
    "runs-logout": First(0, 0, "needs a login", "401"),
    "runs-overload": First(0, 0, "overloaded", "529"),
    "runs-killed": First(0, 0, "crashed", "killed"),
    "runs-exit": First(0, 0, "stopped by an error|left its turn open", "exit-3"),
}
OWN_SECONDS = {"other-failure": ("runs-limit", "runs-overload", "runs-killed"), "pause": tuple(FIRSTS)}
# Both leave their turn open, which is all that shows of a run whose process nobody saw.
STOPS = {"left its turn open": ("killed", "exit-3")} | {
    first.cause: (first.stop,) for first in FIRSTS.values()
}


class Loop(Pair):
    firsts, own_seconds, stop_words = FIRSTS, OWN_SECONDS, STOPS

    def hire(self):
        self.runs, self.played = Runs(self.night.world, self.name, self.harness, LASTS), []
        self.switch("finished")
        self.shell = self.runs.loop(pause=PAUSE)
        self.runs.wait_more(2)

    def switch(self, stop):
        self.played.append((time.monotonic(), stop))
        self.runs.play(stop)

    def leave(self):
        os.killpg(self.shell.pid, signal.SIGTERM)
        self.shell.wait(30)

    def counts(self):
        return 0, 0

    def has_come_back(self):
        return False

    def history(self):
        """A failure stands until the next run has ended."""
        return [(at + (LASTS + PAUSE) * (stop == "finished"), stop) for at, stop in self.played]

    def offences(self):
        return ()

    def is_repaired(self):
        return self.is_mended and not self.row

    def is_left_to_person(self):
        return not self.is_mended and super().is_left_to_person()

    def strike_first(self):
        self.switch(self.first.stop)
        if not self.wait(lambda: self.row):  # only a monitor can know of a run that is over
            self.night.violate("unanswered", self, "its runs fail, and it is not listed")
        self.is_struck = True

    def reach(self, _):
        return self.is_stopped()

    def other_failure(self):
        if self.expect_alarm(self.first.cause):
            self.first, self.is_paired = self.firsts["runs-logout"], True
            self.switch(self.first.stop)

    def mend(self):
        self.is_mended = True
        self.switch("finished")
