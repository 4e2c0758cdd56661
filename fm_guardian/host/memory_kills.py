"""The kernel's counts of the processes that it has killed for lack of memory."""

import contextlib
import os
from pathlib import PurePosixPath

MACHINE = ""  # in place of a cgroup
_CGROUPS, _VMSTAT = "/sys/fs/cgroup", "/proc/vmstat"


def on_machine() -> int:
    return _count_in(_VMSTAT) or 0


def around(cgroup: str) -> dict[str, int]:
    """The count of a cgroup, of each one above it, and of the machine, innermost first.

    Each includes those below it, also once they are gone. Only a cgroup with the memory controller has one.
    """
    path = PurePosixPath(cgroup)
    chain = map(str, (path, *path.parents) if cgroup else ())
    counts = {each: _count_in(f"{_CGROUPS}{each}/memory.events") for each in chain}
    return {each: count for each, count in counts.items() if count is not None} | {MACHINE: on_machine()}


def cgroup_of(pid: int) -> str:
    """Its path in the unified hierarchy; empty if that cannot be read."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/cgroup", "rb") as file:
        return next((os.fsdecode(row[3:].rstrip(b"\n")) for row in file if row.startswith(b"0::")), "")
    return ""


def _count_in(path: str) -> int | None:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        count = (b"\n" + file.readall()).partition(b"\noom_kill ")[2].partition(b"\n")[0]
        return int(count) if count else None
    return None
