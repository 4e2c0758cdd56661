"""`alarm add --answers`, and what `alarm list` and `config check` say of such a channel."""

import re

import pytest

from fm_guardian.alarms import channels, ntfy_channel
from fm_guardian.errors import ConfigError
from fm_guardian.settings import load
from fm_guardian.settings.loading import resolve
from tests.support import fake_telegram, real_ntfy
from tests.support.alarms import configure
from tests.support.fake_telegram import GROUP, OWNER, FakeTelegram
from tests.support.real_ntfy import RANDOM_TOPIC, RealNtfy

CHAT = f"tgram://{fake_telegram.TOKEN}"


def add(world, *words, code=0, **options):
    """All that it printed, which holds no secret. A refusal changes nothing."""
    before = load().channels
    done = world.fm("alarm", "add", *words, code=code, **options)
    said = done.stdout + done.stderr
    assert "s3cret" not in said and real_ntfy.TOKEN not in said
    assert code == 0 or load().channels == before
    return " ".join(said.split())


def test_it_names_each_access_rule_that_a_private_topic_lacks(world):
    with RealNtfy() as ntfy:
        for user, topic, wrong, right, fix in [
            ("guardian", ntfy.topic, "read-only", "read-write", "USER TOPIC read-write"),
            ("everyone", ntfy.topic, "read-only", "deny", "everyone TOPIC deny"),
            ("guardian", ntfy.reply_topic, "deny", "read-only", "USER TOPIC-answers read-only"),
            ("everyone", ntfy.reply_topic, "deny", "write-only", "everyone TOPIC-answers write-only"),
        ]:
            ntfy.access(user, topic, wrong)
            assert f"ntfy access {fix}" in add(world, ntfy.url, "--answers", code=2)
            ntfy.access(user, topic, right)
        said = add(world, "-", "--answers", input=ntfy.url)
        assert "will be sent the text of agents' requests" in said and "Each login that may read" in said
        assert load().channels == (ntfy.answering_url,) and ntfy.history() == []
        ntfy.down()
        assert "could not be checked: connection refused" in add(world, ntfy.answering_url, code=1)


def test_an_open_topic_needs_the_flag_and_a_random_name(world):
    with RealNtfy(private=False) as ntfy:
        assert "--open-topic needs --answers" in add(world, ntfy.url, "--open-topic", code=2)
        assert "anybody can read its topic" in add(world, ntfy.answering_url, code=2)
        said = add(world, ntfy.url.replace(ntfy.topic, "s3cret"), "--answers", "--open-topic", code=2)
        url = ntfy.url.replace(ntfy.topic, re.search("such as ([0-9a-f]+)", said)[1])
        assert "Anybody who knows the topic's name" in add(world, url, "--answers", "--open-topic")
        assert load().channels == (f"{url}?answers=open",)


def test_a_channel_that_is_there_is_changed_in_its_place(world):
    with FakeTelegram() as telegram:
        world.configure(f'[alarms]\nchannels = [\n  "{telegram.url}", # mine\n  "desktop",\n]\n')
        result = world.fm_json("alarm", "add", f"{telegram.url}&silent=yes", "--answers")
        assert (result["channel"], result["added"], result["changed"]) == ("channel 1 (tgram)", False, True)
        assert "Only your account can answer" in result["audience"]
        assert load().channels == (url := f"{telegram.url}&silent=yes&answers=yes", "desktop")
        with open(result["config"]) as config:
            assert "# mine" in config.read()
        assert "is already in" in add(world, url)
        assert "getUpdates" not in dict(telegram.calls)
    assert "  channel 1 (tgram) can answer\n  desktop\n" in world.fm("alarm", "list").stdout
    assert [one["answers"] for one in world.fm_json("alarm", "list")["routes"][0]["channels"]] == [
        True,
        False,
    ]
    world.fm("alarm", "remove", "1")
    assert load().channels == ("desktop",)


def test_a_bot_that_cannot_work_is_refused(world):
    with FakeTelegram() as telegram:
        assert "does not know its chat" in add(
            world, telegram.url.replace(f"/{OWNER}?", "/7?"), "--answers", code=2
        )
        telegram.webhook = "https://example.invalid/"
        assert "has a webhook" in add(world, telegram.url, "--answers", code=2)
        telegram.token = "1:other"
        assert "token was refused" in add(world, telegram.url, "--answers", code=2)


def test_another_service_is_refused_by_add_and_by_config_check(world):
    assert "only ntfy and Telegram can" in add(world, "command:echo s3cret", "--answers", code=2)
    configure(world, "json://127.0.0.1/s3cret?answers=yes")
    said = world.fm("config", "check", code=78).stderr
    assert "only ntfy and Telegram can" in said and "s3cret" not in said


@pytest.mark.parametrize(
    ("urls", "why"),
    [
        (["ntfys://host.invalid/s3cret?answers=maybe"], "none of yes, open and no"),
        (["ntfys://host.invalid/s3cret/other?answers=yes"], "exactly one topic"),
        ([f"ntfys://host.invalid/s3cret{'x' * 51}?answers=yes"], "leaves no room"),
        (["ntfys://host.invalid/s3cret?answers=open"], "long, random name"),
        ([f"{CHAT}/1/2?answers=yes"], "exactly one chat"),
        ([f"{CHAT}/1?to=2&answers=yes"], "exactly one chat"),
        ([f"{CHAT}/{GROUP}?answers=yes"], "not a private one"),
        ([f"{CHAT}/@news?answers=yes"], "not a private one"),
        ([f"{CHAT}/1?answers=open"], "only an ntfy topic"),
        ([f"{CHAT}/1?answers=yes&server=host"], "not a web address"),
        ([f"{CHAT}/1?answers=yes", f"{CHAT}/2?answers=yes"], r"channel 1 \(tgram\) takes its replies"),
    ],
)
def test_a_written_option_that_cannot_work_is_a_mistake(urls, why):
    with pytest.raises(ConfigError, match=f"cannot answer: .*{why}") as caught:
        channels.check(resolve({"alarms.channels": urls}, {}))
    assert caught.value.hint != channels.HINT and "s3cret" not in f"{caught.value} {caught.value.hint}"


def test_which_names_are_long_and_random():
    good = [RANDOM_TOPIC, "0b6f3c1e-52a7-4d09-9c3b-7e15a8d2f640", "Xq7Lp2VbN9sKd4TgRw1ZhY"]
    bad = ["9f2c41d7b8e0", "my-very-long-topic-for-alarms-2026", "MyVeryLongTopicForAllTheAlarms", "a1" * 16]
    assert list(filter(ntfy_channel.looks_random, good + bad)) == good
