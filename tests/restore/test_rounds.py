"""Races between a restore and the monitor's rounds, played one round at a time."""

import os
import signal
import sqlite3
import time

import pytest

from fm_guardian.agents import finding
from fm_guardian.host import handover, proc
from fm_guardian.monitor import restore_start
from fm_guardian.monitor.life import Trigger
from fm_guardian.observe.roster import Sightings
from fm_guardian.panes import tmux_clients
from fm_guardian.store import pauses
from tests.support.monitoring import stored
from tests.support.restoring import ON, configure_restore, crash, talking_agent, tries
from tests.support.rounds import PlayedMonitor
from tests.support.world import wait_for


class Rounds(PlayedMonitor):
    """It saw an agent, which has since been killed."""

    def __init__(self, world, name, stop="finished", **options):
        self.agent = talking_agent(world, name, stop=stop, **options)
        super().__init__(world)
        self.run()
        crash(self.agent)

    def restore(self):
        """Start it again, and return the first look that shows the new process."""
        self.run()
        self.act()
        wait_for(lambda: len(self.agent.starts()) == 2, "its second start")
        return wait_for(lambda: [each for each in self.look() if not each.status.ended], "the new agent")


def locked(db, now):
    raise sqlite3.OperationalError("database is locked")


def test_nothing_starts_while_the_store_cannot_be_read_and_no_try_is_counted(world, monkeypatch):
    rounds = Rounds(world, "twin")
    rounds.run()
    with monkeypatch.context() as patch:
        patch.setattr(pauses, "active", locked)
        rounds.run()
        assert (rounds.act().trigger, rounds.tasks) == (Trigger.PUT_OFF, [])
    rounds.run()
    assert (tries(), len(rounds.agent.starts())) == ([], 1)


def test_a_pause_stops_a_restore_whose_command_is_being_made(world):
    rounds = Rounds(world, "halted")
    rounds.run()
    world.fm("pause", "halted")
    assert (rounds.act().trigger, rounds.phases, tries()) == (Trigger.PUT_OFF, ["down"], [])


def test_a_menu_key_that_could_not_be_stored_is_not_counted(world, monkeypatch):
    agent, rounds = talking_agent(world, "lobby"), PlayedMonitor(world, auto_continue=True)
    agent.play("limit-menu", until=time.time() - 5)
    rounds.run()
    with monkeypatch.context() as patch:
        patch.setattr(pauses, "active", locked)
        assert rounds.act().trigger is Trigger.PUT_OFF
    (life,) = rounds.recorder.rounds.lives.values()
    assert (life.continuation.menu_keys, life.continuation.debt, agent.received()) == (0, "", b"")


def test_an_error_before_any_key_is_tried_again(world, monkeypatch):
    talking_agent(world, "glitch", stop="529")
    rounds = PlayedMonitor(world, auto_continue=True, continue_after=0)
    rounds.run()
    monkeypatch.setattr("fm_guardian.monitor.actions.text_for", lambda *_: os.stat("/nonexistent"))
    assert (rounds.act().trigger, rounds.phases) == (Trigger.PUT_OFF, ["continue-due"])


def test_a_pause_stops_a_restore_whose_pane_is_being_opened(world, monkeypatch):
    rounds, open_pane = Rounds(world, "belated"), restore_start._open_pane
    monkeypatch.setattr(
        restore_start, "_open_pane", lambda *it: world.fm("pause", "belated") and open_pane(*it)
    )
    rounds.run()
    assert (rounds.act().trigger, rounds.phases, tries()) == (Trigger.PUT_OFF, ["down"], [])
    assert len(rounds.agent.starts()) == 1


def test_a_restore_by_hand_with_no_monitor_types_into_no_other_agent(world, phone):
    configure_restore(world, phone, agents=f"{ON}\ncontinue_after = 0.1")
    rounds, other = Rounds(world, "wanted"), talking_agent(world, "bystander", stop="529")
    rounds.recorder.run(rounds.settings, Sightings(rounds.look()), may_act=lambda life: False)
    assert "Restored wanted" in world.fm("agent", "restore", "wanted").stdout
    assert other.received() == b""


def test_one_first_seen_in_a_round_that_could_not_read_the_store_is_still_our_restore(world, monkeypatch):
    rounds = Rounds(world, "unread", stop="working")
    glimpse = rounds.restore()
    with monkeypatch.context() as patch:
        patch.setattr(pauses, "active", locked)
        rounds.run(glimpse)
    wait_for(lambda: rounds.run_and_act() and tries()[0].outcome != "started", "the outcome")
    assert [(each.outcome, each.turn_cut) for each in tries()] == [("restored", True)]


def test_a_cut_turn_is_still_owed_if_the_agent_crashes_again_before_it_is_continued(world):
    rounds = Rounds(world, "twice", stop="working")
    rounds.settings = rounds.settings._replace(relaunch_interval=0)
    rounds.restore()
    wait_for(lambda: rounds.run_and_act() and tries()[0].outcome == "restored", "its return")
    rounds.agent.pid = stored()["twice"].pid
    crash(rounds.agent)
    wait_for(lambda: rounds.run_and_act() and len(tries()) == 2, "the second try")
    assert [each.turn_cut for each in tries()] == [True, True]


@pytest.mark.parametrize("has_key", [False, True])
def test_its_shell_is_not_replaced_if_a_key_came_around_its_end(world, monkeypatch, has_key):
    """Such a key may stand in that shell, with no echo later than the end to show it."""
    rounds = Rounds(world, "keyed", shell=False, launch="bash --norc -c '{}; exec bash --norc -i'")
    wait_for(lambda: proc.read(int(world.tmux("display", "-p", "#{pane_pid}"))).argv[-1] == "-i", "its shell")
    rounds.run()
    monkeypatch.setattr(tmux_clients, "last_key_at", lambda socket: has_key and stored()["keyed"].since - 1)
    assert (rounds.act().attempt.pane == rounds.agent.pane) is not has_key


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
    rounds.act()
    assert [each.outcome for each in tries()] == ["failed"]
    assert [(row.pid, row.state) for row in stored().values()] == [(rounds.agent.pid, "crashed")]
    assert stored()["mayfly"].plan.is_planned


def test_one_started_by_hand_after_a_failed_restore_is_its_return(world):
    rounds = Rounds(world, "phoenix")
    (rounds.agent.folder / "dies").touch()
    wait_for(lambda: rounds.run_and_act() and tries()[0].outcome == "failed", "the failure")
    (rounds.agent.folder / "dies").unlink()
    world.tmux("send-keys", "-t", tries()[0].pane, rounds.agent.command, "Enter")
    wait_for(lambda: rounds.run() and stored()["phoenix"].state == "idle", "its return")
    assert [row.pid for row in stored().values()] == [rounds.agent.starts()[-1]["pid"]]
