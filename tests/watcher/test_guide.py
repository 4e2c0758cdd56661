"""docs/plain-home.md, run as it is written."""

import re

from tests.support.world import PROJECT, queued, wait_for

GUIDE = (PROJECT / "docs/plain-home.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.M | re.S)


def test_from_nothing_to_a_supervised_home(world, manager):
    world.script("claude", f"exec {world.agent_program()} 600")
    said = "".join(world.run("bash", "-e", "-c", block, cwd=world.user).stdout for block in blocks("sh"))
    assert blocks("text")[0].replace("/home/you", str(world.user)) in said
    assert len(manager.active("fm-guardian-watcher@*")) == 1
    wait_for(lambda: [row[4].rpartition(": ")[2] for row in queued(world.user / "fleet")] == ["state"])

    (starter,) = blocks("bash")
    world.run("sh", "-c", starter, "start-mate", world.home("api"), "api", world.user / "fleet")
    assert "api" in world.tmux("list-windows", "-t", "work", "-F", "#W").split()
