"""Incidents, reminders, retries and recovery, through real command channels."""

import os
import re
import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fm_guardian.alarms import channels, dispatch, history, incidents, outbox, policy, unit_failure, wording
from fm_guardian.alarms.incidents import Incident, Outcome
from fm_guardian.host import clock, units
from fm_guardian.settings import config_path, load
from fm_guardian.store import pauses
from fm_guardian.store.database import open_store, transaction
from tests.support.alarms import close, configure, dead, deliveries, let_pass, reach, record, recorder
from tests.support.world import COMMAND, wait_for


def send():
    with open_store(load()) as db:
        dispatch.send_due(load(), db)


def after(seconds):
    let_pass(seconds)
    send()


def flaky(world):
    """A channel that works once `up` exists: (channel, up, its tries, its messages)."""
    channel, got = recorder(world, "flaky")
    up, tries = world.root / "up", world.root / "tries"
    tries.touch()
    text = f"command:printf x >> {tries}; test -e {up} && {channel.removeprefix('command:')}"
    return text, up, lambda: len(tries.read_text()), got


def test_an_incident_opens_once_and_keeps_its_latest_cause(world):
    pager, got = recorder(world)
    configure(world, pager)
    assert record(dead(), dead(cause="the relaunch failed")) == [True, False]
    send()
    assert [close(dead()), close(dead())] == [True, False]
    send()
    send()
    alarm, recovery = got()
    assert alarm.startswith("/homes/main: the relaunch failed. It has lasted ")
    assert alarm.endswith("Start it again.")
    assert recovery.startswith("Recovered after ")
    assert world.log().count("\tERROR\thome=/homes/main\tclass=-\taction=escalate\tdetail=the session") == 1
    assert world.log().count("action=escalate") == world.log().count("action=recovered") == 1


def test_an_ended_alarm_that_reached_nobody_goes_to_the_mended_channel_alone(world):
    pager, got = recorder(world)
    late, got_late = recorder(world, "late")
    configure(world, "command:false")
    record(dead())
    send()
    close(dead())
    configure(world, "command:false", pager)
    send()
    assert "It lasted" in got()[0] and got()[1].startswith("Recovered")
    assert reach().state == "reached"
    configure(world, "command:false", pager, late)
    send()
    assert (len(got()), got_late()) == (2, [])


def test_reminders_double_up_to_eight_hours(world):
    pager, got = recorder(world)
    configure(world, pager)
    record(dead())
    send()
    for count, minutes in enumerate([30, 60, 120, 240, 480, 480], 1):
        after(minutes * 60 - 120)
        assert len(got()) == count
        after(120)
        assert len(got()) == count + 1
    assert all(line.startswith("Still: ") for line in got()[1:])


def test_a_failure_backs_off_and_uses_up_no_cooldown(world):
    channel, up, tries, got = flaky(world)
    configure(world, channel, retry_after="2m")
    record(dead())
    world.fm("alarm", "send", code=1)  # another process: all of this is in the store
    for count, wait in enumerate([120, 240, 480, 600, 600], 1):
        after(wait - 60)
        assert tries() == count
        after(60)
        assert tries() == count + 1
    assert (reach().state, reach().detail) == ("nobody", "channel 1 (command): exited 1")
    assert world.log().count("alarm-failed") == world.log().count("reached-nobody") == 1
    up.touch()
    world.fm("alarm", "send", "--now")
    assert len(got()) == 1 and not got()[0].startswith("Still")
    assert reach().state == "reached"
    after(1700)
    assert len(got()) == 1


def test_a_retry_goes_only_to_the_channel_that_failed(world):
    (channel, _, tries, _), (pager, got) = flaky(world), recorder(world)
    configure(world, channel, pager)
    record(dead())
    send()
    after(40)
    assert (tries(), len(got()), reach().state) == (2, 1, "reached")


def test_an_incident_that_ended_unheard_is_still_told(world):
    channel, up, _, got = flaky(world)
    configure(world, channel)
    record(dead())
    send()
    close(dead())
    up.touch()
    after(3600)
    alarm, recovery = got()
    assert "and ended 1h ago" in alarm and recovery.startswith("Recovered")


def test_many_homes_make_one_message_but_the_seam_is_called_for_each(world):
    pager, got = recorder(world)
    seam = world.script("seam", f'echo "$MARK|$#|$1" >> {world.root}/calls')
    configure(world, pager)
    homes = [f"/homes/mate-{number:02}" for number in range(40)]
    record(*map(dead, homes))
    world.fm("alarm", "send", env={"FM_GUARDIAN_ESCALATE_CMD": seam, "MARK": "inherited"})
    (message,) = got()
    assert all(os.path.basename(home) in message for home in homes)
    assert (world.root / "calls").read_text().splitlines() == [f"inherited|2|{home}" for home in homes]


def test_a_flapping_home_pages_twice_and_recovers_once_it_holds(world):
    pager, got = recorder(world)
    configure(world, pager)
    for _ in range(10):
        record(dead())
        after(30)
        close(dead())
        after(30)
    assert [line.startswith("Recovered") for line in got()] == [False, True, False]
    assert "has happened before" in got()[2]
    after(1800)
    assert len(got()) == 4 and got()[3].startswith("Recovered")
    record(dead())
    send()
    assert len(got()) == 5 and "has happened before" not in got()[4]


def test_a_third_death_in_a_row_is_told_once_it_lasts(world):
    pager, got = recorder(world)
    configure(world, pager)
    for _ in range(2):
        record(dead())
        after(120)
        close(dead())
        after(120)
    record(dead())
    after(30)
    assert len(got()) == 3
    after(31)
    assert len(got()) == 4 and got()[3].startswith("/homes/main: the session is gone")
    close(dead())
    record(dead()._replace(fix="Log in."))  # a new thing to do never waits
    send()
    assert got()[4].endswith("Log in.")


@pytest.mark.parametrize("step", [7200, -7200], ids=["suspend", "correction"])
def test_a_move_of_the_wall_clock_moves_no_duration_reminder_or_retry(world, step):
    (channel, _, tries, _), (pager, got) = flaky(world), recorder(world)
    configure(world, channel, pager, retry_after="5m")
    record(dead())
    send()
    with open_store(load()) as db:
        db.execute("UPDATE deliveries SET at = at - ?", (step,))
        db.execute("UPDATE incidents SET opened = opened - :s, began = began - :s", {"s": step})
    send()
    assert (tries(), len(got())) == (1, 1)
    after(1800)
    assert tries() == 2 and re.match("Still: .* It has lasted 3[12]m ", got()[1])
    close(dead())
    after(7200)
    assert re.match("Recovered after 3[12]m: ", got()[2])


def test_alarm_send_finishes_though_the_config_is_edited_meanwhile(world):
    pager, got = recorder(world)
    configure(world, f"{pager}; echo >> {config_path()}")
    record(dead())
    close(dead())
    world.fm("alarm", "send")
    assert [line.startswith("Recovered") for line in got()] == [False, True]


def test_any_other_sender_leaves_the_rest_to_the_channels_of_an_edited_config(world):
    pager, got = recorder(world)
    configure(world, f"{pager}; echo >> {config_path()}")
    record(dead())
    close(dead())
    send()
    assert len(got()) == 1


def test_the_failure_handler_heeds_an_edit_from_before_it_began_to_send(world, monkeypatch):
    def edit_and_observe(unit, _):
        configure(world, "command:true")
        return unit_failure.UnitFailure(unit, True, "timeout", "", "")

    pager, got = recorder(world)
    configure(world, pager)
    record(dead())
    close(dead())
    monkeypatch.setattr(unit_failure, "observe", edit_and_observe)
    unit_failure.handle(units.SENDER)
    assert len(got()) == 1 and "the alarm sender failed" in got()[0]


def test_a_late_recovery_notice_never_follows_a_new_alarm(world):
    channel, up, _, got = flaky(world)
    configure(world, channel)
    record(dead())
    close(dead())
    send()
    record(dead())
    up.touch()
    after(60)
    assert [line.startswith("Recovered") for line in got()] == [False]


def test_a_paused_home_gets_no_reminders(world):
    pager, got = recorder(world)
    configure(world, pager)
    record(dead())
    send()
    with open_store(load()) as db:
        pauses.put(db, dead().home, pauses.Pause(0, None, "maintenance"))
        after(7200)
        assert len(got()) == 1
        pauses.drop(db, dead().home)
    send()
    assert len(got()) == 2


def test_a_clock_that_steps_back_silences_nothing(world):
    channel, up, _, got = flaky(world)
    configure(world, channel)
    record(dead())
    send()
    up.touch()
    after(-86400)
    send()
    assert len(got()) == 1


def test_a_new_channel_hears_of_what_is_open_and_not_of_what_was_told_and_ended(world):
    (channel, up, *_), (pager, got) = flaky(world), recorder(world)
    configure(world, channel)
    up.touch()
    record(dead("/homes/over"))
    send()
    up.unlink()
    record(dead("/homes/open"))
    send()
    close(dead("/homes/over"))
    configure(world, pager)
    send()
    assert len(got()) == 1 and "/homes/open" in got()[0] and "over" not in got()[0]
    assert sorted(delivery.state for delivery in deliveries()) == ["dropped", "sent", "sent"]


def test_the_outbox_and_the_history_are_bounded(world):
    channel, up, _, _ = flaky(world)
    configure(world, channel)
    record(dead("/homes/unheard"))
    close(dead("/homes/unheard"))
    send()
    after(90000)
    assert [delivery.state for delivery in deliveries()] == ["dropped"]
    up.touch()
    record(dead(cause="x" * 100_000))
    for _ in range(outbox.REMINDERS_KEPT + 5):
        after(30000)
    assert len(deliveries()) == 2 + outbox.REMINDERS_KEPT
    with open_store(load()) as db, transaction(db):
        for number in range(incidents.KEPT + 20):
            incidents.insert(db, dead(f"/h{number}"), clock.now(), Outcome.RECOVERED)
        assert len(history.incidents_since(db, 0)) == incidents.KEPT + 1
        assert [len(found.cause) for found in incidents.open_incidents(db)] == [incidents.CAUSE_LIMIT]


def test_twenty_senders_at_once_send_once(world):
    pager, got = recorder(world)
    go = world.root / "go"
    configure(world, f"{pager}; until test -e {go}; do sleep 0.05; done", timeout="2m")
    record(dead())
    senders = [world.spawn(COMMAND, "alarm", "send", stdout=subprocess.DEVNULL) for _ in range(20)]

    def at_the_lock(process):
        folder = f"/proc/{process.pid}/fd"
        return any(os.readlink(f"{folder}/{name}").endswith("sender.lock") for name in os.listdir(folder))

    for process in senders:
        wait_for(lambda process=process: at_the_lock(process), timeout=120)
    go.touch()
    assert [process.wait(120) for process in senders] == [0] * 20
    assert len(got()) == 1


def test_with_nothing_due_nothing_heavy_is_imported(world, phone):
    configure(world, phone.url)
    record(dead())
    send()
    code = """
import sys
from fm_guardian.alarms import dispatch, last_good, ping
from fm_guardian.host import clock
from fm_guardian.settings import load
from fm_guardian.host import units
from fm_guardian.store.database import open_store
units.mark_in_unit()
with open_store(load()) as db:
    dispatch.send_due(load(), db)
ping.after_pass(load(), good=True)
last_good.remember(load())
print(*{"apprise", "asyncio", "dbus_next", "subprocess", "typer"} & set(sys.modules))"""
    assert world.run(sys.executable, "-c", code).stdout == "\n"
    assert len(phone.messages) == 1


@given(st.lists(st.tuples(st.text(max_size=300), st.text(max_size=1000)), min_size=1, max_size=30))
def test_a_message_is_printable_and_bounded(troubles):
    entries = [
        policy.OutboxEntry(
            Incident(1, home, "guardian-dead", cause * 20, "", clock.now(), None, 0),
            channels.parse("desktop", ""),
            policy.SendDecision(policy.SendReason.NEW),
        )
        for home, cause in troubles
    ]
    message = wording.first_page(entries, "host", clock.now()).message
    assert message.title.isprintable() and message.summary.isprintable()
    assert len(message.body) <= wording.BODY_LIMIT


def test_a_notice_that_fails_after_it_was_dropped_is_not_left_pending(world):
    stall, stalled = world.root / "stall", world.root / "stalled"
    wait = f"touch {stalled}; while test -e {stall}; do sleep 0.05; done; exit 1"
    configure(world, f"command:if test -e {stall}; then {wait}; fi")
    record(dead())
    send()
    close(dead())
    stall.touch()
    sender = threading.Thread(target=send)
    sender.start()
    wait_for(stalled.exists, "the recovery notice to be on its way")
    record(dead())
    stall.unlink()
    sender.join(30)
    states = sorted((delivery.message, delivery.state) for delivery in deliveries())
    assert states == [("alarm", "sent"), ("alarm", "sent"), ("recovery", "dropped")]


def test_a_channel_that_is_put_back_is_pending_again(world):
    configure(world, "command:false")
    record(dead())
    send()
    configure(world, "command:true")
    send()
    configure(world, "command:false")
    after(3600)
    assert [delivery.state for delivery in deliveries()] == ["pending", "sent"]
