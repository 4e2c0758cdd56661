"""Following status logs: which lines are new, whatever an editor or a writer that stops half-way does."""

import os
import time
from collections.abc import Container
from typing import NamedTuple

from fm_guardian.errors import cause_of
from fm_guardian.home import status
from fm_guardian.home.folder import HomeFolder
from fm_guardian.host import files

UNFINISHED_WAIT = 2.0  # seconds that a last line may lack its newline before it counts as it is
SAVE_WAIT = 1.0  # seconds that a log may be empty or away before its old lines are forgotten


class LogPosition(NamedTuple):
    """What has been dealt with in one log."""

    cursor: status.Cursor = status.Cursor()
    unfinished_hash: str = ""  # of a last line that was handed out before its newline came
    problem: str = ""  # why the log cannot be read, once that has been handed out


class LogNews(NamedTuple):
    lines: list[str]
    position: LogPosition  # store it only once the lines are safe, then call `LogFollower.confirm`
    more: bool = False  # read again
    failure: str = ""  # a line of our own, which says that the log has become unreadable
    is_new_log: bool = False  # the old one was deleted


class LogFollower:
    def __init__(self, home: HomeFolder) -> None:
        self._home = home
        self._deleted: set[str] = set()
        self._unfinished: dict[str, tuple[str, float]] = {}  # the line, and when it counts anyway
        self._saving: dict[str, float] = {}  # until when an emptied log may get its lines back

    def note_deleted(self, task_id: str) -> None:
        """The next log of this name is news, even if it says the same."""
        self._deleted.add(task_id)

    def is_unfinished(self, task_id: str) -> bool:
        """Whether the log ends in a line that is still being waited for."""
        return task_id in self._unfinished

    def timers(self) -> dict[str, float]:
        """When each log must be read again, even if it does not change."""
        return {task_id: due for task_id, (_, due) in self._unfinished.items()} | self._saving

    def keep_only(self, task_ids: Container[str]) -> None:
        self._deleted = {task_id for task_id in self._deleted if task_id in task_ids}
        for table in (self._unfinished, self._saving):
            for task_id in [task_id for task_id in table if task_id not in task_ids]:
                del table[task_id]

    def read(self, task_id: str, before: LogPosition) -> LogNews | None:
        """The lines past `before`. None while an editor may be in the middle of saving the log."""
        path = status.path_of(self._home, task_id)
        size = _size(path)
        emptied = not size and before.cursor.offset and task_id not in self._deleted
        if emptied and time.monotonic() < self._saving.setdefault(task_id, time.monotonic() + SAVE_WAIT):
            return None
        self._saving.pop(task_id, None)
        is_new_log = size is None or task_id in self._deleted
        if is_new_log:
            before = LogPosition()
        try:
            new = status.read_new(path, before.cursor)
        except OSError as error:
            self._unfinished.pop(task_id, None)
            problem = cause_of(error)
            failure = "" if problem == before.problem else f"failed: this log cannot be read ({problem})"
            return LogNews([], before._replace(problem=problem), False, failure, is_new_log)
        lines, unfinished_hash = self._with_unfinished(task_id, new, before.unfinished_hash)
        return LogNews(lines, LogPosition(new.cursor, unfinished_hash), new.more, "", is_new_log)

    def confirm(self, task_id: str) -> None:
        """The last news of this log is safe. Until this call, the same read gives the same news."""
        self._deleted.discard(task_id)

    def _with_unfinished(self, task_id: str, new: status.NewLines, handed_out: str) -> tuple[list[str], str]:
        """Add a last line that never got its newline, and leave it out when the newline comes after all."""
        lines, tail = new.lines, new.unfinished
        if lines and handed_out:
            if files.short_hash(lines[0]) == handed_out:
                lines = lines[1:]
            handed_out = ""
        if not tail or files.short_hash(tail) == handed_out:
            self._unfinished.pop(task_id, None)
            return lines, handed_out if tail or new.more else ""
        if self._unfinished.get(task_id, ("", 0))[0] != tail:
            age = max(0, time.time() - new.cursor.modified / 1e9)
            self._unfinished[task_id] = (tail, time.monotonic() + UNFINISHED_WAIT - age)
        if time.monotonic() < self._unfinished[task_id][1]:
            return lines, handed_out
        del self._unfinished[task_id]
        return [*lines, tail], files.short_hash(tail)


def _size(path: str) -> int | None:
    """None if there is no such file. Any other failure is left for the read to report."""
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return None
    except OSError:
        return 1
