"""`alarm test`, with the way back, and `alarm snooze`."""

import os
import time
from collections.abc import Collection
from typing import NamedTuple

from fm_guardian.alarms import channels, history, incidents, kinds, last_good, outbox, sender, sender_unit
from fm_guardian.alarms.history import ChannelDelivery, DeliveryState
from fm_guardian.alarms.incidents import Alarm, Outcome
from fm_guardian.errors import GuardianError, UsageError
from fm_guardian.host import clock, units
from fm_guardian.host.waiting import poll_until
from fm_guardian.settings import Settings
from fm_guardian.store import cards, requests
from fm_guardian.store.database import Database, open_store, transaction
from fm_guardian.store.monitor_lock import MonitorLock

_TEXT = "This is a test alarm from fm-guardian. Nothing is wrong."


class TestAlarmResult(NamedTuple):
    deliveries: list[ChannelDelivery]
    through_unit: bool
    silenced_by: str

    @property
    def reached(self) -> bool:
        return any(delivery.state == DeliveryState.SENT for delivery in self.deliveries)


def send_test(settings: Settings, home: str) -> TestAlarmResult:
    """Send a test alarm like a real one: through the outbox and the sender's unit."""
    route = channels.route(settings, home)
    if not route.channels:
        return TestAlarmResult([], through_unit=False, silenced_by=route.silenced_by)
    with open_store(settings) as db:
        with transaction(db):  # closed from the start, so that no report shows it as trouble
            test = incidents.insert(db, Alarm(home, kinds.TEST, _TEXT, ""), clock.now(), Outcome.RECOVERED)
        # Prefer the unit, which has the PATH and the bus of a real alarm. It cannot see this shell's
        # variables, so if one of them sets a channel we send from here.
        through_unit = not last_good.from_environment() and sender_unit.start(settings)
        try:
            if through_unit:
                _wait_for_unit(settings, db, test)
            else:
                sender.send(settings, db, only=[test])
            outbox.update_reach(settings, db, [test], time.time())
        finally:
            incidents.archive(db, test)
        return TestAlarmResult(history.deliveries(db, test), through_unit, route.silenced_by)


def _wait_for_unit(settings: Settings, db: Database, test: int) -> None:
    def is_finished() -> bool:
        return all(incident.id != test for incident in incidents.in_outbox(db))

    if not poll_until(is_finished, 2 * sender.longest_run(settings)):
        outbox.record_reached_nobody(settings, db, f"{units.SENDER} did not finish a test alarm", time.time())
        raise GuardianError(
            f"{units.SENDER} did not finish the test alarm", f"See `journalctl --user -u {units.SENDER}`."
        )


def deafness(settings: Settings) -> dict[str, str]:
    """Why each channel that can answer is not heard, by its label. Empty for one that is."""
    if not (found := channels.two_way(settings)):
        return {}
    unmonitored = "" if MonitorLock(settings).holder() else "no monitor runs, and it is what listens"
    with open_store(settings, write=False) as db:
        return {each.label: unmonitored or cards.listener_of(db, each.key).problem for each in found}


def wait_for_listeners(settings: Settings) -> dict[str, str]:
    """As `deafness`, once the monitor has had the time to connect to a channel that was just added."""
    wait = settings.alarm_timeout if MonitorLock(settings).holder() else 0
    return poll_until(lambda: deafness(settings), wait, done=lambda found: not any(found.values()))


def wait_for_taps(settings: Settings, labels: Collection[str], since: float, wait: float) -> set[str]:
    """Those of the channels from which the monitor has taken a tap on a test alarm's button."""

    def tapped() -> set[str]:
        with open_store(settings, write=False) as db:
            found = requests.settled(db, "kind = ? AND at >= ?", requests.RequestKind.TEST, since)
        return {each.request.source for each in found if not each.answer.problem}

    return poll_until(tapped, wait, done=lambda found: found.issuperset(labels))


def snooze(settings: Settings, name: str | None, until: float) -> list[str]:
    """Stop the reminders of an agent, of a home (by path or folder name) or of all. Returns their names."""
    with open_store(settings) as db, transaction(db):
        found = chosen = incidents.open_incidents(db)
        if name is not None:
            path = os.path.realpath(os.path.expanduser(name)) if name else None
            chosen = [each for each in found if name == each.name or path == each.home]
            if not chosen:
                names = ", ".join(dict.fromkeys(each.name for each in found)) or "none"
                raise UsageError(f"no alarm is open for '{name}'", f"Those with an open alarm: {names}.")
        for each in chosen:
            incidents.snooze(db, each.id, until)
    return list(dict.fromkeys(each.name for each in chosen))
