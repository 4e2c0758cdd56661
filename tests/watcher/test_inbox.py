"""The agent's side of a plain home."""

import json
import os
import shutil
import subprocess

import pytest

from fm_guardian.home.layout import Home
from fm_guardian.home.session import read_session
from tests.support.watching import start, wait_row
from tests.support.world import COMMAND, report


@pytest.fixture
def home(world):
    made = world.home()
    os.environ["FM_HOME"] = str(made)
    return made


def test_rows_stay_until_acknowledged_and_an_ack_spares_later_ones(world, home):
    start(world, home)
    waiter = world.spawn(COMMAND, "wake", "wait", stdout=subprocess.PIPE, text=True)
    report(home, "t", "blocked: one")
    ack = f"fm-guardian wake ack --through 1 --home {home}"
    shown = f"1  signal: t.status: blocked: one\nWhen these are handled: {ack}\n"
    assert waiter.communicate(timeout=60)[0] == shown and waiter.returncode == 0
    assert world.fm("wake", "wait").stdout == world.fm("wake", "list").stdout == shown
    report(home, "t", "done: two")
    wait_row(home, "two")
    assert world.fm_json("wake", "ack", "--through", 1) == {
        "home": str(home),
        "acknowledged": 1,
        "waiting": 1,
    }
    listed = world.fm_json("wake", "list")
    assert (listed["through"], listed["wakes"][0]["payload"]) == (2, "signal: t.status: done: two")
    assert "no wake 3" in world.fm("wake", "ack", "--through", 3, code=1).stderr


def test_a_wait_that_runs_out_exits_1_and_notes_a_missing_watcher(world, home):
    done = world.fm("wake", "wait", "--timeout", "0.1", "--json", code=1)
    assert json.loads(done.stdout)["wakes"] == [] and "no watcher is running" in done.stderr
    assert "not a duration" in world.fm("wake", "wait", "--timeout", "soon", code=2).stderr


def test_a_strangers_row_is_printed_inert(world, home):
    (home / "state/.wake-queue").write_bytes(b"1\t1\tcheck\tk\t\x1b[2J\xff\n")
    assert world.fm("wake", "list").stdout.startswith("1  ?[2J\ufffd\n")


@pytest.mark.parametrize("words", ["wake wait", "wake ack --through 0", "session claim --pid 1"])
def test_a_checkout_is_refused(world, home, words):
    (home / "bin").mkdir()
    (home / "bin/fm-watch-arm.sh").touch()
    assert "firstmate checkout" in world.fm(*words.split(), code=1).stderr
    assert os.listdir(home / "state") == []


def test_a_claim_finds_the_agent_above_its_shell(world, home):
    agent = shutil.copy("/bin/bash", world.root / "codex")
    said = world.run(agent, "-c", 'sh -c "fm-guardian session claim; true"; echo $$').stdout
    assert f"is pid {said.split()[-1]} (codex)" in said
    assert (home / "state/.lock").read_text() == f"{said.split()[-1]}\n"


def test_a_live_session_is_displaced_only_on_request(world, home):
    first, second = world.spawn("sleep", "600"), world.spawn("sleep", "600")
    for _ in range(2):
        world.fm("session", "claim", "--pid", first.pid)
    assert read_session(Home(str(home))).state == "alive"
    assert f"pid {first.pid}" in world.fm("session", "claim", "--pid", second.pid, code=1).stderr
    assert world.fm_json("session", "claim", "--pid", second.pid, "--force")["replaced"] == first.pid
    second.kill()
    second.wait()
    assert world.fm_json("session", "claim", "--pid", first.pid)["replaced"] is None
    assert "no running process" in world.fm("session", "claim", "--pid", second.pid, code=1).stderr
