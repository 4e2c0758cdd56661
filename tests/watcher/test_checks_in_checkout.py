"""`check add` against firstmate's watcher and drain."""

import re
import subprocess

import pytest

from tests.support.watching import Probe
from tests.support.world import queued

QUICK = {"FM_POLL": "1", "FM_CHECK_INTERVAL": "1"}


@pytest.fixture
def home(firstmate, world):
    return world.checkout(firstmate)


def arm(world, home):
    script = home / "bin/fm-watch.sh"
    return world.spawn(script, env=QUICK | {"FM_HOME": str(home)}, stdout=subprocess.PIPE, text=True)


def handle(world, home):
    """Drain and acknowledge, as a session does. Returns the payloads it was shown."""
    drain = home / "bin/fm-wake-drain.sh"
    done = world.run(drain)
    world.run(drain, *re.findall(r"--ack-through \d+ --recovery-generation \S+", done.stderr)[-1].split())
    return [row.split("\t")[4] for row in done.stdout.splitlines() if row.count("\t") == 4]


def test_a_check_wakes_firstmates_watcher_once_for_each_change(world, home):
    probe, path = Probe(world, home, text="OPEN"), home / "state/ci.check.sh"
    watcher = arm(world, home)
    for now, following in (("OPEN", "MERGED"), ("MERGED", "MERGED")):
        assert watcher.communicate(timeout=120)[0].strip() == f"check: {path}: {now}"
        assert handle(world, home) == [f"check: {path}: {now}"]
        watcher = arm(world, home)
        probe.wait_runs(3)
        assert watcher.poll() is None and queued(home) == []
        probe.set(following)


def test_the_drain_shows_every_change_whose_output_was_thrown_away(world, home):
    probe, path = Probe(world, home), home / "state/ci.check.sh"
    for text in ("OPEN", "MERGED"):
        probe.set(text)
        world.run("bash", path)
    (home / "state/.babysit-other.seen").write_text("CLOSED\n")
    assert world.run("bash", path).stdout == ""  # firstmate would queue it over the first change
    assert arm(world, home).communicate(timeout=120)[0].strip() == "check: rearm-resurface"
    first, second, third = handle(world, home)
    assert (first, second) == (f"check: {path}: OPEN", f"check: {path}: MERGED") and "CLOSED" in third


def test_firstmates_own_checks_are_left_alone(world, home):
    (home / "state/task.check.sh").write_text("theirs")
    world.fm("check", "add", "task", "--home", home, "--", "true", code=1)
    assert "firstmate" in world.fm("check", "remove", "task", "--home", home, code=1).stderr
    assert (home / "state/task.check.sh").read_text() == "theirs"
