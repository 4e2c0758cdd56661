"""The status lines of a home that still wait for somebody."""

from collections.abc import Iterable
from typing import NamedTuple

from fm_guardian.home import away, queue, status
from fm_guardian.home.layout import Home
from fm_guardian.home.meta import Task
from fm_guardian.host import files
from fm_guardian.host.text import printable

VERBS = ("needs-decision", "blocked", "failed")
_COMPARED = 200  # characters of a line that are sought among the away items, where a long one is cut


class WorkerReport(NamedTuple):
    home: str
    task: str
    line: str
    written_at: float


def waiting(home: Home, tasks: Iterable[Task]) -> list[WorkerReport]:
    """Each task's last line, if it has one of `VERBS` and no session has taken it yet. Raises OSError.

    A session takes a line by acknowledging its wake or, in away mode, with a digest.
    """
    found = []
    for task in tasks:
        line = status.last_line(home, task.id)
        if ":" in line and status.verb(line) in VERBS and not _was_taken(home, task.id, line):
            found.append(
                WorkerReport(home.path, task.id, line, files.mtime(status.path_of(home, task.id)) or 0)
            )
    return found


def _was_taken(home: Home, task_id: str, line: str) -> bool:
    """The files are read in the order in which a line passes through them, so it is never missed."""
    if not home.has_queued_line(task_id, line):
        return False
    if any(home.wake_carries_line(wake.payload, task_id, line) for wake in queue.read(home)):
        return False
    return not away.holds_item(home, printable(f"{task_id}{status.STATUS}: {line}")[:_COMPARED])
