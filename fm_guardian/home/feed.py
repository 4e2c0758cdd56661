"""Where the away daemon's items come from: the interface of a feed, and the feed of a plain home."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from fm_guardian.agents.states import AgentStatus
from fm_guardian.home import queue, triage
from fm_guardian.home.folder import HomeFolder
from fm_guardian.home.log_follower import LogPosition
from fm_guardian.home.meta import Task
from fm_guardian.host.file_changes import Change, FileChanges
from fm_guardian.host.service import Service, Source
from fm_guardian.settings import Settings

CATCH_ALL = " (catch-all scan)"  # ends an item that was found by reading every log, and not through a wake
POLL_WITHOUT_INOTIFY = 1.0
_BATCH = 5000
_LOCK_WAIT = 1.0
_AGENTS_TIME = 300  # seconds that an agent has to acknowledge what `wake wait` showed it


class ItemSink(Protocol):
    """The daemon's buffer, as a feed sees it. After an OSError nothing is lost, and `commit` tries again."""

    positions: dict[str, LogPosition]  # for a feed that follows status logs. They are saved with the items.

    def accept(self, ruling: triage.Ruling) -> None:
        """Take in the item of a ruling that has one."""

    def take(self, wakes: Sequence[queue.Wake], handle: Callable[[queue.Wake], None]) -> None:
        """Handle each row that is new, and commit. The rows may then be acknowledged."""

    def commit(self, *, everything: bool = False) -> None:
        """Put the items on disk. Positions that passed only routine lines wait, except with `everything`."""


class FeedContext(NamedTuple):
    service: Service
    settings: Settings
    changes: FileChanges
    sink: ItemSink
    tmux_socket: Callable[[], str]  # of the supervising agent's server, where the workers are too
    report_trouble: Callable[[str], None]  # why wakes have stopped coming; empty when they come again
    # The observer's state of each task's agent. It is slow, so call it in a thread.
    agent_states: Callable[[Sequence[Task]], dict[str, AgentStatus]] = lambda tasks: {}


class Feed(Protocol):
    sources: list[Source]

    def close(self) -> None: ...


class QueueFeed:
    """Takes the rows that our watcher queues, and acknowledges them in the agent's place."""

    def __init__(self, home: HomeFolder, context: FeedContext) -> None:
        self._home, self._settings, self._sink = home, context.settings, context.sink
        self._source = context.service.add(self._step)
        self.sources = [self._source]
        has_inotify = context.changes.watch(home.state, self._on_change)
        self._poll = self._settings.tick if has_inotify else min(self._settings.tick, POLL_WITHOUT_INOTIFY)

    def close(self) -> None:
        pass

    def _on_change(self, change: Change) -> None:
        if change.name in (queue.QUEUE, queue.SHOWN, ""):
            self._source.wake()

    def _step(self) -> float:
        wakes = queue.read_mended(self._home, _LOCK_WAIT)
        if not wakes:
            return self._poll
        through = sorted(wake.seq for wake in wakes)[:_BATCH][-1]
        # Rows that the agent was shown just before the stay are its own, unless it never acknowledges them.
        shown, shown_at = queue.last_shown(self._home)
        if not 0 <= time.time() - shown_at < _AGENTS_TIME:
            shown = -1
        ours = [wake for wake in wakes if shown < wake.seq <= through]
        self._sink.take(ours, lambda wake: self._sink.accept(triage.judge(wake, self._settings)))
        if all(wake.seq > shown for wake in wakes):
            queue.ack(self._home, through, _LOCK_WAIT)  # that changes the queue, which brings the next batch
        return self._poll
