"""The guardian in a checkout: the keeper, and relaunches through firstmate's spawn script."""

import shutil

import pytest

from tests.support.fleet import QUICK, await_passes, beat, configure, end, holder_pid, ledger, rows
from tests.support.world import COMMAND, is_running, queued, report, wait_for

TAKES_THE_LOCK = "echo $$ >state/.lock; touch state/.last-watcher-beat; exec -a claude {program} 600"


def install(world, main, **guardian):
    tell, alarms = ledger(world, "escalate")
    configure(world, [main], guardian=QUICK | guardian, alarms={"escalate_cmd": tell})
    (world.config.parent / "environment").write_text("FM_POLL=1\nFM_SIGNAL_GRACE=1\n")
    world.fm("install")
    return alarms


def test_the_keeper_captures_every_event_and_hands_over_to_a_returning_session(world, manager, firstmate):
    home = world.checkout(firstmate)
    events = {"a": "done: one", "b": "blocked: two", "c": "failed: three"}
    for task in events:
        world.task(home, task, kind="ship")
    beat(home)
    session, alarms = world.session(home), install(world, home, grace="60s")
    await_passes(world, 2)
    end(session)
    wait_for(lambda: manager.active("fm-fleet-*"), "the keeper's unit")
    keeper = holder_pid(home, ".fm-guardian-keeper.lock")
    for task, line in events.items():
        report(home, task, line)
        wait_for(lambda task=task: any(row[3] == f"{task}.status" for row in queued(home)), line)
        assert rows(world.fm("--list").stdout)["main"][0] == "dead"
    assert (world.log().count("action=rearm\t"), len(alarms())) == (1, 1)

    manager.ctl("stop", "fm-guardian.timer", "fm-guardian.service")  # the keeper must leave by itself
    world.session(home)
    wait_for(lambda: not is_running(keeper), "the keeper to leave")
    assert not (home / "state/.watch.lock").is_symlink()
    assert "rearm-resurface" in world.run(home / "bin/fm-watch-arm.sh", cwd=home).stdout
    drained = world.run(home / "bin/fm-wake-drain.sh", cwd=home).stdout
    assert all(f"{task}.status" in drained for task in events)


@pytest.fixture
def crew(world, firstmate):
    main, mate = world.checkout(firstmate), world.checkout(firstmate, "docs")
    (mate / ".fm-secondmate-home").write_text("docs\n")
    (mate / "data/charter.md").write_text("Look after the docs.\n")
    (world.user / ".bash_profile").write_text(f"PATH={world.bin}:$PATH\n")
    record = {"window": "firstmate:fm-docs", "harness": "claude", "model": "opus", "effort": "default"}
    world.task(main, "docs", kind="secondmate", mode="secondmate", home=mate, **record)
    world.task(mate, "work", kind="ship")
    (mate / "state/.lock").write_text("999999\n")
    beat(main)
    world.session(main)
    return main, mate


@pytest.mark.parametrize("pane", ["leftover shell", "missing window", "no server"])
def test_the_spawn_script_relaunches_a_mate_that_outlives_uninstall(world, manager, crew, pane):
    main, mate = crew
    _, launches = ledger(world, "claude", TAKES_THE_LOCK.format(program=world.agent_program()))
    if pane != "no server":
        world.tmux("new-session", "-d", "-s", "firstmate", "-n", "fm-docs" if "shell" in pane else "other")
    alarms = install(world, main, grace="90s")
    wait_for(lambda: "action=relaunched" in world.log() or alarms(), "the relaunch", timeout=120)
    assert alarms() == []
    assert "--model\topus" in "\t".join(launches()[0])
    assert "FM_" not in world.tmux("show-environment", "-g")
    await_passes(world, 2)
    assert rows(world.fm("--list").stdout)["docs"][0] == "healthy"
    world.fm("uninstall")
    assert is_running(int((mate / "state/.lock").read_text()))
    assert world.log().count("action=relaunch\t") == 1


def test_a_mate_that_dies_at_once_ends_in_one_alarm_and_no_loop(world, manager, crew):
    main, _ = crew
    world.script("claude", "exit 1")
    alarms = install(world, main, grace="20s", relaunch_interval="1s")
    wait_for(lambda: "gave-up" in world.fm("--list").stdout, "the guardian to give up", timeout=200)
    await_passes(world, 4)
    assert world.log().count("action=relaunch\t") == 3
    ((_, summary),) = [call for call in alarms() if call[0].endswith("/docs")]
    assert "the agent exited at once" in summary


def test_the_bash_guardians_own_tests_pass_with_our_command(world, real_firstmate):
    suite = "tests/fm-liveness-guardian.test.sh"
    if not (real_firstmate / suite).exists():
        pytest.skip("this checkout has no bash guardian")
    copy = world.root / "firstmate"
    shutil.copytree(real_firstmate, copy, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    (copy / "bin/fm-liveness-guardian.sh").write_text(f'exec "{COMMAND}" "$@"\n')
    # To a file: one of its stand-ins outlives it, and would hold a pipe open.
    world.run("bash", "-c", f"bash {suite} >results 2>&1", cwd=copy, env={"TMPDIR": world.root}, code=None)
    results = (copy / "results").read_text()
    assert "all cases passed" in results and results.count("ok - ") == 10, results
