"""A mount that can hang is found without touching it."""

import subprocess
import sys
from pathlib import Path

from tests.support.world import wait_for

READ = """
import os, sys
from fm_guardian.host import deadline
print(*(type(each).__name__ for each in deadline.read_each(os.stat, sys.argv[1:], str, timeout=2)))
"""


def test_a_reader_exits_though_another_process_hangs_on_the_same_name(world, hung_mount):
    """The second to look up a name waits for the first, and no signal ends that wait."""
    first = world.spawn("stat", f"{hung_mount}/home", stdout=subprocess.DEVNULL)
    wait_for(lambda: "\nState:\tD" in Path(f"/proc/{first.pid}/status").read_text(), "it to hang")
    (world.root / "mount").symlink_to(hung_mount)
    (world.root / "link").symlink_to("../" + world.root.name + "/mount/home")
    (world.root / "loop").symlink_to("loop/more")
    paths = [f"{hung_mount}/home", world.root / "link", world.root / "loop", world.root]
    reader = world.spawn(sys.executable, "-c", READ, *paths, stdout=subprocess.PIPE, text=True)
    assert reader.communicate(timeout=60)[0].split() == ["HungError", "HungError", "OSError", "stat_result"]
