"""The captures of real agents in tests/panes/samples."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

from fm_guardian.agents.registry import harness_of, profile_of
from fm_guardian.host.proc import Process
from fm_guardian.panes import composer

FOLDER = Path(__file__).resolve().parents[1] / "panes/samples"


def classify(data, cursor, harness, **options):
    return composer.classify(data, cursor, profile_of(harness), **options)


def _sample(line):
    sample = SimpleNamespace(**json.loads(line))
    sample.path = FOLDER / f"{sample.name}.ansi"
    sample.data = sample.path.read_bytes()
    sample.cursor = (sample.cursor_x, sample.cursor_y)
    front = sample.processes[0]
    process = Process(1, front["comm"], "S", 0, 1, 0, 1, 0, os.fsencode("\0".join(front["argv"])))
    sample.foreground = harness_of(process) or "none"
    return sample


SAMPLES = {each.name: each for each in map(_sample, (FOLDER / "index.jsonl").read_text().splitlines())}
