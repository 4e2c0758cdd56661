"""What the monitor knows of each agent, and each agent's states over time.

Rows hold plain values, so that a pass can read them without importing what judges agents.
"""

import time
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.host import records
from fm_guardian.store.database import Database
from fm_guardian.store.timeline import KEEP_ROWS, KEEP_SECONDS


class AgentRole(StrEnum):
    """What an agent is to its home."""

    NONE = ""
    SESSION = "session"
    WORKER = "worker"
    WITHOUT_LOCK = "without-lock"  # it runs in the folder of a home that has no session


class RestoreAction(StrEnum):
    """What becomes of an agent that has ended, as `--list` names it."""

    RESTORE = "restore"
    AWAIT_START = "await-start"
    HOLD = "hold"  # until something else is mended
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
    """It is stored by position."""

    action: RestoreAction
    reason: RestoreReason
    detail: str = ""  # for people
    command: str = ""  # with its secrets masked
    attach: str = ""  # shows the pane of an attempt that is stuck
    by_hand: str = ""  # a sentence with the command by which a person can resume it
    at: float | None = None  # when its wait ends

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


class StopOwner(StrEnum):
    """Who has to get a stopped agent going again."""

    GUARDIAN = "guardian"
    SESSION = "session"
    PERSON = "person"
    NOBODY = "nobody"


class NextAction(StrEnum):
    """What we will do for a stopped agent."""

    NONE = ""
    RESTORE = "restore"
    CONTINUE = "continue"
    ANSWER = "answer"  # as a person has asked
    DENY = "deny"
    WATCH = "watch"  # it may go on by itself


class Next(NamedTuple):
    """A stop's owner. It is stored by position."""

    owner: StopOwner
    action: NextAction = NextAction.NONE
    at: float | None = None  # when we act; or, if we only watch or wait, when the stop becomes the person's

    def without_monitor(self) -> "Next":
        """With no monitor at work, what we would have done is the person's."""
        return Next(StopOwner.PERSON) if self.action not in (NextAction.NONE, NextAction.WATCH) else self

    def words(self, now: float) -> str:
        """Such as `next: we continue it at 03:12`."""
        when = ""
        if self.at and self.at > now:
            when = time.strftime(
                "%H:%M:%S" if self.at - now < 43200 else "%b %d %H:%M", time.localtime(self.at)
            )
        act = f"we {self.action} it {f'at {when}' if when else 'now'}"
        match self.owner:
            case StopOwner.NOBODY:
                return "next: nobody, as it is left alone"
            case StopOwner.PERSON:
                return f"next: needs you; {act}" if self.action and when else "next: needs you"
            case StopOwner.SESSION:
                return f"next: its session, then you at {when}" if when else "next: its session"
        return f"next: we watch it, then you at {when}" if self.action is NextAction.WATCH else f"next: {act}"


class AgentRow(NamedTuple):
    """The field names are the stored keys. Nothing that the agent wrote is stored."""

    fingerprint: str
    name: str
    harness: str
    pid: int
    state: str
    since: float
    cause: str = ""
    until: float | None = None
    ended: bool = False
    evidence: str = ""
    words: str = ""  # the state, for a person
    problem: str = ""  # what could not be read
    pane: str = ""
    socket: str = ""
    target: str = ""
    attach: str = ""  # the command that shows its pane
    cwd: str = ""
    conversation: str = ""
    home: str = ""
    role: AgentRole = AgentRole.NONE
    locked_at: float = 0  # for a session: the mtime of the lock that it holds
    details: str = ""  # the monitor's whole record, as JSON
    turn_cut: bool = False  # it ended in the middle of a turn
    quit_by_person: bool = False  # it was quit while somebody was typing in tmux
    plan: RestorePlan | None = None  # if it has ended, or was only reopened
    next: Next | None = None  # None unless it has stopped
    life: str = ""  # where it is in the monitor's life cycle, as JSON
    place: str = ""  # `tmux`, `herdr`, `terminal` or `headless`; empty in a row of an earlier release
    where: str = ""  # in words, for one that has no pane
    gap: str = ""  # what we cannot see of it

    @property
    def needs_person(self) -> bool:
        return self.next is not None and self.next.owner is StopOwner.PERSON

    def without_monitor(self) -> "AgentRow":
        return self._replace(plan=None, next=self.next and self.next.without_monitor())


class AgentSpell(NamedTuple):
    """A time in which an agent had one state."""

    fingerprint: str
    name: str
    harness: str
    home: str
    state: str
    cause: str
    first: float
    last: float | None  # None while it lasts


def mark_filled(db: Database, now: float) -> None:
    if filled_at(db) is None:
        db.execute("INSERT INTO filled VALUES (?)", (now,))


def filled_at(db: Database) -> object:
    """It tells a store from the one that took its place. None until a monitor has stored its agents."""
    return db.execute("SELECT min(at) FROM filled").fetchone()[0]


def current(db: Database, *, hidden: bool = False) -> list[AgentRow]:
    """The agents that run, and those whose end still matters, by name. `hidden` adds those just unwatched."""
    found = db.read_rows("agents", lambda row: records.decode(AgentRow, row["body"]), "hidden <= ?", hidden)
    return sorted(found, key=lambda row: row.name)


def put(db: Database, row: AgentRow, *, hidden: bool = False) -> None:
    """Store the row, and begin a spell if its state is new."""
    db.execute(
        "INSERT OR REPLACE INTO agents VALUES (?, ?, ?)", (row.fingerprint, records.encode(row), hidden)
    )
    values = row._asdict()
    lasting = "fingerprint = :fingerprint AND last IS NULL"
    same = f"{lasting} AND state = :state AND cause = :cause"
    if db.execute(f"UPDATE agent_spells SET name = :name, home = :home WHERE {same}", values).rowcount:
        return
    # A stop can be dated before the spell that it ends, which was dated by when we looked.
    ended = db.execute(
        f"UPDATE agent_spells SET last = max(first, :since) WHERE {lasting} RETURNING last", values
    ).fetchall()
    # A restored agent's state is dated by its transcript, and so before the end of the one that it replaces.
    namesake = (
        "SELECT max(first) FROM agent_spells WHERE last IS NULL AND name = :name AND harness = :harness"
    )
    first = ended[0]["last"] if ended else max(row.since, db.execute(namesake, values).fetchone()[0] or 0)
    added = db.execute(
        "INSERT INTO agent_spells (fingerprint, name, harness, home, state, cause, first)"
        " VALUES (:fingerprint, :name, :harness, :home, :state, :cause, :first)",
        values | {"first": first},
    )
    db.execute(
        "DELETE FROM agent_spells WHERE last < ? OR (id <= ? AND last IS NOT NULL)",
        (row.since - KEEP_SECONDS, (added.lastrowid or 0) - KEEP_ROWS),
    )


def drop(db: Database, fingerprints: Iterable[str], now: float) -> None:
    for fingerprint in fingerprints:
        db.execute("DELETE FROM agents WHERE fingerprint = ?", (fingerprint,))
        db.execute(
            "UPDATE agent_spells SET last = max(first, ?) WHERE fingerprint = ? AND last IS NULL",
            (now, fingerprint),
        )


def fingerprints(db: Database) -> set[str]:
    return {key for (key,) in db.execute("SELECT fingerprint FROM agents")}


def spells_since(db: Database, start: float) -> list[AgentSpell]:
    return db.read_rows(
        "agent_spells", lambda row: records.convert(AgentSpell, row), "last IS NULL OR last >= ?", start
    )
