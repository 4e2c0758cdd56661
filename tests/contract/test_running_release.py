"""Each release is installed by its own install.sh, and upgraded by today's while it runs. Opt-in."""

import os
import sys

import pytest

from fm_guardian.host import units
from tests.contract.crew import Crew
from tests.contract.fleet import Fleet
from tests.contract.snapshot import RELEASES
from tests.contract.test_upgrade import Before, assert_nothing_is_lost_or_repeated
from tests.support.clone import offline_clone
from tests.support.fleet import beat, holder_pid
from tests.support.restoring import crash
from tests.support.world import PROJECT, is_running, queued, report, wait_for

TREES = os.environ.get("FM_TEST_RELEASED")  # read now, since a world replaces the environment
KEEPER_LOCK = ".fm-guardian-keeper.lock"
pytestmark = [pytest.mark.timeout(900), pytest.mark.skipif(not TREES, reason="FM_TEST_RELEASED is not set")]


@pytest.fixture
def clone(world, manager):
    made = offline_clone(world)
    os.environ["PIP_FIND_LINKS"] += f" {TREES}/wheels"
    return made


def running(kind, world, release):
    """A fleet or a crew in the middle of its night, with a keeper in the dead checkout `kept`."""
    user = kind(world, sys.prefix)
    world.run(f"{TREES}/{release}/install.sh", "--home", world.home("first"), timeout=400)
    user.python = world.user / ".local/share/fm-guardian/venv/bin/python"
    user.fm("uninstall", "--purge")  # the program stays, and the night installs its own config and units
    user.live_through_a_night()
    kept = world.checkout(PROJECT / "tests/support/firstmate/baseline", "kept")
    world.task(kept, "work", kind="ship")
    beat(kept, 3600)
    with open(world.config.parent / "environment", "a") as file:
        file.write("FM_POLL=1\nFM_SIGNAL_GRACE=1\n")
    config = world.config.read_text()
    config = config if "homes = [" in config else f"homes = []\n{config}"
    (edited := world.root / "edited").write_text(config.replace("homes = [", f'homes = ["{kept}", ', 1))
    edited.replace(world.config)
    holder_pid(kept, KEEPER_LOCK)
    wait_for(lambda: any("kept" in page for page in user.lines("pages")), "the alarm for the dead checkout")
    report(kept, "work", "done: before the upgrade")
    wait_for(lambda: queued(kept), "the keeper's wake")
    return user


def services(manager):
    patterns = (units.MONITOR, units.pattern(units.WATCHER), units.pattern(units.DAEMON), units.FLEET_UNITS)
    return {unit: int(manager.show(unit, "MainPID")) for each in patterns for unit in manager.active(each)}


def upgrade(user, clone):
    """Every service ends up on the new code, and the keeper keeps what it had queued."""
    world, kept = user.world, user.home("kept")
    old, config, wakes = services(world.manager), world.config.read_text(), queued(kept)
    assert old[units.fleet_unit(str(kept))] == holder_pid(kept, KEEPER_LOCK)
    began = len(world.manager.journal())
    said = world.run(clone / "install.sh", timeout=400).stdout
    logged = [str(each["MESSAGE"]) for each in world.manager.journal()]
    assert not [line for line in logged[began:] if "Failed" in line], "\n".join(logged[began:])
    assert "journalctl" not in said, said  # each warning about a unit points there
    assert services(world.manager).keys() == {*old, units.MONITOR} and not any(map(is_running, old.values()))
    checks = user.json("doctor")["checks"]
    assert [each["detail"] for each in checks if each["check"] == "units"] == ["current and enabled"], (
        "\n".join(logged)
    )
    assert world.config.read_text() == config
    report(kept, "work", "done: after the upgrade")
    wait_for(lambda: len(queued(kept)) > len(wakes), "the new keeper's wake")
    assert queued(kept)[: len(wakes)] == wakes


@pytest.mark.parametrize("release", RELEASES)
def test_a_running_fleet_loses_nothing(world, clone, release):
    fleet = running(Fleet, world, release)
    before = Before(fleet)
    upgrade(fleet, clone)
    assert_nothing_is_lost_or_repeated(fleet, before)


def what_must_last(crew):
    fields = ("pid", "state", "conversation")
    return {
        "agents": {name: [each[key] for key in fields] for name, each in crew.agent_list().items()},
        "starts": {name: len(agent.starts()) for name, agent in crew.agents.items()},
        "typed": {name: agent.received() for name, agent in crew.agents.items()},
        "incidents": [crew.open_incident(name) for name in ("asking", "limited", "lost", "failing")],
        "snoozes": [row["snoozed_until"] for row in crew.rows("incidents")],
        "pauses": crew.rows("pauses"),
        "tries": [(each["name"], each["outcome"]) for each in crew.bodies("restores")],
        "pages": crew.lines("pages"),
    }


def await_reopening(crew, name):
    agent = crew.agents[name]
    assert agent.conversation in wait_for(lambda: agent.starts()[1:], f"{name} to be reopened")[0]["argv"]


def test_a_running_monitor_and_its_agents_lose_nothing(world, manager, clone):
    crew = running(Crew, world, "d968c0c")
    before = what_must_last(crew)
    upgrade(crew, clone)
    crew.await_pass()
    assert what_must_last(crew) == before

    crash(crew.agents["api"])
    await_reopening(crew, "api")
    crew.home("lost").mkdir()
    await_reopening(crew, "lost")
    assert len(crew.agents["resting"].starts()) == 1
    crew.fm("resume", "resting")
    await_reopening(crew, "resting")
    assert manager.ctl("list-units", "--failed", "--no-legend", "fm-*").stdout == ""
