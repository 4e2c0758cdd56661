"""Starting and stopping a home's watcher and daemon. Each failure is a GuardianError or an OSError."""

import os
import shlex

from fm_guardian.errors import GuardianError
from fm_guardian.guardian import commands
from fm_guardian.guardian.plan import Step
from fm_guardian.home.layout import Home
from fm_guardian.host import beats, files, notify, units
from fm_guardian.host.run import run
from fm_guardian.settings import Settings

_LAUNCHER_TIMEOUT = 30
_STOP_TIMEOUT = 60  # above the keeper's hand-over
_MICROSECONDS = 1_000_000


def take(step: Step, settings: Settings, home: Home) -> bool:
    """Make one repair. False if there was nothing to do."""
    if step is Step.ARM and settings.arm_launcher:
        _arm_through_launcher(settings, home)
        return True
    from fm_guardian.host import systemd  # late, since a launcher must work without the bus's package

    template = units.DAEMON if step is Step.START_DAEMON else units.WATCHER
    unit = units.instance(template, home.path)
    match step:
        case Step.ARM:
            return _start_transient_watcher(settings, home)
        case Step.STOP_WATCHER:
            systemd.stop(units.fleet_unit(home.path), wait=False)
        case Step.REMOVE_WATCHER:
            systemd.remove(unit)
        case Step.ADD_WATCHER | Step.START_WATCHER | Step.START_DAEMON:
            if step is Step.ADD_WATCHER:  # first, so that the next pass finishes this if it is cut short
                systemd.enable(unit)
            if not units.has_instance(unit):  # also after `uninstall` and `install` during a stay
                units.write_instance(template, home.path)
                systemd.reload()
            systemd.start(unit, wait=False)
    return True


def _start_transient_watcher(settings: Settings, home: Home) -> bool:
    """Start a watcher that outlives the pass. False if its unit was already running."""
    from fm_guardian.host import systemd

    env, gap = units.own_environment(settings) | {"FM_HOME": home.path}, max(60, settings.grace)
    watchdog: dict[str, str | int] = {}
    if notify.available():
        watchdog = {"NotifyAccess": "main", "WatchdogUSec": int(gap * _MICROSECONDS)}
    else:
        env[beats.VARIABLE] = f"{gap:g}"
    return systemd.start_transient(
        units.fleet_unit(home.path),
        commands.watch(),
        description=units.FLEET_DESCRIPTION,
        env=env,
        TimeoutStopUSec=_STOP_TIMEOUT * _MICROSECONDS,
        **watchdog,
    )


def _arm_through_launcher(settings: Settings, home: Home) -> None:
    # The launcher expects one program with no arguments. We give it ours: firstmate's arm stops after a wake.
    name = units.fleet_unit(home.path).removesuffix(".service")
    script = f"{settings.state_dir}/{name}/fm-watch-arm.sh"
    shared = units.own_environment(settings) | {"FM_HOME": home.path}
    words = ["env", *(f"{key}={value}" for key, value in shared.items()), *commands.watch()]
    os.makedirs(os.path.dirname(script), exist_ok=True)
    files.write(script, f"#!/bin/sh\nexec {shlex.join(words)}\n", 0o700)
    result = run([settings.arm_launcher, name, home.path, script], timeout=_LAUNCHER_TIMEOUT)
    if not result.ok:
        raise GuardianError(f"arm_launcher {result.complaint}")
