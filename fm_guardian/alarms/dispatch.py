"""Getting alarms on their way. Every pass imports this, so the sender is imported only when it has work."""

import contextlib
import time
from collections.abc import Callable, Sequence

from fm_guardian.alarms import incidents, sender_unit, spare
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.errors import cause_of
from fm_guardian.host import units
from fm_guardian.settings import Settings
from fm_guardian.store import events
from fm_guardian.store.database import Database, StoreError, open_store


def send_due(settings: Settings, db: Database) -> None:
    """From a unit, start the sender; otherwise, or if that fails, send now. Call it outside a transaction."""
    if is_due(settings, db) and not (units.in_unit() and sender_unit.start(settings)):
        _send(settings, db)


def send_due_now(settings: Settings, db: Database) -> None:
    """Send from this process, as the sender unit does."""
    if is_due(settings, db):
        _send(settings, db)


def _send(settings: Settings, db: Database) -> None:
    from fm_guardian.alarms import sender

    try:
        sender.send(settings, db)
    except TimeoutError:
        pass  # another sender is at work, and it looks again before it leaves
    except OSError as error:
        raise StoreError(cause_of(error), "Check that folder's space and permissions.") from error


def is_due(settings: Settings, db: Database) -> bool:
    if spare.in_use(settings):
        spare.hand_back(settings, db)
    if not db.execute("SELECT 1 FROM incidents WHERE NOT settled").fetchone():
        return False
    from fm_guardian.alarms import outbox

    return any(entry.decision.due for entry in outbox.review(settings, db, time.time()))


def send_directly(settings: Settings, alarms: Sequence[Alarm]) -> None:
    """For when the store is unusable. Sends now, with the usual reminders and back-off. Never raises."""
    if alarms:
        _logging_errors(settings, lambda: spare.send(settings, alarms))


def raise_alarm(settings: Settings, alarm: Alarm) -> None:
    """Record it and get it sent. Never raises. It can be slow, so a service calls it off its loop."""
    _logging_errors(settings, lambda: record_and_send(settings, alarm))


def record_and_send(settings: Settings, alarm: Alarm) -> None:
    try:
        with open_store(settings) as db:
            incidents.open_incident(settings, db, alarm, time.time())
            send_due(settings, db)
    except StoreError:
        spare.send(settings, [alarm])


def clear_alarm(settings: Settings, home: str, kind: str) -> bool:
    """The reverse of `raise_alarm`. With nothing open it writes nothing. False if it may still be open."""
    closed = False

    def clear() -> None:
        nonlocal closed
        if spare.in_use(settings):
            spare.close(settings, home, kind)
        with contextlib.suppress(StoreError):  # the pass reports that
            with open_store(settings, write=False) as db:
                closed = not incidents.find_open(db, home, kind)
            if closed:
                return
            with open_store(settings) as db:
                incidents.close_incident(settings, db, home, kind, time.time())
                closed = True
                send_due(settings, db)

    _logging_errors(settings, clear)
    return closed


def _logging_errors(settings: Settings, work: Callable[[], None]) -> None:
    try:
        work()
    except Exception as error:
        events.record(settings, None, events.Event("ERROR", "", "alarm-failed", f"detail={cause_of(error)}"))
