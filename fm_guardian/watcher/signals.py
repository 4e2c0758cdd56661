"""Turning one task's status lines and turn ends into `signal` wakes."""

import time
from typing import NamedTuple

from fm_guardian.home import meta, queue, status
from fm_guardian.home.layout import Home
from fm_guardian.home.log_follower import LogFollower, LogNews, LogPosition
from fm_guardian.home.stale import TaskState, task_state_of
from fm_guardian.home.status import STATUS, TURN_ENDED
from fm_guardian.home.task_record import TaskRecord
from fm_guardian.host import files
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings
from fm_guardian.watcher.wake_writer import TaskRecords


class _TaskFiles(NamedTuple):
    log: files.Signature | None = None
    turn_ended: files.Signature | None = None


class Signals:
    def __init__(self, settings: Settings, home: Home, tasks: TaskRecords) -> None:
        self._settings, self._home, self._tasks = settings, home, tasks
        self.follower = LogFollower(home)
        self._seen: dict[str, _TaskFiles] = {}
        # A report that came just after a turn's end may belong to the next turn, which may then end silently.
        self._excused_until: dict[str, float] = {}
        self.silent_since: dict[str, float] = {}  # when a turn ended that has no report yet
        self.busy_at: dict[str, float] = {}  # when the task's pane was last seen, if it was busy then

    def has_changed(self, task_id: str) -> bool:
        return self._files(task_id) != self._seen.get(task_id, _TaskFiles())

    def timers(self) -> dict[str, float]:
        """When each task must be read again, even if its files do not change.

        The follower's timer wins, so that a report without its newline comes before a silent turn's wake.
        """
        grace = self._settings.signal_grace
        return {task_id: at + grace for task_id, at in self.silent_since.items()} | self.follower.timers()

    def keep_only(self, task_ids: set[str]) -> None:
        for table in (self._seen, self._excused_until, self.silent_since, self.busy_at):
            for task_id in table.keys() - task_ids:
                del table[task_id]
        self.follower.keep_only(task_ids)

    def read(self, task_id: str) -> bool:
        """Judge what is new. True if there is more. After an OSError, no marker has moved."""
        # Taken before the read, so that a write during it is a change, and a turn's lines precede its end.
        current = self._files(task_id)
        news = self.follower.read(task_id, self._tasks.of(task_id).position)
        if news is None:
            return False
        self._tasks.update(task_id, *self._judge_lines(task_id, news))
        self.follower.confirm(task_id)
        if not news.more:
            # A log that was only opened, or whose line is only begun, has said nothing yet.
            log = None if self.follower.is_unfinished(task_id) else current.log
            ended = current.turn_ended.modified if current.turn_ended else 0
            self._judge_turn(task_id, ended, written=log.modified if log and log.size else 0)
            self._seen[task_id] = current
        return news.more

    def requeue_last_line(self, task_id: str) -> None:
        """Queue a last line that needs attention and was never queued. Catches a cursor that is wrong."""
        line, record = status.last_line(self._home, task_id), self._tasks.of(task_id)
        if self.has_changed(task_id) or self.follower.is_unfinished(task_id):
            return  # `read` is about to judge it
        if status.is_relevant(line, self._settings) and files.short_hash(line) != record.last_queued:
            record = self._with_status(record, line)._replace(last_queued=files.short_hash(line))
            self._tasks.update(task_id, record, [_row(task_id + STATUS, line)])

    def skip_to(self, task_id: str, position: LogPosition) -> None:
        """Start a log that was never read at a position up to which someone else has dealt with it."""
        line = status.last_line(self._home, task_id)
        record = self._with_status(TaskRecord(position.cursor), line)._replace(
            last_queued=position.unfinished_hash or files.short_hash(line),
            queued_unfinished=bool(position.unfinished_hash),
        )
        self._tasks.save(task_id, record, sync=True)

    def _files(self, task_id: str) -> _TaskFiles:
        turn_ended = files.signature(self._home.file(task_id + TURN_ENDED))
        return _TaskFiles(files.signature(self._home.file(task_id + STATUS)), turn_ended)

    def _judge_lines(self, task_id: str, news: LogNews) -> tuple[TaskRecord, list[queue.Row]]:
        record, name = self._tasks.of(task_id), task_id + STATUS
        if news.is_new_log:
            record = record._replace(
                last_status="", task_state=TaskState.WORKING, last_queued="", silence_reported_at=""
            )
        rows = [_row(name, news.failure)] if news.failure else []
        for line in news.lines:
            record = self._with_status(record, line)
            if status.is_relevant(line, self._settings):
                rows.append(_row(name, line))
                record = record._replace(last_queued=files.short_hash(line))
        cursor, unfinished_hash, problem = news.position
        queued_unfinished = bool(unfinished_hash) and unfinished_hash == record.last_queued
        return record._replace(cursor=cursor, queued_unfinished=queued_unfinished, problem=problem), rows

    def _with_status(self, record: TaskRecord, line: str) -> TaskRecord:
        state = task_state_of(line, self._settings)
        if state is None:
            return record
        reported = state != TaskState.WORKING
        return record._replace(
            last_status=printable(line, 200), task_state=state, reported_this_turn=reported
        )

    def _judge_turn(self, task_id: str, ended: int, *, written: int) -> None:
        """Wake for a turn that ended with no report. `ended` and `written` are mtimes, or 0."""
        record, now, grace = self._tasks.of(task_id), time.monotonic(), self._settings.signal_grace
        if ended in (0, record.turn):
            self.silent_since.pop(task_id, None)
            return
        rows, since = [], self.silent_since.get(task_id, now)
        if record.reported_this_turn or written > ended:
            if record.reported_this_turn and task_id in self.silent_since:
                self._excused_until[task_id] = now + grace
        elif not self._may_be_silent(task_id, record, now):
            if now < since + grace or self.follower.is_unfinished(task_id):
                self.silent_since[task_id] = since
                return
            if self.busy_at.get(task_id, 0) <= since:  # otherwise a new turn has begun
                said = f"the turn ended with nothing reported ({record.describe_status()})"
                rows = [_row(task_id + TURN_ENDED, said)]
        record = record._replace(turn=ended, reported_this_turn=False)
        record = record._replace(silence_reported_at=record.progress if rows else "")
        self._tasks.update(task_id, record, rows)
        self.silent_since.pop(task_id, None)

    def _may_be_silent(self, task_id: str, record: TaskRecord, now: float) -> bool:
        if record.task_state == TaskState.PAUSED or now < self._excused_until.pop(task_id, 0):
            return True
        task = meta.read_task(self._home, task_id)
        return bool(task and task.is_secondmate)  # it ends a turn whenever it has nothing to do


def _row(name: str, text: str) -> queue.Row:
    return queue.Row(
        "signal", queue.own_key(printable(name)), f"signal: {printable(name)}: {printable(text)}"
    )
