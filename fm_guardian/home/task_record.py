"""What a plain home's watcher remembers of each task: `state/.fm-guardian-watcher/<id>.json`."""

from typing import Annotated, NamedTuple

from fm_guardian.agents.agent import Agent
from fm_guardian.home.folder import HomeFolder
from fm_guardian.home.log_follower import LogPosition
from fm_guardian.home.stale import Episode, TaskState
from fm_guardian.home.status import Cursor
from fm_guardian.host import records
from fm_guardian.host.records import StoredAs

FOLDER = ".fm-guardian-watcher"


class WorkerPin(NamedTuple):
    """The agent that was last found for a task."""

    window: str  # as the task's record named it. When that changes, the pin no longer holds.
    agent: Agent
    ended_at: float = 0  # the wall time at which it was seen to have ended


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


def stored_record(home: HomeFolder, task_id: str) -> TaskRecord | None:
    """None if there is none, or it is damaged. The log is then judged again, so nothing is lost."""
    try:
        return records.load(TaskRecord, home.file(f"{FOLDER}/{task_id}.json"))
    except OSError:
        return None
