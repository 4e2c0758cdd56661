"""The agents of one home, for its watcher and its away daemon.

They come from the monitor's store. Where no monitor has them, the same `Observer` runs in this process.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from fm_guardian.agents import finding
from fm_guardian.agents.agent import Agent
from fm_guardian.agents.states import UNKNOWN_STATUS, AgentStatus
from fm_guardian.home.layout import Home, canonical
from fm_guardian.home.meta import Task
from fm_guardian.host.executor import Executor
from fm_guardian.host.file_changes import FileChanges
from fm_guardian.host.service import Service
from fm_guardian.observe import roster, watched
from fm_guardian.observe.observer import Observer
from fm_guardian.observe.roster import Roster
from fm_guardian.observe.watched import Belonging, WatchedAgent
from fm_guardian.settings import Settings
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.database import StoreError, open_store
from fm_guardian.store.monitor_lock import MonitorLock, beat_overdue_after

_READY_POLL = 0.25
_VERDICT_WITHIN = 10  # seconds in which the monitor stores how an agent ended
_FIRST_SCANS_WITHIN = 10  # seconds after which a server that has not answered is no longer waited for


class HomeAgents(NamedTuple):
    by_task: dict[str, WatchedAgent]  # a task's live agent, or else the one that ended last
    session: WatchedAgent | None


def from_monitor(settings: Settings) -> list[WatchedAgent]:
    """What a monitor that is at work has stored. Empty if none runs, or it hangs, or its store fails."""
    beat = MonitorLock(settings).holder()
    if beat is None or beat.age > beat_overdue_after(settings):
        return []
    try:
        with open_store(settings, write=False) as db:
            return list(watched.recall(db).values())
    except StoreError:
        return []


def states_now(settings: Settings, home: Home, tasks: Sequence[Task]) -> dict[str, AgentStatus]:
    """The state of each task's agent, for a caller that asks too seldom to keep an observer."""
    found = _of_home(from_monitor(settings), home, tasks).by_task
    if any(task.id not in found for task in tasks):
        found = _of_home(roster.look(_only_for(home, settings)).agents.values(), home, tasks).by_task | found
    return {task_id: each.status for task_id, each in found.items()}


class HomeObserver:
    """Its user calls `begin` on the loop, runs the result in a thread, and then calls `finish` on the loop.

    While it observes by itself, `on_news` asks for that after each poll, and after each change.
    """

    def __init__(
        self,
        service: Service,
        changes: FileChanges,
        settings: Settings,
        home: Home,
        on_news: Callable[[float], None],
    ) -> None:
        self._service, self._changes, self._executor = service, changes, Executor(service)
        self._settings, self._home, self._on_news = settings, home, on_news
        # Exits and records come as events, so only what a screen alone shows waits for the slower poll.
        self._own_settings = _only_for(home, settings)._replace(poll=2 * settings.poll)
        self._tasks: Sequence[Task] = ()  # as the roster knows them
        self._observer: Observer | None = None
        self._roster: Roster | None = None  # our own, while the monitor lacks an agent
        self._has_polled = self._has_taken = False
        self._ready_at = 0.0
        self._gone_since: dict[str, float] = {}  # of agents that are stored as alive, by fingerprint

    def begin(self, tasks: Sequence[Task], pinned: Mapping[str, Agent]) -> Callable[[], HomeAgents | None]:
        """`pinned` has the agent that each task last had alive. The work gives None until it can tell."""
        observer = self._observer
        if observer and self._has_polled and observer.has_scanned:
            self._ready_at = 0
        seen = observer.take() if observer and time.monotonic() >= self._ready_at else None
        self._has_taken = seen is not None

        def work() -> HomeAgents | None:
            if seen and self._roster and (seen.agents or seen.servers or tasks != self._tasks):
                self._tasks = tasks
                self._roster = roster.update(
                    self._roster, seen.agents, self._own_settings, time.time(), servers=seen.servers
                )
            theirs = _of_home(self._without_outdated(from_monitor(self._settings)), self._home, tasks)
            if not any(self._may_be_unwatched(task, theirs, pinned) for task in tasks):
                self._roster = None
                return theirs
            self._roster = self._roster or self._first_roster(tasks, pinned)
            ours = _of_home(self._roster.agents.values(), self._home, tasks)
            return HomeAgents(ours.by_task | theirs.by_task, theirs.session or ours.session) if seen else None

        return work

    def finish(self) -> None:
        if self._roster is None:
            self.close()
        elif self._observer:
            if self._has_taken:
                self._observer.follow(self._roster, self._own_settings)
            else:
                self._on_news(_READY_POLL)
        else:
            self._has_polled, self._ready_at = False, time.monotonic() + _FIRST_SCANS_WITHIN
            self._observer = Observer(
                self._service, self._executor, self._changes, self._own_settings, self._roster, self._polled
            )

    def poll_soon(self, after: float) -> None:
        if self._observer:
            self._observer.poll_soon(after)

    def close(self) -> None:
        observer, self._observer = self._observer, None
        if observer:
            observer.close()

    def _polled(self, after: float) -> None:
        self._has_polled = True
        self._on_news(min(after, self._settings.poll))

    def _without_outdated(self, stored: list[WatchedAgent]) -> list[WatchedAgent]:
        """Leave out an agent whose end the monitor has not stored in time, as with a store that is full."""
        now = time.monotonic()
        live = (
            each.agent for each in stored if each.belonging.home == self._home.path and not each.status.ended
        )
        gone = (agent.fingerprint for agent in live if finding.has_ended(agent))
        self._gone_since = {key: self._gone_since.get(key, now) for key in gone}
        outdated = {key for key, at in self._gone_since.items() if now - at >= _VERDICT_WITHIN}
        return [each for each in stored if each.agent.fingerprint not in outdated]

    def _may_be_unwatched(self, task: Task, theirs: HomeAgents, pinned: Mapping[str, Agent]) -> bool:
        """Whether the task may have an agent of which the monitor says nothing."""
        if task.id in theirs.by_task:
            return False
        watches_home = theirs.by_task or theirs.session
        is_left_out = task.id in pinned and not finding.has_ended(pinned[task.id])
        return is_left_out or bool(self._settings.ignore) or not watches_home

    def _first_roster(self, tasks: Sequence[Task], pinned: Mapping[str, Agent]) -> Roster:
        """The agents that were known before, so that one is followed through a rename, and its end judged."""
        known = {
            agent.fingerprint: WatchedAgent(
                agent, UNKNOWN_STATUS, Belonging(self._home.path, AgentRole.WORKER, task.id, task.endpoint)
            )
            for task in tasks
            if (agent := pinned.get(task.id))
        }
        return Roster(known)


def _of_home(agents: Iterable[WatchedAgent], home: Home, tasks: Sequence[Task]) -> HomeAgents:
    workers, sessions = {}, {}
    for each in sorted(agents, key=lambda each: (not each.status.ended, each.status.since)):
        if each.belonging.role is AgentRole.SESSION:
            sessions[each.belonging.home] = each
        elif each.belonging.role is AgentRole.WORKER and each.belonging.home == home.path:
            workers[each.belonging.task, each.belonging.endpoint] = each
    by_task = {}
    for task in tasks:
        as_session = (
            sessions.get(canonical(task.get("home"))) if task.is_secondmate and task.get("home") else None
        )
        if found := as_session or workers.get((task.id, task.endpoint)):
            by_task[task.id] = found
    return HomeAgents(by_task, sessions.get(home.path))


def _only_for(home: Home, settings: Settings) -> Settings:
    return settings._replace(homes=(home.path,), named_homes=(), main_home="", home="")
