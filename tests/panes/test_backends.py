import os
import shutil
import signal
import sys

import pytest

from fm_guardian import settings
from fm_guardian.agents.occupancy import close_shell, occupant, survey
from fm_guardian.panes import tmux
from fm_guardian.panes.backends import BACKENDS
from fm_guardian.panes.model import Endpoint
from tests.support.fake_herdr import FakeHerdr
from tests.support.screens import SAMPLES
from tests.support.stand_in_agent import StandIn
from tests.support.world import wait_for

SHELL = "exec bash --norc -i"


def at(target):
    return Endpoint("tmux", target)


def becomes(target, state, detail=""):
    def reached():
        found = occupant(at(target))
        return found.state == state and detail in found.detail and found

    return wait_for(reached, f"{target} to be {state} {detail}")


@pytest.fixture
def shell(world):
    world.tmux("new-session", "-d", "-s", "fleet", "-n", "fm-one", SHELL)
    becomes("fleet:fm-one", "shell")
    return lambda *keys: world.tmux("send-keys", "-t", "%0", *keys)


def test_every_sample_names_its_agent():
    for sample in SAMPLES.values():
        expected = "none" if sample.command in ("bash", "less", "vim") else sample.harness
        assert sample.foreground == expected


def test_only_the_exact_pane_counts(world, shell):
    world.tmux("new-window", "-d", "-n", "fm-v1.2", SHELL)
    world.tmux("new-window", "-d", "-n", "odd\nname", SHELL)
    for target in ("fleet:fm-one", "fleet:0", "fleet:0.0", "fleet:fm-one.0", "%0"):
        assert occupant(at(target)).pane == "%0"
    assert occupant(at("fleet:fm-v1.2")).pane == "%1"
    for target in ("fleet:fm-on", "fleet:fm-*", "flee:fm-one", "fleet:9", "fleet:0.1", "%9"):
        assert occupant(at(target)).state == "missing"
    world.tmux("new-window", "-d", "-n", "fm-one", SHELL)
    for target in ("fleet:fm-one", "fleet", "", "%0 ; kill-server"):
        assert occupant(at(target)).state == "unknown"


def test_an_agent_that_exits_leaves_a_shell_which_alone_is_closed(world, shell):
    shell(f"{world.agent_program('codex')} 600", "Enter")
    found = becomes("%0", "agent")
    assert found.harness == "codex"
    assert not close_shell(at("%0"))
    os.kill(found.pids[0], signal.SIGKILL)
    becomes("%0", "shell")
    assert close_shell(at("fleet:fm-one"))
    becomes("%0", "missing")


@pytest.mark.parametrize(
    ("command", "detail"),
    [
        ("sleep 600", "sleep is in the foreground"),
        ("bash -c 'read x; :'", "a script"),
        ("waiting", "a script"),
        ("AGENT 600 &", "not in the foreground"),
    ],
)
def test_a_shell_with_work_is_not_just_a_shell(world, shell, command, detail):
    world.script("waiting", "read x")
    shell(command.replace("AGENT", str(world.agent_program())), "Enter")
    becomes("%0", "other", detail)
    assert not close_shell(at("%0"))


def test_a_suspended_agent_is_neither_live_nor_gone(world, shell):
    shell(f"{world.agent_program()} 600", "Enter")
    becomes("%0", "agent")
    shell("C-z")
    assert becomes("%0", "other", "stopped").harness == "claude"


def test_a_split_window_stands_for_its_agent(world):
    agent = StandIn.in_tmux(world)
    becomes(world.tmux("split-window", "-PF", "#{pane_id}", "-t", agent.pane, SHELL), "shell")
    assert occupant(at(agent.target))[:4] == ("agent", "claude", (agent.pid,), agent.pane)


def test_a_failed_probe_is_unknown_and_no_server_is_missing(world, monkeypatch):
    assert occupant(at("%0")).state == "missing"
    assert occupant(Endpoint("zellij", "a:b")).state == "unknown"
    for body in ("echo 'protocol version mismatch' >&2; exit 1", "echo nonsense"):
        world.script("tmux", body)
        sight = survey({at("%0"): "claude"}, settings.load())[at("%0")]
        assert (sight.occupant.state, sight.busy) == ("unknown", None)
    (world.bin / "tmux").unlink()
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(world.bin))
        assert "could not be started" in becomes("%0", "unknown").detail


def test_an_agent_that_prints_a_prompt_is_still_an_agent(world):
    world.tmux("new-session", "-d", f"printf 'me@host:~$ '; exec {world.agent_program()} 600")
    assert becomes("%0", "agent").harness == "claude"


def test_a_survey_is_two_processes_and_keeps_each_screen_apart(world, monkeypatch):
    busy, idle = StandIn.in_tmux(world, "busy", window="a"), StandIn.in_tmux(world, window="b")
    idle.draft("fmg0000000000000000x0\né")
    world.script("tmux", f'echo >> {world.root}/calls; exec {shutil.which("tmux")} "$@"')
    wanted = dict.fromkeys([at(busy.target), at(idle.target), at("fleet:c")], "claude")
    with monkeypatch.context() as patch:
        patch.delenv("LANG")
        sights = survey(wanted, settings.load())
    seen = [(sights[each].occupant.state, sights[each].busy, "é" in sights[each].screen) for each in wanted]
    assert seen == [("agent", True, False), ("agent", False, True), ("missing", False, False)]
    assert (world.root / "calls").read_text() == "\n\n"


def test_panes_that_vanish_in_a_long_batch_lose_no_others(world):
    agent = StandIn.in_tmux(world)
    gone = [f"%{number}" for number in range(100, 700)]
    screens = tmux.screens("", [*gone[:300], agent.pane, *gone[300:]])
    assert screens == {agent.pane: world.run("tmux", "capture-pane", "-ep", "-t", agent.pane).stdout.encode()}


@pytest.mark.parametrize(("backend", "name"), [("tmux", "tmux: server"), ("herdr", "herdr")])
def test_a_servers_child_that_is_yet_to_exec_is_no_second_server(world, backend, name):
    code = """
import os, pathlib, socket, sys
name, path = sys.argv[1:]
pathlib.Path("/proc/self/comm").write_text(name)
listener = socket.socket(socket.AF_UNIX)
listener.bind(path)
listener.listen()
if os.fork():
    pathlib.Path(path + ".forked").touch()
while True:
    listener.accept()[0].close()"""
    folder = world.root / "sessions/forking"
    folder.mkdir(parents=True)
    server = world.spawn(sys.executable, "-c", code, name, folder / "herdr.sock")
    wait_for((folder / "herdr.sock.forked").exists, "the fork")
    found = [each for each in BACKENDS[backend].servers() if each.socket == str(folder / "herdr.sock")]
    assert [each.process.pid for each in found] == [server.pid]


def test_herdr_panes(world):
    herdr = FakeHerdr(world)
    herdr.pane("w1:p1", agent="codex", status="working", screen="text\n", session="crew")
    herdr.pane("w1:p2", session="crew")
    targets = ("crew:w1:p1", "crew:w1:p2", "crew:w1:p9", "default:w1:p1", "crew:--help")
    wanted = dict.fromkeys((Endpoint("herdr", target) for target in targets), "")
    sights = list(survey(wanted, settings.load()).values())
    assert [each.occupant.state for each in sights] == ["agent", "other", "missing", "missing", "unknown"]
    assert (sights[0].occupant.harness, sights[0].busy, sights[0].screen) == ("codex", True, "text\n")
    assert not close_shell(Endpoint("herdr", "crew:w1:p2"))
    herdr.stop()
    assert occupant(Endpoint("herdr", "crew:w1:p1")).state == "missing"
    world.script("herdr", "echo '[]'")
    assert occupant(Endpoint("herdr", "crew:w1:p1")).state == "unknown"
