"""A terminal as seen from outside: its device, and when it last had input and output."""

import contextlib
import os
import stat
from typing import NamedTuple

from fm_guardian.host.proc import Process

STEP = 8  # seconds; the kernel moves a terminal's times only in such steps
PTY_MAJOR = 136
_CONSOLE_MAJOR = 4
_FIRST_SERIAL = 64


class Activity(NamedTuple):
    """Wall times. The last key or output may be up to `STEP` later."""

    typed_at: float = 0
    output_at: float = 0


def device_of(process: Process) -> str:
    """The file of the terminal that it reads, even from a sandbox. Empty if it has none, or has lost it."""
    info = _opened_by(process.pid)
    return name_of(info.st_rdev if info else process.tty)


def name_of(device: int) -> str:
    major, minor = os.major(device), os.minor(device)
    if major == _CONSOLE_MAJOR:
        return f"/dev/tty{minor}" if minor < _FIRST_SERIAL else f"/dev/ttyS{minor - _FIRST_SERIAL}"
    return f"/dev/pts/{minor}" if major == PTY_MAJOR else ""


def activity_of(pid: int) -> Activity:
    """Of the terminal that the process has open. Zeros if we could not tell."""
    info = _opened_by(pid)
    return Activity(info.st_atime, info.st_mtime) if info else Activity()


def last_key_at(device: str) -> float:
    """0 if it has been closed, or still has the time at which it was made, as a detached screen's has."""
    with contextlib.suppress(OSError):
        info = os.stat(device)
        return info.st_atime if info.st_atime > info.st_ctime else 0
    return 0


def _opened_by(pid: int) -> os.stat_result | None:
    """Through its descriptors, since a container numbers its terminals afresh."""
    for descriptor in range(3):
        with contextlib.suppress(OSError):
            path = f"/proc/{pid}/fd/{descriptor}"
            if os.readlink(path).startswith("/dev/"):  # so that no file on a hung mount is asked
                info = os.stat(path)
                if stat.S_ISCHR(info.st_mode) and info.st_nlink and name_of(info.st_rdev):
                    return info
    return None
