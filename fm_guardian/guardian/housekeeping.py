"""What a pass does besides guarding: homes that left the fleet, and incidents about the guardian itself."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence

from fm_guardian.alarms import incidents, kinds
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.errors import GuardianError
from fm_guardian.guardian import memory
from fm_guardian.guardian.observe import HUNG
from fm_guardian.guardian.plan import Plan
from fm_guardian.home.layout import Home
from fm_guardian.home.session import SessionState, read_session
from fm_guardian.host import clock, deadline, units
from fm_guardian.settings import Settings
from fm_guardian.store import attempts
from fm_guardian.store.database import Database, corrupt_files

_STEADY_AFTER = 60  # seconds that a restarted unit must stay up, or a grace if that is shorter


def forget_departed_homes(
    settings: Settings,
    db: Database,
    plans: Sequence[Plan],
    known: Mapping[str, memory.HomeMemory],
    *,
    whole_fleet: bool,
) -> None:
    """Forget a secondmate that was torn down, or a home that was taken out of the config.

    Being absent from this pass is not enough: its main home may be unreadable, or the pass may have been
    asked about other homes.
    """
    present = {plan.case.member.key for plan in plans}
    mains = {plan.case.member.key: plan.case.facts for plan in plans if plan.case.member.main is None}
    # While a configured path hangs, it may be a link to any known home.
    all_known = whole_fleet and not any(facts.unreadable == HUNG for facts in mains.values())
    by_hand = []
    for key, remembered in known.items():
        if key in present:
            continue
        main = mains.get(remembered.main)
        if main is None and not remembered.configured:
            by_hand.append(key)
        elif (not main.unreadable if main else all_known) and _has_left_for_good(
            settings, db, key, remembered
        ):
            _forget(settings, db, key, may_have_watcher=remembered.gone)
    if by_hand:
        _review_homes_named_by_hand(settings, db, {key: known[key] for key in by_hand})


def _has_left_for_good(settings: Settings, db: Database, key: str, remembered: memory.HomeMemory) -> bool:
    """A secondmate known only from the registry must stay missing for a grace: that is rewritten in place."""
    if not remembered.unrecorded:
        return True
    now = clock.now()
    since = memory.timer_start(remembered.missing_since, now)
    if remembered.missing_since is None:
        memory.save(db, {key: remembered._replace(missing_since=since)})
    return not 0 <= memory.elapsed(since, now) < settings.grace


def _review_homes_named_by_hand(
    settings: Settings, db: Database, known: Mapping[str, memory.HomeMemory]
) -> None:
    """Close the incidents of a home that is not in the config, once it is deleted or has a session.

    There may never be another pass that covers it.
    """

    def session_state(key: str) -> SessionState:
        os.stat(Home(key).state)
        return read_session(Home(key), known[key].sighting).state

    troubled = sorted(known.keys() & {incident.home for incident in incidents.open_incidents(db)})
    for key, state in zip(troubled, deadline.read_each(session_state, troubled, str), strict=True):
        if isinstance(state, FileNotFoundError | NotADirectoryError):
            _forget(settings, db, key, may_have_watcher=known[key].gone)
        elif state is SessionState.ALIVE:
            incidents.close_incident(settings, db, key, kinds.DEAD, clock.now())


def _forget(settings: Settings, db: Database, home: str, *, may_have_watcher: bool) -> None:
    """Drop what is stored about the home, close its incidents and stop its watchers."""
    memory.forget(db, home)
    attempts.clear(db, home)
    for incident in incidents.open_incidents(db):
        if incident.home == home:
            incidents.close(settings, db, incident, incidents.Outcome.UNGUARDED, clock.now())
    always_on = units.instance(units.WATCHER, home)
    if may_have_watcher or units.is_enabled(always_on):
        from fm_guardian.host import systemd

        with contextlib.suppress(GuardianError):
            systemd.stop(units.fleet_unit(home), wait=False)
            systemd.remove(always_on)


def review_own_incidents(settings: Settings, db: Database) -> None:
    """Raise the alarm for a corrupt store, and close the incidents of the store and units that are over."""
    damaged = corrupt_files(settings)
    if damaged:
        cause = f"the database was corrupt, and is kept as {damaged[-1]}; its history starts afresh"
        alarm = Alarm("", kinds.STORE_CORRUPT, cause, "Move or delete that file.")
        incidents.open_incident(settings, db, alarm, clock.now())
    for incident in incidents.open_incidents(db):
        if incident.kind == kinds.STORE_CORRUPT:
            over = not damaged
        elif incident.kind == kinds.STORE_UNUSABLE:  # this pass is using the store
            over = True
        else:
            is_of_unit = kinds.look_up(incident.kind).owner == kinds.Owner.UNIT
            over = is_of_unit and _works_again(kinds.subject_of(incident.kind), settings)
        if over:
            incidents.close_incident(settings, db, incident.home, incident.kind, clock.now())


def _works_again(unit: str, settings: Settings) -> bool:
    """Whether a unit that failed has stayed up since, or was stopped in order."""
    if unit == units.PASS:
        return units.in_unit()  # this pass is the proof
    from fm_guardian.host import systemd

    try:
        properties = systemd.properties(unit)
    except GuardianError:
        return False
    if properties["ActiveState"] == "active":
        up = time.monotonic() - int(properties["ActiveEnterTimestampMonotonic"]) / 1e6
        return up >= min(_STEADY_AFTER, settings.grace)
    return bool(properties["ActiveState"] == "inactive" and not properties["Job"][0])
