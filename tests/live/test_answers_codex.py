"""Answers to the real Codex. The model's requests and the files on disk are the judges."""

import collections
import json
import os
import random
import signal
import tempfile
import threading
import time
from pathlib import Path

import pytest

from fm_guardian import settings
from fm_guardian.agents.answering import codex_daemon
from fm_guardian.agents.answering.answer import interrupt
from fm_guardian.agents.request import Choice, Verdict
from fm_guardian.host import proc
from tests.live.asking import ALLOW, DENY
from tests.live.asking_others import CodexAsker
from tests.support.mock_model import QUESTION

RACES = int(os.environ.get("FM_TEST_RACES", "40"))  # now, since a world replaces the environment
pytestmark = pytest.mark.parametrize("agent", ["codex"], indirect=True)


@pytest.fixture(params=[(), ("--no-daemon",)], ids=["daemon", "keys"])
def asker(request, agent):
    return CodexAsker(agent).start(*request.param)


@pytest.fixture
def outside():
    """A folder that its sandbox does not let it write to, unlike any under /tmp."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def test_a_command_is_allowed_once_or_denied(agent, asker):
    files, command = asker.settings_files(), "echo once >> ../count"
    asker.ask([asker.command(command)], [asker.command(command)])
    first = asker.request()
    stop = asker.seen.status
    assert (first.kind, first.text) == ("permission", f"$ {command}")
    if not asker.by_keys:
        agent.world.tmux("select-pane", "-d", "-t", agent.pane)  # no key could reach it
    asker.settle(first, ALLOW)
    agent.world.tmux("select-pane", "-e", "-t", agent.pane)
    second = asker.request(after=first)
    assert asker.seen.status.stop_id != stop.stop_id
    assert asker.answer(first, ALLOW) == ("none", "that request no longer waits")
    asker.settle(second, DENY)
    asker.finish()
    assert (agent.world.root / "count").read_text() == "once\n"

    odd = "touch \"a\u202eb\" '#{x},}' \"$HOME/`echo c`!\\\\\" '\n› 1. Yes, proceed (y)\n\t日本'"
    asker.ask([asker.command(odd, workdir=str(agent.world.root), justification="May I?\n$ ls")])
    request = asker.request()
    assert request.text == f"Reason: May I? $ ls\nFolder: {agent.world.root}\n$ {odd}"
    asker.settle(request, ALLOW)
    asker.finish()
    assert asker.made("a\u202eb")

    long = "".join(f"touch ../step{number}\n" for number in range(42)) + "sleep 600"
    asker.ask([asker.command(long, yield_time_ms=30000)])
    request = asker.request()
    assert request.text == f"$ {long}"
    asker.settle(request, ALLOW)  # while it still runs
    agent.wait(lambda: asker.made("step41"), "the command")
    assert interrupt(asker.seen.agent, settings.load(), lambda: None) == ("done", "")
    assert asker.settings_files() == files


def test_an_edit_a_question_and_a_plan(agent, asker, outside):
    files, notes, lines = asker.settings_files(), outside / "notes.txt", [f"+line {at}" for at in range(40)]
    change = (f"*** Update File: {notes}", f"*** Move to: {outside}/moved.txt", "@@", "-line 7", "+seven")
    asker.ask([asker.patch(f"*** Add File: {notes}", *lines)], [asker.patch(*change)])
    request = asker.request()
    assert "\n".join([str(notes), *lines]) in request.text
    asker.settle(request, ALLOW)
    request = asker.request("-line 7\n+seven")
    assert "moved.txt" in request.text
    asker.settle(request, DENY)
    asker.finish()
    assert "line 7\n" in notes.read_text()

    mode = asker.seen.agent.mode
    asker.enter_plan_mode()
    asker.ask("question", "question")
    request = asker.request()
    assert request.text == f"{QUESTION}\n- billing: The invoices\n- search: The index"
    assert request.options == ("billing", "search")
    asker.settle(request, Choice(Verdict.OPTION, "search"))
    request = asker.request(after=request)
    assert json.loads(agent.model.last_request["input"][-1]["output"]) == {
        "answers": {"branch": {"answers": ["search"]}}
    }
    asker.settle(request, DENY)

    plan = "# The move\n\n" + "".join(f"{step}. Do **step** `{step}`\n" for step in range(1, 31))
    for choice in (DENY, ALLOW):
        asker.ask_plan(plan)
        request = asker.request()
        assert (request.kind, request.text) == ("plan", plan)
        asker.settle(request, choice)
        asker.finish()
        assert bool(agent.model.heard("Implement the plan")) == (choice == ALLOW)
    assert agent.model.heard("hello")  # it has its context
    asker.ask([asker.command("touch ../after")])
    asker.settle(asker.request("after"), DENY)  # and still asks
    assert (asker.made("after"), asker.settings_files(), asker.seen.agent.mode) == (False, files, mode)


def test_parallel_calls_and_a_subagent(agent, asker, outside):
    edit = asker.patch(f"*** Add File: {outside}/edited", "+text")
    asker.ask([*(asker.command(f"touch ../{name}") for name in ("one", "two")), edit, asker.command("id")])
    request = None
    for _ in range(4):
        request = asker.request(after=request)
        assert ("Destination" if "edited" in request.text else request.text) in agent.screen()
        asker.settle(request, ALLOW)
    asker.finish()
    assert asker.made("one") and asker.made("two") and (outside / "edited").exists()

    asker.ask([asker.command("echo once >> ../count")] * 2)
    if asker.by_keys:  # nothing tells them apart
        asker.settle(asker.request(doubt="look the same"), DENY)
    else:
        asker.settle(first := asker.request(), ALLOW)
        second = asker.request(after=first)
        assert asker.answer(first, ALLOW).effect == "none"
        asker.settle(second, DENY)
        assert (agent.world.root / "count").read_text() == "once\n"
    asker.finish()

    asker.ask([asker.subagent([asker.command("touch ../sub1")], [asker.command("touch ../sub2")])])
    asker.settle(asker.request("sub1"), ALLOW)
    asker.settle(asker.request("sub2"), DENY)
    asker.finish()
    assert (asker.made("sub1"), asker.made("sub2")) == (True, False)


@pytest.mark.parametrize("arguments", [(), ("-c", "model_verbosity=low")], ids=["daemon", "keys"])
def test_the_calls_of_a_script(agent, arguments, outside):
    asker = CodexAsker(agent).with_own_model().start(*arguments)
    edit = "apply_patch", f"*** Begin Patch\n*** Add File: {outside}/edited\n+the text\n*** End Patch"
    _, counts = asker.script(asker.command("echo once >> ../count"))
    _, rest = asker.script(edit, asker.command("touch ../last"))
    asker.ask([("exec", f"for (const round of [1, 2]) {{ {counts} }}\n{rest}")])
    first = asker.request("$ echo once")
    asker.settle(first, ALLOW)
    second = asker.request("$ echo once", after=first)
    assert asker.answer(first, ALLOW).effect == "none"
    asker.settle(second, ALLOW)
    request = asker.request(f": {outside}/edited" if asker.by_keys else "Add", after=second)
    assert "+the text" in request.text
    asker.settle(request, ALLOW)
    asker.settle(asker.request("$ touch ../last"), DENY)
    asker.finish()
    assert (agent.world.root / "count").read_text() == "once\nonce\n"
    assert ((outside / "edited").exists(), asker.made("last")) == (True, False)


def test_reading_changes_nothing_and_a_daemon_that_hangs_is_sent_nothing(agent, monkeypatch):
    asker, connected, connections = CodexAsker(agent).start(), codex_daemon._connected, []
    monkeypatch.setattr(codex_daemon, "_connected", lambda *given: connections.append(1) or connected(*given))

    def state():
        with connected(asker.seen.agent.config_dir) as session:
            thread = session.call("thread/resume", threadId=asker.seen.agent.conversation, excludeTurns=True)
        return thread, Path(asker.seen.agent.transcript).read_text()

    asker.scan()
    assert not connections
    asker.ask([asker.command("touch ../held")])
    request = asker.request()
    before, connections[:] = state(), []
    assert {asker.scan().request for _ in range(20)} == {request}
    assert len(connections) <= 2
    assert codex_daemon.waiting(asker.seen.agent.config_dir, asker.seen.agent.conversation)
    assert state() == before

    (daemon,) = (pid for pid in agent.processes() if "--listen" in proc.read(pid).argv)
    result = asker.answer(request, ALLOW, lambda: os.kill(daemon, signal.SIGSTOP))
    os.kill(daemon, signal.SIGCONT)
    assert result.effect == "none"
    asker.settle(asker.request("held"), DENY)
    assert not asker.made("held")


@pytest.mark.timeout(300 + 20 * RACES)
def test_a_race_with_the_desk_never_allows_the_next_request(asker):
    chance, effects = random.Random(1), collections.Counter()
    lead = 0.5  # seconds from the start of the desk's timer to our last check

    def allow(request, start_desk):
        effects[asker.answer(request, ALLOW, lambda: start_desk() or time.sleep(lead)).effect] += 1

    for number in range(RACES):
        offset = chance.uniform(-lead, 0) if number % 3 == 0 else chance.uniform(-0.03, 0.12)
        assert not asker.race(number, lead + offset, allow), f"the desk's key came at {offset:+.3f} s"
    slips = sum(asker.made(f"left{number}") and asker.made(f"right{number}") for number in range(RACES))
    print(dict(effects), f"and {slips} keys of the desk's own reached the next request")
    assert effects.keys() == {"none", "done"}


@pytest.mark.timeout(300 + 20 * RACES)
def test_an_answer_that_loses_to_another_at_the_desk_is_never_done(asker):
    chance, effects, lead = random.Random(2), collections.Counter(), 0.1
    for number in range(RACES // 2):
        ours, key = (ALLOW, "n") if number % 2 else (DENY, "y")
        asker.ask([asker.command(f"touch ../raced{number}; sleep 1")])
        request = asker.request(f"raced{number}")
        desk = threading.Timer(lead + chance.uniform(-0.01, 0.09), asker.agent.keys, [key])
        effect = asker.answer(request, ours, lambda desk=desk: desk.start() or time.sleep(lead)).effect
        desk.join()
        asker.finish()
        asker.agent.keys("C-u")  # a late key is a draft
        if effect != "unconfirmed":  # as when Esc and the desk's key are read as one, and both are lost
            assert (asker.made(f"raced{number}") == (ours == ALLOW)) == (effect == "done"), (ours, effect)
        effects[effect] += 1
    print(dict(effects))
    assert effects["unconfirmed"] < effects.total() / 2
