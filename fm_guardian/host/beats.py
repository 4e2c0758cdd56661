"""The watchdog without pystemd: a service writes when its next beat is due, and a pass checks that."""

import contextlib
import os
import time

from fm_guardian.host import files, proc, units

VARIABLE = "FM_GUARDIAN_BEAT_WITHIN"  # seconds; a unit sets it in place of WatchdogSec=


def allowed_gap() -> float | None:
    """How long this process may go without a beat. None unless it is the main process of such a unit."""
    seconds = os.environ.get(VARIABLE)
    return float(seconds) if seconds and os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid()) else None


def beat() -> None:
    if (gap := allowed_gap()) is None:
        return
    with contextlib.suppress(OSError):
        os.makedirs(_folder(), mode=0o700, exist_ok=True)
        # The monotonic clock stands still in a suspend, as systemd's watchdog does.
        due = time.monotonic() + gap
        files.write(f"{_folder()}/{proc.unit_of(os.getpid())}", f"{os.getpid()} {due}", sync=False)


def overdue_units() -> list[str]:
    """The units whose main process still runs, but has missed its beat."""
    names = os.listdir(_folder()) if os.path.isdir(_folder()) else []
    return [unit for unit in sorted(names) if _is_overdue(unit)]


def forget(unit: str) -> None:
    files.remove(f"{_folder()}/{unit}")


def _is_overdue(unit: str) -> bool:
    try:
        pid, due = files.read_text(f"{_folder()}/{unit}").split()
        return float(due) < time.monotonic() and proc.unit_of(int(pid)) == unit
    except (OSError, ValueError):
        return False


def _folder() -> str:
    return f"{units.runtime_dir()}/fm-guardian/beats"
