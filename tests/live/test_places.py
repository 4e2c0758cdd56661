"""The real agents with no pane. The phone's messages and the mock model's requests are the judges."""

import json
import os
import signal
import time

import pytest

from fm_guardian.agents.registry import harness_of, program_of
from fm_guardian.host import proc
from fm_guardian.panes.foreground import family
from tests.live.outside import Outside
from tests.live.restoring import only
from tests.support.mock_model import COMMAND, QUESTION
from tests.support.monitoring import configure, start_monitor, stored, wait_line
from tests.support.places import PLACES, WHERE

TEXT = "carry on with the harbour"
CALLS = {
    "qwen": [("run_shell_command", {"command": COMMAND})],
    "cline": [("run_commands", {"commands": [COMMAND]})],
}
QUIT = {"claude": "/exit", "codex": "/quit"}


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
    outside.terminal.type("\r")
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
