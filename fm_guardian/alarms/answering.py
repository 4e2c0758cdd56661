"""Which of the config's URLs can answer, judged from their text alone."""

import re

from fm_guardian.alarms import ntfy, ntfy_channel, telegram, telegram_channel
from fm_guardian.alarms.answering_channel import AnsweringChannel
from fm_guardian.alarms.channel_types import AppriseChannel, Channel
from fm_guardian.errors import UsageError

_LONGEST_TOPIC = 64 - len(ntfy_channel.REPLY_SUFFIX)


class CannotAnswer(AppriseChannel):
    """A URL whose `answers=` cannot work. It still takes alarms, as a plain channel."""

    def __init__(self, plain: Channel, why: UsageError) -> None:
        super().__init__(plain.label, plain.secret)
        self._problem, self.hint = f"cannot answer: {why}", why.hint

    def problem(self) -> str:
        return self._problem


def upgraded(plain: Channel, mode: str, others: list[Channel]) -> AnsweringChannel:
    """The channel as one that answers, beside those others. Raises UsageError with why it cannot."""
    if mode not in ("yes", "open"):
        raise UsageError("`answers=` is none of yes, open and no", "Write answers=yes.")
    url = plain.secret if isinstance(plain, AppriseChannel) else ""
    channel: AnsweringChannel
    if topic := ntfy.parse(url):
        _check_topic(topic, is_open=mode == "open")
        channel = ntfy_channel.NtfyChannel(plain.label, url, topic, is_open=mode == "open")
    elif chat := telegram.parse(url):
        _check_chat(chat, is_open=mode == "open")
        channel = telegram_channel.TelegramChannel(plain.label, url, chat)
    else:
        raise UsageError(
            "only ntfy and Telegram can", "Use ntfys://TOKEN@HOST/TOPIC or tgram://TOKEN/USER_ID."
        )
    for other in others:
        if isinstance(other, AnsweringChannel) and other.inbox == channel.inbox:
            raise UsageError(f"{other.label} takes its replies", "Give each its own topic, or its own bot.")
    return channel


def destination(channel: Channel) -> object:
    """Where a channel's messages arrive, however its URL is spelt."""
    url = channel.secret if isinstance(channel, AppriseChannel) else ""
    if topic := ntfy.parse(url):
        return topic.server.lower(), topic.topics
    if chat := telegram.parse(url):
        return chat.token.partition(":")[0], chat.chats
    return channel.key


def _check_topic(address: ntfy.NtfyAddress, *, is_open: bool) -> None:
    if len(address.topics) != 1:
        raise UsageError(
            "it must name exactly one topic", "Add a channel for each: ntfys://TOKEN@HOST/TOPIC."
        )
    if len(address.topics[0]) > _LONGEST_TOPIC:
        what = f"its topic leaves no room for `{ntfy_channel.REPLY_SUFFIX}`, which names the reply topic"
        raise UsageError(what, f"Choose a name of at most {_LONGEST_TOPIC} characters.")
    if is_open and not ntfy_channel.looks_random(address.topics[0]):
        hint = f"Choose one that nobody can guess, such as {ntfy_channel.random_topic()}"
        raise UsageError("an open topic needs a long, random name", hint)


def _check_chat(address: telegram.TelegramAddress, *, is_open: bool) -> None:
    if is_open:
        raise UsageError("only an ntfy topic can be open", "Use --answers alone, which writes answers=yes.")
    if len(address.chats) != 1:
        raise UsageError("it must name exactly one chat", telegram_channel.PRIVATE_CHAT_HINT)
    if not re.fullmatch("[1-9][0-9]{0,18}", address.chats[0]):
        raise UsageError(telegram_channel.NOT_PRIVATE, telegram_channel.PRIVATE_CHAT_HINT)
    if not re.fullmatch(r"https?://[!-~]+", address.server):
        raise UsageError("its `server=` is not a web address", "Write it as server=https://HOST:PORT.")
