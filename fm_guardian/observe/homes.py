"""Which home each agent belongs to: as its session, as a worker, or as a secondmate."""

import contextlib
import functools
import os
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from fm_guardian import fleet
from fm_guardian.agents import lookup
from fm_guardian.agents.agent import Agent
from fm_guardian.firstmate import is_checkout
from fm_guardian.home import meta
from fm_guardian.home.layout import canonical
from fm_guardian.home.session import Session, SessionState, read_session
from fm_guardian.host import proc
from fm_guardian.host.deadline import read_in
from fm_guardian.observe.watched import START_SLACK, Belonging, WatchedAgent
from fm_guardian.panes.model import Endpoint
from fm_guardian.settings import Settings
from fm_guardian.store.agent_rows import AgentRole


class HomeView(NamedTuple):
    """What a home's files say of its agents."""

    member: fleet.Member
    configured: bool
    session: Session
    tasks: list[meta.Task]
    has_work: bool


def view_homes(
    settings: Settings, agents: Collection[WatchedAgent], before: Mapping[str, HomeView] = {}
) -> dict[str, HomeView]:
    """The configured homes, and each checkout that an agent runs in or belonged to, by path.

    A home that cannot be read now keeps the view that it had `before`.
    """
    configured = [
        each for each in (*settings.homes, *settings.named_homes, settings.main_home, settings.home) if each
    ]
    near = {each.belonging.home for each in agents if each.belonging.home}
    near.update(path for each in agents for path in _checkouts_near(each.agent.pid, each.agent.cwd))
    views: dict[str, HomeView] = {}
    for spelling in (*configured, *sorted(near)):
        if spelling in views:
            continue
        try:
            found = read_in(
                spelling, functools.partial(_view_fleet, spelling, before, configured=spelling in configured)
            )
        except OSError:
            found = [view for view in before.values() if spelling in _own_and_main_path(view.member)]
        for view in found:
            known = views.setdefault(view.member.key, view)
            if view.member.task and not known.member.task:  # a secondmate that was first seen by itself
                views[view.member.key] = known._replace(member=view.member)
    return views


def assign_homes(agents: Collection[WatchedAgent], views: Mapping[str, HomeView]) -> dict[str, Belonging]:
    """Each agent's belonging, by fingerprint. One that has no home is left out.

    A worker stays with its task while the record names the same endpoint, whatever is renamed.
    """
    found: dict[str, Belonging] = {}
    for home, view in views.items():
        mate_id = view.member.task.id if view.member.task else ""
        for each in _session_of(home, view, agents):
            session = Belonging(home, AgentRole.SESSION, mate_id, locked_at=view.session.locked_at)
            found.setdefault(each.agent.fingerprint, session)
    sessions = {belonging.task for belonging in found.values()}
    for home, view in views.items():
        for task in view.tasks:
            if task.endpoint and not (task.is_secondmate and task.id in sessions):
                worker = Belonging(home, AgentRole.WORKER, task.id, task.endpoint)
                free = [each for each in agents if each.agent.fingerprint not in found]
                found.update((each.agent.fingerprint, worker) for each in _workers_of(task, worker, free))
    for each in agents:
        folder = views.get(each.agent.cwd)
        if folder and folder.session.state is SessionState.ENDED:
            found.setdefault(each.agent.fingerprint, Belonging(each.agent.cwd, AgentRole.WITHOUT_LOCK))
    return found


def _session_of(home: str, view: HomeView, agents: Collection[WatchedAgent]) -> Iterator[WatchedAgent]:
    """The agent that holds the lock; or the one that held it last, until the lock is written again."""
    session = view.session
    if session.process:
        if holder := lookup.by_pid((each.observation for each in agents), session.process.pid):
            yield from (each for each in agents if each.agent is holder.agent)
        return
    for each in agents:
        was = each.belonging
        same_lock = session.state is SessionState.ABSENT or was.locked_at == session.locked_at
        held_it = (was.home, was.role) == (home, AgentRole.SESSION) and same_lock
        # It may have taken the lock and ended between two looks.
        named = (
            session.exited_pid == each.agent.pid and each.agent.started_at <= session.locked_at + START_SLACK
        )
        if held_it or named:
            yield each


def _workers_of(task: meta.Task, worker: Belonging, free: list[WatchedAgent]) -> list[WatchedAgent]:
    """The task's agent; and one that has ended, together with its successor."""
    pinned = [each for each in free if each.belonging == worker]
    if any(not each.status.ended for each in pinned):
        return pinned
    endpoint, worktree = Endpoint(task.backend, task.endpoint), task.get("worktree")
    there = [
        each
        for each in free
        if not each.status.ended
        and lookup.is_at(each.agent, endpoint)
        and all(map(each.came_after, pinned))  # a teammate in a split is no successor
    ]

    def rank(agent: Agent) -> tuple[bool, float, int]:  # two servers can have windows of one name
        return not (worktree and agent.cwd.startswith(worktree)), agent.started_at, agent.pid

    return [*pinned, *sorted(there, key=lambda each: rank(each.agent))[:1]]


def _view_fleet(spelling: str, before: Mapping[str, HomeView], *, configured: bool) -> list[HomeView]:
    if not configured and not is_checkout(spelling):
        return []
    views = []
    for member in fleet.discover([spelling]):
        if member.remote_host or member.problem:
            continue
        last = before.get(member.key)
        try:
            names = os.listdir(member.home.state)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            if last:
                views.append(last)
            continue
        tasks = meta.read_tasks(member.home, names)
        session = read_session(member.home, last.session.sighting if last else None)
        has_work = bool(tasks) or meta.has_sources(member.home, names)
        views.append(HomeView(member, configured, session, tasks, has_work))
    return views


def _own_and_main_path(member: fleet.Member) -> tuple[str, str]:
    return member.key, member.main.path if member.main else ""


@functools.lru_cache(maxsize=1024)
def _checkouts_near(pid: int, cwd: str) -> tuple[str, ...]:
    """The checkouts that an agent's FM_HOME or folder points to."""

    def look() -> tuple[str, ...]:
        places, folder = [], cwd
        with contextlib.suppress(OSError):  # it has ended, or forbids the look
            if os.path.isabs(named := proc.environ(pid).get("FM_HOME", "")):
                places.append(canonical(named))
        while folder not in ("", "/"):
            places.append(folder)
            folder = os.path.dirname(folder)
        return tuple(filter(is_checkout, places))

    try:
        return read_in(cwd, look)
    except OSError:
        return ()
