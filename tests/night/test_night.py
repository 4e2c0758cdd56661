import json
import os
import subprocess
import sys

import pytest

from tests.night import agents
from tests.night.rounds import CHECKS
from tests.support.world import PROJECT

pytestmark = pytest.mark.timeout(1200)


def night(*arguments, module="tests.night"):
    argv = [sys.executable, "-m", module, *arguments]
    done = subprocess.run(argv, cwd=PROJECT, env=os.environ, capture_output=True, text=True, timeout=1100)
    assert done.stdout, done.stderr
    return json.loads(done.stdout), done


def test_a_short_night():
    result, done = night("--faults", "25")
    assert done.returncode == 0, f"{result['violations']}\n{done.stderr}"
    assert result["total"] >= 25 and result["repaired"] and result["alarmed"] and result["digests"]


@pytest.mark.parametrize("check", CHECKS)
def test_each_check_fails_without_its_safeguard(check):
    result, done = night("--faults", "12", "--without", check)
    assert done.returncode == 1 and result["violations"][check], f"{result}\n{done.stderr}"


def test_a_short_night_of_agents():
    result, done = night("--pairs", "1", "--crew", "8", module="tests.night.agents")
    assert done.returncode == 0 and result["total"] >= 4, f"{result['violations']}\n{done.stderr}"


@pytest.mark.parametrize("check", agents.CHECKS)
def test_each_check_of_agents_fails_without_its_safeguard(check):
    result, done = night("--pairs", "6", "--crew", "2", "--without", check, module="tests.night.agents")
    assert done.returncode == 1 and result["violations"][check], f"{result}\n{done.stderr}"
