"""One message for each cause; priorities; snoozing and removing."""

import json
import re
import threading
import time

import pytest

from fm_guardian.alarms import agent_incidents, dispatch, kinds, network_worker, standby, wording
from fm_guardian.alarms.incidents import AgentStop, Alarm
from fm_guardian.alarms.message import Message, Tone
from fm_guardian.host import clock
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


def stopped(name, code, cause, fix="Attach", kind=kinds.AGENT_STOP, origin="", **fields):
    agent = AgentStop(f"tag-{name}", "s", name, "claude", cause=code, **fields)
    return Alarm("", kind, cause, fix, origin=origin, agent=agent)


def logged_out(number, **fields):
    return stopped(f"a{number}", "login", "stopped: needs a login", origin="claude needs a login", **fields)


def lost(number, code="tmux", cause="crashed"):
    return stopped(f"a{number}", code, cause, f"Run `resume a{number}`.", kinds.AGENT_END)


def names_in(text):
    return set(re.findall(r"\ba\d+\b", text))


def test_newcomers_wait_one_interval_together_and_all_remind_and_recover_as_one(got):
    alarms = [logged_out(number) for number in range(12)]
    for alarm in alarms:
        record(alarm)
        after(10)
    after(60)
    assert [len(names_in(line)) for line in got()] == [1, 6, 5]
    after(1650)
    assert got()[3].startswith("Still: 12 agents (a0, a1, ") and "): stopped: needs a login." in got()[3]
    after(1900)  # a newcomer's own first reminder would be due
    assert len(got()) == 4
    for alarm in alarms:
        close(alarm)
        after(10)
    after(3600)
    (recovery,) = got()[4:]
    assert recovery.startswith("Recovered after ") and "12 agents" in recovery


def test_a_newcomer_that_ends_while_it_waits_is_named_in_the_recovery_notice(got):
    for step in (record, close):
        for number in range(2):
            step(logged_out(number))
            after()
    assert [(line.startswith("Recovered"), names_in(line)) for line in got()] == [
        (False, {"a0"}),
        (True, {"a0", "a1"}),
    ]


def test_the_limits_of_two_accounts_are_two_causes(got):
    for number, (account, until) in enumerate(
        [("work", 6000), ("home", 6000), ("work", 9000), ("work", 6001)]
    ):
        record(stopped(f"a{number}", "limit", "at its limit", origin="limited", account=account, until=until))
        after()
    assert list(map(names_in, got())) == [{"a0"}, {"a1"}, {"a2"}]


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
    assert message.startswith("300 agents (a0, ") and len(names_in(message)) == 300


def test_each_agent_of_one_crash_is_named_with_its_own_cause_and_fix(got):
    gone = [lost(n, "tmux/folder-gone", f"crashed; its folder /src/{'x' * 80}{n} is gone") for n in range(20)]
    record(*gone, *map(lost, range(20, 40)))
    after()
    assert 1 < len(got()) < 4 and max(map(len, got())) <= wording.BODY_LIMIT
    assert all(f"{alarm.agent.name} (claude): {alarm.cause}" in "".join(got()) for alarm in gone)
    assert all(f"`resume a{number}`" in "".join(got()) for number in range(40))


def test_300_agents_of_one_crash_are_all_named_in_a_few_messages(got):
    rare = lost(0, "tmux/dialog", "waits at a trust dialog")
    record(*(lost(n, cause=f"crashed in /src/{n}") for n in range(1, 300)), rare)
    after()
    assert len(got()) <= 3 and len(names_in("".join(got()))) == 300
    assert "a0 (claude): waits at a trust dialog" in got()[-1] and "`resume a0`" in got()[-1]


def test_a_dead_session_explains_an_undelivered_digest_which_then_waits_one_interval(got):
    symptom = dead(cause="2 updates wait", kind=kinds.AWAY_UNDELIVERED)
    for alarm in (dead(), symptom, symptom._replace(home="/homes/other")):
        record(alarm)
        after(5)
    assert [line.partition(". ")[0] for line in got()] == [
        "/homes/main: the session is gone",
        "/homes/other: 2 updates wait",
    ]
    after(51)
    assert got()[2].startswith("/homes/main: 2 updates wait")


def test_homes_and_agents_share_a_crash_of_tmux_and_a_second_one_is_news(got):
    for alarm in (lost(0), lost(1), dead()._replace(shared_cause="tmux")):
        record(alarm)
        after(20)
    assert len(got()) == 1
    after(170)
    assert "a1 (claude)" in got()[1] and "/homes/main" in got()[1]
    record(lost(2))
    after()
    assert names_in(got()[2]) == {"a2"}


def test_restores_after_one_crash_share_a_notice(got):
    for number in range(5):
        notice = lost(number, cause=f"was restored after {number}s")
        notice = notice._replace(kind=kinds.AGENT_RESTORED, origin="restored after the tmux server died")
        with open_store(load()) as db:
            agent_incidents.notice(db, notice, clock.now())
        after(20)
    after(60)
    assert got() == [" | ".join(f"a{n} (claude): was restored after {n}s." for n in range(5))]


def test_a_full_disk_is_one_cause(got):
    for kind in (kinds.WATCHER_CANNOT_WRITE, kinds.AWAY_CANNOT_WRITE):
        record(dead(cause="cannot write", kind=kind)._replace(shared_cause=kinds.DISK_FULL))
        after(5)
    assert len(got()) == 1


def test_two_tasks_that_quote_a_full_disk_get_an_alarm_each(got):
    for name in ("a0", "a1"):
        record(stopped(name, "blocked", 'is blocked: "No space left on device"'))
        after()
    assert list(map(names_in, got())) == [{"a0"}, {"a1"}]


def test_the_title_says_who_and_what_and_only_what_needs_a_person_is_urgent(world, phone):
    configure(world, phone.url, group_wait=0)
    limit = stopped("api", "limit", "at its usage limit; more", kind=kinds.AGENT_LIMIT, project="shop")
    limit = limit._replace(headline="at its usage limit until 04:00")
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
        "api (shop): at its usage limit until 04:00",
    ]
    assert [request.priority for request in phone.requests] == ["max", "low", "low", "max"]


@pytest.mark.parametrize(
    ("url", "urgent", "quiet"),
    [
        ("ntfys://ntfy.sh/topic", "max", "low"),
        ("ntfys://ntfy.sh/topic?priority=high", "high", "low"),
        (f"pover://{'u' * 30}@{'a' * 30}", 1, -1),
        ("gotify://example.org/token?format=text", 8, 0),
    ],
)
def test_apprise_takes_our_priority_and_the_urls_own_holds_for_a_loud_message(url, urgent, quiet):
    urls = (network_worker.with_priority(url, Message(Tone.INFO, "", "", "", each)) for each in (True, False))
    assert [network_worker.apprise_plugin(each).priority for each in urls] == [urgent, quiet]


def test_a_service_with_less_room_gets_every_line_in_parts():
    body = "\n".join(f"a{number}: {'word ' * 30}end" for number in range(11))
    parts = network_worker.fitted(body, 1024)
    assert (len(parts), "\n".join(parts)) == (2, body) and max(map(len, parts)) <= 1024
    assert list(map(len, network_worker.fitted(body, 160))) == [160]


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
    assert not standby.channels(load())
