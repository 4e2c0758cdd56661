"""An agent comes back in its last mode, with its variables and its history, or it is not continued."""

import json
import os
import re
import signal
import sqlite3
import time

import pytest

from fm_guardian.alarms import incidents
from fm_guardian.settings import load
from fm_guardian.store.database import FILE_NAME, open_store
from tests.support.monitoring import (
    freeze_monitor,
    lines,
    named_agent,
    phase_of,
    start_monitor,
    stored,
    wait_line,
    wait_stored,
)
from tests.support.person import attach
from tests.support.restoring import (
    MANUAL,
    ON,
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

BYPASS = "--dangerously-skip-permissions"


def wait_shown(name, permissions):
    """Until the monitor has stored that mode from the agent's screen."""
    wait_for(lambda: json.loads(stored()[name].details)["agent"]["mode"][0] == permissions, permissions)


def crash_unwatched(world, monitor, *agents):
    """While no monitor runs, so that the next has none of their values."""
    wait_recorded(*agents)
    monitor.kill()
    monitor.wait()
    for agent in agents:
        crash(agent)
    return start_monitor(world)


def assert_only_reopened(world, phone, agent, name, *words):
    line = wait_line(phone, f"{name} (", "was reopened", "but not continued, because", *words)
    assert "restored" not in line
    assert (agent.received(), tries(name)[-1].outcome) == (b"", "reopened")
    assert f"continue {name}" not in world.fm("--list").stdout


def test_agents_that_were_narrowed_come_back_narrow_and_on_their_last_model(world, phone):
    configure_restore(world, phone)
    claude = talking_agent(world, "helm", launch=f"{{}} {BYPASS} --model sonnet")
    codex = talking_agent(world, "oar", "codex", launch="{} --yolo")
    start_monitor(world)
    claude.choose("plan", "Haiku 5.5")
    codex.choose("read-only")
    for agent in (claude, codex):
        agent.play("working")
    wait_recorded(claude, codex)
    crash(claude)
    assert wait_back(claude, "helm")["argv"][2:] == [*PLAN, "--model", "haiku"]
    wait_line(phone, "helm (claude): crashed, and was restored in its conversation", "in plan mode")
    crash(codex)
    assert wait_back(codex, "oar")["argv"][2:] == ["-s", "read-only", "-a", "on-request"]
    assert [wait_for(agent.submitted) for agent in (claude, codex)] == [["continue"]] * 2


def test_a_key_that_narrows_it_is_seen_without_waiting_for_the_poll(world, phone):
    configure_restore(world, phone, poll=3600)
    agent = talking_agent(world, "tack", stop="working", shell=False, launch=f"{{}} {BYPASS}")
    start_monitor(world)
    wait_recorded(agent)
    wait_shown("tack", "bypass permissions")
    world.tmux("send-keys", "-t", agent.pane, "BTab")
    wait_shown("tack", "plan")
    crash(agent)  # its pane closes with it
    assert wait_back(agent, "tack")["argv"][2:] == PLAN


def test_a_mode_that_only_its_last_screen_shows_counts(world, phone):
    configure_restore(world, phone)
    agent = talking_agent(world, "gybe", stop="working", launch=f"{{}} {BYPASS}; sleep 600")
    monitor = start_monitor(world)
    wait_recorded(agent)
    freeze_monitor(monitor.pid)
    agent.choose("plan")
    crash(agent)
    os.kill(monitor.pid, signal.SIGCONT)
    assert wait_back(agent, "gybe")["argv"][2:] == PLAN


def test_with_no_monitor_and_no_screen_left_its_mode_cannot_be_told(world, phone):
    configure_restore(world, phone)
    agent = talking_agent(world, "fog", stop="working", launch=f"{{}} {BYPASS}; clear; touch cleared")
    monitor = start_monitor(world)
    wait_recorded(agent)
    monitor.kill()
    monitor.wait()
    agent.choose("plan")
    crash(agent)
    wait_for((world.root / "fog/cleared").exists, "the screen to be cleared")
    start_monitor(world)
    assert wait_back(agent, "fog")["argv"][2:] == PLAN
    assert_only_reopened(world, phone, agent, "fog", "the monitor was not running")


def test_an_unknown_mode_is_reopened_in_the_narrowest_and_waits_for_a_person(world, phone):
    configure_restore(world, phone, guardian="relaunch_interval = 0")
    agent = talking_agent(world, "luff", launch=f"{{}} {BYPASS}")
    agent.choose("turbo")
    agent.play("working")
    start_monitor(world)
    wait_recorded(agent)
    crash(agent)
    assert wait_back(agent, "luff")["argv"][2:] == PLAN
    assert_only_reopened(world, phone, agent, "luff", 'we do not know the mode "turbo"')
    assert [each["needs_person"] for each in world.fm_json("status", code=None)["agents"]] == [True]

    wait_recorded(agent)
    crash(agent)  # that does not make it the agent that it was
    wait_back(agent, "luff")
    assert [(each.outcome, "turbo" in each.doubt) for each in tries()] == [("reopened", True)] * 2
    wait_for(lambda: "reopened" in map(phase_of, stored()), "its phase")
    wait_for(lambda: time.time() > tries()[-1].back_at + 2.5)
    agent.play("working")
    wait_line(phone, "Recovered", "luff")


def test_a_crash_that_was_told_is_not_called_recovered_when_its_agent_is_only_reopened(world, phone):
    configure_restore(world, phone, agents='watch = "all"')
    agent = talking_agent(world, "heave")
    agent.choose("turbo")
    agent.play("working")
    start_monitor(world)
    wait_recorded(agent)
    crash(agent)
    wait_line(phone, "heave (claude): crashed")
    assert "Reopened heave" in world.fm("agent", "restore", "heave", code=None).stdout
    wait_line(phone, "heave (", "was reopened")
    with open_store(load(), write=False) as db:
        assert ["was reopened" in each.cause for each in incidents.in_outbox(db)] == [True]
    assert not [line for line in lines(phone) if "Recovered" in line]


def test_one_that_comes_up_wider_than_it_was_gets_nothing_typed_not_even_after_an_error(world, phone):
    configure_restore(world, phone, agents=f'{ON}\ncontinue_after = "1s"')
    agent = talking_agent(world, "broach", stop="working", launch="{} --permission-mode plan")
    start_monitor(world)
    wait_recorded(agent)
    world.fm("pause", "broach")
    agent.play("limit", until=time.time() + 8)
    wait_stored(broach="limited")
    (agent.folder / "comes-up-in").write_text("bypassPermissions")
    crash(agent)
    world.fm("resume", "broach")
    wait_back(agent, "broach")
    assert_only_reopened(
        world, phone, agent, "broach", "it came up in bypass permissions mode, and not in plan"
    )


def test_a_session_that_is_only_reopened_does_not_get_its_homes_lock(world, phone):
    home = world.home("bridge", tasks=["dig"], kind="ship")
    configure_restore(world, phone, homes=[home], guardian="restore_main = true")
    agent = StandIn.in_tmux(world, harness="claude", home=home, shell=True, window="captain")
    agent.choose("turbo")
    agent.play("working")
    start_monitor(world)
    wait_recorded(agent)
    wait_for(lambda: stored()["captain"].role == "session", "its role")
    holder = (home / "state/.lock").read_text()
    crash(agent)
    assert wait_back(agent, "captain")["argv"][2:] == PLAN
    assert_only_reopened(world, phone, agent, "captain")
    assert (home / "state/.lock").read_text() == holder


def test_a_launch_record_with_no_hashes_counts_as_untold(world, phone):
    configure_restore(world, phone, agents='watch = "all"')
    agent = talking_agent(world, "relic", stop="working", launch=f"{{}} {BYPASS}")
    monitor = start_monitor(world)
    wait_recorded(agent)
    monitor.terminate()
    monitor.wait()
    with sqlite3.connect(f"{load().state_dir}/{FILE_NAME}") as db:
        db.execute("UPDATE launches SET body = json_remove(body, '$.hashes')")
    db.close()
    crash(agent)
    said = world.fm("agent", "restore", "relic").stdout
    assert said.startswith("Reopened relic, and did not continue it, because its launch was recorded by an")
    assert agent.starts()[-1]["argv"][2:] == PLAN


@pytest.fixture
def staging(world):
    """An agent whose folder's `.envrc` overrides the login shell's database."""
    (world.user / ".bash_profile").write_text("export DATABASE_URL=postgres://production TEAM=deck\n")
    folder = world.root / "shop"
    folder.mkdir()
    (folder / ".envrc").write_text("export DATABASE_URL=postgres://staging FEATURE=beta\n")
    world.run("direnv", "allow", folder)
    launch = "SSH_TTY=/dev/pts/9 TEAM=deck direnv exec . {}"
    return talking_agent(world, "shop", stop="working", launch=launch)


def test_variables_are_rebuilt_from_the_login_shell_and_direnv(world, phone, staging):
    configure_restore(world, phone)
    crash_unwatched(world, start_monitor(world), staging)
    env = wait_back(staging, "shop")["env"]
    assert [env[name] for name in ("DATABASE_URL", "FEATURE", "TEAM")] == [
        "postgres://staging",
        "beta",
        "deck",
    ]
    assert wait_for(staging.submitted) == ["continue"]
    assert not re.search("staging|beta|deck", store_text() + world.log())


@pytest.mark.parametrize(
    ("fault", "words", "mode"),
    [
        ("rm .envrc", "DATABASE_URL would have another value now; FEATURE could not be found again", MANUAL),
        ("echo 'export X=1' >> .envrc", "is not allowed to load its .envrc", PLAN),
        (
            "echo 'read -p Token: FEATURE; exit 1' > .envrc; direnv allow",
            "DATABASE_URL would have another",
            None,
        ),
        ("echo 'sleep 600' > .envrc; direnv allow", "timed out", PLAN),
    ],
    ids=["gone", "not-allowed", "prompts", "hangs"],
)
def test_with_other_variables_it_is_not_continued_and_never_meets_production(
    world, phone, staging, fault, words, mode
):
    configure_restore(world, phone)
    monitor = start_monitor(world)
    world.run("sh", "-c", fault, cwd=world.root / "shop")
    crash_unwatched(world, monitor, staging)
    start = wait_back(staging, "shop")
    assert_only_reopened(world, phone, staging, "shop", words, "DATABASE_URL")
    assert "DATABASE_URL" not in start["env"] and mode in (None, start["argv"][2:])


def test_an_ordinary_profile_and_a_virtualenv_stop_no_continuation(world, phone):
    configure_restore(world, phone)
    profile = 'export LIBS=/cuda:$LIBS MY_API_KEY=k; [ -z "$TMUX" ] && exec tmux new'
    (world.user / ".bash_profile").write_text(f"{profile}\n")
    launch = "LIBS=/cuda:/cuda: MY_API_KEY=k VIRTUAL_ENV_PROMPT=venv {}"
    agent = talking_agent(world, "cabin", stop="working", launch=launch)
    crash_unwatched(world, start_monitor(world), agent)
    assert wait_back(agent, "cabin")["env"]["LIBS"] == "/cuda:/cuda:"
    assert wait_for(agent.submitted) == ["continue"]


def test_a_login_shell_that_hangs_is_named(world, phone):
    configure_restore(world, phone)
    agent = talking_agent(world, "becalmed", launch="ANTHROPIC_API_KEY=k {}")
    (world.user / ".bash_profile").write_text("sleep 600\n")
    crash_unwatched(world, start_monitor(world), agent)
    wait_line(phone, "becalmed", "it had ANTHROPIC_API_KEY, and your login shell timed out", "To resume it")
    assert len(agent.starts()) == 1


def test_a_secret_in_a_flag_reaches_nothing_and_a_lost_grant_is_left_out(world, phone):
    configure_restore(world, phone, guardian="relaunch_interval = 0")
    rule = 'Bash(curl -H "Authorization: Bearer abc123" *)'
    agent = talking_agent(world, "locker", launch=f"{{}} --allowedTools Read '{rule}'")
    denier = talking_agent(world, "hold", launch=f"{{}} --disallowedTools '{rule}'")
    monitor = start_monitor(world)
    wait_recorded(agent)
    world.fm("pause", "locker")
    crash(agent)
    wait_stored(locker="crashed")
    said = world.fm("--list").stdout + world.fm("agent", "restore", "locker", "--dry-run").stdout
    world.fm("resume", "locker")
    assert wait_back(agent, "locker")["argv"][2:] == ["--allowedTools", "Read", rule, *MANUAL]

    crash_unwatched(world, monitor, agent, denier)
    assert wait_back(agent, "locker")["argv"][2:] == ["--allowedTools", "Read", *MANUAL]
    wait_line(phone, "hold (", "were never stored", "with each *** filled in")
    said += world.fm("report", "--json").stdout + store_text() + world.log() + "".join(lines(phone))
    assert "abc123" not in said and "--allowedTools Read '***'" in said
    assert (tries("locker")[-1].remark, len(denier.starts())) == (
        "without the masked values of --allowedTools",
        1,
    )


def test_a_fork_with_no_prompt_comes_back_with_its_parents_history(world, phone):
    configure_restore(world, phone)
    parent = talking_agent(world, "trunk")
    fork = named_agent(world, "branch", launch=f"{{}} --resume {parent.conversation} --fork-session")
    start_monitor(world)
    wait_recorded(fork)
    crash(fork)
    opening = ["--resume", parent.conversation, "--fork-session", "--session-id", fork.conversation]
    assert wait_back(fork, "branch")["argv"] == [*opening, *MANUAL]


def test_a_first_prompt_that_no_monitor_saw_is_still_resumed(world, phone):
    configure_restore(world, phone)
    agent = named_agent(world, "late")
    monitor = start_monitor(world)
    wait_recorded(agent)
    freeze_monitor(monitor.pid)
    agent.play("working")
    crash(agent)
    monitor.kill()
    monitor.wait()
    start_monitor(world)
    assert wait_back(agent, "late")["argv"][:2] == ["--resume", agent.conversation]


def test_ordinary_launches_come_back(world, phone):
    configure_restore(world, phone)
    # As npm does it: it overwrites its command line, adds variables, and runs the program through `sh -c`.
    world.script("npx", """exec -a "npm exec $*" bash -c 'npm_command=exec sh -c "$0; :"; :' "$*" """)
    (world.root / "yard").mkdir()
    (world.root / "yard/extra.json").touch()
    (world.root / "elsewhere").mkdir()
    fleet = {
        "yard": talking_agent(world, "yard", launch="{} --worktree fix --settings extra.json"),
        "dock": talking_agent(world, "dock", "codex", launch="{} -C ../elsewhere"),
        "crate": talking_agent(world, "crate", "codex", launch="npx {} --search"),
        "refit": talking_agent(world, "refit", launch="{} --advisor opus --rc"),
    }
    start_monitor(world)
    wait_recorded(*fleet.values())
    with fleet["refit"].program.open("a") as program:
        program.write("# a later release\n")
    for agent in fleet.values():
        crash(agent)
    starts = {name: wait_back(agent, name) for name, agent in fleet.items()}
    assert {name: start["argv"][2:] for name, start in starts.items()} == {
        "yard": ["--settings", f"{world.root}/yard/extra.json", *MANUAL],
        "dock": ["-a", "on-request", "-C", f"{world.root}/elsewhere"],
        "crate": ["--search", "-a", "on-request"],
        "refit": ["--advisor", "opus", "--rc", *MANUAL],
    }
    assert starts["yard"]["cwd"] == f"{world.root}/yard/.claude/worktrees/fix"
    assert {each.name: (each.outcome, each.remark) for each in tries()} == {
        name: ("restored", "on a new version of its program" if name == "refit" else "") for name in fleet
    }


def test_a_script_whose_old_version_was_removed_comes_back_by_its_name(world, phone):
    configure_restore(world, phone)
    agent = StandIn(world, harness="claude")
    (old := agent.folder / "1.0").symlink_to(".")
    world.tmux(
        "new-session", "-d", "-n", "cellar", "-c", world.root, f"PATH={agent.folder}:$PATH; {old}/claude; sh"
    )
    agent.wait_ready()
    agent.play("finished")
    start_monitor(world)
    wait_recorded(agent)
    old.unlink()
    crash(agent)
    assert wait_back(agent, "cellar")["argv"] == ["--resume", agent.conversation, *MANUAL]


def test_a_flag_that_we_have_never_seen_is_given_again_and_the_prompt_is_not(world, phone):
    configure_restore(world, phone, guardian="relaunch_interval = 0")
    valued = talking_agent(world, "new-value", launch="{} --ballast pebble 'Any news'")
    plain = talking_agent(world, "new-switch", "codex", launch="{} --ballast 'Any news'")
    # A conversation that is older than its agent tells nothing of that agent's command line.
    old = talking_agent(world, "old")
    old.quit()
    helped = named_agent(world, "old", launch=f"{{}} --resume {old.conversation} --ballast go")
    (helped.folder / "help").write_text("Options:\n  --ballast   Takes no value\n")
    start_monitor(world)
    wait_recorded(valued, plain, helped)
    for agent, name, flags in (
        (valued, "new-value", ["--ballast", "pebble", *MANUAL]),
        (valued, "new-value", ["--ballast", "pebble", *MANUAL]),  # the restored one's command has no prompt
        (plain, "new-switch", ["--ballast", "-a", "on-request"]),
        (helped, "old", ["--ballast", *MANUAL]),
    ):
        wait_recorded(agent)
        crash(agent)
        assert wait_back(agent, name)["argv"][2:] == flags
    assert not re.search("pebble|Any news", store_text())


def test_a_flag_that_nothing_explains_is_refused_though_its_help_hangs(world, phone):
    configure_restore(world, phone)
    old = talking_agent(world, "riddle")
    old.quit()
    agent = named_agent(world, "riddle", launch=f"{{}} --resume {old.conversation} --ballast go")
    start_monitor(world)
    wait_recorded(agent)
    crash(agent)
    line = wait_line(phone, "riddle", "whether a value or a prompt follows --ballast")
    assert f"--resume {old.conversation} --ballast '***'" in line and len(agent.starts()) == 1


def test_one_that_waits_for_its_background_agents_is_working_and_is_continued(world, phone):
    configure_restore(world, phone)
    agent = talking_agent(world, "foreman", stop="background")
    start_monitor(world)
    wait_recorded(agent)
    wait_stored(foreman="working")
    crash(agent)
    wait_back(agent, "foreman")
    assert wait_for(agent.submitted) == ["continue"]


def test_somebody_who_is_typing_can_resume_it_themselves(world, phone):
    configure_restore(world, phone)
    agent = talking_agent(world, "by-hand", stop="working")
    start_monitor(world)
    wait_recorded(agent)
    attach(world)
    crash(agent)
    wait_for(lambda: "somebody-types" in store_text(), "the wait")
    world.tmux("send-keys", "-t", agent.pane, f"{agent.command} --resume {agent.conversation}", "Enter")
    wait_back(agent, "by-hand")
    assert (len(agent.starts()), tries(), agent.received(), is_running(agent.pid)) == (2, [], b"", True)


def test_a_turn_that_keeps_taking_it_down_is_continued_twice(world, phone):
    configure_restore(world, phone, guardian="relaunch_interval = 0")
    agent = talking_agent(world, "kraken", stop="working")
    start_monitor(world)
    for continued in (1, 2):
        wait_recorded(agent)
        wait_stored(kraken="working")
        world.fm("pause", "kraken")
        crash(agent)
        world.fm("agent", "restore", "kraken")
        wait_back(agent, "kraken")
        agent.next_turns("working")
        world.fm("resume", "kraken")
        wait_for(lambda continued=continued: len(agent.submitted()) == continued, "the continuation")
    wait_stored(kraken="working")
    crash(agent)
    wait_back(agent, "kraken")
    wait_line(phone, "kraken", "not continued, because its turn was continued 2 times")
    assert (len(agent.submitted()), tries()[-1].outcome) == (2, "reopened")
