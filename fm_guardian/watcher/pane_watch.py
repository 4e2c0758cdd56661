"""Surveys the workers' panes off the loop, and turns the verdicts of `home.stale` into wakes."""

import contextlib
import time
from typing import NamedTuple

from fm_guardian.agents import states
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource, StateCause
from fm_guardian.home import meta, queue, stale, status
from fm_guardian.home.layout import WAKE_SLACK, Home
from fm_guardian.home.stale import Activity, Condition, StaleReason, TaskState
from fm_guardian.home.task_record import TaskRecord, WorkerPin
from fm_guardian.host import clock, files
from fm_guardian.host.file_changes import FileChanges
from fm_guardian.host.service import NEVER, Job, Service
from fm_guardian.host.text import counted, printable
from fm_guardian.observe.home_agents import HomeObserver
from fm_guardian.settings import Settings
from fm_guardian.watcher import worker_panes
from fm_guardian.watcher.signals import Signals
from fm_guardian.watcher.wake_writer import TaskRecords
from fm_guardian.watcher.worker_panes import WorkerPane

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
    words = states.describe(status, now)
    if status.cause is StateCause.NO_PROGRESS:
        return _WORDING_WITH_STATE[StaleReason.BUSY].format(int(now - status.since), words=words)
    return _WORDING_WITH_STATE[verdict.reason].format(int(verdict.lasted), state=status.state, words=words)


class _ReadTask(NamedTuple):
    task: meta.Task
    signature: files.Signature | None  # of its record, when that was read


class PaneWatch:
    def __init__(
        self,
        service: Service,
        changes: FileChanges,
        settings: Settings,
        home: Home,
        records: TaskRecords,
        signals: Signals,
    ) -> None:
        self._service, self._settings, self._home = service, settings, home
        self._records, self._signals = records, signals
        self._task_ids: list[str] = []
        self._tasks: dict[str, _ReadTask] = {}
        self._screens: dict[str, tuple[str, float]] = {}  # each screen's hash, and since when it has been so
        self._unreadable_since: dict[str, float] = {}
        self._rested: dict[str, tuple[str, float]] = {}  # where a waiting task's log ends, and its idle time
        self._agents = HomeObserver(service, changes, settings, home, self._survey_soon)
        self._survey: Job[dict[str, WorkerPane] | None] | None = None
        self._survey_at = NEVER
        self.source = service.add(self._step)

    def poll(self, task_ids: list[str]) -> None:
        self._task_ids = task_ids
        self._survey_soon(0)

    def close(self) -> None:
        self._agents.close()

    def _survey_soon(self, after: float) -> None:
        self._survey_at = min(self._survey_at, time.monotonic() + after)
        self.source.wake(after)

    def _start_survey(self) -> None:
        known, self._tasks = self._tasks, {}
        for task_id in self._task_ids:
            signature = self._record_signature(task_id)
            if task_id in known and known[task_id].signature == signature:
                self._tasks[task_id] = known[task_id]
            elif task := meta.read_task(self._home, task_id):
                self._tasks[task_id] = _ReadTask(task, signature)
        self._screens = {task_id: seen for task_id, seen in self._screens.items() if task_id in self._tasks}
        self._rested = {task_id: seen for task_id, seen in self._rested.items() if task_id in self._tasks}
        tasks = [each.task for each in self._tasks.values()]
        watched = [task for task in tasks if self._has_pane_to_watch(task)]
        pins = {task.id: pin for task in watched if (pin := self._pin_of(task))}
        find_agents = self._agents.begin(
            watched, {key: pin.agent for key, pin in pins.items() if not pin.ended_at}
        )

        def survey() -> dict[str, WorkerPane] | None:
            if (agents := find_agents()) is None:
                return None
            return {
                task.id: WorkerPane(
                    Activity.UNKNOWN if task.problem else Activity.NOT_JUDGED, problem=task.problem
                )
                for task in tasks
            } | worker_panes.look(watched, agents, pins, self._settings)

        self._survey, self._survey_at = self._service.run_in_thread(survey, self.source), NEVER

    def _pin_of(self, task: meta.Task) -> WorkerPin | None:
        """A pin holds until the task's record names another window, or the machine reboots."""
        pin = self._records.of(task.id).pin
        holds = pin and pin.window == task.endpoint and pin.agent.fingerprint.startswith(clock.boot_id())
        return pin if holds else None

    def _has_pane_to_watch(self, task: meta.Task) -> bool:
        """A secondmate idles between requests, so its pane counts only while it says that it is working."""
        if not task.endpoint or task.get("remote_host"):
            return False
        return not task.is_secondmate or status.verb(self._records.of(task.id).last_status) == "working"

    def _record_signature(self, task_id: str) -> files.Signature | None:
        return files.signature(self._home.file(f"{task_id}.meta"))

    def _step(self) -> float:
        """A survey whose wakes cannot be queued is dropped, since they need fresh evidence."""
        if self._survey and self._survey.done:
            job, self._survey = self._survey, None
            self._agents.finish()
            if (panes := job.result()) is not None:
                now = clock.now()
                for task_id, pane in panes.items():
                    self._signals.busy_at[task_id] = job.started if pane.activity == Activity.BUSY else 0
                    self._judge(self._tasks[task_id].task, pane, now)
                self._report_unreadable(panes, now.awake)
            return self._survey_at - time.monotonic()
        if self._survey is None and time.monotonic() >= self._survey_at:
            self._start_survey()
        if self.source.error and self._tasks:
            raise self.source.error  # it stands until a later survey has been judged
        return NEVER if self._survey else self._survey_at - time.monotonic()

    def _judge(self, task: meta.Task, pane: WorkerPane, now: clock.Instant) -> None:
        if task.is_secondmate and pane.activity in (Activity.MISSING, Activity.SHELL):
            pane = pane._replace(activity=Activity.NOT_JUDGED)  # the guardian looks after its life
        record = self._records.of(task.id)
        is_relaunch = bool(record.pin and pane.pin and record.pin.agent.pid != pane.pin.agent.pid)
        if is_relaunch and record.episode.condition in (Condition.DEAD, Condition.STOPPED):
            record = record._replace(episode=stale.Episode())
        if self._was_answered(task.id, record, pane) or self._works_again(task.id, record, pane):
            record = record._replace(task_state=TaskState.WORKING, reported_this_turn=False)
        view = stale.TaskView(
            record.task_state,
            pane.activity,
            record.progress,
            str(record.turn),
            silence_reported=record.silence_reported_at == record.progress
            or task.id in self._signals.silent_since,
            still_for=self._still_for(task.id, pane.screen_hash, now.awake),
            stop=self._stop_token(task, record.episode, pane.status),
            crashed=bool(pane.status and (pane.status.state is AgentState.CRASHED or pane.status.turn_cut)),
        )
        verdict, rows = stale.judge(record.episode, view, self._settings, now), []
        if verdict.episode.condition in (Condition.DEAD, Condition.STOPPED) and not verdict.episode.wakes:
            self._agents.poll_soon(self._settings.poll / 4)
            self._survey_soon(self._settings.poll / 2)  # the second look
        if verdict.reason and not self._stall_was_told(task, pane):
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
            with contextlib.suppress(OSError):  # without the mark, the person is told as well
                self._home.mark_woken(task.id)

    def _stop_token(self, task: meta.Task, episode: stale.Episode, agent: AgentStatus | None) -> str:
        """Unlike `stop_id`, this is the same after a restart of the watcher.

        A screen can show a stop before its record is found, which has another key. So a record from before
        the wake is of the stop that was told.
        """
        if agent is None:
            return ""
        is_recorded = agent.source in (EvidenceSource.TRANSCRIPT, EvidenceSource.PID_FILE)
        was_told = episode.condition is Condition.STOPPED and episode.wakes
        if is_recorded and was_told and self._home.has_woken_session(task, agent.since + WAKE_SLACK):
            return episode.token
        return files.short_hash(f"{agent.state} {agent.cause} {agent.key}")

    def _stall_was_told(self, task: meta.Task, pane: WorkerPane) -> bool:
        """Whether the wake for a long turn came after the last progress, and so stands for the stall."""
        agent = pane.status
        if agent is None or agent.cause is not StateCause.NO_PROGRESS:
            return False
        return self._home.has_woken_session(task, agent.since)

    def _works_again(self, task_id: str, record: TaskRecord, pane: WorkerPane) -> bool:
        """Whether a finished task is at work in an agent that was started after its last line."""
        if record.task_state != TaskState.FINISHED or pane.activity != Activity.BUSY or pane.pin is None:
            return False
        return pane.pin.agent.started_at > record.cursor.modified / 1e9 and not self._signals.has_changed(
            task_id
        )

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


def _row(subject: str, payload: str) -> queue.Row:
    return queue.Row("stale", queue.own_key(printable(subject)), printable(payload))
