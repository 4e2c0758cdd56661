"""Runs a service's slow work in threads, and gives each result back on its loop."""

import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from fm_guardian.host.service import JOB_LIMIT, NEVER, RETRY_AFTER, Job, Service

T = TypeVar("T")


class _Task(NamedTuple):
    begin: Callable[[], Callable[[], Any] | None]
    finish: Callable[[Any], object]
    limit: float
    due_at: float


class Executor:
    """Work is submitted to a lane. A lane runs one task at a time, so a hung one delays no other lane."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._waiting: dict[Hashable, _Task] = {}
        self._running: dict[Hashable, tuple[_Task, Job[Any]]] = {}
        self._source = service.add(self._step)

    def submit(
        self,
        lane: Hashable,
        begin: Callable[[], Callable[[], T] | None],
        finish: Callable[[T], object] = lambda _: None,
        *,
        after: float = 0,
        limit: float = JOB_LIMIT,
    ) -> None:
        """`begin` and `finish` run on the loop, and the work that `begin` returns runs in a thread.

        It replaces the task that waits in that lane, and keeps the earlier of their times. After an OSError
        it begins again. Work that outlasts `limit` is hung, and the watchdog is no longer fed.
        """
        waiting, due_at = self._waiting.get(lane), time.monotonic() + after
        self._waiting[lane] = _Task(begin, finish, limit, min(due_at, waiting.due_at if waiting else NEVER))
        self._source.wake(after)

    def cancel(self, lane: Hashable) -> None:
        """Drop the task that waits in that lane, and the result of the one that runs."""
        self._waiting.pop(lane, None)
        self._running.pop(lane, None)

    @property
    def is_idle(self) -> bool:
        """Whether nothing runs, and nothing is due."""
        return not self._running and all(task.due_at > time.monotonic() for task in self._waiting.values())

    def is_running(self, lane: Hashable) -> bool:
        return lane in self._running

    def run_until(self, condition: Callable[[], object], timeout: float) -> bool:
        """Go on with the tasks while the loop has stopped. False if the time ran out."""
        return self._service.wait_for(lambda: (self._step(), condition())[1], timeout, interval=0.05)

    def _step(self) -> float:
        for lane in [lane for lane, (_, job) in self._running.items() if job.done]:
            if running := self._running.pop(lane, None):  # an earlier `finish` may have cancelled it
                self._finish(lane, *running)
        now = time.monotonic()
        for lane in [lane for lane, task in self._waiting.items() if task.due_at <= now]:
            if lane in self._waiting and lane not in self._running:
                self._begin(lane, self._waiting.pop(lane))
        times = (task.due_at for lane, task in self._waiting.items() if lane not in self._running)
        return min(times, default=NEVER) - time.monotonic()

    def _begin(self, lane: Hashable, task: _Task) -> None:
        try:
            if work := task.begin():
                self._running[lane] = task, self._service.run_in_thread(work, self._source, task.limit)
        except OSError:
            self._retry(lane, task)

    def _finish(self, lane: Hashable, task: _Task, job: Job[Any]) -> None:
        try:
            task.finish(job.result())
        except OSError:
            self._retry(lane, task)

    def _retry(self, lane: Hashable, task: _Task) -> None:
        self._waiting.setdefault(lane, task._replace(due_at=time.monotonic() + RETRY_AFTER))
