"""Kills, a full disk and hung programs."""

import collections
import random
import re
import sys
import time

from tests.support import watching
from tests.support.away import Stay
from tests.support.world import PROJECT, World, report, wait_for


def kill_at_random(stay, rounds, seed):
    """Writes lines and rows while the daemon is killed again and again. Returns what must arrive."""
    dice, wanted = random.Random(seed), []
    for number in range(rounds):
        for task in range(dice.randint(1, 3)):
            wanted.append(f"<line {number}.{task}>")
            report(stay.home, f"t{task}", f"failed: {wanted[-1]}")
        wanted.append(f"<row {number}>")
        stay.wake(f"check: {wanted[-1]}")
        time.sleep(dice.choice((0.01, 0.05, 0.4)) * dice.random())  # the moment of the kill
        stay.kill()
        stay.run()
    return wanted


def test_kill_9_at_random_moments_buffers_each_item_exactly_once(world):
    stay = Stay(world, "busy")
    watching.start(world, stay.home)
    wanted = kill_at_random(stay.on(), 30, seed=1)
    wait_for(lambda: len(stay.buffered()) >= len(wanted), "every item")
    stay.idle_for(1)
    assert sorted(re.findall("<.*?>", "".join(stay.buffered()))) == sorted(wanted)


def test_kill_9_at_random_moments_of_delivery_loses_no_item(world):
    stay = Stay(world, FM_MAX_DEFER_SECS=2)
    watching.start(world, stay.home)
    wanted = kill_at_random(stay.on(), 30, seed=2)
    stay.settle()
    wait_for(lambda: all(item in stay.heard() for item in wanted), "every item")
    typed = collections.Counter(re.findall("<[a-z]+ [0-9.]+>", "".join(stay.agent.pastes())))
    assert max(typed.values()) <= 2


def test_a_kill_between_the_paste_and_enter_is_finished_not_retyped(world):
    stay = Stay(world, FM_INJECT_CONFIRM_SLEEP=600).on()
    stay.wake("check: one")
    wait_for(stay.agent.pastes, "the paste")
    assert '"tries": 1' in stay.read(".subsuper-inject-failed")
    stay.kill()
    stay.env["FM_INJECT_CONFIRM_SLEEP"] = "0.1"
    stay.run()
    stay.delivered("check: one")
    assert len(stay.agent.pastes()) == len(stay.agent.submitted()) == 1


def test_term_ends_it_while_tmux_hangs(world):
    stay = Stay(world).on()
    world.script("tmux", f"touch {world.root}/hung; exec {world.agent_program('slow')} 20")
    stay.wake("check: one")
    wait_for((world.root / "hung").exists)
    stay.stop()
    (world.bin / "tmux").unlink()
    assert "unreadable" not in stay.read(".supervise-daemon.log")  # it did not sit the call's timeout out
    stay.run()
    stay.delivered("check: one")


def test_an_unreadable_queue_alarms_and_holds_no_status_line_back(world, firstmate):
    stay = Stay(world, home=world.checkout(firstmate)).on()
    wait_for(lambda: world.run("mkdir", stay.state / ".wake-queue", code=None).returncode == 0 or drop(stay))
    report(stay.home, "api", "done: all the same")
    stay.delivered("all the same")
    wait_for(lambda: any("not a regular file" in alarm for alarm in stay.alarms()), "the alarm")


def drop(stay):
    (stay.state / ".wake-queue").unlink(missing_ok=True)


def test_a_plain_homes_unreadable_queue_alarms_and_loses_no_status_line(world):
    stay = Stay(world).on()
    (stay.state / ".wake-queue").mkdir()
    report(stay.home, "api", "done: all the same")
    assert "not a regular file" in wait_for(stay.alarms)[0]
    (stay.state / ".wake-queue").rmdir()
    stay.delivered("all the same")


def test_damaged_records_cost_no_item(world):
    stay = Stay(world, "busy").on()
    stay.wake("check: kept")
    stay.streak("busy")
    stay.stop()
    for name in (".fm-guardian-away-memory", ".fm-guardian-away-cause", ".subsuper-inject-failed"):
        (stay.state / name).write_bytes(b"\xff[{")
    (stay.state / ".subsuper-escalations.since").write_text("99999999999\n")
    stay.agent.set_mode("normal")
    stay.run()
    stay.delivered("check: kept")


def full_disk():
    """Runs in a mount namespace of its own."""
    with World() as world:
        home = world.home()
        world.run("mount", "-t", "tmpfs", "-o", "size=512k", "tmpfs", home / "state")
        stay = Stay(world, "busy", home=home).on()
        report(home, "t", "blocked: before")
        stay.streak("busy")
        stay.idle_for(0.3)
        world.run("kill", "-STOP", stay.daemon.pid)  # it frees blocks as it works
        stay.wake("check: queued")
        world.run("dd", "if=/dev/zero", f"of={home}/state/ballast", "bs=4k", code=1)
        report(home, "t", "done: during")  # fits in the log's last block
        stay.agent.set_mode("normal")
        world.run("kill", "-CONT", stay.daemon.pid)
        assert "No space left" in wait_for(stay.alarms, "the alarm")[0]
        assert "check: queued" in stay.read(".wake-queue")
        assert stay.agent.received() == b""  # an attempt that cannot be counted is not made

        (home / "state/ballast").unlink()
        stay.settle()
        assert [stay.heard().count(word) for word in ("before", "queued", "during")] == [1, 1, 1]
        wait_for(lambda: not stay.open_alarms(), "the all-clear")

        stay.agent.set_mode("busy")
        stay.wake("check: for the return")
        stay.streak("busy")
        world.run("dd", "if=/dev/zero", f"of={home}/state/ballast", "bs=4k", code=1)
        assert "for the return" in stay.fm("off").stdout
        world.run("dd", "if=/dev/zero", f"of={home}/state/more", "bs=4k", code=1)
        assert "No space left" in stay.fm("on", "--foreground", code=1).stderr
        assert not (home / "state/.afk").exists()
        world.run("umount", "-l", home / "state")


def test_a_full_disk_loses_nothing(world):
    code = "from tests.away.test_crashes import full_disk; full_disk()"
    world.run("unshare", "-Urm", sys.executable, "-c", code, cwd=PROJECT, timeout=200)
