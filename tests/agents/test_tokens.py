"""Counting tokens. In the saved records, the mock's reply number n has the usage `reported([n])`."""

import json
import os
import shutil
import time

import pytest

from fm_guardian.agents import own_records, transcripts
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.programs import codex
from fm_guardian.agents.tokens import Tally, key_of
from fm_guardian.store import tokens
from fm_guardian.store.database import open_in_memory
from fm_guardian.store.tokens import Tokens
from tests.support.calls import SAMPLES, append, bytes_read, opencode_database, reply

ONE = Tokens(100, 10, 1000, 50)


def reported(serials, *, writes=False):
    each = [(100 + n, 10 + n, 1000 + n, (50 + n) * writes) for n in serials]
    return Tokens(*map(sum, zip(*each, strict=True)))


def agent_at(path, harness="claude", started_at=1, name="a", conversation="c"):
    return Agent(f"boot:{name}:1", 0, harness, started_at, transcript=str(path), conversation=conversation)


class Counter:
    """Tallies one after another, as the monitor makes them."""

    def __init__(self):
        self.ledgers, self.totals = [], {}

    def count(self, *agents, seconds=60):
        self.last = Tally(self.ledgers, seconds, 60)
        for agent in agents:
            self.last.count(agent)
        self.ledgers = list(self.last.ledgers.values())
        for (fingerprint, _), added in self.last.counts.items():
            self.totals[fingerprint] = added.plus(self.totals.get(fingerprint, Tokens()))
        return [self.totals.get(agent.fingerprint) for agent in agents]


@pytest.fixture
def count(monkeypatch):
    """The clock is past the saved records, whatever the machine's says."""
    real = time.time
    monkeypatch.setattr(time, "time", lambda: max(real(), 1798699000))
    return Counter().count


@pytest.fixture
def path(tmp_path):
    return tmp_path / "c.jsonl"


@pytest.mark.parametrize("harness", ["claude", "codex", "gemini", "qwen", "copilot", "pi"])
def test_each_programs_tokens_are_those_that_the_model_reported(path, count, harness):
    text = (SAMPLES / f"{harness}.jsonl").read_text()
    for at in range(0, len(text), 301):
        append(path, text[at : at + 301])
        totals = count(agent_at(path, harness))
    assert totals == [reported(range(5), writes=harness == "claude")]


def test_clines_tokens_are_counted_once_though_its_file_is_written_anew(tmp_path, count):
    (tmp_path / "c.json").write_text('{"version": 1}')
    path, whole = tmp_path / "c.messages.json", json.loads((SAMPLES / "cline.messages.json").read_text())
    for length in (4, 99, 99):
        (tmp_path / "new").write_text(json.dumps(whole | {"messages": whole["messages"][:length]}, indent=2))
        os.rename(tmp_path / "new", path)
        totals = count(agent_at(path, "cline"))
    wanted = reported(range(6))
    assert totals == [wanted._replace(output=wanted.output - 6 * 2)]  # it leaves out the reasoning


def test_opencodes_tokens_come_from_its_database(tmp_path, count, monkeypatch):
    database, session = opencode_database(tmp_path)
    monkeypatch.setattr(own_records, "open_files", lambda _: {database})
    agent = agent_at("", "opencode", conversation=session)
    assert count(agent) == count(agent) == [reported(range(5))]
    assert os.listdir(tmp_path) == ["opencode.db"]


def last_written(path):
    return max(map(transcripts.timestamp, transcripts.oldest_first(str(path))))


@pytest.mark.parametrize("is_same_process", [False, True])
def test_claudes_blocks_subagent_and_fork_count_once(count, is_same_process):
    first = agent_at(SAMPLES / "claude-fork/first.jsonl")
    fork = first._replace(transcript=str(SAMPLES / "claude-fork/fork.jsonl"))
    if is_same_process:
        assert count(first, fork)[-1] == reported(range(9), writes=True)
    else:
        fork = fork._replace(fingerprint="boot:b:1", started_at=last_written(first.transcript))
        assert count(fork, first) == [reported([8], writes=True), reported(range(8), writes=True)]


def test_codexs_subagent_and_fork_count_once(tmp_path, count):
    folder = shutil.copytree(SAMPLES / "codex-fork", codex._day_folder(tmp_path, time.time()))
    agents = []
    for name in ("first", "fork"):
        conversation = transcripts.first_record(path := f"{folder}/{name}.jsonl")["payload"]["id"]
        agents.append(agent_at(path, "codex", 1, name, conversation)._replace(config_dir=str(tmp_path)))
    assert count(*agents) == count(*agents) == [reported(range(7)), reported([7])]


def test_a_resumed_conversation_is_shared_out_by_who_had_it(path, count):
    old, new = agent_at(path, started_at=100), agent_at(path, started_at=200, name="b")
    append(path, reply(at=50) + reply(at=110))
    assert count(old) == [ONE]
    append(path, reply(at=120) + reply(at=210))
    assert count(new, old, new) == [ONE, ONE.plus(ONE), ONE]


def test_a_reply_that_grows_or_is_written_again_counts_once(path, count):
    append(path, reply(1, id="a", at=10))
    count(agent_at(path))
    append(path, reply(10, id="a", at=11) + reply(id="b", at=12) + reply(10, id="a", at=11))
    assert count(agent_at(path)) == [ONE.plus(ONE)]
    path.write_text(reply(id="b", at=12) + reply(id="c", at=13))
    assert count(agent_at(path)) == [ONE.plus(ONE).plus(ONE)]


def test_history_that_a_subagents_file_copies_is_not_counted_again(path, count):
    history = "".join(reply(id=f"r{at}", at=at) for at in range(10, 110))
    append(path, history)
    count(agent_at(path))
    (folder := path.with_suffix("") / "subagents").mkdir(parents=True)
    append(folder / "agent-1.jsonl", history + reply(id="own", at=200))
    assert count(agent_at(path))[0].input == 101 * ONE.input


def test_an_agent_that_has_ended_gains_no_tokens(path):
    counter, agent = Counter(), agent_at(path)
    append(path, reply(at=10))
    counter.count(agent)
    counter.last.close(agent.fingerprint, 20)
    counter.ledgers = list(counter.last.changed.values())
    append(path, reply(at=15) + reply(at=30))
    assert counter.count(agent) == [ONE.plus(ONE)]


def test_an_odd_reply_id_and_an_odd_path_are_stored(tmp_path):
    counter, agent = Counter(), agent_at(path := tmp_path / os.fsdecode(b"caf\xe9.jsonl"))
    append(path, reply(id="x").replace('"id": "x"', '"id": null'))
    with open_in_memory() as db:
        for _ in range(2):
            totals = counter.count(agent)
            tokens.save(db, counter.ledgers, {}, time.time())
            counter.ledgers = tokens.ledgers(db, [], [key_of(agent)])
    assert totals == [ONE]


def test_clines_tokens_are_found_behind_a_long_end(tmp_path, count):
    (tmp_path / "c.json").write_text('{"version": 1}')
    whole = json.loads((SAMPLES / "cline.messages.json").read_text())
    whole["messages"][-1]["content"] = [{"type": "text", "text": "x" * transcripts.TAIL_LIMIT}]
    (path := tmp_path / "c.messages.json").write_text(json.dumps(whole, indent=2))
    assert count(agent_at(path, "cline"))[0].input == reported(range(6)).input


def test_damaged_records_are_passed_over(path, count):
    junk = ['{"usage"\n', '["usage"]\n', '{"type": "assistant", "usage": 1}\n', reply("many"), reply(10**30)]
    append(path, "".join(junk) + reply())
    assert count(agent_at(path)) == [ONE]


def test_a_backlog_takes_several_counts_and_then_only_what_is_appended_is_read(path):
    counter, agent = Counter(), agent_at(path)
    append(path, "".join(reply(text="x" * 5000) for _ in range(100)))
    assert counter.count(agent, seconds=0)[0].input < 100 * 100 and counter.last.behind
    assert counter.count(agent)[0].input == 100 * 100 and not counter.last.behind
    append(path, reply())
    before = bytes_read()
    assert counter.count(agent, seconds=0)[0].input == 101 * 100 and not counter.last.behind
    assert bytes_read() - before < 50_000


def test_a_transcript_that_is_no_file_is_unread(path):
    os.mkfifo(path)
    os.mkdir(folder := path.with_name("d.jsonl"))
    counter = Counter()
    assert counter.count(agent_at(path), agent_at(folder, name="b")) == [None, None]
    assert "boot:b:1" in counter.last.unread
