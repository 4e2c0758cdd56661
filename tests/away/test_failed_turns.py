"""A digest counts only once its turn has not failed, and the daemon follows its session."""

import os
import signal
import time

import pytest

from tests.support import monitoring
from tests.support.away import Stay
from tests.support.ntfy import Ntfy
from tests.support.stand_in_agent import StandIn
from tests.support.world import report, wait_for


def stay_of(world, harness="claude", **env):
    home = world.home()
    return Stay(world, home=home, agent=StandIn.in_tmux(world, home=home, harness=harness), **env)


def counted_as_delivered(stay, times=1):
    wait_for(lambda: stay.read(".supervise-daemon.log").count("] delivered ") >= times, "a turn that worked")


@pytest.mark.parametrize(("harness", "fault"), [("claude", "401"), ("codex", "429")])
def test_items_wait_through_an_error_and_go_in_after_a_turn_that_worked(world, harness, fault):
    stay = stay_of(world, harness, FM_MAX_DEFER_SECS=1)
    stay.agent.next_turns(fault)
    stay.on().wake("check: first")
    stay.streak("error", 3)
    stay.wake("check: second")
    wait_for(lambda: stay.buffered() == ["check: first", "check: second"], "both items")
    stay.wait_alarm_sent()
    stay.kill()
    stay.run()
    stay.idle_for(1.5)
    assert len(stay.agent.pastes()) == 1

    stay.agent.next_turns("finished")
    stay.agent.play("finished")
    counted_as_delivered(stay)
    assert "(2 events): check: first | check: second" in stay.agent.submitted()[-1]
    wait_for(lambda: stay.pages()[-1].startswith("Recovered"), "the recovery")
    assert (len(stay.agent.pastes()), len(stay.alarms()), stay.buffered()) == (2, 1, [])


def test_a_digest_waits_for_the_reset_and_then_continues_the_agent(world):
    stay, reset = stay_of(world), int(time.time()) + 8
    stay.agent.play("limit", until=reset)
    stay.on().wake("check: one")
    wait_for(stay.agent.pastes, "the digest")
    assert time.time() >= reset
    counted_as_delivered(stay)


def test_two_failed_turns_cap_the_digest_and_the_return_shows_it(world):
    stay = stay_of(world)
    stay.agent.next_turns("limit", until=int(time.time()) - 1)
    stay.on().wake("check: kept")
    wait_for(lambda: stay.read(".subsuper-inject-capped") and stay.alarms(), "the cap")
    stay.idle_for(1)
    assert len(stay.agent.pastes()) == 2
    assert stay.json("off")["escalations"] == ["check: kept"]


def test_a_turn_that_fails_while_no_daemon_runs_is_in_the_catch_up(world):
    stay = stay_of(world)
    stay.agent.next_turns("working")
    stay.on().wake("check: kept")
    wait_for(lambda: stay.read(".fm-guardian-away-turn") and not stay.buffered(), "the turn")
    stay.kill()
    stay.agent.play("529")
    assert stay.json("off")["escalations"] == ["check: kept"]


def test_a_session_that_dies_in_the_turn_gets_the_digest_in_its_new_pane(world):
    stay = stay_of(world)
    world.tmux("new-window", "-d", "sleep 600")
    stay.agent.next_turns("working")
    stay.on().wake("check: again")
    wait_for(lambda: stay.read(".fm-guardian-away-turn"), "the turn")
    os.kill(stay.agent.pid, signal.SIGKILL)
    wait_for(stay.buffered, "the item to wait again")
    stay.agent = StandIn.in_tmux(world, home=stay.home, harness="claude", server="other")
    stay.delivered("check: again")
    wait_for(lambda: '/other"' in stay.read(".fm-guardian-away"), "the new pane to be recorded")


@pytest.mark.parametrize(("kind", "code"), [("ship", 0), ("secondmate", 1)])
def test_a_workers_end_closes_its_blocker(world, kind, code):
    stay = Stay(world).on()
    world.task(stay.home, "api", kind=kind)
    report(stay.home, "api", "blocked: no token\nworking: got one\ndone: merged")
    stay.fm("off", code=code)


@pytest.mark.parametrize("digest_meets_it", [True, False])
def test_a_limit_that_outlasts_max_defer_is_one_quiet_message_and_one_delivery(world, digest_meets_it):
    stay = stay_of(world, FM_MAX_DEFER_SECS=4)
    with Ntfy() as phone:
        monitoring.configure(world, phone, homes=[stay.home], agents="", poll=1)
        monitoring.start_monitor(world)
        monitoring.wait_stored(captain="idle")
        stay.on()
        reset = int(time.time()) + 12
        (stay.agent.next_turns if digest_meets_it else stay.agent.play)("limit-armed", until=reset)
        report(stay.home, "api", "done: the PR is ready")
        stay.streak("limited")
        stay.idle_for(reset + 1 - time.time())
        stay.agent.next_turns("finished")
        stay.agent.play("finished")  # as its own wait does
        counted_as_delivered(stay)
        stay.settle()
        assert stay.heard().count("the PR is ready") == 1
        assert [each.message for each in phone.messages if "usage limit" not in each.message] == []
        assert len(phone.messages) == 1


def test_a_digest_is_typed_again_if_the_agents_own_wait_was_cut_short(world):
    stay = stay_of(world)
    stay.agent.next_turns("limit-armed", until=int(time.time()) + 3600)
    stay.on().wake("check: kept")
    stay.streak("limited", 2)
    stay.agent.next_turns("finished")
    stay.agent.play("finished")
    counted_as_delivered(stay)
    assert stay.heard().count("check: kept") == 2
