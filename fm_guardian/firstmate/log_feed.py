"""Reads a checkout's status logs for the away daemon, since its wakes name a log but not its lines."""

import os
import time
from collections.abc import Callable, Iterable

from fm_guardian.home import meta, status, triage
from fm_guardian.home.feed import CATCH_ALL, FeedContext
from fm_guardian.home.layout import Home
from fm_guardian.home.log_follower import LogFollower, LogPosition
from fm_guardian.home.triage import Handling, Ruling
from fm_guardian.host.file_changes import Change

_SLICE = 0.1  # seconds of reading before the rest of the loop gets its turn


class LogFeed:
    def __init__(self, home: Home, context: FeedContext, on_pause: Callable[[str], None]) -> None:
        """`on_pause` is given the id of a task that has declared a wait."""
        self._on_pause = on_pause
        self._home, self._settings, self._sink = home, context.settings, context.sink
        self._follower = LogFollower(home)
        self._unread: dict[str, str] = {}  # the logs to read, each with the suffix for its items
        self._scan_at = 0.0
        self.source = context.service.add(self._step)

    def read_soon(self, task_id: str) -> None:
        self._unread[task_id] = ""
        self.source.wake()

    def is_reading(self, task_ids: Iterable[str]) -> bool:
        return any(task_id in self._unread for task_id in task_ids)

    def on_change(self, change: Change) -> None:
        task_id, suffix = os.path.splitext(change.name)
        if not change.name:
            self._scan_at = 0
            self.source.wake()
        elif suffix == status.STATUS and not task_id.startswith("."):
            if change.deleted:
                self._follower.note_deleted(task_id)
            if not triage.is_skipped(f"signal: {change.name}", self._settings):
                self.read_soon(task_id)

    def _step(self) -> float:
        self._sink.commit()  # on a full disk, fail before more items pile up
        began = time.monotonic()
        if began >= self._scan_at:
            self._scan()
            self._scan_at = began + self._settings.scan
        for task_id, due in self._follower.timers().items():
            if due <= began:
                self._unread.setdefault(task_id, "")
        while self._unread and time.monotonic() < began + _SLICE:
            task_id = next(iter(self._unread))
            self._read(task_id, self._unread.pop(task_id))
        self._sink.commit()
        return (
            0 if self._unread else min([self._scan_at, *self._follower.timers().values()]) - time.monotonic()
        )

    def _scan(self) -> None:
        """Read every log, whether or not anything said that it changed."""
        present = meta.ids_in(os.listdir(self._home.state), status.STATUS)
        self._unread = dict.fromkeys([*present, *self._sink.positions], CATCH_ALL) | self._unread

    def _read(self, task_id: str, suffix: str) -> None:
        news = self._follower.read(task_id, self._sink.positions.get(task_id, LogPosition()))
        if news is None:
            return
        if any(status.is_paused(line, self._settings) for line in news.lines):
            self._on_pause(task_id)
        lines = [line for line in news.lines if self._home.needs_attention(line, self._settings)]
        for line in [news.failure] if news.failure else lines:
            self._sink.accept(Ruling(Handling.ESCALATE, f"{task_id}{status.STATUS}: {line}{suffix}"))
        if news.position == LogPosition():  # the log is gone
            self._sink.positions.pop(task_id, None)
        else:
            self._sink.positions[task_id] = news.position
        self._follower.confirm(task_id)
        if news.more:
            self._unread[task_id] = suffix
