"""The incidents of agents: their causes, their outcomes, and that each stop is told once."""

import json
import os
import signal

import pytest

from fm_guardian.alarms import agent_incidents, dispatch, incidents, kinds
from fm_guardian.alarms.incidents import AgentStop, Alarm, Outcome
from fm_guardian.host import clock
from fm_guardian.settings import load
from fm_guardian.store.database import FILE_NAME, open_store
from tests.support.alarms import configure, let_pass, recorder
from tests.support.fleet import end, healthy_home
from tests.support.monitoring import lines, named_agent, start_monitor, stored, wait_line, wait_stored
from tests.support.person import attach
from tests.support.restoring import configure_restore, crash, talking_agent, wait_recorded
from tests.support.world import wait_for


@pytest.fixture
def got(world):
    pager, lines = recorder(world)
    configure(world, pager)
    return lines


def stop(code="killed", cause="crashed", name="fix"):
    agent = AgentStop("tag", "s", name, "claude", "shop", cause=code)
    return Alarm("", kinds.AGENT_STOP, cause, "Resume it.", 300, agent=agent, headline="crashed")


def update(*due, outcome=Outcome.WENT_ON, told=False):
    keys = set(map(agent_incidents.key_of, due))
    with open_store(load()) as db:
        changed = agent_incidents.update(
            load(), db, due, keys, {"tag": outcome}, clock.now(), keys if told else ()
        )
    dispatch.request_sending(load())
    return changed


@pytest.mark.parametrize(
    ("outcome", "start", "ending"),
    [
        (Outcome.WENT_ON, "Recovered after 5m", "It went on."),
        (Outcome.RESTORED, "Recovered after 5m", "It was restored."),
        (Outcome.GIVEN_UP, "Given up after 5m", "It did not come back within a day."),
        (Outcome.UNWATCHED, "No longer watched after 5m", "crashed."),
    ],
)
def test_the_notice_tells_the_true_outcome(got, outcome, start, ending):
    update(stop())
    update(outcome=outcome)
    alarm, notice = got()
    assert alarm.startswith("fix (shop, claude): crashed. It has lasted 5m")
    assert notice.startswith(start) and notice.endswith(ending)


@pytest.mark.parametrize("outcome", [Outcome.CLOSED, Outcome.FORGOTTEN, Outcome.REOPENED, Outcome.SUPERSEDED])
def test_these_outcomes_get_no_notice_and_are_never_called_recovered(world, got, outcome):
    update(stop())
    update(outcome=outcome)
    assert len(got()) == 1 and "recovered" not in world.log()
    (listed,) = world.fm_json("alarm", "list")["incidents"]
    assert (listed["kind"], listed["outcome"], listed["project"]) == ("agent-stop-fix/tag/s", outcome, "shop")


@pytest.mark.parametrize("fault", ["lost", "unusable", "locked in flight"])
def test_a_store_that_cannot_record_a_message_does_not_have_it_sent_again(got, fault):
    update(stop())
    if fault == "lost":
        os.unlink(f"{load().state_dir}/{FILE_NAME}")
    elif fault == "unusable":
        dispatch.send_directly(load(), [stop()])
    else:
        with open_store(load()) as db:
            db.execute("UPDATE deliveries SET state = 'pending'")
    update(stop())
    assert len(got()) == 1
    update()
    assert len(got()) == 2 and got()[1].startswith("Recovered")


def test_a_new_cause_is_sent_though_the_fallback_store_has_told_an_earlier_one(got):
    dispatch.send_directly(load(), [stop()])
    update(stop("killed/stuck", "crashed; it waits at a dialog"))
    assert ["dialog" in line for line in got()] == [False, True]


def test_a_new_cause_is_sent_and_new_words_or_a_first_code_are_not(got):
    assert update(stop(code=""))
    assert not any(update(each) for each in (stop(), stop(code=""), stop(cause="died", name="new")))
    assert update(stop("killed/folder-gone", "crashed; its folder is gone", name="new"))
    assert len(got()) == 2 and got()[1].startswith("new (shop, claude): crashed; its folder is gone.")
    with open_store(load()) as db:
        assert [each.outcome for each in incidents.select(db, "1")] == [Outcome.SUPERSEDED, Outcome.NONE]


def test_a_stop_that_was_told_before_the_store_was_lost_gets_only_its_reminder_and_recovery(got):
    update(stop(), told=True)
    with open_store(load()) as db:
        assert (got(), set(agent_incidents.told(db))) == ([], {("tag", "s")})
    let_pass(1800)
    update(stop(), told=True)
    update()
    assert [line.split()[0] for line in got()] == ["Still:", "Recovered"]


def test_a_cause_that_was_sent_from_the_fallback_is_not_sent_again(got):
    update(stop())
    later = stop("killed/folder-gone", "crashed; its folder is gone")
    dispatch.send_directly(load(), [later])
    dispatch.request_sending(load())
    update(later)
    assert len(got()) == 2


def test_one_crash_of_tmux_tells_of_a_lost_folder_and_of_a_trust_dialog(world, phone):
    configure_restore(world, phone, alarms="group_interval = 2")
    lost, doubting = (talking_agent(world, name, stop="working") for name in ("adrift", "wary"))
    start_monitor(world)
    wait_recorded(lost, doubting)
    (world.root / "adrift").rmdir()
    (doubting.folder / "dialog").write_text("Do you trust the files in this folder?")
    os.kill(int(world.tmux("display", "-p", "#{pid}")), signal.SIGKILL)
    wait_line(phone, "adrift", "folder")
    wait_line(phone, "wary", "start-up dialog", "Attach: tmux")


def test_forgetting_a_dead_agent_and_closing_three_stuck_ones_is_no_recovery(world, phone):
    configure_restore(world, phone, agents='watch = "all"')
    stuck = {name: named_agent(world, name) for name in ("mired1", "mired2", "mired3")}
    dead = talking_agent(world, "sunk", stop="working")
    start_monitor(world)
    wait_stored(sunk="working")
    crash(dead)
    for name, agent in stuck.items():
        agent.play("permission")
        wait_line(phone, name)
    wait_line(phone, "sunk", "crashed")
    world.fm("agent", "forget", "sunk")
    attach(world)
    for agent in stuck.values():
        world.tmux("kill-window", "-t", agent.pane)

    def outcomes():
        with open_store(load(), write=False) as db:
            return not incidents.any_in_outbox(db) and sorted(
                one.outcome for one in incidents.select(db, "1")
            )

    assert wait_for(outcomes, "every incident to end") == ["closed"] * 3 + ["forgotten"]
    assert not any("recovered" in line.lower() for line in lines(phone))


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_an_agent_that_is_slow_to_exit_from_its_prompt_has_not_gone_on(world, phone, harness):
    configure_restore(world, phone)
    world.tmux("new-session", "-d", "-s", "fleet", "-x", 100, "sleep 600")
    agent = talking_agent(world, "mired", harness, stop="permission")
    start_monitor(world)
    wait_line(phone, "mired", "asks for permission")
    attach(world)
    (lingers := agent.folder / "lingers").touch()
    try:
        world.tmux("kill-window", "-t", agent.pane)
        wait_for(lambda: json.loads(stored()["mired"].details)["window_closed"], "the closing to be stored")
        with agent.transcript.open("a") as file:  # as the real Claude Code does
            file.write('{"type": "last-prompt"}\n')
        assert [each["state"] for each in world.fm_json("agent", "list")["agents"]] == ["asking"]
    finally:
        lingers.unlink()
    wait_stored(mired=None)
    assert [each["outcome"] for each in world.fm_json("report")["incidents"]] == ["closed"]


def test_a_session_that_ends_three_times_in_half_an_hour_is_told_each_time(world):
    pager, got = recorder(world)
    configure(world, pager, guardian="confirm = 0")
    os.environ["FM_GUARDIAN_ARM_LAUNCHER"] = "true"
    home, session = healthy_home(world)
    for count in (1, 2, 3):
        world.fm("--home", home)
        end(session)

        def deaths():
            world.fm("--home", home)
            let_pass(61)
            return [line for line in got() if line.startswith(str(home))]

        wait_for(lambda count=count: len(deaths()) == count, f"alarm {count}")
        session = world.session(home)
    assert not any(line.startswith("Still") for line in got())
