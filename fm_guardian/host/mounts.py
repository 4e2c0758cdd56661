"""Probes a FUSE or network mount from a child process, before one of our threads reads it.

A thread that waits on such a mount may be past killing. Its process then cannot exit, so a command would
never return, and a pass would hold up its timer.
"""

import errno
import functools
import os
import re
import threading
import time

from fm_guardian.host import units

_CAN_HANG = re.compile(rb"^\S+ \S+ (\S+) \S+ (/\S+) .* - (?:fuse\b|nfs|cifs|smb3|9p|ceph)", re.MULTILINE)
_PERIOD = 5  # seconds for which the mount table, a link and a mount's answer are trusted
_ASK_TIMEOUT = 60  # longer than any read's deadline
_MOST_LINKS = 40

_turns: dict[str, threading.Lock] = {}  # by device, as are the answers
_answers: dict[str, tuple[float, bool]] = {}


def wait_for_answer(path: str) -> None:
    """Returns at once for a local path. Call it where the read itself would hang. Raises TimeoutError."""
    period = int(time.monotonic() / _PERIOD)
    devices = _devices(period)
    if not devices or (mount := _follow(os.path.abspath(path), period, 0)) not in devices:
        return
    device = devices[mount]
    with _turns.setdefault(device, threading.Lock()):
        if device not in _answers or time.monotonic() - _answers[device][0] > _PERIOD:
            has_answered = _ask(mount, device)
            _answers[device] = time.monotonic(), has_answered
    if not _answers[device][1]:
        raise TimeoutError(errno.ETIMEDOUT, "its mount does not answer", mount)


@functools.lru_cache(maxsize=1)
def _devices(_period: int) -> dict[str, str]:
    """The device of each mount that can hang, by its mount point."""
    with open("/proc/self/mountinfo", "rb") as table:
        found = _CAN_HANG.findall(table.read())
    return {
        os.fsdecode(re.sub(rb"\\(\d{3})", lambda octal: bytes([int(octal[1], 8)]), point)): device.decode()
        for device, point in found
    }


@functools.lru_cache(maxsize=4096)
def _follow(path: str, period: int, links: int) -> str:
    """The real path, or the first mount on the way that can hang. Nothing on that mount is touched."""
    parent, name = os.path.split(path)
    if not name or (parent := _follow(parent, period, links)) in _devices(period):
        return parent
    path = os.path.join(parent, name)
    if path in _devices(period) or links > _MOST_LINKS or not os.path.islink(path):
        return path
    return _follow(os.path.normpath(os.path.join(parent, os.readlink(path))), period, links + 1)


def _ask(mount: str, device: str) -> bool:
    """Whether the mount answers `stat -f`, which no cache serves. The lock allows one stuck probe at most."""
    from fm_guardian.host.run import run

    lock = f"{units.runtime_dir()}/fm-guardian-mount-{device}.lock"
    return not run(["flock", lock, "stat", "-f", mount], timeout=_ASK_TIMEOUT, cwd="/").timed_out
