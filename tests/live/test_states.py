"""Each stop of the real agents, as a scan names it."""

import time

import pytest

from fm_guardian import settings
from fm_guardian.agents import lookup
from fm_guardian.agents.scanner import Scanner
from tests.support.mock_model import COMMAND, QUESTION
from tests.support.world import is_running

KEEP_TRANSCRIPTS = ("claude", "codex", "gemini", "pi")


def only(*harnesses):
    return pytest.mark.parametrize("agent", harnesses, indirect=True)


class Watch:
    def __init__(self, agent):
        self.agent, self.scanner = agent, Scanner(settings.load())

    def now(self):
        (found,) = (each for each in self.scanner.scan() if each.agent.cwd == str(self.agent.home))
        return found

    def until(self, state, cause=""):
        try:
            return self.agent.wait(
                lambda: (found := self.now()).status[:2] == (state, cause) and found, state
            )
        except AssertionError as error:
            error.add_note(repr(self.now()))
            raise

    def provoke(self, *modes, until=None):
        self.agent.model.play(*modes, until=until)
        self.agent.deliver(f"Any news of {' '.join(modes) or 'work'}")


def test_a_turn_a_failed_login_and_a_recovery(agent):
    watch = Watch(agent.start())
    watch.until("idle")
    agent.model.answering.clear()
    watch.provoke()
    watch.until("working")
    agent.model.answering.set()
    watch.until("idle")
    watch.provoke("401")
    found, status = watch.until("error", "login")
    assert status.problem == ""
    if agent.harness in KEEP_TRANSCRIPTS:
        agent.wait(lambda: watch.now().status.source == "transcript", "its transcript")
        assert watch.now().agent.conversation[:8] in watch.now().agent.transcript
    assert lookup.by_pid(watch.scanner.scan(), agent.pid).agent.pid == found.pid
    watch.provoke()
    watch.until("idle")


@only("claude", "codex")
def test_a_429_an_overload_and_a_limit(agent):
    if agent.harness == "claude":
        agent.subscribe()
    watch, reset = Watch(agent.start()), int(time.time()) + 7200
    for mode, cause in (("429", "rate-limit"), ("529", "overloaded")):
        watch.provoke(mode)
        assert watch.until("error", cause).status.retry_can_help
    watch.provoke("limit", until=reset)
    watch.until("limited")
    agent.wait(lambda: watch.now().status.until == reset, "the exact reset time")
    agent.wait(lambda: watch.now().status.waits_itself == (agent.harness == "claude"), "its own wait")


@only("claude")
def test_a_limit_that_is_days_away_opens_a_menu(agent):
    watch, reset = Watch(agent.subscribe().start()), int(time.time()) + 3 * 86400
    agent.model.play("limit", until=reset)
    agent.draft("Any news")
    agent.keys("Enter")
    agent.wait(lambda: watch.now().status.menu_open, "the menu")
    first = watch.until("limited").status
    agent.keys("Escape")
    agent.wait(lambda: not watch.now().status.menu_open, "the menu to close")
    last = watch.now().status
    assert (last.state, last.until, last.waits_itself, last.stop_id) == (
        "limited",
        reset,
        False,
        first.stop_id,
    )


@only("claude", "codex", "gemini", "opencode")
@pytest.mark.parametrize(("call", "words"), [("permission", COMMAND), ("question", QUESTION)])
def test_a_prompt_is_named_with_its_words(agent, call, words):
    watch = Watch(agent.start(*(["--permission-mode", "default"] if agent.harness == "claude" else [])))
    if (agent.harness, call) == ("codex", "question"):  # it asks only in Plan mode
        agent.say("hello")  # until its first turn it ignores the key
        agent.keys("BTab")
        agent.wait(lambda: "Plan" in agent.screen(), "Plan mode")
    agent.model.answering.clear()  # so that the dialog opens only once the prompt is seen to be taken
    watch.provoke(call)
    agent.model.answering.set()
    first = watch.until("asking", call).status
    if (agent.harness, call) != ("opencode", "permission"):  # it names the folder, not the command
        agent.wait(lambda: words in watch.now().status.quote, "its words")
    assert watch.now().status.stop_id == first.stop_id


@pytest.mark.parametrize("state", ["crashed", "quit"])
def test_a_quit_is_told_from_a_crash(agent, state):
    watch = Watch(agent.start())
    agent.say("hello")
    watch.until("idle")
    if state == "crashed":
        agent.model.answering.clear()
        watch.provoke()
        watch.until("working")
        agent.kill()
    elif agent.harness == "gemini":
        agent.wait(lambda: agent.keys("C-c") or time.sleep(0.5) or not is_running(agent.pid), "it to quit")
    else:
        agent.draft("/exit" if agent.harness == "opencode" else "/quit")
        agent.wait(lambda: agent.keys("Enter") or time.sleep(1) or not is_running(agent.pid), "it to quit")
    status = agent.wait(lambda: (found := watch.now().status).ended and found, "its end")
    assert (status.state, status.turn_cut) == (state, state == "crashed"), status


@only("claude")
def test_claude_with_reduced_motion_vim_mode_and_a_status_line(agent):
    line = {"type": "command", "command": "printf 'one\\n────────────────────\\n❯ main'"}
    agent.write(
        ".claude/settings.json", {"prefersReducedMotion": True, "editorMode": "vim", "statusLine": line}
    )
    agent.start()
    agent.wait(lambda: "❯ main" in agent.screen(), "the status line")
    agent.model.answering.clear()
    agent.deliver("hello")
    agent.wait(lambda: agent.model.heard("hello") and agent.look().cause == "busy", "a busy screen")
    agent.model.answering.set()
    agent.wait_idle()


@only("codex")
def test_codex_at_its_highest_effort(agent):
    assert agent.start("-c", "model_reasoning_effort=ultra").say("hello") == ["hello"]
