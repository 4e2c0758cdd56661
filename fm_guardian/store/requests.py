"""What a person has asked the monitor to do, from any source, and what came of it. `report` lists them."""

import contextlib
import time
from enum import StrEnum
from typing import Any, NamedTuple

from fm_guardian.host import clock, files, records
from fm_guardian.store.database import Database
from fm_guardian.store.timeline import KEEP_SECONDS

WAKE_FILE = "restore.request"  # in the store's folder; writing it wakes the monitor
SHELL, DENY_AFTER = "the command line", "agents.deny_after"  # the sources that are no channel
_KEPT = 5000


class RequestKind(StrEnum):
    RESTORE = "restore"
    FORGET = "forget"
    ALLOW = "allow"
    DENY = "deny"
    OPTION = "option"
    SAY = "say"
    CONTINUE = "continue"
    INTERRUPT = "interrupt"
    # These are done as they arrive, and never reach an agent's life.
    SNOOZE = "snooze"
    TEST = "test"


_DONE = {
    RequestKind.RESTORE: "restored",
    RequestKind.FORGET: "forgotten",
    RequestKind.ALLOW: "allowed, this once",
    RequestKind.DENY: "denied",
    RequestKind.OPTION: "answered",
    RequestKind.SAY: "took the text",
    RequestKind.CONTINUE: "continued",
    RequestKind.INTERRUPT: "interrupted",
    RequestKind.SNOOZE: "snoozed",
    RequestKind.TEST: "the way back works",
}


class Request(NamedTuple):
    """A life stores it by position."""

    id: int
    kind: RequestKind
    agent: str  # its fingerprint
    stop: str = ""  # the digest of the dialog, or the id of the stop, that it is bound to
    text: str = ""  # to say, or the label of an option
    name: str = ""  # of the agent
    source: str = SHELL  # or a channel's label
    channel: str = ""  # the key of the channel that is still owed the outcome
    at: float = 0
    awake: float = 0


class Answer(NamedTuple):
    """The field names are the stored keys."""

    request: int
    problem: str = ""  # why it was not done, or is not known to be
    attach: str = ""  # the command that shows the agent's pane
    doubt: str = ""  # why it was only reopened
    about: str = ""  # the start of the dialog's text; it is in no log


class Settled(NamedTuple):
    request: Request
    answer: Answer

    @property
    def outcome(self) -> str:
        """In our own words, such as `denied`."""
        if self.answer.doubt and not self.answer.problem:
            return f"reopened, and not continued, because {self.answer.doubt}"
        return self.answer.problem or _DONE[self.request.kind]

    @property
    def ends_turn(self) -> bool:
        """Whether the agent may now wait for a prompt."""
        return self.request.kind in (RequestKind.DENY, RequestKind.INTERRUPT) and not self.answer.problem


def nothing_done(request: int, reason: str) -> Answer:
    return Answer(request, f"nothing was done, because {reason}")


def add(db: Database, request: Request, answer: Answer | None = None) -> int:
    """Store it, dated now, and return its id. With an answer, the monitor has nothing to do for it."""
    now = clock.now()
    row = request._replace(at=now.wall, awake=now.awake)._asdict() | {"id": None, "boot": now.boot}
    added = db.insert("requests", row)
    if answer:
        put_answer(db, answer._replace(request=added))
    db.execute("DELETE FROM requests WHERE at < ? OR id <= ?", (time.time() - KEEP_SECONDS, added - _KEPT))
    return added


def wake_monitor(db: Database) -> None:
    with contextlib.suppress(OSError):  # its next poll then finds the request
        files.write(f"{db.folder}/{WAKE_FILE}", "", sync=False)


def waiting(db: Database) -> list[Request]:
    """Oldest first. A request does not outlast a reboot."""
    condition = "answer IS NULL AND boot = ?"
    return db.read_rows("requests", lambda row: records.convert(Request, row), condition, clock.boot_id())


def put_answer(db: Database, answer: Answer) -> None:
    db.execute("UPDATE requests SET answer = ? WHERE id = ?", (records.encode(answer), answer.request))


def withdraw(db: Database, request: int, problem: str) -> None:
    """An action that has already had its effect still replaces this answer with the true one."""
    answer = records.encode(Answer(request, problem))
    db.execute("UPDATE requests SET answer = ? WHERE id = ? AND answer IS NULL", (answer, request))


def settled(db: Database, condition: str, *values: object) -> list[Settled]:
    def parse(row: dict[str, Any]) -> Settled:
        answer = Answer(row["id"], "the machine went down before its outcome was known")
        return Settled(
            records.convert(Request, row), records.decode(Answer, row["answer"]) if row["answer"] else answer
        )

    is_over = f"({condition}) AND (answer IS NOT NULL OR boot != ?)"
    return db.read_rows("requests", parse, is_over, *values, clock.boot_id())


def mark_told(db: Database, request: int) -> None:
    db.execute("UPDATE requests SET channel = '' WHERE id = ?", (request,))
