"""Answering and interrupting a stand-in agent in real tmux."""

import pytest

from fm_guardian import settings
from fm_guardian.agents.answering.answer import answer, interrupt
from fm_guardian.agents.request import Choice, Verdict
from fm_guardian.agents.scanner import Scanner
from fm_guardian.agents.submit import keyboard
from tests.support.stand_in_agent import StandIn
from tests.support.stand_in_turns import COMMAND, PLAN, QUESTION
from tests.support.world import wait_for

ALLOW, DENY = Choice(Verdict.ALLOW), Choice(Verdict.DENY)


class Asking:
    def __init__(self, world):
        self.world, self.agent = world, StandIn.in_tmux(world, harness="claude")
        self.scanner = Scanner(settings.load())

    def scan(self):
        (self.seen,) = self.scanner.scan()
        return self.seen.status

    def ask(self, stop="permission", words=None):
        self.agent.play(stop, words=words)
        return self.scan().request

    def answer(self, request, choice=ALLOW, before=lambda: None):
        return answer(self.seen.agent, request.digest, choice, settings.load(), before)

    def at_the_desk(self, key):
        count = len(self.agent.answered())
        self.world.tmux("send-keys", "-t", self.agent.pane, key)
        wait_for(lambda: len(self.agent.answered()) > count)
        self.agent.draft("")  # which returns once it has redrawn


@pytest.fixture
def asking(world):
    return Asking(world)


def test_each_answer_is_the_option_with_its_label(asking):
    for stop, choice, words, label in [
        ("permission", ALLOW, COMMAND, "Yes"),
        ("permission", DENY, COMMAND, "Esc"),
        ("question", Choice(Verdict.OPTION, "search"), QUESTION, "search"),
        ("plan", ALLOW, PLAN, "Yes, manually approve edits"),
        ("plan", DENY, PLAN, "Esc"),
    ]:
        request, stored = asking.ask(stop), []
        assert (request.kind, request.doubt, request.text.startswith(words)) == (stop, "", True)
        assert asking.answer(request, choice, lambda stored=stored: stored.append(1)) == ("done", "")
        assert (asking.agent.answered()[-1], stored) == ([words, label], [1])
    assert asking.agent.received() == b"1\x1b22\x1b"


def test_an_answer_never_reaches_the_identical_request_behind_its_own(asking):
    first = asking.ask()
    stop = asking.seen.status
    for _ in range(2):
        asking.agent.queue("permission")
    assert asking.answer(first).effect == "done"
    assert asking.answer(first, before=pytest.fail) == ("none", "that request no longer waits")
    second = asking.scan()
    assert second.stop_id != stop.stop_id and second.since > stop.since
    overtaken = asking.answer(second.request, before=lambda: asking.at_the_desk("1"))
    assert overtaken == ("none", "that request no longer waits")
    assert asking.agent.received() == b"11"


def test_nothing_is_sent_where_an_answer_is_not_possible(world, asking):
    request, pane = asking.ask("question"), asking.agent.pane
    billing = Choice(Verdict.OPTION, "billing")
    for choice in (ALLOW, Choice(Verdict.OPTION, "1"), Choice(Verdict.OPTION, "Type something else")):
        assert asking.answer(request, choice, pytest.fail) == ("none", "its dialog has no such answer")
    with pytest.raises(ZeroDivisionError):
        asking.answer(request, billing, lambda: 1 / 0)
    with keyboard(asking.agent.pid):
        assert asking.answer(request, billing, pytest.fail).effect == "none"
    assert "copy mode" in asking.answer(request, billing, lambda: world.tmux("copy-mode", "-t", pane)).detail
    world.tmux("send-keys", "-X", "-t", pane, "cancel")
    world.tmux("set-option", "-w", "-t", pane, "synchronize-panes", "on")
    assert "synchronize" in asking.answer(request, DENY, pytest.fail).detail
    asking.agent.quit()
    assert asking.answer(request, DENY, pytest.fail) == ("none", "it has ended")
    assert asking.agent.received() == b""


def test_a_request_that_is_too_long_can_only_be_denied(asking):
    request = asking.ask("plan", "a step\n" * 10_000)
    assert asking.answer(request) == ("none", "it can only be denied: it is longer than 64 KB")
    assert asking.answer(request, DENY).effect == "done"


def test_a_request_is_steady_until_a_new_screen_is_read(asking):
    first = asking.ask()
    stop = asking.seen.status
    with asking.agent.transcript.open("a") as transcript:
        transcript.write(f'{{"type": "call-started", "toolUseId": "{first.id}"}}\n')
    rechecked = asking.scanner.recheck(asking.seen.agent).status
    assert (rechecked.request, rechecked.stop_id) == (first, stop.stop_id)
    assert asking.scan().request is None


def test_only_a_running_turn_is_interrupted(asking):
    def attempt(before=lambda: None):
        asking.scan()
        return interrupt(asking.seen.agent, settings.load(), before)

    assert attempt(pytest.fail) == ("none", "it shows no running turn")
    asking.agent.play("working")
    unknown = asking.seen.agent._replace(harness="grok")
    assert interrupt(unknown, settings.load(), pytest.fail) == ("none", "no key is known to interrupt grok")
    assert attempt(lambda: asking.agent.play("permission")) == ("none", "it waits at a dialog")
    asking.agent.play("working")
    assert attempt() == ("done", "")
    assert asking.agent.received() == b"\x1b"
