"""Opens and closes the incidents of agents. Each stop has its own, so one prompt after another is no flap."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from fm_guardian.alarms import incidents, kinds
from fm_guardian.alarms.incidents import Alarm, Incident, Outcome
from fm_guardian.host.clock import Instant
from fm_guardian.settings import Settings
from fm_guardian.store.database import Database, transaction


class StopKey(NamedTuple):
    """What identifies a stop. The name is no part of it, since that can change."""

    agent: str  # the tag of the agent, or of a task
    stop: str


def key_of(about: Alarm | Incident) -> StopKey:
    assert about.agent
    return StopKey(about.agent.tag, about.agent.stop)


def open_by_key(db: Database) -> dict[StopKey, Incident]:
    return {key_of(each): each for each in incidents.open_incidents(db) if each.agent}


def told(db: Database) -> dict[StopKey, Incident]:
    """The stops that are open, and that some channel has taken a message about."""
    return {key: each for key, each in open_by_key(db).items() if incidents.was_told(db, each)}


def update(
    settings: Settings,
    db: Database,
    due: Collection[Alarm],
    lasting: Collection[StopKey],
    outcomes: Mapping[str, Outcome],
    now: Instant,
    already_told: Collection[StopKey] = (),
) -> bool:
    """Open or refresh the `due` alarms, and close those that are neither due nor `lasting`. True on a change.

    `outcomes` is by the agent's tag. `already_told` are stops that were sent without this store, and so get
    no first message. A lost store counts as a change, since no pass may come to tell of it.
    """
    with transaction(db):
        changed = incidents.any_untried(db, kinds.STORE_LOST)
        goes_on = {*lasting, *map(key_of, due)}
        for key, incident in open_by_key(db).items():
            if key not in goes_on:
                outcome = outcomes.get(key.agent) or Outcome.WENT_ON
                changed |= incidents.close(settings, db, incident, outcome, now)
        for alarm in due:
            is_told = key_of(alarm) in already_told
            changed |= incidents.open_incident(settings, db, alarm._replace(already_told=is_told), now)
    return changed


def notice(db: Database, alarm: Alarm, now: Instant) -> None:
    """Store the notice of a restore, which is over when it is stored."""
    incidents.insert(db, incidents.cleaned(alarm), now, Outcome.RESTORED)
