"""`--list`, `status` and a pass, beside a bare interpreter and the bash guardian of FIRSTMATE_CHECKOUT.

Usage: python -m benchmarks.guardian [PART...]. With FM_TEST_RELEASED set, it compares with the first release.
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
from unittest import mock

from benchmarks.measure import FIRSTMATE, cheapest_of_each, cost, show
from fm_guardian.alarms import incidents
from fm_guardian.guardian import survey
from fm_guardian.guardian.run_pass import longest_gap
from fm_guardian.host import clock, deadline, units
from fm_guardian.settings import load
from fm_guardian.store import events, timeline
from fm_guardian.store.database import FILE_NAME, open_store, transaction
from tests.support.fleet import Seams, add_mate, beat, configure, dead_home, rows
from tests.support.monitoring import named_agent, start_monitor, stored
from tests.support.world import COMMAND, World, wait_for

HUNG_MOUNT = os.environ.get("FM_TEST_HUNG_MOUNT")  # from tests/bin/with-manager
RELEASED = os.environ.get("FM_TEST_RELEASED")
STATUS = ["sh", "-c", '"$0" status || [ $? = 1 ]', COMMAND]
_IMPORTS = ("fm_guardian.settings", "fm_guardian.settings, fm_guardian.host.deadline")
LIST_GOALS = {10: 2, 100: 15, 1000: 75}
BASH = FIRSTMATE and FIRSTMATE / "bin/fm-liveness-guardian.sh"


def fleet(world, size):
    """Healthy homes, each with a task and a session of its own."""
    homes = [world.home(f"home{number}", ["work"], kind="ship") for number in range(size)]
    for home in homes:
        world.session(home)
        beat(home)
    for mate in homes[1:]:
        add_mate(world, homes[0], mate, harness="claude")
    configure(world, homes[:1], guardian={"grace": "1d"})
    assert [row[0] for row in rows(world.fm("--list").stdout).values()] == ["healthy"] * size
    return homes


def listing(size, goal):
    with World() as world:
        main = fleet(world, size)[0]
        world.fm()  # so that there is a store to read
        bare, ours = cost([sys.executable, "-c", "pass"]), cost([COMMAND, "--list"])
        show(f"--list, {size} homes", f"{ours.cpu:.3f} s, {ours.cpu / bare.cpu:.1f}x a bare interpreter")
        show("  memory", f"{ours.megabytes:.0f} MB", "under 40", ours.megabytes < 40)
        if not (BASH and BASH.exists()):
            return
        env = {"FM_HOME": str(main), "FM_GUARDIAN_GRACE": "86400"}
        bash = cost(["bash", BASH, "--list"], env=env, repeats=1 if size > 100 else 3)
        ratio = bash.cpu / ours.cpu
        show("  bash", f"{bash.cpu:.2f} s, {ratio:.1f}x ours", f"{goal}x", ratio >= goal)
        if size == 100:
            world.start_manager()
            configure(world, [world.home("installed")])
            world.fm("install")  # `status` then asks the manager for the next pass, as it does in use
            ratio = bash.cpu / cost(STATUS, env=env).cpu
            show("  status", f"bash --list costs {ratio:.1f}x as much", "5x", ratio >= 5)


def listings():
    for size, goal in LIST_GOALS.items():
        listing(size, goal)


def against_first_release():
    """Each release has its own store, and both run from compiled files."""
    for size, as_checkouts in ((10, False), (10, True), (100, False)) if RELEASED else ():
        with World() as world:
            homes = fleet(world, size)
            for home in homes if as_checkouts else ():
                (home / "bin").mkdir()
                (home / "bin/fm-watch-arm.sh").touch()
            old = world.root / "old"
            shutil.copytree(f"{RELEASED}/d34695a/fm_guardian", old / "fm_guardian")
            world.run(sys.executable, "-m", "compileall", "-q", old, env={"PYTHONDONTWRITEBYTECODE": ""})
            envs = ({}, {"PYTHONPATH": str(old), "FM_GUARDIAN_STATE_DIR": f"{old}/store"})
            for name, option in (("a pass", "--from-unit"), ("--list", "--list")):
                ours, theirs = cheapest_of_each([([*units.own_command(), option], env) for env in envs])
                what = f"{name}, {size} {'checkouts' if as_checkouts else 'plain homes'}"
                show(what, f"{ours:.3f} s, {ours / theirs:.2f}x the first release", "1x", ours <= theirs)


def status():
    """100 homes, each with an agent in tmux for its session."""
    with World() as world:
        homes = [world.home(f"home{number}", ["work"]) for number in range(100)]
        for number, home in enumerate(homes):
            harness = ("claude", "codex")[number % 2]
            named_agent(world, home.name, harness, shell=False, home=home).play("finished")
        configure(world, homes, agents={"watch": "all"})
        start_monitor(world)
        wait_for(lambda: len(stored()) == len(homes), "every agent", 300)
        world.fm()
        assert len(world.fm_json("status", code=None)["agents"]) == len(homes)
        cpu = cost(STATUS).cpu
        show("`status` over 100 homes and 100 agents", f"{cpu:.2f} s of CPU", "0.5 s", cpu < 0.5)


def month():
    """The store's own writes for 30 days of passes over ten homes: one changes state on every tenth pass."""
    with World() as world:
        homes = [str(home) for home in fleet(world, 10)]
        world.fm()
        settings, now = load(), time.time()
        with open_store(settings) as db, transaction(db):
            for number in range(30 * 2880):
                at, home = now - 30 * 86400 + 30 * number, homes[number // 10 % 10]
                states = dict.fromkeys(homes, "healthy") | ({} if number % 10 else {home: "lapsed"})
                timeline.extend(db, states, at, longest_gap(settings))
                if number % 10 == 0:
                    events.record(settings, db, events.Event("INFO", home, "confirm-wedge", "x" * 200))
                if number % 120 == 0:  # an incident an hour
                    incidents.open_incident(
                        settings,
                        db,
                        incidents.Alarm(home, "guardian-dead", "x" * 200, ""),
                        clock.now().at_wall(at),
                    )
                    incidents.close_incident(
                        settings, db, home, "guardian-dead", clock.now().at_wall(at + 60)
                    )
                    incidents.archive(db, incidents.in_outbox(db)[0].id)
        size = (world.user / ".local/state/fm-guardian" / FILE_NAME).stat().st_size / 2**20
        # Turn about with a new store, so that a change in the machine's speed meets both.
        # The cheapest run of each would not do: one lucky run moves that ratio by a tenth either way.
        stores = ({"FM_GUARDIAN_STATE_DIR": f"{world.root}/new-store"}, {})
        pairs = [[cost([COMMAND], env=env, repeats=1).cpu for env in stores] for _ in range(100)]
        ratio = statistics.median(old / new for new, old in pairs)
        show("store after a month", f"{size:.1f} MB", "under 20", size < 20)
        show("  a pass then", f"{ratio:.2f}x the CPU with a new store", "no slower, within 5%", ratio < 1.05)


def deadlines():
    """The same reads of 100 healthy homes with their deadlines and without, as a share of a whole pass."""
    with World() as world:
        fleet(world, 100)
        world.fm()
        settings, whole = load(), cost([COMMAND]).cpu

        def survey_cost():
            began = time.process_time()
            survey.survey(settings, None, survey.StoredState())
            return time.process_time() - began

        def extra_cost():
            with mock.patch.object(deadline, "read_each", lambda work, items, *_: list(map(work, items))):
                plain = survey_cost()
            return survey_cost() - plain

        extra = statistics.median(extra_cost() for _ in range(40))
        imports = [cost([sys.executable, "-c", f"import {names}"], repeats=20).cpu for names in _IMPORTS]
        share = (extra + imports[1] - imports[0]) / whole
        show("deadlines, 100 homes", f"{share:.1%} of a pass's CPU", "at most 10%", share <= 0.1)


def seconds_to_alarm(*, with_a_hung_home):
    """From the start of the pass that finds a home dead to its alarm."""
    with World() as world:
        other, seams = world.home("other"), Seams(world)
        configure(world, [other, dead_home(world)])
        if with_a_hung_home:
            (other / "state").rmdir()
            other.rmdir()
            other.symlink_to(HUNG_MOUNT)
        began = time.monotonic()
        world.spawn(COMMAND, stdout=subprocess.DEVNULL)
        wait_for(seams.alarms)
        seconds = time.monotonic() - began
        if with_a_hung_home:
            other.unlink()
        return seconds


def hung_home():
    if not HUNG_MOUNT:
        return
    delay = seconds_to_alarm(with_a_hung_home=True) - seconds_to_alarm(with_a_hung_home=False)
    show("an alarm beside a hung home", f"{delay:.1f} s later", "at most 10 s", delay <= 10)


PARTS = (listings, against_first_release, status, deadlines, hung_home, month)

if __name__ == "__main__":
    for part in PARTS:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
