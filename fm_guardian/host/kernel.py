"""System calls that conda's and uv's builds of Python leave out of `os`. libc has them on every build."""

import contextlib
import ctypes
import fcntl
import os
import struct

_libc = ctypes.CDLL(None, use_errno=True)
# The same numbers on every architecture. glibc has had wrappers for these two only since 2.36.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_MFD_CLOEXEC = 1
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 1 << 3
_PIDFD_INFO = struct.Struct("=Q8xI40xi")  # its mask, pid and exit status


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _syscall(*words: int) -> int:
    return _checked(_libc.syscall(*map(ctypes.c_long, words)))


def pidfd_open(pid: int) -> int:
    """A descriptor that names this one process, and turns readable when it exits."""
    return _syscall(_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    _syscall(_PIDFD_SEND_SIGNAL, pidfd, number, 0, 0)


def pidfd_exit_code(pidfd: int) -> int | None:
    """As `subprocess` gives it; None while the kernel does not say. Raises OSError before Linux 6.15.

    A pidfd has it once the process is reaped. Until then its zombie does, and tmux 3.3 often leaves one.
    """
    pid, code = _pidfd_info(pidfd)
    if code is None:
        of_zombie = _zombie_exit_code(pid)
        code = _pidfd_info(pidfd)[1]  # if it is still not reaped, that pid was no stranger's
        return of_zombie if code is None else code
    return code


def _pidfd_info(pidfd: int) -> tuple[int, int | None]:
    mask, pid, status = _PIDFD_INFO.unpack(
        fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0, 0))
    )
    return pid, os.waitstatus_to_exitcode(status) if mask & _PIDFD_INFO_EXIT else None


def _zombie_exit_code(pid: int) -> int | None:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].split()
        state, wchan, status = fields[0], int(fields[32]), int(fields[49])
        if state == b"Z" and wchan:  # both numbers read 0 for a process that we may not inspect
            return os.waitstatus_to_exitcode(status)
    return None


def memory_file() -> int:
    """A descriptor of an empty file that is never on a disk."""
    return _checked(_libc.memfd_create(b"fm-guardian", _MFD_CLOEXEC))
