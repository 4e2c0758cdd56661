"""Puts an offer into a message. Pure. Nothing can be allowed that the message does not show whole."""

import re
from collections.abc import Sequence

from fm_guardian.alarms.message import Button, Message
from fm_guardian.alarms.two_way import TwoWay
from fm_guardian.host.text import visible
from fm_guardian.store.cards import DENY, Deed, Offer
from fm_guardian.store.requests import RequestKind

SNOOZE_FOR = 7200
SNOOZE = Deed("Snooze 2h", RequestKind.SNOOZE)
TEST = Deed("Test the way back", RequestKind.TEST)
_TOKEN = "x" * 32  # as long as a real one
_NEEDS_WHOLE_TEXT = (RequestKind.ALLOW, RequestKind.OPTION)
_LONGEST_LABEL = 60


def compose(
    message: Message, offer: Offer | None, spare: Deed | None, channel: TwoWay
) -> tuple[Message, list[Deed]]:
    """The message with the offer's text, and its buttons' deeds. `spare` is added if there is room for it."""
    offer = offer or Offer("", "")
    deeds, notes = list(offer.deeds[: channel.most_buttons]), []
    if offer.doubt:
        notes.append(f"It can only be refused from here, because {offer.doubt}.")
    if len(deeds) < len(offer.deeds):
        notes.append(f"There are buttons for only the first {len(deeds)} options.")
    if offer.takes_text and channel.takes_text:
        notes.append("To tell it something, reply to this message.")

    def draft(request: str) -> tuple[Message, list[Deed]]:
        all_deeds = [*deeds, *filter(None, [spare])][: channel.most_buttons]
        whole = message._replace(body="\n".join([message.body, *notes]), request=request)
        return with_tokens(whole, all_deeds, [_TOKEN] * len(all_deeds)), all_deeds

    text = visible(offer.request)
    if not text or channel.fits(draft(text)[0]):
        return draft(text)
    if any(deed.kind in _NEEDS_WHOLE_TEXT for deed in deeds):
        deeds = [deed for deed in deeds if deed.kind is RequestKind.DENY] or [DENY]
        notes = ["It is too long to show whole, so it can only be refused from here."]
    while text and not channel.fits(draft(f"{text}…")[0]):
        text = text[: len(text) * 3 // 4]
    return draft(f"{text}…")


def with_tokens(message: Message, deeds: Sequence[Deed], tokens: Sequence[str]) -> Message:
    labels = [re.sub(r"\s+", " ", visible(deed.label)) for deed in deeds]
    if any(len(label) > _LONGEST_LABEL for label in labels):  # cut short, two options could look alike
        labels = [
            f"{at}. {label[:_LONGEST_LABEL]}" if deed.kind is RequestKind.OPTION else label
            for at, (deed, label) in enumerate(zip(deeds, labels, strict=True), 1)
        ]
    return message._replace(buttons=tuple(map(Button, labels, tokens)))
