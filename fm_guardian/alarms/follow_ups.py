"""What a channel that can answer is owed besides its alarms: outcomes, missing buttons, and withdrawals.

Each offer of a told incident has one live card on each such channel. So a grouped message, an answer that was
refused and a dialog that has changed all lead to a new card.
"""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fm_guardian.alarms import buttons, channels, incidents, kinds, quota, sender_unit, wording
from fm_guardian.alarms.incidents import Incident
from fm_guardian.alarms.message import Message, SendResult
from fm_guardian.alarms.policy import GIVE_UP_AFTER
from fm_guardian.alarms.two_way import TwoWay
from fm_guardian.host import clock
from fm_guardian.host.clock import Instant
from fm_guardian.host.service import NEVER
from fm_guardian.settings import Settings
from fm_guardian.store import cards, events, requests
from fm_guardian.store.cards import Card, CardState, Offer
from fm_guardian.store.database import Database, transaction
from fm_guardian.store.requests import Settled

LOOSE_CARD_LASTS = 3600  # seconds, for a card about no open incident: a test, or an outcome that takes text
_SEEN_WITHIN = 3  # seconds in which the monitor sees that a refused answer came too late


class Draft(NamedTuple):
    """A message with buttons, whose card is stored."""

    message: Message
    card: int = 0  # 0 if it has none


FollowUp = Settled | Card | Incident  # an outcome to tell, buttons to withdraw, or buttons to send


def draft(
    settings: Settings, db: Database, channel: TwoWay, message: Message, about: Sequence[Incident]
) -> Draft:
    """Give an alarm or a reminder its buttons. Only a message about one incident carries an offer."""
    first, is_open = about[0], [each for each in about if not each.closed_at]
    offer = dict(_offers_for(db, channel)).get(first.id) if len(about) == 1 else None
    reminds = any(kinds.look_up(each.kind).reminds for each in is_open)
    spare = buttons.TEST if first.kind == kinds.TEST else buttons.SNOOZE if reminds else None
    if db.folder != settings.state_dir or not (offer or spare):  # nobody listens for the fallback's tokens
        return Draft(message)
    message, deeds = buttons.compose(message, offer, spare, channel)
    name = first.name if len(about) == 1 else f"{len(about)} alarms"
    card = Card(channel.key, tuple(each.id for each in is_open), name, clock.now())
    if offer:
        card = card._replace(
            agent=offer.agent, stop=offer.stop, signature=offer.signature, takes_text=offer.takes_text
        )
    with transaction(db):
        added, tokens = cards.add(db, card, deeds)
    return Draft(buttons.with_tokens(message, deeds, tokens), added)


def renew_cards(db: Database, channel: TwoWay, repeated: Sequence[Incident]) -> None:
    """Have these incidents' buttons sent again. Their old cards take taps until new ones replace them."""
    about = {(incident.id,) for incident in repeated}
    for card in cards.select(db, "channel = ? AND state = 'live'", channel.key) if about else ():
        if card.signature and card.incidents in about:
            cards.set_state(db, card.id, CardState.UNSENT)


def is_current(card: Card, db: Database, now: Instant) -> bool:
    """Whether what it is about still waits."""
    if not card.incidents:
        return now.since(card.at) < LOOSE_CARD_LASTS
    if card.signature:
        offer = cards.offers(db, card.incidents[0]).get(card.incidents[0])
        return offer is not None and offer.signature == card.signature
    return _any_is_open(card, db)


def are_due(settings: Settings, db: Database) -> bool:
    return any(next(_owed(db, channel, clock.now()), None) for channel in _reachable(settings))


def send(settings: Settings, db: Database) -> None:
    """The caller holds the sender's lock. What is left at the deadline goes with the next sender."""
    for channel in _reachable(settings):
        deadline = time.monotonic() + settings.alarm_timeout
        for owed in _owed(db, channel, clock.now()):
            result = _carry_out(settings, db, channel, owed)
            if result.error:
                _note_failure(settings, db, channel, result.error)
            elif not isinstance(owed, Card) or owed.ref:  # a card that was never sent takes no request
                quota.count(channel)
                quota.ask_if_due(channel, settings.alarm_timeout)
            if (result.error and result.retry) or time.monotonic() > deadline:
                break


def _reachable(settings: Settings) -> Iterator[TwoWay]:
    """Those that have not failed within `alarms.retry_after`."""
    for channel in channels.two_way(settings):
        if _since_failure(channel) >= settings.retry_after:
            yield channel


def _since_failure(channel: TwoWay) -> float:
    try:
        return abs(time.time() - os.stat(sender_unit.runtime_file(f"failed-{channel.key}")).st_mtime)
    except OSError:
        return NEVER


def _note_failure(settings: Settings, db: Database, channel: TwoWay, error: str) -> None:
    if _since_failure(channel) > settings.remind_after:
        detail = f"detail=a follow-up to {channel.label}: {error}"
        events.record(settings, db, events.Event("WARN", "", "alarm-failed", detail))
    with contextlib.suppress(OSError):  # it is then tried again sooner
        sender_unit.write_runtime_file(f"failed-{channel.key}", "")


def _owed(db: Database, channel: TwoWay, now: Instant) -> Iterator[FollowUp]:
    """Those that the channel's quota has room for. All are quiet, and a withdrawal can wait the longest."""
    for owed in _all_owed(db, channel, now):
        if quota.has_room(channel, quota.FOR_NEWS if isinstance(owed, Card) else quota.FOR_ACTION):
            yield owed


def _all_owed(db: Database, channel: TwoWay, now: Instant) -> Iterator[FollowUp]:
    """The most pressing first. Each kind is looked for only once those before it have been dealt with."""

    def shown() -> list[Card]:
        return cards.select(db, "channel = ? AND state != 'gone'", channel.key)

    yield from requests.settled(db, "channel = ?", channel.key)
    is_deaf = cards.listener_of(db, channel.key).problem
    just_answered = [each.request for each in requests.settled(db, "at > ?", now.wall - _SEEN_WITHIN)]
    busy = {request.agent for request in (*requests.waiting(db), *just_answered)}
    carried = {(card.incidents, card.signature) for card in shown() if card.state is CardState.LIVE}
    told = "already_told OR id IN (SELECT incident FROM deliveries WHERE key = ? AND state = 'sent')"
    for incident, offer in () if is_deaf else _offers_for(db, channel):
        if offer.agent not in busy and ((incident,), offer.signature) not in carried:
            yield from incidents.select(db, f"id = ? AND ({told})", incident, channel.key)
    found = shown()
    yield from (card for at, card in enumerate(found) if _is_over(card, found[at + 1 :], db, now))


def _is_over(card: Card, later: Sequence[Card], db: Database, now: Instant) -> bool:
    """The card of an open incident stays until another takes its place, since ntfy deletes its message."""
    if not card.incidents:
        return not (card.state.takes_taps and is_current(card, db, now))
    states = {each.state for each in later if each.incidents == card.incidents}
    is_replaced = CardState.LIVE in states or (card.state is CardState.UNSENT and bool(states))
    return is_replaced or not _any_is_open(card, db)


def _any_is_open(card: Card, db: Database) -> bool:
    return bool(incidents.select(db, f"closed IS NULL AND id IN ({', '.join(map(str, card.incidents))})"))


def _offers_for(db: Database, channel: TwoWay) -> Iterator[tuple[int, Offer]]:
    """Those of which this channel can carry something, each with the id of its incident."""
    for incident, offer in cards.offers(db).items():
        if offer.deeds or (offer.takes_text and channel.takes_text):
            yield incident, offer


def _carry_out(settings: Settings, db: Database, channel: TwoWay, owed: FollowUp) -> SendResult:
    timeout, now = settings.alarm_timeout, clock.now()

    def is_done(result: SendResult, since: float) -> bool:
        return not (result.error and result.retry) or now.wall - since > GIVE_UP_AFTER

    if isinstance(owed, Settled):
        takes_text = owed.ends_turn and channel.takes_text
        result = channel.send(wording.outcome(owed, takes_text=takes_text), timeout)
        if takes_text and result.ref:
            loose = Card(channel.key, (), owed.request.name, now, owed.request.agent, takes_text=True)
            cards.mark_sent(db, cards.add(db, loose, ())[0], result.ref)
        if is_done(result, owed.request.at):
            requests.mark_told(db, owed.request.id)
    elif isinstance(owed, Card):
        cards.set_state(db, owed.id, CardState.SPENT)
        result = channel.withdraw(owed.ref, timeout) if owed.ref else SendResult()
        if is_done(result, owed.at.wall):
            cards.set_state(db, owed.id, CardState.GONE)
    else:
        message, card = draft(settings, db, channel, wording.buttons_for(owed), [owed])
        if (result := channel.send(message, timeout)).ref:
            cards.mark_sent(db, card, result.ref)
    return result
