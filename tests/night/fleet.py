"""The second faults that strike every agent and home, the switch of the quiet hours, and when each struck."""

import contextlib
import math
import os
import signal
import sqlite3
import threading
import time

from fm_guardian.host import units
from fm_guardian.store.database import FILE_NAME
from tests.night.faults import ORDERED, forget_restarts
from tests.night.pairs import BOUND
from tests.support.world import wait_for

IN_FLIGHT = 10  # seconds from a change to the last message that may not know of it, on a loaded machine
STORE_LOSSES = ("delete-store", "corrupt-store")
CONFIG_EDITS = ("empty-config", "half-config", "edit-config")
# A round has one kind, since the monitor and its store cannot both be lost without loss.
SECONDS = ("kill-monitor", "stop-monitor", "stop-tmux", "lock-store", *STORE_LOSSES, *CONFIG_EDITS)
# While one of these lasts, the product cannot see a change or cannot store it.
BLINDING = (*SECONDS[:6], "fill-store-disk", "restart-manager")


class Shock:
    """A fault of the whole fleet, for as long as it is in force."""

    def __init__(self, kind):
        self.kind, self.began, self.ended = kind, time.monotonic(), math.inf

    def end(self):
        self.ended = time.monotonic()


class Fleet:
    def __init__(self, night):
        self.night, self.world, self.stage = night, night.world, night.stage
        self.store = self.stage.store / FILE_NAME
        self.kind, self.shocks, self.striking = "", [], threading.Lock()
        self.editing = threading.Lock()
        self.quiet = []  # a shock for each spell of quiet hours

    def begin(self, kind):
        self.shocks.append(shock := Shock(kind))
        return shock

    def struck(self, kinds, since, until=math.inf):
        """The shocks of those kinds that were in force at some time between the two."""
        return [
            each for each in self.shocks if each.kind in kinds and each.began <= until and each.ended >= since
        ]

    def has_struck_guardian(self, since):
        own = {*BLINDING, "empty-config", "half-config", "break-channel", "kill-sender"} - {"stop-tmux"}
        return bool(self.struck(own, since))

    def seen_for(self, since, until):
        """The longest time between the two in which nothing kept the product from seeing and storing."""
        longest = 0
        for shock in self.struck(BLINDING, since, until):
            longest, since = max(longest, shock.began - since), max(since, shock.ended)
        return max(longest, until - since)

    # A round

    def prepare(self, kind, crew):
        doomed = [pair for pair in crew if "tmux" in pair.kind]
        self.kind, self.doomed = kind, doomed and self.server_pid(doomed[0].server)
        self.all_doomed = threading.Barrier(len(doomed) or 1, timeout=BOUND)

    def server_pid(self, server):
        return int(self.world.tmux("-L", server, "display", "-p", "#{pid}", code=None) or 0)

    def kill_doomed_server(self, before):
        """Once all of its agents are ready for that."""
        self.all_doomed.wait()
        before()
        if self.all_doomed.wait() == 0:
            os.kill(self.doomed, signal.SIGKILL)

    def strike(self, pair):
        """False if it found nothing to strike. One that is still in force pairs with this agent's too."""
        if pair.second in ORDERED:  # the homes' round deals it
            return False
        if not self.striking.acquire(blocking=False):
            return True
        shock = self.begin(pair.second)
        try:
            self.night.note(pair.second, "for", pair, "in", pair.phases[-1:])
            # The longer time is beyond the product's patience with tmux and with the store.
            seconds = pair.dice.choice((1, 2, 4, 12))
            if has_struck := getattr(self, pair.second.replace("-", "_"))(pair, seconds) is not False:
                self.night.count(pair.second)
            return has_struck
        finally:
            shock.end()
            self.striking.release()

    # The faults

    def monitor_pid(self):
        return int(self.world.manager.show(units.MONITOR, "MainPID"))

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
            with contextlib.suppress(ProcessLookupError):  # a pass has replaced the monitor
                os.kill(pid, signal.SIGCONT)
        return bool(pid)

    def lock_store(self, _, seconds):
        with contextlib.closing(sqlite3.connect(self.store, timeout=60)) as db:
            db.execute("BEGIN EXCLUSIVE")
            time.sleep(seconds)

    def delete_store(self, *_):
        try:
            self.store.unlink()
        except FileNotFoundError:
            return False
        return True

    def corrupt_store(self, *_):
        try:
            with open(self.store, "r+b") as file:
                file.write(b"no database" * 1000)
        except FileNotFoundError:
            return False
        return True

    def empty_config(self, _, seconds):
        self.rewrite_config(0, seconds)

    def half_config(self, pair, seconds):
        self.rewrite_config(pair.dice.random(), seconds)

    def rewrite_config(self, share, seconds):
        with self.editing:
            whole = self.world.config.read_text()
            self.world.config.write_text(whole[: int(len(whole) * share)])
            time.sleep(min(seconds, 4))
            self.world.config.write_text(whole)

    def edit_config(self, pair, _):
        with self.editing:
            self.stage.configure("agents", continue_after=pair.dice.choice((2, 3)))

    # Quiet hours

    def is_quiet(self):
        return bool(self.quiet) and self.quiet[-1].ended == math.inf

    def switch_quiet(self):
        """To hours that have begun, or to hours that are over."""
        ends_in = -1 if self.is_quiet() else 3
        hours = (time.strftime("%H:%M", time.localtime(time.time() + 3600 * at)) for at in (-2, ends_in))
        with self.editing:
            if self.is_quiet():
                self.quiet[-1].end()
            else:
                self.quiet.append(Shock("quiet"))
            self.stage.configure("alarms", in_place=False, quiet_hours="-".join(hours))
        self.night.note("quiet hours:", self.is_quiet())
        self.night.count("switch-quiet", "doings")
