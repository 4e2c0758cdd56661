"""A checkout that is newer than what we know, and the later away lifecycle."""

import hashlib

import pytest

from fm_guardian.guardian import survey
from fm_guardian.settings import load
from tests.support.away import Stay
from tests.support.fleet import beat, configure, rows
from tests.support.stand_in_agent import StandIn
from tests.support.world import is_running, report, wait_for


@pytest.fixture
def home(world, later_firstmate):
    made = world.checkout(later_firstmate)
    world.task(made, "work", kind="ship")
    beat(made)
    configure(world, [made])
    return made


def doctor(world):
    checks = world.fm_json("doctor", code=None)["checks"]
    return [(each["state"], each["detail"]) for each in checks if each["check"] in ("homes", "firstmate")]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        (".wake-queue", '{"seq": 1}\n{"seq": 2}\n', "2 lines in an unknown format"),
        (".watcher-down", "v3 pending\n", "its format is unknown"),
        (".afk-contract", "version: 3\n", "its version is unknown"),
    ],
)
def test_what_we_cannot_parse_is_shown_and_stops_repairs_but_not_alarms(world, home, name, text, said):
    beat(home, 3600)
    assert [step["step"] for step in world.fm_json("--list")["homes"][0]["steps"]] == ["arm"]
    (home / "state" / name).write_text(text)
    (listed,) = world.fm_json("--list")["homes"]
    assert (listed["steps"], listed["alarms"][0]["kind"]) == ([], "guardian-dead")
    assert said in " ".join(world.fm("status", code=1).stdout.split())
    assert any(state == "fail" and said in detail for state, detail in doctor(world))


def test_a_checkout_that_has_lost_its_arm_is_alarmed_and_gets_no_watcher_of_ours(world, home):
    beat(home, 3600)
    (home / "bin/fm-watch-arm.sh").unlink()
    (planned,) = survey.survey(load(), None, survey.StoredState())
    assert planned.case.member.home.has_own_watcher
    assert (planned.steps, planned.alarms[0].kind) == ((), "guardian-dead")
    assert planned.case.facts.problems == (f"{home}/bin/fm-watch-arm.sh: it is missing",)


def test_doctor_names_the_features_and_compares_verdicts(world, home):
    world.session(home)
    found = "\n".join(detail for state, detail in doctor(world) if state == "ok")
    assert "a watcher that relaunches secondmates" in found and "`fm-inbox.sh ready` agrees" in found
    (home / "bin/fm-wake-drain.sh").unlink()
    for reply, said in (("v1", "the session cannot get wakes"), ("v2", "could not tell")):
        json = f'{{"schema": "fm-primary-ready.{reply}", "can_receive": false}}'
        (home / "bin/fm-inbox.sh").write_text(f"#!/bin/sh\necho '{json}'\n")
        missing, compared = [detail for state, detail in doctor(world) if state == "warn"]
        assert "bin/fm-wake-drain.sh is missing" in missing and said in compared


def test_a_mate_that_only_the_registry_knows_is_guarded_while_it_has_work(world, home):
    mate = world.home("docs")
    place = f"(home: {mate}; scope: docs; projects: none; added 2026-12-01)"
    (home / "data/secondmates.md").write_text(f"\ufeff- docs - writes {place}\r\n- junk - no place\r\n")
    assert "docs" not in rows(world.fm("--list").stdout)
    world.task(mate, "work")
    assert rows(world.fm("--list").stdout)["docs"][:2] == ("dead", "relaunch")


def test_agy_in_a_turn_and_omp_between_watchers_are_healthy(world, home):
    world.session(home, "agy")
    assert rows(world.fm("--list").stdout)["main"][0] == "healthy"
    omp = world.session(home, "omp")
    assert rows(world.fm("--list").stdout)["main"][0] == "lapsed"
    (home / ".omp/extensions").mkdir(parents=True)
    proof = f"sha256:{hashlib.sha256(b'source').hexdigest()}\n{omp.pid}\n"
    for marker, name in {
        "watch": "fm-primary-omp-watch.ts",
        "turnend": "fm-primary-turnend-guard.ts",
    }.items():
        (home / ".omp/extensions" / name).write_text("source")
        (home / f"state/.omp-{marker}-extension-loaded").write_text(f"{proof}generation=1 phase=active\n")
    assert rows(world.fm("--list").stdout)["main"][0] == "healthy"
    (home / "state/.omp-watch-extension-loaded").write_text(f"{proof}generation=1 phase=retired\n")
    assert rows(world.fm("--list").stdout)["main"][0] == "lapsed"


def test_rex_in_a_homes_file_is_not_malformed(world, home):
    (home / "config/wedge-alarm").write_text("rex\n")
    deliveries = world.fm_json("alarm", "test", code=1)["deliveries"]
    assert ("rex", "not on this system") in [(each["channel"], each["error"]) for each in deliveries]


@pytest.mark.parametrize("hung", [False, True])
def test_the_return_finds_our_daemon_running_and_reports_no_gap(world, home, hung):
    stay = Stay(world, "busy", home=home).on()
    report(home, "api", "done: kept")
    stay.streak("busy")
    if hung:
        world.run("kill", "-STOP", stay.daemon.pid)
    catch_up = stay.json("off", code=0)
    (kept,) = catch_up["escalations"]
    assert kept.removesuffix(" (catch-all scan)") == "api.status: done: kept"
    assert hung or not any("GAP" in line for line in catch_up["firstmate"])
    wait_for(lambda: not is_running(stay.daemon.pid), "the daemon to end")
    assert (stay.json("status")["state"], world.log().count("action=away-off")) == ("off", 1)


def test_pi_is_sent_to_afk(world, home):
    agent = StandIn(world)
    pi = agent.program.rename(agent.folder / "pi")
    agent.pane = world.tmux("new-session", "-dPF", "#{pane_id}", "-c", home, f"exec {pi}")
    agent.wait_ready()
    (home / "state/.lock").write_text(f"{agent.pid}\n")
    stay = Stay(world, home=home, agent=agent)
    assert "Use `/afk`" in stay.fm("on", "--foreground", code=1).stderr
    assert not (home / "state/.afk").exists()
    assert "/afk" in world.fm_json("status", "--home", home, code=None)["homes"][0]["away_command"]


def test_quiet_mode_is_called_quiet(world, home):
    stay = Stay(world, home=home)
    (stay.state / ".afk").write_text("quiet\n1\n")
    (stay.state / ".afk-contract").write_text("version: 2\nmode: quiet\n")
    assert stay.json("status")["mode"] == "quiet"
    assert f"{home}: quiet for" in stay.fm("status", code=None).stdout
