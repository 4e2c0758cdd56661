"""Records alarms and gets them sent. An alarm takes these steps:

1. `incidents` records the alarm as an incident, of a kind from `kinds`.
2. `channels` says which channels its home has, and `policy` what each of them is owed now.
   `quiet_hours` and `quota` may hush a message or hold it back.
3. `outbox` stores those messages, and every attempt to send them.
4. `sender` takes what is due after `grouping`, and has `wording` write it. A unit leaves this to the
   sender's unit.
5. A class in `channel_types` sends it.

While the store cannot be used, the same steps run in the fallback store. Every pass imports this module, so
the later steps are imported only when they have work.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from fm_guardian.alarms import incidents, sender_unit
from fm_guardian.alarms.incidents import Alarm, Outcome
from fm_guardian.errors import cause_of
from fm_guardian.host import clock, units
from fm_guardian.settings import Settings
from fm_guardian.store import events, fallback_store, pauses
from fm_guardian.store.database import FOLDER_HINT, Database, StoreError, open_store, transaction

if TYPE_CHECKING:
    from fm_guardian.alarms.history import ChannelDelivery
    from fm_guardian.alarms.policy import OutboxEntry


def raise_alarm(settings: Settings, alarm: Alarm) -> None:
    """Record it and get it sent. Never raises. It can be slow, so a service calls it off its loop."""
    with _errors_logged(settings):
        record_and_send(settings, alarm)


def record_and_send(settings: Settings, alarm: Alarm, is_edited: Callable[[], bool] | None = None) -> None:
    try:
        with open_store(settings) as db:
            incidents.open_incident(settings, db, alarm, clock.now())
            send_due(settings, db, is_edited)
    except StoreError:
        _send_from_fallback(settings, [alarm])


def clear_alarm(settings: Settings, home: str, kind: str) -> bool:
    """Close the incident, and get its recovery notice sent. False if it may still be open.

    It never raises, and with nothing open it writes nothing.
    """
    closed = False
    with _errors_logged(settings):
        if fallback_store.is_in_use(settings):
            _close_in_fallback(settings, home, kind)
        with contextlib.suppress(StoreError):  # the pass reports an unusable store
            with open_store(settings, write=False) as db:
                if not incidents.find_open(db, home, kind):
                    return True
            with open_store(settings) as db:
                incidents.close_incident(settings, db, home, kind, clock.now())
                closed = True
                send_due(settings, db)
    return closed


def send_due(settings: Settings, db: Database, is_edited: Callable[[], bool] | None = None) -> None:
    """From a unit, start the sender; otherwise, or if that fails, send now. Call it outside a transaction."""
    if has_work(settings, db) and not (units.in_unit() and sender_unit.start(settings)):
        _send(settings, db, is_edited=is_edited)


def send_due_now(settings: Settings, db: Database, is_edited: Callable[[], bool] | None = None) -> None:
    """Send from this process, as the sender unit does."""
    if has_work(settings, db):
        _send(settings, db, is_edited=is_edited)


def request_sending(settings: Settings) -> None:
    """Get what is due sent. A unit only starts the sender, and so writes nothing. Never raises."""
    with _errors_logged(settings):
        if not (units.in_unit() and sender_unit.start(settings)):
            try:
                with open_store(settings) as db:
                    send_due_now(settings, db)
            except StoreError:
                send_from_unwritable_store(settings)


def send_notice(settings: Settings, notice: Alarm) -> list["ChannelDelivery"]:
    """Send it now, in place of an unsent one of its kind. Returns each first try; the outbox retries."""
    from fm_guardian.alarms import history

    def store_and_send(db: Database) -> list["ChannelDelivery"]:
        with transaction(db):
            if earlier := incidents.latest_for(db, notice):
                incidents.archive(db, earlier.id)
            stored = incidents.insert(db, notice, clock.now(), Outcome.RECOVERED)
        _send(settings, db, only=[stored])
        return history.deliveries(db, stored)

    try:
        with open_store(settings) as db:
            return store_and_send(db)
    except StoreError:
        return fallback_store.run(settings, store_and_send)


def send_from_unwritable_store(settings: Settings) -> None:
    """Send the open incidents of a store that can still be read, such as one that has filled up."""
    alarms, now = [], clock.now()
    with contextlib.suppress(StoreError), open_store(settings, write=False) as db:
        paused = pauses.active(db, now.wall)
        alarms = [
            found.as_alarm(now)._replace(already_told=incidents.was_told(db, found))
            for found in incidents.open_incidents(db)
            if not pauses.covering(paused, found.home, found.agent_name)
        ]
    send_directly(settings, alarms)


def update_outbox(settings: Settings, db: Database) -> list["OutboxEntry"]:
    """Take back the fallback store's incidents, archive those that are done, and return what is owed."""
    fallback_store.take_back_outbox(settings, db)
    if not incidents.any_in_outbox(db):
        return []
    from fm_guardian.alarms import outbox

    return outbox.update(settings, db, clock.now())


def has_work(settings: Settings, db: Database) -> bool:
    """Whether a sender should run."""
    if any(entry.decision.due_soon for entry in update_outbox(settings, db)):
        return True
    if not db.execute("SELECT 1 FROM listeners UNION ALL SELECT 1 FROM cards LIMIT 1").fetchone():
        return False  # no channel has ever answered
    from fm_guardian.alarms import follow_ups

    return follow_ups.are_due(settings, db)


def send_directly(settings: Settings, alarms: Sequence[Alarm]) -> None:
    """Send now, for a caller whose store is unusable. Reminders and back-off still apply. Never raises."""
    if alarms:
        with _errors_logged(settings):
            _send_from_fallback(settings, alarms)


def _send(
    settings: Settings,
    db: Database,
    only: Sequence[int] | None = None,
    is_edited: Callable[[], bool] | None = None,
) -> None:
    from fm_guardian.alarms import sender

    try:
        sender.send(settings, db, only=only, is_edited=is_edited)
    except TimeoutError:
        pass  # another sender holds the lock, and it looks at the outbox again before it exits
    except OSError as error:
        raise StoreError(cause_of(error), FOLDER_HINT) from error


def _send_from_fallback(settings: Settings, alarms: Sequence[Alarm]) -> None:
    """Send these alarms only. Others in the fallback store may be over, since no pass closes them there."""

    def record_and_send_these(db: Database) -> None:
        for alarm in alarms:
            incidents.open_incident(settings, db, alarm, clock.now())
        ids = [found.id for alarm in alarms if (found := incidents.latest_for(db, alarm))]
        _send(settings, db, only=ids)

    fallback_store.run(settings, record_and_send_these)


def _close_in_fallback(settings: Settings, home: str, kind: str) -> None:
    with fallback_store.open_fallback(settings) as db:
        if incident := incidents.find_open(db, home, kind):
            incidents.close_incident(settings, db, home, kind, clock.now())
            _send(settings, db, only=[incident.id])


@contextlib.contextmanager
def _errors_logged(settings: Settings) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        events.record(settings, None, events.Event("ERROR", "", "alarm-failed", f"detail={cause_of(error)}"))
