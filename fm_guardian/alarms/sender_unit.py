"""Asking `fm-guardian-alarm.service` to run."""

import contextlib
import os

from fm_guardian.host import files, units
from fm_guardian.settings import Settings


def runtime_file(name: str) -> str:
    return f"{units.runtime_dir()}/fm-guardian/{name}"


def write_runtime_file(name: str, text: str) -> None:
    os.makedirs(os.path.dirname(runtime_file(name)), mode=0o700, exist_ok=True)
    files.write(runtime_file(name), text, sync=False)


def start(settings: Settings) -> bool:
    """Start the unit without waiting. False if it cannot send for these settings, so the caller must."""
    if not units.is_installed_for(units.SENDER, settings):
        return False
    try:
        from fm_guardian.host import systemd
        from fm_guardian.host.bus import BusError
    except ImportError:  # the alarm may be about that very package
        return False

    run_again()  # starting a unit that runs does nothing
    try:
        systemd.start(units.SENDER, wait=False)
    except BusError:
        return False
    return True


def run_again() -> None:
    """The unit looks for this file as it stops, and then runs again."""
    with contextlib.suppress(OSError):
        write_runtime_file("send-again", "")


def accept_requests() -> None:
    """Clear the request to run again. The unit calls this just before it reads the outbox."""
    with contextlib.suppress(OSError):
        files.remove(runtime_file("send-again"))
