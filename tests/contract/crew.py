"""Agents in no home, caught in the middle of a night with restore on.

api       Claude in a turn, launched in bypass mode on a named model, with an endpoint in its environment
docs      Codex, idle, launched with --yolo
back      crashed in a turn; restored and continued
retried   stopped at an overload; continued
held      paused; crashed in a turn and restored by hand, so its continuation waits
asking    asks for permission: an open incident, snoozed
limited   at its usage limit
resting   paused, and then crashed
lost      crashed, and its folder is gone: an open incident
failing   crashed, and exits at each start: a failed try and an open incident
"""

import contextlib
import json
import re
import sqlite3
import sys

from fm_guardian.agents.launch import version_of
from tests.contract import snapshot
from tests.contract.user import User
from tests.support.monitoring import ignoring_others
from tests.support.restoring import crash
from tests.support.stand_in_agent import StandIn
from tests.support.world import wait_for

NAMES = ("api", "docs", "back", "retried", "held", "asking", "limited", "resting", "lost", "failing")
LAUNCHES = {
    "api": "DATABASE_URL=postgres://staging {} --dangerously-skip-permissions --model sonnet",
    "docs": "{} --yolo --no-daemon",
}
CONFIG = """\
# A comment of the user's.
[guardian]
interval = "3s"

[agents]
watch = "all"
restore = true
auto_continue = true
ask_after = 0
continue_after = 1
{ignore}

[alarms]
channels = ['command:cat >> "$HOME/pages"']
summary_at = "07:00"

[watcher]
poll = 1
"""


class Crew(User):
    SNAPSHOT = "crew.toml"

    def __init__(self, world, venv):
        super().__init__(world, venv)
        self.agents = {name: StandIn(world, harness=_harness(name)) for name in NAMES}
        for name in NAMES:
            self.home(name).mkdir()

    def folders(self):
        return [self.world.user]

    def placeholders(self):
        """What its files hold that another world spells differently."""
        found = {
            "@IGNORE@": ignoring_others(self.world),
            "@SLUG@": re.sub("[^A-Za-z0-9]", "-", str(self.world.root)),
        }
        for name, agent in self.agents.items():
            found |= {f"@PROGRAM {name}@": str(agent.program), f"@VERSION {name}@": version_of(agent.program)}
        return found

    def set_the_scene(self):
        """What the snapshot of its files does not hold."""
        self.home("lost").rmdir()
        (self.agents["failing"].folder / "dies").touch()

    def rows(self, table):
        """A table as it is on disk, whatever code wrote it."""
        path = self.world.user / ".local/state/fm-guardian/guardian.sqlite3"
        with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True, timeout=30)) as db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(f"SELECT * FROM {table}")]

    def bodies(self, table):
        return [json.loads(row["body"]) for row in self.rows(table)]

    def launch(self, name):
        """An agent's launch record, as the JSON text in the store. Empty if it has none."""
        keys = [each["fingerprint"] for each in self.bodies("agents") if each["name"] == name]
        return next((row["body"] for row in self.rows("launches") if row["fingerprint"] in keys), "")

    def open_incident(self, name):
        """The id and the start of that agent's open incident."""
        listed = self.json("alarm", "list")["incidents"]
        (found,) = [each for each in listed if each["closed"] is None and f"-{name}/" in each["kind"]]
        return found["id"], found["began"]

    def agent_list(self):
        return {each["name"]: each for each in self.json("agent", "list")["agents"]}

    def await_state(self, name, state):
        """Until the monitor has stored that."""
        wanted = {"name": name, "state": state}.items()
        wait_for(lambda: any(wanted <= each.items() for each in self.bodies("agents")), f"{name} {state}")

    def await_page(self, name):
        wait_for(lambda: any(f"{name} (" in page for page in self.lines("pages")), f"a page about {name}")

    def await_try(self, name, outcome):
        wanted = {"name": name, "outcome": outcome}.items()
        wait_for(lambda: any(wanted <= each.items() for each in self.bodies("restores")), f"{name} {outcome}")

    def live_through_a_night(self):
        """Bring the crew to the state in this module's table."""
        self.world.configure(CONFIG.format(ignore=ignoring_others(self.world)))
        self.fm("install")
        for name in NAMES:
            self._start(name)
        for name, agent in self.agents.items():
            wait_for(
                lambda name=name, agent=agent: agent.conversation in self.launch(name), f"{name}'s launch"
            )
        for name in ("held", "resting"):
            self.fm("pause", name, "--for", "8h", "--reason", "under review")
        for name in ("api", "back", "held"):
            self.agents[name].play("working")
            self.await_state(name, "working")
        self._stop_some()
        self._crash_some()
        for name in ("asking", "limited", "back", "lost", "failing"):
            self.await_page(name)
        self.fm("alarm", "snooze", "asking", "--for", "8h")

    def _start(self, name):
        agent = self.agents[name]
        place = ("new-window", "-t", "fleet:") if name != NAMES[0] else ("-u", "new-session", "-s", "fleet")
        self.world.tmux(*place, "-d", "-n", name, "-c", self.home(name), "exec bash --norc -i")
        self.world.tmux(
            "send-keys", "-t", f"fleet:{name}", LAUNCHES.get(name, "{}").format(agent.command), "Enter"
        )
        agent.wait_ready()
        agent.play("finished")

    def _stop_some(self):
        self.agents["asking"].play("permission")
        self.agents["limited"].play("limit")
        self.agents["retried"].next_turns("working")
        self.agents["retried"].play("529")
        wait_for(self.agents["retried"].submitted, "retried to be continued")

    def _crash_some(self):
        self.set_the_scene()
        for name in ("back", "held", "resting", "lost", "failing"):
            crash(self.agents[name])
            if name != "back":
                self.await_state(name, "crashed")
        self.await_try("back", "restored")
        self.await_try("failing", "failed")
        self.fm("agent", "restore", "held")
        self.await_try("held", "restored")


def released_crew(world):
    """What d968c0c left on disk, for today's code. Nothing runs."""
    return snapshot.restore(Crew(world, sys.prefix), "d968c0c")


def _harness(name):
    return "codex" if name == "docs" else "claude"
