"""One pass: survey the fleet, act on each home, and hand over the alarms."""

import contextlib
from collections.abc import Sequence

from fm_guardian import fleet
from fm_guardian.alarms import dispatch, incidents, kinds, ping, self_check
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.guardian import housekeeping, memory, monitor_check, survey
from fm_guardian.guardian.act import act
from fm_guardian.guardian.hung_services import replace_hung_services
from fm_guardian.guardian.plan import Plan, already_told
from fm_guardian.host import clock, units
from fm_guardian.settings import Settings
from fm_guardian.store import fallback_store, pauses, timeline
from fm_guardian.store.database import (
    DamagedStoreError,
    Database,
    StoreError,
    open_store,
    transaction,
)

_LOCK_WAIT = 100  # seconds; less than the unit's timeout


def run_pass(settings: Settings, flag: str | None) -> list[Plan]:
    fleet.named_homes(flag, settings)  # raises on bad usage, before anything is created
    try:
        try:
            plans = _with_store(settings, flag)
        except DamagedStoreError:  # the damaged file was set aside, so this opens a new one
            plans = _with_store(settings, flag)
    except StoreError as error:
        plans = _without_store(settings, flag, error)
        ping.after_pass(settings, good=False)
    else:
        ping.after_pass(settings, good=True)
    return plans


def longest_gap(settings: Settings) -> float:
    """A longer time between two passes means that the guardian was not running."""
    return 3 * settings.interval + 5


def one_at_a_time(db: Database) -> contextlib.AbstractContextManager[None]:
    """Keep other passes out. The lock is on the store's folder, so it needs no free space."""
    return db.lock(".", _LOCK_WAIT)


def _with_store(settings: Settings, flag: str | None) -> list[Plan]:
    with open_store(settings) as db:
        with one_at_a_time(db):
            fallback_store.take_back_memory(settings, db)
            stored = survey.recall(settings, db)
            plans = _guard(db, survey.survey(settings, flag, stored), stored, settings)
            now = clock.now()
            _update_incidents(settings, db, plans, now.wall)
            housekeeping.forget_departed_homes(
                settings, db, plans, stored.memories, whole_fleet=fleet.from_config(flag, settings)
            )
            if fleet.from_config(flag, settings):
                monitor_check.keep_running(settings, db, stored.monitor)
            housekeeping.review_own_incidents(settings, db)
            memory.save_last_pass(db, now)
            pauses.save_copy(db)
        if units.in_unit():
            self_check.run(settings, db)
            replace_hung_services(settings, db)
        dispatch.send_due(settings, db)
    return plans


def _guard(db: Database, plans: list[Plan], stored: survey.StoredState, settings: Settings) -> list[Plan]:
    """Carry out the plans, and save what the next pass must know."""
    # The timeline is written first, so that a store that cannot be written fails before any repair.
    states = {plan.case.member.key: "paused" if plan.pause else plan.verdict.home_class for plan in plans}
    states[timeline.EVERY_PASS] = "healthy"
    with transaction(db):
        timeline.extend(db, states, clock.now().wall, longest_gap(settings))
    done = [act(db, plan) for plan in plans]
    memories = {plan.case.member.key: plan.memory for plan in done}
    with transaction(db):
        memory.save(db, {key: new for key, new in memories.items() if new != stored.memories.get(key)})
    return done


def _update_incidents(settings: Settings, db: Database, plans: Sequence[Plan], now: float) -> None:
    """Open and close the plans' incidents. One transaction, so that a sender puts them in one message."""
    with transaction(db):
        known: dict[str, list[str]] = {}
        for incident in incidents.open_incidents(db):
            known.setdefault(incident.home, []).append(incident.kind)
        for plan in plans:
            home = plan.case.member.key
            for alarm in plan.alarms:
                if not already_told(plan, alarm, known.get(home, ())):
                    incidents.open_incident(settings, db, alarm, now)
            for kind in known.get(home, ()):
                if plan.resolves(kind):
                    incidents.close_incident(settings, db, home, kind, now)


def _without_store(settings: Settings, flag: str | None, error: StoreError) -> list[Plan]:
    """Guard the fleet from the fallback store. Nothing is relaunched, since no attempt can be counted."""
    readable, _ = survey.recall_or_blank(settings)

    def guard(db: Database) -> list[Plan]:
        # A repair may write a script beside the store, so it gets the folder that works.
        working = settings._replace(state_dir=db.folder or settings.state_dir)
        with one_at_a_time(db):
            fallback_store.take_back_memory(settings, db)
            stored = survey.StoredState(
                memories={**readable.memories, **memory.recall(db)}, pauses=readable.pauses
            )
            return _guard(db, survey.survey(working, flag, stored), stored, working)

    plans = fallback_store.run(settings, guard)
    cause = f"the store cannot be used, so nothing is relaunched: {error}"
    own = Alarm("", kinds.STORE_UNUSABLE, cause, error.hint)
    dispatch.send_directly(settings, [own, *(alarm for plan in plans for alarm in plan.alarms)])
    return plans
