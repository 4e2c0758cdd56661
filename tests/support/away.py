"""Running the real away daemon in a `World`, with a stand-in agent."""

import os
import signal
import subprocess
import time

from fm_guardian.alarms import incidents
from fm_guardian.home import queue
from fm_guardian.home.layout import Home
from fm_guardian.settings import load
from fm_guardian.store.database import open_store
from tests.support.alarms import configure, deliveries, recorder
from tests.support.stand_in_agent import StandIn
from tests.support.world import COMMAND, wait_for

QUICK = {"FM_ESCALATE_BATCH_SECS": "0", "FM_HOUSEKEEPING_TICK": "0.2", "FM_INJECT_CONFIRM_SLEEP": "0.1"}


class Stay:
    """A home, its agent and a recorded alarm channel. `env` holds the daemon's settings."""

    def __init__(self, world, mode="normal", *, home=None, agent=None, **env):
        self.world, self.home = world, home or world.home()
        self.state = self.home / "state"
        self.agent = agent or StandIn.in_tmux(world, mode, home=self.home)
        channel, self.pages = recorder(world)
        configure(world, channel)
        self.env = QUICK | {name: str(value) for name, value in env.items()} | {"FM_HOME": str(self.home)}

    def fm(self, *words, env=None, **options):
        return self.world.fm("away", *words, env=self.env | (env or {}), **options)

    def json(self, *words, code=None):
        return self.world.fm_json("away", *words, env=self.env, code=code)

    def on(self, *words):
        """`away on --foreground`."""
        self._launch("on", "--foreground", *words)
        self.said = self.daemon.stdout.readline()
        assert self.said, self.daemon.stderr.read()
        return self

    def run(self):
        self._launch("run")
        wait_for(lambda: self.daemon.poll() is not None or self.pid() == self.daemon.pid, "the daemon's lock")
        assert self.daemon.poll() is None, self.daemon.stderr.read()

    def _launch(self, *words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.daemon = self.world.spawn(COMMAND, "away", *words, env=self.env, **pipes)

    def pid(self):
        return int((self.state / ".supervise-daemon.lock/pid").read_text())

    def kill(self):
        self.daemon.kill()
        self.daemon.wait(30)

    def stop(self):
        self.daemon.send_signal(signal.SIGTERM)
        assert self.daemon.wait(30) == 0, self.daemon.stderr.read()

    def read(self, name):
        try:
            return (self.state / name).read_text()
        except FileNotFoundError:
            return ""

    def buffered(self):
        return self.read(".subsuper-escalations").splitlines()

    def wake(self, *payloads):
        queue.append(Home(str(self.home)), [("check", queue.own_key("test"), each) for each in payloads])

    def heard(self):
        """All that the agent was told, in its digests and the files that they name."""
        texts = []
        for digest in self.agent.submitted():
            named = [word for word in digest.split() if "/.subsuper-digests/" in word]
            texts.append(self.read(os.path.relpath(named[0], self.state)) if named else digest)
        return "\n".join(texts)

    def delivered(self, text):
        wait_for(lambda: text in self.heard() and not self.buffered(), f"the delivery of {text!r}")

    def settle(self):
        """Returns once all that was queued so far is delivered, so that an absence can be asserted."""
        tag = f"check: sentinel {os.urandom(4).hex()}"
        self.wake(tag)
        self.delivered(tag)

    def streak(self, verdict, count=1):
        def reached():
            number, _, word = self.read(".subsuper-composer-defer-streak").strip().partition("\t")
            return word == verdict and int(number) >= count and int(number)

        return wait_for(reached, f"{count} deferral(s) as {verdict}")

    def idle_for(self, seconds):
        """Keep the loop turning for that long, each turn proven by a routine wake that it takes."""
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            self.wake("heartbeat")
            wait_for(lambda: not self.read(".wake-queue"), "the ack")

    def alarms(self):
        return [page for page in self.pages() if not page.startswith("Recovered")]

    def wait_alarm_sent(self):
        """Until the store says so: a message that is in flight at a kill may arrive twice."""
        wait_for(lambda: self.alarms() and all(each.state == "sent" for each in deliveries()), "the alarm")

    def open_alarms(self):
        with open_store(load(), write=False) as db:
            return [each.kind for each in incidents.open_incidents(db) if each.kind.startswith("away-")]
