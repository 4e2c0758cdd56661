"""Record what a release offers and stores: `python -m tests.contract.record VENV FOLDER [PROBE...]`.

`released/` was made this way from d34695a, and is never edited. Run it through tests/bin/with-manager.
With no probe it records the fleet's files. The probes read the fleet that is in `released/`.
"""

import sys
from pathlib import Path

from tests.contract import snapshot
from tests.contract.fleet import Fleet
from tests.contract.probes import PROBES
from tests.support.world import World


def record_fleet(venv):
    with World() as world:
        manager, fleet = world.start_manager(), Fleet(world, venv)
        fleet.live_through_a_night()
        manager.ctl("stop", "fm-guardian.timer", "fm-guardian.service")
        manager.ctl("kill", "--signal=STOP", "fm-guardian-watcher@*", "fm-guardian-daemon@*")
        return snapshot.save(fleet)


def record_facts(venv, name):
    with World() as world:
        facts = PROBES[name](world, venv)
    implied = {fact.partition(" is ")[0] for fact in facts if fact.startswith("json ") and " is " in fact}
    return "".join(f"{fact}\n" for fact in sorted(facts - implied))


if __name__ == "__main__":
    venv, folder, *names = sys.argv[1:]
    for name in names:
        Path(folder, f"{name}.txt").write_text(record_facts(venv, name))
    if not names:
        Path(folder, "fleet.toml").write_text(record_fleet(venv))
