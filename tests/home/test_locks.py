import os
import sys

import pytest

from fm_guardian.home import locks
from tests.support.world import age

RACER = """
import os, sys
from fm_guardian.home import locks
for _ in range(25):
    with locks.holding(sys.argv[1], 120):
        count = int(open(sys.argv[2]).read())
        open(sys.argv[2], "w").write(str(count + 1))
        if sys.argv[3] == "dies":
            os._exit(0)
"""


@pytest.fixture
def path(world):
    return world.home() / "state/.x.lock"


def plant(path, **fields):
    owner = path.with_name(f"{path.name}.owner.planted")
    owner.mkdir()
    for name, value in fields.items():
        (owner / name.replace("_", "-")).write_text(f"{value}\n")
    path.symlink_to(owner)


def dead_pid(world):
    process = world.spawn("true")
    process.wait()
    return process.pid


def test_a_released_lock_leaves_nothing(path):
    lock = locks.Lock(str(path), {"fm-home": "/h"})
    assert lock.take() and lock.is_mine()
    assert locks.holder(str(path)).verified and locks.field(str(path), "fm-home") == "/h"
    lock.release()
    assert os.listdir(path.parent) == []


def test_a_live_holder_is_named_and_never_robbed(world, path):
    pid = world.spawn("sleep", "600").pid
    plant(path, pid=pid)
    with pytest.raises(TimeoutError, match=f"pid {pid}"), locks.holding(str(path), 0.05):
        pass


def test_a_dead_holder_and_a_dead_thief_are_both_cleared(world, path):
    plant(path, pid=dead_pid(world))
    plant(path.with_name(".x.lock.steal"), pid=dead_pid(world))
    with locks.holding(str(path), 10):
        assert locks.field(str(path), "pid") == str(os.getpid())
    assert os.listdir(path.parent) == []


def test_a_thief_that_died_after_clearing_the_lock_blocks_nobody(world, path):
    plant(path.with_name(".x.lock.steal"), pid=dead_pid(world))
    assert locks.Lock(str(path)).take()


def test_a_reused_pid_holds_nothing(world, path):
    plant(path, pid=world.spawn("sleep", "600").pid, pid_identity="linux-starttime=1 cmdline-hex=00")
    assert locks.holder(str(path)) is None
    assert locks.Lock(str(path)).take()


def test_a_lock_without_a_pid_is_held_only_while_new(path):
    path.mkdir()
    assert not locks.Lock(str(path)).take()
    age(path, 10)
    assert locks.Lock(str(path)).take()


def test_racers_exclude_each_other_while_holders_die(world, path):
    counter = world.root / "counter"
    counter.write_text("0")
    racers = [world.spawn(sys.executable, "-c", RACER, path, counter, fate) for fate in ["lives", "dies"] * 4]
    assert [racer.wait(200) for racer in racers] == [0] * 8
    assert counter.read_text() == str(4 * 25 + 4)
