"""The real agents, made by the mock model to repeat one failing call."""

import time

import pytest

from tests.live.restoring import only
from tests.support.answering import listen
from tests.support.monitoring import stored
from tests.support.real_ntfy import RealNtfy
from tests.support.world import is_running

COMMAND = "sh check.sh"
LOOPS = "repeats one failing call"
FLAGS = {
    "claude": ["--permission-mode", "default", "--allowedTools", "Bash"],
    "codex": ["-s", "danger-full-access", "-a", "never"],
    # Named, since on a loaded machine it begins its conversation too late for that to prove it.
    "gemini": ["--yolo", "--session-id", "cc25f4e4-5b55-42aa-935c-0c8c0b030663"],
    "qwen": ["--yolo"],
    "copilot": ["--allow-all"],
}
TOOLS = {"claude": "Bash", "gemini": "run_shell_command", "qwen": "run_shell_command"}


@pytest.fixture
def phone():
    with RealNtfy() as server:
        yield server


def call(harness, number):
    """Gemini and Qwen stop a loop themselves, unless the description changes."""
    if harness == "codex":
        return "exec_command", {"cmd": COMMAND}
    described = {} if harness == "pi" else {"description": f"Try {number}"}
    return TOOLS.get(harness, "bash"), {"command": COMMAND} | described


def start_looping(agent, make_call=call, pause=0.3):
    """Returns a function that gives the time of each failure."""
    script = f'sleep {pause}; echo "1 test failed in 0.$$s"; date +%s.%N >> failures; exit 2\n'
    (agent.home / "check.sh").write_text(script)
    (agent.home / "failures").touch()
    agent.start(*FLAGS.get(agent.harness, ()))
    agent.model.play(*([make_call(agent.harness, number)] for number in range(500)))
    agent.deliver("Make the tests pass")
    return lambda: list(map(float, (agent.home / "failures").read_text().split()))


@pytest.mark.timeout(400)
@only("claude", "codex", "gemini", "qwen", "copilot", "pi", "opencode", "kilo")
def test_a_loop_is_told_once_and_left_running_until_it_is_interrupted(world, agent, phone):
    listen(world, phone, poll=2 if agent.harness in ("opencode", "kilo") else 15)
    failures = start_looping(agent)
    agent.wait(lambda: len(failures()) >= 15, "fifteen failures", 200)
    assert [row.conversation for row in stored().values()] != [""], "nothing proves its conversation"
    told = phone.wait(LOOPS)
    print(f"{agent.harness}: told {time.time() - failures()[14]:.1f} s after the fifteenth failure")
    assert time.time() - failures()[14] < 10
    count = len(failures())
    agent.wait(lambda: len(failures()) >= count + 8, "the loop to go on")
    (row,) = stored().values()
    assert (row.state, row.cause) == ("stalled", "loop") and is_running(agent.pid)
    assert failures()[14] - 0.01 <= row.since < failures()[15]
    (history,) = world.fm_json("report")["agent_history"]
    assert [each["cause"] for each in history["timeline"] if each["state"] == "stalled"] == ["loop"]
    assert sum(LOOPS in each.text for each in phone.history()) == 1
    assert "check.sh" not in row.details
    world.fm("agent", "say", row.name, "Not now", code=1)
    if agent.harness != "pi":  # no key is known to interrupt it
        phone.tap(told, "Interrupt")
        agent.wait(lambda: stored()[row.name].state == "idle", "its turn to end")
        assert is_running(agent.pid) and not agent.model.heard("Not now")


@only("codex")
def test_a_loop_of_scripts_that_hide_the_exit_code(world, agent, phone):
    config = world.user / ".codex/config.toml"
    config.write_text(config.read_text().replace("mock-model", "gpt-6.2-sol"))
    listen(world, phone, poll=15)
    script = f'text((await tools.exec_command({{cmd: "{COMMAND}"}})).output)'
    start_looping(agent, lambda *_: ("exec", script))
    agent.wait(lambda: [row.cause for row in stored().values()] == ["loop"], "the loop")
