"""Races between a restore and the monitor's rounds, played one round at a time."""

import os
import signal
import sqlite3

import pytest

from fm_guardian.agents import finding
from fm_guardian.agents.scanner import Scanner
from fm_guardian.host import handover, proc
from fm_guardian.monitor.recorder import Recorder
from fm_guardian.settings import load
from fm_guardian.store import pauses, restores
from tests.support.monitoring import stored
from tests.support.restoring import crash, talking_agent, tries
from tests.support.world import wait_for


class Rounds:
    """A recorder that saw an agent which has since been killed."""

    def __init__(self, world, name, stop="finished"):
        self.agent = talking_agent(world, name, stop=stop)
        self.settings = load()._replace(watch="all", restore=True)
        self.recorder, self.scanner = Recorder({}, ""), Scanner(self.settings)
        self.run()
        crash(self.agent)

    def look(self):
        return [
            each for each in self.scanner.scan() if each.agent.cwd.startswith(f"{self.agent.world.root}/")
        ]

    def run(self, seen=None):
        return self.recorder.run(self.settings, self.look() if seen is None else seen, [])

    def start(self, job):
        self.recorder.restorer.start(self.settings, job)

    def restore(self):
        """Start it again, and return the first look that shows the new process."""
        self.start(self.run().restore)
        wait_for(lambda: len(self.agent.starts()) == 2, "its second start")
        return wait_for(lambda: [each for each in self.look() if not each.status.ended], "the new agent")


def locked(db, now):
    raise sqlite3.OperationalError("database is locked")


def test_a_start_that_is_stored_in_the_middle_of_a_round_is_no_failed_try(world, monkeypatch):
    rounds = Rounds(world, "torn")
    jobs, read_tries = [rounds.run().restore], restores.since

    def read_then_start(db, start):
        found = read_tries(db, start)
        if jobs:
            rounds.start(jobs.pop())
        return found

    monkeypatch.setattr(restores, "since", read_then_start)
    assert rounds.run().restore is None
    assert not jobs and "action=escalate" not in world.log()


def test_a_round_that_could_not_read_the_store_hands_out_no_second_start(world, monkeypatch):
    rounds = Rounds(world, "twin")
    assert rounds.run().restore
    monkeypatch.setattr(pauses, "active", locked)
    assert rounds.run().restore is None


def test_one_first_seen_in_a_round_that_could_not_read_the_store_is_still_our_restore(world, monkeypatch):
    rounds = Rounds(world, "unread", stop="working")
    glimpse = rounds.restore()
    with monkeypatch.context() as patch:
        patch.setattr(pauses, "active", locked)
        rounds.run(glimpse)
    wait_for(lambda: rounds.run() and tries()[0].outcome != "started", "the outcome")
    assert [(each.outcome, each.turn_cut) for each in tries()] == [("restored", True)]


@pytest.mark.parametrize("dies", ["before its glimpse is handed in", "while its glimpse is checked"])
def test_a_glimpse_of_one_that_died_as_it_started_is_no_return(world, monkeypatch, dies):
    rounds = Rounds(world, "mayfly")
    (rounds.agent.folder / "dialog").write_text("One moment")
    glimpse = rounds.restore()
    alive, live_process = [glimpse[0].agent], finding.live_process

    def die():
        os.kill(alive.pop().pid, signal.SIGKILL)
        wait_for(lambda: not handover.is_waiting_shell(proc.read(tries()[0].pane_pid).argv), "its shell")

    def look_then_die(agent):
        found = live_process(agent)
        if agent in alive:
            die()
        return found

    if dies.startswith("before"):
        die()
        rounds.run([])
    else:
        monkeypatch.setattr(finding, "live_process", look_then_die)
    rounds.run(glimpse)
    rounds.run([])
    assert [each.outcome for each in tries()] == ["failed"]
    assert [(row.pid, row.state) for row in stored().values()] == [(rounds.agent.pid, "crashed")]
    assert rounds.recorder.restorer.plans[tries()[0].fingerprint].is_planned


def test_one_started_by_hand_after_a_failed_restore_is_its_return(world):
    rounds = Rounds(world, "phoenix")
    (rounds.agent.folder / "dies").touch()
    rounds.start(rounds.run().restore)
    wait_for(lambda: rounds.run() and tries()[0].outcome == "failed", "the failure")
    (rounds.agent.folder / "dies").unlink()
    world.tmux("send-keys", "-t", tries()[0].pane, rounds.agent.command, "Enter")
    wait_for(lambda: rounds.run() and stored()["phoenix"].state == "idle", "its return")
    assert [row.pid for row in stored().values()] == [rounds.agent.starts()[-1]["pid"]]
