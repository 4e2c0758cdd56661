"""Changes to the files of some folders, from inotify, as a reader on the service loop."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from inotify_simple import INotify, flags

from fm_guardian.host.service import Service

WRITES = flags.MODIFY | flags.ATTRIB | flags.CREATE | flags.MOVED_TO | flags.DELETE


class Change(NamedTuple):
    name: str  # empty if the kernel dropped events, or the folder itself changed: look at everything
    deleted: bool = False


class FileChanges:
    """inotify can be unavailable or miss a change, so every user of this also polls."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._inotify: INotify | None = None
        self._listeners: dict[int, list[Callable[[Change], None]]] = {}
        self.problem = ""  # why the last `watch` failed

    def watch(self, folder: str, on_change: Callable[[Change], None], events: int = WRITES) -> bool:
        """Call `on_change` for each change in the folder. False if it cannot be watched."""
        try:
            if self._inotify is None:
                self._inotify = INotify()
                self._service.add_reader(self._inotify.fileno(), self._dispatch)
            listeners = self._listeners.setdefault(self._inotify.add_watch(folder, events), [])
        except OSError as error:
            self.problem = error.strerror or "unknown error"
            return False
        if on_change not in listeners:
            listeners.append(on_change)
        return True

    def unwatch(self, on_change: Callable[[Change], None]) -> None:
        for watch, listeners in list(self._listeners.items()):
            if on_change in listeners:
                listeners.remove(on_change)
            if not listeners and self._inotify:
                del self._listeners[watch]
                with contextlib.suppress(OSError):  # its folder is gone
                    self._inotify.rm_watch(watch)

    def close(self) -> None:
        if self._inotify:
            self._service.remove_reader(self._inotify.fileno())
            self._inotify.close()
            self._inotify = None

    def _dispatch(self) -> None:
        assert self._inotify
        for event in self._inotify.read(timeout=0):
            watches = list(self._listeners) if event.mask & flags.Q_OVERFLOW else [event.wd]
            for on_change in [each for watch in watches for each in self._listeners.get(watch, ())]:
                on_change(Change(event.name, bool(event.mask & flags.DELETE)))
