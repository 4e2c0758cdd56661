"""What the watcher remembers of each task: `state/.fm-guardian-watcher/<id>.json`."""

import contextlib
import json
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from fm_guardian.home import queue
from fm_guardian.home.status import Cursor
from fm_guardian.host import files
from fm_guardian.watcher.ledger import Ledger
from fm_guardian.watcher.stale import Episode

FOLDER = ".fm-guardian-watcher"


class Record(NamedTuple):
    cursor: Cursor = Cursor()
    standing: str = ""  # the start of the last line that said where the task stands
    stance: str = "working"  # what that line means: see `stale.stance_of`
    reported: str = ""  # a digest of the last line that was queued
    early: bool = False  # that line had no newline yet
    problem: str = ""  # why the log cannot be read, once that is reported
    spoke: bool = False  # the task has accounted for the turn in progress
    turn: int = 0  # mtime, in nanoseconds, of the last turn end that was dealt with
    told: str = ""  # the `progress` at which a silent turn was reported
    episode: Episode = Episode()
    blind: bool = False  # that its pane cannot be read has been reported

    @property
    def progress(self) -> str:
        return f"{self.cursor.offset}.{self.cursor.whole}.{self.turn}"


class Memory:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._folder = ledger.home.file(FOLDER)
        self._records: dict[str, Record] = {}

    def of(self, task_id: str) -> Record:
        if task_id not in self._records:
            self._records[task_id] = self._load(task_id)
        return self._records[task_id]

    def update(self, task_id: str, record: Record, rows: Sequence[queue.Row] = ()) -> None:
        """Queue the rows, then remember."""
        if rows or record != self.of(task_id):
            self._ledger.commit(f"task {task_id}", rows, lambda: self._save(task_id, record, sync=bool(rows)))
            self._records[task_id] = record

    def retire(self, keep: set[str]) -> None:
        """Drop the records of tasks that have no file left, and scraps of interrupted writes."""
        self._records = {task_id: record for task_id, record in self._records.items() if task_id in keep}
        with contextlib.suppress(FileNotFoundError):
            for name in os.listdir(self._folder):
                if name.removesuffix(".json") not in keep:
                    files.remove(f"{self._folder}/{name}")

    def _save(self, task_id: str, record: Record, *, sync: bool) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._folder, 0o700)
        files.write(
            f"{self._folder}/{task_id}.json", json.dumps({"version": 1} | record._asdict()), sync=sync
        )

    def _load(self, task_id: str) -> Record:
        try:
            stored = json.loads(files.read_text(f"{self._folder}/{task_id}.json"))
            values = [stored.get(name, default) for name, default in Record._field_defaults.items()]
            record: Record = _shaped(Record(), values)
        except (OSError, ValueError, TypeError, AttributeError):
            return Record()  # the log is judged again: repeats, and no loss
        return record


def _shaped(default: Any, value: Any) -> Any:
    """The stored value, as the type of its default. Fields that a later release added are dropped."""
    if isinstance(default, tuple):
        return type(default)(*map(_shaped, default, value))
    if type(value) is not type(default):
        raise TypeError(value)
    return value
