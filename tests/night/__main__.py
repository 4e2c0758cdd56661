"""A night of faults: `tests/bin/with-manager python -m tests.night --seed 1`. Exits 1 if a check fails.

Run `python -m compileall -q fm_guardian tests` first. Its user may not write the bytecode, and without that
every start of the product is much slower.
"""

import argparse
import json
import os
import random
import re
import sys

from tests.night import safeguards
from tests.night.night import ROUNDS, Night
from tests.night.phone import Phone
from tests.night.stage import Stage, allow_mounts
from tests.support.world import World

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", type=int, default=200, help="at least this many")
parser.add_argument("--crew", type=int, default=40, help="agents and headless loops in each round")
parser.add_argument("--fleet", choices=ROUNDS, nargs="+", help="the rounds take these in turn")
parser.add_argument("--only", nargs="+", default=(), help="one fault of the homes, or one agent's two")
parser.add_argument("--without", choices=safeguards.REMOVALS, help="take out the safeguard behind this check")
options = parser.parse_args()
only = safeguards.REMOVALS[options.without].fault.split() if options.without else options.only

allow_mounts()
with World() as world, Phone() as phone:
    environment = safeguards.without(options.without, world.root / "copy") if options.without else ""
    if environment:  # for `status`
        os.environ["PYTHONPATH"] = str(world.root / "copy")
    stage = Stage(world, phone, random.Random(options.seed), environment, with_homes=len(only) < 2)
    night = Night(stage, options.seed, options.faults, only)
    try:
        night.run(options.crew, only[1:] or options.fleet)
    finally:
        if night.failed:
            said = (str(each.get("MESSAGE")) for each in world.manager.journal())
            said = [each for each in said if not re.match("Start|Finish|home=", each)]
            print(*world.log().splitlines()[-120:], *said[-40:], sep="\n", file=sys.stderr)
        stage.close()
    print(json.dumps({"seed": options.seed, **night.summary()}))
sys.exit(night.failed)
