"""The installed guardian, left to itself on a real user manager."""

import os
import signal

from fm_guardian.host import proc, units
from tests.support.fleet import (
    QUICK,
    add_mate,
    await_passes,
    configure,
    dead_home,
    end,
    healthy_home,
    holder_pid,
    ledger,
    rows,
)
from tests.support.stand_in_agent import StandIn
from tests.support.world import is_running, queued, report, wait_for


def install(world, home, **guardian):
    tell, alarms = ledger(world, "escalate")
    configure(world, [], guardian=QUICK | guardian, alarms={"escalate_cmd": tell})
    world.fm("install", "--home", home)
    return alarms


def test_a_killed_session_gets_a_transient_watcher_that_outlives_the_pass(world, manager):
    home, session = healthy_home(world)
    alarms = install(world, home)
    manager.ctl("disable", "--now", units.instance(units.WATCHER, str(home)))
    await_passes(world, 2)
    manager.ctl("stop", units.instance(units.WATCHER, str(home)))
    end(session)
    (unit,) = wait_for(lambda: manager.active("fm-fleet-*"), "the transient watcher")
    watcher = holder_pid(home)
    for event in ("done: one", "blocked: two", "failed: three"):
        await_passes(world, 1)
        report(home, "work", event)
        wait_for(lambda event=event: any(event in row[4] for row in queued(home)), event)
        assert rows(world.fm("--list").stdout)["main"][0] == "dead"
    assert (holder_pid(home), proc.unit_of(watcher)) == (watcher, unit)
    assert (world.log().count("action=rearm\t"), len(wait_for(alarms))) == (1, 1)
    entries = [entry for entry in manager.journal() if entry.get("FM_ACTION") == "rearm"]
    assert [(entry["FM_HOME"], entry["FM_CLASS"]) for entry in entries] == [(str(home), "dead")]

    world.session(home)
    wait_for(lambda: not is_running(watcher), "the transient watcher to be stopped")


def test_the_always_on_watcher_is_kept_running_and_never_hides_a_death(world, manager):
    home, session = healthy_home(world)
    alarms, unit = install(world, home), units.instance(units.WATCHER, str(home))
    await_passes(world, 2)
    assert world.log() == ""
    manager.ctl("stop", unit)
    wait_for(lambda: manager.active(unit), "the pass to restart the watcher")
    end(session)
    assert "the session is gone" in wait_for(alarms)[0][1]
    assert manager.active("fm-fleet-*") == []


def test_an_agent_from_relaunch_cmd_outlives_the_pass_an_upgrade_and_uninstall(world, manager):
    main, _ = healthy_home(world)
    mate = add_mate(world, main, dead_home(world, "mate"))
    (mate / "state/.lock").write_text("999999\n")
    agent = f"echo \\$\\$ >state/.lock; exec {world.agent_program()} 600"
    start, calls = ledger(world, "start-mate", f'tmux new-session -d -c "$1" "{agent}"')
    alarms = install(world, main, relaunch_cmd=start)
    wait_for(lambda: rows(world.fm("--list").stdout)["mate"][0] == "healthy" and calls(), "the relaunch")
    pid = int(wait_for(lambda: (mate / "state/.lock").read_text().replace("999999\n", "")))
    assert proc.unit_of(pid).startswith("fm-relaunch-")
    assert [line for line in world.tmux("show-environment", "-g").split("\n") if line.startswith("FM_")] == []
    await_passes(world, 2)
    world.fm("install")
    world.fm("uninstall", "--purge")
    assert is_running(pid)
    assert len(calls()) == 1
    assert alarms() == [[str(mate), f"{mate}: its session had ended, and was relaunched."]]


def test_a_stopped_stranger_that_holds_the_watch_lock_is_reported_and_never_signalled(world, manager):
    home, _ = healthy_home(world)
    watcher = world.spawn("fm-guardian", "watch", "--home", home)
    assert holder_pid(home) == watcher.pid
    os.kill(watcher.pid, signal.SIGSTOP)
    alarms = install(world, home, grace="2s", wedge_after="1s")
    assert f"(pid {watcher.pid}) is alive but has not beaten" in wait_for(alarms)[0][1]
    assert proc.read(watcher.pid).state == "T"


def test_tearing_a_plain_secondmate_down_raises_no_alarm_and_retires_its_watcher(world, manager):
    main, _ = healthy_home(world)
    mate = add_mate(world, main, healthy_home(world, "mate")[0])
    alarms, unit = install(world, main), units.instance(units.WATCHER, str(mate))
    await_passes(world, 1)
    manager.ctl("stop", units.TIMER, units.PASS)  # systemd alone must not make a failure of it
    (main / "state/mate.meta").unlink()
    mate.rename(world.root / "trash")
    wait_for(lambda: manager.show(unit, "ActiveState") in ("inactive", "failed"))
    assert manager.show(unit, "ActiveState") == "inactive"
    manager.ctl("start", units.TIMER)
    wait_for(lambda: unit not in units.instances(units.WATCHER))
    assert (units.is_enabled(unit), alarms()) == (False, [])


def test_our_away_daemon_comes_back_after_a_reinstall_even_in_an_idle_home(world, manager):
    home = world.home()
    agent = StandIn.in_tmux(world, "busy", home=home)
    configure(world, [world.home("other"), home], guardian=QUICK, away={"batch": 0, "tick": 0.5})
    world.fm("install")
    world.fm("away", "on", "--home", home)
    report(home, "last", "done: the last task")
    wait_for((home / "state/.subsuper-escalations").read_text)
    manager.ctl("stop", units.TIMER, units.PASS, "fm-guardian-daemon@*")
    units.remove_instance(units.instance(units.DAEMON, str(home)))  # as an earlier release's `uninstall` did
    agent.set_mode("normal")
    world.fm("install")
    assert "the last task" in wait_for(agent.submitted)[0]
