"""`fm-guardian-alarm.service`: send what is due, and make the ping that a pass left."""

import contextlib
import threading
import time

from fm_guardian.alarms import dispatch, incidents, kinds, last_good, ping, sender_unit
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.host import units
from fm_guardian.settings import Settings
from fm_guardian.store import pauses
from fm_guardian.store.database import StoreError, open_store


def run() -> int:
    """Run the unit once. It exits 0 even if a channel fails, since the outbox holds the retry."""
    sender_unit.accept_requests()
    settings, _ = last_good.load_or_last_good()
    pinging = threading.Thread(target=ping.send_requested, args=(settings,))
    pinging.start()
    try:
        with open_store(settings) as db:
            dispatch.send_due_now(settings, db)
            # This run worked, so an earlier failure of the sender is over.
            if incidents.close_incident(
                settings, db, "", kinds.with_subject(kinds.UNIT, units.SENDER), time.time()
            ):
                dispatch.send_due_now(settings, db)
    except StoreError:
        dispatch.send_directly(settings, _readable_alarms(settings))
    pinging.join()
    return 0


def _readable_alarms(settings: Settings) -> list[Alarm]:
    """The open incidents of a store that filled up after they were recorded."""
    with contextlib.suppress(StoreError), open_store(settings, write=False) as db:
        now = time.time()
        paused = pauses.active(db, now)
        return [
            Alarm(
                found.home,
                found.kind,
                found.cause,
                found.fix,
                found.lasted(now),
                found.home_class,
                found.origin,
            )
            for found in incidents.open_incidents(db)
            if not pauses.covering(paused, found.home, kinds.agent_name(found.kind))
        ]
    return []
