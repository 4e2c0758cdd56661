"""What a person has asked the monitor to do, from any source, and its answer."""

import contextlib
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.host import clock, files, records
from fm_guardian.store.database import Database

WAKE_FILE = "restore.request"  # in the store's folder; writing it wakes the monitor


class RequestKind(StrEnum):
    RESTORE = "restore"
    FORGET = "forget"


class Request(NamedTuple):
    id: int
    kind: RequestKind
    agent: str  # its fingerprint


class Answer(NamedTuple):
    """The field names are the stored keys."""

    request: int
    problem: str = ""  # why it was not done
    attach: str = ""  # the command that shows the agent's pane
    doubt: str = ""  # why it was only reopened


def add(db: Database, kind: RequestKind, agent: str) -> int:
    """Store a request, wake the monitor, and return the id. Whoever asked waits, and then removes it."""
    db.execute("DELETE FROM requests WHERE boot != ?", (clock.boot_id(),))
    row = db.execute(
        "INSERT INTO requests (boot, kind, agent) VALUES (?, ?, ?)", (clock.boot_id(), kind, agent)
    )
    with contextlib.suppress(OSError):  # the monitor's next poll then finds it
        files.write(f"{db.folder}/{WAKE_FILE}", "", sync=False)
    return row.lastrowid or 0


def waiting(db: Database) -> list[Request]:
    """Oldest first. A request does not outlast a reboot."""
    condition = "answer IS NULL AND boot = ?"
    return db.read_rows("requests", lambda row: records.convert(Request, row), condition, clock.boot_id())


def put_answer(db: Database, answer: Answer) -> None:
    db.execute("UPDATE requests SET answer = ? WHERE id = ?", (records.encode(answer), answer.request))


def answer_to(db: Database, request: int) -> Answer | None:
    condition = "id = ? AND answer IS NOT NULL"
    found = db.read_rows("requests", lambda row: records.decode(Answer, row["answer"]), condition, request)
    return found[0] if found else None


def remove(db: Database, request: int) -> None:
    db.execute("DELETE FROM requests WHERE id = ?", (request,))
