"""The captures of real agents in tests/panes/samples, and of their stops in tests/agents/samples."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

from fm_guardian.agents.registry import harness_of, profile_of
from fm_guardian.host.proc import Process
from fm_guardian.panes import composer

TESTS = Path(__file__).resolve().parents[1]


def classify(data, cursor, harness, **options):
    return composer.classify(data, cursor, profile_of(harness), **options)


def _sample(folder, line):
    sample = SimpleNamespace(**json.loads(line))
    sample.path = folder / f"{sample.name}.ansi"
    sample.data = sample.path.read_bytes()
    sample.cursor = (sample.cursor_x, sample.cursor_y)
    front = sample.processes[0]
    process = Process(1, front["comm"], "S", 0, 1, 0, 1, 0, os.fsencode("\0".join(front["argv"])))
    sample.foreground = harness_of(process) or "none"
    return sample


def _samples(folder):
    samples = (_sample(folder, line) for line in (folder / "index.jsonl").read_text().splitlines())
    return {each.name: each for each in samples}


SAMPLES = _samples(TESTS / "panes/samples")
STOPS = _samples(TESTS / "agents/samples/screens")
