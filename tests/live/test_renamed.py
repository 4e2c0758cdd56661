"""The real agents' binaries, copied under a name that says nothing."""

import glob
import shutil

import pytest

from fm_guardian import settings
from fm_guardian.agents import finding
from fm_guardian.agents.scanner import Scanner

BINARIES = {
    "claude": "@anthropic-ai/claude-code/bin/claude.exe",
    "codex": "@openai/codex/node_modules/@openai/codex-linux-*/vendor/*/bin/codex",
    "opencode": "opencode-ai/bin/opencode.exe",
}


@pytest.mark.parametrize("agent", BINARIES, indirect=True)
def test_a_renamed_binary_is_found_and_its_records_are_read(world, agent):
    (binary,) = glob.glob(f"{agent.folder}/lib/node_modules/{BINARIES[agent.harness]}")
    copy = shutil.copy(binary, world.root / "cx")
    flags = "--no-daemon" if agent.harness == "codex" else ""  # outside its package it cannot start one
    agent.start(before=("sh", "-c", f"exec {copy} {flags}")).say("hello")
    scanner = Scanner(settings.load())
    (seen,) = agent.wait(lambda: [each for each in scanner.scan() if each.agent.conversation], "its records")
    assert (seen.agent.harness, finding.live_process(seen.agent).comm) == (agent.harness, "cx")
    assert [(root.process.pid, root.harness) for root in finding.all_roots()] == [(agent.pid, agent.harness)]
