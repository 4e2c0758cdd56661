import json
import os
import subprocess
import sys

import pytest

from tests.night.safeguards import REMOVALS
from tests.support.world import PROJECT

pytestmark = pytest.mark.timeout(1200)


def night(*arguments):
    argv = [sys.executable, "-m", "tests.night", *arguments]
    done = subprocess.run(argv, cwd=PROJECT, env=os.environ, capture_output=True, text=True, timeout=1100)
    assert done.stdout, done.stderr
    return json.loads(done.stdout), done


def test_a_short_night():
    result, done = night("--faults", "15", "--crew", "10")
    assert done.returncode == 0, f"{result['violations']}\n{done.stderr}"
    assert (
        result["total"] >= 15 and result["digests"] and {"repaired", "alarmed"} <= result["outcomes"].keys()
    )
    assert {"two-prompts", "ended-in-turn"} <= result["faults"].keys()
    assert {"pairs", "narrowed", "tap-restore", "switch-quiet"} <= result["doings"].keys()


@pytest.mark.parametrize("check", REMOVALS)
def test_each_check_fails_without_its_safeguard(check):
    """Such a night ends at its first violation."""
    result, done = night("--faults", "30", "--crew", "3", "--without", check)
    assert done.returncode == 1 and result["violations"][check], f"{result}\n{done.stderr}"
