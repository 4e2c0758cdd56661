"""What each service is sent for a quiet message, and the room that is kept in ntfy's daily quota."""

import json
import time
from urllib.parse import parse_qsl

import pytest
import requests

from fm_guardian.alarms import channels, dispatch, kinds, network_worker, quota
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.alarms.message import Message, Tone
from fm_guardian.operate import bedtime
from fm_guardian.settings import load
from fm_guardian.store.database import open_store
from tests.support.alarms import close, configure, dead
from tests.support.fake_telegram import FakeTelegram
from tests.support.real_ntfy import RealNtfy

pytestmark = pytest.mark.usefixtures("world")

LOUD = Message(Tone.FAILURE, "title", "body", "")
BOTH = (LOUD, LOUD._replace(urgent=False))
PUSHOVER, DISCORD = f"pover://{'u' * 30}@{'a' * 30}", f"{'1' * 18}/{'t' * 64}"


@pytest.mark.parametrize(
    ("url", "field", "loud", "quiet"),
    [
        (PUSHOVER, "priority", "1", "-1"),
        (f"{PUSHOVER}?Priority=emergency", "priority", "2", "-1"),
        (f"prowl://{'a' * 40}", "priority", "1", "-1"),
        (f"discord://{DISCORD}", "flags", None, 4096),
        (f"discord://{DISCORD}?flags=4&format=markdown", "flags", 4, 4100),
        (f"https://discord.com/api/webhooks/{DISCORD}", "flags", None, 4096),
        ("gotify://127.0.0.1:{port}/token", "priority", 8, 0),
        ("bark://127.0.0.1:{port}/device?level=critical", "level", "critical", "passive"),
    ],
)
def test_the_request_says_how_loud_it_is(phone, monkeypatch, url, field, loud, quiet):
    def on_loopback(url, make=network_worker.apprise_plugin):
        plugin = make(url)
        if not plugin.host.startswith("127."):
            plugin.notify_url = phone.http("/api")
        return plugin

    monkeypatch.setattr(network_worker, "apprise_plugin", on_loopback)
    for message in BOTH:
        assert not network_worker._send_with_apprise(url.format(port=phone.port), message, 30).error
    bodies = [
        json.loads(one.body) if one.body[0] == "{" else dict(parse_qsl(one.body)) for one in phone.requests
    ]
    assert [body.get(field) for body in bodies] == [loud, quiet]


@pytest.mark.parametrize("answers", [False, True])
@pytest.mark.parametrize(("service", "option"), [(RealNtfy, "priority=high"), (FakeTelegram, "silent=no")])
def test_a_quiet_message_is_quiet_whatever_the_url_says(world, service, option, answers):
    with service() as phone:
        url = phone.answering_url if answers else phone.url
        configure(world, f"{url}{'&' if '?' in url else '?'}{option}")
        (channel,) = channels.route(load()).channels
        assert [channel.deliver(load(), message).error for message in BOTH] == ["", ""]
        assert [one.urgent for one in phone.history()] == [True, False]


def test_herdr_plays_no_sound_for_a_quiet_message(world):
    world.script("herdr", f'echo "$7" >> {world.root}/sounds')
    for message in BOTH:
        channels.parse("herdr", "").deliver(load(), message)
    assert (world.root / "sounds").read_text().split() == ["request", "none"]


def test_ntfy_sh_is_taken_to_allow_250_a_day_for_all_topics():
    first, second = (channels.parse(url, "") for url in ("ntfys://ntfy.sh/one", "ntfy://two"))
    room = []
    for _ in range(250):
        room.append(quota.has_room(second, quota.FOR_NEWS) + quota.has_room(second, quota.FOR_ACTION))
        quota.count(first)
    assert room == [2] * 150 + [1] * 50 + [0] * 50


def test_quiet_messages_leave_room_for_loud_ones_and_go_together_the_next_day(world, monkeypatch):
    today = time.time() // 86400 * 86400
    monkeypatch.setattr(quota, "time", type("Clock", (), {"time": lambda: today}))
    with RealNtfy(visitor_message_daily_limit=30, visitor_request_limit_exempt_hosts="") as phone:
        configure(world, phone.answering_url)
        for _ in range(4):  # the server counts what others send, too
            requests.post(f"{phone.server}/{phone.reply_topic}", data="tap", timeout=60)
        for at in range(3):  # an alarm, its recovery notice, and the deletion of its button
            dispatch.raise_alarm(load(), dead(f"/homes/early{at}"))
            dispatch.clear_alarm(load(), f"/homes/early{at}", kinds.DEAD)
        for at in range(25):
            dispatch.raise_alarm(load(), Alarm(f"/homes/h{at}", kinds.AGENT_IDLE, f"news {at}.", ""))
        assert 0 < sum("news" in one.text for one in phone.history()) <= 6
        assert any(each.check == "quota" for each in bedtime.examine([]))
        for at in range(10):
            dispatch.raise_alarm(load(), dead(f"/homes/late{at}"))
        assert sum(one.urgent and "late" in one.text for one in phone.history()) == 10

        before = len(phone.history())
        close(dead("/homes/late0"))
        phone._settings["visitor-message-daily-limit"] = 1000
        phone.down()
        phone.__enter__()  # which writes its settings again
        today += 86400
        with open_store(load()) as db:
            dispatch.send_due(load(), db)
        texts = [one.text for one in phone.history()]
        assert [sum(f"news {at}." in text for text in texts) for at in range(25)] == [1] * 25
        assert len(texts) == before + 2 and "Recovered" in texts[-1]
