"""Real passes over real homes, with the three seams recording what is asked of them."""

import hashlib
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest

from fm_guardian.alarms import dispatch
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.host import proc
from fm_guardian.settings import load
from tests.support.fleet import Seams, add_mate, beat, configure, dead_home, end, healthy_home, rows, tree
from tests.support.world import COMMAND, queued, report, wait_for


def dead_mate(world):
    main, _ = healthy_home(world)
    configure(world, [main])
    return main, add_mate(world, main, dead_home(world, "mate"))


def store(world):
    return world.user / ".local/state/fm-guardian/guardian.sqlite3"


@pytest.mark.parametrize("how", [["--list"], ["--dry-run"], ["--list", "--json"], ["status"], ["report"], []])
@pytest.mark.parametrize("after_a_pass", [False, True])
def test_looking_writes_nothing_anywhere(world, how, after_a_pass):
    main, _ = dead_mate(world)
    Seams(world)
    if after_a_pass:
        world.fm()
    beat(main, 3600)
    before = tree(world.root)
    assert "main" in world.fm(*how, env={} if how else {"FM_GUARDIAN_DRY_RUN": "yes"}, code=None).stdout
    assert tree(world.root) == before


def test_list_shows_the_plan_that_the_pass_then_carries_out(world):
    main = dead_home(world)
    mate, seams = add_mate(world, main, dead_home(world, "mate")), Seams(world)
    planned = world.fm_json("--list", "--home", main)["homes"]
    assert [[step["step"] for step in home["steps"]] for home in planned] == [["arm"], ["relaunch"]]
    assert rows(world.fm("--list", "--home", main).stdout) == rows(world.fm("--home", main).stdout)
    assert [call[1] for call in seams.arms()] == [str(main)]
    assert seams.relaunches() == [[str(mate), "mate", str(main)]]
    assert [call[0] for call in seams.alarms()] == [str(main)]


def test_the_default_arm_is_shown_as_systemd_run(world):
    output = world.fm("--list", "--home", dead_home(world), env={"PATH": "/usr/bin:/bin"}).stdout
    assert "\n  DRY-RUN arm: systemd-run --user --unit=fm-fleet-" in output


def test_healthy_and_idle_homes_are_untouched_and_cost_no_process_and_no_log(world):
    main, _ = healthy_home(world)
    idle = add_mate(world, main, world.home("idle"))
    configure(world, [main])
    before = tree(main, idle)
    probe = """
import sys
starts = ("subprocess.", "os.fork", "os.posix_spawn")
sys.addaudithook(lambda name, _: name.startswith(starts) and print(name))
from fm_guardian.__main__ import main
main()
print(*{"typer", "rich", "apprise", "dbus_next", "prometheus_client"}.intersection(sys.modules), end="")
"""
    assert world.run(sys.executable, "-c", probe, "--from-unit").stdout == ""
    assert (tree(main, idle), world.log()) == (before, "")


def test_a_dead_main_is_armed_once_told_once_and_stays_dead_until_a_session_returns(world):
    home, seams = dead_home(world), Seams(world)
    report(home, "work", "blocked: a secret note")
    for _ in range(3):
        assert rows(world.fm("--home", home).stdout)["main"][:2] == ("dead", "rearm+escalate")
    ((_, summary),) = seams.alarms()
    assert "work (blocked)" in summary and "pause" in summary and "secret" not in summary
    assert (len(seams.arms()), seams.relaunches()) == (1, [])
    world.session(home)
    assert rows(world.fm("--home", home).stdout)["main"][0] == "healthy"
    assert [line.split("\t")[4] for line in world.log().splitlines()].count("action=recovered") == 1


def test_the_launcher_is_given_a_program_that_runs_a_real_watcher(world):
    home, seams = dead_home(world), Seams(world)
    world.fm("--home", home)
    world.spawn("env", "-i", seams.arms()[0][2])
    report(home, "work", "done: shipped")
    wait_for(lambda: any("shipped" in row[4] for row in queued(home)))


def test_a_live_but_lapsed_session_is_only_escalated_and_only_after_wedge_after(world):
    _, mate = dead_mate(world)
    world.session(mate)
    seams, before = Seams(world), tree(mate)
    for _ in range(2):
        assert rows(world.fm().stdout)["mate"][:2] == ("lapsed", "confirm-wedge")
    assert seams.alarms() == []
    world.fm(env={"FM_GUARDIAN_WEDGE_ESCALATE_SECS": 0})
    assert (len(seams.alarms()), seams.arms(), seams.relaunches(), tree(mate)) == (1, [], [], before)
    assert world.log().count("action=confirm-wedge") == 1


def test_twenty_passes_at_once_relaunch_once(world):
    dead_mate(world)
    seams = Seams(world)
    passes = [world.spawn(COMMAND, stdout=subprocess.DEVNULL) for _ in range(20)]
    assert [one.wait(200) for one in passes] == [0] * 20
    assert (len(seams.relaunches()), seams.alarms()) == (1, [])


def test_a_relaunch_that_fails_arms_and_alarms_with_the_real_error(world):
    dead_mate(world)
    seams = Seams(world, relaunch="echo 'error: no such harness' >&2; exit 1")
    for _ in range(3):
        assert rows(world.fm().stdout)["mate"][:2] == ("dead", "rearm+escalate")
    assert (len(seams.relaunches()), len(seams.arms())) == (1, 1)
    ((_, summary),) = seams.alarms()
    assert "exited 1: error: no such harness" in summary


def test_the_history_clears_after_a_stable_stretch(world):
    _, mate = dead_mate(world)
    seams = Seams(world)
    world.fm()
    agent = world.session(mate)
    world.fm()
    world.fm(env={"FM_GUARDIAN_GRACE": "0.001", "FM_GUARDIAN_RELAUNCH_MIN_INTERVAL": 0})
    end(agent)
    world.fm(env={"FM_GUARDIAN_CONFIRM_SECS": 0})
    assert len(seams.relaunches()) == 2


def test_with_no_user_manager_it_says_so_alarms_and_starts_nothing(world):
    home, seams = dead_home(world), Seams(world)
    del os.environ["FM_GUARDIAN_ARM_LAUNCHER"]
    assert "no watcher could be started: the user bus cannot be reached" in world.fm("--home", home).stdout
    assert "no watcher could be started" in seams.alarms()[0][1]
    assert not os.path.lexists(home / "state/.watch.lock")


def test_with_the_store_unwritable_nothing_is_relaunched_and_alarms_go_directly_once(world):
    _, mate = dead_mate(world)
    seams = Seams(world)
    store(world).parent.mkdir(parents=True, mode=0o500)
    for _ in range(3):
        assert rows(world.fm().stdout)["mate"][:2] == ("dead", "rearm+escalate")
    assert (seams.relaunches(), len(seams.arms())) == ([], 1)
    assert [call[0] for call in seams.alarms()].count(str(mate)) == 1
    assert any("store cannot be used" in call[-1] for call in seams.alarms())

    store(world).parent.chmod(0o700)
    world.fm(), world.fm()
    assert len(seams.relaunches()) == 1
    assert [one["closed"] is not None for one in world.fm_json("report")["incidents"] if not one["home"]] == [
        True
    ]


def test_a_corrupt_database_is_set_aside_kept_and_alarmed_and_guarding_goes_on(world):
    dead_mate(world)
    seams = Seams(world)
    store(world).parent.mkdir(parents=True)
    store(world).write_bytes(b"junk" * 2000)
    assert "is corrupt" in world.fm("status", code=1).stderr
    world.fm()
    assert [path.read_bytes() for path in store(world).parent.glob("*.corrupt-*")] == [b"junk" * 2000]
    assert len(seams.relaunches()) == 1
    assert "was corrupt" in seams.alarms()[0][-1]


def test_a_newer_database_is_left_as_it_is(world):
    dead_mate(world)
    seams = Seams(world)
    store(world).parent.mkdir(parents=True)
    sqlite3.connect(store(world)).execute("PRAGMA user_version = 99").connection.close()
    before = store(world).read_bytes()
    assert "newer fm-guardian" in world.fm("report", code=1).stderr
    world.fm()
    assert (store(world).read_bytes(), seams.relaunches()) == (before, [])
    assert any("newer fm-guardian" in call[-1] for call in seams.alarms())


def test_an_unwritable_state_folder_is_an_alarm(world):
    (home, _), seams = healthy_home(world), Seams(world)
    (home / "state").chmod(0o500)
    world.fm("--home", home)
    assert "is not writable" in seams.alarms()[0][1]


def test_a_missing_home_alarms_after_a_grace_and_its_mates_are_not_forgotten(world):
    main, mate = dead_mate(world)
    seams = Seams(world, relaunch="exit 1")
    world.fm()
    shutil.rmtree(main / "state")
    world.fm()
    assert [call[0] for call in seams.alarms()] == [str(mate)]
    world.fm(env={"FM_GUARDIAN_GRACE": "0.001"})
    assert [call[0] for call in seams.alarms()] == [str(mate), str(main)]


def test_a_torn_down_secondmate_ends_its_incident(world):
    main, _ = dead_mate(world)
    Seams(world, relaunch="exit 1")
    world.fm()
    (main / "state/mate.meta").unlink()
    world.fm()
    assert [found["closed"] is not None for found in world.fm_json("report")["incidents"]] == [True]


def checkout_with(world, harness):
    home = world.home(tasks=["work"])
    (home / "bin").mkdir()
    (home / "bin/fm-watch-arm.sh").touch()
    beat(home)
    return home, world.session(home, harness), lambda: rows(world.fm("--home", home).stdout)["main"][2]


def test_the_persistent_model_wants_this_homes_own_watcher_and_a_turn_logs_nothing(world):
    home, _, reason = checkout_with(world, "codex")
    assert (reason(), world.log()) == ("no-watcher-model-persistent-session-alive", "")
    watcher, lock = proc.read(world.spawn("sleep", "600").pid), home / "state/.watch.lock"
    lock.mkdir()
    fields = {"pid": watcher.pid, "pid-identity": watcher.identity, "fm-home": home}
    for name, value in (fields | {"watcher-path": f"{home}/bin/fm-watch.sh"}).items():
        (lock / name).write_text(f"{value}\n")
    assert reason() == "watcher-fresh-model-persistent"
    (lock / "fm-home").write_text("/another\n")
    assert reason().startswith("no-watcher")


def test_the_extension_model_accepts_pis_proof(world):
    home, agent, reason = checkout_with(world, "pi")
    (home / ".pi/extensions").mkdir(parents=True)
    for marker, source in (("watch", "pi-watch"), ("turnend", "turnend-guard")):
        assert reason() == "no-watcher-model-extension-session-alive"
        (home / f".pi/extensions/fm-primary-{source}.ts").write_text(source)
        digest = hashlib.sha256(source.encode()).hexdigest()
        (home / f"state/.pi-{marker}-extension-loaded").write_text(f"sha256:{digest}\n{agent.pid}\n")
    assert reason() == "watcher-fresh-model-extension"


def test_a_session_probe_that_keeps_failing_is_alarmed_under_a_fresh_beacon(world):
    (home, _), seams = healthy_home(world), Seams(world)
    (home / "state/.lock").chmod(0)
    for _ in range(2):
        world.fm("--home", home, env={"FM_GUARDIAN_GRACE": "0.001"})
    assert ".lock: Permission denied" in seams.alarms()[0][1]
    assert seams.arms() == []


def test_an_emptied_record_is_no_teardown_and_keeps_the_back_off(world):
    main, _ = dead_mate(world)
    seams, record = Seams(world, relaunch="exit 1"), main / "state/mate.meta"
    world.fm()
    whole = record.read_text()
    record.write_text("")
    assert rows(world.fm().stdout)["mate"] == ("skip", "none", "unresolved-record")
    record.write_text(whole)
    world.fm()
    assert (len(seams.relaunches()), len(seams.alarms())) == (1, 1)


@pytest.mark.parametrize("kind", ["watcher-cannot-write", "watcher-keeper", "away-undelivered"])
def test_an_incident_whose_owner_is_gone_is_closed(world, kind):
    (home, _), seams = healthy_home(world), Seams(world)
    dispatch.raise_alarm(load(), Alarm(str(home), kind, "trouble", ""))
    world.fm("--home", home)
    assert [call[1].split()[0] for call in seams.alarms()] == [f"{home}:", "Recovered"]


def test_a_full_disk_that_the_watcher_reported_is_not_alarmed_again(world):
    (home, _), seams = healthy_home(world), Seams(world)
    (home / "state").chmod(0o500)
    dispatch.raise_alarm(load(), Alarm(str(home), "watcher-cannot-write", "trouble", ""))
    world.fm("--home", home)
    assert len(seams.alarms()) == 1
