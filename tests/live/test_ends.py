"""How the real agents end: by a kill, by SIGTERM, and with their windows."""

import os
import shlex
import signal
import time

import pytest

from fm_guardian.agents.occupancy import occupant
from fm_guardian.host import proc
from fm_guardian.panes.model import Endpoint
from tests.live.restoring import begin_turn, only, row_of, wait_back, wait_known, watch
from tests.live.test_states import Watch
from tests.support.monitoring import lines, stored, wait_line
from tests.support.real_agent import SLOW
from tests.support.restoring import tries
from tests.support.world import wait_for

NO_DAEMON = {"codex": ["--no-daemon"]}


def start_with_no_shell(agent):
    """As `tmux new codex` does."""
    variables = (f"{name}={value}" for name, value in agent.env.items())
    command = shlex.join(["exec", "env", *variables, agent.harness, *NO_DAEMON.get(agent.harness, [])])
    options = ("-dP", "-F", "#{pane_id}", "-c", agent.home, "-x", 120, "-y", 36)
    agent.pane = agent.world.tmux("-u", "new-session", *options, command)
    agent.endpoint = Endpoint("tmux", agent.pane)
    agent.wait(lambda: occupant(agent.endpoint).state == "agent", "the agent")
    agent.pid = occupant(agent.endpoint).pids[0]
    agent.wait_idle()


@only("claude", "codex")
@pytest.mark.parametrize("state", ["idle", "working"])
def test_a_killed_agent_that_was_its_servers_only_program_comes_back(world, phone, agent, state):
    watch(world, phone)
    start_with_no_shell(agent)
    agent.say("Mend the jetty")
    if state == "working":
        begin_turn(agent, "Now the slipway")
    conversation = wait_known(agent, state)
    os.kill(agent.pid, signal.SIGKILL)
    agent.model.answering.set()
    wait_line(phone, f"({agent.harness}): crashed, and was restored in its conversation")
    wait_back(agent, conversation)
    assert [(each.cause, each.turn_cut) for each in tries()] == [("killed", state == "working")]
    assert "Mend the jetty" in "".join(agent.say("And now"))


@only("claude", "codex")
@pytest.mark.parametrize("how", ["SIGTERM", "kill-server"])
def test_an_end_that_cuts_a_turn_is_told_and_restored_only_on_request(world, phone, agent, how):
    watch(world, phone)
    agent.start(*NO_DAEMON.get(agent.harness, [])).say("Mend the jetty")
    begin_turn(agent, "Now the slipway")
    conversation = wait_known(agent, "working")
    if how == "SIGTERM":
        os.kill(agent.pid, signal.SIGTERM)
    else:
        world.tmux("kill-server")
    wait_line(phone, f"({agent.harness}): was ended, in the middle of a turn")
    (standing,) = world.fm_json("status", code=1)["agents"]
    assert (standing["state"], standing["needs_person"], tries()) == ("quit", True, [])
    agent.model.answering.set()
    world.fm("agent", "restore", standing["name"])
    wait_back(agent, conversation)


@only("gemini")
@pytest.mark.parametrize("victims", [slice(0, 1), slice(1, 2), slice(0, 2)], ids=["root", "inner", "both"])
def test_a_launcher_or_its_child_is_killed(world, phone, agent, victims):
    watch(world, phone)
    world.fm("pause", "--all")
    start_with_no_shell(agent)
    agent.wait(lambda: (row := row_of(agent)) and row.state == "idle", "the monitor to see it")
    for pid in [agent.pid, *proc.children(agent.pid)][victims]:
        os.kill(pid, signal.SIGKILL)
    row = wait_for(lambda: (row := row_of(agent)) and row.ended and row, "its end")
    assert (row.state, row.evidence) == ("crashed", "process: it died of signal 9")


@only("gemini")
def test_geminis_error_status_at_a_closed_window_is_no_crash(world, phone, agent):
    watch(world, phone)
    start_with_no_shell(agent)
    agent.wait(lambda: (row := row_of(agent)) and row.state == "idle", "the monitor to see it")
    world.tmux("kill-window", "-t", agent.pane)
    wait_for(lambda: not stored(), "its record to go")
    assert (tries(), lines(phone)) == ([], [])


@only("claude")
def test_declining_a_start_up_dialog_of_a_resumed_conversation_is_a_quit(world, phone, agent):
    watch(world, phone)
    agent.start().say("Mend the jetty")
    conversation = wait_known(agent, "idle")
    agent.draft("/exit")
    agent.wait(lambda: agent.keys("Enter") or not stored(), "it to quit")
    agent.keys(f"claude --resume {conversation} --dangerously-skip-permissions", "Enter")
    agent.wait(lambda: [row.state for row in stored().values()] == ["asking"], "its warning")
    agent.wait(lambda: agent.keys("Enter") or not stored(), "it to be let go")
    assert (tries(), lines(phone)) == ([], [])


@only("claude", "codex", "gemini", "opencode")
@pytest.mark.parametrize("how", ["SIGTERM", "kill-window"])
def test_an_agent_that_is_ended_at_a_prompt_never_looks_as_if_it_went_on(world, agent, how):
    scans = Watch(agent.start(*(["--permission-mode", "default"] if agent.harness == "claude" else [])))
    agent.model.answering.clear()
    scans.provoke("permission")
    agent.model.answering.set()
    scans.until("asking", "permission")
    agent.wait(lambda: (asked := scans.now().status.request) and not asked.doubt, "its dialog to be read")
    if how == "SIGTERM":
        os.kill(agent.pid, signal.SIGTERM)
    else:
        world.tmux("kill-window", "-t", agent.pane)
    states, deadline = set(), time.monotonic() + SLOW
    while not (status := scans.now().status).ended:  # with no pause, since it may be gone within 50 ms
        states.add(status.state)
        assert time.monotonic() < deadline
    assert states <= {"asking", "unknown"} and status.turn_cut
