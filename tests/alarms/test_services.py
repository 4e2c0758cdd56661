"""Channels do what their services document, and `alarm add` refuses what cannot work."""

import json
import re
import socket
import threading
import tomllib

import pytest

from fm_guardian.alarms import channels, dispatch, network_worker, ntfy, self_check
from fm_guardian.alarms.message import Message, Tone
from fm_guardian.settings import load
from tests.support.alarms import configure, dead
from tests.support.world import PROJECT

BOT = "123456789:hunter2_hunter2"


def outcome(text, body="trouble"):
    return channels.parse(text, "channel 1").deliver(load(), Message(Tone.FAILURE, "title", body, ""))


def warnings(world, check):
    found = world.fm_json("doctor", code=None)["checks"]
    return " ".join(f"{one['state']}: {one['detail']}" for one in found if one["check"] == check)


def as_apprise_reads(url):
    plugin = network_worker.apprise_plugin(url)
    server = f"http{'s' if plugin.secure else ''}://{plugin.host}{f':{plugin.port}' if plugin.port else ''}"
    token = plugin.token if plugin.auth == "token" else ""
    login = ":".join(plugin.request_auth) if plugin.user and not token else ""
    return (ntfy.PUBLIC_SERVER if plugin.mode == "cloud" else server), set(plugin.topics), login, token


@pytest.mark.parametrize(
    "url",
    [
        "ntfy://word",
        "ntfys://ntfy.sh/a/b",
        "https://ntfy.sh/a",
        "ntfy://host.example:8080/a,b?priority=high",
        "ntfys://me:p%40ss@host.example/a?to=b",
        "ntfys://tk_abc@host.example/a/b",
        "ntfys://host.example/a?token=abc",
        "ntfys://me:abc@host.example/a?auth=token",
        "ntfy://a/b?mode=cloud",
        "ntfy://host.example?to=a&mode=private",
    ],
)
def test_an_ntfy_url_is_read_as_apprise_reads_it(url):
    ours, (server, topics, login, token) = ntfy.parse(url), as_apprise_reads(url)
    assert (ours.server, set(ours.topics), ours.login, ours.token) == (server, topics, login, token)
    split = [as_apprise_reads(one) for one in ntfy.one_url_per_topic(url)]
    assert split == [(server, {topic}, login, token) for topic in ours.topics]


@pytest.mark.parametrize(
    ("url", "said"),
    [
        (f"tgram://{BOT}", "has no chat id"),
        ("ntfys://ntfy.sh", "names no topic"),
        ("ntfy://hunter2.example:8080", "names no topic"),
        ("ntfys://ntfy.sh/YOUR-TOPIC", "the topic of an example"),
    ],
)
def test_add_refuses_what_cannot_work_and_a_stored_one_loads_with_a_warning(world, url, said):
    refusal = world.fm("alarm", "add", url, code=2).stderr
    assert said in refusal and "hunter2" not in refusal and load().channels == ()
    configure(world, url)
    world.fm("config", "check")
    assert re.search(rf"warn: channel 1 \(\w+\) [a-z ]*{said}", warnings(world, "channels"))


def test_add_says_that_a_bare_word_is_a_public_topic(world):
    assert "public server ntfy.sh" in world.fm("alarm", "add", "ntfy://myserver").stderr
    assert world.fm("alarm", "add", f"tgram://{BOT}/1/2").stderr == ""
    assert channels.labels(load())[1:] == ["channel 2 (tgram) target 1", "channel 2 (tgram) target 2"]


def test_a_slow_server_gets_the_whole_timeout(world, phone):
    configure(world, timeout="2m")
    phone.delay = 5  # Apprise's own limit is 4 s
    assert outcome(phone.url).error == ""


def test_a_refused_topic_does_not_repeat_the_message_on_the_other(world, phone):
    configure(world, f"ntfy://127.0.0.1:{phone.port}/good/bad")
    phone.refused_topics = {"bad"}
    dispatch.raise_alarm(load(), dead())
    world.fm("alarm", "send", "--now", code=1)
    assert [json.loads(request.body)["topic"] for request in phone.requests].count("bad") == 2
    assert [message.topic for message in phone.messages] == ["good"]


@pytest.mark.parametrize(
    ("code", "error", "retry"),
    [
        (40301, "HTTP 403 (this login may not publish to the topic)", True),
        (42901, "HTTP 429 (too many requests)", True),
        (42908, "HTTP 429 (the daily quota of messages is used up)", False),
        (50001, "HTTP 500", True),
    ],
)
def test_ntfys_own_codes_give_the_cause_and_whether_to_retry(world, phone, code, error, retry):
    phone.status, phone.reply = code // 100, json.dumps({"code": code, "http": code // 100, "error": "no"})
    assert outcome(phone.url) == (error, retry, "")


def test_a_mail_server_that_refuses_the_login_is_named_and_not_retried(world):
    replies = {b"EHLO": b"250-mail\r\n250 AUTH PLAIN\r\n", b"AUTH": b"535 5.7.8 no\r\n"}

    def serve():
        with server.accept()[0] as client:
            client.sendall(b"220 mail\r\n")
            for line in client.makefile("rb"):
                client.sendall(replies.get(line[:4].upper(), b"221 bye\r\n"))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        options = "from=a@example.invalid&to=b@example.invalid&smtp=127.0.0.1&mode=insecure"
        result = outcome(f"mailto://me:pw@127.0.0.1:{server.getsockname()[1]}?{options}")
    assert result == ("SMTP 535 (the login was refused)", False, "")


def test_a_plugin_that_lacks_its_package_names_it(world):
    assert "paho-mqtt" in world.fm("alarm", "add", "mqtt://127.0.0.1/topic", code=2).stderr


def test_a_units_name_can_be_pasted_from_a_chat(world, phone):
    body = "See `journalctl --user -u fm-guardian-watcher@main-12.service`. fm-guardian-daemon@here-1.service"
    assert outcome(f"mmost://127.0.0.1:{phone.port}/3ccdd113474722377935511fc85d3dd4", body).error == ""
    text = json.loads(phone.requests[-1].body)["text"]
    assert "-u fm-guardian-watcher@main-12.service`" in text and "@here" not in text


@pytest.mark.parametrize(
    "url",
    [
        "ntfy://{}/topic",
        "gotify://{}/token",
        "mmost://{}/3ccdd113474722377935511fc85d3dd4",
        "rocket://web/token@{}/#room?avatar=yes",
        "matrix://user:token@{}?mode=slack&image=yes",
        "json://{}/",
        "kodi://{}",
    ],
)
def test_a_message_names_no_address_at_a_third_party(world, phone, url):
    outcome(url.format(f"127.0.0.1:{phone.port}"))
    sent = "".join(request.headers + request.body for request in phone.requests)
    assert "trouble" in sent and re.findall(r"https?:\S+", sent) == []


def test_an_icon_that_the_url_asks_for_is_kept(world, phone):
    outcome(f"{phone.url}&avatar_url={phone.http('/mine.png')}")
    assert f"X-Icon: {phone.http('/mine.png')}" in phone.requests[0].headers


@pytest.mark.parametrize("word", ["min", "low", "moderate", "normal", "HIGH", "max", "e", "1", "5", "x", ""])
def test_an_ntfy_priority_is_read_as_apprise_reads_it(word):
    url = f"ntfy://host.example/a?priority={word}"
    assert ntfy.parse(url).priority == network_worker.apprise_plugin(url).priority


def test_a_ping_to_an_unknown_check_fails_in_alarm_test_and_in_doctor(world, phone):
    configure(world, "command:true")
    assert "warn: nothing would report a dead host" in warnings(world, "ping")
    configure(world, "command:true", ping_url=phone.http("/uuid"))
    phone.reply = "OK (not found)"
    assert "ping_url: FAILED: the service knows no check" in world.fm("alarm", "test").stdout
    assert "fail: the last ping failed: the service knows no check" in warnings(world, "ping")
    phone.reply = "OK"
    assert world.fm_json("alarm", "test")["ping"] == {"error": ""}
    assert warnings(world, "ping").startswith("ok")


def test_doctor_warns_when_only_python_could_send(world):
    world.fm("alarm", "add", f"tgram://{BOT}/1")
    assert "warn: nothing would reach you if Python were gone" in warnings(world, "last-resort")
    world.fm("alarm", "add", "command:true")
    assert warnings(world, "last-resort").startswith("ok")


def test_the_pass_looks_for_every_dependency():
    wanted = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert sorted(self_check.PACKAGES) == sorted(one.partition(">")[0].replace("-", "_") for one in wanted)


def test_the_topic_of_an_example_is_refused_with_one_that_is_accepted(world):
    offered = world.fm("alarm", "add", "ntfys://ntfy.sh/YOUR-TOPIC", code=2).stderr.split()[-1]
    world.fm("alarm", "add", offered)
    assert load().channels == (offered,)
