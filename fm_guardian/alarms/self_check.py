"""What a pass checks about the guardian itself: its packages, its channels, and the last resort's alarm."""

import contextlib
import importlib.util
import os
import sys

from fm_guardian.alarms import incidents, kinds, last_good, standby
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.alarms.sender_unit import runtime_file
from fm_guardian.errors import GuardianError
from fm_guardian.host import clock, units
from fm_guardian.settings import Settings, config_path
from fm_guardian.store.database import Database

# A healthy pass imports none of these, so it would not notice that one is gone until an alarm needed it.
PACKAGES = (
    "apprise",
    "dbus_next",
    "inotify_simple",
    "prometheus_client",
    "requests",
    "rich",
    "tomli_w",
    "tomlkit",
    "typer",
    "websockets",
)
REINSTALL_HINT = "Install fm-guardian again, as with ./install.sh."


def missing_packages() -> list[str]:
    return [name for name in PACKAGES if importlib.util.find_spec(name) is None]


def run(settings: Settings, db: Database) -> None:
    """Open or close the incidents of the installation and of the config's channels. For the pass's unit."""
    missing = ", ".join(missing_packages())
    cause = f"its Python ({sys.executable}) lacks the package {missing}"
    last_resort_told = os.path.exists(runtime_file("last-resort/cause"))
    if last_resort_told and not missing:
        _drop_if_unsent(settings, db, kinds.PACKAGE_MISSING)
    _set_open(settings, db, Alarm("", kinds.PACKAGE_MISSING, cause, REINSTALL_HINT), bool(missing))
    last_good.remember(settings)
    problem = standby.channels_problem(settings)
    cause = f"the config is broken: {config_path()}: {problem}"
    fix = "The last good channels are used until `fm-guardian config check` passes."
    _set_open(settings, db, Alarm("", kinds.CHANNEL_BROKEN, cause, fix), bool(problem))
    if last_resort_told and not missing:
        from fm_guardian.host import systemd

        with contextlib.suppress(GuardianError):  # the next pass tries again
            systemd.start(units.LAST_RESORT.replace("@", "@recovered"), wait=False)


def _drop_if_unsent(settings: Settings, db: Database, kind: str) -> None:
    """The sender lacked the package too, so the last resort told of it. Another alarm would be late."""
    incident = incidents.find_open(db, "", kind)
    if incident and not incidents.was_told(db, incident):
        incidents.close(settings, db, incident, incidents.Outcome.SUPERSEDED, clock.now())


def _set_open(settings: Settings, db: Database, alarm: Alarm, is_open: bool) -> None:
    if is_open:
        incidents.open_incident(settings, db, alarm, clock.now())
    else:
        incidents.close_incident(settings, db, alarm.home, alarm.kind, clock.now())
