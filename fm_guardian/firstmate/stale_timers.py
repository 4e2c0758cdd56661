"""A checkout's stale and pause timers, in firstmate's files. `home.stale` judges them.

In away mode firstmate's watcher reports an idle pane once, at once, and leaves the waiting to the daemon.
A worker whose agent has crashed or stopped is escalated without that wait.
"""

import contextlib
import os
import re
import time
from typing import NamedTuple

from fm_guardian.agents import occupancy, states
from fm_guardian.agents.states import AgentStatus
from fm_guardian.firstmate import grammar
from fm_guardian.home import away, meta, stale, status
from fm_guardian.home.feed import FeedContext
from fm_guardian.home.layout import Home
from fm_guardian.home.stale import Activity, Condition, StaleReason, TaskState
from fm_guardian.home.triage import Handling, Ruling
from fm_guardian.host import clock, files
from fm_guardian.host.service import NEVER, Job
from fm_guardian.panes.backends import BACKENDS
from fm_guardian.panes.model import Endpoint

PREFIXES = {Condition.IDLE: ".subsuper-stale-", Condition.PAUSED: ".subsuper-paused-"}
_ITEMS = {
    StaleReason.IDLE: "stale persisted {age:.0f}s (possible wedge): {window}",
    StaleReason.PAUSED: (
        "paused {age:.0f}s (awaiting external, recheck whether the wait still holds): {window}"
    ),
}


class StaleTimer(NamedTuple):
    path: str
    task: meta.Task
    condition: Condition
    age: float
    has_expired: bool


class _Seen(NamedTuple):
    timer: StaleTimer
    activity: Activity
    agent: AgentStatus | None


class StaleTimers:
    def __init__(self, home: Home, context: FeedContext) -> None:
        self._home, self._context, self._settings = home, context, context.settings
        self._survey: Job[list[_Seen]] | None = None
        self._just_reported: set[str] = set()  # the tasks whose agents have not been looked at since
        self.source = context.service.add(self._step)

    def start_for_window(self, window: str) -> str:
        """Start the timer of the task in that window, and return its id. Empty if it names no task."""
        if task_id := self._task_in(window):
            self.match_to_status(task_id)
            self._just_reported.add(task_id)
            self.source.wake()
        return task_id

    def declares_wait(self, window: str) -> bool:
        """Whether the task in that window is paused. Its timer then runs."""
        task_id = self._task_in(window)
        if not task_id or not status.is_paused(self._last_event(task_id), self._settings):
            return False
        self.match_to_status(task_id)
        return True

    def _task_in(self, window: str) -> str:
        tasks = meta.read_tasks(self._home)
        named = (task.id for task in tasks if window in (task.get("window"), task.get("terminal")))
        task_id = next(named, window.rpartition(":")[2].removeprefix("fm-"))
        return task_id if meta.TASK_ID.fullmatch(task_id) else ""

    def _last_event(self, task_id: str) -> str:
        return status.last_line(self._home, task_id, lambda line: grammar.is_event(line, self._settings))

    def _step(self) -> float:
        if self._survey is None:
            if not (due := self._collect_due()):
                return self._settings.tick
            self._survey = self._context.service.run_in_thread(lambda: self._look_at(due), self.source)
        if not self._survey.done:
            return NEVER
        job, self._survey = self._survey, None
        self._context.sink.commit(everything=True)  # on a full disk, fail before there is an item to repeat
        for timer, activity, agent in job.result():
            if not os.path.exists(timer.path):
                continue
            if agent and self._is_untold_stop(timer, agent):
                words = states.describe(agent, time.time())
                self._escalate(timer, f"stale: {timer.task.endpoint} ({timer.task.id}: {words})")
                files.remove(timer.path)
            elif timer.has_expired:
                self._conclude(timer, activity)
        return 0 if self._just_reported else self._settings.tick

    def _is_untold_stop(self, timer: StaleTimer, agent: AgentStatus) -> bool:
        has_stopped = agent.ended or stale.activity_in(agent) == Activity.STOPPED
        is_idle = timer.condition == Condition.IDLE
        return is_idle and has_stopped and not self._home.has_woken_session(timer.task, agent.since)

    def _escalate(self, timer: StaleTimer, item: str) -> None:
        self._context.sink.accept(Ruling(Handling.ESCALATE, item))
        self._context.sink.commit()
        with contextlib.suppress(OSError):  # the item must not be repeated for the sake of its mark
            self._home.mark_woken(timer.task.id)

    def _conclude(self, timer: StaleTimer, activity: Activity) -> None:
        now = clock.now()
        state, lasted = TaskState.WORKING, timer.age
        if timer.condition == Condition.PAUSED:  # a wait that names its end is due then, however short it was
            state, lasted = TaskState.PAUSED, max(timer.age, self._settings.pause_recheck + 1)
        episode = stale.Episode(timer.condition, since=now.awake - lasted, boot=now.boot)
        verdict = stale.judge(episode, stale.TaskView(state, activity), self._settings, now)
        if verdict.episode == episode:  # could not tell, so the timer stands
            return
        if verdict.reason:
            self._escalate(timer, _ITEMS[verdict.reason].format(age=timer.age, window=timer.task.endpoint))
        if verdict.reason == StaleReason.PAUSED:
            _restart(timer.path)
        else:
            files.remove(timer.path)

    def match_to_status(self, task_id: str) -> None:
        """Keep only the timer that the task's last status line calls for, and start it if need be."""
        line, wanted = self._last_event(task_id), Condition.IDLE
        if status.verb(line) == "captain-held" and os.path.exists(self._home.file(away.CONTRACT)):
            wanted = Condition.FINE  # it waits for the captain, who is on record as away
        elif status.is_paused(line, self._settings):
            wanted = Condition.PAUSED
        elif grammar.needs_attention(line, self._settings):
            wanted = Condition.FINE  # the line itself was escalated
        for condition, prefix in PREFIXES.items():
            path = self._home.file(prefix + meta.marker_key(task_id))
            if condition != wanted:
                files.remove(path)
            elif not os.path.exists(path):
                _restart(path)

    def _collect_due(self) -> list[StaleTimer]:
        """The timers that are new or have run out. It removes those that a task no longer needs."""
        new, self._just_reported = self._just_reported, set()
        names = os.listdir(self._home.state)
        running = [
            (name, key) for key, prefix in PREFIXES.items() for name in names if name.startswith(prefix)
        ]
        records = meta.read_tasks(self._home, names) if running else []
        tasks = {meta.marker_key(task.id): task for task in records}
        due = []
        for name, condition in running:
            path, task = self._home.file(name), tasks.get(name.removeprefix(PREFIXES[condition]))
            if task is None:
                files.remove(path)
                continue
            self.match_to_status(task.id)
            if not os.path.exists(path):
                continue
            began = files.read_text(path).strip()
            age = time.time() - int(began) if re.fullmatch(r"[0-9]{1,11}", began) else -1
            limit = (
                self._settings.stale_after if condition == Condition.IDLE else self._settings.pause_recheck
            )
            if age < 0:  # damaged, or the clock has stepped back
                _restart(path)
                continue
            has_expired = age >= limit or self._wait_has_run_out(task.id, time.time() - age)
            if has_expired or task.id in new:
                due.append(StaleTimer(path, task, condition, age, has_expired))
        return due

    def _wait_has_run_out(self, task_id: str, timer_began: float) -> bool:
        """Whether the time that a pause names has come since its timer began."""
        line = self._last_event(task_id)
        until = grammar.paused_until(line) if status.is_paused(line, self._settings) else None
        return until is not None and round(timer_began) < until <= time.time()

    def _look_at(self, timers: list[StaleTimer]) -> list[_Seen]:
        tasks, socket = [timer.task for timer in timers], self._context.tmux_socket()
        agents = self._context.agent_states(tasks)
        places = {
            task.id: Endpoint(task.backend, task.target, socket if task.backend == "tmux" else "")
            for task in tasks
        }
        panes = occupancy.survey({places[task.id]: task.get("harness") for task in tasks}, self._settings)
        return [
            _Seen(timer, self._activity(timer.task, panes[places[timer.task.id]]), agents.get(timer.task.id))
            for timer in timers
        ]

    def _activity(self, task: meta.Task, pane: occupancy.PaneSummary) -> Activity:
        # We cannot look into another backend, but firstmate's watcher did, and found it idle.
        seen = stale.activity_of(pane) if task.backend in BACKENDS else Activity.IDLE
        if seen in (Activity.MISSING, Activity.UNKNOWN):
            return seen
        record = files.read_text(self._home.file(f"{task.id}.busy-state")).split()
        if record:  # the agent's hook knows better than its screen
            generation = files.read_text(self._home.file(f"{task.id}.busy-gen")).strip()
            busy = record[0] == "v1" and f"gen={generation}" in record and "state=busy" in record
        else:
            busy = seen == Activity.BUSY
        return Activity.BUSY if busy else Activity.IDLE  # a bare shell has left its work unfinished too


def _restart(path: str) -> None:
    files.write(path, f"{int(time.time())}\n")
