"""Restore under a real user manager, and in homes: one repairer for each agent."""

import os
import signal

from fm_guardian.host import proc, units
from fm_guardian.settings import load
from tests.support.monitoring import lines, stored, wait_line, wait_stored
from tests.support.restoring import (
    PLAN,
    configure_restore,
    crash,
    store_text,
    talking_agent,
    tries,
    wait_back,
    wait_recorded,
)
from tests.support.stand_in_agent import StandIn
from tests.support.world import is_running, wait_for

SECRET = "sk-hush-4711"


def session_of(world, home, name):
    agent = StandIn.in_tmux(world, harness="claude", home=home, shell=True, window=name)
    agent.play("finished")
    return agent


def holds_lock(home, agent):
    return (home / "state/.lock").read_text().strip() == str(agent.pid)


def test_a_new_server_has_its_own_unit_which_holds_no_secret_and_outlives_uninstall(world, manager, phone):
    soon = {"alarms": "group_interval = 1", "guardian": "interval = 3"}
    configure_restore(world, phone, agents='watch = "all"', **soon)
    agent = talking_agent(world, "beacon", launch=f"ANTHROPIC_API_KEY={SECRET} {{}}", stop="working")
    world.fm("install", "--restore")
    assert load().restore and load().auto_continue and not load().restore_main
    wait_recorded(agent)
    os.kill(int(world.tmux("display-message", "-p", "#{pid}")), signal.SIGKILL)
    assert wait_back(agent, "beacon")["env"]["ANTHROPIC_API_KEY"] == SECRET
    wait_line(phone, "beacon (claude): crashed with its tmux server, and was restored")
    assert wait_for(agent.submitted) == ["continue"]

    (unit,) = manager.active("fm-panes-*")
    assert proc.unit_of(int(world.tmux("display-message", "-p", "#{pid}"))) == unit
    journal = str(manager.journal())
    assert "agent=beacon" in world.log() and "agent=beacon" in journal
    places = [store_text(), journal, world.log(), manager.ctl("show", "fm-*").stdout]
    places += [world.run("ps", "-eww", "-o", "args").stdout, world.tmux("show-environment", "-g")]
    assert [SECRET in text for text in places] == [False] * 6
    search = ["grep", "-rl", "-Dskip", "--exclude-dir=inaccessible"]
    search.append("--exclude=.bash_history")  # the test typed it into a shell
    assert world.run(*search, SECRET, world.user, world.run_dir, code=1).stdout == ""
    world.fm("uninstall")
    assert is_running(agent.pid) and manager.active("fm-panes-*") == [unit]


def test_agents_that_leave_in_order_at_a_shutdown_come_back_each_time(world, manager, phone):
    configure_restore(world, phone)
    world.fm("install")
    world.run("systemd-run", "--user", "tmux", "-f", "/dev/null", "-L", "unit", "-D")
    wait_for(lambda: list(world.run_dir.glob("tmux-*/unit")), "the server")
    agent, leaving = (talking_agent(world, name, server="unit") for name in ("stays", "goes"))
    wait_recorded(agent, leaving)
    leaving.quit()
    wait_stored(goes=None)
    for restart in (1, 2):  # the second would be too soon, if a reboot cost an attempt
        manager.stop()
        wait_for(lambda: not is_running(agent.pid), "the agent to go down")
        assert len(agent.starts()) == restart
        manager.start()
        wait_back(agent, "stays")
        wait_recorded(agent)
    assert [(each.cause, each.outcome) for each in tries()] == [("reboot", "restored")] * 2
    assert len(leaving.starts()) == 1


def test_a_plain_homes_agents_get_their_places_back_and_its_main_session_waits(world, manager, phone):
    main, mate = world.home(), world.home("mate", tasks=["chore"], kind="ship")
    session, second = session_of(world, main, "master"), session_of(world, mate, "fm-purser")
    worker = talking_agent(world, "fm-rig", "codex", launch="{} --yolo")
    worker.choose("read-only")
    for each in (session, second):
        each.choose("plan")
        each.play("finished")
    world.task(main, "purser", kind="secondmate", home=mate, window="fleet:fm-purser")
    world.task(main, "rig", kind="ship", window=worker.pane)
    configure_restore(world, phone, homes=[main], agents="restore = true")
    world.fm("install")
    wait_recorded(session, second, worker)
    os.kill(int(world.tmux("display-message", "-p", "#{pid}")), signal.SIGKILL)
    assert wait_back(second, "purser")["argv"][2:] == PLAN
    assert wait_back(worker, "rig")["argv"][2:] == ["-s", "read-only", "-a", "on-request"]
    assert holds_lock(mate, second) and stored()["rig"].home == str(main)
    assert (main / "state/rig.meta").read_text() == "kind=ship\nwindow=fleet:fm-rig\n"
    wait_line(phone, f"{main}: the session is gone", "Run `fm-guardian agent restore master`")
    assert len(session.starts()) == 1

    configure_restore(world, phone, homes=[main], agents="restore = true", guardian="restore_main = true")
    assert wait_back(session, "master")["argv"][2:] == PLAN
    assert holds_lock(main, session)
    wait_line(phone, "Recovered", str(main))
    assert not [line for line in lines(phone) if f"{mate}: the session is gone" in line]


def test_relaunch_cmd_wins_and_a_home_with_another_agent_keeps_its_session_down(world, manager, phone):
    main, mate = world.home(), world.home("mate", tasks=["chore"], kind="ship")
    world.task(main, "cook", kind="secondmate", home=mate)
    session, second = session_of(world, main, "pilot"), session_of(world, mate, "fm-cook")
    StandIn.in_tmux(world, harness="codex", cwd=main, window="visitor")
    world.script("relaunch", f"touch {world.root}/relaunched")
    options = 'restore_main = true\nrelaunch_cmd = "relaunch"\nconfirm = 0\ninterval = 2'
    configure_restore(world, phone, homes=[main], agents="restore = true", guardian=options)
    world.fm("install")
    wait_recorded(session, second)
    crash(second)
    crash(session)
    wait_for((world.root / "relaunched").exists, "relaunch_cmd")
    wait_line(phone, f"{main}: the session is gone", "it is not restored: visitor (pid")
    assert "relaunch" in world.fm("agent", "restore", "cook", code=1).stderr
    assert tries() == []


def test_a_checkouts_session_is_told_to_take_its_lock_and_its_workers_are_left(
    world, manager, phone, firstmate
):
    home = world.checkout(firstmate)
    world.task(home, "caulk", kind="ship", window="fleet:fm-caulk")
    session, worker = session_of(world, home, "admiral"), talking_agent(world, "fm-caulk")
    options = 'restore_main = true\nconfirm = 0\ninterval = "1h"'
    configure_restore(world, phone, homes=[home], agents="restore = true", guardian=options)
    world.fm("install")
    wait_recorded(session, worker)
    lock = (home / "state/.lock").read_text()
    crash(worker)
    crash(session)
    wait_back(session, "admiral")
    (message,) = wait_for(session.submitted, "the message")
    assert (home / "state/.lock").read_text() == lock and "continue" not in message
    manager.ctl("start", units.PASS)
    assert "action=await-start\treason=restored" in world.fm("--list").stdout
    assert not [line for line in lines(phone) if "the session is gone" in line]
    assert "firstmate restarts those" in world.fm("agent", "restore", "caulk", code=1).stderr

    configure_restore(world, phone, homes=[home], agents="restore = true", guardian=f"{options}\ngrace = 1")
    manager.ctl("start", units.PASS)
    wait_line(phone, "admiral (claude) runs there without the lock")
    assert (len(worker.starts()), len(session.submitted())) == (1, 1)
