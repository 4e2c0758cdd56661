import os
import shlex
import shutil
import signal
import sys
import tempfile
import zlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.world import PROJECT, World

STAND_INS = PROJECT / "tests/support/firstmate"
FIRSTMATES = {tree.name: tree for tree in sorted(STAND_INS.iterdir()) if tree.is_dir()}
if checkout := os.environ.get("FIRSTMATE_CHECKOUT"):  # read now, since a world replaces the environment
    FIRSTMATES["real"] = Path(checkout)
LONG = (
    "contract/",
    "install",
    "upgrade",
    "crashes",
    "rough_nights",
    "hang",
    "hung",
    "TestLifeCycle",
    "converging",
)
HUNG_MOUNT = os.environ.get("FM_TEST_HUNG_MOUNT")

# `nohup` and a shell's `&` leave these ignored, and every process that a test starts would inherit that.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.SIG_DFL)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = f"{tempfile.gettempdir()}/hypothesis-{os.getuid()}"


def pytest_xdist_setupnodes(specs):
    """Under root, each worker gets namespaces of its own, so that no test sees another's agents."""
    for spec in specs:
        spec.python = shlex.join([str(PROJECT / "tests/bin/with-manager"), sys.executable])


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    if hasattr(config, "workerinput"):  # the folder that it was given may be root's
        config.option.basetemp = None


def pytest_collection_modifyitems(config, items):
    """Workers take the tests mixed, so that those that wait run beside those that compute.

    The long ones are spread over the first half, and those with no world, which take no time, come last.
    """

    def place(item):
        spread = zlib.crc32(item.nodeid.encode()) / 2**32
        if any(part in item.nodeid for part in LONG):
            return spread / 2
        return spread if "world" in getattr(item, "fixturenames", ()) else 1

    if hasattr(config, "workerinput"):
        items.sort(key=place)
        # Several nights at once starve each other's stand-ins, so they are spaced evenly.
        nights = [item for item in items if "tests/night/" in item.nodeid]
        items[:] = [item for item in items if item not in nights]
        gap = sum(place(item) < 0.6 for item in items) // max(1, len(nights))
        for number, night in enumerate(sorted(nights, key=lambda item: "short" not in item.name)):
            items.insert(number * gap, night)


def pytest_runtest_setup():
    if os.geteuid() == 0:
        pytest.exit("No test runs as root. Use workers (-n 1), or tests/bin/with-manager.", returncode=4)


@pytest.fixture
def world():
    """A private user: its own HOME, runtime folder and tmux socket, in this process's environment too."""
    with World() as made:
        yield made


@pytest.fixture
def manager(world):
    """A real systemd user manager for `world` alone."""
    return world.start_manager()


@pytest.fixture
def hung_mount():
    """A FUSE mount that never answers. Link to it, and never look at it from the test's own process."""
    if not HUNG_MOUNT:
        pytest.skip("only root's tests/bin/with-manager can mount it")
    assert f" {HUNG_MOUNT} " in Path("/proc/self/mounts").read_text(), "this machine has no usable /dev/fuse"
    return HUNG_MOUNT


@pytest.fixture(scope="session")
def later_firstmate(tmp_path_factory):
    """The later stand-in, which is the baseline with some files added."""
    tree = tmp_path_factory.mktemp("later")
    for layer in ("baseline", "later"):
        shutil.copytree(STAND_INS / layer, tree, dirs_exist_ok=True)
    return tree


@pytest.fixture(params=FIRSTMATES)
def firstmate(request, later_firstmate):
    """A firstmate tree to copy from: each stand-in, then the real one if given. Never run it in place."""
    return later_firstmate if request.param == "later" else FIRSTMATES[request.param]


@pytest.fixture
def real_firstmate():
    """For a test that needs what no stand-in has: firstmate's own daemon, guardian or test suite."""
    if "real" not in FIRSTMATES:
        pytest.skip("FIRSTMATE_CHECKOUT is not set")
    return FIRSTMATES["real"]
