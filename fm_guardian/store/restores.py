"""Launch records, the plan for each agent that has ended, and every restore that was tried."""

import json
from enum import StrEnum
from typing import Any, NamedTuple

from fm_guardian.host import records
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.database import Database
from fm_guardian.store.timeline import KEEP_SECONDS

REQUEST_FILE = "restore.request"  # in the store's folder; writing it wakes the monitor


class RestoreAction(StrEnum):
    """What becomes of an agent that has ended, as `--list` names it."""

    RESTORE = "restore"
    AWAIT_START = "await-start"
    HOLD = "hold"  # behind another agent's alarm
    ESCALATE = "escalate"
    BY_HAND = "by-hand"
    NONE = "none"


class RestoreReason(StrEnum):
    CRASHED = "crashed"
    REQUESTED = "requested"
    STARTING = "starting"
    MAY_RESTART_ITSELF = "may-restart-itself"
    SOMEBODY_TYPES = "somebody-types"
    OTHER_REPAIRER = "other-repairer"
    OFF = "restore-off"
    END_UNKNOWN = "end-unknown"
    PAUSED = "paused"
    NO_CONVERSATION = "no-conversation"
    UNCLEAR_LAUNCH = "unclear-launch"
    FOLDER_GONE = "folder-gone"
    TRANSCRIPT_GONE = "transcript-gone"
    PROGRAM_GONE = "program-gone"
    PROGRAM_UPGRADED = "program-upgraded"  # only in plans that a store of version 2 may still hold
    CANNOT_WRITE = "cannot-write"
    UNREADABLE = "unreadable"
    HOME_TAKEN = "home-taken"
    REFUSED = "refused"
    STUCK = "stuck"
    BACKING_OFF = "backing-off"
    GAVE_UP = "gave-up"
    LOGIN_FAILED = "login-failed"
    LOW_MEMORY = "low-memory"
    REOPENED = "reopened"  # the plan of a live agent, which waits for a person


class RestorePlan(NamedTuple):
    """The field names are the stored keys."""

    action: RestoreAction
    reason: RestoreReason
    detail: str = ""  # for people
    command: str = ""  # with its secrets masked
    attach: str = ""  # shows the pane of an attempt that is stuck
    by_hand: str = ""  # a sentence with the command by which a person can resume it

    @property
    def is_under_way(self) -> bool:
        return self.action in (RestoreAction.RESTORE, RestoreAction.AWAIT_START)

    @property
    def is_planned(self) -> bool:
        """Whether its command runs with no person's help, now or later."""
        return (
            self.is_under_way or self.action is RestoreAction.HOLD or self.reason is RestoreReason.BACKING_OFF
        )

    @property
    def can_be_asked_for(self) -> bool:
        """Whether `agent restore` could work, now or once its obstacle is removed."""
        hopeless = (RestoreReason.OTHER_REPAIRER, RestoreReason.NO_CONVERSATION, RestoreReason.UNCLEAR_LAUNCH)
        return self.reason not in (*hopeless, RestoreReason.STUCK)

    @property
    def obstacle(self) -> str:
        """What an alarm adds to the crash."""
        return self.detail if self.action in (RestoreAction.ESCALATE, RestoreAction.HOLD) else ""


class RestoreOutcome(StrEnum):
    REQUESTED = "requested"  # by `agent restore`
    PENDING = "pending"  # nothing has been started
    STARTED = "started"
    STUCK = "stuck"  # it runs, but is not ready
    RESTORED = "restored"
    REOPENED = "reopened"  # it is back, but perhaps not as it was, so nothing is typed for it
    FAILED = "failed"
    REFUSED = "refused"  # only a person may try again


class Restore(NamedTuple):
    """One try. The field names are the stored keys."""

    id: int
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

    @property
    def runs(self) -> bool:
        return self.outcome in (RestoreOutcome.STARTED, RestoreOutcome.STUCK)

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
    return db.read_rows("restores", _restore_in, "at >= ?", start)


def _restore_in(row: dict[str, Any]) -> Restore:
    return records.decode(Restore, row["body"])._replace(id=row["id"])


def reopened(db: Database) -> dict[str, Restore]:
    """By the fingerprint of the agent that came up."""
    found = db.read_rows("restores", _restore_in, "instr(body, ?)", f'"outcome": "{RestoreOutcome.REOPENED}"')
    return {each.successor: each for each in found}


def sessions_back(db: Database, start: float) -> dict[str, float]:
    """When each home's session was last restored, by a try since `start`."""
    sessions = (each for each in since(db, start) if each.role is AgentRole.SESSION)
    return {each.home: each.back_at for each in sessions if each.outcome is RestoreOutcome.RESTORED}


def put(db: Database, restore: Restore) -> Restore:
    """Store it, as a new row if its id is 0."""
    db.execute("DELETE FROM restores WHERE at < ?", (restore.at - KEEP_SECONDS,))
    row = db.execute(
        "INSERT OR REPLACE INTO restores (id, at, body) VALUES (?, ?, ?)",
        (restore.id or None, restore.at, records.encode(restore)),
    )
    return restore._replace(id=row.lastrowid or restore.id)


def drop(db: Database, restore: Restore) -> None:
    """As if it had never been tried."""
    db.execute("DELETE FROM restores WHERE id = ?", (restore.id,))
    refund(db, restore)


def refund(db: Database, restore: Restore) -> None:
    db.execute("DELETE FROM relaunches WHERE id = ?", (restore.attempt,))


def plans(db: Database) -> dict[str, RestorePlan]:
    """By the agent's fingerprint, as of the monitor's last round."""
    return dict(
        db.read_rows(
            "restore_plans", lambda row: (row["fingerprint"], records.decode(RestorePlan, row["body"]))
        )
    )


def put_plans(db: Database, new: dict[str, RestorePlan]) -> None:
    if new != plans(db):
        rows = [(key, records.encode(plan)) for key, plan in new.items()]
        db.execute("DELETE FROM restore_plans")
        db.executemany("INSERT INTO restore_plans VALUES (?, ?)", rows)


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
