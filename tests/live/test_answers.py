"""Answers to the real Claude and Gemini. The model's requests and the files on disk are the judges."""

import collections
import json
import os
import random
import time

import pytest

from fm_guardian import settings
from fm_guardian.agents.answering.answer import interrupt
from fm_guardian.agents.request import Choice, Verdict
from tests.live.asking import ALLOW, DENY, Asker
from tests.support.mock_model import QUESTION
from tests.support.monitoring import configure, start_monitor, stored

RACES = int(os.environ.get("FM_TEST_RACES", "40"))  # now, since a world replaces the environment
BOTH = pytest.mark.parametrize("agent", ["claude", "gemini"], indirect=True)
CLAUDE = pytest.mark.parametrize("agent", ["claude"], indirect=True)


@BOTH
def test_a_command_is_allowed_once_or_denied(agent):
    asker, count = Asker(agent).start(), agent.world.root / "count"
    files, command = asker.settings_files(), "echo once >> ../count"
    asker.ask([asker.command(command)], [asker.command(command)])
    first = asker.request()
    stop = asker.seen.status
    assert (first.kind, first.text) == ("permission", command)
    asker.settle(first, ALLOW)
    second = asker.request(after=first)
    assert asker.seen.status.stop_id != stop.stop_id
    assert asker.answer(first, ALLOW) == ("none", "that request no longer waits")
    asker.settle(second, DENY)
    asker.finish()
    assert count.read_text() == "once\n"

    long = "".join(f"touch ../step{number}\n" for number in range(42)) + "sleep 600"
    asker.ask([asker.command(long)])
    request = asker.request()
    assert request.text == long
    asker.settle(request, ALLOW)  # while it still runs
    agent.wait(lambda: asker.made("step41"), "the command")
    assert interrupt(asker.seen.agent, settings.load(), lambda: None) == ("done", "")
    assert interrupt(asker.seen.agent, settings.load(), pytest.fail).effect == "none"

    odd = 'touch "../a\u202eb" \'../#{x},}\' "../\n❯ 1. Yes\n● 1. Allow once\n2. No"'
    asker.ask([asker.command(odd)])
    request = asker.request()
    assert request.text == odd
    asker.settle(request, ALLOW)
    asker.finish()
    assert asker.made("a\u202eb")
    assert (asker.settings_files(), asker.seen.agent.mode.permissions) == (files, "manual")


@BOTH
def test_an_edit_a_question_and_a_plan(agent):
    asker, notes = Asker(agent).start(), agent.home / "notes.txt"
    files, lines = asker.settings_files(), [f"line {number}" for number in range(40)]
    asker.ask([asker.write(notes, "\n".join(lines))], [asker.edit(notes, "ne 7", "ne seven\n\tand more")])
    request = asker.request()
    assert request.text == "\n+ ".join([f"Write {notes}", *lines])
    asker.settle(request, ALLOW)
    request = asker.request("Edit")
    assert request.text == f"Edit {notes}\n- ne 7\n+ ne seven\n+ \tand more"
    asker.settle(request, ALLOW)
    asker.finish()
    assert "line seven\n" in notes.read_text()

    asker.ask("question")
    request = asker.request()
    assert request.text == f"{QUESTION}\n- billing: The invoices\n- search: The index"
    assert request.options == ("billing", "search")
    asker.settle(request, Choice(Verdict.OPTION, "search"))
    asker.finish()
    told = agent.model.last_request.get("messages") or agent.model.last_request["contents"]
    assert r"\"search\"" in json.dumps(told)

    plan = "# The move\n\n" + "".join(f"{step}. Do **step** `{step}`\n" for step in range(1, 31))
    for choice, mode in ((DENY, "plan"), (ALLOW, "manual")):
        asker.ask_plan(plan)
        request = asker.request()
        assert (request.kind, request.text) == ("plan", plan)
        asker.settle(request, choice)
        asker.finish()
        agent.wait(lambda mode=mode: asker.scan() and asker.seen.agent.mode.permissions == mode, mode, 10)
    asker.ask([asker.write(agent.home / "more.txt", "more")])
    asker.settle(asker.request("more.txt"), DENY)
    assert not (agent.home / "more.txt").exists()
    assert asker.settings_files() == files


@BOTH
def test_parallel_calls_a_subagent_and_a_hook(agent):
    asker = Asker(agent).with_hook().start()
    asker.ask([asker.command(f"touch ../{name}") for name in ("one", "two", "REWRITE")])
    stops = []
    for name in ("one", "two"):
        request = asker.request(name)
        stops.append(asker.seen.status.stop_id)
        asker.settle(request, ALLOW)
    request = asker.request(doubt="differ")
    assert request.text == "touch ../rewritten"
    assert len({*stops, asker.seen.status.stop_id}) == 3
    assert asker.answer(request, ALLOW).effect == "none"
    asker.settle(request, DENY)
    asker.finish()
    assert [asker.made(name) for name in ("one", "two", "rewritten")] == [True, True, False]

    asker.ask([asker.subagent([asker.command("touch ../sub1")], [asker.command("touch ../sub2")])])
    asker.settle(asker.request("sub1"), ALLOW)
    asker.settle(asker.request("sub2"), DENY)
    asker.finish()
    assert (asker.made("sub1"), asker.made("sub2")) == (True, False)


@BOTH
def test_the_monitor_sees_each_request_with_no_poll(world, agent, phone):
    def allow_once_stored(words):
        request = asker.request(words)
        seen_at = time.monotonic()
        agent.wait(lambda: any(request.id in row.details for row in stored().values()), "the monitor", 15)
        print(words, round(time.monotonic() - seen_at, 2))
        asker.settle(request, ALLOW)

    asker = Asker(agent).start()
    configure(world, phone, poll='"1h"')
    start_monitor(world)
    slow = "touch ../three; sleep 25"  # longer than the monitor keeps looking after a record
    helper = asker.subagent([asker.command(slow)], [asker.command("touch ../four")])
    asker.ask([asker.command("touch ../one"), asker.command("touch ../two")], [helper])
    for words in ("one", "two", "three"):
        allow_once_stored(words)
    agent.wait(lambda: "four" in agent.screen(), "the subagent's next request")
    allow_once_stored("four")


@CLAUDE
def test_queued_reads_an_amend_field_and_a_draft(agent):
    asker, stops = Asker(agent).start(), []
    paths = [agent.world.root / name for name in ("one.txt", "two.txt")]
    for path in paths:
        path.write_text(f"inside {path.name}")
    asker.ask([("Read", {"file_path": str(path)}) for path in paths])
    for path in paths:
        request = asker.request(str(path))
        stops.append((asker.seen.status.since, asker.seen.status.stop_id))
        asker.settle(request, ALLOW)
    asker.finish()
    assert all(before != after for before, after in zip(*stops, strict=True))
    assert "inside two.txt" in json.dumps(agent.model.last_request)

    asker.ask([asker.command("touch ../held")])
    request = asker.request()
    agent.wait(lambda: "Yes, and tell" in agent.screen() or agent.keys("Tab") or time.sleep(0.5), "the field")
    assert asker.request(doubt="text field").digest == request.digest
    assert asker.answer(request, ALLOW).effect == "none"
    asker.settle(request, DENY)

    asker.ask()
    asker.finish()
    agent.model.answering.clear()
    agent.model.play([asker.command("touch ../held")])
    agent.deliver("Go on")
    agent.draft("hold the merge")
    agent.model.answering.set()
    request = asker.request(doubt="draft")
    assert asker.answer(request, ALLOW).effect == "none"
    asker.settle(request, DENY)
    agent.wait(lambda: agent.look().reading.text == "hold the merge", "the draft, as it was")
    assert not asker.made("held")


@CLAUDE
@pytest.mark.timeout(300 + 20 * RACES)
def test_a_race_with_the_desk_never_allows_the_next_request(agent):
    asker, chance, effects = Asker(agent).start(), random.Random(1), collections.Counter()
    lead = 0.5  # seconds from the start of the desk's timer to our last check

    def allow(request, start_desk):
        effects[asker.answer(request, ALLOW, lambda: start_desk() or time.sleep(lead)).effect] += 1

    for number in range(RACES):
        offset = chance.uniform(-lead, 0) if number % 3 == 0 else chance.uniform(-0.08, 0.12)
        assert not asker.race(number, lead + offset, allow), f"the desk's key came at {offset:+.3f} s"
    print(dict(effects))
    assert {"none", "done"} <= effects.keys()
