"""Calls that may never return, such as a read from a hung mount. Each runs in a thread that we can leave."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class BackgroundCall(Generic[T]):
    """It starts at once."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work, self._running = work, _held_lock()
        self._value: T
        self._error: Exception | None = None
        self.done = False
        try:
            caller = _idle.pop()
        except IndexError:
            caller = _CallerThread()
        caller.give(self)

    def wait(self, timeout: float) -> bool:
        """True once it is done."""
        return self.done or self._running.acquire(timeout=timeout)

    def result(self) -> T:
        """What the work returned, once it is done. Its exception is raised here."""
        if self._error:
            raise self._error
        return self._value

    def run(self, before_done: Callable[[], None]) -> None:
        try:
            self._value = self._work()
        except Exception as error:
            self._error = error
        before_done()
        self.done = True
        self._running.release()


class _CallerThread:
    """It is kept for the next call, since starting a thread costs more than most reads do."""

    def __init__(self) -> None:
        self._has_none = _held_lock()
        self._next: Callable[[Callable[[], None]], None]
        threading.Thread(target=self._serve, daemon=True).start()

    def give(self, call: BackgroundCall[T]) -> None:
        self._next = call.run
        self._has_none.release()

    def _serve(self) -> None:
        while self._has_none.acquire():
            self._next(lambda: _idle.append(self))


def _held_lock() -> "threading.Lock":
    lock = threading.Lock()
    lock.acquire()
    return lock


_idle: list[_CallerThread] = []
