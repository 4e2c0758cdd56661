"""Replacing a service that has stopped beating, where systemd's watchdog cannot for want of pystemd."""

from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.host import beats
from fm_guardian.settings import Settings
from fm_guardian.store.database import Database
from fm_guardian.store.events import Event, record


def replace_hung_services(settings: Settings, db: Database) -> None:
    for unit in beats.overdue_units():
        from fm_guardian.host import systemd

        try:
            beats.forget(unit)  # first, so that it is restarted once, however long it takes to stop
            systemd.restart(unit, wait=False)
            event = Event("WARN", "", "restart-hung", f"detail={unit} stopped beating")
        except (GuardianError, OSError) as error:
            event = Event("ERROR", "", "restart-hung", f"detail={unit}: {cause_of(error)}")
        record(settings, db, event)
