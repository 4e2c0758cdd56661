"""An agent in its `wake wait` loop when away mode begins."""

import json
import subprocess

from tests.support import watching
from tests.support.away import Stay
from tests.support.world import COMMAND, age, queued, report, wait_for


def test_a_wait_tells_the_agent_to_end_its_turn_and_the_wake_comes_as_a_digest(world):
    stay = Stay(world)
    watching.start(world, stay.home)
    waiter = world.spawn(COMMAND, "wake", "wait", env=stay.env, stdout=subprocess.PIPE, text=True)
    stay.on()
    report(stay.home, "api", "done: once")
    said = waiter.communicate(timeout=60)[0]
    assert ("end your turn" in said, "once" in said, waiter.returncode) == (True, False, 1)
    stay.delivered("done: once")
    again = json.loads(world.fm("wake", "wait", "--json", env=stay.env, code=1).stdout)
    assert (again["away"], again["wakes"]) == (True, [])


def shown_then_away(world):
    stay = Stay(world)
    stay.wake("check: in hand")
    assert "in hand" in world.fm("wake", "wait", env=stay.env).stdout
    stay.on().settle()
    assert "in hand" not in stay.heard()
    return stay


def test_a_wake_that_the_agent_is_handling_is_not_repeated(world):
    stay = shown_then_away(world)
    world.fm("wake", "ack", "--through", 1, env=stay.env)
    wait_for(lambda: not queued(stay.home), "the daemon's ack")
    stay.settle()
    assert ("in hand" in stay.heard(), stay.heard().count("sentinel")) == (False, 2)


def test_a_wake_that_the_agent_never_acknowledges_is_delivered_after_all(world):
    stay = shown_then_away(world)
    age(stay.state / ".fm-guardian-last-shown", 301)
    stay.delivered("in hand")
    assert stay.heard().count("sentinel") == 1
