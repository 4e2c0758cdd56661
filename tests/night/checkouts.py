"""Checkouts of both stand-in forms, and what firstmate's session does in one: drain, read, arm again."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import threading

from tests.support.world import PROJECT, wait_for

FORMS = {"baseline": ("baseline",), "later": ("baseline", "later")}
QUICK = {"FM_POLL": "1", "FM_SIGNAL_GRACE": "1"}


class Checkout:
    def __init__(self, world, form):
        self.world, self.arm, tree = world, None, world.root / "trees" / form
        for layer in FORMS[form]:
            shutil.copytree(PROJECT / "tests/support/firstmate" / layer, tree, dirs_exist_ok=True)
        self.home = world.checkout(tree, form)
        world.task(self.home, "work")

    def start(self, find_session, handled):
        """In a thread, since a session that waited for the next fault to be dealt would look stuck."""

        def work():
            while not self.closing.wait(0.2):
                if not (session := find_session()):
                    self.disarm()
                elif session.state != "T":
                    handled.extend(self.attend())

        self.closing, self.thread = threading.Event(), threading.Thread(target=work, daemon=True)
        self.thread.start()
        wait_for((self.home / "state/.last-watcher-beat").exists, "the checkout's watcher")

    def close(self):
        self.closing.set()
        self.thread.join(60)

    def attend(self):
        """Once the watcher has woken the session: the status logs that the queue's rows name."""
        if self.arm and self.arm.poll() is None:
            return []
        drain = self.home / "bin/fm-wake-drain.sh"
        shown = self.world.run(drain, cwd=self.home)
        rows = [row.split("\t") for row in shown.stdout.splitlines()]
        logs = [(self.home / "state" / row[3]).read_text() for row in rows if row[2] == "signal"]
        if acknowledge := re.search(r"--ack-through .*", shown.stderr):
            self.world.run(drain, *acknowledge[0].split(), cwd=self.home)
        arm = self.home / "bin/fm-watch-arm.sh"
        self.arm = self.world.spawn(arm, env=QUICK, cwd=self.home, stdout=subprocess.DEVNULL)
        return logs

    def disarm(self):
        """The arm is the session's child, and ends with it."""
        if self.arm and self.arm.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.arm.pid, signal.SIGTERM)
