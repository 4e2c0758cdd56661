"""System calls that conda's and uv's builds of Python leave out of `os`. libc has them on every build."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
# The same numbers on every architecture. glibc has had wrappers for these two only since 2.36.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_MFD_CLOEXEC = 1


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


def memory_file() -> int:
    """A descriptor of an empty file that is never on a disk."""
    return _checked(_libc.memfd_create(b"fm-guardian", _MFD_CLOEXEC))
