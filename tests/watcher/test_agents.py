"""The watcher follows each worker's agent, and its wakes name what that agent does."""

import os
import signal
import time
from pathlib import Path

import pytest

from tests.support import calls, monitoring
from tests.support.ntfy import Ntfy
from tests.support.stand_in_agent import StandIn
from tests.support.watching import beats, payloads, remembered, start, stop, wait_row
from tests.support.world import report, wait_for


@pytest.fixture
def home(world):
    return world.home()


def worker(world, home, line="working: on it", harness="claude", kind="ship", **options):
    agent = StandIn.in_tmux(world, window="api", harness=harness, **options)
    world.task(home, "api", window="fleet:api", harness=harness, kind=kind, home=world.root / "mate")
    report(home, "api", line)
    return agent


def pinned(home, agent, task="api"):
    wait_for(lambda: (pin := remembered(home, task).get("pin")) and agent.pid in pin[1], "the pin")


@pytest.mark.parametrize(
    ("harness", "stop_at", "said"),
    [
        ("claude", "permission", "(api: asking 0s, asks for permission; last status: working: on it)"),
        ("codex", "question", "asks a question"),
        ("claude", "401", "(api: error 0s, stopped: needs a login;"),
        ("codex", "limit", "at its usage limit until "),
    ],
)
def test_a_stop_is_named_once_and_without_the_wait_for_a_wedge(world, home, harness, stop_at, said):
    agent = worker(world, home, harness=harness)
    watcher = start(world, home, FM_STALE_ESCALATE_SECS="1h")
    agent.play(stop_at, until=int(time.time()) + 3600)
    (row,) = wait_row(home, "stale:")
    assert all(words in row for words in said.split(" 0s")) and "wedge" not in row
    wait_for(lambda: remembered(home, "api")["episode"][-1], "the wake to be remembered")
    stop(watcher)
    start(world, home)
    beats(home, 10)
    assert payloads(home) == [row]


def test_a_stop_whose_record_is_found_after_its_wake_is_not_named_again(world, home):
    agent = worker(world, home, harness="codex")
    agent.play("question")
    (rollout,) = world.root.rglob("rollout-*.jsonl")
    aside = rollout.rename(world.root / "aside")
    watcher = start(world, home)
    (row,) = wait_row(home, "stale:")
    wait_for(lambda: remembered(home, "api")["episode"][-1], "the wake to be remembered")
    stop(watcher)
    aside.rename(rollout)
    start(world, home)
    beats(home, 10)
    assert payloads(home) == [row]
    agent.play("question", words="And the next one?")
    wait_for(lambda: len(payloads(home)) == 2, "the wake for the next stop")


@pytest.mark.parametrize("change", ["rename", "delete the socket", "another server"])
def test_a_busy_worker_is_not_called_gone(world, home, change):
    agent = worker(world, home, server="other" if change == "another server" else None)
    agent.play("working")
    start(world, home, FM_STALE_ESCALATE_SECS="0.2")
    pinned(home, agent)
    socket = world.run_dir / f"tmux-{os.getuid()}/default"
    if change == "rename":
        world.tmux("rename-window", "-t", agent.pane, "renamed")
    elif change == "delete the socket":
        socket.rename(f"{socket}.moved")
    beats(home, 20)
    assert (payloads(home), remembered(home, "api")["episode"][0]) == ([], "busy")


def test_a_worker_that_dies_beside_its_teammate_has_crashed_and_a_restart_is_followed(world, home):
    agent = worker(world, home, shell=True)
    agent.play("working")
    start(world, home)
    pinned(home, agent)
    teammate = StandIn(world, "busy")
    world.tmux("split-window", "-t", agent.pane, f"exec {teammate.command}")
    teammate.wait_ready()
    os.kill(agent.pid, signal.SIGKILL)
    (row,) = wait_row(home, "stale:")
    assert "(api: exited " in row and "crashed" in row

    again = StandIn(world, harness="claude")
    world.tmux("send-keys", "-t", agent.pane, again.command, "Enter")
    again.wait_ready()
    pinned(home, again)


def test_a_dialog_after_an_answered_question_is_a_wake(world, home):
    agent = worker(world, home, "needs-decision: which?")
    start(world, home)
    wait_row(home, "which?")
    agent.play("working")
    agent.play("permission")
    assert "asks for permission" in wait_row(home, "stale:")[0]


def test_silence_after_an_answered_question_is_a_wake(world, home):
    agent = worker(world, home, "needs-decision: which?")
    start(world, home, FM_STALE_ESCALATE_SECS="0.2")
    pinned(home, agent)
    beats(home, 10)
    assert payloads(home, "stale:") == []
    agent.play("working")
    wait_for(lambda: remembered(home, "api")["stance"] == "working", "the question to be over")
    agent.play("finished")
    assert "with work unfinished, its turn has ended" in wait_row(home, "stale:")[0]


def test_a_secondmate_that_says_it_works_and_then_idles_is_reported(world, home):
    worker(world, home, "done: the last request", kind="secondmate")
    start(world, home, FM_STALE_ESCALATE_SECS="0.2")
    beats(home, 10)
    assert payloads(home, "stale:") == []
    report(home, "api", "working: on the next")
    assert "(api: idle " in wait_row(home, "stale:")[0]


@pytest.mark.parametrize("seen_alive", [True, False])
def test_the_window_of_task_api_1_is_not_pane_1_of_api(world, home, seen_alive):
    StandIn.in_tmux(world, window="api", harness="claude").play("working")
    world.tmux("set-option", "-g", "pane-base-index", "1")
    world.task(home, "api.1", window="fleet:api.1")
    if seen_alive:
        agent = StandIn.in_tmux(world, window="api.1", harness="claude")
    start(world, home)
    if seen_alive:
        pinned(home, agent, "api.1")
        world.tmux("kill-window", "-t", agent.pane)
    assert "(api.1: gone " in wait_row(home, "stale:")[0]


def test_a_task_that_was_done_is_relaunched_works_and_crashes(world, home):
    agent = worker(world, home, "done: the first part", shell=True)
    start(world, home)
    pinned(home, agent)
    agent.quit()
    beats(home, 15)
    again = StandIn(world, harness="claude")
    world.tmux("send-keys", "-t", agent.pane, again.command, "Enter")
    again.wait_ready()
    again.play("working")
    wait_for(lambda: remembered(home, "api")["stance"] == "working", "the task to be open again")
    assert payloads(home, "stale:") == []
    os.kill(again.pid, signal.SIGKILL)
    assert "crashed" in wait_row(home, "stale:")[0]


@pytest.mark.parametrize("has_session", [True, False])
def test_two_other_servers_have_a_window_of_the_tasks_name(world, home, has_session):
    StandIn.in_tmux(world, window="api", harness="claude", server="one").play("working")
    worker(world, home, server="two").play("permission")
    if has_session:
        StandIn.in_tmux(world, harness="claude", home=home, server="two")
    start(world, home, FM_STALE_ESCALATE_SECS="0.2")
    said = "asks for permission" if has_session else "1 pane cannot be read (2 tmux servers"
    assert said in wait_row(home, "stale:")[0]


def test_a_stall_after_the_wake_for_a_long_turn_is_no_second_wake(world, home):
    worker(world, home).play("working")
    start(world, home, FM_BUSY_TURN_MAX_SECS="2")
    wait_row(home, "without finishing a turn")
    wait_for(lambda: remembered(home, "api")["episode"][::4] == ["stopped", 1], "the stall")
    assert len(payloads(home)) == 1


def observes_by_itself(watcher):
    """An observer holds a pidfd for each agent."""
    return any("pidfd" in os.path.realpath(each) for each in Path(f"/proc/{watcher.pid}/fd").iterdir())


@pytest.fixture
def monitor(world, home):
    with Ntfy() as phone:
        world.configure(f'homes = ["{home}"]\n[watcher]\npoll = 0.5\n[alarms]\nchannels = ["{phone.url}"]\n')
        yield lambda: monitoring.start_monitor(world)


def test_a_wake_gives_the_monitors_verdict_on_a_crash(world, home, monitor):
    agent = worker(world, home)
    agent.play("working")
    monitor()
    monitoring.wait_stored(api="working")
    watcher = start(world, home)
    pinned(home, agent)
    assert not observes_by_itself(watcher)
    os.kill(int(world.tmux("display-message", "-p", "#{pid}")), signal.SIGKILL)
    assert monitoring.wait_stored(api="crashed")["api"].words == "crashed with its tmux server"
    assert "crashed with its tmux server" in wait_row(home, "stale:")[0]


def test_the_watcher_observes_by_itself_only_while_no_monitor_is_at_work(world, home, monitor):
    agent = worker(world, home)
    agent.play("permission")
    watcher = start(world, home)
    wait_row(home, "asks for permission")
    assert wait_for(lambda: observes_by_itself(watcher))
    running = monitor()
    wait_for(lambda: not observes_by_itself(watcher), "the hand-over to the monitor")
    world.tmux("rename-window", "-t", agent.pane, "renamed")
    beats(home, 15)
    monitoring.freeze_monitor(running.pid)
    wait_for(lambda: observes_by_itself(watcher), "the hand-over from the hung monitor")
    beats(home, 15)
    assert len(payloads(home)) == 1
    agent.play("401")
    assert "needs a login" in wait_row(home, "stale:", 2)[1]


def test_a_worker_that_loops_wakes_its_session_once(world, home):
    agent = worker(world, home)
    start(world, home, FM_STALE_ESCALATE_SECS="1h")
    agent.play("working")
    calls.append(agent.transcript, calls.failures(15))
    (row,) = wait_row(home, "stale:")
    assert "it repeats one failing call" in row and "make test" not in row
    calls.append(agent.transcript, calls.failures(5) + calls.call())
    beats(home, 10)
    assert payloads(home) == [row]
