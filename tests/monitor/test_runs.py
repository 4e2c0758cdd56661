"""Headless runs and background jobs, under a real monitor."""

import json
import os
import shlex
import signal
import time

import pytest

from fm_guardian.alarms import incidents
from fm_guardian.settings import load
from fm_guardian.store.database import open_store
from tests.support import calls
from tests.support.monitoring import configure, named_agent, start_monitor, stored, wait_line, wait_stored
from tests.support.stand_in_run import Runs
from tests.support.terminals import Terminal
from tests.support.world import wait_for

BOTH = pytest.mark.parametrize("harness", ["claude", "codex"])


def watching(world, phone, busy_max=None, **options):
    configure(world, phone, poll=f"15\nbusy_max = {busy_max}" if busy_max else 15, **options)
    monitor = start_monitor(world)
    wait_for(lambda: list(world.user.glob(".local/state/**/*-runs.json")), "the first look for runs")
    return monitor


def alarms():
    """The cause and the outcome of each incident that an agent has had."""
    with open_store(load(), write=False) as db:
        return [(each.name, each.agent.cause, each.outcome) for each in incidents.select(db, "agent != ''")]


def listed(world):
    return [
        each for each in world.fm_json("agent", "list")["agents"] if each["cwd"].startswith(str(world.root))
    ]


def settle(world):
    """Wait until the monitor has dealt with all that came before, by having it tell of a later failure."""
    marker = Runs(world, f"marker-{len(alarms())}")
    marker.play("401")
    marker.once()
    wait_for(lambda: (marker.folder.name, "login", "") in alarms(), "the marker's alarm")
    return [each for each in alarms() if not each[0].startswith("marker-")]


@BOTH
def test_a_loop_at_a_limit_is_one_alarm_until_a_run_succeeds(world, phone, harness):
    monitor, runs = watching(world, phone), Runs(world, "nightly", harness)
    runs.play("limit")
    runs.loop()
    assert str(runs.folder) in wait_line(phone, "nightly", "at its usage limit until")
    runs.wait_more(10)
    (found,) = listed(world)
    assert (found["place"], found["state"], found["next"]["owner"]) == ("headless", "limited", "person")
    assert (found["pane"], found["socket"], found["target"]) == (None, None, None)
    assert "1 agent needs you" in world.fm("status", code=1).stdout
    assert "never restored" in world.fm("agent", "explain", "nightly").stdout
    monitor.kill()
    monitor.wait()
    start_monitor(world)
    runs.wait_more(20)
    assert len(phone.messages) == 1
    runs.play("finished")
    wait_for(lambda: len(phone.messages) == 2, "the recovery")
    assert alarms() == [("nightly", "limited", "went-on")]
    assert stored() == {}


@BOTH
def test_good_runs_leave_nothing_in_the_store(world, phone, harness):
    watching(world, phone)
    runs = Runs(world, "good", harness)
    runs.loop(pause=0)
    runs.wait_more(30)
    assert settle(world) == []
    with open_store(load(), write=False) as db:
        assert {name for (name,) in db.execute("SELECT name FROM agent_spells")} == {"marker-0"}
        assert not db.execute("SELECT * FROM launches").fetchall()
    assert "good" not in world.log()


def test_runs_that_last_are_one_line_even_with_no_monitor(world, phone):
    configure(world, phone)
    runs = Runs(world, "pair")
    runs.play("working")
    runs.start(), runs.start()
    wait_for(lambda: runs.count() == 2)
    assert [(each["name"], each["state"], each["place"]) for each in listed(world)] == [
        ("pair", "working", "headless")
    ]
    assert "Guarding 0" not in world.fm("status", code=None).stdout


def test_only_a_new_cause_is_told(world, phone):
    watching(world, phone)
    runs = Runs(world, "mixed")
    for stop, state in (("limit", "limited"), ("401", "error"), ("limit", "limited"), ("401", "error")):
        runs.play(stop)
        runs.once()
        wait_stored(mixed=state)
    assert settle(world) == [("mixed", "limited", "superseded"), ("mixed", "login", "")]


@BOTH
@pytest.mark.parametrize("lasts", [0, 1.5])
def test_a_killed_run_is_told_and_never_restored(world, phone, harness, lasts):
    watching(world, phone, agents='watch = "all"\nrestore = true\nauto_continue = true')
    runs = Runs(world, "killed", harness, lasts)
    runs.play("killed")
    runs.once()
    wait_line(phone, "killed", "crashed")
    assert "never restored" in world.fm("agent", "restore", "killed", code=1).stderr
    world.fm("agent", "forget", "killed")
    assert (settle(world), runs.count()) == ([("killed", "killed", "forgotten")], 1)


@BOTH
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_run_that_is_asked_to_end_has_not_failed(world, phone, harness, number):
    watching(world, phone)
    runs = Runs(world, "stopped", harness)
    runs.play("working")
    run = runs.start()
    wait_for(runs.count)
    settle(world)
    run.send_signal(number)
    run.wait()
    assert settle(world) == []


@BOTH
def test_a_run_with_no_transcript_is_judged_by_its_exit(world, phone, harness):
    watching(world, phone)
    runs = Runs(world, "bare", harness, lasts=0.3)
    runs.play("exit-3")
    runs.loop("--ephemeral")
    wait_line(phone, "bare", "exited with status 3")
    runs.play("finished")
    wait_for(lambda: alarms() == [("bare", "other", "went-on")], "the recovery")


@BOTH
def test_a_hang_is_told_until_the_run_goes_on(world, phone, harness):
    watching(world, phone, busy_max=2)
    runs = Runs(world, "hung", harness)
    runs.play("working")
    runs.start()
    wait_line(phone, "hung", "no progress")
    runs.play("finished")
    wait_for(lambda: alarms() == [("hung", "no-progress", "went-on")], "the recovery")


def test_a_run_that_loops_is_told_and_left_running(world, phone):
    watching(world, phone)
    runs = Runs(world, "spinning")
    runs.play("working")
    process = runs.start()
    (transcript,) = wait_for(lambda: runs.count() and list(world.user.glob(".claude/projects/*/*.jsonl")))
    calls.append(transcript, calls.failures(15))
    wait_line(phone, "spinning", "it repeats one failing call")
    assert process.poll() is None
    calls.append(transcript, calls.call(command="make") + calls.result(failed=False))
    wait_for(lambda: alarms() == [("spinning", "loop", "went-on")], "the recovery")


def test_runs_that_timeout_ends_are_one_hang(world, phone):
    watching(world, phone)
    runs = Runs(world, "late")
    runs.play("working")
    runs.argv[:0] = ["timeout", "2"]
    runs.loop()
    wait_line(phone, "late", "`timeout` ended it")
    runs.wait_more(2)
    assert alarms() == [("late", "no-progress", "")]


def test_a_unit_is_named_and_stopping_it_is_no_failure(world, phone):
    manager = world.start_manager()
    watching(world, phone)
    runs = Runs(world, "served", "codex", lasts=0.5)
    runs.play("limit")
    start = ["systemd-run", "--user", "--unit=triage", f"--working-directory={runs.folder}"]
    world.run(*start, "bash", "-c", runs.loop_command())
    wait_line(phone, "usage limit", str(runs.folder))
    wait_for(lambda: "triage.service" in str([each.where for each in stored().values()]), "the unit")
    runs.play("finished")
    wait_for(lambda: stored() == {}, "the recovery")
    runs.play("working")
    wait_for(lambda: [each["name"] for each in listed(world)] == ["triage"], "a run that lasts")
    manager.ctl("stop", "triage")
    assert [each[1:] for each in settle(world)] == [("limited", "went-on")]


@pytest.mark.parametrize("lasts", [0, 1])
def test_a_run_that_an_agent_starts_is_that_agents(world, phone, lasts):
    watching(world, phone)
    runs = Runs(world, "tool", "codex", lasts)
    runs.play("limit")
    named_agent(world, "tool").play("working")
    wait_stored(tool="working")
    (parent := world.root / "claude").symlink_to("/bin/bash")
    world.run(parent, "-c", f"{shlex.join(runs.argv)}; true", "--agent-id", cwd=runs.folder)
    assert settle(world) == []


@BOTH
def test_an_interactive_agent_is_no_run(world, phone, harness):
    watching(world, phone, guardian='wedge_after = "1s"')
    agent = named_agent(world, "typed", harness)
    agent.play("401")
    wait_line(phone, "typed", "login")
    agent.quit()
    wait_stored(typed=None)
    os.utime(agent.transcript)
    agent.transcript.open("a").close()
    assert len(settle(world)) == 1


@pytest.mark.parametrize(("harness", "variable"), [("claude", "CLAUDE_CONFIG_DIR"), ("codex", "CODEX_HOME")])
def test_a_failure_while_no_monitor_ran_is_found_in_a_remembered_folder(world, phone, harness, variable):
    old = Runs(world, "old", harness)
    old.play("401")
    old.once()
    monitor, env = watching(world, phone), {variable: str(world.root / "elsewhere")}
    runs = Runs(world, "missed", harness, lasts=2.5)
    runs.once(env=env)
    (memory,) = world.user.glob(".local/state/**/*-runs.json")
    wait_for(lambda: "elsewhere" in memory.read_text(), "the folder to be remembered")
    monitor.kill()
    monitor.wait()
    runs.lasts = 0
    runs.play("401")
    runs.once(env=env)
    start_monitor(world)
    wait_line(phone, "missed", "login")
    assert settle(world) == [("missed", "login", "")]


def test_a_success_that_a_new_monitor_reads_again_does_not_end_a_later_failure(world, phone):
    monitor, runs = watching(world, phone), Runs(world, "replayed", lasts=1.5)
    (memory,) = world.user.glob(".local/state/**/*-runs.json")
    before = memory.read_text()
    runs.once()
    runs.play("401")
    runs.once()
    wait_line(phone, "replayed", "login")
    monitor.kill()
    monitor.wait()
    memory.write_text(before)  # as if it was killed before it had noted how far it had read
    start_monitor(world)
    assert settle(world) == [("replayed", "login", "")]


def test_old_huge_and_stale_records_raise_nothing(world, phone):
    old = Runs(world, "old")
    old.play("killed")
    old.once()
    old.play("limit")
    old.once()
    projects = world.user / ".claude/projects"
    for number in range(2000):
        (projects / f"-p{number}").mkdir()
    watching(world, phone)
    for path in list(projects.glob("*old/*.jsonl")):
        (projects / "-p7" / path.name).write_bytes(path.read_bytes())
    with open(projects / "-p8/huge.jsonl", "w") as file:
        file.truncate(1 << 30)
    (projects / "-p9/other.jsonl").write_text('{"type": "user", "entrypoint": "sdk-cli"}\n[]\n')
    os.mkfifo(projects / "-p9/pipe.jsonl")
    assert settle(world) == []


def test_a_failure_before_somebodys_eyes_waits_for_them(world, phone):
    watching(world, phone)
    runs, terminal = Runs(world, "seen"), Terminal(world)
    runs.play("working")
    terminal.type(f"cd {runs.folder}; {shlex.join(runs.argv)}\r")
    wait_for(runs.count, "the run's turn")
    assert settle(world) == []  # only a run that was seen alive has a known terminal
    terminal.set_last_key()
    runs.play("401")
    wait_for(lambda: ("seen", "error") in {(row.name, row.state) for row in stored().values()}, "its failure")
    world.fm("agent", "list")
    assert alarms() == [("marker-0", "login", "")]


def test_a_loop_in_a_pane_is_no_agent_of_that_pane(world, phone):
    watching(world, phone)
    runs = Runs(world, "paned", lasts=0.5)
    runs.play("529")
    world.tmux("new-session", "-d", "-c", runs.folder, runs.loop_command())
    wait_line(phone, "paned", "overloaded")
    runs.wait_more(3)
    assert [(each["place"], each["cause"]) for each in listed(world)] == [("headless", "overloaded")]
    assert "paned" in world.fm("report").stdout


def test_codex_is_followed_into_a_new_day(world, phone):
    runs = Runs(world, "morrow", "codex")
    runs.once()
    watching(world, phone)
    (good,) = world.user.glob(".codex/sessions/*/*/*/*.jsonl")
    now = time.strftime("%FT%T+00:00", time.gmtime(time.time() + 1))
    records = [json.loads(line) | {"timestamp": now} for line in good.read_text().splitlines()]
    records[-1]["payload"]["error"] = {"message": "Sign in again.", "codex_error_info": "unauthorized"}
    (day := world.user / ".codex/sessions/2099/01/01").mkdir(parents=True)
    (day / "rollout-next.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    wait_line(phone, "morrow", "login")


def test_a_paused_series_is_silent(world, phone):
    watching(world, phone)
    runs = Runs(world, "paused")
    runs.play("working")
    run = runs.start()
    wait_for(runs.count)
    world.fm("pause", "paused")
    runs.play("401")
    run.wait()
    assert wait_stored(paused="error")["paused"].next.owner == "nobody"
    assert settle(world) == []


def test_a_job_is_one_agent_through_restarts(world, phone):
    monitor = watching(world, phone, agents='watch = "all"\nrestore = true\nauto_continue = true')
    runs = Runs(world, "job")
    runs.argv[1:] = ["--bg-spare", "claim.sock"]
    spare = world.run_dir / "claude"
    spare.symlink_to("/bin/bash")
    world.spawn(spare, "-c", "sleep 600; true", "--bg-spare", cwd=runs.folder)
    runs.play("working")
    first = runs.start()
    fingerprint = wait_stored(job="working")["job"].fingerprint
    first.kill()
    wait_stored(job="unknown")
    runs.play("permission")
    runs.argv[1:] = ["--verbose"]
    second = runs.start()
    assert wait_line(phone, "job", "asks for permission").endswith("claude attach 8a6f6079")
    assert [(each["state"], each["place"]) for each in listed(world)] == [("asking", "headless")]
    assert stored()["job"].fingerprint == fingerprint
    monitor.kill()
    monitor.wait()
    start_monitor(world)
    assert settle(world) == [("job", "permission", "")]
    runs.play("limit")
    wait_line(phone, "job", "usage limit")
    second.terminate()
    wait_stored(job=None)
    assert runs.count() == 2
