"""`away on`, `off` and `status`, and the unit."""

import os
import signal

import pytest

from fm_guardian.home.away import read_away
from fm_guardian.home.layout import Home
from fm_guardian.host import proc, unit_files, units
from fm_guardian.settings import load
from tests.support import fleet, watching
from tests.support.alarms import recorder
from tests.support.away import Stay
from tests.support.stand_in_agent import StandIn
from tests.support.world import is_running, report, wait_for


def contents(stay):
    return {path.name: path.read_bytes() for path in stay.state.iterdir()}


def test_the_unit_serves_a_stay_with_the_settings_of_away_on(world, manager):
    stay = Stay(world)
    assert "install" in stay.fm("on", code=1).stderr
    unit_files.write_all(load())
    entered = stay.fm("on", env={"FM_GUARDIAN_ESCALATE_CMD": "/bin/true"})
    assert "not given FM_GUARDIAN_ESCALATE_CMD" in entered.stderr
    assert wait_for(lambda: watching.holder(stay.home)) == stay.pid()  # there is no unit for a watcher
    unit = units.instance(units.DAEMON, str(stay.home))
    first = stay.pid()
    assert proc.unit_of(first) == unit
    assert proc.environ(first)["FM_ESCALATE_BATCH_SECS"] == "0"
    assert "/bin/true" not in manager.ctl("cat", unit).stdout
    stay.settle()
    again = stay.json("on", code=0)
    assert (again["already"], again["daemon"], again["target"]) == (True, first, stay.agent.pane)

    os.kill(first, signal.SIGKILL)
    stay.settle()
    assert stay.json("status", code=0)["daemon"] not in (first, None)
    assert "Away mode is off" in stay.fm("off").stdout
    wait_for(lambda: manager.show(unit, "ActiveState") == "inactive", "the unit to end")
    assert (stay.json("status")["state"], units.instances(units.DAEMON)) == ("off", [])
    assert "was not on" in stay.fm("off").stdout
    manager.ctl("set-environment", f"FM_HOME={stay.home}")
    manager.ctl("start", unit)  # as by a pass that looked just before the return
    wait_for(lambda: manager.show(unit, "ActiveState") == "inactive", "the unit to leave")


def test_a_daemon_that_cannot_start_leaves_everything_as_it_was(world, manager):
    stay = Stay(world)
    unit_files.write_all(load())
    template = world.user / ".config/systemd/user" / units.DAEMON
    template.write_text(template.read_text().replace("away run --from-unit", "no-such-command"))
    for name in ("escalations", "inject-wedged", "inject-capped", "composer-defer-diag"):
        (stay.state / f".subsuper-{name}").write_text(f"old {name}\n")
    report(stay.home, "api", "done: earlier")
    before = contents(stay)
    assert "did not start" in stay.fm("on", code=1).stderr
    assert (contents(stay), units.instances(units.DAEMON), manager.active("fm-guardian-daemon@*")) == (
        before,
        [],
        [],
    )


def test_a_stopped_or_hung_daemon_comes_back_with_its_buffer(world, manager):
    stay = Stay(world, "busy")
    world.task(stay.home, "api")
    fleet.configure(world, [], guardian=fleet.QUICK, alarms={"channels": [recorder(world)[0]]})
    world.fm("install", "--home", stay.home)
    stay.fm("on")
    report(stay.home, "api", "done: kept")
    wait_for(stay.buffered)
    first = stay.pid()
    manager.ctl("stop", units.instance(units.DAEMON, str(stay.home)))
    wait_for(lambda: stay.pid() != first, "the guardian to restart it")
    wait_for(lambda: manager.active("fm-guardian-daemon@*"), "it to be ready")
    second = stay.pid()
    os.kill(second, signal.SIGSTOP)
    wait_for(lambda: not is_running(second), "the watchdog")
    stay.agent.set_mode("normal")
    stay.settle()
    assert stay.heard().count("done: kept") == 1
    stay.fm("off")
    fleet.await_passes(world, 2)
    assert not manager.active("fm-guardian-daemon@*")


def test_entry_needs_a_pane_that_this_homes_agent_is_seen_in(world):
    stay = Stay(world)
    other = StandIn.in_tmux(world, window="other")
    before = contents(stay)
    for target in (other.pane, "fleet:capt", "%99", "firstmate:0"):
        assert "was not found" in stay.fm("on", "--foreground", "--target", target, code=1).stderr
    assert "zellij" in stay.fm("on", "--foreground", env={"FM_SUPERVISOR_BACKEND": "zellij"}, code=2).stderr
    assert contents(stay) == before
    world.session(stay.home)
    assert "neither this shell nor" in stay.fm("on", "--foreground", code=1).stderr
    (stay.state / ".lock").unlink()
    assert "no live agent" in stay.fm("on", "--foreground", code=1).stderr
    assert not read_away(Home(str(stay.home))).on


@pytest.mark.parametrize("words", [(), ("--target", "fleet:captain")])
def test_the_exact_pane_and_socket_are_found_from_another_pane_or_over_ssh(world, words):
    stay = Stay(world)
    socket = world.tmux("display-message", "-p", "#{socket_path}")
    (world.root / "elsewhere").mkdir()
    stay.env |= {"TMUX_TMPDIR": str(world.root / "elsewhere"), "TMUX_PANE": "%7"}
    stay.on(*words)
    assert f'"target": "{stay.agent.pane}", "socket": "{socket}"' in stay.read(".fm-guardian-away")
    world.tmux("rename-window", "-t", stay.agent.pane, "renamed")
    stay.settle()


def test_entry_says_when_no_channel_reaches_anyone(world):
    stay = Stay(world)
    world.configure("")
    stay.on().stop()
    assert "no alarm channel can reach you" in stay.daemon.stderr.read()


def test_entry_takes_over_a_dead_daemons_items_and_clears_its_cap(world):
    stay = Stay(world, "busy")
    for name, text in {
        ".afk": "quiet\n",
        ".subsuper-escalations": "\ufeffleft behind\r\n\r\n  torn",
        ".subsuper-inject-capped": "theirs",
        ".subsuper-composer-defer-diag": "an old cause",
        ".subsuper-seen-status-old": "done: told already",
        "old.status": "done: told already\n",
        "past.status": "needs-decision: long ago\nworking: on\n",
        "new.status": "failed: never told\n",
    }.items():
        (stay.state / name).write_text(text)
    assert stay.json("status", code=1)["state"] == "no-daemon"
    stay.on()
    assert (stay.read(".subsuper-inject-capped"), stay.read(".subsuper-composer-defer-diag")) == ("", "")
    assert "already" in stay.fm("on", "--foreground", code=1).stderr
    stay.agent.set_mode("normal")
    stay.delivered("(3 events): left behind | torn | new.status: failed: never told (catch-all scan) (end")
    assert stay.read(".afk") == "quiet\n"


def test_a_supervision_hosts_home_is_left_alone(world):
    stay = Stay(world)
    (stay.state / ".afk-contract").touch()
    assert "supervision host" in stay.fm("on", "--foreground", code=1).stderr
    assert stay.json("status", code=0)["owner"] == "firstmate"


def test_off_shows_the_catch_up_and_keeps_it_while_a_blocker_is_open(world):
    stay = Stay(world, FM_MAX_DEFER_SECS=1).on()
    stay.agent.draft("mine")
    world.task(stay.home, "api")
    report(stay.home, "api", "blocked [key=db]: no password")
    wait_for(stay.alarms)
    for _ in range(2):
        shown = stay.fm("off", code=1).stdout
        assert "catch-up wedge: fm away-mode inject WEDGED" in shown
        assert "content_text=mine" in shown
        assert "catch-up escalation: api.status: blocked [key=db]: no password" in shown
        assert "open blocker: api [key=db] no password" in shown
    assert (stay.daemon.wait(30), stay.open_alarms(), stay.json("status")["state"]) == (0, [], "catch-up")
    assert "catch-up" in stay.fm("on", "--foreground", code=1).stderr
    report(stay.home, "api", "resolved [key=db]: given")
    last = stay.json("off", code=0)
    assert (last["clear"], len(last["escalations"]), last["blockers"]) == (True, 1, [])
    assert not [*stay.state.glob(".subsuper-*"), *stay.state.glob(".afk*")]
    assert stay.agent.received() == b""


def test_a_catch_up_that_could_not_be_shown_is_kept(world):
    stay = Stay(world, "busy").on()
    stay.wake("check: only copy")
    wait_for(stay.buffered)
    world.run("bash", "-c", "fm-guardian away off >/dev/full", env=stay.env, code=None)
    assert "only copy" in stay.fm("off").stdout


def test_the_daemon_leaves_with_the_flag(world):
    stay = Stay(world).on()
    (stay.state / ".afk").unlink()
    assert stay.daemon.wait(30) == 0
    assert not stay.read(".fm-guardian-away")
    assert "away on" in stay.fm("run", code=1).stderr


def test_a_later_stay_of_firstmates_is_not_ours_though_our_daemon_missed_the_return(world):
    stay = Stay(world).on()
    stay.kill()
    assert read_away(Home(str(stay.home))).ours
    (stay.state / ".afk").unlink()
    (stay.state / ".afk").write_text("1\n")
    assert not read_away(Home(str(stay.home))).ours
