"""The real agents with no pane. The phone's messages and the mock model's requests are the judges."""

import json
import os
import re
import shlex
import signal
import time

import pytest

from fm_guardian.agents.registry import harness_of, program_of
from fm_guardian.host import proc
from fm_guardian.panes.foreground import family
from tests.live.restoring import only
from tests.support.mock_model import COMMAND, QUESTION
from tests.support.monitoring import configure, start_monitor, stored, wait_line
from tests.support.places import PLACES, WHERE, shell_in
from tests.support.real_agent import SLOW
from tests.support.world import wait_for

TEXT = "carry on with the harbour"
ASKING = {"claude": ["--permission-mode", "default"], "qwen": ["--approval-mode", "default"]}
ASKING |= {"cline": ["--auto-approve", "false"]}
CALLS = {
    "qwen": [("run_shell_command", {"command": COMMAND})],
    "cline": [("run_commands", {"commands": [COMMAND]})],
}
QUIT = {"claude": "/exit", "codex": "/quit"}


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
        self.terminal.type(f". {script}\r")
        rows = self.wait(lambda: [row for row in stored().values() if row.fingerprint not in before], "it")
        self.pid, self.name = rows[0].pid, rows[0].name
        self.wait(lambda: len(self.terminal.output) > 1500 and self.is_still(3), "its composer")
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


def watch(world, phone, agents=""):
    configure(world, phone, agents=f'watch = "all"\n{agents}', guardian='wedge_after = "1s"')
    return start_monitor(world)


@only("claude", "codex")
@pytest.mark.parametrize("place", PLACES)
def test_each_stop_is_named_on_the_phone_and_a_quit_is_silent(world, phone, agent, place):
    watch(world, phone)
    if agent.harness == "claude":
        agent.subscribe()
    outside = Outside(agent, place).start()
    outside.prompt()
    outside.wait_state("idle")
    outside.enter(QUIT[agent.harness])
    outside.wait(lambda: not stored(), "it to leave the store")
    assert phone.messages == []

    outside.start().prompt("permission")
    wait_line(phone, "asks for permission", WHERE[place])
    outside.terminal.type("\x1b")
    outside.wait_state("idle")
    outside.prompt("401")
    wait_line(phone, "needs a login", WHERE[place])
    outside.prompt("limit")
    wait_line(phone, "at its usage limit until")
    os.kill(outside.pid, signal.SIGKILL)
    wait_line(phone, "crashed", WHERE[place])


@only("codex")
def test_codex_is_answered_continued_and_spoken_to_through_its_daemon(world, phone, agent):
    watch(world, phone, f'auto_continue = true\ncontinue_text = "{TEXT}"')
    outside = Outside(agent).start()
    for word, is_run in (("deny", False), ("allow", True)):
        outside.prompt("permission")
        outside.wait_state("asking")
        assert COMMAND in world.fm("agent", "answer", outside.name).stdout
        world.fm("agent", "answer", outside.name, word)
        outside.wait_state("idle")
        assert (agent.home.parent / "harbour.log").exists() == is_run

    outside.prompt("limit", until=time.time() + 15)
    outside.wait_state("limited")
    outside.terminal.type("half a thought")
    agent.model.play()
    outside.wait(lambda: agent.model.heard(TEXT), "the continuation")
    outside.wait_state("idle")
    world.fm("agent", "say", outside.name, "One more thing")
    outside.wait(lambda: agent.model.heard("One more thing") and outside.is_still(1), "the text")
    outside.terminal.type("\r")
    outside.wait(lambda: agent.model.heard("half a thought"), "the draft, which has stayed")
    assert len(agent.model.heard(TEXT)) == 1


@only("codex")
def test_codex_is_followed_into_a_new_conversation_and_its_question_is_answered(world, phone, agent):
    watch(world, phone)
    outside = Outside(agent).start()
    outside.prompt()
    first = outside.wait_state("idle").conversation
    outside.enter("/clear")
    outside.wait(lambda: outside.is_still(2), "the new conversation")
    outside.terminal.type("\x1b[Z")  # it asks only in Plan mode
    outside.prompt("question")
    assert outside.wait_state("asking", "question").conversation not in ("", first)
    assert QUESTION in world.fm("agent", "answer", outside.name).stdout
    world.fm("agent", "answer", outside.name, "search")
    outside.wait_state("idle")


@only("claude", "codex")
def test_a_crash_in_a_turn_comes_back_in_tmux_with_its_history_and_goes_on(world, phone, agent):
    watch(world, phone, f'restore = true\nauto_continue = true\ncontinue_text = "{TEXT}"')
    outside = Outside(agent).start(*(["--no-daemon"] if agent.harness == "codex" else []))
    outside.prompt()
    outside.wait_state("idle")
    agent.model.answering.clear()
    outside.prompt()
    outside.wait_state("working")
    os.kill(outside.pid, signal.SIGKILL)
    agent.model.answering.set()
    outside.wait(lambda: agent.model.heard(TEXT), "the continuation")
    assert agent.model.heard("Errand number 1")
    assert outside.wait_state("idle").place == "tmux"


@only("claude", "codex")
def test_a_closed_terminal_that_cut_a_turn_is_told_and_not_restored(world, phone, agent):
    watch(world, phone, "restore = true")
    outside = Outside(agent).start()
    agent.model.answering.clear()
    outside.prompt()
    outside.wait_state("working")
    outside.terminal.close()
    wait_line(phone, "lost its terminal, in the middle of a turn")
    assert outside.wait_state("quit").plan.action == "by-hand"


def test_every_program_is_read_from_its_records_alone(world, phone, agent):
    """A program that records no prompt falls silent at one. Pi has no prompts."""
    watch(world, phone)
    if agent.harness in ("opencode", "kilo"):
        path = world.user / f".config/{agent.harness}/{agent.harness}.json"
        agent.write(path, json.loads(path.read_text()) | {"permission": {"bash": "ask"}})
    outside = Outside(agent).start()
    outside.prompt()
    outside.wait_state("idle")
    agent.model.answering.clear()
    outside.prompt()
    outside.wait_state("working")
    agent.model.answering.set()
    outside.wait_state("idle")
    outside.prompt("401")
    outside.wait_state("error")
    if agent.harness != "pi":
        outside.prompt(CALLS.get(agent.harness, "permission"))
        is_recorded = program_of(agent.harness).records_prompts
        words = "asks for permission" if is_recorded else "silent"
        outside.wait(lambda: any(words in each.message for each in phone.messages), "the message")
    for pid in [each.pid for each, _ in family(proc.read(outside.pid), harness_of, under_agents=True)]:
        os.kill(pid, signal.SIGKILL)
    wait_line(phone, "crashed")
