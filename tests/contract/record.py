"""Record what a release offers and stores: `python -m tests.contract.record VENV RELEASE PART...`.

Run it through tests/bin/with-manager, with the venv of a pristine tree. Each part is written to
`released/RELEASE/`, and is never edited afterwards. A part is `fleet`, `crew` or a probe. The probes need
that folder's `fleet.toml` and `every-setting.toml`.
"""

import sys

from tests.contract import snapshot
from tests.contract.crew import Crew
from tests.contract.fleet import Fleet
from tests.contract.probes import PROBES
from tests.support.world import World

USERS = {"fleet": Fleet, "crew": Crew}


def record_files(venv, kind):
    with World() as world:
        manager, user = world.start_manager(), kind(world, venv)
        user.live_through_a_night()
        manager.ctl("stop", "fm-guardian.timer", "fm-guardian.service")
        services = ("fm-guardian-watcher@*", "fm-guardian-daemon@*", "fm-guardian-monitor*")
        manager.ctl("kill", "--signal=STOP", *services)
        return snapshot.save(user)


def record_facts(venv, release, name):
    with World() as world:
        facts = PROBES[name](world, venv, release)
    implied = {fact.partition(" is ")[0] for fact in facts if fact.startswith("json ") and " is " in fact}
    return "".join(f"{fact}\n" for fact in sorted(facts - implied))


if __name__ == "__main__":
    venv, release, *parts = sys.argv[1:]
    folder = snapshot.RELEASED / release
    for part in parts:
        if kind := USERS.get(part):
            (folder / kind.SNAPSHOT).write_text(record_files(venv, kind))
        else:
            (folder / f"{part}.txt").write_text(record_facts(venv, release, part))
