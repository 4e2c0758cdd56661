"""What is offered for a stop, how it is shown, and when we deny."""

import sys

import pytest

from fm_guardian.agents.request import AgentRequest, DialogKind, Effect
from fm_guardian.alarms import buttons, channels
from fm_guardian.alarms.message import Message, Tone
from fm_guardian.host.text import visible
from fm_guardian.monitor import notify
from fm_guardian.monitor.answering import NOBODY_IS_HERE
from fm_guardian.monitor.life import Action, Asked, Look, Report, Restarted, Trigger
from fm_guardian.store.requests import Request, RequestKind
from tests.support.lives import DEFAULTS, Lived

DENYING = DEFAULTS._replace(deny_after=1200)
(NTFY,) = channels.two_way(DEFAULTS._replace(channels=("ntfy://tk_a@127.0.0.1:1/topic?answers=yes",)))


def asks(lived, text="make it", kind="permission", **fields):
    request = AgentRequest("call", DialogKind(kind), text, **fields)
    return lived.wait(1).show("asking permission", request=request)


def offer_of(lived):
    return notify.offer_for(lived.agent, lived.life, lived.duty.tellings[-1])


def answer(lived, effect=Effect.DONE):
    assert lived.report(Trigger.ABOUT_TO_ANSWER).trigger
    return lived.give(Report(lived.life.serial, Trigger.ANSWERED, effect=effect))


def ask_for(lived, kind, stop):
    return lived.give(Asked(Request(7, kind, "", stop), lived.agent.status))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("ls \u202egpj.exe", "ls ⟨U+202E⟩gpj.exe"),
        ("a\u200bb\u3164\U000e0041\ufe0f", "a⟨U+200B⟩b⟨U+3164⟩⟨U+E0041⟩⟨U+FE0F⟩"),
        ("a\rb\x1b[2K\u00a0\tc", "a⟨U+000D⟩b⟨U+001B⟩[2K⟨U+00A0⟩⇥c"),
        ("⟨U+202E⟩", "⟨U+27E8⟩U+202E⟩"),
        (f"ls{' ' * 300}; rm x", "ls⟨300 spaces⟩; rm x"),
        ("ls" + "\n" * 60 + "rm x", "ls\n⟨59 blank lines⟩\nrm x"),
        ("grüße 日本\n\n  done", "grüße 日本\n\n  done"),
    ],
)
def test_hidden_characters_are_named(text, shown):
    assert visible(text) == shown


@pytest.mark.parametrize(
    ("request_", "labels"),
    [
        ({}, "Allow, Deny, Snooze 2h"),
        ({"kind": "plan"}, "Approve, Reject, Snooze 2h"),
        ({"kind": "question", "options": ("a", "b", "c", "d")}, "a, b, c"),
        ({"kind": "question", "options": ("a", "b"), "text": "long " * 900}, "Deny, Snooze 2h"),
        ({"doubt": "it differs"}, "Deny, Snooze 2h"),
        ({"text": "é" * 2100}, "Deny, Snooze 2h"),
        ({"text": "\u200b" * 500}, "Deny, Snooze 2h"),
        ({"text": f"echo hello{' ' * 8300}; touch hidden"}, "Deny, Snooze 2h"),
    ],
)
def test_only_what_is_shown_whole_can_be_allowed(request_, labels):
    asks(lived := Lived(), **request_)
    message, _ = buttons.compose(
        Message(Tone.FAILURE, "title", "body", ""), offer_of(lived), buttons.SNOOZE, NTFY
    )
    assert ", ".join(each.label for each in message.buttons) == labels and NTFY.fits(message)


def test_a_dialog_gets_one_answer_and_the_same_dialog_of_a_later_turn_another():
    asks(lived := Lived())
    digest = offer_of(lived).stop
    assert ask_for(lived, RequestKind.ALLOW, digest).action is Action.ANSWER
    assert "not confirmed" in answer(lived, Effect.UNCONFIRMED).answer.problem
    lived.wait(1).show("unknown")
    asks(lived)
    assert offer_of(lived) is None
    assert "has had its answer" in ask_for(lived, RequestKind.DENY, digest).answer.problem
    lived.wait(1).show("idle")
    asks(lived)
    assert ask_for(lived, RequestKind.DENY, digest).action is Action.ANSWER


def test_continue_is_bound_to_its_stop():
    lived = Lived(DEFAULTS)
    lived.show("error login")
    stop = offer_of(lived).stop
    lived.wait(5).show("idle")
    assert "gone on since" in ask_for(lived, RequestKind.CONTINUE, stop).answer.problem


@pytest.mark.parametrize(("asked", "outcome"), [(False, "nothing was done"), (True, "may have been sent")])
def test_a_monitor_that_was_ended_says_what_it_knows_and_does_not_try_again(asked, outcome):
    asks(lived := Lived())
    ask_for(lived, RequestKind.ALLOW, offer_of(lived).stop)
    if asked:
        lived.report(Trigger.ABOUT_TO_ANSWER)
    assert outcome in lived.give(Restarted()).answer.problem
    assert lived.look().action is None and lived.owner == "person"


def test_three_denials_a_night():
    lived = Lived(DENYING)
    for number in range(3):
        asks(lived, f"make {number}")
        assert lived.duty.next[:2] == ("person", "deny") and lived.wait(1199).look().action is None
        assert lived.wait(1).look().action is Action.ANSWER
        answer(lived)
        assert lived.wait(1).show("idle").action is Action.CONTINUE
        assert lived.life.continuation.message == NOBODY_IS_HERE
        lived.type()
    asks(lived)
    assert lived.wait(7200).look().action is None and lived.told()
    assert lived.wait(10 * 3600).look().action is Action.ANSWER


@pytest.mark.parametrize("why", ["off", "paused", "desk", "question", "plan"])
def test_nothing_is_denied(why):
    lived = Lived(DEFAULTS if why == "off" else DENYING)
    asks(lived, kind=why if why in ("question", "plan") else "permission")
    desk_until = lived.wait(5000).now.wall + 1 if why == "desk" else 0
    assert (
        lived.give(Look(lived.agent, lived.settings, why == "paused", desk_until=desk_until)).action is None
    )


def test_an_agent_is_told_only_of_a_denial_that_its_records_show():
    asks(lived := Lived(DENYING))
    lived.wait(1200).look()
    answer(lived, Effect.UNCONFIRMED)
    assert lived.wait(100).look().action is None
    assert lived.show("idle").action is None


def test_a_rest_from_before_the_clock_was_set_back_settles_no_debt():
    asks(lived := Lived(DENYING))
    lived.wait(1200).look()
    answer(lived)
    lived.wait(1).show("idle")
    lived.wait(1).type(problem="it was not taken")
    lived.move_the_clock(-7200)
    lived.look()
    assert lived.owner


def test_a_monitor_does_not_load_openssl_for_a_prompt(world):
    program = (
        "import sys, fm_guardian.monitor.service, fm_guardian.cli.agent_list\n"
        "from fm_guardian.agents.request import AgentRequest\n"
        "print(len(AgentRequest('id', 'plan', 'text').digest), '_hashlib' in sys.modules)"
    )
    assert world.run(sys.executable, "-c", program).stdout == "32 False\n"
