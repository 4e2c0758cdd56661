"""Processes, from /proc. None means there is no such process; an OSError means we could not tell."""

import contextlib
import errno
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fm_guardian.host import clock

_TICKS = os.sysconf("SC_CLK_TCK")


class Process(NamedTuple):
    pid: int
    comm: str
    state: str
    parent: int
    group: int
    tty: int  # a device number, as `st_rdev` has it; 0 for none
    foreground_group: int  # of that terminal
    start_ticks: int
    cmdline: bytes

    @property
    def running(self) -> bool:
        return self.state not in "ZX"

    @property
    def stopped(self) -> bool:
        return self.state in "Tt"

    @property
    def argv(self) -> list[str]:
        return os.fsdecode(self.cmdline).rstrip("\0").split("\0")

    @property
    def identity(self) -> str:
        """What firstmate keeps in a lock's `pid-identity`."""
        return f"linux-starttime={self.start_ticks} cmdline-hex={self.cmdline.hex()}"

    @property
    def fingerprint(self) -> str:
        """Names this one process for good, whatever the clock or its argv do."""
        return f"{clock.boot_id()}:{self.pid}:{self.start_ticks}"

    @property
    def started_at(self) -> float:
        """Wall time. A step of the clock moves it, so it is a hint and no identity."""
        return clock.booted_at() + self.start_ticks / _TICKS


def _read(pid: int | str, name: str) -> bytes:
    """A file of /proc. This costs half of what `open` does, and each poll makes hundreds of these reads."""
    descriptor, data = os.open(f"/proc/{pid}/{name}", os.O_RDONLY), b""
    try:
        while chunk := os.read(descriptor, 4096):
            data += chunk
        return data
    finally:
        os.close(descriptor)


def parse_pid(text: str) -> int | None:
    word = text.strip()
    return int(word) or None if word.isascii() and word.isdigit() and len(word) < 10 else None


def read(pid: int, start_ticks: int | None = None) -> Process | None:
    """The process, which may be a zombie. With `start_ticks`, a later holder of the pid is None."""
    try:
        head, _, tail = _read(pid, "stat").rpartition(b")")
        state, parent, group, _, tty, foreground, *rest = tail.split()
        if start_ticks not in (None, int(rest[13])):
            return None
        cmdline = _read(pid, "cmdline")
    except (FileNotFoundError, ProcessLookupError):
        _check_not_hidden(pid)
        return None
    comm = os.fsdecode(head.partition(b"(")[2])
    return Process(
        pid, comm, state.decode(), int(parent), int(group), int(tty), int(foreground), int(rest[13]), cmdline
    )


def alive(pid: int | None, start_ticks: int | None = None) -> Process | None:
    """Is this process alive? The process if it is, None if it has ended, an OSError if we could not tell."""
    process = read(pid, start_ticks) if pid else None
    return process if process and process.running else None


def find(fingerprint: str) -> Process | None:
    """`alive`, for the process that has this fingerprint."""
    match fingerprint.split(":"):
        case [boot, pid, ticks] if boot == clock.boot_id() and ticks.isdecimal():
            return alive(parse_pid(pid), int(ticks))
    return None


def has_ended(fingerprint: str) -> bool:
    """Whether the process is known to have ended. False if we could not tell."""
    try:
        return find(fingerprint) is None
    except OSError:
        return False


def _check_not_hidden(pid: int) -> None:
    """Raise PermissionError for a process of ours that exists but is not in /proc.

    With `hidepid=2`, /proc hides even this user's processes once they are not dumpable.
    """
    if pid <= 0:
        return
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError, OverflowError):  # gone, or the pid is another user's now
        return
    if not os.path.exists(f"/proc/{pid}"):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, 0)  # it may have ended between the two looks
            raise PermissionError(errno.EACCES, "the process is hidden from us", f"/proc/{pid}")


def all_pids() -> list[int]:
    return list(map(int, filter(str.isdigit, os.listdir("/proc"))))


def own_names(pids: Iterable[int] | None = None) -> Iterator[tuple[int, str]]:
    """The pid and name of each of this user's processes, or of these. Nothing of another user's is read."""
    uid = os.getuid()
    for pid in all_pids() if pids is None else pids:
        with contextlib.suppress(OSError):  # it has just ended
            if os.stat(f"/proc/{pid}").st_uid == uid:
                yield pid, os.fsdecode(_read(pid, "comm")).removesuffix("\n")


def last_pid() -> int | None:
    """The newest pid, of a process or a thread. None if the kernel does not say."""
    with contextlib.suppress(OSError, ValueError):
        return int(_read("sys", "kernel/ns_last_pid"))
    return None


def is_own(pid: int) -> bool:
    """Whether the process exists, and is this user's."""
    try:
        return os.stat(f"/proc/{pid}").st_uid == os.getuid()
    except (FileNotFoundError, ProcessLookupError):
        return False


def children(pid: int) -> Iterator[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError):
        return
    for thread in threads:
        try:
            yield from map(int, _read(pid, f"task/{thread}/children").split())
        except (FileNotFoundError, ProcessLookupError):
            # A kernel without CONFIG_PROC_CHILDREN must not make a working shell look bare.
            if os.path.exists(f"/proc/{pid}/task/{thread}"):
                raise


def open_files(pid: int) -> Iterator[str]:
    """What each descriptor refers to: a path, or a name such as `socket:[123]`."""
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):  # closed meanwhile
            yield os.readlink(f"/proc/{pid}/fd/{descriptor}")


def listening_sockets(pid: int) -> Iterator[str]:
    """The path of each Unix socket that it listens on, even if that file is gone."""
    listening = "00010000"  # the flags of such a socket
    held = set(open_files(pid))
    with open(f"/proc/{pid}/net/unix", "rb") as table:
        for row in table:
            match os.fsdecode(row).removesuffix("\n").split(None, 7):
                case [_, _, _, flags, _, _, inode, path] if (
                    flags == listening and f"socket:[{inode}]" in held
                ):
                    yield os.path.normpath(os.path.join(cwd(pid), path))


def inner_pid(pid: int) -> int:
    """The pid by which the process knows itself. It differs in a pid namespace."""
    for row in _read(pid, "status").splitlines():
        if row.startswith(b"NSpid:"):
            return int(row.split()[-1])
    return pid


def bytes_read(pid: int) -> int | None:
    """All that it has read from files, pipes and terminals. None if the kernel does not say."""
    with contextlib.suppress(OSError, ValueError, IndexError):
        return int(_read(pid, "io").split()[1])
    return None


def myself() -> Process:
    process = read(os.getpid())
    assert process is not None
    return process


def ancestors(pid: int) -> Iterator[Process]:
    """The process itself, then its parent, and so on, up to the first that is hidden from us."""
    with contextlib.suppress(PermissionError):
        while pid > 0 and (process := read(pid)):
            yield process
            pid = process.parent


def environ(pid: int) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in os.fsdecode(_read(pid, "environ")).split("\0") if entry)
    return {name: value for name, _, value in pairs}


def cwd(pid: int) -> str:
    return os.readlink(f"/proc/{pid}/cwd")


def executable(pid: int) -> str:
    """The real path of its binary, even if that is deleted. Empty if we cannot tell. No mount is touched."""
    try:
        return os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)")
    except OSError:
        return ""


def unit_of(pid: int) -> str:
    """The innermost systemd unit that holds the process; empty if it is gone."""
    try:
        return os.fsdecode(_read(pid, "cgroup")).rstrip().rpartition("/")[2]
    except (FileNotFoundError, ProcessLookupError):
        return ""


def send_signal(process: Process, number: int) -> bool:
    """Signal the process that was observed, never a stranger that has its pid since."""
    from fm_guardian.host import kernel

    try:
        handle = kernel.pidfd_open(process.pid)
    except ProcessLookupError:
        return False
    try:
        if read(process.pid, process.start_ticks) is None:
            return False
        kernel.pidfd_send_signal(handle, number)
        return True
    except ProcessLookupError:
        return False
    finally:
        os.close(handle)
