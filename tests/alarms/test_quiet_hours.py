"""When the quiet hours are, what is loud in them, and the morning's repeat."""

import time
from datetime import datetime
from pathlib import Path

import pytest

from fm_guardian.alarms import by_hand, dispatch, kinds, last_good, quiet_hours
from fm_guardian.alarms.incidents import AgentStop, Alarm, Outcome
from fm_guardian.errors import ConfigError
from fm_guardian.operate import bedtime
from fm_guardian.settings import config_path, load
from fm_guardian.settings.loading import resolve
from fm_guardian.store import agent_rows
from fm_guardian.store.agent_rows import AgentRow, Next, NextAction, StopOwner
from fm_guardian.store.database import open_store
from fm_guardian.store.monitor_lock import MonitorBeat, MonitorLock
from tests.support.alarms import close, configure, dead, deliveries, hours_from_now, let_pass, record

STANDSTILL = "No agent is seen working or due to go on."


def hours(written):
    return resolve({"alarms.quiet_hours": written}, {}).quiet_hours


@pytest.mark.parametrize(
    ("understood", "forms"),
    [
        ("23:00-07:00", ["23-7", " 23:00 - 7:00 ", "11pm-7am", "23.00–07.00", "23—7", "11 p.m. to 7 a.m."]),
        ("23:00-07:00", ["2300-0700", "23h-7h", "11pm-07:00", "23:00-7am"]),
        ("23:30-07:00", ["11:30 PM – 7 AM", "11:30\u202fPM\u00a0-\u00a07\u202fAM"]),
        ("00:00-12:00", ["12am-12pm", "24:00-12:00", "0-12"]),
        ("", ["", " "]),
    ],
)
def test_the_hours_are_read_as_people_type_them(understood, forms):
    assert {hours(form) for form in [*forms, understood]} == {understood}


@pytest.mark.parametrize(
    "written",
    [
        "23",
        "7-7",
        "0-24",
        "25-7",
        "24:30-7",
        "23:60-7",
        "13pm-7am",
        "11-7am",
        "night",
        "1-2,3-4",
        23,
        True,
        [23, 7],
    ],
)
def test_other_hours_get_the_right_form(written):
    with pytest.raises(ConfigError, match=r'quiet_hours must be .* such as "23:00-07:00"'):
        hours(written)


def test_doctor_shows_how_the_hours_were_understood(world):
    configure(world, quiet_hours="11-7")
    (found,) = [each for each in bedtime.examine([]) if each.check == "quiet-hours"]
    assert found.detail.startswith("11:00-07:00 (20 h a day)") and found.state == "warn"


@pytest.fixture
def berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("written", "first", "end"),
    [
        ("23-7", "2026-01-10T23:00+01", "2026-01-11T07:00+01"),
        ("13-15", "2026-01-10T13:00+01", "2026-01-10T15:00+01"),
        ("23-7", "2026-03-28T23:00+01", "2026-03-29T07:00+02"),
        ("23-2:30", "2026-03-28T23:00+01", "2026-03-29T03:00+02"),  # the clocks skip 02:30
        ("2:30-7", "2026-03-29T03:00+02", "2026-03-29T07:00+02"),
        ("23-7", "2026-10-24T23:00+02", "2026-10-25T07:00+01"),
        ("23-2:30", "2026-10-24T23:00+02", "2026-10-25T02:30+02"),  # they show 02:30 twice
        ("2:30-7", "2026-10-25T02:30+02", "2026-10-25T07:00+01"),
    ],
)
def test_they_begin_once_and_end_once_across_midnight_and_a_change_of_the_clocks(berlin, written, first, end):
    first, end = (int(datetime.fromisoformat(each).timestamp()) for each in (first, end))
    for now in range(first - 4 * 3600, end + 4 * 3600, 60):
        assert quiet_hours.began(hours(written), now) == (first if first <= now < end else None)


class Night:
    """A store in quiet hours, whose monitor is this test."""

    def __init__(self, world):
        self.world, self.path, self.lock = world, world.root / "messages", MonitorLock(load())
        self.path.touch()
        self.set_hours(hours_from_now(-3, 3))
        self.lock.take()

    def set_hours(self, written):
        pager = f'command:echo "$FM_ALARM_QUIET $1" >> {self.path}'
        configure(self.world, pager, group_wait=0, quiet_hours=written)

    def put(self, name, state, owner=None, action=NextAction.NONE, at=None):
        row = AgentRow(name, name, "claude", 1, state, time.time(), next=owner and Next(owner, action, at))
        with open_store(load()) as db:
            agent_rows.put(db, row)

    def stop(self, name, kind=kinds.AGENT_STOP):
        self.put(name, "asking", StopOwner.PERSON)
        alarm = Alarm("", kind, "asks", "Attach.", agent=AgentStop(name, str(time.time()), name))
        record(alarm)
        return alarm

    def send(self, after=0):
        """The loud and the quiet messages that go once that many seconds have passed."""
        let_pass(after)
        self.lock.beat()
        self.path.write_text("")
        settings = last_good.load_or_last_good()[0]
        with open_store(settings) as db:
            db.execute("UPDATE agent_spells SET first = first - :s, last = last - :s", {"s": after})
            dispatch.send_due(settings, db)
        lines = self.path.read_text().splitlines()
        return tuple([line[2:] for line in lines if line[0] == mark] for mark in "01")

    def counts(self, after=0):
        return tuple(map(len, self.send(after)))


@pytest.fixture
def night(world):
    made = Night(world)
    made.put("busy", "working")
    yield made
    made.lock.close()


@pytest.mark.parametrize(
    ("state", "owner", "action", "is_loud"),
    [
        ("working", None, "", False),
        ("crashed", StopOwner.GUARDIAN, NextAction.RESTORE, False),
        ("error", StopOwner.GUARDIAN, NextAction.CONTINUE, False),
        ("limited", StopOwner.GUARDIAN, NextAction.WATCH, False),
        ("asking", StopOwner.PERSON, NextAction.DENY, False),
        ("asking", StopOwner.SESSION, "", False),
        ("idle", None, "", True),
        ("unknown", StopOwner.GUARDIAN, NextAction.WATCH, True),
        ("limited", StopOwner.PERSON, "", True),
        ("stalled", StopOwner.PERSON, "", True),
        ("error", StopOwner.PERSON, NextAction.CONTINUE, True),
        ("asking", StopOwner.NOBODY, "", True),
    ],
)
def test_a_stop_is_loud_unless_another_agent_works_or_is_due_to(night, state, owner, action, is_loud):
    night.put("busy", state, owner, action)
    night.stop("a1")
    assert night.counts() == ((1, 0) if is_loud else (0, 1))


def test_a_standstill_is_one_loud_message_and_the_next_one_is_another(night):
    night.stop("a1")
    assert night.counts() == (0, 1) and night.counts(1900) == (0, 0)
    last = night.stop("busy")
    (loud,), quiet = night.send()
    assert loud.startswith("busy: asks.") and loud.endswith(f"{STANDSTILL} 1 more waiting for you: a1.")
    night.stop("a2")
    assert not quiet and night.counts(100) == (0, 1) and night.counts(3700) == (0, 0)
    night.put("busy", "working")
    close(last, Outcome.WENT_ON)
    assert night.counts(10) == (0, 1)
    night.stop("busy")
    assert night.counts() == (1, 0)


@pytest.mark.parametrize("action", [NextAction.CONTINUE, NextAction.WATCH])
@pytest.mark.parametrize(("hours", "counts"), [(2, (0, 1)), (5 * 24, (1, 0))])
def test_a_limit_that_outlasts_the_night_keeps_no_stop_silent(night, action, hours, counts):
    night.put("busy", "limited", StopOwner.GUARDIAN, action, time.time() + hours * 3600)
    night.stop("a1")
    assert night.counts() == counts


def test_a_stop_does_not_ring_again_after_each_turn_of_another_agent(night):
    night.stop("a1", kinds.AGENT_END)
    night.send()
    loud = []
    for _ in range(4):
        night.put("busy", "working")
        night.send(10)
        night.put("busy", "idle")
        loud.append(night.counts(70)[0])
    assert loud == [1, 0, 0, 0]
    night.put("busy", "working")
    night.stop("a2")
    assert night.counts(10) == (0, 1)
    night.put("busy", "idle")
    assert night.counts(70) == (1, 0)


def test_a_standstill_that_takes_many_messages_rings_once(night):
    for at in range(60):
        record(dead(f"/homes/{'long' * 10}{at}", f"is gone ({at})"))
    night.put("busy", "idle")
    (loud,), quiet = night.send()
    assert len(loud) <= 1900 and STANDSTILL in loud and len(quiet) > 1


@pytest.mark.parametrize("was_told_by_day", [False, True])
def test_the_last_agent_finishing_is_loud_only_if_a_stop_is_open(night, was_told_by_day):
    night.put("busy", "idle")
    assert night.counts(100) == (0, 0)
    night.put("busy", "working")
    night.set_hours("" if was_told_by_day else hours_from_now(-3, 3))
    night.stop("a1", kinds.AGENT_END)
    assert night.counts() == ((1, 0) if was_told_by_day else (0, 1))
    night.send(4 * 3600 * was_told_by_day)
    night.set_hours(hours_from_now(-3, 3))
    assert night.counts(100) == (0, 0)
    night.put("busy", "idle")
    assert night.counts(30) == (0, 0)  # it may be between two turns
    (loud,), _ = night.send(40)
    assert loud.startswith("Still: a1: asks.") and loud.endswith(STANDSTILL)
    assert night.counts(100) == (0, 0)


def test_a_standstill_that_was_told_by_day_is_not_told_again_as_the_hours_begin(night):
    night.set_hours("")
    night.stop("busy")
    assert night.counts() == (1, 0)
    night.set_hours(hours_from_now(-1, 3))
    assert night.counts(2 * 3600) == (0, 0)


def test_tries_that_leave_a_stop_open_start_no_new_standstill(night):
    night.stop("a1")
    night.send()
    night.stop("busy")
    assert night.counts() == (1, 0) and night.counts(100) == (0, 0)
    night.put("busy", "working")
    night.put("busy", "error", StopOwner.PERSON, NextAction.CONTINUE)
    assert night.counts(100) == (0, 0)


def test_our_own_failure_and_a_test_are_loud_and_low_memory_is_not(night):
    record(Alarm("", kinds.MEMORY, "is low", ""), dead(), Alarm("", kinds.MONITOR_DOWN, "is down", ""))
    (loud,), (quiet,) = night.send()
    assert "is down" in loud and "is low" in quiet and "the session is gone" in quiet
    by_hand.send_test(load(), "")
    assert night.path.read_text().splitlines()[-1].startswith("0 This is a test")


@pytest.mark.parametrize(("age", "counts"), [(10, (0, 1)), (300, (1, 0))])
def test_a_slow_monitors_rows_count_and_a_hung_ones_do_not(night, monkeypatch, age, counts):
    monkeypatch.setattr(MonitorLock, "holder", lambda _: MonitorBeat("1", age))
    night.stop("a1")
    assert night.counts() == counts


def test_with_no_monitor_or_no_store_a_stop_is_loud(night):
    night.lock.close()
    night.stop("a1")
    (loud,), _ = night.send()
    assert STANDSTILL not in loud
    night.lock.take()
    dispatch.send_directly(load(), [dead()])
    assert night.path.read_text().splitlines()[-1].startswith("0 /homes/main")


def test_the_morning_repeats_once_what_is_open_and_was_silent(night):
    night.stop("asks"), night.stop("ended", kinds.AGENT_END), night.stop("rests", kinds.AGENT_IDLE)
    over, _ = night.stop("over"), night.stop("snoozed")
    assert night.counts() == (0, 2)
    close(over, Outcome.WENT_ON)
    by_hand.snooze(load(), "snoozed", time.time() + 600)
    assert night.counts() == (0, 1) and {each.state for each in deliveries()} == {"sent"}
    night.set_hours(hours_from_now(-4, -2))
    (loud,), quiet = night.send()
    assert [line.split(": ")[1] for line in loud.split(" | ")] == ["asks", "ended"] and not quiet
    assert night.counts(500) == (0, 0)
    (loud,), _ = night.send(200)
    assert loud.startswith("Still: snoozed")


def test_a_pass_with_no_home_sends_the_repeat(night, world):
    night.stop("a1")
    assert night.counts() == (0, 1)
    night.set_hours(hours_from_now(-4, -2))
    world.configure(Path(config_path()).read_text() + '[agents]\nwatch = "all"\n')
    for _ in range(2):
        world.fm()
    assert [line[:11] for line in night.path.read_text().splitlines()[1:]] == ["0 Still: a1"]


def test_mistyped_hours_leave_the_last_good_ones_and_lose_no_alarm(night):
    last_good.remember(load())
    settings = load()
    night.set_hours("late")
    assert last_good.load_or_last_good()[0].quiet_hours == settings.quiet_hours
    for alarm in (dead(), Alarm("", kinds.CHANNEL_BROKEN, "is broken", "")):
        dispatch.raise_alarm(last_good.load_or_last_good()[0], alarm)
    assert [line[0] for line in night.path.read_text().splitlines()] == ["1", "0"]
