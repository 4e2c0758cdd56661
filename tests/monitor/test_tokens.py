"""The monitor counts tokens ahead, and `report` adds what came since."""

import os
import signal

from fm_guardian.store import tokens
from tests.support import calls
from tests.support.answering import in_store
from tests.support.monitoring import configure, named_agent, start_monitor, stored, wait_stored
from tests.support.world import wait_for


def reported(world, *arguments):
    return {each["name"]: each["tokens"] for each in world.fm_json("report", *arguments)["agent_history"]}


def replies(count, complete=True):
    kinds = {"input": 100, "output": 10, "cache_read": 1000, "cache_write": 50}
    return {kind: count * each for kind, each in kinds.items()} | {"complete": complete}


def stored_output():
    return sum(each.output for each in in_store(lambda db: tokens.since(db, 0)).values())


def test_tokens_count_once_across_a_restore_and_a_restart_of_the_monitor(world, phone):
    configure(world, phone, agents='watch = "all"\nrestore = true', poll=1)
    agent, silent = named_agent(world, "spender"), named_agent(world, "unmetered")
    for each in (agent, silent):
        each.play("finished")
    calls.append(agent.transcript, calls.reply() + calls.reply())
    monitor = start_monitor(world)
    wait_stored(spender="idle", unmetered="idle")
    wait_for(lambda: stored_output() == 20, "the count")
    calls.append(agent.transcript, calls.reply())
    assert reported(world) == {"spender": replies(3), "unmetered": None}

    transcript, pid = agent.transcript, agent.pid
    os.kill(pid, signal.SIGKILL)
    wait_for(
        lambda: (row := stored().get("spender")) and row.pid != pid and row.state == "idle", "the restore"
    )
    calls.append(transcript, calls.reply())
    monitor.kill()
    monitor.wait()
    assert reported(world)["spender"] == replies(4)
    start_monitor(world)
    wait_for(lambda: stored_output() == 40, "the count")
    screen = world.fm("report").stdout
    assert "tokens: 400 in, 40 out, 4,000 cache read, 200 cache write\n" in screen
    assert "tokens: not known" in screen

    os.rename(transcript, f"{transcript}.old")
    os.mkdir(transcript)
    assert reported(world)["spender"] == replies(4, complete=False)
    assert "tokens: at least 400 in" in world.fm("report").stdout
