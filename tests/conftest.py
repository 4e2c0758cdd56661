import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.world import World

FIRSTMATE = os.environ.get("FIRSTMATE_CHECKOUT")  # now, since a world replaces the environment

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", f"{tempfile.gettempdir()}/hypothesis-{os.getuid()}")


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
def firstmate():
    """A firstmate checkout to copy from. Never run anything in it."""
    if not FIRSTMATE:
        pytest.skip("FIRSTMATE_CHECKOUT is not set")
    assert shutil.which("git"), "firstmate needs git"
    return Path(FIRSTMATE)
