"""The monitor continues stand-in agents in real tmux. What each was sent is the judge."""

import os
import random
import signal
import time

import pytest

from fm_guardian.agents import submit
from fm_guardian.agents.states import OWN_WAIT_FIRES_WITHIN
from fm_guardian.home import away
from fm_guardian.homes import open_home
from fm_guardian.settings import load
from tests.support.away import Stay
from tests.support.monitoring import (
    configure,
    lines,
    named_agent,
    start_monitor,
    wait_continued_or_told,
    wait_line,
    wait_stored,
)
from tests.support.stand_in_agent import END, PASTE, StandIn
from tests.support.world import wait_for

KILL_ROUNDS = int(os.environ.get("FM_TEST_KILL_ROUNDS", "4"))  # read now: a world replaces the environment
ON = 'watch = "all"\nauto_continue = true\ncontinue_after = 0.2'
TYPED = f"{PASTE}continue{END}\r".encode()


def soon():
    return int(time.time()) + 1


def let_one_be_continued(world, name):
    """Another agent's whole continuation proves that the monitor has had its chance."""
    witness = named_agent(world, name, "codex")
    witness.play("limit", until=soon())
    wait_for(witness.submitted, "the witness's continuation")
    wait_stored(**{name: "idle"})


@pytest.mark.parametrize(
    ("harness", "stop", "keys"), [("codex", "limit", b""), ("claude", "limit-menu", b"\x1b")]
)
def test_after_the_reset_it_goes_on_once(world, phone, harness, stop, keys):
    configure(world, phone, agents=ON, ask_after=60)
    agent = named_agent(world, f"reset-{harness}", harness)
    start_monitor(world)
    agent.play(stop, until=(until := soon() + 2))
    wait_for(agent.received, "the first key")
    assert time.time() >= until
    wait_stored(**{f"reset-{harness}": "idle"})
    let_one_be_continued(world, f"reset-witness-{harness}")
    assert agent.received() == keys + TYPED
    assert "action=continued" in world.log()


def test_list_shows_the_plan(world, phone):
    configure(world, phone, agents=ON + '\ncontinue_text = "go on; it\'s $time"')
    named_agent(world, "planned").play("limit-menu")
    start_monitor(world)
    wait_stored(planned="limited")
    (step,) = world.fm_json("--list")["agent_steps"]
    assert step["command"].startswith("close its limit menu, then type 'go on; it'\"'\"'s $time' into fleet:")
    assert "DRY-RUN continue planned at " in world.fm("--list").stdout


def test_no_key_goes_to_an_own_wait_a_dialog_a_login_a_pause_or_a_shell(world, phone):
    configure(world, phone, agents=ON)
    stops = {"armed": "limit-armed", "asks": "permission", "login": "401", "resting": "529", "gone": "limit"}
    agents = {name: named_agent(world, f"no-{name}") for name in stops}
    start_monitor(world)
    wait_stored(**{f"no-{name}": "idle" for name in stops})
    world.fm("pause", "no-resting")
    agents["gone"].draft("x")
    for name, stop in stops.items():
        agents[name].play(stop, until=soon())
    wait_stored(**{"no-gone": "limited"})
    os.kill(agents["gone"].pid, signal.SIGKILL)
    let_one_be_continued(world, "no-witness")
    assert [each.received() for each in agents.values()] == [b""] * 5
    assert "continue" not in world.tmux("capture-pane", "-p", "-t", agents["gone"].pane)
    wait_line(phone, "no-login", "needs a login")


def test_a_draft_is_left_alone_and_alarmed_and_the_work_goes_on_when_it_is_gone(world, phone):
    configure(world, phone, agents=ON)
    agent = named_agent(world, "drafting")
    agent.draft("hold the mer")
    agent.play("limit", until=soon())
    start_monitor(world)
    wait_line(phone, "drafting", "could not be continued")
    assert agent.received() == b""
    agent.draft("")
    assert wait_for(agent.submitted, "the continuation") == ["continue"]


def test_an_unconfirmed_text_is_never_typed_again(world, phone):
    configure(world, phone, agents=ON)
    agent = named_agent(world, "swallowing", mode="never-confirms")
    agent.play("529")
    start_monitor(world)
    wait_for(lambda: "action=continue-failed" in world.log(), "the failure")
    agent.draft("")
    let_one_be_continued(world, "swallowing-witness")
    assert agent.pastes() == ["continue"]
    wait_line(phone, "swallowing", "could not be continued")


def test_a_long_overload_is_one_alarm_and_the_agent_goes_on_when_the_service_does(world, phone):
    configure(world, phone, agents=ON.replace("0.2", "0.05"), ask_after=8)
    agent = named_agent(world, "overloaded")
    agent.next_turns("529")
    agent.play("529")
    start_monitor(world)
    wait_line(phone, "overloaded", "continuations have failed, and the tries go on")
    wait_for(lambda: len(agent.submitted()) > 6, "more tries")
    agent.next_turns("finished")
    wait_line(phone, "Recovered", "overloaded")
    assert (len(lines(phone)), set(agent.submitted())) == (2, {"continue"})


def test_a_checkouts_session_in_away_mode_gets_a_marked_text(world, phone, later_firstmate):
    home = world.checkout(later_firstmate)
    agent = StandIn.in_tmux(world, home=home, harness="codex")
    Stay(world, home=home, agent=agent).on()
    configure(world, phone, homes=[home], agents=ON.replace("all", "homes"))
    start_monitor(world)
    agent.play("529")
    (text,) = wait_for(agent.submitted, "the continuation")
    assert text.startswith("\u2063FIRSTMATE_OP: v1 away-supervisor: continue (automatic message")


def test_two_typists_never_type_for_one_agent_at_once(world):
    agent, settings, second = StandIn.in_tmux(world), load(), []

    def meanwhile():
        second.append(submit.submit(agent.endpoint, "second", agent.pid, settings))

    first = submit.submit(agent.endpoint, "first", agent.pid, settings, meanwhile)
    assert (first.state, second[0].state, agent.submitted()) == ("delivered", "deferred", ["first"])


def test_killed_at_any_moment_the_monitor_never_continues_twice(world, phone):
    configure(world, phone, agents=ON)
    dice = random.Random(3)
    for number in range(KILL_ROUNDS):
        agent = named_agent(world, name := f"twice-{number}")
        agent.play("529")
        monitor = start_monitor(world)
        if number % 2:
            wait_for(agent.received, "the paste")
        time.sleep(dice.uniform(0, 0.8))
        monitor.kill()
        monitor.wait()
        monitor = start_monitor(world)
        wait_continued_or_told(phone, agent, name)
        monitor.terminate()
        monitor.wait()
        assert agent.pastes() in ([], ["continue"])
        agent.quit()


def test_an_own_wait_that_did_not_fire_gets_one_continuation(world, phone):
    configure(world, phone, agents=ON)
    agent = named_agent(world, "overslept")
    agent.play("limit-armed", until=int(time.time()) - OWN_WAIT_FIRES_WITHIN)
    start_monitor(world)
    wait_for(lambda: "its own wait did not fire" in world.log(), "the continuation")
    assert agent.received() == TYPED


def test_a_session_whose_home_cannot_be_read_gets_no_text_and_holds_no_other_agent_up(world, phone):
    home = world.home()
    session = StandIn.in_tmux(world, window="unread", home=home, harness="codex")
    os.mkfifo(open_home(str(home)).file(away.STAY))
    configure(world, phone, homes=[home], agents=ON)
    session.play("529")
    start_monitor(world)
    wait_line(phone, "unread", "could not be continued")
    let_one_be_continued(world, "unread-witness")
    assert session.received() == b""


def test_a_dry_run_shows_the_continuation_and_types_nothing(world, phone):
    configure(world, phone, agents=ON, guardian="dry_run = true")
    agent = named_agent(world, "rehearsing")
    agent.play("529")
    start_monitor(world)
    assert "continued" not in wait_line(phone, "rehearsing", "overloaded")
    assert "DRY-RUN continue rehearsing" in world.fm("--list").stdout
    assert agent.received() == b""
