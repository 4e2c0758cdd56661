"""What was typed to get agents going again, and what a restore has asked to be typed."""

import time
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.host import records
from fm_guardian.store.database import Database


class ContinuationPhase(StrEnum):
    WAITING = "waiting"
    TYPING = "typing"  # stored before the first key, so the text may stand in the composer
    DONE = "done"


class Continuation(NamedTuple):
    """How far an agent's latest stop has been answered. The field names are the stored keys."""

    subject: str  # its conversation, which outlives a restore, or else its fingerprint
    stop: str = ""
    phase: ContinuationPhase = ContinuationPhase.WAITING
    text: str = ""
    typed_at: float = 0
    tries: int = 0  # in a row, with no turn that went well between them
    menu_keys: int = 0  # sent during this stop


class ContinuationRequest(NamedTuple):
    conversation: str
    text: str  # empty for `agents.continue_text`
    at: float


def request(db: Database, conversation: str, text: str = "") -> None:
    """Have the monitor send one message to the agent in that conversation, once it is idle.

    With no text it continues a cut turn: only with `agents.auto_continue`, and not if the turn runs on.
    A text is always sent, marked in a checkout as not being the captain's.
    """
    db.execute(
        "INSERT OR REPLACE INTO continuation_requests VALUES (?, ?, ?)", (conversation, text, time.time())
    )


def requests(db: Database) -> dict[str, ContinuationRequest]:
    found = db.read_rows("continuation_requests", lambda row: records.convert(ContinuationRequest, row))
    return {each.conversation: each for each in found}


def drop_request(db: Database, old: ContinuationRequest) -> None:
    db.execute(
        "DELETE FROM continuation_requests WHERE conversation = ? AND at = ?", (old.conversation, old.at)
    )


def by_subject(db: Database) -> dict[str, Continuation]:
    found = db.read_rows("continuations", lambda row: records.decode(Continuation, row["body"]))
    return {each.subject: each for each in found}


def put(db: Database, new: Continuation) -> None:
    db.execute("INSERT OR REPLACE INTO continuations VALUES (?, ?)", (new.subject, records.encode(new)))


def drop(db: Database, subject: str) -> None:
    db.execute("DELETE FROM continuations WHERE subject = ?", (subject,))
