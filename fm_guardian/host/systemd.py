"""Calls to the user manager and logind. Each failure is a BusError. Slow to import."""

import asyncio
import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fm_guardian.host import units
from fm_guardian.host.bus import Bus, BusError, Variant, converse

_SERVICE = "org.freedesktop.systemd1"
_PATH = "/org/freedesktop/systemd1"
_MANAGER = "org.freedesktop.systemd1.Manager"
_TIMEOUT = 30


async def _manager(bus: Bus, method: str, signature: str = "", *body: Any) -> list[Any]:
    return await bus.call(_SERVICE, _PATH, f"{_MANAGER}.{method}", signature, *body)


def _call(method: str, signature: str = "", *body: Any) -> list[Any]:
    return converse(lambda bus: _manager(bus, method, signature, *body), timeout=_TIMEOUT)


def _job(method: str, signature: str, unit: str, *body: Any, wait: bool, timeout: float = _TIMEOUT) -> None:
    async def talk(bus: Bus) -> None:
        finished: asyncio.Queue[list[Any]] = asyncio.Queue()
        # Listen first: a quick job is over before its own reply arrives.
        await bus.listen(_MANAGER, "JobRemoved", finished.put_nowait)
        (job,) = await _manager(bus, method, signature, unit, *body)
        while wait:
            _, path, _, result = await finished.get()
            if path == job and result == "done":
                return
            if path == job:
                raise BusError("JobFailed", f"the job for {unit} ended as '{result}'")

    converse(talk, timeout=timeout)


@contextlib.contextmanager
def _ignoring_unloaded() -> Iterator[None]:
    """Ignore the error for a unit that is not loaded."""
    try:
        yield
    except BusError as error:
        if error.name != "NoSuchUnit":
            raise


def reset_failed(unit: str) -> None:
    with _ignoring_unloaded():
        _call("ResetFailedUnit", "s", unit)


def start(unit: str, *, wait: bool = True) -> None:
    """Start the unit, even one that systemd gave up on."""
    reset_failed(unit)
    _job("StartUnit", "ss", unit, "replace", wait=wait)


def restart(unit: str, *, wait: bool = True) -> None:
    reset_failed(unit)
    _job("RestartUnit", "ss", unit, "replace", wait=wait, timeout=90)


def restart_if_running(unit: str) -> None:
    with _ignoring_unloaded():
        _job("TryRestartUnit", "ss", unit, "replace", wait=True, timeout=90)


def stop(unit: str, *, wait: bool = True) -> None:
    with _ignoring_unloaded():
        _job("StopUnit", "ss", unit, "replace", wait=wait, timeout=90)


def reload() -> None:
    _call("Reload")


def enable(unit: str) -> None:
    _call("EnableUnitFiles", "asbb", [unit], False, True)


def remove(unit: str) -> None:
    """Stop it, disable it, and forget its failure and its home."""
    stop(unit)
    if units.is_enabled(unit):
        _call("DisableUnitFiles", "asb", [unit], False)
    reset_failed(unit)
    units.remove_instance(unit)


def list_units(*patterns: str) -> dict[str, str]:
    """The active state of each loaded unit whose name matches."""
    (rows,) = _call("ListUnitsByPatterns", "asas", [], list(patterns))
    return {row[0]: row[3] for row in rows}


def properties(unit: str = "") -> dict[str, Any]:
    """Every property of the unit, or of the manager itself."""

    async def talk(bus: Bus) -> dict[str, Any]:
        path = (await _manager(bus, "LoadUnit", "s", unit))[0] if unit else _PATH
        (found,) = await bus.call(_SERVICE, path, "org.freedesktop.DBus.Properties.GetAll", "s", "")
        return {name: variant.value for name, variant in found.items()}

    return converse(talk, timeout=_TIMEOUT)


def start_transient(
    unit: str, argv: Sequence[str], *, description: str, env: Mapping[str, str], **extra: str | int
) -> bool:
    """Run a program in a unit of its own, which outlives the caller. False if that unit already runs.

    `extra` holds further properties: strings, or microseconds as integers.
    """
    wanted = {
        "Description": Variant("s", description),
        "Type": Variant("s", "exec"),  # so that a missing program fails the job
        "CollectMode": Variant("s", "inactive-or-failed"),
        # Not ExecStartEx, which could turn `$` expansion off: systemd 252 cannot read it back at a reload.
        "ExecStart": Variant("a(sasb)", [[argv[0], [word.replace("$", "$$") for word in argv], False]]),
        "Environment": Variant("as", [f"{name}={value}" for name, value in env.items()]),
        "EnvironmentFiles": Variant("a(sb)", [[units.environment_file(), True]]),
        # What the program starts may come to hold agents, so only the program itself is ever ended.
        "KillMode": Variant("s", "process"),
        "OOMPolicy": Variant("s", "continue"),
        "SyslogIdentifier": Variant("s", "fm-guardian"),
    } | {name: Variant("s" if isinstance(value, str) else "t", value) for name, value in extra.items()}
    try:
        pairs = [list(pair) for pair in wanted.items()]
        _job("StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", pairs, [], wait=True)
    except BusError as error:
        if error.name != "UnitExists":
            raise
        if list_units(unit).get(unit) not in ("inactive", "failed"):
            return False
        start(unit)  # it has ended, but systemd keeps it for as long as something that it started runs
    return True


def set_linger() -> None:
    method = "org.freedesktop.login1.Manager.SetUserLinger"
    converse(
        lambda bus: bus.call(
            "org.freedesktop.login1", "/org/freedesktop/login1", method, "ubb", os.getuid(), True, False
        ),
        timeout=10,
        system=True,
    )
