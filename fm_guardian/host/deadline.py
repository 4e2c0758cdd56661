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

READ_TIMEOUT = 4.0  # seconds for one read
_STALL = 0.1  # seconds on one item, after which the others go on without it


class BackgroundCall(Generic[T]):
    """A call that starts at once, in a thread that is never joined."""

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
    """A thread that is reused, since starting a thread costs more than most reads do."""

    def __init__(self) -> None:
        self._work_given = _held_lock()
        self._next: Callable[[Callable[[], None]], None]
        threading.Thread(target=self._serve, daemon=True).start()

    def give(self, call: BackgroundCall[T]) -> None:
        self._next = call.run
        self._work_given.release()

    def _serve(self) -> None:
        while self._work_given.acquire():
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
    *,
    reader: str = "",
) -> list[T | Exception]:
    """`call_each` for reads. While a reader's earlier read of a folder hangs, its next ones fail at once.

    Once two readers hang, the folder fails for all, so that the rest do not wait out the deadline in turn.
    """

    def read(item: Item) -> T:
        if error := _still_hung(folder_of(item), reader):
            raise error
        mounts.wait_for_answer(folder_of(item))
        return work(item)

    results = call_each(read, items, timeout)
    for item, result in zip(items, results, strict=True):
        if isinstance(result, HungError) and not _still_hung(folder := folder_of(item), reader):
            _hung_reads[folder] = _hung_readers(folder) | {reader: result}
    return results


def read_in(folder: str, work: Callable[[], T], reader: str = "", *, timeout: float = READ_TIMEOUT) -> T:
    """One read in that folder. Raises what `work` raises, or a HungError, which is an OSError."""
    (result,) = read_each(lambda _: work(), [folder], str, timeout, reader=reader)
    if isinstance(result, Exception):
        raise result
    return result


def is_hung(folder: str) -> bool:
    """Whether a read in that folder has passed its deadline, and has still not returned."""
    return bool(_hung_readers(folder))


def _still_hung(folder: str, reader: str) -> HungError | None:
    hung = _hung_readers(folder)
    return next(iter(hung.values())) if len(hung) >= 2 else hung.get(reader)


def _hung_readers(folder: str) -> dict[str, HungError]:
    return {who: error for who, error in _hung_reads.get(folder, {}).items() if not error.has_returned()}


_hung_reads: dict[str, dict[str, HungError]] = {}  # by folder, then by reader
