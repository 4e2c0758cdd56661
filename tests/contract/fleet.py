"""A fleet caught in the middle of a night, driven only through the command.

away      away mode; a draft holds an item back; one more wake waits in the queue; a check
capped    away mode; its digest was typed twice and is capped
checkout  away mode in a firstmate checkout; a stale timer and a pause timer run; a check
back      a return that an open blocker keeps from finishing
desk      a session with waiting wakes, a damaged row, a failing check and a check's own "seen" file
dead      no session: an open incident
paused    a dead secondmate of `desk`, paused
"""

import json
import os
import signal

from tests.contract.user import User
from tests.support.stand_in_agent import StandIn
from tests.support.world import PROJECT, age, queued, report, wait_for

HOMES = ("away", "capped", "checkout", "back", "desk", "dead", "paused")
CONFIG = """\
homes = {homes}

[guardian]
interval = "3s"
relaunch_cmd = "{root}/bin/relaunch"

[alarms]
channels = ['command:cat >> "$HOME/pages"']

[watcher]
poll = 1
check_interval = 1

[away]
batch = 0
tick = 1
max_defer = 2
confirm_wait = 0.1
"""
# The user's own lines in the units' environment file. The checks find their input through the last one.
ENVIRONMENT = "FM_POLL=1\nFM_SIGNAL_GRACE=1\nFM_CHECK_INTERVAL=1\nPROBES={root}/user\n"


class Fleet(User):
    SNAPSHOT = "fleet.toml"

    def __init__(self, world, venv):
        super().__init__(world, venv)
        world.script("relaunch", 'echo "$2" >> "$HOME/relaunches"')
        world.checkout(PROJECT / "tests/support/firstmate/baseline", "checkout")
        for name in HOMES:
            self.state(name).mkdir(parents=True, exist_ok=True)

    def folders(self):
        return [self.world.user, *(self.state(name) for name in HOMES)]

    def placeholders(self):
        """What its files hold that another world spells differently."""
        sums = {name: self.world.run("cksum", input=str(self.home(name))).stdout for name in HOMES}
        return {f"@KEY {name}@": "".join(said.split()) for name, said in sums.items()}

    def set_the_scene(self):
        """What the snapshot of its files does not hold."""
        self.start_agents()
        self.agents["away"].draft("hold it")

    def start_agents(self):
        """Always in this order, because a stay records its pane's id."""
        modes = {"away": "normal", "capped": "deaf", "checkout": "normal", "back": "busy"}
        self.agents = {
            name: StandIn.in_tmux(self.world, mode, window=name, home=self.home(name))
            for name, mode in modes.items()
        }
        for task in ("idle", "waits"):
            StandIn.in_tmux(self.world, window=f"fm-{task}")
        self.desk_session = self.world.session(self.home("desk"))

    def state(self, name, file=""):
        return self.home(name) / "state" / file

    def set_probe(self, name, text):
        (self.world.user / "next").write_text(text)
        (self.world.user / "next").replace(self.world.user / name)

    def add_check(self, home, name):
        command = ("sh", "-c", 'echo >> "$PROBES/$0.runs"; cat "$PROBES/$0"', name)
        self.fm("check", "add", name, "--home", self.home(home), "--", *command)

    def heard(self, name):
        """What that home's agent was told, in its digests and the files that they name."""
        texts = []
        for digest in self.agents[name].submitted():
            named = [word for word in digest.split() if "/.subsuper-digests/" in word]
            texts.append((self.home(name) / named[0]).read_text() if named else digest)
        return "\n".join(texts)

    def await_delivery(self, name, text):
        wait_for(lambda: text in self.heard(name), f"{name} to hear {text!r}")
        wait_for(lambda: not self.json("away", "status", home=name)["buffered"], "an empty buffer")

    def await_wake(self, name, text):
        return wait_for(lambda: [row for row in queued(self.home(name)) if text in row[4]], text)[0]

    def await_file(self, name, file):
        wait_for(self.state(name, file).exists, f"{file} in {name}", 120)

    def live_through_a_night(self):
        """Bring the fleet to the state in this module's table. The daemon of `away` ends up suspended."""
        self.start_agents()
        self._install()
        self._fill_desk()
        for name in self.agents:
            self.fm("away", "on", "--home", self.home(name))
        report(self.home("capped"), "api", "done: typed twice")
        report(self.home("back"), "api", "blocked: no password")
        report(self.home("away"), "api", "done: delivered before, to @you")  # the @ needs a full copy
        for name in ("away", "checkout"):
            self.set_probe(f"ci-{name}", "green")
            self.add_check(name, f"ci-{name}")
            self.await_delivery(name, "green")
        self.await_delivery("away", "delivered before")
        self.agents["away"].draft("hold it")
        report(self.home("away"), "api", "needs-decision: held back")
        self.await_file("back", ".subsuper-inject-wedged")
        self.fm("away", "off", "--home", self.home("back"), code=1)
        self.await_file("capped", ".subsuper-inject-capped")
        self.await_file("checkout", ".subsuper-stale-idle")
        self.await_file("checkout", ".subsuper-paused-waits")
        self.await_file("away", ".subsuper-inject-wedged")
        wait_for(self._everybody_is_told, "the alarms")
        os.kill(self.json("away", "status", home="away")["daemon"], signal.SIGSTOP)
        report(self.home("away"), "api", "failed: still queued")
        self.await_wake("away", "still queued")

    def _install(self):
        world = self.world
        for name in HOMES:
            world.task(self.home(name), "api", kind="ship")
        world.task(self.home("desk"), "paused", kind="secondmate", home=self.home("paused"))
        for task, line in {"idle": "working: on it", "waits": "paused: for review"}.items():
            world.task(self.home("checkout"), task, window=f"fleet:fm-{task}", harness="claude")
            report(self.home("checkout"), task, line)
        age(self.state("checkout", ".last-watcher-beat"), 0)
        homes = [str(self.home(name)) for name in HOMES if name != "paused"]
        world.configure(CONFIG.format(homes=json.dumps(homes), root=world.root))
        (world.config.parent / "environment").write_text(ENVIRONMENT.format(root=world.root))
        self.fm("pause", self.home("paused"), "--for", "8h", "--reason", "new disk")
        age(self.state("dead", ".last-watcher-beat"), 3600)
        self.fm("--home", self.home("dead"))
        self.fm("install")

    def _fill_desk(self):
        desk = self.home("desk")
        self.fm("session", "claim", "--pid", self.desk_session.pid, "--home", desk)
        report(desk, "api", "done: acknowledged")
        self.fm("wake", "ack", "--through", self.await_wake("desk", "acknowledged")[1], "--home", desk)
        with open(self.state("desk", ".wake-queue"), "a") as queue:
            queue.write("a damaged row\n")
        report(desk, "api", "needs-decision: which database?")
        self.state("desk", ".babysit-pr.seen").write_text("MERGED\n")
        self.add_check("desk", "failing")
        for text in ("damaged rows", "which database", "MERGED", "failing.check.sh"):
            self.await_wake("desk", text)
        self.run_stub_with_a_broken_config()

    def run_stub_with_a_broken_config(self):
        stub = self.state("desk", "failing.check.sh")
        return self.world.run("bash", stub, env={"FM_POLL": "no duration"}).stdout

    def _everybody_is_told(self):
        incidents = self.json("alarm", "list")["incidents"]
        still_open = {os.path.basename(each["home"]) for each in incidents if each["closed"] is None}
        return still_open == {"away", "capped", "dead"} and all(
            [delivery["state"] for delivery in each["deliveries"]][-1:] == ["sent"]
            for each in incidents
            if each["closed"] is None
        )
