"""Starting the monitor, and reading what it has stored.

A monitor sees every agent of the user. Unless root runs the tests, those include the agents of other tests.
So each test has it ignore other folders, and gives its agents names that no other test uses.
"""

import contextlib
import json
import os
import signal
import subprocess
import threading

from fm_guardian.host import proc
from fm_guardian.settings import load
from fm_guardian.store import agent_rows
from fm_guardian.store.database import open_store
from fm_guardian.store.monitor_lock import MonitorLock
from tests.support.stand_in_agent import StandIn
from tests.support.world import COMMAND, wait_for

_READING = threading.Lock()


def ignoring_others(world):
    """The setting that leaves out every folder that is not under this world's."""
    root = f"{world.root}/"
    return f"ignore = {[f'{root[:at]}[!{root[at]}]*' for at in range(1, len(root) - 1)] + ['/']}"


def named_agent(world, name, harness="claude", **options):
    """A stand-in in a window and a folder of that name, started from a shell."""
    folder = world.root / name
    folder.mkdir(exist_ok=True)
    return StandIn.in_tmux(world, window=name, harness=harness, cwd=folder, **{"shell": True} | options)


def configure(
    world, phone, *, homes=(), agents='watch = "all"', ask_after=0, alarms="", guardian="", poll=15
):
    world.configure(
        f"homes = {list(map(str, homes))}\n[guardian]\n{guardian}\n[watcher]\npoll = {poll}\n"
        f"[agents]\nask_after = {ask_after}\n{agents}\n{ignoring_others(world)}\n"
        f'[alarms]\nchannels = ["{phone.url}"]\n{alarms}\n'
    )


def start_monitor(world):
    """In the foreground, with no systemd."""
    process = world.spawn(COMMAND, "monitor", stdout=subprocess.DEVNULL)
    wait_for(lambda: MonitorLock(load()).holder_pid() == str(process.pid), "the monitor")
    return process


def freeze_monitor(pid):
    """SIGSTOP it at a moment when it has no lock on the store, which would keep everybody else out."""
    with open_store(load()) as db:
        db.execute("BEGIN EXCLUSIVE")
        os.kill(pid, signal.SIGSTOP)
        wait_for(lambda: proc.read(pid).state == "T", "the monitor to stop")


@contextlib.contextmanager
def read_store():
    """One thread at a time. Those of a process share one read lock, so together they shut writers out."""
    with _READING, open_store(load(), write=False) as db:
        yield db


def stored():
    with read_store() as db:
        return {row.name: row for row in agent_rows.current(db)}


def phase_of(name):
    row = stored().get(name)
    return row and json.loads(row.life)["phase"]


def wait_stored(**states):
    """Wait until the store has these agents in these states. None means that it has no such agent."""

    def holds():
        found = {name: row.state for name, row in stored().items()}
        return all(found.get(name) == state for name, state in states.items())

    try:
        wait_for(holds, f"the store to say {states}")
    except AssertionError as error:
        error.add_note(str({name: (row.state, row.evidence) for name, row in stored().items()}))
        raise
    return stored()


def lines(phone):
    """One for each incident in each message."""
    return [line for message in phone.messages for line in message.message.splitlines()]


def wait_line(phone, *parts):
    def find():
        return next((line for line in lines(phone) if all(part in line for part in parts)), None)

    try:
        return wait_for(find, f"a line with {parts}")
    except AssertionError as error:
        error.add_note("\n".join(lines(phone)))
        raise


def wait_continued_or_told(phone, agent, name):
    """A monitor that is killed between the record and the paste types nothing, and tells the person."""
    wait_for(lambda: agent.submitted() or phase_of(name) == "continued", "the end of the continuation")
    if not agent.submitted():
        wait_line(phone, name, "could not be continued")
