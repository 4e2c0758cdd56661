"""Real headless runs and background jobs, under a real monitor."""

import os
import signal
import subprocess

import pytest

from tests.monitor.test_runs import alarms, listed, settle, watching
from tests.support.monitoring import stored, wait_line, wait_stored
from tests.support.real_agent import SLOW
from tests.support.world import wait_for

RUNS = {
    "claude": "claude -p hello",
    "codex": "codex exec hello",
    "gemini": "gemini -p hello",
    "opencode": "opencode run hello",
    "pi": "pi -p hello",
    "copilot": "copilot -p hello",
    "qwen": "qwen -p hello",
    "kilo": "kilo run hello",
    "cline": "cline --json 'hello there'",
}
CLAUDE, CODEX, BOTH = (
    pytest.mark.parametrize("agent", names, indirect=True)
    for names in (["claude"], ["codex"], ["claude", "codex"])
)


def start(agent, command):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return agent.world.spawn("bash", "-c", command, env=agent.env, cwd=agent.home, **quiet)


def loop_of(agent):
    return f"while :; do {RUNS[agent.harness]}; done"


def wait_runs(agent, more):
    wanted = len(agent.model.turns) + more
    wait_for(lambda: len(agent.model.turns) >= wanted, f"{more} more runs", SLOW)


def meets_a_limit_and_recovers(agent, phone, *words):
    wait_runs(agent, 5)
    assert (phone.messages, stored()) == ([], {})
    agent.model.play("limit")
    wait_line(phone, "at its usage limit until", str(agent.home), *words)
    wait_runs(agent, 10)
    assert len(phone.messages) == 1
    agent.model.play()
    wait_for(lambda: len(phone.messages) == 2, "the recovery", SLOW)
    assert [each[1:] for each in alarms()] == [("limited", "went-on")]


@CLAUDE
def test_a_shell_loop_at_a_limit_is_one_alarm(world, phone, agent):
    watching(world, phone)
    start(agent.subscribe(), loop_of(agent))
    meets_a_limit_and_recovers(agent, phone)


@CODEX
def test_a_loop_in_a_unit_at_a_limit_is_one_alarm(world, phone, agent):
    manager = world.start_manager()
    watching(world, phone)
    options = [
        f"--working-directory={agent.home}",
        *(f"-E{name}={value}" for name, value in agent.env.items()),
    ]
    world.run("systemd-run", "--user", "--unit=triage", *options, "bash", "-c", loop_of(agent))
    meets_a_limit_and_recovers(agent, phone, "triage.service")
    agent.model.answering.clear()
    wait_for(lambda: agent.model.waiting, "a run in its turn", SLOW)
    manager.ctl("stop", "triage")
    assert len(settle(world)) == 1


@BOTH
def test_a_hang_is_told(world, phone, agent):
    watching(world, phone, busy_max=6)
    agent.model.answering.clear()
    start(agent, RUNS[agent.harness])
    wait_line(phone, "no progress", str(agent.home))
    agent.model.answering.set()
    wait_for(lambda: [each[1:] for each in alarms()] == [("no-progress", "went-on")], "the recovery", SLOW)


def test_only_a_kill_is_a_failure(world, phone, agent):
    watching(world, phone)
    agent.model.answering.clear()
    for waiting, number in enumerate((signal.SIGINT, signal.SIGTERM, signal.SIGKILL), 1):
        assert settle(world) == []
        run = start(agent, RUNS[agent.harness])
        wait_for(lambda waiting=waiting: agent.model.waiting == waiting, "its turn", SLOW)
        states = [each["state"] for each in listed(world) if each["name"] == agent.harness]
        assert states == ["working"] or agent.harness == "pi"  # which erases its arguments
        os.killpg(run.pid, number)
        run.wait(SLOW)
    wait_for(lambda: (agent.harness, "killed", "") in alarms(), "the alarm")


def test_a_failed_run_of_each_program_is_told(world, phone, agent):
    watching(world, phone)
    agent.model.play("401")
    flag = {"claude": "--no-session-persistence", "codex": "--ephemeral"}.get(agent.harness, "")
    start(agent, f"while :; do {RUNS[agent.harness]} {flag}; done")
    wait_line(phone, str(agent.home))
    if agent.harness == "cline":  # it ends a run only by a tool call, which the mock does not make
        return
    agent.model.play()
    wait_for(lambda: [each[2] for each in alarms()] == ["went-on"], "the recovery", SLOW)


@CLAUDE
def test_a_background_job_at_a_prompt_is_told_with_its_command(world, phone, agent):
    watching(world, phone)
    agent.model.play("permission")
    start(agent, "claude --bg --permission-mode default hello")
    line = wait_line(phone, "asks for permission", "Attach: claude attach ")
    assert [(each["state"], each["place"]) for each in listed(world)] == [("asking", "headless")]
    start(agent, f"claude stop {line.split()[-1]}")
    wait_stored(claude=None)
    assert [each[1] for each in settle(world)] == ["permission"]


@CLAUDE
def test_a_background_job_is_silent_when_done_and_told_at_a_limit(world, phone, agent):
    watching(world, phone)
    start(agent.subscribe(), "claude --bg hello")
    wait_runs(agent, 1)
    wait_stored(claude="idle")
    assert settle(world) == []
    agent.model.play("limit")
    start(agent, "claude --bg again")
    wait_line(phone, "at its usage limit", "claude attach")


@CLAUDE
def test_a_killed_background_job_is_told_only_if_its_daemon_leaves_it_so(world, phone, agent):
    watching(world, phone)
    agent.model.answering.clear()
    start(agent, "claude --bg hello")
    wait_for(lambda: agent.model.waiting, "its turn", SLOW)
    killed = wait_stored(claude="working")["claude"]
    os.kill(killed.pid, signal.SIGKILL)
    wait_for(lambda: stored()["claude"].pid != killed.pid or alarms(), "a new process, or an alarm", SLOW)
    assert stored()["claude"].fingerprint == killed.fingerprint
    assert settle(world) == ([] if stored()["claude"].pid != killed.pid else [("claude", "killed", "")])
