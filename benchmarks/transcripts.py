"""How soon a loop is told, how much of a transcript is read for an append, and how long `report` takes.

Usage: python -m benchmarks.transcripts [AGENTS [MEGABYTES]]. For `report`, the agents are rows in the store,
and their transcripts are hard links to one file. Each is read and counted in full, from the page cache.
"""

import os
import statistics
import sys
import time

from benchmarks.measure import megabytes_of, show
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.states import AgentState, AgentStatus
from fm_guardian.agents.tokens import Tally
from fm_guardian.observe.watched import WatchedAgent, to_row
from fm_guardian.settings import load
from fm_guardian.store import agent_rows, tokens
from fm_guardian.store.database import open_store
from tests.support import calls
from tests.support.answering import in_store
from tests.support.monitoring import configure, lines, named_agent, start_monitor, wait_line, wait_stored
from tests.support.ntfy import Ntfy
from tests.support.world import World, wait_for

LOOPS = 5


def fill(path, megabytes, since):
    """Steps of 10 KB, each with one reply, spread over the time since then. Returns their number."""
    count, lasts = megabytes * 100, time.time() - since
    for first in range(0, count, 100):
        times = (since + lasts * (number + 1) / count for number in range(first, first + 100))
        steps = (calls.reply(at=at, text="x" * 1000) + calls.result("y" * 8500, failed=False) for at in times)
        calls.append(path, "".join(steps))
    return count


def stored_replies():
    return sum(each.input for each in in_store(lambda db: tokens.since(db, 0)).values()) // 100


def under_the_monitor(megabytes):
    with World() as world, Ntfy() as phone:
        configure(world, phone)
        agents = [named_agent(world, f"circler-{number}") for number in range(LOOPS)]
        for each in agents:
            each.play("working")
        replies = sum(fill(each.transcript, megabytes, time.time()) for each in agents)
        for each in agents:
            calls.append(each.transcript, calls.prompt() + calls.failures(14))
        monitor, delays, was_counting = start_monitor(world), [], []
        wait_stored(**{f"circler-{number}": "working" for number in range(LOOPS)})
        for number, each in enumerate(agents):
            was_counting.append(stored_replies() < replies)
            began = time.monotonic()
            calls.append(each.transcript, calls.failures(1))
            wait_line(phone, f"circler-{number}", "repeats one failing call")
            delays.append(time.monotonic() - began)
        figure = (
            f"{', '.join(f'{each:.1f}' for each in delays)} s; {sum(was_counting)} during the first count"
        )
        show("fifteenth failure to message", figure, "under 10 s", max(delays) < 10)
        wait_for(lambda: stored_replies() == replies, "the first count", 600)
        before, text = calls.bytes_read(monitor.pid), calls.failures(1) + calls.reply()
        calls.append(agents[0].transcript, text)
        wait_for(lambda: stored_replies() == replies + 1, "the next count", 120)
        read = calls.bytes_read(monitor.pid) - before
        figure = f"{read >> 10} KiB for {len(text)} bytes, with its polls and its store"
        show(f"all that the monitor read until an append to {megabytes} MB was counted", figure)
        show("the monitor", f"{megabytes_of(monitor.pid):.0f} MB, {len(lines(phone))} lines sent")


def time_report(world, what):
    took, cpu = [], sum(os.times()[2:4])
    for _ in range(5):
        began = time.monotonic()
        world.fm("report")
        took.append(time.monotonic() - began)
    cpu = (sum(os.times()[2:4]) - cpu) / len(took)
    found = [each["tokens"] for each in world.fm_json("report")["agent_history"]]
    complete = [each["input"] // 100 for each in found if each["complete"]]
    figure = f"first {took[0]:.2f} s, median {statistics.median(took):.2f} s, CPU {cpu:.2f} s"
    figure += f"; {len(complete)} counts complete; load {os.getloadavg()[0]:.0f}"
    show(f"report, {what}", figure, "under 1 s", max(took) < 1)
    return complete


def reporting(count, megabytes):
    with World() as world:
        began, path, agents = time.time() - 8 * 3600, world.root / "transcript", []
        replies = fill(path, megabytes, began)
        with open_store(load()) as db:
            for number in range(count):
                os.link(path, link := f"{path}-{number}.jsonl")
                agents.append(
                    Agent(f"boot:{number}:1", 0, "claude", began, f"agent-{number}", transcript=link)
                )
                watched = WatchedAgent(agents[-1], AgentStatus(AgentState.WORKING, since=began))
                agent_rows.put(db, to_row(watched, began))
        time_report(world, "with nothing counted ahead")
        cpu, tally = time.process_time(), Tally((), 3600, 60)
        for each in agents:
            tally.count(each)
        show("counting ahead", f"{count * megabytes / (time.process_time() - cpu):.0f} MB a CPU second")
        with open_store(load()) as db:
            tokens.save(db, tally.changed.values(), tally.counts, time.time())
        calls.append(path, calls.reply() + calls.result("y" * 8500))
        assert time_report(world, "counted ahead, and 9 KB appended to each") == [replies + 1] * count
        with open_store(load(), write=False) as db:
            tally = Tally(tokens.ledgers(db, [agents[0].fingerprint], ()), 1, 1)
            before = calls.bytes_read()
            tally.count(agents[0])
            show("read to count such an append", f"{calls.bytes_read() - before} bytes")


def main(agents=100, megabytes=100):
    under_the_monitor(int(megabytes))
    reporting(int(agents), int(megabytes))


if __name__ == "__main__":
    main(*sys.argv[1:])
