"""The real agents, tapped through a real ntfy server. The model's requests and the files are the judges."""

import collections
import json
import os
import random
import time

import pytest

from fm_guardian.store import cards, requests
from tests.live.asking_others import ASKERS
from tests.live.restoring import only
from tests.support.answering import configure, in_store, is_heard, listen
from tests.support.mock_model import QUESTION
from tests.support.monitoring import start_monitor
from tests.support.real_ntfy import RealNtfy

RACES = int(os.environ.get("FM_TEST_RACES", "20"))  # now, since a world replaces the environment


@pytest.fixture
def phone():
    with RealNtfy() as server:
        yield server


def started(agent):
    return ASKERS[agent.harness](agent).start()


def tap_and_see(phone, told, button, outcome):
    """Tap, and wait for the outcome and for the buttons to go."""
    before = sum(outcome in each.text for each in phone.history())
    phone.tap(told, button)
    phone.wait_for(lambda: sum(outcome in each.text for each in phone.history()) > before, outcome)
    phone.wait_for(lambda: not phone.has_buttons(told), "the buttons to go")


@only(*ASKERS)
def test_taps_under_the_installed_monitor(world, manager, agent, phone):
    configure(world, poll=15)
    world.fm("install")
    world.fm("alarm", "add", phone.url, "--answers")
    agent.wait(is_heard, "the listener")
    asker, command = started(agent), "echo once >> count"
    files = asker.settings_files()

    asker.ask([asker.command(command)], [asker.command(command)])
    first = phone.wait(command, "Allow")
    assert first.urgent
    tap_and_see(phone, first, "Allow", "Outcome: allowed")
    second = phone.wait(command, "Allow")
    tap_and_see(phone, first, "Allow", "that button has been used")
    tap_and_see(phone, second, "Deny", "Outcome: denied")
    asker.finish()
    assert (agent.home / "count").read_text() == "once\n"

    asker.ask([asker.command("touch desk")], [asker.command("touch behind")])
    at_desk = phone.wait("touch desk", "Allow")
    agent.keys("Enter")
    phone.wait_for(lambda: not phone.has_buttons(at_desk), "the buttons to go")
    behind = phone.wait("touch behind", "Allow")
    tap_and_see(phone, at_desk, "Allow", "out of date")
    tap_and_see(phone, behind, "Deny", "Outcome: denied")
    asker.finish()
    assert (agent.home / "desk").exists() and not (agent.home / "behind").exists()

    if agent.harness == "codex":
        asker.enter_plan_mode()
    asker.ask("question")
    turns = len(agent.model.turns)
    tap_and_see(phone, phone.wait(QUESTION, "search"), "search", "Outcome: answered")
    agent.wait(lambda: len(agent.model.turns) > turns, "the model's next request")
    asker.finish()
    told = next(filter(None, map(agent.model.last_request.get, ("messages", "contents", "input"))))
    assert '"search' in json.dumps(told[-2:]).replace("\\", "")

    if agent.harness != "opencode":  # it has no dialog for a plan
        for button, outcome in (("Reject", "Outcome: denied"), ("Approve", "Outcome: allowed")):
            asker.ask_plan(f"# The move\n\n1. {button} it\n")
            tap_and_see(phone, phone.wait(f"1. {button} it", button), button, outcome)
            asker.finish()
    asker.ask([asker.command(command)])
    tap_and_see(phone, phone.wait(command, "Deny"), "Deny", "Outcome: denied")  # it still asks
    assert (agent.home / "count").read_text() == "once\n" and asker.settings_files() == files


@only(*ASKERS)
def test_a_question_in_plain_text_is_told_and_answered_from_a_shell(world, agent, phone):
    listen(world, phone)
    asker = started(agent)
    usual, agent.model.reply = agent.model.reply, "The tests pass.\n\nShall I merge it?"
    asker.ask()
    assert not phone.wait("Shall I merge it?", "Continue").urgent
    (row,) = world.fm_json("agent", "list")["agents"]
    assert (row["state"], row["cause"], row["next"]["owner"]) == ("idle", "question", "person")
    agent.model.reply = usual

    agent.draft("half a thought")
    assert "a draft" in world.fm("agent", "say", row["name"], "Not now", code=1).stderr
    agent.keys("C-u")
    agent.wait_idle()
    agent.model.play([asker.command("touch merged")])
    world.fm("agent", "say", row["name"], "Yes, merge it")
    agent.wait(lambda: agent.model.heard("Yes, merge it"), "the model to hear it")
    request = asker.request("touch merged")
    assert "a dialog is open" in world.fm("agent", "say", row["name"], "Not now", code=1).stderr
    assert world.fm_json("agent", "list")["agents"][0]["request"]["id"] == request.id
    world.fm("agent", "answer", row["name"], "allow", "--request", request.id)
    agent.wait((agent.home / "merged").exists, "the command")
    assert not agent.model.heard("Not now")


@only(*ASKERS)
def test_with_nobody_awake_a_prompt_is_denied_and_the_model_is_told(world, agent, phone):
    configure(world, phone.url, agents="deny_after = 2")
    start_monitor(world)
    asker = started(agent)
    asker.ask([asker.command("touch unasked")])
    agent.wait(lambda: agent.model.heard("Nobody is here"), "the model to hear of it")
    assert not (agent.home / "unasked").exists()
    (denied,) = world.fm_json("report")["answers"]
    assert (denied["source"], denied["problem"]) == ("agents.deny_after", None)
    assert "touch unasked" in denied["request"]
    assert not any(each.buttons or "touch unasked" in each.text for each in phone.history())


@pytest.mark.timeout(60 + 15 * RACES)
@only("claude", "codex")
def test_a_tap_that_races_the_desk_never_allows_the_next_request(world, agent, phone):
    listen(world, phone, poll=15, guardian="wedge_after = 1")  # for so long, the desk's keys hold a message
    asker, chance = started(agent), random.Random(1)
    (channel,) = in_store(cards.listeners)

    def tap(request, start_desk):
        told = phone.wait(request.text, "Allow")
        start_desk()
        time.sleep(lead)
        phone.tap(told, "Allow")
        token = told.buttons["Allow"]["body"]
        agent.wait(lambda: in_store(lambda db: cards.find_tap(db, channel, token).earlier), "the tap")
        agent.wait(lambda: not in_store(requests.waiting), "its outcome")

    lead = 0.5  # seconds from the start of the desk's timer to the tap
    latest = (
        0.9 if agent.harness == "claude" else 0.3
    )  # our key waits until a new dialog of Claude's takes keys
    for number in range(RACES):
        offset = chance.uniform(-lead, 0) if number % 4 == 0 else chance.uniform(0, latest)
        assert not asker.race(number, lead + offset, tap), (
            f"the desk's key came {offset:+.3f} s after the tap"
        )
    outcomes = collections.Counter(each["problem"] for each in world.fm_json("report")["answers"])
    print(dict(outcomes))
    assert None in outcomes and len(outcomes) > 1, "each side must win some"
