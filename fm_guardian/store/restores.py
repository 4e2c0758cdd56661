"""Launch records, and every restore that was tried."""

import json
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.host import records
from fm_guardian.host.clock import Instant
from fm_guardian.store import attempts
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.attempts import RelaunchOutcome
from fm_guardian.store.database import Database
from fm_guardian.store.timeline import KEEP_SECONDS


class RestoreOutcome(StrEnum):
    PENDING = "pending"  # nothing has been started
    STARTED = "started"
    STUCK = "stuck"  # it runs, but is not ready
    RESTORED = "restored"
    REOPENED = "reopened"  # it is back, but perhaps not as it was, so nothing is typed for it
    FAILED = "failed"
    REFUSED = "refused"  # only a person may try again
    WITHDRAWN = "withdrawn"  # nothing was started, so it is taken off the record


_FOR_THE_LIMITER = {
    RestoreOutcome.PENDING: RelaunchOutcome.PENDING,
    RestoreOutcome.STARTED: RelaunchOutcome.LAUNCHED,
    RestoreOutcome.STUCK: RelaunchOutcome.LAUNCHED,
    RestoreOutcome.RESTORED: RelaunchOutcome.CONFIRMED,
    RestoreOutcome.REOPENED: RelaunchOutcome.CONFIRMED,
    RestoreOutcome.FAILED: RelaunchOutcome.FAILED,
    RestoreOutcome.REFUSED: RelaunchOutcome.FAILED,
    RestoreOutcome.WITHDRAWN: RelaunchOutcome.WITHDRAWN,
}


class Restore(NamedTuple):
    """One try, known by its `fingerprint` and `at`. It is stored by name, and inside a life by position."""

    fingerprint: str  # of the agent that ended
    name: str
    outcome: RestoreOutcome
    at: float
    boot: str
    by_hand: bool = False
    problem: str = ""
    harness: str = ""
    config_dir: str = ""
    conversation: str = ""
    command: str = ""
    cause: str = ""
    ended_at: float = 0
    turn_cut: bool = False
    home: str = ""
    role: AgentRole = AgentRole.NONE
    attempt: int = 0  # its row in the limiter
    server: str = ""
    pane: str = ""
    pane_pid: int = 0
    attach: str = ""
    handed_over: bool = False
    successor: str = ""  # the fingerprint of the agent that came up
    at_login: bool = False  # it is stuck at a dialog that asks for a login
    back_at: float = 0
    # The mode that it is to come up in.
    permissions: str = ""
    grants: str = ""
    model: str = ""
    doubt: str = ""  # why it is only reopened
    remark: str = ""  # how else it differs from the agent that ended
    continued_before: int = 0  # how often the turn that was cut had been continued after a crash
    awake: float = 0  # the awake time of `at`

    @property
    def began(self) -> Instant:
        return Instant(self.at, self.awake, self.boot)

    @property
    def is_open(self) -> bool:
        return self.outcome in (RestoreOutcome.PENDING, RestoreOutcome.STARTED, RestoreOutcome.STUCK)

    @property
    def limiter_outcome(self) -> RelaunchOutcome:
        return _FOR_THE_LIMITER[self.outcome]

    @property
    def is_back(self) -> bool:
        return self.outcome in (RestoreOutcome.RESTORED, RestoreOutcome.REOPENED)

    @property
    def down_for(self) -> float | None:
        return max(0, self.back_at - self.ended_at) if self.is_back else None


def limiter_key(home: str, role: AgentRole, conversation: str) -> str:
    """A session's attempts are its home's, so restores and relaunches count together."""
    return home if role is AgentRole.SESSION else f"conversation {conversation}"


def since(db: Database, start: float) -> list[Restore]:
    """Oldest first."""
    return db.read_rows("restores", lambda row: records.decode(Restore, row["body"]), "at >= ?", start)


def sessions_back(db: Database, start: float) -> dict[str, float]:
    """When each home's session was last restored, by a try since `start`."""
    sessions = (each for each in since(db, start) if each.role is AgentRole.SESSION)
    return {each.home: each.back_at for each in sessions if each.outcome is RestoreOutcome.RESTORED}


def put(db: Database, restore: Restore) -> None:
    """Store a try or its new outcome, and tell the limiter."""
    known_by = restore.fingerprint, restore.at
    same = (each for each in since(db, restore.at) if (each.fingerprint, each.at) == known_by)
    attempt = next((each.attempt for each in same), 0)
    if restore.is_open and not attempt:
        key = limiter_key(restore.home, restore.role, restore.conversation)
        attempt = attempts.begin(db, key, restore.began)
    attempts.record_outcome(db, attempt, restore.limiter_outcome, restore.problem)
    db.execute(
        "DELETE FROM restores WHERE at < ? OR (at = ? AND instr(body, ?))",
        (restore.at - KEEP_SECONDS, restore.at, json.dumps(restore.fingerprint)),
    )
    is_withdrawn = restore.outcome is RestoreOutcome.WITHDRAWN
    if is_withdrawn or (restore.is_back and restore.cause == "reboot"):  # a reboot costs no attempt
        db.execute("DELETE FROM relaunches WHERE id = ?", (attempt,))
    if not is_withdrawn:
        body = records.encode(restore._replace(attempt=attempt))
        db.execute("INSERT INTO restores (at, body) VALUES (?, ?)", (restore.at, body))


def launches(db: Database) -> dict[str, str]:
    """Each agent's launch record as JSON, by its fingerprint."""
    return {row["fingerprint"]: row["body"] for row in db.execute("SELECT * FROM launches")}


def put_launches(db: Database, new: dict[str, NamedTuple]) -> None:
    """Store those that have changed, and drop those of agents that are no longer stored."""
    old = launches(db)
    for key, launch in new.items():
        if (body := json.dumps(launch._asdict())) != old.get(key):
            db.execute("INSERT OR REPLACE INTO launches VALUES (?, ?)", (key, body))
    db.execute("DELETE FROM launches WHERE fingerprint NOT IN (SELECT fingerprint FROM agents)")
