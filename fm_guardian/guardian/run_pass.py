"""One pass: survey the fleet, act on each home, and hand over the alarms."""

import contextlib
import os
from collections.abc import Sequence

from fm_guardian.alarms import dispatch, incidents, kinds, last_good, ping
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.alarms.sender_unit import runtime_file
from fm_guardian.errors import GuardianError
from fm_guardian.guardian import fleet, housekeeping, memory, survey
from fm_guardian.guardian.act import act
from fm_guardian.guardian.plan import Plan, already_told
from fm_guardian.host import clock, files, units
from fm_guardian.settings import Settings
from fm_guardian.store import timeline
from fm_guardian.store.database import (
    FILE_NAME,
    DamagedStoreError,
    Database,
    StoreError,
    open_store,
    transaction,
)

_LOCK_WAIT = 100  # under the unit's timeout


def run_pass(settings: Settings, flag: str | None) -> list[Plan]:
    fleet.named_homes(flag, settings)  # bad usage creates nothing
    try:
        try:
            plans = _with_store(settings, flag)
        except DamagedStoreError:  # it has been set aside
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


def one_at_a_time(settings: Settings) -> contextlib.AbstractContextManager[None]:
    """Locks the store's folder, which needs no free space."""
    return files.exclusive(settings.state_dir, _LOCK_WAIT)


def _with_store(settings: Settings, flag: str | None) -> list[Plan]:
    with open_store(settings) as db:
        with one_at_a_time(settings):
            _take_back_memory(settings, db)
            past = survey.recall(db)
            plans = _guard(db, survey.survey(settings, flag, past), past, settings)
            now = clock.now()
            _file_alarms(settings, db, plans, now.wall)
            housekeeping.retire(settings, db, plans, past.memories, whole=fleet.from_config(flag, settings))
            housekeeping.review_own_incidents(settings, db)
            memory.keep_last_pass(db, now)
        if units.in_unit():
            last_good.remember(settings)
        dispatch.send_due(settings, db)
    return plans


def _guard(db: Database, plans: list[Plan], past: survey.Past, settings: Settings) -> list[Plan]:
    # Before any action, which also proves that the store can be written.
    states = {plan.case.member.key: "paused" if plan.pause else plan.verdict.home_class for plan in plans}
    with transaction(db):
        timeline.extend(db, states, clock.now().wall, longest_gap(settings))
    done = [act(db, plan) for plan in plans]
    memories = {plan.case.member.key: plan.memory for plan in done}
    with transaction(db):
        memory.keep(db, {key: new for key, new in memories.items() if new != past.memories.get(key)})
    return done


def _file_alarms(settings: Settings, db: Database, plans: Sequence[Plan], now: float) -> None:
    """In one transaction, so that a sender sees them together and makes one message."""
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


def _spare(settings: Settings) -> Settings:
    return settings._replace(state_dir=runtime_file(f"memory-{files.short_hash(settings.state_dir)}"))


def _take_back_memory(settings: Settings, db: Database) -> None:
    """What the passes learnt while the store was away, above all which sessions are gone."""
    path = f"{_spare(settings).state_dir}/{FILE_NAME}"
    if os.path.exists(path):
        with transaction(db):
            memory.keep(db, survey.recall_or_blank(_spare(settings))[0].memories)
        files.remove(path)


def _without_store(settings: Settings, flag: str | None, error: StoreError) -> list[Plan]:
    """A spare store in the runtime folder keeps the timers. Nothing is relaunched."""
    spare = _spare(settings)
    readable, _ = survey.recall_or_blank(settings)
    try:
        with open_store(spare) as db, one_at_a_time(spare):
            remembered = {**readable.memories, **memory.recall(db)}
            past = readable._replace(memories=remembered, history={}, usable=False)
            plans = _guard(db, survey.survey(spare, flag, past), past, spare)
    except (GuardianError, OSError):
        with open_store(spare._replace(state_dir=os.devnull), write=False) as db:  # in memory
            past = readable._replace(history={}, usable=False)
            plans = _guard(db, survey.survey(settings, flag, past), past, settings)
    cause = f"the store cannot be used, so nothing is relaunched: {error}"
    own = Alarm("", kinds.STORE_UNUSABLE, cause, error.hint)
    dispatch.send_directly(settings, [own, *(alarm for plan in plans for alarm in plan.alarms)])
    return plans
