"""A copy of the project for install.sh and pip to install from."""

import os
import shutil
import sys

import pytest

from tests.support.world import PROJECT


def offline_clone(world):
    """A git copy of the project at an awkward path, and a pip that needs no network."""
    wheels = world.outer.get("FM_TEST_WHEELS")
    if not wheels:
        pytest.skip("FM_TEST_WHEELS is not set; tests/run.sh sets it")
    os.environ.update(
        PIP_NO_INDEX="1", PIP_FIND_LINKS=wheels, PIP_CONFIG_FILE=os.devnull, PYTHON=sys.executable
    )
    os.environ["PIP_COMPILE"] = "0"  # most of what is installed is never imported
    copy = world.root / "my clone"
    shutil.copytree(PROJECT, copy, ignore=shutil.ignore_patterns(".*", "tests", "__pycache__"))
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "copy"]):
        world.run("git", "-c", "user.name=t", "-c", "user.email=t@example.invalid", *words, cwd=copy)
    return copy
