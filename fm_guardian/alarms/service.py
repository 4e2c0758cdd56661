"""`fm-guardian-alarm.service`: send what is due, and make the ping that a pass left."""

import threading

from fm_guardian.alarms import dispatch, incidents, kinds, last_good, ping, sender_unit
from fm_guardian.host import clock, units
from fm_guardian.store.database import StoreError, open_store


def run() -> int:
    """Run the unit once. It exits 0 even if a channel fails, since the outbox holds the retry."""
    sender_unit.accept_requests()
    is_edited = last_good.edit_check()
    settings, _ = last_good.load_or_last_good()
    pinging = threading.Thread(target=ping.send_requested, args=(settings,))
    pinging.start()
    try:
        with open_store(settings) as db:
            dispatch.send_due_now(settings, db, is_edited)
            # This run worked, so an earlier failure of the sender is over.
            if incidents.close_incident(
                settings, db, "", kinds.with_subject(kinds.UNIT, units.SENDER), clock.now()
            ):
                dispatch.send_due_now(settings, db, is_edited)
    except StoreError:
        dispatch.send_from_unwritable_store(settings)
    pinging.join()
    if is_edited():
        sender_unit.run_again()
    return 0
