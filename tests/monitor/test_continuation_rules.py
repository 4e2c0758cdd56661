"""When an agent is continued, and what its person hears meanwhile."""

import pytest

from fm_guardian.errors import GuardianError
from fm_guardian.monitor.continuation import ContinueReason, StandBackReason
from fm_guardian.monitor.life import Action, Phase, Restarted, Trigger
from fm_guardian.settings import load
from tests.support.lives import DEFAULTS, REPAIRING, T0, Lived, agent

RESET = T0 + 3600


def failed(words, lived=None, **fields):
    lived = lived or Lived()
    lived.show(words, **fields)
    return lived


def plan(lived):
    return lived.life.reason, lived.life.due_at and lived.life.due_at - T0


def fail_again(lived, words, after=0, **fields):
    """Continue it when that is due, and have the turn fail. Returns how long we had waited."""
    stopped_at = lived.now.wall
    assert lived.wait_until_due().action is Action.CONTINUE
    waited = lived.now.wall - stopped_at
    lived.type()
    lived.wait(1).show("working")
    lived.wait(after).look()
    lived.wait(1).show(words, **fields)
    return waited


def restored(settings=REPAIRING, message="", **fields):
    lived = failed("crashed killed", Lived(settings), turn_cut=True)
    lived.start(**{"turn_cut": True} | fields)
    lived.come_back(message)
    return lived


@pytest.mark.parametrize(
    ("words", "fields", "expected"),
    [
        ("limited", {"until": RESET}, (ContinueReason.LIMIT_RESET, 3603)),
        ("limited", {"until": RESET, "menu_open": True}, (ContinueReason.LIMIT_RESET, 3603)),
        ("limited", {"until": RESET, "waits_itself": True}, (ContinueReason.OWN_WAIT_FAILED, 3900)),
        ("limited", {}, (ContinueReason.LIMIT_MAY_BE_OVER, 900)),
        ("error overloaded", {}, (ContinueReason.RETRY, 30)),
        *(
            (f"error {cause}", {}, (StandBackReason.NEEDS_PERSON, None))
            for cause in ("credit", "login", "context", "other")
        ),
        *((state, {}, ("", None)) for state in ("idle", "working", "asking", "stalled", "unknown")),
    ],
)
def test_each_stop_has_its_time(words, fields, expected):
    assert plan(failed(words, **fields)) == expected


@pytest.mark.parametrize("settings", [DEFAULTS, REPAIRING._replace(dry_run=True)])
def test_it_is_off_by_default_and_in_a_dry_run(settings):
    assert plan(failed("limited", Lived(settings), until=RESET)) == (StandBackReason.OFF, None)


def test_a_stop_gets_one_continuation_and_is_the_persons_if_that_does_not_move_it():
    lived = failed("limited", until=RESET)
    lived.wait_until_due()
    lived.type()
    assert lived.life.phase is Phase.CONTINUED
    assert (lived.wait(89).look().action, lived.owner, len(lived.told())) == (None, "guardian", 1)
    assert (lived.wait(1).look().action, lived.owner) == (None, "person")
    assert lived.told()[1].endswith("its work has not moved since; it could not be continued")


def test_an_overload_is_one_stop_that_is_told_after_five_tries_and_retried_for_as_long_as_it_lasts():
    lived, waits, keys = failed("error overloaded"), [], set()
    for _ in range(5):
        assert (lived.owner, lived.told()) == ("guardian", [])
        waits.append(fail_again(lived, "error overloaded"))
    assert waits == [30, 60, 120, 240, 300]
    assert lived.told() == [
        "stopped: the service is overloaded; 5 continuations have failed, and the tries go on"
    ]
    while lived.now.wall < T0 + 86400:
        (alarm,) = lived.alarms()
        assert (lived.owner, alarm.lasted) == ("person", lived.now.wall - T0)
        assert lived.duty.next.at == lived.life.due_at
        keys.add((alarm.agent.stop, alarm.agent.cause))
        wait = fail_again(lived, "error network", after=200)
        assert wait <= min(3600, max(300, alarm.lasted / 4))
    assert len(keys) == 1


def test_an_agent_that_only_retries_has_not_gone_on_until_it_shows_work():
    lived = failed("error overloaded")
    fail_again(lived, "error overloaded")
    lived.wait_until_due()
    lived.type()
    assert lived.wait(1).show("working").life.phase is Phase.TRYING
    assert lived.wait(600).look().life.phase is Phase.TRYING
    assert lived.show("working", tool_pending=True).life.phase is Phase.RUNNING
    assert failed("error overloaded", lived.wait(1)).life.due_at == lived.now.wall + 30


@pytest.mark.parametrize("between", ["finished", "a long turn"])
def test_a_failure_after_real_work_is_a_new_stop(between):
    lived = failed("error overloaded")
    fail_again(lived, "error overloaded")
    if between == "finished":
        failed("error overloaded", failed("idle", lived.wait(1)).wait(1))
    else:
        fail_again(lived, "error overloaded", after=900)
    assert lived.life.due_at == lived.now.wall + 30


def test_a_reset_that_proved_wrong_is_treated_as_unknown_and_is_told_once_and_again_after_twelve_tries():
    lived = failed("limited", until=RESET)
    (first,) = lived.alarms()
    waits = [fail_again(lived, "limited", until=RESET) for _ in range(11)]
    assert waits[1:4] == [1800, 3600, 3600]
    assert [each.agent.stop for each in lived.alarms()] == [first.agent.stop]
    fail_again(lived, "limited", until=RESET)
    assert "12 continuations have failed" in lived.told()[1]
    assert fail_again(lived, "limited", until=RESET) == 3600


def test_an_old_conversation_opened_by_hand_is_left_alone_and_a_restored_one_is_not():
    old = {"since": T0, "until": RESET}
    by_hand = failed("limited", Lived(each=agent(started_at=T0 + 7200)).wait(7200), **old)
    assert plan(by_hand) == (StandBackReason.INHERITED, None)
    lived = failed("crashed reboot", failed("limited", **old).wait(7200))
    lived.start()
    lived.see_start("limited")
    lived.wait(2).see_start("limited")
    lived.life, lived.agent = lived.report(Trigger.SEATED).successor, agent(started_at=lived.now.wall)
    assert lived.show("limited", **old).action is Action.CONTINUE


@pytest.mark.parametrize(
    ("account", "shown", "due"),
    [
        ({}, ("working", {}), 3613),
        ({}, ("idle", {}), 3603),
        ({}, ("limited", {"until": T0 + 9000}), 9003),
        ({"harness": "codex"}, ("limited", {"until": T0 + 9000}), 3603),
        ({"config_dir": "/another/.claude"}, ("limited", {"until": T0 + 9000}), 3603),
    ],
)
def test_agents_of_one_account_go_one_at_a_time_and_wait_if_the_limit_returns(account, shown, due):
    first = failed("limited", Lived(each=agent(name="web", **account)), until=RESET)
    first.wait_until_due()
    first.type()
    first.wait(1).show(shown[0], **shown[1])
    second = Lived()
    second.others = [(first.agent, first.life.continuation)]
    assert plan(failed("limited", second, until=RESET))[1] == due


@pytest.mark.parametrize(("menu_open", "due"), [(False, 3663), (True, 3603)])
def test_a_waiting_digest_goes_first_but_cannot_close_a_menu(menu_open, due):
    lived = Lived()
    lived.digest_waits = True
    assert plan(failed("limited", lived, until=RESET, menu_open=menu_open))[1] == due


def test_a_suspend_over_the_reset_raises_no_alarm_before_we_have_tried():
    lived = failed("limited", until=RESET)
    lived.move_the_clock(36000)
    assert (lived.look().action, lived.owner, len(lived.told())) == (Action.CONTINUE, "guardian", 1)


def test_an_agent_that_its_menus_key_left_idle_is_still_continued_after_a_restart():
    lived = failed("limited", until=RESET, menu_open=True)
    lived.wait_until_due()
    lived.report(Trigger.ABOUT_TO_CLOSE_MENU)
    lived.give(Restarted())
    lived.is_next = False
    lived.look()  # at its stored state, before the first scan
    lived.is_next = True
    assert lived.wait(1).show("idle").action is Action.CONTINUE


def test_a_cut_turn_is_continued_only_if_it_does_not_run_on_and_a_message_is_always_typed():
    assert restored().life.reason == ContinueReason.TURN_CUT
    assert restored(turn_cut=False).life.phase is Phase.RUNNING
    for message, phase in (("", Phase.RUNNING), ("take your lock", Phase.CHECKING)):
        lived = restored(message=message)
        lived.wait(1).show("working")
        assert lived.wait(1).show("idle").life.phase is phase
    off = REPAIRING._replace(auto_continue=False)
    assert restored(off, "take your lock").life.reason == ContinueReason.RESTORED


def test_a_cut_turn_is_not_continued_in_another_conversation_nor_after_a_day():
    moved, old = restored(), restored()
    for lived in (moved, old):
        lived.report(Trigger.PUT_OFF)
    moved.agent = agent(conversation="after /clear")
    assert (moved.wait(20).show("idle").action, moved.owner) == (None, None)
    assert (old.wait(86401).look().action, old.owner) == (None, "person")


def test_a_cut_turn_that_we_may_not_continue_is_the_persons():
    lived = restored(REPAIRING._replace(auto_continue=False))
    assert lived.owner == "person"
    assert lived.wait(60).told() == [
        "was restored, and waits for a prompt; its turn was cut, and agents.auto_continue is off"
    ]


@pytest.mark.parametrize("fault", ["a stray key", "Enter is swallowed", "killed before the paste"])
def test_a_restored_agent_that_was_not_continued_is_an_alarm(fault):
    lived = restored()
    if fault == "a stray key":
        lived.report(Trigger.PUT_OFF)
    elif fault == "Enter is swallowed":
        lived.type(problem="Enter left the text in the composer")
    else:
        lived.report(Trigger.ABOUT_TO_TYPE, text="continue")
        lived.give(Restarted())
        assert (lived.look().action, lived.life.reason) == (Action.CONTINUE, ContinueReason.LEFTOVER)
        lived.type(problem="the composer does not hold that text")
    lived.wait(89).look()
    assert (lived.owner, lived.told()) == ("guardian", [])
    lived.wait(1).look()
    assert (lived.owner, lived.told()) == (
        "person",
        ["was restored, and waits for a prompt; it could not be continued"],
    )
    lived.wait(1).show("working")
    assert (lived.owner, lived.told()) == (None, [])


@pytest.mark.parametrize("text", ["/clear", "!rm x", "see @file", "two\\nlines", "x" * 501])
def test_a_text_that_is_no_plain_message_is_refused(world, text):
    world.configure(f'[agents]\ncontinue_text = "{text}"\n')
    with pytest.raises(GuardianError, match="continue_text"):
        load()


def test_an_agent_that_is_restored_into_a_turn_that_loops_is_back():
    lived = Lived()
    lived.show("crashed killed")
    lived.wait_until_due()
    lived.start()
    lived.see_start("stalled loop")
    lived.wait(2).see_start("stalled loop")
    assert lived.life.phase is Phase.SEATING
