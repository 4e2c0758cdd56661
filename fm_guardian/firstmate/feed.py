"""The away daemon's feed in a checkout: firstmate's own watcher and drain, the status logs and the timers."""

import functools
import re
import time
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.firstmate import script, triage, watcher
from fm_guardian.firstmate.log_feed import LogFeed
from fm_guardian.firstmate.stale_timers import StaleTimers
from fm_guardian.home import away, meta, queue
from fm_guardian.home.feed import POLL_WITHOUT_INOTIFY, FeedContext
from fm_guardian.home.layout import Home
from fm_guardian.home.triage import Handling, unknown
from fm_guardian.host.file_changes import Change
from fm_guardian.host.run import Result, run
from fm_guardian.host.service import NEVER, Job
from fm_guardian.host.text import printable

WATCHER_ERRORS = ".supervise-daemon.watcher.err"
_STOP_WITHIN = 2.5
_UNANNOUNCED_FOR = 30  # seconds after which we drain rows that our watcher has not announced
_REASON = re.compile(r"(?m)^(?:(?:signal|stale|check|heartbeat|needs-decision):.*|heartbeat)$")
_DRAIN_TIMEOUT = 120
_DRAIN_LIMIT = 8 << 20
_ROW = re.compile(r"(?m)^(\d{1,18})\t(\d{1,18})\t([a-z][a-z-]*)\t([^\t\n]*)\t(.*)\n")
_ACK = re.compile(rb"WAKE_ACK_REQUIRED:.*--ack-through (\d+) --recovery-generation ([A-Za-z0-9._-]+)")


class Drained(NamedTuple):
    rows: list[queue.Wake]  # to take in
    ack: tuple[str, ...]  # the arguments that then acknowledge them; empty if there is nothing to acknowledge


def read_drain(result: Result, queued: list[queue.Wake]) -> Drained:
    """What a run of the drain hands over, given the rows in the queue just after it. Pure."""
    requests = _ACK.findall(result.stderr)  # it can ask, and then fail at a part that is not ours
    through, generation = (word.decode() for word in requests[-1]) if requests else ("", "")
    if (result.ok or requests) and not (result.truncated or result.timed_out):
        shown = [
            queue.Wake(int(epoch), int(seq), kind, key, payload)
            for epoch, seq, kind, key, payload in _ROW.findall(result.text)
        ]
        # It shows only the newest row of a key, and its acknowledgement removes the older ones too.
        newest = {(wake.kind, wake.key): wake.seq for wake in shown}
        hidden = [wake for wake in queued if wake.seq <= newest.get((wake.kind, wake.key), -1)]
        rows = sorted({wake.seq: wake for wake in (*shown, *hidden)}.values(), key=lambda wake: wake.seq)
    else:  # we did not see all that it showed, so only what we read ourselves may be acknowledged
        rows, through = queued, str(queued[-1].seq) if queued else ""
    if not (through and generation):
        return Drained(rows, ())
    return Drained(rows, ("--ack-through", through, "--recovery-generation", generation))


class Script(StrEnum):
    WATCHER = "watcher"
    DRAIN = "drain"


class CheckoutFeed:
    """After each wake: run the drain, buffer its rows, read the logs that they name, then acknowledge.

    `_stage` is the next of those steps. One that raises an OSError is run again.
    """

    def __init__(self, home: Home, context: FeedContext) -> None:
        self._home, self._context = home, context
        self._service, self._settings, self._sink = context.service, context.settings, context.sink
        self._failures = dict.fromkeys(Script, 0)
        self._reason = ""  # printed by the last watcher, and not yet dealt with
        self._drained: set[str] = set()  # the payloads that were taken while this watcher ran
        self._last_check = ""
        self._drain_at = 0.0
        self._stage: Callable[[], float] = self._start_drain
        self._job: Job[Result] | None = None
        self._ack: tuple[str, ...] = ()
        self._logs_to_read: set[str] = set()

        self._timers = StaleTimers(home, context)
        self._logs = LogFeed(home, context, on_pause=self._timers.match_to_status)
        # Before the runner, so that a backlog is drained first.
        self._source = self._service.add(lambda: self._stage())
        self._runner = watcher.WatcherRunner(
            self._service, home, self, grace=self._settings.grace, through_arm=False
        )
        self.sources = [self._logs.source, self._timers.source, self._source, self._runner.source]
        has_inotify = context.changes.watch(home.state, self._on_change)
        self._poll = self._settings.tick if has_inotify else min(self._settings.tick, POLL_WITHOUT_INOTIFY)

    def close(self) -> None:
        self._runner.close(_STOP_WITHIN)

    def _on_change(self, change: Change) -> None:
        self._logs.on_change(change)
        if change.name in (queue.QUEUE, ""):
            self._source.wake()

    def _environment(self) -> dict[str, str]:
        socket = self._context.tmux_socket()  # a unit has no $TMUX
        return watcher.environment(self._home) | ({"TMUX": f"{socket},0,0"} if socket else {})

    # The watcher

    def watcher_command(self) -> tuple[str, dict[str, str]] | None:
        if self._reason or self._job:  # with rows undrained, it would only announce them again
            return None
        self._drained = set()
        return script(self._home.path, "fm-watch.sh"), self._environment()

    def on_watcher_output(self, output: bytes) -> None:
        pass

    def on_watcher_exit(self, result: Result, failures: int) -> None:
        if result.stderr:
            away.append_to_log(self._settings, self._home.file(WATCHER_ERRORS), result.stderr)
        self._count_failures(Script.WATCHER, failures, result)
        said = "" if failures else result.text.strip()
        if found := _REASON.search(said):
            self._reason = found[0]
        elif said.startswith("watcher:"):  # another holds the lock; its rows still reach us
            self._runner.rest(self._settings.tick)
        elif said:
            self._reason = " ".join(said.split())
        self._source.wake()

    def on_watcher_steady(self) -> None:
        self._count_failures(Script.WATCHER, 0)

    # The drain

    def _start_drain(self) -> float:
        if self._reason or self._has_unannounced_rows():
            return self._run_drain((), then=self._buffer_rows)
        return self._poll

    def _has_unannounced_rows(self) -> bool:
        """Our own watcher announces its rows by exiting. Nobody announces another's."""
        oldest = queue.read(self._home, limit=1) if time.monotonic() >= self._drain_at else []
        if not oldest:
            return False
        return not self._runner.is_running or abs(time.time() - oldest[0].epoch) > _UNANNOUNCED_FOR

    def _run_drain(self, arguments: tuple[str, ...], then: Callable[[], float]) -> float:
        argv, env = [script(self._home.path, "fm-wake-drain.sh"), *arguments], self._environment()
        drain = functools.partial(
            run, argv, timeout=_DRAIN_TIMEOUT, env=env, cwd=self._home.path, limit=_DRAIN_LIMIT
        )
        self._job = self._service.run_in_thread(drain, self._source)
        self._stage = then
        return NEVER

    def _buffer_rows(self) -> float:
        assert self._job
        if not self._job.done:
            return NEVER
        rows, self._ack = read_drain(self._job.result(), queue.read(self._home))
        self._last_check = ""
        if rows:
            self._sink.take(rows, self._handle_row)
        elif self._reason and self._reason not in self._drained:  # printed by the watcher, but not queued
            self._handle_row(queue.Wake(0, 0, "", "", self._reason))
        self._reason, self._drained = "", {wake.payload for wake in rows}
        self._stage = self._acknowledge
        return 0

    def _acknowledge(self) -> float:
        """Only once the rows' items are on disk, since a return or a teardown may come next."""
        self._sink.commit()
        if self._logs.is_reading(self._logs_to_read):
            return 0.02
        self._logs_to_read.clear()
        return self._run_drain(self._ack, then=self._end_drain) if self._ack else self._end_drain()

    def _end_drain(self) -> float:
        assert self._job
        if not self._job.done:
            return NEVER
        result, self._job, self._stage = self._job.result(), None, self._start_drain
        self._count_failures(Script.DRAIN, 0 if result.ok else self._failures[Script.DRAIN] + 1, result)
        if result.ok:
            rest = 0 if self._ack else self._settings.tick
        else:
            rest = watcher.rest_after(self._failures[Script.DRAIN])
            self._runner.rest(rest)
        self._drain_at = time.monotonic() + rest
        self._runner.source.wake()
        return rest

    def _handle_row(self, wake: queue.Wake) -> None:
        is_echo = wake.payload == self._last_check  # the watcher's own copy of what `check run` has queued
        if wake.kind == "check":
            self._last_check = wake.payload
        if is_echo:
            return
        ruling = triage.judge(wake, self._settings)
        if ruling.handling == Handling.READ:
            for task_id in filter(meta.TASK_ID.fullmatch, ruling.tasks):
                self._logs_to_read.add(task_id)
                self._logs.read_soon(task_id)
        elif ruling.handling == Handling.WEDGE:
            if not self._timers.declares_wait(ruling.tasks[0]):
                self._sink.accept(ruling._replace(handling=Handling.ESCALATE))
        elif ruling.handling != Handling.STALE:
            self._sink.accept(ruling)
        elif task_id := self._timers.start_for_window(ruling.text):
            self._logs.read_soon(task_id)
        else:
            self._sink.accept(unknown(f"stale: {ruling.text}"))

    def _count_failures(self, which: Script, failures: int, result: Result | None = None) -> None:
        self._failures[which] = failures
        if failures and result:
            said = f"firstmate's {which} {result.complaint} {printable(result.text, 200)}"
            away.log(self._settings, self._home, said)
            if failures == watcher.FAILURES_BEFORE_ALARM:
                cause = f"firstmate's {which} keeps failing under the away daemon: it {result.outcome}"
                self._context.report_trouble(cause)
        elif not any(self._failures.values()):
            self._context.report_trouble("")
