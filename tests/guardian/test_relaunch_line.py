"""Relaunches take turns. Waiting is no failure, holds up no pass, and ends with a pause."""

import subprocess

from fm_guardian.guardian import relaunch
from fm_guardian.guardian.run_pass import run_pass
from fm_guardian.host import clock, files
from fm_guardian.host.clock import Instant
from fm_guardian.operate import doctor, machine
from fm_guardian.settings import load
from fm_guardian.store import attempts
from fm_guardian.store.attempts import RelaunchAttempt, RelaunchOutcome
from fm_guardian.store.database import open_store
from tests.support.fleet import Seams, add_mate, configure, dead_home, healthy_home, rows
from tests.support.screens import SAMPLES
from tests.support.world import COMMAND, wait_for


def history(home):
    with open_store(load(), write=False) as db:
        return attempts.by_home(db).get(str(home), [])


def test_mates_wait_past_their_grace_while_passes_go_on_and_a_paused_one_is_not_started(world):
    main, _ = healthy_home(world)
    slow, patient, paused = (
        add_mate(world, main, dead_home(world, n)) for n in ("slow", "patient", "paused")
    )
    configure(world, [main], guardian={"grace": "4s"})
    gate = world.root / "gate"
    seams = Seams(world, relaunch=f"until [[ -e {gate} ]]; do sleep 0.1; done")
    first = world.spawn(COMMAND, "relaunch", "slow", stdout=subprocess.DEVNULL)
    wait_for(seams.relaunches)
    second, third = (world.spawn(COMMAND, "relaunch", mate.name) for mate in (patient, paused))
    asked_at = wait_for(lambda: history(paused) and history(patient))[0].at.awake
    wait_for(lambda: history(patient)[0].at.awake > asked_at + 4, "a wait longer than the grace")
    assert rows(world.fm().stdout)["patient"][:2] == ("lapsed", "await-start")
    world.fm("pause", paused)
    gate.touch()
    assert [one.wait(60) for one in (first, second, third)] == [0, 0, 1]
    assert [call[1] for call in seams.relaunches()] == ["slow", "patient"]
    assert attempts.hold(history(paused), load(), clock.now()) is None
    world.fm("relaunch", "paused")  # asked for during the pause, so it is meant
    assert len(history(slow)) == 1 and seams.relaunches()[-1][1] == "paused"


def test_a_turn_that_never_ends_is_passed_over(world, monkeypatch):
    main, _ = healthy_home(world)
    add_mate(world, main, dead_home(world, "mate"))
    configure(world, [main], guardian={"grace": "1s"})
    seams = Seams(world)
    monkeypatch.setattr(relaunch, "_TURN_LIMIT", 0.1)
    with open_store(load()), files.exclusive(f"{load().state_dir}/relaunch.lock", wait=0):
        run_pass(load(), None)
    assert len(seams.relaunches()) == 1


def test_after_a_reboot_only_a_relaunch_that_failed_counts(world):
    before, now = Instant(1000, 500, "old"), Instant(1060, 30, "new")
    held = {
        outcome
        for outcome in RelaunchOutcome
        if attempts.hold([RelaunchAttempt(1, before, outcome, "")], load(), now)
    }
    assert held == {RelaunchOutcome.FAILED}


def checkout_whose_spawn_runs(world, command):
    main, _ = healthy_home(world)
    mate = add_mate(world, main, dead_home(world, "mate"), window="firstmate:fm-mate", harness="claude")
    (main / "bin").mkdir()
    (main / "bin/fm-watch-arm.sh").touch()
    spawn = world.script("spawn", f"tmux new-window -d -t firstmate: -n fm-mate -c {mate} 'exec {command}'")
    spawn.rename(main / "bin/fm-spawn.sh")
    configure(world, [main])


def test_an_agent_that_stands_at_a_dialog_is_named_without_waiting_for_the_grace(world, manager):
    sample = SAMPLES["codex-dialog_trust"]
    shown = world.script("shown", f"cat {sample.path}; exec {world.agent_program('codex')} 600")
    checkout_whose_spawn_runs(world, shown)
    world.tmux("new-session", "-d", "-s", "firstmate", "-x", 200, "-y", 60)
    assert "stands at a dialog (startup)" in world.fm("relaunch", "mate", code=1).stderr


def test_doctor_names_an_agent_that_only_the_units_would_find(world):
    checkout_whose_spawn_runs(world, "claude")
    world.script("claude", "")
    machine.record_environment()
    for path, named in (("/nowhere", True), (world.bin, False)):
        (world.user / ".bash_profile").write_text(f"PATH={path}\n")
        assert any("login shell" in finding.detail for finding in doctor.examine()) == named
