"""Whether this machine is set to go to sleep, which stops every agent and the guardian with them."""

import glob
from collections.abc import Mapping
from typing import NamedTuple

from fm_guardian.host import proc
from fm_guardian.host.bus import Bus, converse
from fm_guardian.host.run import run
from fm_guardian.host.text import format_duration

_LOGIN = ("org.freedesktop.login1", "/org/freedesktop/login1")
_MANAGER = "org.freedesktop.login1.Manager"
_STOPPING = ("suspend", "hibernate", "hybrid-sleep", "suspend-then-hibernate", "sleep", "poweroff", "halt")
_GNOME_POWER = "org.gnome.settings-daemon.plugins.power"
_TIMEOUT = 5


class SleepSettings(NamedTuple):
    logind: Mapping[str, object]  # its properties
    has_lid: bool = False
    gnome: Mapping[str, str] = {}  # its power settings, if it manages the power


class SleepRisk(NamedTuple):
    detail: str
    fix: str
    by_itself: bool = True


def read() -> SleepSettings:
    """Raises BusError if logind cannot be asked."""

    async def ask(bus: Bus) -> dict[str, object]:
        (found,) = await bus.call(*_LOGIN, "org.freedesktop.DBus.Properties.GetAll", "s", _MANAGER)
        return {name: variant.value for name, variant in found.items()}

    logind, gnome = converse(ask, timeout=_TIMEOUT, system=True), {}
    if any(name == "gsd-power" for _, name in proc.own_names()):
        rows = run(["gsettings", "list-recursively", _GNOME_POWER], timeout=_TIMEOUT).text.splitlines()
        gnome = {words[1]: words[-1].strip("'") for words in map(str.split, rows) if len(words) > 2}
    return SleepSettings(logind, bool(glob.glob("/proc/acpi/button/lid/*")), gnome)


def risks(found: SleepSettings) -> list[SleepRisk]:
    """Pure."""
    logind, listed = found.logind, []
    blocked = str(logind.get("BlockInhibited", "")).split(":")
    if "sleep" not in blocked:
        if logind.get("IdleAction") in _STOPPING and "idle" not in blocked:
            after = format_duration(int(str(logind.get("IdleActionUSec", 0))) / 1e6)
            detail = f"this machine is set to {logind['IdleAction']} after {after} idle"
            listed.append(SleepRisk(detail, "Set `IdleAction=ignore` in /etc/systemd/logind.conf."))
        action, wait = (found.gnome.get(f"sleep-inactive-ac-{key}", "0") for key in ("type", "timeout"))
        if action in _STOPPING and wait.isdigit() and int(wait):
            detail = f"GNOME is set to {action} after {format_duration(int(wait))} idle"
            listed.append(SleepRisk(detail, "Turn off Automatic Suspend in Settings, under Power."))
    on_lid = logind.get("HandleLidSwitchExternalPower") or logind.get("HandleLidSwitch")
    if (
        found.has_lid
        and on_lid in _STOPPING
        and not logind.get("Docked")
        and "handle-lid-switch" not in blocked
    ):
        listed.append(SleepRisk(f"closing the lid is set to {on_lid}", "Leave it open.", by_itself=False))
    return listed
