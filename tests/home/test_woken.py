"""Whether a home's session was woken for a worker's stop, in both kinds of home."""

import os
import signal
import time

from fm_guardian.home import meta, queue
from fm_guardian.homes import open_home
from tests.support.stand_in_agent import StandIn
from tests.support.watching import start, wait_row, wake_and_drain
from tests.support.world import wait_for


def woken(home, task, since):
    opened = open_home(str(home))
    return opened.has_woken_session(meta.read_task(opened, task), since)


def test_a_plain_home_remembers_a_wake_after_it_is_drained(world):
    home, agent = world.home(), StandIn.in_tmux(world, window="api", harness="claude", shell=True)
    world.task(home, "api", window="fleet:api")
    world.task(home, "other")
    agent.play("working")
    began = time.time()
    assert not woken(home, "api", began)
    start(world, home)
    os.kill(agent.pid, signal.SIGKILL)
    wait_row(home, "stale:")
    queue.ack(open_home(str(home)), 1)
    wait_for(lambda: woken(home, "api", began))
    assert not woken(home, "api", time.time() + 10) and not woken(home, "other", began)


def test_a_checkout_remembers_a_wake_after_it_is_drained_and_others_have_followed(world, firstmate):
    home = world.checkout(firstmate)
    world.tmux("new-session", "-d", "-s", "fleet", "-n", "fm-api", "bash", "--norc")
    world.task(home, "api", window="fleet:fm-api", harness="claude")
    world.task(home, "ap", window="fleet:fm-ap-gone", harness="claude")
    stopped_at = time.time() + 3.5  # so that even with the slack, the watcher is older than the stop
    assert not woken(home, "api", stopped_at)
    assert "stale: fleet:fm-api" in wake_and_drain(world, home)
    assert woken(home, "api", stopped_at) and not woken(home, "ap", stopped_at)

    (home / "state/ap.turn-ended").touch()
    wait_for(lambda: "ap.turn-ended" in wake_and_drain(world, home))
    assert woken(home, "api", stopped_at) and woken(home, "ap", stopped_at)
    assert not woken(home, "api", time.time() + 10)
    (home / "state/.afk").touch()
    assert not woken(home, "api", stopped_at)
