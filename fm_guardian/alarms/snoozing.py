"""Stopping the reminders of open incidents for a time."""

import os

from fm_guardian.alarms import incidents
from fm_guardian.errors import UsageError
from fm_guardian.settings import Settings
from fm_guardian.store.database import open_store, transaction


def snooze(settings: Settings, name: str | None, until: float) -> list[str]:
    """`name` is an agent, or a home by its path or its folder's name. Returns the names that it snoozed."""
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
