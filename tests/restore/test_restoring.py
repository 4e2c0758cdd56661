"""Agents that come back: real tmux, a foreground monitor, and stand-in agents."""

import os
import random
import shlex
import shutil
import signal
import time

import pytest

from tests.support.monitoring import (
    lines,
    named_agent,
    phase_of,
    start_monitor,
    stored,
    wait_continued_or_told,
    wait_line,
    wait_stored,
)
from tests.support.restoring import (
    MANUAL,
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

AWKWARD = ["two words", 'it\'s "quoted"', "line\nbreak", "$HOME `id`", "#{pane_id} # %h", "ends;", "", "é"]


def test_one_of_two_agents_in_a_folder_comes_back_in_its_own_conversation(world, phone):
    configure_restore(world, phone)
    options = {"harness": "claude", "cwd": world.root, "shell": True}
    launch = "{} 'the first prompt' --disallowedTools Bash Edit --model opus"
    cut = StandIn.in_tmux(world, window="keel", launch=launch, **options)
    other = StandIn.in_tmux(world, window="mast", **options)
    cut.play("working")
    other.play("finished")  # so "the latest" in the folder is the other's
    start_monitor(world)
    wait_recorded(cut, other)
    crash(cut)
    start = wait_back(cut, "keel")
    assert start["argv"] == [
        "--resume",
        cut.conversation,
        "--disallowedTools",
        "Bash",
        "Edit",
        "--model",
        "opus",
        *MANUAL,
    ]
    wait_for(cut.submitted, "the continuation")
    wait_line(phone, "keel (claude): crashed, and was restored in its conversation after")
    assert (cut.submitted(), other.submitted(), other.received()) == (["continue"], [], b"")
    assert "the first prompt" not in store_text()
    (restore,) = world.fm_json("report")["restores"]
    assert (restore["agent"], restore["outcome"], restore["down_seconds"] > 0) == ("keel", "restored", True)
    assert "brought back after" in world.fm("report").stdout
    assert len(lines(phone)) == 1

    cut.quit()
    wait_stored(keel=None)
    assert world.tmux("display-message", "-p", "-t", cut.pane, "#{pane_current_command}") == "bash"
    assert len(cut.starts()) == 2


def test_the_title_of_a_cut_turn_is_not_taken_for_that_of_an_agent_that_is_slow_to_start(world, phone):
    configure_restore(world, phone)
    agent = talking_agent(world, "sloth", "codex", stop="working", shell=False)
    pane = agent.pane
    world.tmux("set-option", "-p", "-t", pane, "remain-on-exit", "on")
    (agent.folder / "slow").touch()
    start_monitor(world)
    wait_recorded(agent)
    crash(agent)
    wait_back(agent, "sloth")
    assert agent.pane == pane
    assert wait_for(agent.submitted, "the continuation", 30) == ["continue"]


def test_idle_agents_come_back_with_no_prompt_and_a_quit_one_stays_quit(world, phone):
    configure_restore(world, phone)
    idle, fresh = talking_agent(world, "bilge", "codex"), named_agent(world, "galley")
    leaving = talking_agent(world, "hatch")
    start_monitor(world)
    wait_recorded(idle, fresh, leaving)
    leaving.quit()
    crash(fresh)
    assert wait_back(fresh, "galley")["argv"] == ["--session-id", fresh.conversation, *MANUAL]
    crash(idle)
    assert wait_back(idle, "bilge")["argv"] == ["resume", idle.conversation, "-a", "on-request"]
    (history,) = (each for each in world.fm_json("report")["agent_history"] if each["name"] == "bilge")
    assert sorted(history["timeline"], key=lambda each: each["start"])[-1]["state"] == "idle"
    assert (idle.received(), fresh.received(), len(leaving.starts())) == (b"", b"", 1)


def test_a_bare_shell_is_replaced_by_its_agent(world, phone):
    configure_restore(world, phone, agents='watch = "all"')
    agent = talking_agent(world, "prow", shell=False, launch="bash --norc -c '{}; exec bash --norc -i'")
    pane = agent.pane
    start_monitor(world)
    wait_recorded(agent)
    crash(agent)
    wait_stored(prow="crashed")
    world.fm("agent", "restore", "prow")
    wait_back(agent, "prow")
    assert world.tmux("list-panes", "-a", "-F", "#{pane_id}") == agent.pane == pane


def test_a_server_that_ended_with_its_only_agent_is_started_again(world, phone):
    configure_restore(world, phone)
    agent = talking_agent(world, "skiff", shell=False, server="alone")
    monitor = start_monitor(world)
    wait_recorded(agent)
    crash(agent)
    wait_back(agent, "skiff")
    monitor.kill()
    monitor.wait()
    agent.play("finished")
    assert world.tmux("-L", "alone", "list-windows", "-F", "#S:#W") == "fleet:skiff"


def test_a_dead_pane_is_used_again_and_one_that_was_typed_in_is_not(world, phone):
    configure_restore(world, phone)
    used, dead = talking_agent(world, "cleat"), talking_agent(world, "davit", shell=False)
    world.tmux("set-option", "-w", "-t", dead.pane, "remain-on-exit", "on")
    start_monitor(world)
    wait_recorded(used, dead)
    dead_pane, used_pane = dead.pane, used.pane
    crash(dead)
    wait_back(dead, "davit")
    assert dead.pane == dead_pane

    world.fm("pause", "cleat")
    crash(used)
    ended_at = wait_stored(cleat="crashed")["cleat"].since
    wait_for(lambda: time.time() > ended_at + 2)
    world.tmux("send-keys", "-t", used_pane, "git commit")
    world.fm("resume", "cleat")
    wait_back(used, "cleat")
    assert used.pane != used_pane
    assert "git commit" in world.tmux("capture-pane", "-p", "-t", used_pane)


def test_after_a_killed_server_awkward_words_arrive_whole_and_a_strangers_pane_is_spared(world, phone):
    configure_restore(world, phone)
    folder = world.root / "a b #{x} $y;"
    folder.mkdir()
    variables = {f"ODD_{number}": value for number, value in enumerate(AWKWARD)}
    script = world.script("start", "")
    agent = StandIn(world, harness="claude")
    words = [*(f"{name}={value}" for name, value in variables.items()), agent.program, "--tools", *AWKWARD]
    script.write_text(
        f"#!/bin/bash\numask 027; cd {shlex.quote(str(folder))}; exec env {shlex.join(map(str, words))}"
    )
    world.tmux("-u", "new-session", "-d", "-s", "odd ##1 $x", "-n", "spar", script)
    agent.wait_ready()
    agent.play("finished")
    names = world.tmux("list-windows", "-a", "-F", "#{session_name}:#{window_name}")
    start_monitor(world)
    wait_recorded(agent)
    world.fm("pause", "--all")
    os.kill(int(world.tmux("display-message", "-p", "#{pid}")), signal.SIGKILL)
    wait_stored(spar="crashed")
    stranger = int(
        world.tmux("new-session", "-dP", "-F", "#{pane_pid}", "-s", "new", "-n", "mine", "bash --norc")
    )
    world.fm("resume", "--all")
    start = wait_back(agent, "spar")
    assert start["argv"] == ["--resume", agent.conversation, "--tools", *AWKWARD, *MANUAL]
    assert (start["cwd"], start["umask"]) == (str(folder), 0o27)
    assert {name: start["env"].get(name) for name in variables} == variables
    assert start["env"]["TMUX_PANE"] == agent.pane != "%0"
    assert is_running(stranger)
    assert names in world.tmux("list-windows", "-a", "-F", "#{session_name}:#{window_name}").splitlines()


def test_with_restore_off_the_alarm_gives_the_command_and_that_has_the_secrets(world, phone):
    configure_restore(world, phone, agents='watch = "all"')
    agent = talking_agent(
        world, "tiller", "codex", launch="OPENAI_API_KEY=sk-tiller {} -c token=sk-flag -m big"
    )
    start_monitor(world)
    wait_recorded(agent)
    assert "still runs" in world.fm("agent", "restore", "tiller", code=1).stderr
    crash(agent)
    wait_line(phone, "tiller (codex): crashed", "Run `fm-guardian agent restore tiller`")
    world.fm("agent", "restore", code=2)
    assert "no agent called" in world.fm("agent", "restore", "nobody", code=1).stderr
    shown = world.fm("agent", "restore", "--all", "--dry-run").stdout
    assert shown.endswith(f"{agent.program} resume {agent.conversation} -c '***' -a on-request\n")
    assert len(agent.starts()) == 1
    assert "Restored tiller. Attach:" in world.fm("agent", "restore", "tiller").stdout
    start = wait_back(agent, "tiller")
    assert (start["env"]["OPENAI_API_KEY"], start["argv"][2:4]) == ("sk-tiller", ["-c", "token=sk-flag"])
    wait_line(phone, "Recovered", "tiller")
    assert "sk-" not in store_text() + world.log() + "".join(lines(phone))


def test_with_no_monitor_list_shows_the_plan_and_lost_values_come_from_the_login_shell(world, phone):
    configure_restore(world, phone, agents='watch = "all"')
    found = talking_agent(world, "winch", launch="ANTHROPIC_API_KEY='from login' {} --verbose")
    lost = talking_agent(world, "yard", launch="ANTHROPIC_BASE_URL=http://127.0.0.1:9 {}")
    (world.user / ".bash_profile").write_text("echo Welcome; export ANTHROPIC_API_KEY='from login'\n")
    monitor = start_monitor(world)
    wait_recorded(found, lost)
    crash(found)
    crash(lost)
    wait_stored(winch="crashed", yard="crashed")
    monitor.terminate()
    monitor.wait()
    assert "DRY-RUN" not in world.fm("--list").stdout
    configure_restore(world, phone)
    assert (
        f"claude --resume {found.conversation} --verbose {shlex.join(MANUAL)}\n" in world.fm("--list").stdout
    )
    done = world.fm("agent", "restore", "--all", code=1)
    assert "yard: it had ANTHROPIC_BASE_URL, which your login shell does not set" in done.stderr
    assert f"To resume it by hand: `cd {world.root}/yard && " in done.stderr
    assert "Restored winch" in done.stdout
    assert found.starts()[-1]["env"]["ANTHROPIC_API_KEY"] == "from login"
    assert (len(lost.starts()), stored()["yard"].conversation) == (1, lost.conversation)


def test_an_agent_comes_back_under_its_wrapper_or_not_at_all(world, phone):
    configure_restore(world, phone)
    world.script("guard", '"$@"; echo over')
    wrapped = talking_agent(world, "boom", launch="guard {} --verbose")
    hidden = talking_agent(world, "gaff", launch="setpriv --no-new-privs {}")
    inside = talking_agent(world, "luff", launch='script -qc "{} --verbose" /dev/null')
    start_monitor(world)
    wait_recorded(wrapped, hidden, inside)
    for each in (wrapped, hidden, inside):
        crash(each)
    assert wait_back(wrapped, "boom")["argv"] == ["--resume", wrapped.conversation, "--verbose", *MANUAL]
    assert "guard" in world.run("sh", "-c", f"ps -o args= $(ps -o ppid= {wrapped.pid})").stdout
    wait_line(phone, "gaff", "it ran in a sandbox", f"claude --resume {hidden.conversation}`")
    wait_line(phone, "luff", "it ran under script")
    assert len(hidden.starts()) == len(inside.starts()) == 1


def test_an_agent_comes_back_in_its_sandbox(world, phone):
    sandbox = "bwrap --dev-bind / / --unshare-net --setenv TOKEN s3cret {} --verbose"
    configure_restore(world, phone)
    agent = talking_agent(world, "brig", launch=sandbox)
    start_monitor(world)
    wait_recorded(agent)
    crash(agent)
    start = wait_back(agent, "brig")
    assert start["argv"] == ["--resume", agent.conversation, "--verbose", *MANUAL]
    assert start["env"]["TOKEN"] == "s3cret"
    assert os.readlink(f"/proc/{agent.pid}/ns/net") != os.readlink("/proc/self/ns/net")
    assert "s3cret" not in store_text() + world.log()


@pytest.mark.parametrize("seed", [1, 2])
def test_killing_the_monitor_at_any_moment_never_starts_two(world, phone, seed):
    configure_restore(world, phone)
    name, moments = f"plank-{seed}", random.Random(seed)
    agent = talking_agent(world, name, stop="working")
    monitor = start_monitor(world)
    wait_recorded(agent)
    crash(agent)
    phases = ["pending", "started", "restored"]
    for at, phase in enumerate(phases):
        wait_for(lambda at=at: any(each.outcome in phases[at:] for each in tries()), phase)
        time.sleep(moments.uniform(0, 0.1))
        monitor.kill()
        monitor.wait()
        monitor = start_monitor(world)
    wait_back(agent, name)
    wait_continued_or_told(phone, agent, name)
    wait_stored(**{name: "idle"})
    assert len(agent.starts()) == 2
    assert agent.pastes() == agent.submitted() in ([], ["continue"])


def test_a_monitor_killed_just_before_its_paste_leaves_the_restored_agent_to_the_person(world, phone):
    configure_restore(world, phone)
    agent = talking_agent(world, "gangway", stop="working")
    killed = world.root / "killed"
    world.script(
        "tmux",
        f"[[ $* == *paste-buffer* && ! -e {killed} ]] && touch {killed} && kill -9 $PPID && exit\n"
        f'exec {shutil.which("tmux")} "$@"',
    )
    monitor = start_monitor(world)
    wait_recorded(agent)
    crash(agent)
    assert monitor.wait(60) == -signal.SIGKILL
    start_monitor(world)
    wait_back(agent, "gangway")
    wait_line(phone, "gangway", "was restored, and waits for a prompt; it could not be continued")
    assert (phase_of("gangway"), agent.received()) == ("continued", b"")


def test_a_turn_that_runs_on_in_codexs_daemon_is_not_continued(world, phone):
    configure_restore(world, phone)
    agent = talking_agent(world, "towline", "codex", stop="working")
    daemon = world.root / "daemon/codex"
    daemon.parent.mkdir()
    daemon.write_text(f"#!/bin/bash\nexec 3<{agent.transcript}; touch {daemon}.ready; sleep 600\n")
    daemon.chmod(0o755)
    world.spawn(daemon, "app-server")
    wait_for(daemon.with_suffix(".ready").exists, "the daemon")
    start_monitor(world)
    wait_recorded(agent)
    wait_stored(towline="working")
    crash(agent)
    wait_back(agent, "towline")
    assert (tries()[0].turn_cut, agent.received()) == (False, b"")
