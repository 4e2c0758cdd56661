"""The real agents go on after a limit. The mock model's requests are the judge."""

import time

import pytest

from tests.support.monitoring import configure, start_monitor, stored
from tests.support.ntfy import Ntfy

TEXT = "carry on with the harbour"


def only(*harnesses):
    return pytest.mark.parametrize("agent", harnesses, indirect=True)


@pytest.fixture(autouse=True)
def monitor(world):
    with Ntfy() as phone:
        on = f'watch = "all"\nauto_continue = true\ncontinue_text = "{TEXT}"\ncontinue_after = 5'
        configure(world, phone, agents=on, ask_after=60, poll=2)
        yield start_monitor(world)


def wait_state(agent, state):
    agent.wait(lambda: [row.state for row in stored().values()] == [state], f"the store to say {state}")


def stop_at(agent, mode, state="limited", lasting=20):
    agent.model.play(mode, until=(reset := int(time.time()) + lasting))
    agent.draft("Any news")
    agent.keys("Enter")
    wait_state(agent, state)
    agent.model.play()
    return reset


def assert_continued_once(agent, reset=0):
    agent.wait(lambda: agent.model.heard(TEXT), "the continuation")
    assert time.time() >= reset
    wait_state(agent, "idle")
    assert "".join(agent.say("And now")).count(TEXT) == 1


@only("codex")
def test_codex_goes_on_after_the_reset(agent):
    assert_continued_once(agent, stop_at(agent.start(), "limit"))


@only("claude")
def test_claudes_weekly_menu_is_closed_after_the_reset(agent):
    agent.write(".claude/settings.json", {"autoContinueAtUsageLimit": False})  # as for a reset days away
    reset = stop_at(agent.subscribe().start(), "weekly-limit")
    agent.wait(lambda: "Stop and wait" in agent.screen() and "weekly" in agent.screen(), "the menu")
    assert_continued_once(agent, reset)


@only("claude")
def test_claudes_own_wait_gets_no_key(agent):
    stop_at(agent.subscribe().start(), "limit")
    asked = len(agent.model.turns)
    agent.wait(lambda: "Continuing shortly" in agent.screen() or agent.model.turns[asked:], "the reset")
    agent.wait(lambda: agent.model.turns[asked:], "its own continuation", 300)
    wait_state(agent, "idle")
    assert TEXT not in "".join(agent.say("And now"))


@only("claude", "codex")
def test_an_overload_is_retried_but_not_over_a_draft(agent):
    stop_at(agent.start(), "529", "error")
    agent.draft("half a thought")
    agent.wait(lambda: time.time() > next(iter(stored().values())).since + 12, "the retry to be overdue")
    assert agent.look().reading.text.strip() == "half a thought"
    agent.keys("C-u")
    assert_continued_once(agent)
