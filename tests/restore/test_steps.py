"""A restore's phases, with each event given by hand."""

import pytest

from fm_guardian.alarms.incidents import Outcome
from fm_guardian.monitor.life import Action, Asked, Left, Phase, Report, Restarted, Trigger
from fm_guardian.monitor.restore_policy import RestoreObstacle
from fm_guardian.store.agent_rows import RestoreReason
from fm_guardian.store.requests import Answer, Request, RequestKind
from fm_guardian.store.restores import RestoreOutcome
from tests.support.lives import DEFAULTS, REPAIRING, Lived


def crashed(settings=REPAIRING):
    lived = Lived(settings)
    lived.show("crashed killed", turn_cut=True)
    return lived


def pause(lived, paused):
    lived.around = lived.around._replace(left_alone=paused)
    return lived.look()


def test_an_action_that_was_cancelled_gets_no_effect_though_another_has_begun():
    lived = crashed()
    cancelled = lived.life.serial
    pause(lived, True)
    assert pause(lived, False).action is Action.START
    assert lived.give(Report(cancelled, Trigger.ABOUT_TO_OPEN, lived.new_try())).trigger is None


def test_a_try_that_opened_nothing_is_taken_back_at_a_restart():
    lived = crashed()
    lived.report(Trigger.ABOUT_TO_OPEN, lived.new_try())
    assert lived.give(Restarted()).attempt.outcome == "withdrawn"
    assert lived.look().action is Action.START


def test_one_that_is_exited_at_its_dialog_is_no_try_that_never_ran_though_its_monitor_was_killed():
    lived = crashed()
    lived.report(Trigger.ABOUT_TO_OPEN, attempt := lived.new_try())
    lived.report(Trigger.ABOUT_TO_HAND_OVER, attempt._replace(outcome=RestoreOutcome.STARTED))
    lived.give(Restarted())
    lived.see_start("asking startup")
    assert lived.see_start("", runs=False).action is Action.READ_EXIT


def test_a_restore_that_is_put_off_again_and_again_becomes_the_persons():
    lived = crashed()
    while lived.owner == "guardian":
        assert lived.now.since(lived.life.tried) < 300
        lived.report(Trigger.PUT_OFF)
        lived.look()
        lived.wait_until_due()
    assert lived.told() == ["crashed, in the middle of a turn"]


def test_a_start_that_is_stuck_is_the_persons_at_once_and_goes_on_when_it_is_answered():
    lived = crashed()
    lived.start(turn_cut=True)
    lived.see_start("asking startup")
    assert lived.owner == "guardian"
    lived.wait(2).see_start("asking startup")
    (alarm,) = lived.alarms()
    assert (lived.owner, alarm.agent.cause) == ("person", "killed/stuck")
    assert lived.come_back().action is Action.CONTINUE


def test_one_that_was_only_reopened_is_not_continued_at_a_limit_until_it_has_had_a_prompt():
    lived = crashed()
    lived.start(turn_cut=True, doubt="its mode cannot be told")
    assert (lived.come_back().action, lived.owner) == (None, "person")
    lived.show("limited", since=lived.now.wall - 9, until=lived.now.wall)
    assert (lived.wait(60).look().action, lived.life.phase) == (None, Phase.REOPENED)
    lived.show("working")
    assert (lived.life.phase, lived.life.doubt, lived.told()) == (Phase.RUNNING, "", [])


def test_a_request_is_answered_with_the_outcome_or_with_what_stands_in_its_way():
    lived, request = crashed(DEFAULTS), Request(7, RequestKind.RESTORE, "")
    lived.case["obstacle"] = RestoreObstacle(RestoreReason.FOLDER_GONE, "its folder is gone")
    lived.give(Asked(request))
    assert lived.look().answer == Answer(7, "it is not restored: its folder is gone")
    lived.case.clear()
    assert lived.look().action is None
    lived.give(Asked(request))
    assert lived.look().action is Action.START
    lived.start(attach="tmux attach")
    lived.see_start()
    lived.wait(2).see_start()
    assert lived.report(Trigger.SEATED).answer == Answer(7, attach="tmux attach")


@pytest.mark.parametrize("event", [Asked(Request(7, RequestKind.FORGET, "")), Left(Outcome.CLOSED)])
def test_an_agent_that_leaves_while_it_starts_ends_its_try(event):
    lived = crashed()
    lived.start()
    done = lived.give(event)
    assert (done.life.phase, done.attempt.outcome) == (Phase.GONE, "failed")
