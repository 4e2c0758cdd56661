"""Which of our services still run the code from before an upgrade."""

import glob
import os
import sys

import fm_guardian
from fm_guardian.host import proc, systemd, units

# The other units run one job and end, and their next run is on the new code.
_SERVICES = (units.MONITOR, units.pattern(units.WATCHER), units.pattern(units.DAEMON), units.FLEET_UNITS)


def services() -> list[str]:
    """Those that were started before the code was written, or from another installation."""
    written_at = _code_written_at()
    running = {unit: _main_process(unit) for unit in sorted(systemd.list_units(*_SERVICES))}
    return [unit for unit, process in running.items() if process and _is_old(process, written_at)]


def _code_written_at() -> float:
    """By ctime, since an installer may give a new file the mtime that it had in the package."""
    sources = glob.glob(f"{glob.escape(os.path.dirname(fm_guardian.__file__))}/**/*.py", recursive=True)
    return max(os.stat(path).st_ctime for path in sources)


def _main_process(unit: str) -> proc.Process | None:
    pid = systemd.properties(unit)["MainPID"]
    return proc.read(pid) if pid else None


def _is_old(process: proc.Process, written_at: float) -> bool:
    if process.argv[1:4] != units.own_command()[1:]:  # systemd is still starting it, or it is not ours
        return False
    return process.argv[0] != sys.executable or process.started_at < written_at
