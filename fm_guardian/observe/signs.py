"""Signs that an agent may have changed: a process exits or appears, a pane closes, or a record is written."""

import contextlib
import functools
import os
import select
from collections.abc import Callable, Collection, Iterable, Mapping

from inotify_simple import INotify, flags

from fm_guardian.agents import finding, places
from fm_guardian.host import kernel, proc, terminals
from fm_guardian.host.file_changes import WRITES, Change, FileChanges
from fm_guardian.host.service import Service
from fm_guardian.host.waiting import poll_until

_LOOKS = 3  # at a new process, since a launcher takes a moment to become the agent
_REAPED_WITHIN = 1.0  # seconds after an exit; until then its status may be hidden


class ExitWatch:
    """A pidfd for each of some processes. Where one cannot be had, the poll finds the end."""

    def __init__(self, service: Service, on_exit: Callable[[], None]) -> None:
        self._service, self._on_exit = service, on_exit
        self._pidfds: dict[str, int | None] = {}  # by fingerprint; None if it had gone already

    def follow(self, pids: Mapping[str, int]) -> None:
        """Watch exactly these, given by fingerprint."""
        for fingerprint in self._pidfds.keys() - pids.keys():
            if (pidfd := self._pidfds.pop(fingerprint)) is not None:
                self._service.remove_reader(pidfd)
                os.close(pidfd)
        for fingerprint in pids.keys() - self._pidfds.keys():
            try:
                self._pidfds[fingerprint] = pidfd = kernel.pidfd_open(pids[fingerprint])
            except ProcessLookupError:
                self._pidfds[fingerprint] = None
                self._on_exit()
            except OSError:
                continue
            else:
                self._service.add_reader(pidfd, functools.partial(self._exited, pidfd))

    def exit_code(self, fingerprint: str) -> int | None:
        """None if it runs, or the kernel does not say. It may wait, so not on the loop."""
        if (pidfd := self._pidfds.get(fingerprint)) is None:
            return None
        exited = select.poll()
        exited.register(pidfd, select.POLLIN)
        if exited.poll(0):
            with contextlib.suppress(OSError):  # an older kernel
                ask = functools.partial(kernel.pidfd_exit_code, pidfd)
                return poll_until(ask, _REAPED_WITHIN, done=lambda code: code is not None)
        return None

    def _exited(self, pidfd: int) -> None:
        self._service.remove_reader(pidfd)
        self._on_exit()


class TerminalWatch:
    """Gives the device of each pseudo-terminal that is closed, as a pane's is with its window.

    It asks inotify for deletions alone, or each write to a terminal would wake us.
    """

    def __init__(self, service: Service, on_close: Callable[[int], None]) -> None:
        self._service, self._on_close = service, on_close
        self._inotify: INotify | None = None
        with contextlib.suppress(OSError):  # the poll then finds a pane that has closed
            self._inotify = INotify()
            service.add_reader(self._inotify.fileno(), self._read)
            self._inotify.add_watch("/dev/pts", flags.DELETE)

    def close(self) -> None:
        if self._inotify:
            self._service.remove_reader(self._inotify.fileno())
            self._inotify.close()

    def _read(self) -> None:
        assert self._inotify
        for event in self._inotify.read(timeout=0):
            if event.name.isdigit():
                self._on_close(os.makedev(terminals.PTY_MAJOR, int(event.name)))


class FolderWatch:
    """inotify on a changing set of folders. Give only folders that a thread has just found readable."""

    def __init__(
        self, changes: FileChanges, on_change: Callable[[str, str], None], events: int = WRITES
    ) -> None:
        self._changes, self._on_change, self._events = changes, on_change, events
        self._listeners: dict[str, Callable[[Change], None]] = {}

    def follow(self, folders: Collection[str]) -> bool:
        """Watch exactly these. True if one is new, so that a change may have come before its watch."""
        for folder in self._listeners.keys() - folders:
            self._changes.unwatch(self._listeners.pop(folder))
        added = False
        for folder in set(folders) - self._listeners.keys():
            listener = functools.partial(self._changed, folder)
            if self._changes.watch(folder, listener, self._events):
                self._listeners[folder], added = listener, True
        return added

    def _changed(self, folder: str, change: Change) -> None:
        if not change.name and folder in self._listeners:  # it may be gone, so the next `follow` adds it anew
            self._changes.unwatch(self._listeners.pop(folder))
        self._on_change(folder, change.name)


def watch_keys(changes: FileChanges, on_key: Callable[[str], None]) -> FolderWatch:
    """Follows terminals, whose programs read each key. It reports one key of each until the next `follow`."""
    return FolderWatch(changes, lambda terminal, _: on_key(terminal), flags.ACCESS)


class Newcomers:
    """Notices new agents and servers between polls. It lists /proc only when a pid has been given out."""

    def __init__(self) -> None:
        self._seen = set(os.listdir("/proc"))
        self._young: dict[str, int] = {}  # the looks that each has left
        self._last_pids: tuple[int | None, int | None] = None, None  # at the last two looks

    def candidates(self) -> list[int]:
        # Two looks, since a pid is given out a moment before /proc lists it.
        last_pid, before = proc.last_pid(), self._last_pids
        self._last_pids = before[1], last_pid
        if last_pid and before == (last_pid, last_pid) and not self._young:
            return []
        present = set(os.listdir("/proc"))
        self._young = {pid: left - 1 for pid, left in self._young.items() if left > 1 and pid in present}
        self._young.update((pid, _LOOKS) for pid in present - self._seen if pid.isdigit())
        self._seen = present
        return list(map(int, self._young))


def any_is_new(pids: Iterable[int], known: Collection[str], servers: Collection[str]) -> bool:
    """Whether one is a server, or an agent in a terminal, that we do not know. Both by fingerprint."""
    for pid in pids:
        with contextlib.suppress(OSError):  # it has just ended
            process = proc.alive(pid) if proc.is_own(pid) else None
            if process is None or process.fingerprint in servers:
                continue
            if process.comm == "tmux: server":
                return True
            if finding.running_program(pid) and finding.is_agent(process):
                family = {each.fingerprint for each in proc.ancestors(pid)}
                if family.isdisjoint(known) and (family & set(servers) or places.is_in_terminal(process)):
                    return True
    return False
