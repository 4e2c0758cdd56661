"""When each task's status log is read: at once through inotify, at each poll, and at each heartbeat."""

import collections
import os
import time
from collections.abc import Callable

from fm_guardian.home import meta
from fm_guardian.home.layout import Home
from fm_guardian.home.status import STATUS, TURN_ENDED
from fm_guardian.host.file_changes import Change
from fm_guardian.host.service import NEVER, Service
from fm_guardian.host.waiting import backoff
from fm_guardian.settings import Settings
from fm_guardian.watcher.signals import Signals
from fm_guardian.watcher.wake_writer import WakeWriter

_SLICE = 0.02  # seconds of reading before the other sources, and fresh lines, get their turn
_ORPHANS_PER_POLL = 200


def heartbeat_wait(quiet_scans: int, settings: Settings) -> float:
    return backoff(settings.heartbeat, quiet_scans, settings.heartbeat_max)


class Listing:
    """The names in a folder, read again only when the folder has changed."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._listed_at: int | None = None

    def if_changed(self, use: Callable[[list[str]], None]) -> None:
        modified = os.stat(self._folder).st_mtime_ns
        if modified != self._listed_at:
            use(os.listdir(self._folder))
            # An mtime is coarse: a very recent one may yet cover another change.
            self._listed_at = modified if abs(time.time_ns() - modified) > 2e9 else None


class StatusWatch:
    def __init__(
        self, service: Service, settings: Settings, home: Home, signals: Signals, writer: WakeWriter
    ) -> None:
        self._settings, self._home, self._signals, self._writer = settings, home, signals, writer
        self.live: list[str] = []  # the tasks that have a record
        self.known: set[str] = set()  # those, and the orphans: logs and turn markers without a record
        self._orphans: collections.deque[str] = collections.deque()
        # Tasks to read, in order: those that were just written to, then the rest.
        self._fresh: dict[str, None] = {}
        self._backlog: dict[str, None] = {}
        self._to_scan: list[str] = []
        self._quiet_scans, self._scanned_at = 0, time.monotonic()
        self._reader = service.add(self._read)
        self._heartbeat = service.add(self._scan, every_round=True)
        self.sources = [self._reader, self._heartbeat]

    def is_caught_up(self) -> bool:
        return not self._backlog

    def on_change(self, change: Change) -> None:
        task_id, suffix = os.path.splitext(change.name)
        if not change.name:
            self._queue_for_reading(list(self.known))
        elif suffix in (STATUS, TURN_ENDED) and not task_id.startswith("."):
            self._fresh[task_id] = None
            if change.deleted and suffix == STATUS:
                self._signals.follower.note_deleted(task_id)
            self._reader.wake()

    def set_names(self, names: list[str]) -> None:
        """Take in a new listing of state/."""
        self.live = meta.ids_in(names, ".meta")
        known = {*self.live, *meta.ids_in(names, STATUS), *meta.ids_in(names, TURN_ENDED)}
        new = known - self.known
        self._queue_for_reading([task_id for task_id in self.live if task_id in new] + sorted(new))
        orphans = known.difference(self.live)
        kept = [task_id for task_id in self._orphans if task_id in orphans]
        self._orphans = collections.deque([*kept, *orphans.difference(kept)])
        self.known = known
        self._signals.keep_only(known)

    def poll(self, *, has_inotify: bool) -> None:
        """Look for changes that inotify missed. There can be thousands of orphans, so they take turns."""
        some = min(len(self._orphans), _ORPHANS_PER_POLL) if has_inotify else len(self._orphans)
        self._orphans.rotate(-some)
        polled = [*self.live, *(self._orphans[-1 - index] for index in range(some))]
        self._queue_for_reading(list(filter(self._signals.has_changed, polled)))

    def _queue_for_reading(self, task_ids: list[str]) -> None:
        if task_ids:
            self._backlog |= dict.fromkeys(task_ids)
            self._reader.wake()

    def _read(self) -> float:
        now = time.monotonic()
        self._fresh |= {task_id: None for task_id, at in self._signals.timers().items() if at <= now}
        for pending in (self._fresh, self._backlog):
            deadline = time.monotonic() + _SLICE
            while pending and time.monotonic() < deadline:
                task_id = next(iter(pending))
                more = self._signals.read(task_id)
                del pending[task_id]
                if more:
                    self._backlog[task_id] = None
        if self._fresh or self._backlog:
            return 0
        return min(self._signals.timers().values(), default=NEVER) - time.monotonic()

    def _scan(self) -> float:
        """The heartbeat rereads each log's last line. It backs off while nothing wakes."""
        now = time.monotonic()
        if self._writer.queued:
            self._writer.queued.clear()
            self._quiet_scans = 0
        if not self._to_scan and now >= self._next_scan():
            self._quiet_scans, self._scanned_at = self._quiet_scans + 1, now
            self._to_scan = sorted(self.known)
        while self._to_scan and time.monotonic() < now + _SLICE:
            task_id = self._to_scan[-1]
            if self._signals.has_changed(task_id):
                self._queue_for_reading([task_id])
            else:
                self._signals.requeue_last_line(task_id)
            self._to_scan.pop()
        return 0 if self._to_scan else self._next_scan() - time.monotonic()

    def _next_scan(self) -> float:
        return self._scanned_at + heartbeat_wait(self._quiet_scans, self._settings)
