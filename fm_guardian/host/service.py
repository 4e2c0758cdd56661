"""The one loop of every long-running service. It owns the signals, the watchdog, timers and descriptors.

A service is a set of sources. A source is a `step` function that does what is due, never waits for long, and
returns the seconds until it wants to run again. Slow work goes to `Service.run_in_thread`.
"""

import atexit
import contextlib
import os
import select
import signal
import time
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.host import notify
from fm_guardian.host.deadline import BackgroundCall

NEVER = float("inf")  # from a step: run again only when woken
RETRY_AFTER = 1.0  # seconds until a step that raised an OSError runs again
JOB_LIMIT = 300.0  # every call has a deadline well inside this, so a job that outlasts it is hung
_LONGEST_SLEEP = 3600
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

T = TypeVar("T")


class Source:
    """A step function and its timer. An OSError from the step is kept in `error` until a step succeeds."""

    def __init__(self, step: Callable[[], float], *, every_round: bool = False) -> None:
        self._step, self._every_round = step, every_round
        self.due = 0.0
        self.error: OSError | None = None
        self.failing_since = 0.0

    def wake(self, after: float = 0) -> None:
        """Run no later than that. A failing source keeps its retry time: its own writes would wake it."""
        if self.error is None:
            self.due = min(self.due, time.monotonic() + after)

    def run_if_due(self) -> None:
        if time.monotonic() < self.due and not (self._every_round and self.error is None):
            return
        self.due = NEVER
        try:
            after = self._step()
        except OSError as error:
            if self.error is None:
                self.failing_since = time.monotonic()
            self.error, self.due = error, time.monotonic() + RETRY_AFTER
        else:
            self.error = None
            self.wake(after)


class Job(BackgroundCall[T]):
    """Work in another thread. It should only look and wait: locks and records belong to the loop."""

    def __init__(self, work: Callable[[], T], source: Source | None, limit: float, wakeup: int) -> None:
        self.source, self._wakeup = source, wakeup
        self.started = time.monotonic()
        self.hung_at = self.started + limit
        super().__init__(work)

    def run(self, before_done: Callable[[], None]) -> None:
        super().run(before_done)
        with contextlib.suppress(BlockingIOError):  # a full pipe wakes the loop too
            os.write(self._wakeup, b".")


class Service:
    def __init__(self) -> None:
        self._sources: list[Source] = []
        self._readers: dict[int, Callable[[], object]] = {}
        self._jobs: list[Job[object]] = []
        self._poller = select.poll()
        # Threads and signal handlers write here to end the loop's sleep. Never closed: a job may outlive us.
        self._woken, self._wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.add_reader(self._woken, lambda: os.read(self._woken, 4096))
        self._feed_every, self._feed_at = notify.alive_every(_LONGEST_SLEEP), 0.0
        self.stop_signal = 0  # the one that asked us to stop, if one did
        self.stopped_at: float | None = None

    @property
    def stopping(self) -> bool:
        return self.stopped_at is not None

    def stop(self) -> None:
        """End `run` after the current step. Safe from a thread or a signal handler."""
        if self.stopped_at is None:
            self.stopped_at = time.monotonic()
            os.write(self._wakeup, b".")

    def stop_on_signals(self) -> None:
        def handle(number: int, _: object) -> None:
            self.stop_signal = number
            self.stop()

        for number in _STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, handle)
                # Python drops its handlers as it exits, so a late signal would make a clean end a death.
                atexit.register(signal.signal, number, signal.SIG_IGN)

    def add(self, step: Callable[[], float], *, every_round: bool = False) -> Source:
        """Add a source, due at once. With `every_round` it also runs whenever the loop wakes."""
        self._sources.append(Source(step, every_round=every_round))
        return self._sources[-1]

    def remove(self, *sources: Source) -> None:
        self._sources = [source for source in self._sources if source not in sources]

    def add_reader(self, descriptor: int, on_readable: Callable[[], object]) -> None:
        """`on_readable` must consume what is there, or remove the reader."""
        self._readers[descriptor] = on_readable
        self._poller.register(descriptor, select.POLLIN)

    def remove_reader(self, descriptor: int) -> None:
        if self._readers.pop(descriptor, None):
            self._poller.unregister(descriptor)

    def run_in_thread(
        self, work: Callable[[], T], source: Source | None = None, limit: float = JOB_LIMIT
    ) -> Job[T]:
        """Start slow work, and wake `source` when it ends. Past `limit`, the watchdog is no longer fed."""
        try:
            job = Job(work, source, limit, self._wakeup)
        except RuntimeError as error:  # out of tasks: the source fails, and tries again
            raise OSError(0, "no thread can be started") from error
        self._jobs.append(job)  # type: ignore[arg-type]
        return job

    def run(self, until: Callable[[], object] = bool) -> None:
        """Tell systemd that we are ready, and run the sources until a stop, or until `until()` is true."""
        notify.ready()
        while not (self.stopping or until()):
            for source in list(self._sources):
                if source in self._sources and not self.stopping:  # a step may remove other sources
                    source.run_if_due()
                    self._feed_watchdog()
            if not (self.stopping or until()):
                self._sleep(min((source.due for source in self._sources), default=NEVER))

    def wait_for(self, condition: Callable[[], object], timeout: float, interval: float = NEVER) -> bool:
        """Wait without running any source, as a service does while it closes. False if the time ran out.

        The condition is tested when a job ends or a reader fires, and every `interval`.
        """
        deadline = time.monotonic() + timeout
        while not (met := bool(condition())) and time.monotonic() < deadline:
            self._sleep(min(deadline, time.monotonic() + interval))
        return met

    def _sleep(self, until: float) -> None:
        self._feed_watchdog()
        seconds = max(0, min(until, self._feed_at) - time.monotonic())
        for descriptor, _ in self._poller.poll(seconds * 1000):
            if on_readable := self._readers.get(descriptor):
                on_readable()
        for job in [job for job in self._jobs if job.done]:
            self._jobs.remove(job)
            if job.source:
                job.source.wake()

    def _feed_watchdog(self) -> None:
        now = time.monotonic()
        if now >= self._feed_at:
            self._feed_at = now + self._feed_every
            if all(job.done or now < job.hung_at for job in self._jobs):
                notify.alive()


class SingletonLock(Protocol):
    """What keeps a service to one process."""

    path: str

    def take(self) -> bool: ...

    def holder_pid(self) -> str: ...


def take_singleton(lock: SingletonLock, role: str) -> bool:
    """Try once. False if another process holds it; a lock that cannot be made is an error with the cause."""
    try:
        return lock.take()
    except OSError as error:
        raise GuardianError(
            f"the {role}'s lock cannot be created ({cause_of(error)})",
            f"Check that {os.path.dirname(lock.path)} exists, is writable and has space.",
        ) from None


def already_running(lock: SingletonLock, role: str, place: str) -> GuardianError:
    article = "an" if role[0] in "aeiou" else "a"
    return GuardianError(
        f"{place} already has {article} {role} (pid {lock.holder_pid() or 'not yet known'})",
        "One is enough. `fm-guardian status` shows how it is doing.",
    )


@contextlib.contextmanager
def interrupt_on_signals() -> Iterator[None]:
    """Make TERM and a lost terminal raise KeyboardInterrupt, so that a command cleans up as after Ctrl-C."""
    fatal = [number for number in _STOP_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
