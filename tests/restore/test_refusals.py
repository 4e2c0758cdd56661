"""Restores that must not happen, or that fail: nothing starts on a guess, and the alarm says why."""

import os
import shutil
import signal
import sqlite3
import termios

from fm_guardian.settings import load
from fm_guardian.store.database import FILE_NAME
from tests.support.monitoring import (
    freeze_monitor,
    lines,
    named_agent,
    start_monitor,
    stored,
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


def test_each_thing_that_is_gone_or_unknown_is_named_and_the_record_is_kept(world, phone):
    configure_restore(world, phone)
    reasons = {
        "no-log": "the transcript of",
        "no-folder": f"its folder {world.root}/no-folder is gone",
        "no-program": "/claude is gone",
    }
    fleet = {name: talking_agent(world, name) for name in reasons}
    fleet["cloud"] = talking_agent(world, "cloud", launch="{} --cloud s3cret")
    fleet["fork"] = named_agent(world, "fork", launch="{} --continue --fork-session")
    fleet["no-proof"] = named_agent(world, "no-proof", "codex")
    reasons |= {
        "cloud": "--cloud, which cannot be",
        "fork": "whose history",
        "no-proof": "nothing proves which",
    }
    start_monitor(world)
    wait_recorded(*fleet.values())
    fleet["no-log"].transcript.unlink()
    shutil.rmtree(world.root / "no-folder")
    fleet["no-program"].program.unlink()
    for agent in fleet.values():
        crash(agent)
    wait_stored(**dict.fromkeys(reasons, "crashed"))
    causes = {each["agent"]: each["cause"] for each in world.fm_json("report")["incidents"]}
    for name, reason in reasons.items():
        assert "crashed; it is not restored" in causes[name] and reason in causes[name]
        assert "To resume it by hand" in world.fm("agent", "restore", name, code=1).stderr
    assert "--resume ID`" in world.fm("agent", "restore", "fork", code=1).stderr
    assert "s3cret" not in store_text()
    assert stored()["no-log"].conversation == fleet["no-log"].conversation
    assert (tries(), {len(agent.starts()) for agent in fleet.values()}) == ([], {1})

    assert "the transcript of" in world.fm("agent", "restore", "no-log", code=1).stderr


def test_one_that_dies_at_each_start_is_tried_three_times_and_told_at_the_first_and_the_last(world, phone):
    configure_restore(world, phone, guardian="relaunch_interval = 1", alarms="quote = true")
    agent = talking_agent(world, "sinker")
    start_monitor(world)
    wait_recorded(agent)
    (agent.folder / "dies").touch()
    crash(agent)
    wait_line(phone, "sinker", 'exited with status 1 as it started ("Error: the model is not available")')
    wait_for(lambda: len(tries()) == 3 and tries()[-1].problem, "the last try")
    wait_line(phone, "sinker", "gave up after 3 attempts")
    assert (len(agent.starts()), len(lines(phone))) == (4, 2)
    assert stored()["sinker"].conversation == agent.conversation


def test_a_dialog_at_start_up_is_an_alarm_and_is_never_answered(world, phone):
    configure_restore(world, phone)
    agent = talking_agent(world, "gangway", stop="working")
    start_monitor(world)
    wait_recorded(agent)
    (agent.folder / "dialog").write_text("Do you trust the files in this folder?")
    crash(agent)
    wait_line(phone, "gangway", "it waits at a start-up dialog", "Attach: tmux")
    assert (agent.received(), len(lines(phone))) == (b"", 1)
    world.tmux("send-keys", "-t", tries()[-1].pane, "Enter")
    wait_back(agent, "gangway")
    wait_line(phone, "Recovered", "gangway")
    assert (wait_for(agent.submitted), len(agent.starts())) == (["continue"], 2)


def test_one_that_comes_up_in_another_conversation_gets_no_prompt_and_no_second_try(world, phone):
    configure_restore(world, phone, guardian="relaunch_interval = 0")
    agent = talking_agent(world, "drifter", stop="working")
    start_monitor(world)
    wait_recorded(agent)
    (agent.folder / "forgets").touch()
    crash(agent)
    wait_line(phone, "drifter", "but not in its conversation")
    assert (
        wait_stored(**{"drifter": "crashed", "drifter-2": "idle"})["drifter"].conversation
        == agent.conversation
    )
    assert (len(agent.starts()), agent.received()) == (2, b"")


def test_a_conversation_that_is_open_outside_tmux_is_not_opened_again(world, phone):
    configure_restore(world, phone)
    agent, twin = talking_agent(world, "moored"), StandIn(world, harness="claude")
    start_monitor(world)
    wait_recorded(agent)
    terminal, inside = os.openpty()
    termios.tcsetwinsize(inside, (24, 80))
    try:
        ends = {"stdin": inside, "stdout": inside}
        holder = world.spawn(twin.program, "--resume", agent.conversation, cwd=world.root / "moored", **ends)
        wait_for(
            lambda: [row.conversation for row in stored().values()] == [agent.conversation] * 2, "the twin"
        )
        crash(agent)
        wait_line(phone, "moored", f"its conversation is open in pid {holder.pid}")
    finally:
        os.close(terminal)
        os.close(inside)
    assert len(agent.starts()) == 1


def test_an_agent_nested_in_another_does_not_replace_its_conversation(world, phone):
    configure_restore(world, phone)
    nested = StandIn(world, harness="claude")
    inner = f"script -qc {nested.command} /dev/null </dev/null >/dev/null &"
    world.script("with-child", f'{inner} exec "$@"')
    agent = talking_agent(world, "carrier", launch="with-child {}")
    wait_for((nested.folder / "records").exists, "the nested agent")
    start_monitor(world)
    wait_recorded(agent)
    crash(agent)
    assert wait_back(agent, "carrier")["argv"] == ["--resume", agent.conversation, *MANUAL]
    assert len(nested.starts()) == 1


def test_agents_come_back_one_at_a_time_and_a_failed_login_holds_the_rest(world, phone):
    configure_restore(world, phone)
    first, *rest = fleet = [talking_agent(world, f"oar-{number}") for number in range(3)]
    start_monitor(world)
    wait_recorded(*fleet)
    crash(first)
    wait_back(first, "oar-0")
    world.fm("pause", "--all")
    first.play("401")
    for agent in rest:
        crash(agent)
    wait_stored(**{"oar-0": "error", "oar-1": "crashed", "oar-2": "crashed"})
    world.fm("resume", "--all")
    wait_line(phone, "oar-0 (claude): stopped: needs a login")
    for name in ("oar-1", "oar-2"):
        wait_line(phone, f"{name} (claude): crashed; its restore waits until oar-0 has logged in")
    assert world.fm("--list").stdout.count("(login-failed)") == 2
    assert [len(agent.starts()) for agent in rest] == [1, 1]
    first.play("finished")
    for number, agent in enumerate(rest, 1):
        wait_back(agent, f"oar-{number}")
    assert tries("oar-1")[0].back_at < rest[1].starts()[-1]["at"]


def test_nothing_is_started_that_the_store_cannot_record(world, phone):
    configure_restore(world, phone)
    agent = talking_agent(world, "ballast")
    start_monitor(world)
    wait_recorded(agent)
    with sqlite3.connect(f"{load().state_dir}/{FILE_NAME}", timeout=30) as db:  # as a full disk fails a write
        db.execute(
            "CREATE TRIGGER full BEFORE INSERT ON restores BEGIN SELECT raise(FAIL, 'disk is full'); END"
        )
    crash(agent)
    wait_line(phone, "ballast", "no attempt can be recorded", "disk is full")
    assert len(agent.starts()) == 1
    with db:
        db.execute("DROP TRIGGER full")
    db.close()
    wait_back(agent, "ballast")


def test_a_turn_that_a_person_interrupted_is_not_continued(world, phone):
    configure_restore(world, phone)
    agent = talking_agent(world, "anchor", stop="working")
    monitor = start_monitor(world)
    wait_recorded(agent)
    wait_stored(anchor="working")
    freeze_monitor(monitor.pid)  # so that only the transcript can tell
    agent.play("interrupted")
    crash(agent)
    os.kill(monitor.pid, signal.SIGCONT)
    wait_back(agent, "anchor")
    assert not tries()[0].turn_cut and is_running(agent.pid) and agent.received() == b""


def test_a_folder_whose_name_is_not_utf_8_stops_no_alarm(world, phone):
    configure_restore(world, phone)
    folder = world.root / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    agent = StandIn.in_tmux(world, window="latin", harness="claude", cwd=folder)
    start_monitor(world)
    wait_recorded(agent)
    folder.rmdir()
    crash(agent)
    wait_line(phone, "latin", f"its folder {world.root}/caf? is gone", f"It ran in {world.root}/caf?.")


def test_one_that_is_quit_before_it_is_ready_stays_quit(world, phone):
    configure_restore(world, phone, guardian="relaunch_interval = 0")
    agent = talking_agent(world, "stowaway")
    start_monitor(world)
    wait_recorded(agent)
    (agent.folder / "quits").touch()
    crash(agent)
    wait_line(phone, "stowaway", "it was ended before it was ready")
    assert ([each.outcome for each in tries()], len(agent.starts())) == (["refused"], 2)


def test_secrets_keep_their_places_when_a_later_monitor_reads_the_launch_differently(world, phone):
    configure_restore(world, phone)
    world.script("lashed", 'shift; "$@"; echo over')
    (word := world.root / "public-while-it-exists").touch()
    agent = talking_agent(world, "castaway", launch=f"lashed {word} {{}} --settings s3cret")
    monitor = start_monitor(world)
    wait_recorded(agent)
    monitor.kill()
    monitor.wait()
    word.unlink()
    start_monitor(world)
    wait_for(lambda: word.name not in store_text(), "the second reading of its launch")
    crash(agent)
    assert wait_back(agent, "castaway")["argv"][2:] == ["--settings", "s3cret", *MANUAL]
