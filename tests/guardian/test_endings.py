"""A recovery notice needs evidence of health, and no incident outlives what it is about."""

import shutil

import pytest

from fm_guardian.alarms.kinds import DISK_FULL, FILES
from tests.guardian.test_decisions import Night
from tests.support.fleet import Seams, add_mate, configure, dead_home, healthy_home
from tests.support.ntfy import Ntfy


def still_open(world):
    return [one["home"] for one in world.fm_json("report")["incidents"] if one["closed"] is None]


@pytest.mark.parametrize("torn", ["state/mate.meta", "data/secondmates.md"])
def test_a_record_or_registry_that_is_caught_half_written_changes_nothing(world, torn):
    (main, _), mate = healthy_home(world), dead_home(world, "mate")
    configure(world, [main])
    if torn.endswith(".meta"):
        add_mate(world, main, mate)
    else:
        (main / "data").mkdir()
        (main / torn).write_text(f"- mate - docs (home: {mate}; scope: x; projects: y; added 2026-01-01)\n")
    seams, whole = Seams(world, relaunch="exit 1"), (main / torn).read_text()
    for text in (whole, "kind=secondmate\n", whole):
        (main / torn).write_text(text)
        world.fm()
    assert (len(seams.relaunches()), len(seams.alarms()), still_open(world)) == (1, 1, [str(mate)])
    (main / torn).unlink()
    world.fm(), world.fm(env={"FM_GUARDIAN_GRACE": "0.001"})
    assert str(mate) not in still_open(world)


def test_a_dead_home_that_leaves_the_config_is_no_longer_guarded(world):
    (kept, _), dead = healthy_home(world), dead_home(world, "dead")
    Seams(world)
    with Ntfy() as phone:
        for homes in ([kept, dead], [kept]):
            configure(world, homes, alarms={"channels": [phone.url]})
            world.fm()
        last = phone.wait(2)[-1]
    assert last.title.endswith("dead no longer guarded")
    assert "recovered" not in (last.title + last.message + world.log()).lower()


def test_the_incident_of_a_home_named_by_hand_ends_with_that_home_or_its_death(world):
    configure(world, [healthy_home(world)[0]])
    deleted, revived, left = homes = [dead_home(world, name) for name in ("deleted", "revived", "left")]
    Seams(world)
    for home in homes:
        world.fm("--home", home)
    shutil.rmtree(deleted)
    world.session(revived)
    world.fm("pause", deleted)
    world.fm()
    assert still_open(world) == [str(left)]


def test_a_full_disk_has_not_recovered_until_there_is_room_for_a_wake():
    night = Night()
    assert "ALARM" in night.after(unwritable="the disk is full", nearly_full=True)
    assert [alarm.shared_cause for alarm in night.plan.alarms] == [
        DISK_FULL
    ]  # so that one message has all homes
    night.after(30, unwritable="")
    assert not night.plan.resolves(FILES) and not night.plan.resolves("watcher-cannot-write")
    night.after(30, nearly_full=False)
    assert night.plan.resolves(FILES)
