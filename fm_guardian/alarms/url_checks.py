"""URLs that Apprise accepts, but that do not do what their author expects."""

import uuid
from typing import NamedTuple

from fm_guardian.alarms import ntfy

_EXAMPLE_TOPICS = ("your-topic", "my-secret-topic", "my-topic", "topic")
_NTFY_FORMS = "Write ntfys://HOST/TOPIC, or ntfys://ntfy.sh/TOPIC for the public server."
_FIND_CHAT_ID = (
    "Send your bot a message, open https://api.telegram.org/botTOKEN/getUpdates,"
    " and add the chat's id: tgram://TOKEN/CHAT_ID."
)


class ChannelFlaw(NamedTuple):
    """Something wrong with a channel that still loads. It never quotes the URL."""

    what: str
    fix: str
    refused: bool = True  # by `alarm add`; otherwise it only warns


def find_flaw(url: str) -> ChannelFlaw | None:
    from fm_guardian.alarms import network_worker

    if address := ntfy.parse(url):
        return _ntfy_flaw(address)
    plugin = network_worker.apprise_plugin(url)
    if plugin is None:
        return None
    if plugin.url().startswith("tgram:") and not plugin.targets:
        return ChannelFlaw("has no chat id, and Telegram forgets your chat after a day", _FIND_CHAT_ID)
    if len(plugin) > 1 and len(one_url_per_target(url)) == 1:
        what = f"has {len(plugin)} targets, so when one fails the others get the message again"
        return ChannelFlaw(what, "Add one channel for each.", refused=False)
    return None


def _ntfy_flaw(address: ntfy.NtfyAddress) -> ChannelFlaw | None:
    if not address.topics:
        return ChannelFlaw("names no topic", _NTFY_FORMS)
    is_public = address.server.lower().endswith("//ntfy.sh")
    if is_public and any(topic.lower() in _EXAMPLE_TOPICS for topic in address.topics):
        what = "has the topic of an example, which anyone can read"
        return ChannelFlaw(
            what, f"Choose one that cannot be guessed, such as ntfys://ntfy.sh/{uuid.uuid4().hex}"
        )
    if address.host_is_topic:
        what = "goes to a topic on the public server ntfy.sh, not to a host of that name"
        return ChannelFlaw(what, _NTFY_FORMS, refused=False)
    return None


def one_url_per_target(url: str) -> list[str]:
    """An ntfy URL once for each topic, and a Telegram URL once for each chat. Any other stays whole."""
    address, mark, query = url.partition("?")
    if not address.lower().startswith("tgram://"):
        return ntfy.one_url_per_topic(url)
    token, _, chats = address[len("tgram://") :].partition("/")
    each = [f"tgram://{token}/{chat}{mark}{query}" for chat in chats.replace(",", "/").split("/") if chat]
    return each if len(each) > 1 and "to=" not in query else [url]
