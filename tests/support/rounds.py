"""The monitor in a test's own process, on real panes: whole, or one round and one action at a time."""

import contextlib
import threading

from fm_guardian.agents.scanner import Scanner
from fm_guardian.host.service import Service
from fm_guardian.monitor import actions
from fm_guardian.monitor.recorder import Recorder
from fm_guardian.monitor.service import Monitor
from fm_guardian.monitor.task import NotStoredError
from fm_guardian.observe.roster import Sightings
from fm_guardian.settings import load


@contextlib.contextmanager
def monitor_in_this_process(on_round=lambda _: None):
    loop = Service()
    monitor = Monitor(loop, load(), on_round=on_round)
    thread = threading.Thread(target=loop.run)
    thread.start()
    try:
        yield
    finally:
        loop.stop()
        thread.join()
        monitor.close()


class PlayedMonitor:
    def __init__(self, world, **settings):
        self.world, self.settings = world, load()._replace(**{"watch": "all", "restore": True} | settings)
        self.recorder, self.scanner, self.tasks = Recorder(), Scanner(self.settings), []

    def look(self):
        seen = [each for each in self.scanner.scan() if each.agent.cwd.startswith(f"{self.world.root}/")]
        for each in seen:
            if each.status.ended:
                self.scanner.forget(each.agent)
        return seen

    def run(self, seen=None, messages=()):
        result = self.recorder.run(self.settings, Sightings(self.look() if seen is None else seen), messages)
        self.tasks += result.tasks
        return result

    def act(self, *, report=True):
        """Carry out the next action. Returns how it ended."""
        task = self.tasks.pop(0)
        key = task.agent.agent.fingerprint

        def ask(about_to):
            if not self.run([], [(key, about_to)]).granted:
                raise NotStoredError

        result = actions.carry_out(task, ask)
        if report:
            self.run([], [(key, result)])
        return result

    def run_and_act(self):
        self.run()
        while self.tasks:
            self.act()
        return True

    @property
    def phases(self):
        return sorted(life.phase for life in self.recorder.rounds.lives.values())
