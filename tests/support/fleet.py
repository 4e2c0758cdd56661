"""Setting fleets up, and reading what the guardian says of them."""

import os
import signal

from tests.support.world import age, wait_for

# Short enough for a test, long enough for a loaded machine.
QUICK = {"interval": "1s", "grace": "8s", "confirm": "1s"}
# With it, the tests of the guardian's own failures run at the default settings, and take minutes.
REAL_TIMES = bool(os.environ.get("FM_TEST_REAL_TIMES"))


def beat(home, seconds_ago=0):
    age(home / "state/.last-watcher-beat", seconds_ago)


def dead_home(world, name="main"):
    home = world.home(name, ["work"])
    beat(home, 3600)
    return home


def healthy_home(world, name="main"):
    home = world.home(name, ["work"])
    beat(home)
    return home, world.session(home)


def add_mate(world, main, mate, **fields):
    world.task(main, mate.name, kind="secondmate", home=mate, **fields)
    return mate


def end(process):
    os.killpg(process.pid, signal.SIGKILL)
    process.wait(30)


def holder_pid(home, lock=".watch.lock"):
    return int(wait_for((home / "state" / lock / "pid").read_text, f"{lock} to be taken"))


def rows(output):
    """The TAB lines of a pass or of `--list`, by the name of the home's folder."""
    found = (line.split("\t") for line in output.splitlines() if line.startswith("home="))
    return {os.path.basename(home): tuple(f.partition("=")[2] for f in rest) for home, *rest in found}


def configure(world, homes, **sections):
    """Write a config. Each keyword is a section."""
    import tomli_w

    world.configure(tomli_w.dumps({"homes": [str(home) for home in homes], **sections}))


def ledger(world, name, then=""):
    """A program that notes its arguments, and a function that returns each call's."""
    calls = world.root / f"{name}.calls"
    program = world.script(name, f"(IFS=$'\\t'; printf '%s\\n' \"$*\") >>'{calls}'\n{then}")
    return str(
        program
    ), lambda: [c.split("\t") for c in calls.read_text().splitlines()] if calls.exists() else []


class Seams:
    """The three command seams, recorded. The launcher's watcher only touches the beacon."""

    def __init__(self, world, relaunch=""):
        arm, self.arms = ledger(world, "arm", 'touch "$2/state/.last-watcher-beat"')
        start, self.relaunches = ledger(world, "relaunch", relaunch)
        tell, self.alarms = ledger(world, "escalate")
        os.environ.update(
            FM_GUARDIAN_ARM_LAUNCHER=arm, FM_GUARDIAN_RELAUNCH_CMD=start, FM_GUARDIAN_ESCALATE_CMD=tell
        )


def tree(*folders):
    """Every path below, with what a write would change."""
    paths = (path for folder in folders for path in [folder, *folder.rglob("*")])
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in paths}


def await_passes(world, count):
    """Until the timer has finished that many more passes."""
    from fm_guardian.guardian import memory
    from fm_guardian.settings import load
    from fm_guardian.store.database import open_store

    def last():
        with open_store(load(), write=False) as db:
            return memory.last_pass(db)

    for _ in range(count):
        before = last()
        wait_for(lambda before=before: last() != before, "a pass")
