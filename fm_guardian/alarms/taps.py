"""Turns a phone's reply into a person's request. Its token is spent in the same transaction."""

from fm_guardian.alarms import buttons, follow_ups, incidents
from fm_guardian.alarms.two_way import Reply, TwoWay
from fm_guardian.host import clock
from fm_guardian.host.text import printable
from fm_guardian.panes.submit import as_message, text_problem
from fm_guardian.store import cards, requests
from fm_guardian.store.cards import Card, CardState, Deed
from fm_guardian.store.database import Database, transaction
from fm_guardian.store.requests import Answer, Request, RequestKind

_EXPIRES = 600  # seconds. A reply that was held up for longer may no longer be what its person wants.
# So that a flood of refusals neither fills the store nor uses up a service's quota.
_REPEATS_TOLD, _REFUSALS_A_MINUTE = 2, 10
_OUT_OF_DATE, _HELD_UP = "that message is out of date", "the answer was held up for too long"


def is_strangers(db: Database, channel: TwoWay, reply: Reply) -> bool:
    """Whether its token is none of ours. Anybody may send those, so they take no lock."""
    return bool(reply.token) and not cards.find_tap(db, channel.key, reply.token)


def take(db: Database, channel: TwoWay, reply: Reply) -> str:
    """Returns a few words for the app; none if nothing was stored, as for a token that is not ours."""
    if is_strangers(db, channel, reply):
        return ""
    with transaction(db):
        if tap := cards.find_tap(db, channel.key, reply.token):
            card, deed, earlier = tap
            if earlier > _REPEATS_TOLD:
                return ""
            cards.count_tap(db, reply.token)
            problem = "that button has been used" if earlier else _why_stale(card, db, reply)
            return _store(db, channel, card, deed, problem)
        deed = Deed("", RequestKind.SAY, as_message(reply.text))
        replied_to = cards.select(db, "channel = ? AND ref = ? AND ref != ''", channel.key, reply.to)
        card = replied_to[-1] if replied_to else Card(channel.key, (), "fm-guardian", clock.now())
        return _store(db, channel, card, deed, _why_no_text(card, db, reply, deed.text))


def _why_stale(card: Card, db: Database, reply: Reply) -> str:
    if not (card.state.takes_taps and follow_ups.is_current(card, db, clock.now())):
        return _OUT_OF_DATE
    return _HELD_UP if reply.age > _EXPIRES else ""


def _why_no_text(card: Card, db: Database, reply: Reply, text: str) -> str:
    if not card.id:
        return "text must be a reply to the message about an agent"
    if not card.takes_text:
        return "that message takes no text, only its buttons"
    problem = text_problem(text)
    return f"the text {problem}" if problem else _why_stale(card, db, reply)


def _store(db: Database, channel: TwoWay, card: Card, deed: Deed, problem: str) -> str:
    request = Request(0, deed.kind, card.agent, card.stop, deed.text, card.name, channel.label, channel.key)
    if problem == _HELD_UP:
        cards.set_state(db, card.id, CardState.SPENT)  # so that new buttons are sent
    if problem:
        recent = requests.settled(db, "source = ? AND at > ?", channel.label, clock.now().wall - 60)
        if sum(bool(each.answer.problem) for each in recent) >= _REFUSALS_A_MINUTE:
            return ""
        refusal = requests.nothing_done(0, problem)
        requests.add(db, request._replace(text=printable(deed.text, 200)), refusal)
        return refusal.problem
    if deed.kind is RequestKind.SNOOZE:
        for incident in card.incidents:
            incidents.snooze(db, incident, clock.now().wall + buttons.SNOOZE_FOR)
    else:
        cards.set_state(db, card.id, CardState.SPENT)
    is_done = deed.kind in (RequestKind.SNOOZE, RequestKind.TEST)
    requests.add(db, request, Answer(0) if is_done else None)
    return "taken"
