"""`agent list` shows every agent of the user, so each test picks out those of its own world."""

import shlex
import time

from tests.support.stand_in_agent import StandIn
from tests.support.world import COMMAND


def test_json_has_each_agents_place_and_state_and_nothing_is_written(world):
    agent = StandIn.in_tmux(world, harness="claude", window=world.root.name, server="night")
    until = int(time.time()) + 600
    agent.play("limit", until=until)
    before = sorted(world.user.rglob("*"))
    (found,) = (each for each in world.fm_json("agent", "list")["agents"] if each["pid"] == agent.pid)
    assert 0 <= time.time() - found.pop("since") < 300
    assert found == {
        "name": world.root.name,
        "harness": "claude",
        "pid": agent.pid,
        "pane": agent.pane,
        "socket": agent.endpoint.socket,
        "target": "fleet:0.0",
        "cwd": str(world.root),
        "home": None,
        "conversation": agent.conversation,
        "state": "limited",
        "cause": None,
        "until": until,
        "evidence": "transcript",
        "place": "tmux",
        "where": None,
        "gap": None,
        "next": {"owner": "nobody", "action": None, "at": None},  # no config has it watched
        "request": None,
    }
    assert sorted(world.user.rglob("*")) == before


def test_piped_lines_say_where_to_attach_and_need_neither_typer_nor_rich(world):
    name = world.root.name
    StandIn.in_tmux(world, harness="codex", window=f"{name}-a").play("permission")
    StandIn.in_tmux(world, window=f"{name}-b", server="night")
    done = world.fm("agent", "list", env={"PYTHONPROFILEIMPORTTIME": 1})
    rows = [row.split("\t") for row in done.stdout.splitlines() if row.startswith(name)]
    assert [(harness, state, attach) for _, harness, state, _, attach in rows] == [
        ("codex", "asks for permission", "tmux attach -t fleet:0.0"),
        ("claude", "idle", "tmux -L night attach -t fleet:0.0"),
    ]
    assert not {"typer", "rich"} & set(done.stderr.split())
    elsewhere = world.fm("agent", "list", env={"TMUX_TMPDIR": world.root}).stdout
    assert f"tmux -S {world.run_dir}/" in elsewhere


def test_a_terminal_gets_a_table(world):
    StandIn.in_tmux(world, harness="claude", window="billing").play("401")
    command = f"stty cols 200; {shlex.quote(COMMAND)} agent list"
    shown = world.run("script", "-qec", command, "/dev/null").stdout
    assert "Attach" in shown
    assert any("billing" in row and "stopped: needs a login" in row for row in shown.splitlines())
