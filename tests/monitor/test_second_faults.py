"""A second fault on top of a first leaves no stop without an owner. Real tmux, and stand-in agents."""

import os
import signal
import sqlite3
import time

import pytest

from fm_guardian.alarms import agent_incidents, incidents
from fm_guardian.host import clock
from fm_guardian.observe import roster
from fm_guardian.settings import load
from fm_guardian.store import database, requests
from fm_guardian.store.database import FILE_NAME, open_store
from fm_guardian.store.monitor_lock import MonitorLock
from fm_guardian.store.requests import Request, RequestKind
from tests.support.monitoring import (
    configure,
    freeze_monitor,
    lines,
    named_agent,
    phase_of,
    start_monitor,
    stored,
    wait_line,
    wait_stored,
)
from tests.support.restoring import ON, configure_restore, crash, talking_agent, wait_back, wait_recorded
from tests.support.rounds import PlayedMonitor, monitor_in_this_process
from tests.support.stand_in_agent import StandIn
from tests.support.world import wait_for

QUICK = f"{ON}\ncontinue_after = 1"


def owners(world):
    return {each["name"]: each["next"] for each in world.fm_json("status", code=None)["agents"]}


def open_alarms():
    with open_store(load(), write=False) as db:
        return [incidents.named_cause(each) for each in incidents.open_incidents(db)]


def let_time_pass(monkeypatch, seconds, *, awake):
    """For this process. Without `awake`, it is a suspend or a correction."""
    wall, real = time.time, clock.now
    monkeypatch.setattr(time, "time", lambda: wall() + seconds)
    if awake:
        monkeypatch.setattr(clock, "now", lambda: real()._replace(awake=real().awake + seconds))


def prove_a_later_alarm_arrives(world, phone, name):
    """So everything that was due before it has been sent."""
    named_agent(world, name).play("401")
    wait_line(phone, name)


@pytest.mark.parametrize("fault", [{"mode": "normal", "draft": "x"}, {"mode": "never-confirms"}])
def test_a_restored_agent_that_cannot_be_continued_is_an_alarm(world, phone, fault):
    configure_restore(world, phone, agents=QUICK)
    agent = talking_agent(world, "snagged", stop="working")
    agent._control(**fault)  # which also holds for its next start
    start_monitor(world)
    wait_recorded(agent)
    wait_stored(snagged="working")
    crash(agent)
    wait_line(phone, "snagged (claude): was restored, and waits for a prompt; it could not be continued")
    assert owners(world)["snagged"]["owner"] == "person"
    assert "1 agent needs you" in world.fm("status", code=1).stdout
    assert agent.submitted() == []


def test_status_gives_the_next_try_and_needs_nobody_until_no_monitor_would_make_it(world, phone):
    configure(world, phone, agents=f'{ON}\ncontinue_after = "10m"')
    named_agent(world, "patient").play("529")
    monitor = start_monitor(world)
    since = wait_stored(patient="error")["patient"].since
    expected = {"owner": "guardian", "action": "continue", "at": since + 600}
    (listed,) = (each for each in world.fm_json("agent", "list")["agents"] if each["name"] == "patient")
    assert owners(world)["patient"] == listed["next"] == expected
    assert "next: we continue it at" in " ".join(world.fm("status", code=None).stdout.split())
    monitor.terminate()
    monitor.wait()
    assert owners(world)["patient"] == {"owner": "person", "action": None, "at": None}


def test_a_worker_whose_session_was_not_woken_is_the_persons_after_a_minute(
    world, phone, firstmate, monkeypatch
):
    home = world.checkout(firstmate)
    world.task(home, "dredge", kind="ship", window="fleet:fm-dredge")
    configure(world, phone, homes=[home], agents="")
    StandIn.in_tmux(world, harness="claude", home=home, window="skipper")
    worker, monitor = talking_agent(world, "fm-dredge", stop="working"), PlayedMonitor(world)
    monitor.run()
    crash(worker)
    monitor.run()
    assert (stored()["dredge"].next.owner, open_alarms()) == ("session", [])
    let_time_pass(monkeypatch, 60, awake=True)
    monitor.run()
    assert stored()["dredge"].needs_person
    assert open_alarms() == ["dredge (claude): crashed, in the middle of a turn"]


def with_a_reader(world, harness, server=None):
    """An agent in a turn, and another process that only has its conversation open."""
    worker = talking_agent(world, "author", harness)
    resume = f"{{}} {'resume' if harness == 'codex' else '--resume'} {worker.conversation}"
    options = {"harness": harness, "cwd": world.root / "author", "shell": True, "server": server}
    reader = StandIn.in_tmux(world, window="reader", launch=resume, **options)
    start_monitor(world)
    wait_recorded(worker, reader)
    worker.play("working")
    wait_stored(author="working", reader="idle")
    return worker, reader


@pytest.mark.parametrize("server", [None, "other"])
def test_a_crash_is_told_though_a_second_window_has_its_conversation_open(world, phone, server):
    configure(world, phone, poll=1)
    worker, reader = with_a_reader(world, "claude", server)
    crash(worker)
    wait_line(phone, "author (claude): crashed, in the middle of a turn")
    assert wait_stored(author="crashed", reader="idle")["reader"].next is None
    reader.play("working")
    wait_line(phone, "Recovered", "author")


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_continuation_goes_to_the_process_that_met_the_limit(world, phone, harness):
    configure_restore(world, phone, ask_after=60)
    worker, reader = with_a_reader(world, harness)
    worker.play("limit", until=time.time() + 2)
    assert wait_for(worker.submitted, "the continuation") == ["continue"]
    wait_stored(author="idle")
    prove_a_later_alarm_arrives(world, phone, "witness")
    assert (reader.received(), [line for line in lines(phone) if "reader" in line]) == (b"", [])


def test_limited_agents_on_a_stopped_server_hold_up_none_on_a_good_one(world, phone):
    configure_restore(world, phone, ask_after=60)
    until = time.time() + 6
    for number in range(3):
        named_agent(world, f"frozen-{number}", server="hung").play("limit", until=until)
    good = named_agent(world, "thawed")
    good.play("limit", until=until + 1)
    start_monitor(world)
    wait_stored(**{f"frozen-{number}": "limited" for number in range(3)}, thawed="limited")
    hung = int(world.tmux("-L", "hung", "display-message", "-p", "#{pid}"))
    os.kill(hung, signal.SIGSTOP)
    try:
        assert wait_for(good.submitted, "the continuation") == ["continue"]
    finally:
        os.kill(hung, signal.SIGCONT)


def told_of_a_crash_and_a_prompt(world, phone):
    dead, asks = talking_agent(world, "sunk"), talking_agent(world, "curious", stop="permission")
    monitor = start_monitor(world)
    wait_recorded(dead, asks)
    crash(dead)
    wait_line(phone, "sunk", "crashed")
    wait_line(phone, "curious", "asks")

    def both_are_recorded():
        with open_store(load(), write=False) as db:
            return len(agent_incidents.told(db)) == 2

    wait_for(both_are_recorded, "the deliveries to be recorded")
    return dead, monitor


def test_a_monitor_that_starts_while_the_store_is_locked_waits_and_forgets_nothing(world, phone, monkeypatch):
    configure(world, phone, poll=1)
    _, monitor = told_of_a_crash_and_a_prompt(world, phone)
    monitor.kill()
    monitor.wait()
    monkeypatch.setattr(database, "_BUSY_TIMEOUT", 0.1)
    monkeypatch.setattr("fm_guardian.monitor.recorder._RETRY_AFTER", 0.1)
    lock, rounds = sqlite3.connect(f"{load().state_dir}/{FILE_NAME}", timeout=30), []
    lock.execute("BEGIN EXCLUSIVE")
    with monitor_in_this_process(rounds.append):
        wait_for(lambda: len(rounds) > 5, "rounds that find the store locked")
        monkeypatch.setattr(database, "_BUSY_TIMEOUT", 10)
        lock.close()
        prove_a_later_alarm_arrives(world, phone, "witness")
    assert (stored()["sunk"].state, len(lines(phone))) == ("crashed", 3)


@pytest.mark.parametrize(
    ("kind", "outcome"), [(RequestKind.ALLOW, "allowed, this once"), (RequestKind.FORGET, "forgotten")]
)
def test_a_store_that_is_locked_just_after_an_answer_does_not_change_its_outcome(
    world, monkeypatch, kind, outcome
):
    agent, monitor = talking_agent(world, "skiff", stop="permission"), PlayedMonitor(world, restore=False)
    (seen,) = monitor.run().roster.agents.values()
    if kind is RequestKind.FORGET:
        crash(agent)
        monitor.run()
    with open_store(load()) as db:
        requests.add(db, Request(0, kind, seen.agent.fingerprint, seen.status.request.digest))
    monitor.run_and_act()
    monkeypatch.setattr(database, "_BUSY_TIMEOUT", 0.1)
    lock = sqlite3.connect(f"{load().state_dir}/{FILE_NAME}")
    lock.execute("BEGIN EXCLUSIVE")
    assert monitor.run().error
    lock.close()
    monitor.run()
    with open_store(load()) as db:
        assert [each.outcome for each in requests.settled(db, "1")] == [outcome]


@pytest.mark.parametrize("fault", ["deleted", "corrupt"])
def test_a_store_that_is_lost_forgets_no_stop_and_tells_none_twice(world, phone, fault):
    configure(world, phone, poll=1)
    dead, _ = told_of_a_crash_and_a_prompt(world, phone)
    named_agent(world, "calm")
    wait_stored(calm="idle")  # so a round has followed the deliveries
    store = f"{load().state_dir}/{FILE_NAME}"
    with open_store(load()) as db:
        db.execute("BEGIN EXCLUSIVE")  # between two of the monitor's writes
        os.unlink(store)
        if fault == "corrupt":
            with open(store, "w") as file:
                file.write("no database" * 100)
    wait_for(lambda: os.path.exists(store) and os.path.getsize(store) > 2000, "a new store")
    prove_a_later_alarm_arrives(world, phone, "witness")
    assert [sum(name in line for line in lines(phone)) for name in ("sunk", "curious")] == [1, 1]
    world.fm("agent", "restore", "sunk")
    wait_back(dead, "sunk")
    wait_line(phone, "Recovered", "sunk")


def test_status_says_that_the_store_was_lost_until_the_monitor_has_filled_the_new_one(world, phone):
    def says_so():
        return "the store was lost" in world.fm("status", "--json", code=None).stdout

    configure(world, phone, poll=1)
    named_agent(world, "calm")
    monitor = start_monitor(world)
    wait_stored(calm="idle")
    wait_for(lambda: MonitorLock(load()).holder().has_had_a_round)
    assert not says_so()
    freeze_monitor(monitor.pid)
    os.unlink(f"{load().state_dir}/{FILE_NAME}")
    world.fm()  # so that a pass has finished in the new store
    assert says_so()
    os.kill(monitor.pid, signal.SIGCONT)
    wait_for(lambda: not says_so())


@pytest.mark.parametrize(
    "meanwhile", ["", "homes = []\n[guardian]\n", "[agents"], ids=["empty", "half", "broken"]
)
def test_a_config_that_is_being_written_loses_no_launch_and_repeats_no_alarm(world, phone, meanwhile):
    configure(world, phone, poll=1)
    dead, monitor = told_of_a_crash_and_a_prompt(world, phone)
    monitor.kill()
    monitor.wait()
    whole, rounds = world.config.read_text(), []
    with monitor_in_this_process(rounds.append):
        wait_for(lambda: len(rounds) > 2, "the first rounds")
        world.config.write_text(meanwhile)
        count = len(rounds)
        wait_for(lambda: len(rounds) > count + 1, "a round with that config")
        world.config.write_text(whole)
        prove_a_later_alarm_arrives(world, phone, "witness")
        assert len(lines(phone)) == 3
        world.fm("agent", "restore", "sunk", "--dry-run")
    assert len(dead.starts()) == 1


def test_a_server_that_is_already_watched_follows_an_edit_of_busy_max_and_of_poll(world, phone):
    configure(world, phone, poll='"1h"')
    named_agent(world, "plodder").play("working")
    start_monitor(world)
    wait_stored(plodder="working")
    configure(world, phone, poll="1\nbusy_max = 1")
    wait_line(phone, "plodder (claude): stalled: no progress")


@pytest.mark.parametrize(("awake", "state"), [(False, "working"), (True, "stalled")])
def test_two_hours_of_suspend_are_no_stall(world, phone, monkeypatch, awake, state):
    configure(world, phone)
    named_agent(world, "sleeper").play("working")
    monitor = PlayedMonitor(world)
    monitor.run()
    let_time_pass(monkeypatch, 7200, awake=awake)
    monitor.run()
    assert (stored()["sleeper"].state, len(open_alarms())) == (state, awake)
    (listed,) = (each for each in roster.look(load()).agents.values() if each.agent.name == "sleeper")
    assert listed.status.state == state


def test_a_clock_that_jumps_by_a_week_forgets_no_crash(world, phone, monkeypatch):
    configure(world, phone)
    agent, monitor = talking_agent(world, "relic"), PlayedMonitor(world, restore=False)
    monitor.run()
    crash(agent)
    monitor.run()
    let_time_pass(monkeypatch, 7 * 86400, awake=False)
    monitor.run()
    assert (phase_of("relic"), open_alarms()) == ("down", ["relic (claude): crashed"])


def test_a_message_names_the_repository_and_a_renamed_window_keeps_its_pause(world, phone):
    configure(world, phone, poll=1)
    agents = {}
    for project in ("shop", "blog"):
        main, tree = world.root / project, world.root / f"trees/{project}/fix"
        git = ("git", "-c", "user.name=a", "-c", "user.email=a@example.org", "-C", main)
        main.mkdir()
        for words in (("init", "-q"), ("commit", "-qm.", "--allow-empty"), ("worktree", "add", "-q", tree)):
            world.run(*git, *words)
        agents[project] = StandIn.in_tmux(world, window=None, harness="claude", cwd=tree)
    start_monitor(world)
    agents["shop"].play("401")
    wait_line(phone, "fix (shop, claude): stopped: needs a login")
    world.fm("pause", "fix-2")
    world.tmux("rename-window", "-t", agents["blog"].pane, "comments")
    agents["blog"].play("permission")
    assert wait_stored(comments="asking")["comments"].next.owner == "nobody"
    world.fm("resume", "comments")
    wait_line(phone, "comments (blog, claude): asks for permission")
