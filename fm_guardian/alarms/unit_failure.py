"""`fm-guardian-failed@.service`: the failure of one of our own units is an alarm."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from fm_guardian.alarms import dispatch, kinds, last_good, ping
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.errors import ConfigError, UsageError
from fm_guardian.host import systemd, units
from fm_guardian.host.bus import BusError
from fm_guardian.host.run import run

_PREFIX = "fm-guardian: "
_ROLES = {
    units.PASS: "the guardian's pass",
    units.SENDER: "the alarm sender",
    units.MONITOR: "the monitor",
    units.WATCHER: "the watcher",
    units.DAEMON: "the away daemon",
}
_RESULTS = {
    "timeout": "it took too long",
    "watchdog": "it stopped answering its watchdog",
    "oom-kill": "it was killed for lack of memory",
    "resources": "it could not be started",
    "start-limit-hit": "it was started too often",
}


class UnitFailure(NamedTuple):
    unit: str
    given_up: bool  # systemd will not restart it, or we could not tell
    result: str  # systemd's word for how it ended
    status: str  # an exit code, or a signal's name or number
    home: str
    error_message: str = ""  # the last one that it logged


def observe(unit: str, environ: Mapping[str, str]) -> UnitFailure:
    """How the unit failed.

    The MONITOR_* variables describe the failed run, but need systemd 251. Without them we use the unit's
    properties, which may describe a later run.
    """
    found: dict[str, Any]
    try:
        found = systemd.properties(unit)
    except BusError:
        found = {}
    variables = dict(entry.partition("=")[::2] for entry in found.get("Environment", []))
    # With RestartMode=normal (systemd 254 and later) we are called for each crash, and the unit restarts.
    # Otherwise a call from systemd is final, even if a pass has started the unit again since.
    final = "MONITOR_SERVICE_RESULT" in environ and found.get("RestartMode") != "normal"
    return UnitFailure(
        unit,
        given_up=final or found.get("Restart", "no") == "no" or found["ActiveState"] == "failed",
        result=environ.get("MONITOR_SERVICE_RESULT") or found.get("Result", ""),
        status=environ.get("MONITOR_EXIT_STATUS") or str(found.get("ExecMainStatus", "")),
        home=variables.get("FM_HOME", "") if "@" in unit else "",
        # An error of a long-running service could quote a pane, and an alarm never does.
        error_message=""
        if "@" in unit or unit == units.MONITOR
        else _last_error(found.get("ExecMainPID", 0)),
    )


def _last_error(pid: int) -> str:
    argv = [
        "journalctl",
        "--user",
        "--boot",
        "--output=cat",
        "--lines=5",
        "--identifier=fm-guardian",
        f"_PID={pid}",
    ]
    lines = run(argv, timeout=5).text.splitlines()
    return next((line.removeprefix(_PREFIX) for line in reversed(lines) if line.startswith(_PREFIX)), "")


def alarm_for(failure: UnitFailure, config_error: ConfigError | None) -> Alarm | None:
    """The alarm for it. None if systemd restarts the unit, or someone stopped it."""
    unit, result, status, said = failure.unit, failure.result, failure.status, failure.error_message
    template, instanced, _ = unit.partition("@")
    if not failure.given_up:
        return None
    if not instanced and result == "signal" and status in ("TERM", "15"):
        return None  # systemd counts a oneshot that was stopped on purpose as failed
    role = _ROLES.get(f"{template}@.service" if instanced else unit, unit)
    fix = f"See `journalctl --user -u {unit}`, and run `fm-guardian doctor`."
    # An emptied config loads, and the pass then exits for want of a home.
    is_config = status == str(ConfigError.exit_code) or (config_error and status == str(UsageError.exit_code))
    if result == "exit-code" and is_config:
        how = f"the config is broken: {config_error or said or 'a setting was refused'}"
        fix = config_error.hint if config_error else fix
        if status == str(ConfigError.exit_code):
            fix += " `fm-guardian config check` says when it is right."
    elif result == "exit-code":
        how = f"it exited {status} ({said})" if said else f"it exited {status}"
    elif result in ("signal", "core-dump"):
        how = f"it was killed by signal {status}"
    else:
        how = _RESULTS.get(result, "systemd did not say why")
    what = f"systemd gave up on {role}" if instanced else f"{role} failed"
    if unit == units.PASS:
        what += ", so no home is guarded"
    elif unit == units.MONITOR:
        what += ", so no agent is watched"
    return Alarm(failure.home, kinds.with_subject(kinds.UNIT, unit), f"{what}: {how}", fix, headline=what)


def handle(unit: str) -> int:
    is_edited = last_good.edit_check()  # a half-written config may be why the unit failed
    settings, config_error = last_good.load_or_last_good()
    if alarm := alarm_for(observe(unit, os.environ), config_error):
        # The handler runs without `--from-unit`, so this sends directly: the sender may be what failed.
        dispatch.record_and_send(settings, alarm, is_edited)
        ping.after_pass(settings, good=False)
    return 0
