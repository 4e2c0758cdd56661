"""`install` is killed part of the way through. FM_TEST_INSTALL_MOMENTS=50 tries 50 moments in all."""

import math
import os
import random
import signal
import sys

import pytest

from fm_guardian.host import units
from tests.support.alarms import recorder
from tests.support.fleet import await_passes, configure, end, healthy_home
from tests.support.world import queued, report, wait_for

MOMENTS = int(os.environ.get("FM_TEST_INSTALL_MOMENTS", "6"))  # read now: a world replaces the environment
SIGNALS = (signal.SIGHUP, signal.SIGTERM, signal.SIGKILL)

# Counts the steps that change something: a file put in place, or a call on the bus. It signals itself at one.
INSTALL = """
import os, sys
from fm_guardian.__main__ import main
moment, number, steps = int(sys.argv[1]), int(sys.argv[2]), 0
def count(event, arguments):
    global steps
    if event == "socket.connect" or (event == "os.rename" and arguments[1].startswith(os.environ["HOME"])):
        steps += 1
        if steps == moment:
            os.kill(os.getpid(), number)
sys.addaudithook(count)
sys.argv[1:] = ["install"]
code = main()
print(steps)
sys.exit(code)"""


def install(world, moment=0, number=0):
    return world.run(sys.executable, "-c", INSTALL, moment, int(number), code=None if moment else 0)


def assert_the_fleet_is_guarded(world, manager, home, tag):
    assert manager.active(units.TIMER) and units.is_enabled(units.TIMER), tag
    await_passes(world, 1)
    report(home, "work", f"done: {tag}")
    wait_for(lambda: any(tag in row[4] for row in queued(home)), f"a wake after {tag}")


@pytest.mark.timeout(300 + 30 * MOMENTS)
@pytest.mark.parametrize("number", SIGNALS, ids=lambda number: number.name)
def test_an_upgrade_that_is_killed_leaves_the_fleet_guarded(world, manager, number):
    (home, session), (pager, got) = healthy_home(world), recorder(world)
    configure(world, [home], guardian={"interval": "1s", "confirm": "0s"}, alarms={"channels": [pager]})
    install(world)
    steps = int(install(world).stdout.split()[-1])
    moments = list(range(1, steps + 1))
    random.Random(int(number)).shuffle(moments)
    for turn in range(math.ceil(MOMENTS / len(SIGNALS))):
        moment = moments[turn % steps]
        assert install(world, moment, number).returncode == -number
        assert_the_fleet_is_guarded(world, manager, home, f"turn {turn} at step {moment}.")
    assert got() == []
    end(session)
    assert "session" in wait_for(got)[0]


def test_a_first_install_that_loses_its_terminal_among_the_units_still_starts_them(world, manager):
    home, _ = healthy_home(world)
    configure(world, [home], guardian={"interval": "1s"})
    moment = 0
    while not list(world.user.glob(".config/systemd/user/fm-guardian*")):
        moment += 1
        assert install(world, moment, signal.SIGHUP).returncode == -signal.SIGHUP
    assert_the_fleet_is_guarded(world, manager, home, "the hang-up")
