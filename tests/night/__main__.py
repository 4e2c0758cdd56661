"""A night of faults: `tests/bin/with-manager python -m tests.night --seed 1`. Exits 1 if a check fails."""

import argparse
import json
import random
import sys
import time

from tests.night import faults, safeguards
from tests.night.rounds import CHECKS, Night
from tests.night.stage import Stage, allow_mounts
from tests.support.ntfy import Ntfy
from tests.support.world import World

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", type=int, default=200, help="at least this many")
parser.add_argument("--without", choices=CHECKS, help="take out the safeguard behind this check")
options = parser.parse_args()
kinds = [safeguards.REMOVALS[options.without].fault] if options.without else list(faults.FAULTS)
# The faults have a generator to themselves, so that a seed gives the same ones whatever the timing.
schedule, began = random.Random(options.seed), time.monotonic()

allow_mounts()
with World() as world, Ntfy() as phone:
    environment = safeguards.without(options.without, world.root / "copy") if options.without else ""
    stage = Stage(world, phone, random.Random(options.seed), environment)
    night = Night(stage)
    try:
        while night.faults.total() < options.faults and not night.failed:
            chosen = faults.draw(schedule, schedule.randint(3, 6), kinds)
            print(f"{time.monotonic() - began:4.0f}s", *map(" ".join, chosen), sep=" | ", file=sys.stderr)
            night.play(chosen)
    finally:
        if sys.exception() or night.failed:
            print(*world.log().splitlines()[-60:], sep="\n", file=sys.stderr)
        stage.close()
    print(json.dumps({"seed": options.seed, "seconds": round(time.monotonic() - began), **night.summary()}))
sys.exit(night.failed)
