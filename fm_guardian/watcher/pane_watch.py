"""Surveys the workers' panes off the loop, and turns the verdicts of `home.stale` into wakes."""

from typing import NamedTuple

from fm_guardian.agents import wording
from fm_guardian.agents.states import AgentStatus
from fm_guardian.home import meta, queue, stale, status
from fm_guardian.home.layout import Home
from fm_guardian.home.stale import Activity, StaleReason, TaskState
from fm_guardian.home.task_record import TaskRecord
from fm_guardian.host import clock, files
from fm_guardian.host.service import NEVER, Job, Service
from fm_guardian.host.text import counted, printable
from fm_guardian.settings import Settings
from fm_guardian.watcher.signals import Signals
from fm_guardian.watcher.wake_writer import TaskRecords
from fm_guardian.watcher.worker_survey import WorkerPane, WorkerSurvey

_WORDING = {
    StaleReason.IDLE: "idle {}s with work unfinished, possible wedge",
    StaleReason.BUSY: "busy {}s without finishing a turn, possible wedge",
    StaleReason.GONE: "gone {}s, its window no longer exists",
    StaleReason.EXITED: "exited {}s ago, only a shell is left",
    StaleReason.PAUSED: "paused {}s, recheck that the wait still holds",
}
# Where the agent's own state is known.
_WORDING_WITH_STATE = _WORDING | {
    StaleReason.IDLE: "idle {}s with work unfinished, its turn has ended",
    StaleReason.BUSY: "busy {}s without finishing a turn, {words}",
    StaleReason.STOPPED: "{state} {}s, {words}",
    StaleReason.GONE: "gone {}s, its window no longer exists, {words}",
    StaleReason.EXITED: "exited {}s ago, {words}",
}


def describe(verdict: stale.StaleVerdict, status: AgentStatus | None, now: float) -> str:
    if status is None:
        return _WORDING[verdict.reason].format(int(verdict.lasted))
    words = wording.describe(status, now)
    return _WORDING_WITH_STATE[verdict.reason].format(int(verdict.lasted), state=status.state, words=words)


class _ReadTask(NamedTuple):
    task: meta.Task
    signature: files.Signature | None  # of its record, when that was read


class PaneWatch:
    def __init__(
        self, service: Service, settings: Settings, home: Home, records: TaskRecords, signals: Signals
    ) -> None:
        self._service, self._settings, self._home = service, settings, home
        self._records, self._signals = records, signals
        self._tasks: dict[str, _ReadTask] = {}
        self._screens: dict[str, tuple[str, float]] = {}  # each screen's hash, and since when it has been so
        self._unreadable_since: dict[str, float] = {}
        self._rested: dict[str, tuple[str, float]] = {}  # where a waiting task's log ends, and its idle time
        self._workers = WorkerSurvey(settings)
        self._survey: Job[dict[str, WorkerPane]] | None = None
        self.source = service.add(self._step)

    def start_survey(self, task_ids: list[str]) -> None:
        """Begin a survey, unless the last one is still running."""
        if self._survey:
            return
        known, self._tasks = self._tasks, {}
        for task_id in task_ids:
            signature = self._record_signature(task_id)
            if task_id in known and known[task_id].signature == signature:
                self._tasks[task_id] = known[task_id]
            elif task := meta.read_task(self._home, task_id):
                self._tasks[task_id] = _ReadTask(task, signature)
        self._screens = {task_id: seen for task_id, seen in self._screens.items() if task_id in self._tasks}
        self._rested = {task_id: seen for task_id, seen in self._rested.items() if task_id in self._tasks}
        tasks = [each.task for each in self._tasks.values()]
        watched = [task for task in tasks if self._has_pane_to_watch(task)]
        pins = {task.id: pin for task in watched if (pin := self._records.of(task.id).pin)}
        others = {
            task.id: WorkerPane(
                Activity.UNKNOWN if task.problem else Activity.NOT_JUDGED, problem=task.problem
            )
            for task in tasks
        }
        if tasks:
            self._survey = self._service.run_in_thread(
                lambda: others | (self._workers.look(watched, pins) if watched else {}), self.source
            )

    def _has_pane_to_watch(self, task: meta.Task) -> bool:
        """A secondmate idles between requests, so its pane counts only while it says that it is working."""
        if not task.endpoint or task.get("remote_host"):
            return False
        return not task.is_secondmate or status.verb(self._records.of(task.id).last_status) == "working"

    def _record_signature(self, task_id: str) -> files.Signature | None:
        return files.signature(self._home.file(f"{task_id}.meta"))

    def _step(self) -> float:
        """Judge a finished survey. If its wakes cannot be queued it is dropped: they need fresh evidence."""
        if not (self._survey and self._survey.done):
            if self.source.error and self._tasks:
                raise self.source.error  # it stands until a later survey has been judged
            return NEVER
        job, self._survey = self._survey, None
        now, panes = clock.now(), job.result()
        for task_id, pane in panes.items():
            self._signals.busy_at[task_id] = job.started if pane.activity == Activity.BUSY else 0
            self._judge(self._tasks[task_id].task, pane, now)
        self._report_unreadable(panes, now.awake)
        return NEVER

    def _judge(self, task: meta.Task, pane: WorkerPane, now: clock.Instant) -> None:
        if task.is_secondmate and pane.activity in (Activity.MISSING, Activity.SHELL):
            pane = pane._replace(activity=Activity.NOT_JUDGED)  # the guardian looks after its life
        record = self._records.of(task.id)
        if self._was_answered(task.id, record, pane):
            record = record._replace(task_state=TaskState.WORKING, reported_this_turn=False)
        view = stale.TaskView(
            record.task_state,
            pane.activity,
            record.progress,
            str(record.turn),
            silence_reported=record.silence_reported_at == record.progress
            or task.id in self._signals.silent_since,
            still_for=self._still_for(task.id, pane.screen_hash, now.awake),
            stop=_stop_token(pane.status),
        )
        verdict, rows = stale.judge(record.episode, view, self._settings, now), []
        if verdict.reason:
            moved = self._record_signature(task.id) != self._tasks[task.id].signature
            if moved or self._signals.has_changed(task.id):
                return  # it has reported, moved or been torn down since the survey began
            said = f"{task.id}: {describe(verdict, pane.status, now.wall)}; {record.describe_status()}"
            rows = [_row(f"{task.id}.{verdict.reason}", f"stale: {task.endpoint or task.id} ({said})")]
        record = record._replace(
            episode=verdict.episode,
            pin=pane.pin,
            silence_reported_at="" if pane.activity == Activity.BUSY else record.silence_reported_at,
            unreadable_reported=record.unreadable_reported and pane.activity == Activity.UNKNOWN,
        )
        self._records.update(task.id, record, rows)
        if rows:
            self._home.mark_woken(task.id)

    def _was_answered(self, task_id: str, record: TaskRecord, pane: WorkerPane) -> bool:
        """Whether a task that asked for something has had another turn since. Its question is then over."""
        if record.task_state != TaskState.WAITING or pane.status is None:
            return False
        asked = str(record.cursor.offset)
        rested_after, rested_since = self._rested.get(task_id, ("", 0))
        if rested_after != asked:
            if pane.activity == Activity.IDLE:
                self._rested[task_id] = (asked, pane.status.since)
            return False
        return pane.activity == Activity.BUSY or (
            pane.activity == Activity.IDLE and pane.status.since > rested_since + 1
        )

    def _still_for(self, task_id: str, screen_hash: str, now: float) -> float:
        if self._screens.get(task_id, ("", 0))[0] != screen_hash:
            self._screens[task_id] = (screen_hash, now)
        return now - self._screens[task_id][1] if screen_hash else float("inf")

    def _report_unreadable(self, panes: dict[str, WorkerPane], now: float) -> None:
        """One wake for all the panes that cannot be read, since one hung server is behind them all."""
        unreadable = [task_id for task_id, pane in panes.items() if pane.activity == Activity.UNKNOWN]
        self._unreadable_since = {task_id: self._unreadable_since.get(task_id, now) for task_id in unreadable}
        due = [
            task_id
            for task_id, since in self._unreadable_since.items()
            if now - since > self._settings.stale_after and not self._records.of(task_id).unreadable_reported
        ]
        if not due:
            return
        said = f"{counted(len(due), 'pane')} cannot be read ({panes[due[0]].problem}): {', '.join(due)}"
        rows = [_row("unreadable-panes", f"stale: {said}")]
        for task_id in due:
            self._records.update(task_id, self._records.of(task_id)._replace(unreadable_reported=True), rows)
            rows = []


def _stop_token(agent: AgentStatus | None) -> str:
    """Unlike `stop_id`, this is the same after a restart of the watcher."""
    return files.short_hash(f"{agent.state} {agent.cause} {agent.key}") if agent else ""


def _row(subject: str, payload: str) -> queue.Row:
    return queue.Row("stale", queue.own_key(printable(subject)), printable(payload))
