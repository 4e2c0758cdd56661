"""Looks at the tasks' panes off the main loop, and turns `stale`'s verdicts into wakes."""

import re
from typing import NamedTuple

from fm_guardian.agents.occupancy import PaneSummary, survey
from fm_guardian.errors import cause_of
from fm_guardian.home import meta, queue
from fm_guardian.home.layout import Home
from fm_guardian.host import clock, files
from fm_guardian.host.text import counted, printable
from fm_guardian.panes.model import Endpoint
from fm_guardian.settings import Settings
from fm_guardian.watcher import stale
from fm_guardian.watcher.jobs import Bell, Job
from fm_guardian.watcher.memory import Memory
from fm_guardian.watcher.signals import Signals, Signature, last_status, signature

_SAYINGS = {
    "idle": "idle {}s with work unfinished, possible wedge",
    "busy": "busy {}s without finishing a turn, possible wedge",
    "gone": "gone {}s, its window no longer exists",
    "exited": "exited {}s ago, only a shell is left",
    "paused": "paused {}s, recheck that the wait still holds",
}


class Pane(NamedTuple):
    state: str  # as `stale.TaskView.pane`
    picture: str = ""  # a digest of the screen, where no footer tells busy from idle
    problem: str = ""


class PaneWatch:
    def __init__(self, settings: Settings, home: Home, memory: Memory, signals: Signals, bell: Bell) -> None:
        self._settings, self._home, self._bell = settings, home, bell
        self._memory, self._signals = memory, signals
        self._tasks: dict[str, tuple[Signature, meta.Task]] = {}
        self._pictures: dict[str, tuple[str, float]] = {}  # and since when
        self._blind_since: dict[str, float] = {}
        self.job: Job[dict[str, Pane]] | None = None

    def start(self, task_ids: list[str]) -> None:
        """Begin a survey, unless the last one is still out."""
        if self.job:
            return
        known, self._tasks = self._tasks, {}
        for task_id in task_ids:
            mark = signature(self._home.file(f"{task_id}.meta"))
            if task_id in known and known[task_id][0] == mark:
                self._tasks[task_id] = known[task_id]
            elif task := meta.read_task(self._home, task_id):
                self._tasks[task_id] = (mark, task)
        for table in (self._pictures, self._blind_since):
            for task_id in table.keys() - self._tasks.keys():
                del table[task_id]
        if tasks := [task for _, task in self._tasks.values()]:
            self.job = Job(self._bell, lambda: _survey(tasks, self._settings))

    def step(self) -> bool:
        """Judge a survey; False if none is ready. One that fails is dropped: a wake needs fresh evidence."""
        if not (self.job and self.job.done):
            return not self._tasks
        job, self.job = self.job, None
        now, panes = clock.now(), job.result()
        for task_id, pane in panes.items():
            self._judge(self._tasks[task_id][1], pane, job.started, now)
        self._report_blindness(panes, now.awake)
        return True

    def _judge(self, task: meta.Task, pane: Pane, seen_at: float, now: clock.Instant) -> None:
        record = self._memory.of(task.id)
        self._signals.busy_at[task.id] = seen_at if pane.state == "busy" else 0
        if pane.picture != self._pictures.get(task.id, ("", 0))[0]:
            self._pictures[task.id] = (pane.picture, now.awake)
        still_for = now.awake - self._pictures[task.id][1] if pane.picture else float("inf")
        told = record.told == record.progress or task.id in self._signals.silent
        look = stale.TaskView(record.stance, pane.state, record.progress, str(record.turn), told, still_for)
        episode, reason, lasted = stale.judge(record.episode, look, self._settings, now)
        rows = []
        if reason:
            changed = signature(self._home.file(f"{task.id}.meta")) != self._tasks[task.id][0]
            if changed or self._signals.has_changed(task.id):
                return  # it has reported, moved or been torn down since the survey began
            said = f"{task.id}: {_SAYINGS[reason].format(int(lasted))}; {last_status(record)}"
            payload = printable(f"stale: {task.endpoint or task.id} ({said})")
            rows = [("stale", queue.own_key(printable(f"{task.id}.{reason}")), payload)]
        record = record._replace(
            episode=episode,
            told="" if pane.state == "busy" else record.told,
            blind=record.blind and pane.state == "unknown",
        )
        self._memory.update(task.id, record, rows)

    def _report_blindness(self, panes: dict[str, Pane], now: float) -> None:
        """One wake for all the panes that cannot be read, since one hung server is behind them all."""
        blind = [task_id for task_id, pane in panes.items() if pane.state == "unknown"]
        self._blind_since = {task_id: self._blind_since.get(task_id, now) for task_id in blind}
        due = [
            task_id
            for task_id, since in self._blind_since.items()
            if now - since > self._settings.stale_after and not self._memory.of(task_id).blind
        ]
        if not due:
            return
        said = f"{counted(len(due), 'pane')} cannot be read ({panes[due[0]].problem}): {', '.join(due)}"
        rows = [("stale", queue.own_key("unreadable-panes"), printable(f"stale: {said}"))]
        for task_id in due:
            self._memory.update(task_id, self._memory.of(task_id)._replace(blind=True), rows)
            rows = []


def _survey(tasks: list[meta.Task], settings: Settings) -> dict[str, Pane]:
    panes = {task.id: Pane("unknown" if task.problem else "none", problem=task.problem) for task in tasks}
    # A secondmate idles between requests, and the guardian looks after its life.
    watched = [
        task for task in tasks if task.endpoint and not (task.is_secondmate or task.get("remote_host"))
    ]
    endpoints = {Endpoint(task.backend, task.endpoint): task.get("harness") for task in watched}
    try:
        sights = survey(endpoints, settings) if endpoints else {}
    except OSError as error:
        return panes | {task.id: Pane("unknown", problem=cause_of(error)) for task in watched}
    return panes | {task.id: _pane(sights[Endpoint(task.backend, task.endpoint)]) for task in watched}


def _pane(sight: PaneSummary) -> Pane:
    state = sight.occupant.state
    if state in ("missing", "shell", "unknown"):
        return Pane(state, problem=sight.occupant.detail)
    if sight.busy:
        return Pane("busy")
    if state == "agent" and sight.busy is False:
        return Pane("idle")
    if sight.busy is None and not sight.screen:
        return Pane("unknown", problem=sight.occupant.detail or "its screen could not be captured")
    # Only the letters count, so that a clock or a spinner is not taken for work.
    return Pane("idle", files.short_hash(re.sub(r"[\W\d_]+", "", sight.screen)))
