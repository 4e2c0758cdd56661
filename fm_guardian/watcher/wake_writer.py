"""The rule for every source of wakes: queue the row, sync, and only then move the marker that stops a repeat.

A crash between the two repeats a wake, and never loses one.
"""

import contextlib
import os
from collections.abc import Callable, Sequence

from fm_guardian.home import queue
from fm_guardian.home.layout import Home
from fm_guardian.home.task_record import FOLDER, TaskRecord, stored_record
from fm_guardian.host import files, records


class WakeWriter:
    def __init__(self, home: Home, lock_wait: float) -> None:
        self.home = home
        self.lock_wait = lock_wait  # for any lock
        self.queued: list[queue.Wake] = []  # since the owner last emptied this list
        self._unwritten: dict[str, Callable[[], None]] = {}

    def commit(self, subject: str, rows: Sequence[queue.Row], write_marker: Callable[[], None]) -> None:
        """After an OSError no marker has moved. A marker that fails after its rows is kept for later."""
        if rows:
            self.queued += queue.append(self.home, rows, self.lock_wait)
        self._unwritten[subject] = write_marker
        with contextlib.suppress(OSError):
            self.flush(subject)

    def flush(self, subject: str) -> None:
        """Write the subject's marker if that failed before. Judging by the old one would repeat its rows."""
        if subject in self._unwritten:
            self._unwritten[subject]()
            del self._unwritten[subject]

    def flush_all(self) -> None:
        for subject in list(self._unwritten):
            self.flush(subject)


class TaskRecords:
    """The records of the tasks, which are the markers of their wakes."""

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
