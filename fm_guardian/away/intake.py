"""From wakes and status logs to the buffer. Every new line is judged, and none is escalated twice."""

import collections
import os
import time
from collections.abc import Sequence

from fm_guardian.away import timers, triage
from fm_guardian.away.memory import BY_LOG, BY_ROW, Log, Memory
from fm_guardian.away.pace import Pace
from fm_guardian.errors import cause_of
from fm_guardian.home import meta, queue, status
from fm_guardian.home.layout import Home
from fm_guardian.host import files, notify
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings

STATUS = ".status"
_CATCH_ALL = " (catch-all scan)"
_SLICE = 0.5  # seconds of reading before the rest of the loop gets its turn
_MOST_OWED = 1000
_UNHEARD_LINES = 10


class Intake:
    """After an OSError, what was not saved is still here, and `settle` saves it."""

    def __init__(self, settings: Settings, home: Home, pace: Pace) -> None:
        self._settings, self._home, self._pace = settings, home, pace
        self._memory = Memory(home)
        self._unread: dict[str, tuple[float, str]] = {}  # when to read each log, and its items' suffix
        self._unsaved = False

    @property
    def next_read(self) -> float:
        return min((at for at, _ in self._unread.values()), default=float("inf"))

    def log_changed(self, task_id: str, *, deleted: bool) -> None:
        if deleted:  # the next log of this name is news, even if it says the same
            self._memory.logs.pop(task_id, None)
        if not triage.is_skipped(f"signal: {task_id}{STATUS}", self._settings):
            self._unread[task_id] = 0, ""

    def scan(self) -> None:
        """The catch-all: every log, whether or not anything said that it changed."""
        present = meta.ids_in(os.listdir(self._home.state), STATUS)
        for task_id in self._memory.logs.keys() - set(present):
            del self._memory.logs[task_id]
        self._unread = dict.fromkeys(present, (0.0, _CATCH_ALL)) | self._unread

    def read_logs(self) -> None:
        began = time.monotonic()
        for task_id, (at, suffix) in list(self._unread.items()):
            if time.monotonic() > began + _SLICE or len(self._memory.owed) > _MOST_OWED:
                break
            if at <= began:
                self._read(task_id, suffix)
        self.settle()

    def take(self, wakes: Sequence[queue.Wake]) -> None:
        """When this returns the rows' items are on disk, and the rows may be acknowledged."""
        memory, checkout = self._memory, self._home.is_checkout
        known, tags, last_check = set(memory.rows), [], ""
        for wake in wakes:
            notify.alive()
            tags.append(f"{wake.seq}:{files.short_hash(repr(wake))}")
            # Firstmate's watcher queues its own copy of what `check run` has queued.
            echo = checkout and wake.payload == last_check
            last_check = wake.payload if wake.kind == "check" else last_check
            if tags[-1] not in known and not echo:
                self._carry_out(triage.judge(wake.payload, self._settings, checkout=checkout))
                memory.rows.append(tags[-1])
        memory.rows, self._unsaved = tags, True
        self.settle()

    def take_reason(self, reason: str) -> None:
        """A wake that firstmate's watcher printed and did not queue."""
        self._carry_out(triage.judge(reason, self._settings, checkout=True))
        self.settle()

    def run_timers(self, socket: str) -> None:
        settings, home = self._settings, self._home
        if not (due := timers.expired(settings, home)):
            return
        idle = self._pace.slowly(lambda: timers.still_idle(settings, home, due, socket))
        self.settle(everything=True)  # on a full disk, fail before there is an item to repeat
        for timer in idle:
            self._memory.escalate(timers.item_of(timer))
        self.settle()
        for timer in due:
            if timer in idle and timer.name.startswith(timers.PAUSED):
                timers.start(home, timer.name)
            else:
                files.remove(home.file(timer.name))

    def settle(self, *, everything: bool = False) -> None:
        """A cursor that passed only routine lines can wait: reading those again does no harm."""
        if self._memory.owed or self._unsaved or everything:
            self._unsaved = True
            self._memory.commit()
            self._unsaved = False

    def _carry_out(self, ruling: triage.Ruling) -> None:
        memory = self._memory
        match ruling.action:
            case "escalate":
                memory.escalate(ruling.text)
            case "once":
                memory.escalate_once(ruling.text)
            case "line" if memory.is_first_sight(ruling.subjects[0], ruling.text, BY_ROW):
                memory.escalate(f"{ruling.subjects[0]}: {ruling.text}")
            case "read":
                for task_id in filter(meta.TASK_ID.fullmatch, ruling.subjects):
                    self._read_to_the_end(task_id)
            case "stale" if meta.TASK_ID.fullmatch(task_id := timers.task_of(self._home, ruling.text)):
                self._unread[task_id] = 0, ""
                timers.went_idle(self._settings, self._home, task_id)
            case "stale":
                memory.escalate_once(f"unknown wake: stale: {ruling.text}")

    def _read_to_the_end(self, task_id: str) -> None:
        """Now, because the row is about to be acknowledged, and a return or a teardown may come next."""
        while self._read(task_id, ""):
            notify.alive()
            self._pace.check()
            self.settle()

    def _read(self, task_id: str, suffix: str) -> bool:
        """True if there is more."""
        self._unread.pop(task_id, None)
        path, before = status.path_of(self._home, task_id), self._memory.logs.get(task_id, Log())
        try:
            reading = status.read_new(path, before.cursor)
        except OSError as error:
            if (problem := cause_of(error)) != before.problem:
                said = f"failed: this log cannot be read ({problem})"
                _escalate_line(self._memory, self._home, task_id, said, suffix)
            self._memory.logs[task_id] = before._replace(problem=problem)
            return False
        quiet_for = (time.time_ns() - reading.cursor.modified) / 1e9
        emptied = before.cursor.offset and not (reading.cursor.offset or reading.unfinished)
        if emptied and 0 <= quiet_for < status.SAVE_WAIT:  # an editor is about to write the old lines back
            self._unread[task_id] = time.monotonic() + status.SAVE_WAIT - quiet_for, suffix
            return False
        lines, early = reading.lines, before.early
        if lines and early:
            lines, early = lines[files.short_hash(lines[0]) == early :], ""
        if not reading.unfinished:
            early = ""
        elif files.short_hash(reading.unfinished) != early:
            if 0 <= quiet_for < status.UNFINISHED_WAIT:
                self._unread[task_id] = time.monotonic() + status.UNFINISHED_WAIT - quiet_for, suffix
            else:
                lines, early = [*lines, reading.unfinished], files.short_hash(reading.unfinished)
        for line in lines:
            if status.is_relevant(line, self._settings):
                _escalate_line(self._memory, self._home, task_id, line, suffix)
        self._memory.logs[task_id] = Log(reading.cursor, early)
        if reading.more:
            self._unread[task_id] = 0, suffix
        return reading.more


def begin_stay(settings: Settings, home: Home) -> None:
    """Start each log at its end. Of what came before, only what may still be unhandled is escalated."""
    memory, waiting = Memory(home), " ".join(wake.payload for wake in queue.read(home))
    memory.once = []
    for task_id in meta.ids_in(os.listdir(home.state), STATUS):
        before = memory.logs.get(task_id, Log())
        unheard = home.is_checkout and (f"/{task_id}{STATUS}" in waiting or _is_unseen(home, task_id))
        recent: collections.deque[str] = collections.deque(maxlen=_UNHEARD_LINES if unheard else 1)
        reading = status.NewLines([], before.cursor, more=True)
        try:
            seen = files.read_text(home.file(f".subsuper-seen-status-{timers.key_of(task_id)}")).strip()
            while reading.more:
                reading = status.read_new(status.path_of(home, task_id), reading.cursor)
                for line in reading.lines:
                    relevant = status.is_relevant(line, settings)
                    if (
                        line == seen or files.short_hash(line) == before.early
                    ):  # an earlier daemon got this far
                        recent.clear()
                    elif relevant or not unheard:
                        recent.append(line * relevant)
        except OSError:
            continue  # the daemon reports it
        for line in filter(None, recent):
            _escalate_line(memory, home, task_id, line, _CATCH_ALL)
        memory.logs[task_id] = Log(reading.cursor, before.early if reading.unfinished else "")
    memory.save()


def _is_unseen(home: Home, task_id: str) -> bool:
    """Whether the log has changed since firstmate's watcher last looked."""
    looked = files.mtime(home.file(f".seen-{task_id.replace('.', '_')}_status"))
    return looked is None or looked < (files.mtime(status.path_of(home, task_id)) or 0)


def _escalate_line(memory: Memory, home: Home, task_id: str, line: str, suffix: str) -> None:
    name = task_id + STATUS
    if home.is_checkout or memory.is_first_sight(name, line, BY_LOG):
        memory.escalate(f"{printable(name)}: {line}{suffix}")
