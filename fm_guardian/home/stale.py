"""When a worker's pane is worth a wake. Pure.

A worker gets one wake for each episode: a stretch of one condition with no sign of progress. An episode
follows the task's state and never the bytes on its screen, so a ticking clock in a footer starts no new one.
"""

from enum import StrEnum
from typing import NamedTuple

from fm_guardian.agents.occupancy import PaneSummary
from fm_guardian.agents.states import AgentState, AgentStatus
from fm_guardian.home import status
from fm_guardian.host.clock import Instant
from fm_guardian.panes.model import OccupantKind
from fm_guardian.settings import Settings


class TaskState(StrEnum):
    """Where a task stands, by its last status line."""

    WORKING = "working"
    WAITING = "waiting"  # for the supervisor, who has been told
    PAUSED = "paused"  # for something outside
    FINISHED = "finished"


class Activity(StrEnum):
    """What a task's pane shows."""

    MISSING = "missing"
    SHELL = "shell"
    BUSY = "busy"
    IDLE = "idle"
    STOPPED = "stopped"  # at a dialog, a limit or an error, or stalled
    UNKNOWN = "unknown"
    NOT_JUDGED = "none"


class Condition(StrEnum):
    FINE = ""
    IDLE = "idle"
    BUSY = "busy"
    STOPPED = "stopped"
    DEAD = "dead"
    PAUSED = "paused"


class StaleReason(StrEnum):
    NONE = ""
    IDLE = "idle"
    BUSY = "busy"
    STOPPED = "stopped"
    GONE = "gone"
    EXITED = "exited"
    PAUSED = "paused"


class Episode(NamedTuple):
    condition: Condition = Condition.FINE
    token: str = ""  # the evidence of progress; when it changes, a new episode begins
    since: float = 0.0  # awake time
    boot: str = ""
    wakes: int = 0


class TaskView(NamedTuple):
    """One task, just now."""

    state: TaskState
    activity: Activity
    progress: str = ""  # changes with each status line and each turn end; it ends in `turn`
    turn: str = ""  # changes with each turn end
    silence_reported: bool = False  # a turn that ended in silence has already been a wake
    still_for: float = float("inf")  # how long its screen has stood still, where that is all we have
    stop: str = ""  # with STOPPED: what tells this stop from the next
    crashed: bool = False  # its agent ended, and was not quit in order


class StaleVerdict(NamedTuple):
    episode: Episode
    reason: StaleReason = StaleReason.NONE  # why to wake now
    lasted: float = 0


def task_state_of(line: str, settings: Settings) -> TaskState | None:
    """What a status line says of its task. None for a mere note."""
    word = status.verb(line)
    if status.is_paused(line, settings):
        return TaskState.PAUSED
    if word in ("done", "failed"):
        return TaskState.FINISHED
    if word in ("working", "resolved"):
        return TaskState.WORKING
    return TaskState.WAITING if word in status.REPORTS or status.is_relevant(line, settings) else None


def activity_of(pane: PaneSummary) -> Activity:
    if pane.occupant.state in (OccupantKind.MISSING, OccupantKind.SHELL, OccupantKind.UNKNOWN):
        return Activity(pane.occupant.state)
    if pane.busy:
        return Activity.BUSY
    return Activity.UNKNOWN if pane.busy is None and not pane.screen else Activity.IDLE


def activity_in(status: AgentStatus) -> Activity | None:
    """What a live agent's state means for its task. None if the state is not known."""
    if status.state == AgentState.WORKING:
        return Activity.BUSY
    if status.state == AgentState.UNKNOWN:  # its session should look at a worker that has fallen silent
        return Activity.IDLE if status.is_silent else None
    return Activity.IDLE if status.state == AgentState.IDLE else Activity.STOPPED


def judge(before: Episode, view: TaskView, settings: Settings, now: Instant) -> StaleVerdict:
    # A failed probe neither starts an episode nor ends one. A declared wait needs no probe.
    needs_probe = view.state != TaskState.PAUSED or before.condition == Condition.DEAD
    if view.activity == Activity.UNKNOWN and needs_probe:
        return StaleVerdict(before)
    condition, token = _condition(view)
    if condition == Condition.FINE:
        return StaleVerdict(Episode())
    if (condition, token) != (before.condition, before.token):
        return StaleVerdict(Episode(condition, token, now.awake, now.boot))
    if before.boot != now.boot:  # awake time starts again, and a wake that was given is not repeated
        wakes = 0 if condition == Condition.PAUSED else before.wakes
        return StaleVerdict(Episode(condition, token, now.awake, now.boot, wakes))
    lasted = now.awake - before.since
    if condition == Condition.PAUSED:
        reason, wakes = StaleReason.PAUSED, int(lasted / settings.pause_recheck)
    else:
        reason = _overdue(condition, view, lasted, settings)
        wakes = 1 if reason else 0
    if wakes > before.wakes:
        return StaleVerdict(before._replace(wakes=wakes), reason, lasted)
    return StaleVerdict(before)


def _condition(view: TaskView) -> tuple[Condition, str]:
    """The task's condition, and the token of progress that would end an episode of it."""
    if view.activity in (Activity.MISSING, Activity.SHELL):
        is_expected = view.state == TaskState.FINISHED and not view.crashed
        return Condition.FINE if is_expected else Condition.DEAD, ""
    if view.activity == Activity.STOPPED:  # whatever its last status line said, this is later
        return Condition.STOPPED, view.stop
    if view.state == TaskState.PAUSED:
        return Condition.PAUSED, view.progress.removesuffix(view.turn)  # it may poll its wait, turn by turn
    if view.activity == Activity.BUSY:
        return Condition.BUSY, view.turn
    if view.activity == Activity.IDLE and view.state == TaskState.WORKING:
        return Condition.IDLE, view.progress
    return Condition.FINE, ""


def _overdue(condition: Condition, view: TaskView, lasted: float, settings: Settings) -> StaleReason:
    # A second look, so that an agent that is only starting, or a prompt that is answered at once, is no wake.
    seen_twice = lasted >= min(settings.poll / 2, settings.stale_after)
    if condition == Condition.DEAD:
        if seen_twice:
            return StaleReason.GONE if view.activity == Activity.MISSING else StaleReason.EXITED
    elif condition == Condition.STOPPED:
        if seen_twice:
            return StaleReason.STOPPED
    elif condition == Condition.BUSY:
        if lasted >= settings.busy_max:
            return StaleReason.BUSY
    elif not view.silence_reported:
        if min(lasted, view.still_for) >= settings.stale_after:
            return StaleReason.IDLE
        if lasted >= max(settings.busy_max, settings.stale_after):  # a screen that keeps changing is busy
            return StaleReason.BUSY
    return StaleReason.NONE
