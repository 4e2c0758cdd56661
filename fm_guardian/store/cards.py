"""Offers, the cards that carry them to a phone, and the tokens of their buttons.

An *offer* is what a person can do about an open incident. A *card* is one message with buttons.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from fm_guardian.host import files, records
from fm_guardian.host.clock import Instant
from fm_guardian.store.database import Database
from fm_guardian.store.requests import RequestKind

_KEPT = 2000  # cards that have lost their buttons, so that a late tap is still told why it did nothing


class Deed(NamedTuple):
    """What one button asks for."""

    label: str
    kind: RequestKind
    text: str = ""  # an option's label, as the agent has it


DENY = Deed("Deny", RequestKind.DENY)


class Offer(NamedTuple):
    agent: str  # its fingerprint
    stop: str  # as in a `Request`
    deeds: tuple[Deed, ...] = ()
    request: str = ""  # the dialog's whole text
    doubt: str = ""  # why it can only be denied
    takes_text: bool = False

    @property
    def signature(self) -> str:
        """A card whose signature is no longer its incident's is out of date."""
        return files.digest(ascii((self.agent, self.stop, [deed.label for deed in self.deeds])))


class CardState(StrEnum):
    UNSENT = "unsent"  # or its channel failed, and it may have arrived all the same
    LIVE = "live"
    SPENT = "spent"  # its buttons do nothing, and are still to be withdrawn
    GONE = "gone"

    @property
    def takes_taps(self) -> bool:
        return self in (CardState.UNSENT, CardState.LIVE)


class Card(NamedTuple):
    """The field names are the stored keys."""

    channel: str  # its key
    incidents: tuple[int, ...]
    name: str  # of the agent, or of whatever it is about
    at: Instant
    agent: str = ""
    stop: str = ""
    signature: str = ""  # empty if it carries no offer
    takes_text: bool = False
    id: int = 0
    ref: str = ""  # the channel's name for the message
    state: CardState = CardState.UNSENT


class Tap(NamedTuple):
    card: Card
    deed: Deed
    earlier: int  # taps on this button


class Listener(NamedTuple):
    """How the listening to one channel stands."""

    channel: str
    cursor: str = ""
    problem: str = ""  # why it is deaf
    deaf_since: Instant | None = None


def offers(db: Database, only: int = 0) -> dict[int, Offer]:
    """By the id of the incident."""

    def parse(row: dict[str, Any]) -> tuple[int, Offer]:
        return row["incident"], records.decode(Offer, row["body"])

    return dict(db.read_rows("offers", parse, "? IN (0, incident)", only))


def put_offers(db: Database, wanted: Mapping[int, Offer]) -> None:
    """These and no others, so that a dialog's text is kept only while it waits."""
    if wanted != offers(db):
        db.execute("DELETE FROM offers")
        db.executemany(
            "INSERT INTO offers VALUES (?, ?)", [(k, records.encode(v)) for k, v in wanted.items()]
        )


def add(db: Database, card: Card, deeds: Sequence[Deed]) -> tuple[int, list[str]]:
    """Its id, and a new token for each deed. Only their hashes are stored."""
    import secrets

    row = {"channel": card.channel, "state": card.state, "ref": "", "body": records.encode(card)}
    added, tokens = db.insert("cards", row), [secrets.token_urlsafe(24) for _ in deeds]
    for token, deed in zip(tokens, deeds, strict=True):
        db.insert("buttons", {"hash": files.digest(token), "card": added, "body": records.encode(deed)})
    if db.execute("DELETE FROM cards WHERE state = 'gone' AND id <= ?", (added - _KEPT,)).rowcount:
        db.execute("DELETE FROM buttons WHERE card NOT IN (SELECT id FROM cards)")
    return added, tokens


def select(db: Database, condition: str, *values: object) -> list[Card]:
    def parse(row: dict[str, Any]) -> Card:
        return records.convert(Card, records.parse_object(row["body"]) | row)

    return db.read_rows("cards", parse, condition, *values)


def mark_sent(db: Database, card: int, ref: str) -> None:
    """A quick tap may have spent it already."""
    state = "CASE state WHEN 'unsent' THEN 'live' ELSE 'spent' END"
    db.execute(f"UPDATE cards SET ref = ?, state = {state} WHERE id = ?", (ref, card))


def set_state(db: Database, card: int, state: CardState) -> None:
    db.execute("UPDATE cards SET state = ? WHERE id = ?", (state, card))


def spend_all(db: Database, channel: str) -> None:
    db.execute("UPDATE cards SET state = 'spent' WHERE channel = ? AND state != 'gone'", (channel,))


def find_tap(db: Database, channel: str, token: str) -> Tap | None:
    """None unless we gave that token to that channel."""
    for row in db.read_rows("buttons", lambda row: row, "hash = ?", files.digest(token)):
        for card in select(db, "id = ? AND channel = ?", row["card"], channel):
            return Tap(card, records.decode(Deed, row["body"]), row["taps"])
    return None


def count_tap(db: Database, token: str) -> None:
    db.execute("UPDATE buttons SET taps = taps + 1 WHERE hash = ?", (files.digest(token),))


def listeners(db: Database) -> dict[str, Listener]:
    found = db.read_rows("listeners", lambda row: records.decode(Listener, row["body"]))
    return {each.channel: each for each in found}


def listener_of(db: Database, channel: str) -> Listener:
    return listeners(db).get(channel, Listener(channel, problem="the monitor has not connected to it yet"))


def put_listener(db: Database, listener: Listener) -> None:
    db.execute("INSERT OR REPLACE INTO listeners VALUES (?, ?)", (listener.channel, records.encode(listener)))


def drop_listener(db: Database, channel: str) -> None:
    db.execute("DELETE FROM listeners WHERE channel = ?", (channel,))
