"""Slow work off the main loop. Jobs only look and wait; every write to the home stays on the loop."""

import os
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Bell:
    """Wakes the loop from a thread or a signal handler. It is never closed: a job may outlive the loop."""

    def __init__(self) -> None:
        self.descriptor = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def ring(self) -> None:
        os.eventfd_write(self.descriptor, 1)

    def hush(self) -> None:
        os.eventfd_read(self.descriptor)


class Job(Generic[T]):
    def __init__(self, bell: Bell, work: Callable[[], T]) -> None:
        self.started = time.monotonic()
        self.done = False
        self._value: T
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=(bell, work), daemon=True)
        self._thread.start()

    def result(self) -> T:
        """Once it is done. Its exception is raised here."""
        if self._error:
            raise self._error
        return self._value

    def join(self, deadline: float) -> None:
        self._thread.join(max(0, deadline - time.monotonic()))

    def _run(self, bell: Bell, work: Callable[[], T]) -> None:
        try:
            self._value = work()
        except Exception as error:
            self._error = error
        self.done = True
        bell.ring()
