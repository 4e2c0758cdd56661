"""Arranging incidents and channels for the alarm tests."""

import json
import os
import time

from fm_guardian.alarms import history, incidents
from fm_guardian.alarms.incidents import Alarm, Outcome
from fm_guardian.host import clock, files, unit_files, units
from fm_guardian.settings import load
from fm_guardian.settings.loading import resolve
from fm_guardian.store.database import open_store
from tests.support.world import wait_for


def configure(world, *channels, guardian="", **alarms):
    rows = "".join(
        f"{key} = {json.dumps(value)}\n" for key, value in {"channels": channels, **alarms}.items()
    )
    world.configure(f"[guardian]\n{guardian}\n[alarms]\n{rows}")


def hours_from_now(first, last):
    """A value for `quiet_hours`. With (-2, 2) they are under way, and with (-4, -2) they are over."""
    return "-".join(time.strftime("%H:%M", time.localtime(time.time() + 3600 * at)) for at in (first, last))


def recorder(world, name="pager"):
    """A command channel, and a function that gives the summaries that it got."""
    path = world.root / f"{name}.lines"
    path.touch()
    return f"command:cat >> {path}", lambda: path.read_text().splitlines()


def dead(home="/homes/main", cause="the session is gone", kind="guardian-dead"):
    return Alarm(str(home), kind, cause, "Start it again.", 90)


def record(*alarms):
    with open_store(load()) as db:
        return [incidents.open_incident(load(), db, alarm, clock.now()) for alarm in alarms]


def close(alarm, outcome=Outcome.RECOVERED):
    with open_store(load()) as db:
        found = incidents.latest_for(db, alarm)
        return bool(found) and incidents.close(load(), db, found, outcome, clock.now())


def let_pass(seconds):
    """Age everything in the store."""
    with open_store(load()) as db:
        db.execute("UPDATE deliveries SET at = at - :s, awake = awake - :s", {"s": seconds})
        db.execute(
            "UPDATE incidents SET opened = opened - :s, began = began - :s, closed = closed - :s,"
            " opened_awake = opened_awake - :s, closed_awake = closed_awake - :s,"
            " snoozed_until = snoozed_until - :s",
            {"s": seconds},
        )


def reach():
    """This and `deliveries` read the default store, even under a broken config."""
    with open_store(resolve({}, {}), write=False) as db:
        return history.reach(db)


def deliveries():
    with open_store(resolve({}, {}), write=False) as db:
        return [one for found in history.incidents_since(db, 0) for one in history.deliveries(db, found.id)]


def write_units(manager):
    unit_files.write_all(load())
    manager.ctl("daemon-reload")


def wait_until_quiet(manager, pattern="fm-guardian-[af]*"):
    """Until neither the sender nor a failure handler runs or is about to."""

    def busy():
        running = ("list-units", "--no-legend", "--state=active,activating,deactivating", pattern)
        return manager.ctl(*running).stdout or manager.ctl("list-jobs", "--no-legend", pattern).stdout

    wait_for(lambda: not busy(), "the alarm units to finish")


def count_sender_runs(manager):
    """A function that gives how often the sender has started. systemd forgets a unit that has stopped."""
    path, folder = manager.world.root / "sender-runs", f"{units.unit_dir()}/{units.SENDER}.d"
    path.touch()
    os.makedirs(folder, exist_ok=True)
    files.write(f"{folder}/count.conf", f"[Service]\nExecStartPre=/bin/sh -c 'echo >> {path}'\n")
    manager.ctl("daemon-reload")
    return lambda: len(path.read_text())
