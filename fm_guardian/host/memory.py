"""The kernel's figures of memory: how much is left, who holds it, and how many were killed for lack of it."""

import contextlib
import os
import re
from pathlib import PurePosixPath
from typing import NamedTuple

MACHINE = ""  # in place of a cgroup
_CGROUPS, _PROC = "/sys/fs/cgroup", "/proc"


class Supply(NamedTuple):
    """The memory of the machine, or of a cgroup that has a limit. Sizes are in bytes."""

    cgroup: str
    total: int
    left: int  # with the caches that the kernel can drop
    swap_left: int = 0
    stalled: float = 0  # the percentage of the last 10 seconds in which all its work waited for memory


def of_machine() -> Supply:
    text = _read(f"{_PROC}/meminfo")
    sizes = (_number(text, f"{name}:") << 10 for name in ("MemTotal", "MemAvailable", "SwapFree"))
    total, left, swap_left = sizes
    return Supply(MACHINE, total, left, swap_left, _stalled(f"{_PROC}/pressure/memory") if swap_left else 0)


def of_cgroup(cgroup: str, machine: Supply) -> Supply | None:
    """None if it has no limit. One above `memory.high` is slowed to a crawl, so that counts as a limit."""

    def size(name: str) -> int | None:
        text = _read(f"{_CGROUPS}{cgroup}/memory.{name}").strip()
        return int(text) if text.isdigit() else None

    limit = min(filter(None, (size("max"), size("high"))), default=None)
    if limit is None or (used := size("current")) is None:
        return None
    stat, swap_limit = _read(f"{_CGROUPS}{cgroup}/memory.stat"), size("swap.max")
    caches = sum(_number(stat, name) for name in ("active_file", "inactive_file", "slab_reclaimable"))
    swap_left = machine.swap_left if swap_limit is None else swap_limit - (size("swap.current") or 0)
    swap_left, stalled = min(swap_left, machine.swap_left), _stalled(f"{_CGROUPS}{cgroup}/memory.pressure")
    return Supply(cgroup, limit, max(0, limit - used + caches), max(0, swap_left), stalled)


def held_by(pid: int) -> int:
    """The bytes of that process, in memory or in swap, that the kernel cannot drop."""
    text = _read(f"{_PROC}/{pid}/status")
    return sum(_number(text, f"{name}:") for name in ("RssAnon", "RssShmem", "VmSwap")) << 10


def kills_on_machine() -> int:
    return _number(_read(f"{_PROC}/vmstat"), "oom_kill")


def kills_around(cgroup: str) -> dict[str, int]:
    """The count of a cgroup, of each one above it, and of the machine, innermost first.

    Each includes those below it, also once they are gone. Only a cgroup with the memory controller has one.
    """
    events = {each: _read(f"{_CGROUPS}{each}/memory.events") for each in with_parents(cgroup)}
    counts = {each: _number(text, "oom_kill") for each, text in events.items() if text}
    return counts | {MACHINE: kills_on_machine()}


def cgroup_of(pid: int) -> str:
    """Its path in the unified hierarchy; empty if that cannot be read."""
    return next((row[3:] for row in _read(f"/proc/{pid}/cgroup").split("\n") if row.startswith("0::")), "")


def with_parents(cgroup: str) -> list[str]:
    path = PurePosixPath(cgroup)
    return list(map(str, (path, *path.parents))) if cgroup else []


def _stalled(path: str) -> float:
    found = re.search(r"full avg10=([\d.]+)", _read(path))
    return float(found[1]) if found else 0


def _number(text: str, name: str) -> int:
    """The number after that first word of a line; 0 if no line has it."""
    rest = f"\n{text}".replace("\t", " ").partition(f"\n{name} ")[2]
    return int(rest.split(None, 1)[0]) if rest else 0


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.readall())
    return ""
