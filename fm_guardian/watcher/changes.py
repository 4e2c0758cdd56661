"""Which files of state/ have changed: at once through inotify, and from a listing as the backstop."""

import os
import select
import time
from typing import NamedTuple

from inotify_simple import INotify, flags

from fm_guardian.watcher.jobs import Bell

_WRITES = flags.MODIFY | flags.ATTRIB | flags.CREATE | flags.MOVED_TO | flags.DELETE


class Change(NamedTuple):
    name: str  # empty if the kernel dropped events
    deleted: bool


class Changes:
    def __init__(self, folder: str, bell: Bell | None = None) -> None:
        self._folder, self._bell = folder, bell
        self._listed_at: int | None = None
        self._poller = select.poll()
        if bell:
            self._poller.register(bell.descriptor, select.POLLIN)
        self._inotify: INotify | None = None
        self.problem = ""  # why there is only the backstop
        try:
            self._inotify = INotify()
            self._inotify.add_watch(folder, _WRITES)
            self._poller.register(self._inotify, select.POLLIN)
        except OSError as error:
            self.problem = error.strerror or "unknown error"

    def wait(self, seconds: float) -> list[Change]:
        """Sleep until a file changes, the bell rings, or the time is up."""
        changes = []
        for descriptor, _ in self._poller.poll(max(0, min(seconds, 3600)) * 1000):
            if self._bell and descriptor == self._bell.descriptor:
                self._bell.hush()
            elif self._inotify:
                events = self._inotify.read(timeout=0)
                changes = [Change(event.name, bool(event.mask & flags.DELETE)) for event in events]
        return changes

    def listing(self) -> list[str] | None:
        """The folder's names, or None if they are those of last time."""
        modified = os.stat(self._folder).st_mtime_ns
        if modified == self._listed_at:
            return None
        # An mtime is coarse: a very recent one may yet cover another change.
        self._listed_at = modified if abs(time.time_ns() - modified) > 2e9 else None
        return os.listdir(self._folder)

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
