"""Surveys the workers' panes off the loop, and turns the verdicts of `home.stale` into wakes."""

import re
from typing import NamedTuple

from fm_guardian.agents.occupancy import PaneSummary, survey
from fm_guardian.errors import cause_of
from fm_guardian.home import meta, queue, stale
from fm_guardian.home.layout import Home
from fm_guardian.home.stale import Activity, StaleReason
from fm_guardian.host import clock, files
from fm_guardian.host.service import NEVER, Job, Service
from fm_guardian.host.text import counted, printable
from fm_guardian.panes.model import Endpoint, OccupantKind
from fm_guardian.settings import Settings
from fm_guardian.watcher.signals import Signals
from fm_guardian.watcher.task_records import TaskRecords

_WORDING = {
    StaleReason.IDLE: "idle {}s with work unfinished, possible wedge",
    StaleReason.BUSY: "busy {}s without finishing a turn, possible wedge",
    StaleReason.GONE: "gone {}s, its window no longer exists",
    StaleReason.EXITED: "exited {}s ago, only a shell is left",
    StaleReason.PAUSED: "paused {}s, recheck that the wait still holds",
}


class WorkerPane(NamedTuple):
    activity: Activity
    screen_hash: str = ""  # only where no footer tells busy from idle
    problem: str = ""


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
        if tasks := [each.task for each in self._tasks.values()]:
            self._survey = self._service.run_in_thread(lambda: _survey(tasks, self._settings), self.source)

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
        record = self._records.of(task.id)
        view = stale.TaskView(
            record.task_state,
            pane.activity,
            record.progress,
            str(record.turn),
            silence_reported=record.silence_reported_at == record.progress
            or task.id in self._signals.silent_since,
            still_for=self._still_for(task.id, pane.screen_hash, now.awake),
        )
        verdict, rows = stale.judge(record.episode, view, self._settings, now), []
        if verdict.reason:
            moved = self._record_signature(task.id) != self._tasks[task.id].signature
            if moved or self._signals.has_changed(task.id):
                return  # it has reported, moved or been torn down since the survey began
            wording = _WORDING[verdict.reason].format(int(verdict.lasted))
            payload = f"stale: {task.endpoint or task.id} ({task.id}: {wording}; {record.describe_status()})"
            rows = [_row(f"{task.id}.{verdict.reason}", payload)]
        record = record._replace(
            episode=verdict.episode,
            silence_reported_at="" if pane.activity == Activity.BUSY else record.silence_reported_at,
            unreadable_reported=record.unreadable_reported and pane.activity == Activity.UNKNOWN,
        )
        self._records.update(task.id, record, rows)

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


def _row(subject: str, payload: str) -> queue.Row:
    return queue.Row("stale", queue.own_key(printable(subject)), printable(payload))


def _survey(tasks: list[meta.Task], settings: Settings) -> dict[str, WorkerPane]:
    panes = {
        task.id: WorkerPane(Activity.UNKNOWN if task.problem else Activity.NOT_JUDGED, problem=task.problem)
        for task in tasks
    }
    # A secondmate idles between requests, and the guardian looks after its life.
    watched = [
        task for task in tasks if task.endpoint and not (task.is_secondmate or task.get("remote_host"))
    ]
    endpoints = {Endpoint(task.backend, task.endpoint): task.get("harness") for task in watched}
    try:
        seen = survey(endpoints, settings) if endpoints else {}
    except OSError as error:
        return panes | {task.id: WorkerPane(Activity.UNKNOWN, problem=cause_of(error)) for task in watched}
    return panes | {task.id: _worker_pane(seen[Endpoint(task.backend, task.endpoint)]) for task in watched}


def _worker_pane(pane: PaneSummary) -> WorkerPane:
    activity = stale.activity_of(pane)
    if activity == Activity.IDLE and not (pane.occupant.state == OccupantKind.AGENT and pane.busy is False):
        # Only the letters count, so that a clock or a spinner is not taken for work.
        return WorkerPane(activity, files.short_hash(re.sub(r"[\W\d_]+", "", pane.screen)))
    return WorkerPane(activity, problem=pane.occupant.detail or "its screen could not be captured")
