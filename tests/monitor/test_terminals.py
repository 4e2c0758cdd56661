"""Agents in a terminal that is no pane, under a real monitor."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time

import pytest

from fm_guardian.alarms import ntfy
from tests.support.monitoring import (
    configure,
    ignoring_others,
    lines,
    named_agent,
    start_monitor,
    stored,
    wait_line,
    wait_stored,
)
from tests.support.restoring import PLAN, configure_restore, crash, tries, wait_back, wait_recorded
from tests.support.stand_in_agent import StandIn
from tests.support.terminals import Terminal
from tests.support.world import wait_for

AT_ONCE = 'wedge_after = "1s"'  # so that the keys that start an agent hold no message back
TALKS = (
    "import sys, time, os\nwhile not os.path.exists('hush'): print('.', flush=True); time.sleep(0.2)\ninput()"
)


def listed(world, name):
    return next((each for each in world.fm_json("agent", "list")["agents"] if each["name"] == name), None)


def watching(world, phone, **options):
    configure(world, phone, guardian=AT_ONCE, **options)
    return start_monitor(world)


def only_a_name(world, name, program="aider"):
    """It writes until its folder has a file `hush`, and then waits for a line."""
    (folder := world.root / name).mkdir()
    (script := world.bin / program).write_text(f"#!{sys.executable} -IS\n{TALKS}\n")
    script.chmod(0o755)
    return folder, Terminal(world, script, cwd=folder)


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_it_is_listed_with_its_state_and_its_place(world, phone, harness):
    configure(world, phone)
    terminal, name = Terminal(world), f"listed-{harness}"
    agent = terminal.stand_in(name, harness)
    agent.play("limit", until=time.time() + 3600)
    found = listed(world, name)
    assert (found["place"], found["pane"], found["socket"], found["target"]) == ("terminal", None, None, None)
    assert (found["state"], found["conversation"], found["gap"]) == ("limited", agent.conversation, None)
    assert found["where"].endswith(terminal.device.removeprefix("/dev/"))


def test_a_prompt_says_where_it_waits_and_takes_no_key_from_us(world, phone):
    watching(world, phone)
    terminal = Terminal(world)
    agent = terminal.stand_in("pty-prompt")
    agent.play("permission")
    line = wait_line(phone, "pty-prompt", "asks for permission")
    assert terminal.device.removeprefix("/dev/") in line
    assert str(world.root / "pty-prompt") in line
    assert "1 agent needs you" in world.fm("status", code=1).stdout
    for words in (["answer", "pty-prompt", "allow"], ["say", "pty-prompt", "Go on"]):
        assert "no terminal that we cannot read" in world.fm("agent", *words, code=1).stderr
    assert agent.received() == b""


def test_an_error_that_a_retry_could_help_is_the_persons_since_we_cannot_type(world, phone):
    watching(world, phone, agents='watch = "all"\nauto_continue = true\ncontinue_after = "1s"')
    agent = Terminal(world).stand_in("pty-overloaded")
    agent.play("529")
    assert "cannot be continued from here" in wait_line(phone, "pty-overloaded", "overloaded")
    assert stored()["pty-overloaded"].needs_person
    assert agent.received() == b""


@pytest.mark.parametrize("has_shell", [True, False])
@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_crash_comes_back_in_tmux(world, phone, harness, has_shell):
    configure_restore(world, phone, guardian=AT_ONCE)
    start_monitor(world)
    name, agent = f"pty-back-{harness}-{has_shell}", StandIn(world, harness=harness)
    (folder := world.root / name).mkdir()
    # With no key, so that nobody counts as being at the desk.
    start = ["bash", "--norc", "-ic", f"{agent.command}; read"] if has_shell else [agent.program]
    Terminal(world, *start, cwd=folder, env={"STY": "1.gone"})
    agent.wait_ready()
    wait_for(lambda: name in stored(), "the agent")
    agent.play("working")
    wait_stored(**{name: "working"})
    wait_recorded(agent)
    crash(agent)
    start = wait_back(agent, name)
    assert stored()[name].place == "tmux"
    assert "STY" not in start["env"]
    wait_for(agent.submitted, "its cut turn to be continued")
    assert world.tmux("list-sessions", "-F", "#{session_name}") == name


def test_a_key_after_its_last_prompt_may_have_narrowed_it_so_it_is_only_reopened(world, phone):
    watching(world, phone)
    terminal = Terminal(world)
    agent = terminal.stand_in("pty-narrowed", launch="{} --dangerously-skip-permissions")
    agent.play("working")
    wait_stored(**{"pty-narrowed": "working"})
    wait_recorded(agent)
    wait_for(lambda: time.time() > agent.transcript.stat().st_mtime + 1, "its prompt to be past")
    terminal.type("\x1b[Z")
    wait_for(agent.received, "the key")
    crash(agent)
    wait_stored(**{"pty-narrowed": "crashed"})
    assert "input after its last prompt" in world.fm("agent", "restore", "pty-narrowed").stdout
    assert agent.starts()[-1]["argv"][-2:] == PLAN
    assert agent.submitted() == []


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_quit_and_a_closed_terminal_are_silent_unless_a_turn_was_cut(world, phone, harness):
    configure_restore(world, phone, guardian=AT_ONCE)
    start_monitor(world)
    names = quits, rests, works = [f"pty-{each}-{harness}" for each in ("quits", "rests", "works")]
    terminals = [Terminal(world) for _ in names]
    agents = [terminal.stand_in(name, harness) for terminal, name in zip(terminals, names, strict=True)]
    for agent, stop in zip(agents, ("finished", "finished", "working"), strict=True):
        agent.play(stop)
    wait_stored(**{quits: "idle", rests: "idle", works: "working"})
    agents[0].quit()
    terminals[1].close()
    wait_stored(**{quits: None, rests: None})
    terminals[2].close()
    wait_line(phone, works, "lost its terminal, in the middle of a turn")
    assert len(lines(phone)) == 1
    assert tries() == []


def test_closing_the_terminal_of_one_that_crashed_cancels_its_restore(world, phone):
    configure_restore(world, phone, guardian=AT_ONCE)
    start_monitor(world)
    terminal = Terminal(world)
    agent = terminal.stand_in("pty-cancelled")
    agent.play("finished")
    wait_recorded(agent)
    terminal.set_last_key()  # so that its restore waits
    crash(agent)
    wait_stored(**{"pty-cancelled": "crashed"})
    terminal.close()
    wait_stored(**{"pty-cancelled": None})
    assert tries() == []


def test_an_agent_that_another_runs_in_a_terminal_is_part_of_that_one(world, phone):
    configure(world, phone)
    inner = StandIn(world, harness="codex")
    (folder := world.root / "pty-outer").mkdir()
    (outer := world.bin / "claude").write_text(
        f"#!{sys.executable} -IS\nimport os\nos.system('script -qc {inner.program} /dev/null')\n"
    )
    outer.chmod(0o755)
    Terminal(world, outer, cwd=folder)
    inner.wait_ready()
    assert [
        each["harness"] for each in world.fm_json("agent", "list")["agents"] if each["cwd"] == str(folder)
    ] == ["claude"]


def test_one_in_a_tmux_popup_is_found_and_one_in_a_pane_only_once(world, phone):
    watching(world, phone, poll=1)
    named_agent(world, "pty-in-pane")
    agent, client = StandIn(world, harness="claude"), Terminal(world, "tmux", "attach")
    (folder := world.root / "pty-popup").mkdir()
    wait_for(lambda: world.tmux("list-clients"), "the client")
    world.spawn(
        "tmux", "display-popup", "-c", client.device, "-d", folder, "-E", shlex.join([str(agent.program)])
    )
    agent.wait_ready()
    found = wait_stored(**{"pty-popup": "idle", "pty-in-pane": "idle"})
    assert {name: row.place for name, row in found.items()} == {
        "pty-popup": "terminal",
        "pty-in-pane": "tmux",
    }


def test_a_restarted_monitor_still_has_it_and_judges_its_end(world, phone):
    monitor = watching(world, phone)
    agent = Terminal(world).stand_in("pty-kept")
    agent.play("finished")
    wait_stored(**{"pty-kept": "idle"})
    monitor.send_signal(signal.SIGTERM)
    monitor.wait(30)
    crash(agent)
    start_monitor(world)
    wait_line(phone, "pty-kept", "crashed")


def test_a_program_known_only_by_name_is_judged_by_silence_and_named_in_status(world, phone):
    watching(world, phone, poll=1)
    folder, terminal = only_a_name(world, "pty-named")
    wait_stored(**{"pty-named": "working"})
    status = world.fm("status", code=None).stdout
    assert "NOT FULLY WATCHED" in status
    assert "only by name" in " ".join(status.split())
    assert [each["name"] for each in world.fm_json("status", code=None)["not_fully_watched"]] == ["pty-named"]
    assert "pty-named: we know aider only by name" in " ".join(world.fm("doctor", code=None).stdout.split())
    wait_for(lambda: json.loads(stored()["pty-named"].details)["status"]["had_worked"], "a whole turn")
    (folder / "hush").touch()
    wait_line(phone, "pty-named", "is silent")
    assert (stored()["pty-named"].state, len(phone.messages)) == ("unknown", 1)
    terminal.type("\r")
    wait_stored(**{"pty-named": None})
    assert not any("ended" in line or "crashed" in line for line in lines(phone))


def test_the_all_clear_does_not_cover_a_program_known_only_by_name(world, manager):
    world.fm("install")
    world.configure(f"{world.config.read_text()}{ignoring_others(world)}\n")
    only_a_name(world, "pty-partly")
    wait_stored(**{"pty-partly": "working"})
    said = " ".join(world.fm("status").stdout.split())
    assert said.startswith(
        "Nothing that we can see needs you. Guarding 1 agent. Not fully watched: pty-partly."
    )


def test_one_with_no_terminal_or_whose_output_goes_elsewhere_is_named_and_no_alarm(world, phone):
    watching(world, phone, poll=1)
    _, first = only_a_name(world, "pty-first")
    wait_stored(**{"pty-first": "working"})
    first.close()
    for name in ("pty-adrift", "pty-redirected"):
        (world.root / name).mkdir()
    world.spawn(world.bin / "aider", cwd=world.root / "pty-adrift", stdout=subprocess.DEVNULL)
    Terminal(world).type(f"cd {world.root}/pty-redirected; aider </dev/null >log 2>&1\r")
    row = wait_stored(**{"pty-redirected": "unknown", "pty-first": None})["pty-redirected"]
    gaps = {each["name"]: each["why"] for each in world.fm_json("status", code=None)["not_fully_watched"]}
    assert gaps["pty-adrift"] == "it has no terminal, so it is not watched"
    assert gaps["pty-redirected"].endswith("so only its exit is watched")
    assert (row.next, phone.messages) == (None, [])


def test_one_whose_shell_is_confined_is_not_restored_into_a_freer_tmux(world, phone):
    watching(world, phone)
    agent = Terminal(world, "setpriv", "--no-new-privs", "bash", "--norc", "-i").stand_in("pty-confined")
    agent.play("finished")
    wait_recorded(agent)
    crash(agent)
    wait_stored(**{"pty-confined": "crashed"})
    assert "its shell was confined" in world.fm("agent", "restore", "pty-confined", code=1).stderr
    assert len(agent.starts()) == 1


def test_a_crash_of_a_program_known_only_by_name_is_told(world, phone):
    watching(world, phone, poll=1)
    _, terminal = only_a_name(world, "pty-named-dies")
    wait_stored(**{"pty-named-dies": "working"})
    os.kill(terminal.process.pid, signal.SIGSEGV)
    assert "turn" not in wait_line(phone, "pty-named-dies", "crashed")


def test_records_of_an_unknown_version_are_one_quiet_message(world, phone):
    watching(world, phone, poll=1)
    agent = Terminal(world).stand_in("pty-newer")
    agent.play("finished")
    wait_stored(**{"pty-newer": "idle"})
    agent.pid_file.write_text('{"version": 9}')
    wait_line(phone, "pty-newer", "can no longer be read")
    row = wait_for(lambda: (row := stored()["pty-newer"]).cause == "silent" and row, "its silence")
    assert (row.state, row.needs_person) == ("unknown", False)
    assert "only its exit and its terminal's silence" in row.gap
    assert [each.priority for each in phone.requests] == [ntfy.QUIET]


def test_explain_gives_the_evidence_the_owner_and_the_restore_and_quotes_nothing(world, phone):
    watching(world, phone, alarms="quote = true")
    launch = "API_TOKEN=hunter2 {} --append-system-prompt 'the vault code is 4711' 'rob the bank'"
    agent = Terminal(world).stand_in("pty-explained", launch=launch)
    agent.play("permission", words="deploy --password swordfish", prompt="my secret plan")
    wait_line(phone, "pty-explained")
    said = world.fm("agent", "explain", "pty-explained").stdout
    found = {topic: words.strip() for topic, _, words in (line.partition(":") for line in said.splitlines())}
    assert found["Pid file"] == "asking (permission)"
    assert found["Transcript"] == "working (a tool call has no result)"
    assert (found["Decided by"], found["Owner"], found["Watched"]) == ("pid file", "needs you", "fully")
    assert f"--resume {agent.conversation}" in found["It would run"]
    assert not any(word in said for word in ("hunter2", "4711", "bank", "swordfish", "secret plan"))
    crash(agent)
    wait_stored(**{"pty-explained": "crashed"})
    assert "by-hand (restore-off)" in world.fm("agent", "explain", "pty-explained").stdout
    assert "no agent called" in world.fm("agent", "explain", "nobody", code=1).stderr


def test_a_key_in_its_terminal_holds_a_message_back(world, phone):
    configure(world, phone)
    start_monitor(world)
    terminal = Terminal(world)
    agent = terminal.stand_in("pty-at-desk")
    terminal.set_last_key()
    agent.play("permission")
    wait_stored(**{"pty-at-desk": "asking"})
    assert phone.messages == []
    terminal.set_last_key(ago=120)
    wait_line(phone, "pty-at-desk", "asks for permission")
