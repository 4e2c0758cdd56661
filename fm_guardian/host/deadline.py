"""Calls that may never return, such as a read from a hung mount. Each runs in a thread that we can leave."""

import collections
import errno
import functools
import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from fm_guardian.host import mounts

T = TypeVar("T")
Item = TypeVar("Item")

READ_TIMEOUT = 4.0  # seconds for one home
_STALL = 0.1  # seconds on one item, after which the others go on without it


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


class HungError(TimeoutError):
    """The call has not returned. It may yet: `has_returned` tells."""

    def __init__(self, timeout: float, has_returned: Callable[[], bool]) -> None:
        super().__init__(errno.ETIMEDOUT, f"no answer within {timeout:g} s")
        self.has_returned = has_returned


def call_each(work: Callable[[Item], T], items: Sequence[Item], timeout: float) -> list[T | Exception]:
    """What `work` returns or raises for each item; a HungError if it takes over `timeout`.

    One thread takes the items in turn, so a healthy batch costs almost nothing. When that thread stalls,
    another takes the rest, so items that hang wait out their deadlines together.
    """
    waiting = collections.deque(enumerate(items))
    results: dict[int, T | Exception] = {}

    def take_in_turn() -> None:
        while True:
            try:
                at, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[at] = work(item)
            except Exception as error:
                results[at] = error

    takers: list[BackgroundCall[None]] = []
    left = len(waiting)
    while waiting:
        if len(waiting) == left:
            takers.append(BackgroundCall(take_in_turn))
        left = len(waiting)
        takers[-1].wait(_STALL)
    end = time.monotonic() + timeout
    for taker in takers:
        taker.wait(max(0, end - time.monotonic()))
    return [
        results[at] if at in results else HungError(timeout, functools.partial(results.__contains__, at))
        for at in range(len(items))
    ]


def read_each(
    work: Callable[[Item], T],
    items: Sequence[Item],
    folder_of: Callable[[Item], str],
    timeout: float = READ_TIMEOUT,
) -> list[T | Exception]:
    """`call_each` for reads. A folder in which an earlier read still hangs is not waited for again."""

    def read(item: Item) -> T:
        if error := _still_hung(folder_of(item)):
            raise error
        mounts.wait_for_answer(folder_of(item))
        return work(item)

    results = call_each(read, items, timeout)
    for item, result in zip(items, results, strict=True):
        if isinstance(result, HungError):
            _hung_folders[folder_of(item)] = result
    return results


def read_in(folder: str, work: Callable[[], T], timeout: float = READ_TIMEOUT) -> T:
    """One read. Raises what it raises, or a HungError."""
    (result,) = read_each(lambda _: work(), [folder], str, timeout)
    if isinstance(result, Exception):
        raise result
    return result


def is_hung(folder: str) -> bool:
    """Whether a read in that folder has passed its deadline, and has still not returned."""
    return _still_hung(folder) is not None


def _still_hung(folder: str) -> HungError | None:
    error = _hung_folders.get(folder)
    return error if error and not error.has_returned() else None


_hung_folders: dict[str, HungError] = {}
