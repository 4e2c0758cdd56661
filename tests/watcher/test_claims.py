"""An agent's commands, wherever that agent runs them."""

import shutil
import sys

import pytest

from fm_guardian.home.layout import Home
from fm_guardian.home.session import read_session
from tests.home.test_queue import OURS, assert_whole_and_in_order
from tests.support.watching import start, wait_row
from tests.support.world import queued, report, wait_for

SANDBOX = "unshare --map-current-user --pid --fork --mount-proc"


def in_agent(world, home, script, *, words="", pane=True):
    """Have a shell called `codex` run the script, and then stay. Returns its pid and what was printed."""
    program, out = shutil.copy("/bin/bash", world.root / "codex"), world.root / "out"
    (home / (words or "job")).write_text(
        f"({script}) >{out}.new 2>&1; echo $$ >>{out}.new; mv {out}.new {out}; read"
    )
    argv = ["env", f"FM_HOME={home}", program, words or "job"]
    if pane:
        world.tmux("new-session", "-d", "-c", home, *argv)
    else:
        world.spawn(*argv, cwd=home, stdin=-1)
    *said, pid = wait_for(out.read_text, "the agent's command").splitlines()
    return int(pid), "\n".join(said)


def test_a_claim_from_a_sandbox_records_the_panes_agent(world):
    home = world.home()
    start(world, home, FM_POLL=1)
    report(home, "t", "done: x")
    wait_row(home, "done: x")
    commands = "fm-guardian session claim; fm-guardian wake wait; fm-guardian wake ack --through 1; true"
    pid, said = in_agent(world, home, f"{SANDBOX} {world.root}/codex -c '{commands}'")
    assert f"is pid {pid} (codex)" in said and "no watcher" not in said
    assert (read_session(Home(str(home))).process.pid, queued(home)) == (pid, [])
    assert not list(home.glob("state/.fm-guardian-claim-re*"))


def test_a_claim_from_a_sandbox_with_no_watcher_is_refused(world):
    home = world.home()
    _, said = in_agent(world, home, f"{SANDBOX} {world.root}/codex -c 'fm-guardian session claim; true'")
    assert "runs in a sandbox" in said and "--pid N" in said
    assert not (home / "state/.lock").exists()


def test_a_shared_daemon_is_never_the_session(world):
    home = world.home()
    _, said = in_agent(world, home, "fm-guardian session claim", words="app-server", pane=False)
    assert "shared daemon" in said and "--pid N" in said
    assert not (home / "state/.lock").exists()


def test_writers_in_and_outside_a_sandbox_lose_nothing(world):
    home = world.home()
    argv = [sys.executable, "-c", OURS, home]
    writers = [world.spawn(*argv, "a", 150, 0), world.spawn(*SANDBOX.split(), *argv, "b", 150, 0)]
    assert [writer.wait(200) for writer in writers] == [0, 0]
    assert_whole_and_in_order(home, "ab", 150)


@pytest.mark.parametrize("command", ["wake wait", "wake ack --through 1"])
def test_one_homes_agent_does_not_take_anothers_wakes(world, command):
    ours, other = world.home("a"), world.home("b")
    (other / "state/.wake-queue").write_text("1\t1\tcheck\tk\tfor b\n")
    script = f"fm-guardian session claim --pid $$; FM_HOME={other} fm-guardian {command}"
    _, said = in_agent(world, ours, script)
    assert f"this agent is the session of {ours}" in said and "for b" not in said
    assert len(queued(other)) == 1
