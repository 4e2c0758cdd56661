"""`alarm test`: an alarm that takes the real way, through the outbox and the sender unit."""

import time
from typing import NamedTuple

from fm_guardian.alarms import channels, history, incidents, kinds, last_good, outbox, sender, sender_unit
from fm_guardian.alarms.history import Delivery
from fm_guardian.alarms.incidents import Incident
from fm_guardian.errors import GuardianError
from fm_guardian.host import units
from fm_guardian.settings import Settings
from fm_guardian.store.database import Database, open_store, transaction

_TEXT = "This is a test alarm from fm-guardian. Nothing is wrong."


class Trial(NamedTuple):
    deliveries: list[Delivery]
    through_unit: bool
    silenced_by: str

    @property
    def reached(self) -> bool:
        return any(delivery.state == "sent" for delivery in self.deliveries)


def run(settings: Settings, home: str) -> Trial:
    route = channels.route(settings, home)
    if not route.channels:
        return Trial([], False, route.silenced_by)
    with open_store(settings) as db:
        now = time.time()
        with transaction(db):  # closed from the start, so that no report shows it as trouble
            test = incidents.insert(db, Incident(0, home, kinds.TEST, _TEXT, "", now, now, now, 0, "-"))
        # The unit has the PATH and the bus that real alarms get, but not this shell's variables.
        through_unit = not last_good.from_environment() and sender_unit.start(settings)
        try:
            if through_unit:
                _wait_for_unit(settings, db, test)
            else:
                sender.send(settings, db, only=[test])
            outbox.judge_reach(settings, db, [test], time.time())
        finally:
            incidents.settle(db, test)
        return Trial(history.deliveries(db, test), through_unit, route.silenced_by)


def _wait_for_unit(settings: Settings, db: Database, test: int) -> None:
    deadline = time.monotonic() + 2 * sender.patience(settings)
    while incidents.select(db, "id = ? AND NOT settled", test):
        if time.monotonic() > deadline:
            outbox.record_nobody(settings, db, f"{units.SENDER} did not finish a test alarm", time.time())
            raise GuardianError(
                f"{units.SENDER} did not finish the test alarm", f"See `journalctl --user -u {units.SENDER}`."
            )
        time.sleep(0.1)
