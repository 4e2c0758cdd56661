"""Crashing stand-in agents, and waiting for their return."""

import os
import signal

from fm_guardian.settings import load
from fm_guardian.store import restores
from fm_guardian.store.database import open_store
from tests.support.monitoring import configure, named_agent, read_store, stored
from tests.support.world import is_running, wait_for

ON = 'watch = "all"\nrestore = true\nauto_continue = true'
MANUAL = ["--permission-mode", "default"]  # the mode of a stand-in Claude that nobody has changed
PLAN = ["--permission-mode", "plan"]


def configure_restore(world, phone, **options):
    configure(world, phone, **{"agents": ON, "poll": 1} | options)


def talking_agent(world, name, harness="claude", stop="finished", **options):
    """One that has had a turn, and so has a transcript."""
    agent = named_agent(world, name, harness, **options)
    agent.play(stop)
    return agent


def wait_recorded(*agents):
    """Until the monitor has stored each one's launch, and has seen its transcript if it has one."""

    def is_recorded(agent):
        row = next((row for row in stored().values() if row.pid == agent.pid), None)
        with read_store() as db:
            launch = row and restores.launches(db).get(row.fingerprint)
        return launch and (agent.conversation in launch or not agent.transcript.exists())

    wait_for(lambda: all(map(is_recorded, agents)), "the launch records")


def crash(agent):
    os.kill(agent.pid, signal.SIGKILL)
    wait_for(lambda: not is_running(agent.pid), "the agent to die")


def tries(name=None):
    with open_store(load(), write=False) as db:
        return [each for each in restores.since(db, 0) if name in (None, each.name)]


def wait_back(agent, name):
    """Until the monitor has a new process of that name in the conversation. Returns that start."""

    def is_back():
        row = stored().get(name)
        return (
            row and not row.ended and row.pid != agent.pid and row.conversation == agent.conversation and row
        )

    try:
        row = wait_for(is_back, f"{name} to be back")
    except AssertionError as error:
        error.add_note(f"{tries()}\n{agent.world.log()}")
        raise
    # The monitor knows a conversation from the command line, and so may be quicker than the stand-in.
    wait_for(lambda: agent.starts()[-1]["pid"] != agent.pid, "the stand-in to note its start")
    agent.pid, agent.pane = row.pid, row.pane
    return agent.starts()[-1]


def store_text():
    with open_store(load(), write=False) as db:
        return "\n".join(db.iterdump())
