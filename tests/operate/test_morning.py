"""`report` and its summary, from a night that is written into the store."""

import time

import pytest

from fm_guardian.alarms import agent_incidents, kinds
from fm_guardian.alarms.incidents import AgentStop, Alarm
from fm_guardian.cli import report_screen, strips
from fm_guardian.cli.options import past_time
from fm_guardian.errors import ConfigError, UsageError
from fm_guardian.host import clock, units
from fm_guardian.operate import summary
from fm_guardian.operate.report import report
from fm_guardian.settings import load
from fm_guardian.store import agent_rows, events, restores, timeline
from fm_guardian.store.agent_rows import AgentRow, Next, StopOwner
from fm_guardian.store.database import open_store, transaction
from fm_guardian.store.restores import Restore, RestoreOutcome
from tests.support.alarms import close, configure, dead, reach, record, recorder

HOUR = 3600


def local(day, hour):
    return time.mktime((2026, 1, day, hour, 0, 0, 0, 0, -1))


def live_through(db, name, *states, fingerprint=None):
    for at, state, cause in states:
        words = "asks for permission" if state == "asking" else state
        owner = None if state in ("working", "idle") else Next(StopOwner.PERSON)
        row = AgentRow(fingerprint or name, name, "claude", 1, state, at, cause, words=words)
        agent_rows.put(db, row._replace(attach=f"tmux attach -t {name}", next=owner))


def test_the_report_leads_with_what_waits_and_with_each_agents_work(world, capsys):
    bed, morning = local(5, 23), local(6, 7)
    with open_store(load()) as db:
        live_through(db, "api", (bed, "working", ""), (bed + 6 * HOUR, "asking", "permission"))
        live_through(db, "web", (bed, "working", ""), (bed + HOUR, "crashed", "killed"), fingerprint="old")
        agent_rows.drop(db, ["old"], bed + HOUR + 20)
        back = Restore("old", "web", RestoreOutcome.RESTORED, bed + HOUR, "")
        restores.put(db, back._replace(ended_at=bed + HOUR, back_at=bed + HOUR + 20))
        resumed = ((bed + HOUR + 20, "working", ""), (bed + 3 * HOUR, "limited", ""))
        live_through(db, "web", *resumed, (bed + 5 * HOUR, "working", ""), (bed + 7 * HOUR, "idle", ""))
        events.record(
            load(),
            db,
            events.Event(
                "INFO", "", "continued", "web: its limit has reset", agent="web", words="its limit has reset"
            ),
        )
        db.execute("UPDATE events SET at = ?", (bed + 5 * HOUR,))
    report_screen.draw(report(load(), morning - 12 * HOUR, morning)._replace(monitor_is_down=False))
    assert capsys.readouterr().out == SCREEN


SCREEN = """\
Mon 23:00 to Tue 07:00: 0 incidents
2 agents worked 10h 59m; 3 stops, 1 brought back, 1 continued, 1 did not go on

Waiting for you
  api, for 2h: asks for permission
    tmux attach -t api

                     |00:00      |02:00      |04:00      |06:00
api            ####################################AAAAAAAAAAAA worked 6h
  Tue 05:00 asks for permission (2h)
web            ######X###########LLLLLLLLLLLL############...... worked 4h 59m
  Tue 00:00 crashed (20s)
  Tue 00:00 brought back after 20s down
  Tue 02:00 at its usage limit (2h)
  Tue 04:00 continued: its limit has reset
X crashed  A asking  L limited  # working  . idle
"""


def test_a_stops_story_has_its_continuations_and_answers(world):
    record(Alarm("", kinds.AGENT_STOP, "asks", "Attach.", agent=AgentStop("tag", "asks-1", "api")))
    with open_store(load()) as db:
        for action, name in (("continued", "api"), ("answer", "api"), ("answer", "web")):
            events.record(load(), db, events.Event("INFO", "", action, "", agent=name))
    (incident,) = world.fm_json("report")["incidents"]
    assert [each["action"] for each in incident["done"]] == ["continued", "answer"]


def test_hours_in_which_the_machine_slept_are_not_work(world):
    world.configure('[agents]\nwatch = "all"')
    world.fm()
    now = time.time()
    with open_store(load()) as db:
        live_through(db, "api", (now - 8 * HOUR, "working", ""))
        for hours in (8, 6):
            timeline.extend(db, {timeline.EVERY_PASS: "healthy"}, now - hours * HOUR, 2 * HOUR + 1)
    found = report(load(), now - 9 * HOUR, now)
    assert found.agent_history[0].worked == pytest.approx(2 * HOUR, abs=300)
    assert (found.homes, found.monitor_is_down) == ({}, True)


def test_a_home_with_an_alarm_is_not_called_healthy_nor_unknown_before_the_install(world, capsys):
    record(Alarm("/homes/main", "away-undelivered", "a draft is in the way", "Send it.", 425))
    now = time.time()
    with open_store(load()) as db:
        for at in (now - 600, now):
            timeline.extend(db, {"/homes/main": "healthy"}, at, 700)
    report_screen.draw(report(load(), now - 12 * HOUR, now))
    screen = capsys.readouterr().out
    assert "==AAAA" in screen and "alarm 7m" in screen and "main, for 7m: a draft" in screen
    assert "unknown" not in screen


def test_the_summary_says_how_each_agent_stands_and_not_what_was_tried(world):
    bed, morning = local(5, 23), local(6, 7)
    with open_store(load()) as db:
        for name, stop in (("given-up", ("error", "overloaded")), ("dead", ("crashed", "killed"))):
            states = [("working", ""), stop] * 2
            live_through(db, name, *((bed + at * HOUR, *state) for at, state in enumerate(states)))
        live_through(db, "fine", (bed, "limited", ""), (bed + HOUR, "working", ""))
        back = Restore("dead", "dead", RestoreOutcome.RESTORED, bed + HOUR, "")
        restores.put(db, back._replace(ended_at=bed + HOUR, back_at=bed + 2 * HOUR))
        for name in ("given-up", "fine"):
            events.record(load(), db, events.Event("INFO", "", "continued", "", agent=name))
        db.execute("UPDATE events SET at = ?", (bed + HOUR,))
    for is_forgotten in (False, True):
        body = summary.compose(report(load(), bed, morning)._replace(monitor_is_down=False), "box").body
        head, *rows = body.splitlines()
        assert head.endswith("5 stops, 1 continued, 2 did not go on.") and "brought back" not in body
        by_name = dict(row.split(": ", 1) for row in rows)
        assert by_name["fine"].endswith("continued") and "continued" not in by_name["given-up"]
        assert by_name["dead"].endswith("crashed, and did not go on" if is_forgotten else "crashed (5h)")
        with open_store(load()) as db:
            agent_rows.drop(db, ["dead", "given-up"], morning - HOUR)


def test_a_session_that_died_three_times_waits_once_and_is_three_incidents(world):
    for _ in range(2):
        record(dead())
        close(dead())
    record(dead())
    with open_store(load()) as db:
        row = AgentRow("3", "skipper", "claude", 1, "crashed", time.time(), ended=True, home=dead().home)
        agent_rows.put(db, row._replace(role=agent_rows.AgentRole.SESSION, next=Next(StopOwner.PERSON)))
    found = world.fm_json("report")
    assert [each["name"] for each in found["waiting"]] == ["main"]
    assert [each["outcome"] for each in found["incidents"]] == ["recovered", "recovered", None]


def test_a_restores_notice_is_not_shown_as_an_alarm_of_the_guardians(world):
    configure(world, "desktop")
    notice = Alarm(
        "",
        "agent-restored",
        "crashed, and was restored",
        "",
        agent=AgentStop("1", "restored", "web", "claude"),
    )
    with open_store(load()) as db:
        agent_incidents.notice(db, notice, clock.now())
    assert "Notice: web (claude): crashed, and was restored" in world.fm("alarm", "list").stdout
    assert ": 0 incidents" in world.fm("report").stdout


@pytest.mark.parametrize("span", [120, 7 * 60, 12 * HOUR, 2 * 86400, 35 * 86400, 366 * 86400])
def test_the_axis_has_ticks_that_do_not_touch(span):
    ticks = strips.axis(local(6, 7) - span, local(6, 7)).split("|")[1:]
    assert len(ticks) >= 2 and all(tick.endswith(" ") for tick in ticks[:-1])


def test_a_time_of_day_is_the_last_one_that_has_passed():
    now = local(6, 7)
    assert [past_time("--since", each, now) for each in ("23:00", "6:00", "07:00", "2h")] == [
        local(5, 23),
        local(6, 6),
        local(5, 7),
        local(6, 5),
    ]


@pytest.mark.parametrize("wrong", ["24:00", "7:5", "07:60", "7:00pm"])
def test_a_wrong_time_says_what_is_accepted(world, wrong):
    with pytest.raises(UsageError, match="from 00:00 to 23:59"):
        past_time("--since", wrong, 0)
    configure(world, summary_at=wrong)
    with pytest.raises(ConfigError, match="from 00:00 to 23:59"):
        load()


def test_a_summary_of_300_agents_fits_with_those_that_wait_first(world):
    now = time.time()
    with open_store(load()) as db, transaction(db):
        for number in range(300):
            last = ("asking", "permission") if number >= 297 else ("idle", "")
            live_through(db, f"agent-{number}", (now - 2 * HOUR, "working", ""), (now - HOUR, *last))
    message = summary.compose(report(load(), now - 3 * HOUR, now)._replace(monitor_is_down=False), "box")
    head, *rows, rest = message.body.splitlines()
    assert (message.title, message.urgent) == ("Summary: 3 waiting for you", False)
    assert 1800 < len(message.summary) <= 1900 and "300 agents worked 300h" in head
    assert rows[:3] == [f"agent-{number}: asks for permission (1h)" for number in (297, 298, 299)]
    assert rest == f"And {300 - len(rows)} more. Run: fm-guardian report"


def test_a_summary_that_reaches_nobody_is_a_failure(world):
    configure(world, "command:exit 3")
    assert "FAILED: exited 3" in world.fm("report", "--send", code=1).stdout
    assert reach().state == "nobody"


def test_install_sets_the_summarys_timer_and_its_unit_sends(world, manager):
    channel, got = recorder(world)
    configure(world, channel, summary_at="7:30")
    world.config.write_text(world.config.read_text() + '[agents]\nignore = ["*"]\n')
    assert "each day at 07:30" in world.fm("install", "--agents").stdout
    assert "07:30:00" in manager.show(units.SUMMARY_TIMER, "TimersCalendar")
    assert manager.active(units.SUMMARY_TIMER)
    manager.ctl("start", units.SUMMARY)
    assert got()[-1].startswith("Since ")
    world.fm("uninstall")
    assert manager.active("fm-guardian*") == []
