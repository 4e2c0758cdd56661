"""docs/away-mode.md, run as it is written."""

import re

from fm_guardian.away import digest
from fm_guardian.home.layout import Home
from fm_guardian.host import unit_files
from fm_guardian.settings import load
from tests.support.stand_in_agent import StandIn
from tests.support.world import PROJECT

GUIDE = (PROJECT / "docs/away-mode.md").read_text()


def test_the_commands_run_and_the_digest_is_as_shown(world, manager):
    StandIn.in_tmux(world, home=world.home("user/fleet"))
    unit_files.write_all(load())
    (block,) = re.findall(r"^```sh\n(.*?)^```", GUIDE, re.M | re.S)
    said = world.run("bash", "-e", "-c", block).stdout
    assert all(words in said for words in ("Away mode is on", "served by fm-guardian's daemon", "is off"))
    items = ["api.status: done: PR ready", "web.status: blocked: no token"]
    assert digest.compose(items, 2, 0, "", Home("/").digest_frame(2)).text in GUIDE
