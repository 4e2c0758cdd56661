"""Which ends are restored, told or left alone: real tmux, a monitor, and stand-in agents."""

import json
import os
import shutil
import signal

import pytest

from fm_guardian.host import memory, proc, units
from fm_guardian.monitor.life import Trigger
from tests.restore.test_rounds import Rounds
from tests.support.monitoring import freeze_monitor, lines, start_monitor, stored, wait_line, wait_stored
from tests.support.person import attach
from tests.support.restoring import (
    configure_restore,
    crash,
    talking_agent,
    tries,
    wait_back,
    wait_recorded,
)
from tests.support.rounds import PlayedMonitor, monitor_in_this_process
from tests.support.world import is_running, wait_for

NO_POLL = '"1h"'  # so that only the kernel can have told the monitor
CLOSINGS = pytest.mark.parametrize("closing", ["kill-window", "kill-server"])


def watch(world, phone, *agents, **options):
    configure_restore(world, phone, **{"poll": NO_POLL} | options)
    monitor = start_monitor(world)
    wait_recorded(*agents)
    return monitor


def other_window(world):
    world.tmux("new-session", "-d", "-s", "fleet", "-x", 100, "sleep 600")


def close(world, closing, agent):
    world.tmux(closing, *(["-t", agent.pane] if closing == "kill-window" else []))


def server_pid(world):
    return int(world.tmux("display-message", "-p", "#{pid}"))


def details(name):
    return json.loads(stored()[name].details)


def assert_left_alone(agent):
    assert (tries(), len(agent.starts())) == ([], 1)


@pytest.mark.parametrize("stop", ["working", "finished"])
@pytest.mark.parametrize("alone", [True, False], ids=["only-pane", "beside-another"])
def test_a_killed_agent_that_takes_its_pane_with_it_is_restored(world, phone, stop, alone):
    if not alone:
        other_window(world)
    agent = talking_agent(world, "oar", "codex", stop, shell=False)
    watch(world, phone, agent)
    crash(agent)
    wait_back(agent, "oar")
    assert [(each.cause, each.turn_cut) for each in tries()] == [("killed", stop == "working")]


def test_a_server_that_ends_because_all_its_agents_crashed_is_not_closed(world, phone):
    other_window(world)
    first, *rest = agents = [talking_agent(world, name, "codex", shell=False) for name in ("a1", "a2", "a3")]
    watch(world, phone, *agents)
    world.fm("pause", "--all")
    world.tmux("kill-window", "-t", "fleet:0")
    crash(first)
    wait_stored(a1="crashed")
    for each in rest:
        os.kill(each.pid, signal.SIGKILL)
    wait_stored(a2="crashed", a3="crashed")
    wait_for(lambda: details("a1")["status"]["remains"] == "nothing", "its server's end to be judged")
    assert stored()["a1"].state == "crashed"


@pytest.mark.parametrize("shell", [True, False])
def test_an_agent_that_fails_and_tidies_up_has_crashed(world, phone, shell):
    agent = talking_agent(world, "rudder", shell=shell)
    watch(world, phone, agent)
    (agent.folder / "control").write_text("no JSON, so it exits 1")
    assert wait_stored(rudder="crashed")["rudder"].evidence == "process: it exited with status 1"
    assert not agent.pid_file.exists()


def test_an_agent_that_fails_because_its_window_was_closed_was_quit(world, phone):
    """As Gemini does."""
    other_window(world)
    world.script("claude", 'trap "sleep 0.1; exit 1" HUP; "$@" <&0 & wait')
    agent = talking_agent(world, "wake", shell=False, launch="claude {}")
    configure_restore(world, phone, poll=NO_POLL)
    start_monitor(world)
    wait_stored(wake="idle")
    close(world, "kill-window", agent)
    wait_stored(wake=None)
    assert (tries(), lines(phone)) == ([], [])


def test_an_agent_that_is_killed_together_with_its_shell_is_restored(world, phone):
    agent = talking_agent(world, "raft", "codex")
    watch(world, phone, agent)
    shell = proc.read(agent.pid).parent
    os.kill(shell, signal.SIGSTOP)
    crash(agent)
    os.kill(shell, signal.SIGKILL)
    wait_back(agent, "raft")


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_sigterm_in_a_turn_is_told_and_is_restored_only_on_request(world, phone, harness):
    cut, idle = talking_agent(world, "sheet", harness, "working"), talking_agent(world, "stay", harness)
    watch(world, phone, cut, idle)
    wait_stored(sheet="working", stay="idle")
    for each in (idle, cut):
        os.kill(each.pid, signal.SIGTERM)
    said = wait_line(phone, f"sheet ({harness}): was ended, in the middle of a turn")
    assert "Run `fm-guardian agent restore sheet`" in said
    wait_stored(sheet="quit", stay=None)
    (standing,) = world.fm_json("status", code=1)["agents"]
    assert (standing["state"], standing["needs_person"], len(lines(phone))) == ("quit", True, 1)
    assert_left_alone(cut)
    world.fm("agent", "restore", "sheet")
    wait_back(cut, "sheet")


@CLOSINGS
def test_a_closing_that_cuts_a_turn_with_nobody_typing_is_told(world, phone, closing):
    other_window(world)
    agent = talking_agent(world, "fender", stop="working")
    watch(world, phone, agent)
    close(world, closing, agent)
    said = wait_line(phone, "fender (claude): was ended, in the middle of a turn")
    assert ("Attach:" in said) == (closing == "kill-window")
    assert_left_alone(agent)


@pytest.mark.parametrize("how", ["SIGTERM", "kill-window", "kill-server"])
def test_an_end_that_cuts_a_turn_while_somebody_types_is_a_silent_quit(world, phone, how):
    """Closing the only window, or the server, also detaches the person."""
    agent = talking_agent(world, "cleat", stop="working")
    attach(world)
    watch(world, phone, agent)
    if how == "SIGTERM":
        os.kill(agent.pid, signal.SIGTERM)
    else:
        close(world, how, agent)
    wait_stored(cleat=None)
    assert (tries(), world.fm_json("report")["incidents"]) == ([], [])


@CLOSINGS
@pytest.mark.parametrize("shell", [True, False])
def test_killing_what_is_left_of_a_frozen_agent_after_a_closing_is_a_quit(world, phone, closing, shell):
    other_window(world)
    # It ignores the hang-up, as a frozen program would, and has the pid file of its child.
    world.script("claude", 'trap "" HUP; "$@" <&0 & while :; do sleep 1; done')
    agent = talking_agent(world, "ice", shell=shell, launch="claude {}")
    frozen = proc.read(agent.pid).parent
    configure_restore(world, phone, poll=NO_POLL)
    start_monitor(world)
    wait_stored(ice="idle")
    crash(agent)
    close(world, closing, agent)
    try:
        wait_for(lambda: details("ice")["window_closed"], "the closing to be stored")
    finally:
        os.kill(frozen, signal.SIGKILL)
    wait_stored(ice=None)
    assert (agent.pid_file.exists(), tries(), lines(phone)) == (True, [], [])


@pytest.mark.parametrize(
    ("closing", "shell"), [("kill-window", True), ("kill-server", True), ("kill-server", False)]
)
def test_a_closing_just_after_a_kill_is_a_quit(world, phone, closing, shell):
    other_window(world)
    agent = talking_agent(world, "plug", shell=shell)
    monitor = watch(world, phone, agent)
    freeze_monitor(monitor.pid)  # so that no restore starts first, however slow this machine is
    crash(agent)
    close(world, closing, agent)
    monitor.send_signal(signal.SIGCONT)
    wait_stored(plug=None)
    assert_left_alone(agent)


@CLOSINGS
@pytest.mark.parametrize("restart", [False, True], ids=["same-monitor", "later-monitor"])
def test_a_closing_cancels_a_restore_that_waits(world, phone, closing, restart):
    other_window(world)
    agent = talking_agent(world, "buoy")
    monitor = watch(world, phone, agent)
    world.fm("pause", "--all")
    crash(agent)
    wait_stored(buoy="crashed")
    if restart:
        monitor.kill()
        monitor.wait()
        monitor = start_monitor(world)
        wait_for(lambda: has_connected_waiter(monitor), "it to wait for the server's end")
        world.tmux("has-session")  # it accepts its clients in order
    close(world, closing, agent)
    wait_stored(buoy=None)
    assert_left_alone(agent)


def has_connected_waiter(monitor):
    clients = filter(None, map(proc.read, proc.children(monitor.pid)))
    return any("wait-for" in each.argv and each.comm == "tmux: client" for each in clients)


def test_a_crash_that_was_told_is_not_told_again_when_its_window_is_closed(world, phone):
    other_window(world)
    agent = talking_agent(world, "flare", stop="working")
    watch(world, phone, agent, agents='watch = "all"')
    crash(agent)
    wait_line(phone, "flare (claude): crashed")
    close(world, "kill-window", agent)
    wait_stored(flare="quit")
    assert [each["closed"] for each in world.fm_json("report")["incidents"]] == [None]


def test_a_restore_that_waits_outlasts_a_server_that_is_killed(world, phone):
    agent = talking_agent(world, "float")
    watch(world, phone, agent, poll=1)
    world.fm("pause", "--all")
    crash(agent)
    wait_stored(float="crashed")
    os.kill(server_pid(world), signal.SIGKILL)
    wait_for(lambda: details("float")["status"]["remains"] == "nothing", "its server's end to be judged")
    world.fm("resume", "--all")
    wait_back(agent, "float")


def test_a_restore_that_waits_outlasts_a_shutdown_though_that_ends_its_server_in_order(world, manager, phone):
    configure_restore(world, phone)
    world.fm("install")
    # The server's unit stops first, so the monitor sees it end.
    linger = f"ExecStopPost=/bin/sh -c 'until [ -e {world.root}/go-on ]; do sleep 0.1; done'"
    server = ["tmux", "-f", "/dev/null", "-L", "unit", "-D"]
    world.run("systemd-run", "--user", "-p", f"After={units.MONITOR}", "-p", linger, *server)
    wait_for(lambda: list(world.run_dir.glob("tmux-*/unit")), "the server")
    agent = talking_agent(world, "moor", server="unit")
    wait_recorded(agent)
    world.fm("pause", "--all")
    crash(agent)
    wait_stored(moor="crashed")
    manager.ctl("--no-block", "exit")
    wait_for(lambda: details("moor")["status"]["remains"] == "nothing", "its server's end to be judged")
    (world.root / "go-on").touch()
    manager.stop()
    manager.start()
    world.fm("resume", "--all")
    wait_back(agent, "moor")


def test_a_restore_that_waits_is_left_to_the_person_if_nobody_saw_its_server_end(world, phone):
    agent = talking_agent(world, "fog")
    monitor = watch(world, phone, agent, agents='watch = "all"')
    crash(agent)
    wait_stored(fog="crashed")
    monitor.terminate()
    monitor.wait()
    server = server_pid(world)
    world.tmux("kill-server")
    wait_for(lambda: not is_running(server))
    watch(world, phone)
    wait_stored(fog="unknown")
    assert_left_alone(agent)


@CLOSINGS
def test_a_restore_that_is_planned_does_not_start_after_a_closing_that_no_scan_has_seen(world, closing):
    other_window(world)
    agent, monitor, server = talking_agent(world, "late"), PlayedMonitor(world), server_pid(world)
    monitor.run()
    crash(agent)
    monitor.run()
    close(world, closing, agent)
    wait_for(lambda: closing == "kill-window" or not is_running(server))
    assert (monitor.act().trigger, monitor.phases) == (Trigger.PUT_OFF, ["restore-due"])


class MemoryCounts:
    """Files in place of the kernel's counts, since a test's cgroups may lack the memory controller."""

    def __init__(self, world, monkeypatch):
        self.root, self.vmstat, self.counts = world.root / "cgroups", world.root / "vmstat", {}
        monkeypatch.setattr(memory, "_CGROUPS", str(self.root))
        monkeypatch.setattr(memory, "_PROC", str(world.root))
        (world.root / "meminfo").symlink_to("/proc/meminfo")

    def count(self, cgroup, kills):
        """In that cgroup, its parent and the machine."""
        folder = self.root / cgroup.lstrip("/")
        folder.mkdir(parents=True, exist_ok=True)
        for path in (folder / "memory.events", folder.parent / "memory.events", self.vmstat):
            self.counts[path] = self.counts.get(path, 0) + kills
            path.with_suffix(".new").write_text(f"oom 0\noom_kill {self.counts[path]}\noom_group_kill 0\n")
            path.with_suffix(".new").replace(path)

    def remove(self, cgroup):
        shutil.rmtree(self.root / cgroup.lstrip("/"))


@pytest.mark.parametrize("end", ["killed", "scope-stopped", "scope-gone"])
def test_an_end_after_a_memory_kill_in_its_scope_is_restored(world, manager, phone, monkeypatch, end):
    counts = MemoryCounts(world, monkeypatch)
    other_window(world)
    scope = "systemd-run --user --scope --quiet --unit=pane.scope {}"  # as tmux 3.4 gives each pane
    agent = talking_agent(world, "ballast", stop="working", shell=False, launch=scope)
    cgroup = memory.cgroup_of(agent.pid)
    counts.count(cgroup, 0)
    configure_restore(world, phone, poll=NO_POLL)
    with monitor_in_this_process():
        wait_recorded(agent)
        counts.count(cgroup, 1)
        if end == "scope-gone":
            counts.remove(cgroup)
        manager.ctl(*(["kill", "--signal=KILL"] if end == "killed" else ["stop"]), "pane.scope")
        wait_back(agent, "ballast")
        wait_line(phone, "ballast (claude): was killed for lack of memory, and was restored")
    assert [(each.cause, each.turn_cut) for each in tries()] == [("memory", True)]


def test_a_window_that_is_closed_after_a_memory_kill_in_another_pane_is_a_quit(world, phone, monkeypatch):
    counts = MemoryCounts(world, monkeypatch)
    other_window(world)
    agent = talking_agent(world, "bystander")
    cgroup = memory.cgroup_of(agent.pid)  # its server's too, as before tmux 3.4
    counts.count(cgroup, 0)
    configure_restore(world, phone, poll=NO_POLL)
    with monitor_in_this_process():
        wait_recorded(agent)
        counts.count(cgroup, 1)
        close(world, "kill-window", agent)
        wait_stored(bystander=None)
    assert_left_alone(agent)


@CLOSINGS
def test_a_closing_while_a_restore_makes_its_last_checks_stops_it(world, monkeypatch, closing):
    other_window(world)
    rounds, server = Rounds(world, "last"), server_pid(world)

    def close_meanwhile(*_):
        close(world, closing, rounds.agent)
        wait_for(lambda: closing == "kill-window" or not is_running(server))
        return ""

    monkeypatch.setattr("fm_guardian.agents.holders.find_holder", close_meanwhile)
    rounds.run()
    rounds.act()
    assert_left_alone(rounds.agent)


def test_a_shell_that_exits_with_its_crashed_agent_is_no_closed_window(world, phone):
    configure_restore(world, phone)
    other_window(world)
    agent = talking_agent(world, "escort", launch="{}; echo done; exit")
    start_monitor(world)
    wait_recorded(agent)
    crash(agent)
    wait_back(agent, "escort")
