"""No crash and no full disk loses an event."""

import os
import random
import sys
import time

import pytest

from fm_guardian.home import queue
from fm_guardian.home.layout import Home
from tests.support import alarms
from tests.support.watching import QUICK, Probe, beats, holder, launch, payloads, settle, start, wait_row
from tests.support.world import PROJECT, report, wait_for

ROUNDS = int(os.environ.get("FM_TEST_KILL_ROUNDS", "25"))

# The real watcher, killed at the instant it would put a marker in place.
DIES_AT_THE_MARKER = """
import os, signal, sys
from fm_guardian.__main__ import main
marker = sys.argv.pop(1)
def die(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(marker):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(die)
main()
"""


@pytest.mark.timeout(120 + 3 * ROUNDS)
def test_kill_9_at_random_moments_loses_no_event(world):
    home, dice = world.home(tasks="abc"), random.Random(3)
    probes = {name: Probe(world, home, name) for name in ("one", "two")}
    written, heard, states, repeats = set(), set(), dict.fromkeys(probes), 0

    def listen():
        """As an agent would: read, then acknowledge."""
        nonlocal repeats
        wakes = queue.read_mended(Home(str(home)))
        for wake in wakes:
            event = wake.payload.rpartition(": ")[2]
            repeats += event in heard
            heard.add(event)
        if wakes:
            queue.ack(Home(str(home)), wakes[-1].seq)

    def stir():
        event = f"event-{len(written)}"
        name = dice.choice([*probes, "a", "b", "c", "c"])
        if name not in probes:
            report(home, name, f"{dice.choice(['done', 'blocked'])}: {event}\nworking: on")
            written.add(event)
        elif states[name] is None or (home / f"state/.seen-check-{name}").read_text().strip() == states[name]:
            # A state moves on as soon as its marker claims it, so a marker without its row is a loss.
            probes[name].set(event)
            states[name] = event
            written.add(event)

    for name in probes:
        (home / f"state/.seen-check-{name}").touch()
    for _ in range(ROUNDS):
        watcher = launch(world, home, FM_CHECK_INTERVAL="0.01")
        if dice.random() < 0.9:  # the others die while starting
            wait_for(lambda watcher=watcher: holder(home) == watcher.pid)
        until = time.monotonic() + dice.uniform(0, 0.2)
        while time.monotonic() < until:
            stir()
            time.sleep(dice.uniform(0, 0.004))
        assert watcher.poll() is None, watcher.stderr.read()
        watcher.kill()
        watcher.communicate()
        if dice.random() < 0.3:
            listen()

    start(world, home)
    for probe in probes.values():
        probe.wait_runs()
    settle(home)
    listen()
    assert written - heard == set()
    print(f"{ROUNDS} kills, {len(written)} events, 0 lost, {repeats} repeated")


@pytest.mark.parametrize("source", ["status", "turn", "check", "sidecar", "pane"])
def test_a_crash_between_enqueue_and_suppress_gives_the_wake_again(world, source):
    home, marker, env = world.home(), "t.json", {"FM_SIGNAL_GRACE": "0", "FM_CHECK_INTERVAL": "0.1"}
    if source == "status":
        report(home, "t", "done: x")
    elif source == "turn":
        (home / "state/t.turn-ended").touch()
    elif source == "check":
        marker = ".seen-check-ci"
        Probe(world, home, text="MERGED")
    elif source == "sidecar":
        marker = ".escalated-.babysit-x.seen"
        (home / "state/.babysit-x.seen").write_text("MERGED")
    else:
        world.task(home, "t", window="work:gone")
        opener = start(world, home, FM_POLL="1h")  # it sees the episode begin, and never looks again
        wait_for((home / "state/.fm-guardian-watcher/t.json").exists)
        opener.kill()
        opener.wait()
        env["FM_STALE_ESCALATE_SECS"] = "0"
    world.run(
        sys.executable, "-c", DIES_AT_THE_MARKER, marker, "watch", "--home", home, env=QUICK | env, code=-9
    )
    assert len(payloads(home)) == 1
    start(world, home, **env)
    wait_row(home, "", 2)
    beats(home, 4)
    first, second = (payload.translate(dict.fromkeys(b"0123456789")) for payload in payloads(home))
    assert first == second


def test_a_marker_that_cannot_be_written_repeats_no_wake(world):
    home = world.home()
    (home / "state/.fm-guardian-watcher").mkdir(mode=0o500)
    start(world, home)
    report(home, "t", "done: x")
    wait_for(lambda: "cannot record" in world.log())
    settle(home)
    (home / "state/.fm-guardian-watcher").chmod(0o700)
    wait_for((home / "state/.fm-guardian-watcher/t.json").exists)
    assert payloads(home) == ["signal: t.status: done: x"]


def test_its_alarm_ends_although_the_store_was_unwritable_when_the_trouble_did(world):
    home, store = world.home(), world.user / ".local/state/fm-guardian"
    pager, got = alarms.recorder(world)
    alarms.configure(world, pager)
    alarms.record(alarms.dead(home, kind="watcher-cannot-write"))
    world.fm("alarm", "send")
    store.chmod(0o500)
    start(world, home, FM_WEDGE_ALARM_EXEC="")
    beats(home, 10)
    store.chmod(0o700)
    wait_for(lambda: len(got()) == 2, "the recovery notice")
    assert got()[1].startswith("Recovered")


def test_a_held_queue_lock_stops_neither_the_beacon_nor_later_delivery(world):
    home, other = world.home(), world.spawn("sleep", "600")
    (home / "state/.wake-queue.lock").mkdir()
    (home / "state/.wake-queue.lock/pid").write_text(f"{other.pid}\n")
    report(home, "t", "done: x")
    start(world, home, FM_GUARD_GRACE="1")
    wait_for(lambda: f"still locked by pid {other.pid}" in world.log())
    beats(home, 2)
    other.kill()
    assert wait_row(home, "done: x") == ["signal: t.status: done: x"]


def full_disk():
    """Runs in a mount namespace of its own."""
    from tests.support.world import World

    with World() as world:
        home, alarms = world.home(), world.root / "alarms"
        world.run("mount", "-t", "tmpfs", "-o", "size=512k", "tmpfs", home / "state")
        pager = world.script("pager", f'echo "$@" >> {alarms}')
        probe = Probe(world, home, body='cat "$0" 2>/dev/null && rm "$0"; true')  # it says each thing once
        report(home, "t", "blocked: before")
        watcher = start(world, home, FM_WEDGE_ALARM_EXEC=pager)
        wait_for((home / "state/.fm-guardian-watcher/t.json").exists)
        probe.wait_runs()
        record = (home / "state/.fm-guardian-watcher/t.json").read_text()

        # The watcher frees blocks as it works, so it is held still while the disk fills.
        world.run("kill", "-STOP", watcher.pid)
        world.run("dd", "if=/dev/zero", f"of={home}/state/ballast", "bs=4k", code=1)
        world.run("kill", "-CONT", watcher.pid)
        report(home, "t", "done: during")  # fits in the log's last block
        probe.set("MERGED")
        wait_for(lambda: "No space left" in alarms.read_text(), "the alarm")
        wait_for(lambda: not probe.state.exists(), "the check to speak")
        beats(home, 3)
        assert (home / "state/.fm-guardian-watcher/t.json").read_text() == record
        assert not (home / "state/.seen-check-ci").exists() and len(payloads(home)) == 1

        (home / "state/ballast").unlink()
        wait_row(home, "", 3)
        wait_for(lambda: len(alarms.read_text().splitlines()) > 1, "the all-clear")
        settle(home)
        assert sorted(row.rpartition(": ")[2] for row in payloads(home)) == ["MERGED", "before", "during"]
        assert watcher.poll() is None
        world.run("umount", "-l", home / "state")


def test_a_full_disk_moves_no_marker_alarms_and_is_caught_up(world):
    code = "from tests.watcher.test_crashes import full_disk; full_disk()"
    world.run("unshare", "-Urm", sys.executable, "-c", code, cwd=PROJECT, timeout=200)
