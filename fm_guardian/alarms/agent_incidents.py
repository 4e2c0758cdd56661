"""Incidents about agents. Each stop has its own, so one prompt after another is no flap.

The stored kind is the family, then `NAME/AGENT/STOP`. The last two identify it, since a name can change.
"""

from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.alarms import incidents, kinds
from fm_guardian.alarms.incidents import Alarm, Incident
from fm_guardian.settings import Settings
from fm_guardian.store.database import Database


class StopKey(NamedTuple):
    agent: str  # a tag for the agent, or for a task
    stop: str


class IncidentEnding(StrEnum):
    """How an agent's incident ended. The words are added to its cause."""

    RECOVERED = ""
    QUIT = "it has since been quit"
    FORGOTTEN = "it did not come back, and was forgotten"
    EXPIRED = "it did not come back within a day"
    UNWATCHED = "it is no longer watched"
    REPLACED = "then it ended"
    REOPENED = "then it was only reopened"

    @property
    def has_own_alarm(self) -> bool:
        """Whether another alarm tells of it, in place of a recovery notice."""
        return self in (IncidentEnding.REPLACED, IncidentEnding.REOPENED)


def kind_for(family: str, name: str, key: StopKey) -> str:
    return kinds.with_subject(family, f"{name}/{key.agent}/{key.stop}")


def open_by_key(db: Database) -> dict[StopKey, Incident]:
    found = (each for each in incidents.open_incidents(db) if kinds.agent_name(each.kind))
    return {key_of(each.kind): each for each in found}


def key_of(kind: str) -> StopKey:
    rest, _, stop = kind.rpartition("/")
    return StopKey(rest.rpartition("/")[2], stop)


def update(
    settings: Settings,
    db: Database,
    alarms: Collection[Alarm],
    lasting: Collection[StopKey],
    endings: Mapping[str, IncidentEnding],
    now: float,
) -> bool:
    """Open these alarms, and close every other incident whose stop is not `lasting`. True on a change.

    `endings` is by the agent's tag. A lost store counts as a change, since no pass may come to tell of it.
    """
    known, changed = open_by_key(db), incidents.any_untried(db, kinds.STORE_LOST)
    for alarm in alarms:
        same = known.get(key_of(alarm.kind))
        stored_as = alarm._replace(home=same.home, kind=same.kind) if same else alarm
        changed |= incidents.open_incident(settings, db, stored_as, now)
    for key, incident in known.items():
        if key not in lasting:
            close(settings, db, incident, endings.get(key.agent, IncidentEnding.RECOVERED), now)
            changed = True
    return changed


def close(settings: Settings, db: Database, incident: Incident, ending: IncidentEnding, now: float) -> None:
    if ending:
        alarm = Alarm(incident.home, incident.kind, f"{incident.cause}; {ending}", "")
        incidents.open_incident(settings, db, alarm, now)
    incidents.close_incident(settings, db, incident.home, incident.kind, now)
    if ending.has_own_alarm or kinds.look_up(incident.kind).name == kinds.AGENT_IDLE:
        incidents.archive(db, incident.id)
