"""Crashing real agents, and waiting for their return."""

import os
import signal

import pytest

from fm_guardian.agents.occupancy import occupant
from fm_guardian.host import proc
from fm_guardian.panes.model import Endpoint
from tests.support.monitoring import configure, start_monitor, stored
from tests.support.restoring import store_text, tries

TEXT = "carry on with the harbour"
ON = f'watch = "all"\nrestore = true\nauto_continue = true\ncontinue_text = "{TEXT}"'


def only(*harnesses):
    return pytest.mark.parametrize("agent", harnesses, indirect=True)


def watch(world, phone, guardian=""):
    configure(world, phone, agents=ON, ask_after=60, poll=2, guardian=guardian)
    return start_monitor(world)


def row_of(agent):
    return next((row for row in stored().values() if row.pid == agent.pid), None)


def wait_known(agent, state):
    """Until the monitor has it in that state, and has seen its transcript. Returns its conversation."""

    def conversation():
        row = row_of(agent)
        is_known = row and row.state == state and f'"transcript_seen": "{row.conversation}"' in store_text()
        return is_known and row.conversation

    return agent.wait(conversation, f"the store to say {state}")


def wait_back(agent, conversation):
    def row():
        failed = [each for each in tries() if each.problem]
        assert not failed, failed
        same = (row for row in stored().values() if row.conversation == conversation)
        return next((row for row in same if not row.ended and row.pid != agent.pid), None)

    found = agent.wait(row, "its return")
    agent.pid, agent.pane, agent.endpoint = found.pid, found.pane, Endpoint("tmux", found.pane)


def begin_turn(agent, prompt):
    agent.model.answering.clear()
    agent.deliver(prompt)
    agent.wait(lambda: agent.model.heard(prompt), "the prompt")


def crash(agent):
    """Its own processes: a shared daemon and its tools go on."""
    for pid in occupant(agent.endpoint).pids:
        process = proc.read(pid)
        if process and "app-server" not in process.argv:
            os.kill(pid, signal.SIGKILL)
