"""One pass: survey the fleet, act on each home, and hand over the alarms."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from fm_guardian import fleet
from fm_guardian.alarms import dispatch, incidents, kinds, last_good, ping, self_check
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.alarms.sender_unit import runtime_file, write_runtime_file
from fm_guardian.errors import GuardianError
from fm_guardian.guardian import act, housekeeping, idle_pass, memory, monitor_check, restart_loops, survey
from fm_guardian.guardian.plan import Plan, Step, already_told
from fm_guardian.host import clock, files, proc, units
from fm_guardian.settings import Settings, config_path
from fm_guardian.store import attempts, fallback_store, pauses, timeline
from fm_guardian.store.database import (
    FILE_NAME,
    MIGRATIONS,
    DamagedStoreError,
    Database,
    StoreError,
    open_store,
    transaction,
)
from fm_guardian.store.monitor_lock import MonitorLock

if TYPE_CHECKING:
    from fm_guardian.guardian.relaunch import Relaunch

_LOCK_WAIT = 100  # seconds; less than the unit's timeout
_IDLE_PASSES, _LONGEST_IDLE = 10, 300  # a full pass runs at least every so many passes, and seconds


def run_pass(settings: Settings, flag: str | None) -> list[Plan]:
    fleet.named_homes(flag, settings)  # raises on bad usage, before anything is created
    with contextlib.suppress(OSError):
        files.remove(idle_pass.permit_path())
    # The homes found dead, kept in case the store fails halfway. A watcher that we start would hide a death.
    found_dead: dict[str, memory.HomeMemory] = {}
    try:
        try:
            plans = _with_store(settings, flag, found_dead)
        except DamagedStoreError:  # the damaged file was set aside, so this opens a new one
            plans = _with_store(settings, flag, found_dead)
    except Exception as error:
        if isinstance(error, GuardianError | OSError | ImportError) and not isinstance(error, StoreError):
            raise  # the store is not at fault
        plans = _without_store(settings, flag, survey.as_store_error(error), found_dead)
        ping.after_pass(settings, good=False)
    else:
        ping.after_pass(settings, good=True)
        if units.in_unit() and not plans:
            with contextlib.suppress(OSError):  # the next pass is then a full one
                _permit_idle_passes(settings)
    return plans


def longest_gap(settings: Settings) -> float:
    """The longest normal time between two passes. After a longer one, the guardian was not running."""
    return 3 * settings.interval + 5


def one_at_a_time(db: Database) -> contextlib.AbstractContextManager[None]:
    """Keep other passes out. The lock is on the store's folder, so it needs no free space."""
    return db.lock(".", _LOCK_WAIT)


def _permit_idle_passes(settings: Settings) -> None:
    """Let the next passes take their short form, unless there is work for a full one."""
    lasts, now = min(_IDLE_PASSES * settings.interval, _LONGEST_IDLE), clock.now().wall
    if settings.ping_url:
        lasts = min(lasts, (ping.last_good_at() or 0) + ping.EVERY - now)
    faults = [fallback_store.path(settings), runtime_file("last-resort/cause")]
    inputs = [config_path(), last_good.path(), units.last_resort_script(), runtime_file("ends"), *sys.path]
    text = idle_pass.permit(
        [*faults, *inputs],
        lasts=lasts,
        lock=MonitorLock(settings).path,
        longest_beat=monitor_check.longest_beat(settings),
        store=f"{settings.state_dir}/{FILE_NAME}",
        longest_gap=longest_gap(settings),
        schema=len(MIGRATIONS),
    )
    # This pass may have missed a change that was made while it ran.
    began, changes = proc.myself().started_at, filter(None, map(files.signature, inputs))
    is_current = not any(began - 0.1 < each.changed / 1e9 < time.time() + 1 for each in changes)
    has_work = settings.textfile or any(map(os.path.exists, faults))
    if is_current and not has_work:
        write_runtime_file(os.path.basename(idle_pass.permit_path()), text)


def _with_store(settings: Settings, flag: str | None, found_dead: dict[str, memory.HomeMemory]) -> list[Plan]:
    whole_fleet = fleet.from_config(flag, settings)
    with open_store(settings) as db:
        with one_at_a_time(db):
            fallback_store.take_back_memory(settings, db)
            memory.save(db, found_dead)
            stored = survey.recall(settings, db)
            plans = survey.survey(settings, flag, stored)
            found_dead.update((plan.case.member.key, plan.memory) for plan in plans if plan.memory.gone)
            plans = _guard(settings, db, plans, stored)
            housekeeping.forget_departed_homes(settings, db, plans, stored.memories, whole_fleet=whole_fleet)
            if whole_fleet:
                monitor_check.restart_if_down(settings, db, stored.monitor)
            if whole_fleet and units.in_unit():
                restart_loops.review(settings, db, plans, stored.monitor)
            housekeeping.review_own_incidents(settings, db)
            counted = _count_relaunches(settings, db, plans)
            memory.save_last_pass(db, clock.now())
            pauses.save_copy(db)
        if counted:
            dispatch.send_due(settings, db)
            plans = _relaunch(settings, flag, db, plans, counted)
        if units.in_unit():
            self_check.run(settings, db)
            restart_loops.replace_hung_services(settings, db)
        dispatch.send_due(settings, db)
    return plans


def _guard(settings: Settings, db: Database, plans: list[Plan], stored: survey.StoredState) -> list[Plan]:
    """Record the plans' alarms, then repair, then record how that went."""
    plans = _record_verdicts(settings, db, plans, stored)
    _update_incidents(settings, db, plans)
    plans = _repair(db, plans, when_slow=lambda: dispatch.send_due(settings, db))
    _update_incidents(settings, db, plans)
    return plans


def _record_verdicts(
    settings: Settings, db: Database, plans: list[Plan], stored: survey.StoredState
) -> list[Plan]:
    """Save what the next pass must know. It is first, so an unwritable store fails before any repair."""
    states = {plan.case.member.key: "paused" if plan.pause else plan.verdict.home_class for plan in plans}
    states[timeline.EVERY_PASS] = "healthy"
    with transaction(db):
        timeline.extend(db, states, clock.now().wall, longest_gap(settings))
    plans = [act.record_verdict(db, plan) for plan in plans]
    _save_memories(db, plans, stored.memories)
    return plans


def _repair(db: Database, plans: list[Plan], when_slow: Callable[[], None]) -> list[Plan]:
    done = act.repair(db, plans, when_slow)
    _save_memories(db, done, {plan.case.member.key: plan.memory for plan in plans})
    return done


def _save_memories(db: Database, plans: list[Plan], saved: Mapping[str, memory.HomeMemory]) -> None:
    memories = {plan.case.member.key: plan.memory for plan in plans}
    if changed := {key: new for key, new in memories.items() if new != saved.get(key)}:
        with transaction(db):
            memory.save(db, changed)


def _count_relaunches(settings: Settings, db: Database, plans: list[Plan]) -> list["Relaunch"]:
    dead = [plan.case.member for plan in plans if Step.RELAUNCH in plan.steps]
    if not dead:
        return []
    from fm_guardian.guardian import relaunch

    return [relaunch.count(settings, db, member) for member in dead]


def _relaunch(
    settings: Settings, flag: str | None, db: Database, plans: list[Plan], counted: list["Relaunch"]
) -> list[Plan]:
    """Start the relaunches. The passes' lock is free meanwhile, since a pass by hand waits for them."""
    from fm_guardian.guardian import relaunch

    outcomes = {each.member.key: relaunch.start(settings, db, each) for each in counted}
    failed = {key for key, outcome in outcomes.items() if outcome == attempts.RelaunchOutcome.FAILED}
    if not failed:
        return plans
    # Plan those again, so that the watcher and the alarm do not wait for the next pass.
    with one_at_a_time(db):
        stored = survey.recall(settings, db)._replace(may_relaunch=False)
        again = [plan for plan in survey.survey(settings, flag, stored) if plan.case.member.key in failed]
        by_key = {plan.case.member.key: plan for plan in _guard(settings, db, again, stored)}
    return [by_key.get(plan.case.member.key, plan) for plan in plans]


def _update_incidents(settings: Settings, db: Database, plans: Sequence[Plan]) -> None:
    """Open and close the plans' incidents. One transaction, so that a sender puts them in one message."""
    now = clock.now()
    with transaction(db):
        known: dict[str, list[incidents.Incident]] = {}
        for incident in incidents.open_incidents(db):
            known.setdefault(incident.home, []).append(incident)
        for plan in plans:
            home = plan.case.member.key
            for alarm in plan.alarms:
                if not already_told(plan, alarm, known.get(home, ())):
                    incidents.open_incident(settings, db, alarm, now)
            for incident in known.get(home, ()):
                if plan.resolves(incident.kind):
                    incidents.close(settings, db, incident, incidents.Outcome.RECOVERED, now)


def _without_store(
    settings: Settings, flag: str | None, error: StoreError, found_dead: Mapping[str, memory.HomeMemory]
) -> list[Plan]:
    """Guard the fleet from the fallback store. Nothing is relaunched, since no attempt can be counted."""
    readable, _ = survey.recall_or_blank(settings)

    cause = f"the store cannot be used, so nothing is relaunched: {error}"
    own = Alarm("", kinds.STORE_UNUSABLE, cause, error.hint)

    def send(plans: list[Plan]) -> None:
        dispatch.send_directly(settings, [own, *(alarm for plan in plans for alarm in plan.alarms)])

    def guard(db: Database) -> list[Plan]:
        # A repair may write a script beside the store, so it gets the folder that works.
        working = settings._replace(state_dir=db.folder or settings.state_dir)
        with one_at_a_time(db):
            fallback_store.take_back_memory(settings, db)
            memory.save(db, found_dead)
            stored = survey.StoredState(
                memories={**readable.memories, **memory.recall(db)}, pauses=readable.pauses
            )
            plans = _record_verdicts(working, db, survey.survey(working, flag, stored), stored)
            return _repair(db, plans, when_slow=lambda: send(plans))

    plans = fallback_store.run(settings, guard)
    send(plans)
    return plans
