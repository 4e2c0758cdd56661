"""One message for each cause; priorities; snoozing and removing."""

import json
import threading
import time

import pytest

from fm_guardian.alarms import dispatch, incidents, kinds, last_good, network_worker
from fm_guardian.alarms.channel_types import Message, Tone
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.settings import load
from fm_guardian.store.database import open_store
from tests.support.alarms import close, configure, dead, let_pass, record, recorder


@pytest.fixture
def got(world):
    pager, lines = recorder(world)
    configure(world, pager, group_wait=0)
    return lines


def after(seconds=0):
    let_pass(seconds)
    with open_store(load()) as db:
        dispatch.send_due(load(), db)


def logged_out(number):
    cause = f"a{number} (claude): stopped: needs a login"
    return Alarm("", f"agent-stop-a{number}/tag{number}/s", cause, "Attach", origin="claude needs a login")


def test_latecomers_go_with_the_reminder_and_all_recover_as_one(got):
    alarms = [logged_out(number) for number in range(30)]
    for alarm in alarms:
        record(alarm)
        after(10)
    assert len(got()) == 1
    after(1600)
    assert got()[1].startswith("Still: 30 agents (a0, a1, ") and "): claude needs a login." in got()[1]
    after(1900)  # a latecomer's own first reminder would be due
    assert len(got()) == 2
    for alarm in alarms:
        close(alarm)
        after(10)
    after(3600)
    (recovery,) = got()[2:]
    assert recovery.startswith("Recovered after ") and "30 agents" in recovery


def test_one_that_was_inhibited_is_listed_and_is_sent_if_it_outlasts_the_rest(world, got):
    for number in range(2):
        record(logged_out(number))
        after()
    assert "a1 (claude)" in world.fm("alarm", "list").stdout
    close(logged_out(0))
    after(30)
    assert len(got()) == 1
    after(31)
    alarm, recovery = got()[1:]
    assert alarm.startswith("a1 (claude): stopped") and recovery.startswith("Recovered after ")


def test_the_first_message_waits_for_the_rest(world):
    pager, got = recorder(world)
    configure(world, pager, group_wait=10)
    record(logged_out(0))
    sender = threading.Thread(target=after)
    sender.start()
    record(*map(logged_out, range(1, 300)))
    let_pass(10)
    sender.join()
    (message,) = got()
    assert message.startswith("300 agents (a0, ") and len(message) < 500


def test_a_dead_session_explains_an_undelivered_digest_until_it_is_back(got):
    symptom = dead(cause="2 updates wait", kind=kinds.AWAY_UNDELIVERED)
    for alarm in (dead(), symptom, symptom._replace(home="/homes/other")):
        record(alarm)
        after(5)
    assert [line.partition(". ")[0] for line in got()] == [
        "/homes/main: the session is gone",
        "/homes/other: 2 updates wait",
    ]
    close(dead())
    after(61)
    assert got()[2].startswith("/homes/main: 2 updates wait")


def lost(number, origin="the tmux server died"):
    return Alarm("", f"agent-end-a{number}/tag{number}/s", f"a{number} (pi): crashed", "", origin=origin)


def test_a_second_crash_of_tmux_is_news_and_a_dead_home_is_never_inhibited_for_good(got):
    for alarm in (lost(0), lost(1), dead()._replace(origin=lost(0).origin)):
        record(alarm)
        after(30)
    after(600)
    assert len(got()) == 1
    record(lost(2))
    after()
    after(1800)
    assert [line.partition(":")[0] for line in got()] == ["a0 (pi)", "a2 (pi)", "/homes/main"]


def test_restores_after_one_crash_share_a_notice(got):
    for number in range(5):
        notice = lost(number, "restored after the tmux server died")
        with open_store(load()) as db:
            kind = notice.kind.replace(kinds.AGENT_END, kinds.AGENT_RESTORED)
            incidents.insert(db, notice._replace(kind=kind), time.time(), closed=time.time())
        after(20)
    after(60)
    assert got() == ["5 agents (a0, a1, a2, a3, a4): restored after the tmux server died."]


def test_a_full_disk_is_one_alarm(got):
    for kind in (kinds.WATCHER_CANNOT_WRITE, kinds.AWAY_CANNOT_WRITE):
        record(dead(cause="cannot write: No space left on device", kind=kind))
        after(5)
    assert len(got()) == 1


def test_the_title_says_who_and_what_and_only_what_needs_a_person_is_urgent(world, phone):
    configure(world, phone.url, group_wait=0)
    limit = Alarm("", "agent-limit-api/t/s", "api (codex): at its usage limit until 04:00", "")
    for step in (lambda: record(dead(cause="the session is gone; unattended: a")), lambda: close(dead())):
        step()
        after()
    record(limit)
    after()
    world.fm("alarm", "test")
    sent = [json.loads(request.body) for request in phone.requests]
    assert [each["title"] for each in sent[:3]] == [
        "main: the session is gone",
        "main recovered",
        "api: at its usage limit until 04:00",
    ]
    assert [request.priority for request in phone.requests] == ["max", "low", "low", "max"]


@pytest.mark.parametrize(
    ("url", "urgent", "quiet"),
    [
        ("ntfys://ntfy.sh/topic", "max", "low"),
        ("ntfys://ntfy.sh/topic?priority=high", "high", "high"),
        (f"pover://{'u' * 30}@{'a' * 30}", 1, -1),
        ("gotify://example.org/token?format=text", 8, 0),
    ],
)
def test_apprise_takes_our_priority_unless_the_url_has_one(url, urgent, quiet):
    urls = (network_worker.with_priority(url, Message(Tone.INFO, "", "", "", each)) for each in (True, False))
    assert [network_worker.apprise_plugin(each).priority for each in urls] == [urgent, quiet]


def test_a_snooze_stops_only_that_names_reminders_and_runs_out(world, got):
    record(dead(), dead("/homes/other"))
    after()
    assert world.fm_json("alarm", "snooze", "main", "--for", "1h")["until"] > time.time() + 3000
    after(1900)
    assert got()[1].startswith("Still: /homes/other") and "main" not in got()[1]
    after(1800)
    assert got()[2].startswith("Still: /homes/main")
    assert "Those with an open alarm: main, other" in world.fm("alarm", "snooze", "mian", code=2).stderr
    assert "such as" in world.fm("alarm", "snooze", "--for", "soon", code=2).stderr


def test_a_channel_is_removed_by_its_number(world, phone):
    configure(world, "desktop", phone.url)
    refused = world.fm("alarm", "remove", phone.url, code=2).stderr
    assert "channel 1 (desktop); channel 2 (ntfy)" in refused and phone.topic not in refused
    world.fm("alarm", "remove", "2")
    assert load().channels == ("desktop",)
    world.fm("alarm", "remove", "1")
    assert load().channels == ()
    assert not last_good.standby_channels(load())
