"""A real agent with no pane, under a running monitor."""

import re
import shlex
import time

from tests.support.monitoring import stored
from tests.support.places import shell_in
from tests.support.real_agent import SLOW
from tests.support.world import wait_for

ASKING = {"claude": ["--permission-mode", "default"], "qwen": ["--approval-mode", "default"]}
ASKING |= {"cline": ["--auto-approve", "false"]}
_COMPOSER = re.compile("(?i)mock|❯|Type your".encode())


class Outside:
    """A real agent in a place. Nobody reads its screen, so it is ready once its output has settled."""

    def __init__(self, agent, place="pty"):
        self.agent, self.model, self.terminal = agent, agent.model, shell_in(agent.world, place)
        self.prompts = 0

    def start(self, *arguments):
        agent, before = self.agent, {row.fingerprint for row in stored().values()}
        variables = (f"{name}={value}" for name, value in agent.env.items())
        words = ["env", *variables, agent.harness, *ASKING.get(agent.harness, ()), *arguments]
        (script := agent.world.root / "launch").write_text(f"cd {agent.home}; {shlex.join(words)}\n")
        self.terminal.output = b""
        self.terminal.type(f". {script}\r")
        rows = self.wait(lambda: [row for row in stored().values() if row.fingerprint not in before], "it")
        self.pid, self.name = rows[0].pid, rows[0].name
        self.wait(lambda: _COMPOSER.search(self.terminal.output) and self.is_still(3), "its composer")
        return self

    def is_still(self, seconds):
        return time.monotonic() - self.terminal.output_at > seconds

    def wait(self, condition, what):
        try:
            return wait_for(condition, what, SLOW)
        except AssertionError as error:
            shown = re.sub(r"\x1b[\[\]][^a-zA-Z\a]*.|\s+", " ", self.terminal.output.decode(errors="replace"))
            error.add_note(str([(row.state, row.cause, row.evidence, row.gap) for row in stored().values()]))
            error.add_note(" ".join(shown.split())[-1500:])
            raise

    def enter(self, text):
        typed_at = time.monotonic()
        self.terminal.type(f"\x1b[200~{text}\x1b[201~")
        self.wait(lambda: self.terminal.output_at > typed_at and time.monotonic() > typed_at + 1, "the draft")
        self.terminal.type("\r")

    def prompt(self, *modes, until=None):
        self.prompts += 1
        self.model.play(*modes, until=until)
        self.enter(text := f"Errand number {self.prompts}")
        self.wait(lambda: self.model.heard(text), "the model to hear it")

    def wait_state(self, state, cause=None):
        def row():
            found = stored().get(self.name)
            return found and found.state == state and cause in (None, found.cause) and found

        return self.wait(row, f"the store to say {state}")
