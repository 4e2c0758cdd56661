"""Incidents: one for each thing that is wrong, from when it is seen until it ends.

Rules go by an incident's fields. Its words (`cause`, `fix`, `headline`, `origin`) are only ever shown.
"""

import math
import os
from enum import StrEnum
from typing import Any, NamedTuple

from fm_guardian.alarms import kinds
from fm_guardian.host import records
from fm_guardian.host.clock import Instant
from fm_guardian.host.text import format_duration, printable
from fm_guardian.settings import Settings
from fm_guardian.store import events
from fm_guardian.store.database import Database, transaction

KEPT = 1000  # how many closed incidents the store keeps
CAUSE_LIMIT = 1000
FIX_LIMIT = 500


class Outcome(StrEnum):
    """How an incident ended."""

    NONE = ""  # it is open
    RECOVERED = "recovered"  # of a home or a service
    WENT_ON = "went-on"
    RESTORED = "restored"
    REOPENED = "reopened"  # and not continued, which has an alarm of its own
    CLOSED = "closed"  # by the person
    FORGOTTEN = "forgotten"
    GIVEN_UP = "given-up"  # it never came back within a day
    UNWATCHED = "unwatched"
    UNGUARDED = "unguarded"  # its home left the fleet
    SUPERSEDED = "superseded"  # another alarm tells of it

    @property
    def is_recovery(self) -> bool:
        return self in (Outcome.RECOVERED, Outcome.WENT_ON, Outcome.RESTORED)

    @property
    def is_silent(self) -> bool:
        """Whether it gets no notice, because the person did it or another alarm tells of it."""
        return self in (Outcome.CLOSED, Outcome.FORGOTTEN, Outcome.REOPENED, Outcome.SUPERSEDED)


class AgentStop(NamedTuple):
    """The agent that an incident is about, and why it stopped."""

    tag: str  # a short hash that identifies the agent or the task
    stop: str  # identifies this stop of it
    name: str
    harness: str = ""
    project: str = ""  # the name of its repository
    is_session: bool = False
    cause: str = ""  # a code, such as "overloaded" or "killed/folder-gone"
    account: str = ""  # a hash of its program and config folder
    until: float | None = None  # when its limit resets

    @property
    def full_name(self) -> str:
        """Such as `fix-login (shop, claude)`. A project of the agent's own name is left out."""
        program = f"{self.harness} session".lstrip() if self.is_session else self.harness
        details = ", ".join(filter(None, ["" if self.project == self.name else self.project, program]))
        return f"{self.name} ({details})" if details else self.name


class Alarm(NamedTuple):
    """A report that something is wrong. The first for a home and kind, or for a stop, opens an incident."""

    home: str  # empty for the guardian itself, and for an agent in no home
    kind: str  # a name from `kinds`
    cause: str  # an agent's has no name in it, and starts with a verb
    fix: str
    lasted: float = 0
    home_class: str = "-"
    origin: str = ""  # for an agent whose cause others may share: that cause, in words
    agent: AgentStop | None = None
    headline: str = ""  # a few words for a title; by default those of its kind
    shared_cause: str = ""  # for a home or a service: a key of `kinds.SHARED_CAUSES`
    already_told: bool = False  # a message has named it, though this store has no record of one


class Incident(NamedTuple):
    id: int
    home: str
    kind: str
    cause: str
    fix: str
    opened_at: Instant
    closed_at: Instant | None
    began: float  # the wall time of `opened_at`, less how long it had lasted by then
    flaps: int = 0  # how often in a row it came back within `remind_after` of ending
    home_class: str = "-"
    origin: str = ""
    snoozed_until: float = 0
    agent: AgentStop | None = None
    headline: str = ""
    shared_cause: str = ""
    already_told: bool = False
    outcome: Outcome = Outcome.NONE

    @property
    def closed(self) -> float | None:
        return self.closed_at.wall if self.closed_at else None

    @property
    def agent_name(self) -> str:
        return self.agent.name if self.agent else ""

    @property
    def name(self) -> str:
        """That of its agent, or else of its home."""
        return self.agent_name or os.path.basename(self.home) or "fm-guardian"

    @property
    def is_good_news(self) -> bool:
        """Whether it only tells of a turn that has ended well."""
        return self.agent is not None and self.agent.stop.startswith("finished-")

    def lasted(self, now: Instant) -> float:
        """The seconds from the trouble's start to its end or `now`. No suspend or correction moves that."""
        return max(0, self.opened_at.wall - self.began + (self.closed_at or now).since(self.opened_at))

    def as_alarm(self, now: Instant) -> Alarm:
        fields = {name: getattr(self, name) for name in Alarm._fields}
        return Alarm(**fields)._replace(lasted=self.lasted(now))


def named_cause(about: Alarm | Incident) -> str:
    """Its cause, after the name of its agent if it has one."""
    return f"{about.agent.full_name}: {about.cause}" if about.agent else about.cause


def sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?", "…")) else f"{text}."


def select(db: Database, condition: str, *values: object) -> list[Incident]:
    def parse(row: dict[str, Any]) -> Incident:
        opened, closed = ([row[at], row[f"{at}_awake"], row[f"{at}_boot"]] for at in ("opened", "closed"))
        fields = {
            "home_class": row["class"],
            "agent": records.parse_object(row["agent"]) if row["agent"] else None,
            "opened_at": opened,
            "closed_at": None if row["closed"] is None else closed,
        }
        return records.convert(Incident, row | fields)

    return db.read_rows("incidents", parse, condition, *values)


def in_outbox(db: Database) -> list[Incident]:
    """Those that are not archived: open, or closed with a message still to send."""
    return select(db, "NOT settled")


def any_in_outbox(db: Database) -> bool:
    return db.execute("SELECT 1 FROM incidents WHERE NOT settled").fetchone() is not None


def any_untried(db: Database, kind: str) -> bool:
    """Whether one of this kind is in the outbox, and no sender has taken it up."""
    untried = "NOT settled AND kind = ? AND id NOT IN (SELECT incident FROM deliveries)"
    return bool(select(db, untried, kind))


def open_incidents(db: Database) -> list[Incident]:
    return select(db, "NOT settled AND closed IS NULL")


def find_open(db: Database, home: str, kind: str) -> Incident | None:
    return next(iter(select(db, "home = ? AND kind = ? AND closed IS NULL", home, kind)), None)


def latest_for(db: Database, alarm: Alarm) -> Incident | None:
    """The last incident of the alarm's stop, whatever its home is now; or else of its home and kind."""
    same, values = "home = ? AND kind = ?", [alarm.home, alarm.kind]
    if alarm.agent:
        same, values = "stop_key = ?", [_stop_key(alarm.agent)]
    last = f"id = (SELECT id FROM incidents WHERE {same} ORDER BY closed IS NULL DESC, id DESC)"
    return next(iter(select(db, last, *values)), None)


def was_told(db: Database, incident: Incident) -> bool:
    """Whether some channel has taken a message that names it."""
    sent = "SELECT 1 FROM deliveries WHERE incident = ? AND state = 'sent'"
    return incident.already_told or db.execute(sent, (incident.id,)).fetchone() is not None


def open_incident(settings: Settings, db: Database, alarm: Alarm, now: Instant) -> bool:
    """Open the alarm's incident, or refresh the words of the open one. True if one was opened."""
    alarm = cleaned(alarm)
    with transaction(db):
        last, flaps = latest_for(db, alarm), 0
        if last and not last.closed_at:
            if not has_new_cause(alarm, last):
                _refresh(db, last, alarm)
                return False
            close(settings, db, last, Outcome.SUPERSEDED, now)
            alarm = alarm._replace(already_told=False)
        elif last and last.closed_at:
            if last.outcome.is_recovery and 0 <= now.since(last.closed_at) < settings.remind_after:
                # The recovery notice of a flap is held back, so to the person that one has not ended.
                flaps = last.flaps + 1
                is_same = (alarm.fix, alarm.shared_cause) == (last.fix, last.shared_cause)
                is_repeat = last.flaps > 0 and is_same and not has_new_cause(alarm, last)
                alarm = alarm._replace(already_told=is_repeat and was_told(db, last))
            archive(db, last.id)  # its recovery notice, if unsent, would now be false
        insert(db, alarm, now, flaps=flaps)
        detail = f"detail={sentence(named_cause(alarm))} {alarm.fix}".rstrip()
        name = alarm.agent.name if alarm.agent else ""
        event = events.Event("ERROR", alarm.home, "escalate", detail, alarm.home_class, name)
        events.record(settings, db, event)
    return True


def cleaned(alarm: Alarm) -> Alarm:
    """The alarm with each of its texts as one printable line of a bounded length."""
    if agent := alarm.agent:
        agent = agent._replace(name=printable(agent.name, 200), project=printable(agent.project, 200))
    return alarm._replace(
        cause=printable(alarm.cause, CAUSE_LIMIT),
        fix=printable(alarm.fix, FIX_LIMIT),
        headline=printable(alarm.headline, 200),
        origin=printable(alarm.origin, 200),
        agent=agent,
    )


def has_new_cause(alarm: Alarm, known: Incident) -> bool:
    """Whether the same stop now has another cause, or has become urgent. An empty code says nothing."""
    if not (alarm.agent and known.agent):
        return False
    codes = {alarm.agent.cause, known.agent.cause} - {""}
    return len(codes) > 1 or (kinds.is_quiet(known.kind) and not kinds.is_quiet(alarm.kind))


def _refresh(db: Database, known: Incident, alarm: Alarm) -> None:
    if alarm.agent and known.agent and not alarm.agent.cause:
        alarm = alarm._replace(agent=alarm.agent._replace(cause=known.agent.cause))
    columns = ("cause", "fix", "headline", "origin", "shared_cause", "agent")
    if any(getattr(alarm, column) != getattr(known, column) for column in columns):
        changes = ", ".join(f"{column} = :{column}" for column in columns)
        db.execute(f"UPDATE incidents SET {changes} WHERE id = :id", _row(alarm) | {"id": known.id})


def close_incident(settings: Settings, db: Database, home: str, kind: str, now: Instant) -> bool:
    """Close the incident of this home and kind as recovered. True if it was open."""
    incident = find_open(db, home, kind)  # the usual case takes no write lock
    return incident is not None and close(settings, db, incident, Outcome.RECOVERED, now)


def close(settings: Settings, db: Database, incident: Incident, outcome: Outcome, now: Instant) -> bool:
    """Close it with that outcome. False if another process has just done so."""
    with transaction(db):
        changed = db.execute(
            "UPDATE incidents SET closed = ?, closed_awake = ?, closed_boot = ?, outcome = ?"
            " WHERE id = ? AND closed IS NULL",
            (*now, outcome, incident.id),
        )
        if not changed.rowcount:
            return False
        # The message about a limit has named its reset, so going on after that is no news.
        has_reset = (
            incident.kind == kinds.AGENT_LIMIT
            and incident.agent
            and (incident.agent.until or math.inf) <= now.wall
        )
        if outcome.is_silent or incident.kind == kinds.AGENT_IDLE or (has_reset and was_told(db, incident)):
            archive(db, incident.id)
        action = "recovered" if outcome.is_recovery else outcome if outcome is Outcome.UNGUARDED else "closed"
        words = f"ended after {format_duration(incident.lasted(now))}: {named_cause(incident)}"
        detail = f"outcome={outcome} detail={words}" if incident.agent else f"detail={words}"
        event = events.Event("INFO", incident.home, action, detail, agent=incident.agent_name, words=words)
        events.record(settings, db, event)
    return True


def snooze(db: Database, incident_id: int, until: float) -> None:
    db.execute("UPDATE incidents SET snoozed_until = ? WHERE id = ?", (until, incident_id))


def insert(db: Database, alarm: Alarm, now: Instant, outcome: Outcome = Outcome.NONE, flaps: int = 0) -> int:
    """Store a new incident, closed if it has an outcome. Returns its id. The oldest closed are deleted."""
    row = _row(alarm) | {"began": now.wall - alarm.lasted, "outcome": outcome, "flaps": flaps}
    for at in ("opened", "closed") if outcome else ("opened",):
        row |= {at: now.wall, f"{at}_awake": now.awake, f"{at}_boot": now.boot}
    new_id = db.insert("incidents", row)
    old = (
        f"SELECT id FROM incidents WHERE closed IS NOT NULL ORDER BY settled, id DESC LIMIT -1 OFFSET {KEPT}"
    )
    db.execute(f"DELETE FROM deliveries WHERE incident IN ({old})")
    db.execute(f"DELETE FROM incidents WHERE id IN ({old})")
    return new_id


def _row(alarm: Alarm) -> dict[str, object]:
    row = alarm._asdict() | {"class": alarm.home_class, "agent": ""}
    del row["lasted"], row["home_class"]
    if alarm.agent:
        row |= {"agent": records.encode(alarm.agent), "stop_key": _stop_key(alarm.agent)}
    return row


def _stop_key(agent: AgentStop) -> str:
    return f"{agent.tag}/{agent.stop}"


def archive(db: Database, incident_id: int) -> None:
    """Take a closed incident out of the outbox, and drop its unsent messages."""
    db.execute("UPDATE incidents SET settled = 1 WHERE id = ? AND closed IS NOT NULL", (incident_id,))
    db.execute(
        "UPDATE deliveries SET state = 'dropped' WHERE incident = ? AND state = 'pending'", (incident_id,)
    )
