"""What the watcher remembers of each task: `state/.fm-guardian-watcher/<id>.json`."""

import contextlib
import os
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from fm_guardian.home import queue
from fm_guardian.home.layout import Home
from fm_guardian.home.log_follower import LogPosition
from fm_guardian.home.stale import Episode, TaskState
from fm_guardian.home.status import Cursor
from fm_guardian.host import files, records
from fm_guardian.host.records import StoredAs
from fm_guardian.watcher.wake_writer import WakeWriter
from fm_guardian.watcher.worker_survey import WorkerPin

FOLDER = ".fm-guardian-watcher"


class TaskRecord(NamedTuple):
    cursor: Cursor = Cursor()
    # The start of the last line that said where the task stands, and what it said.
    last_status: Annotated[str, StoredAs("standing")] = ""
    task_state: Annotated[TaskState, StoredAs("stance")] = TaskState.WORKING
    # The hash of the last line that was queued, and whether that line still lacked its newline.
    last_queued: Annotated[str, StoredAs("reported")] = ""
    queued_unfinished: Annotated[bool, StoredAs("early")] = False
    problem: str = ""  # why the log cannot be read, once that is reported
    reported_this_turn: Annotated[bool, StoredAs("spoke")] = False
    turn: int = 0  # the mtime, in nanoseconds, of the last turn end that was dealt with
    silence_reported_at: Annotated[str, StoredAs("told")] = ""  # the `progress` of a silent turn's wake
    episode: Episode = Episode()
    unreadable_reported: Annotated[bool, StoredAs("blind")] = False  # of its pane
    pin: WorkerPin | None = None

    @property
    def progress(self) -> str:
        return f"{self.cursor.offset}.{self.cursor.whole}.{self.turn}"

    @property
    def position(self) -> LogPosition:
        return LogPosition(self.cursor, self.last_queued if self.queued_unfinished else "", self.problem)

    def describe_status(self) -> str:
        return f"last status: {self.last_status}" if self.last_status else "no status yet"


def stored_record(home: Home, task_id: str) -> TaskRecord | None:
    """None if there is none, or it is damaged. The log is then judged again, so nothing is lost."""
    try:
        return records.load(TaskRecord, home.file(f"{FOLDER}/{task_id}.json"))
    except OSError:
        return None


class TaskRecords:
    def __init__(self, writer: WakeWriter) -> None:
        self._writer = writer
        self._folder = writer.home.file(FOLDER)
        self._records: dict[str, TaskRecord] = {}

    def of(self, task_id: str) -> TaskRecord:
        if task_id not in self._records:
            self._records[task_id] = stored_record(self._writer.home, task_id) or TaskRecord()
        return self._records[task_id]

    def update(self, task_id: str, record: TaskRecord, rows: Sequence[queue.Row] = ()) -> None:
        """Queue the rows, then store the record."""
        if rows or record != self.of(task_id):
            self._writer.commit(f"task {task_id}", rows, lambda: self.save(task_id, record, sync=bool(rows)))
            self._records[task_id] = record

    def save(self, task_id: str, record: TaskRecord, *, sync: bool) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._folder, 0o700)
        records.save(f"{self._folder}/{task_id}.json", record, sync=sync)

    def keep_only(self, task_ids: set[str]) -> None:
        """Drop the records of other tasks, and what interrupted writes left behind."""
        self._records = {task_id: record for task_id, record in self._records.items() if task_id in task_ids}
        with contextlib.suppress(FileNotFoundError):
            for name in os.listdir(self._folder):
                if name.removesuffix(".json") not in task_ids:
                    files.remove(f"{self._folder}/{name}")
