"""Which home each agent belongs to: as its session, as a worker, or as a secondmate."""

import contextlib
import functools
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from fm_guardian import fleet
from fm_guardian.agents import lookup
from fm_guardian.agents.states import Remains
from fm_guardian.firstmate import is_checkout
from fm_guardian.home import meta
from fm_guardian.home.layout import canonical
from fm_guardian.home.session import Session, SessionState, read_session
from fm_guardian.host import proc
from fm_guardian.host.deadline import read_in
from fm_guardian.observe.watched import START_SLACK, Belonging, WatchedAgent
from fm_guardian.panes.backends import BACKENDS
from fm_guardian.settings import Settings
from fm_guardian.store.agent_rows import AgentRole

_ALL_SEEN_WITHIN = 5  # seconds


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
    live = {each.agent.fingerprint: each for each in agents if not each.status.ended}
    for home, view in views.items():
        mate_id = view.member.task.id if view.member.task else ""
        for each in _session_of(home, view, agents, live):
            session = Belonging(home, AgentRole.SESSION, mate_id, locked_at=view.session.locked_at)
            found.setdefault(each.agent.fingerprint, session)
    sessions = {belonging.task for belonging in found.values()}
    sockets = {
        found[each.agent.fingerprint].home: each.agent.socket
        for each in agents
        if each.agent.fingerprint in found
    }
    by_belonging, by_name = defaultdict(list), defaultdict(list)
    for each in agents:
        by_belonging[each.belonging].append(each)
        for name in lookup.names_of(each.agent):
            by_name[each.agent.backend, name].append(each)
    for home, view in views.items():
        for task in view.tasks:
            if task.endpoint and not (task.is_secondmate and task.id in sessions):
                worker = Belonging(home, AgentRole.WORKER, task.id, task.endpoint)
                pinned = [each for each in by_belonging[worker] if each.agent.fingerprint not in found]
                named = [
                    each for each in by_name[task.backend, task.target] if each.agent.fingerprint not in found
                ]
                for each in _workers_of(task, pinned, named, sockets.get(home, "")):
                    found[each.agent.fingerprint] = worker
    for each in agents:
        folder = views.get(each.agent.cwd)
        if folder and folder.session.state is SessionState.ENDED:
            found.setdefault(each.agent.fingerprint, Belonging(each.agent.cwd, AgentRole.WITHOUT_LOCK))
    return found


def _session_of(
    home: str, view: HomeView, agents: Collection[WatchedAgent], live: Mapping[str, WatchedAgent]
) -> Iterator[WatchedAgent]:
    """The agent that holds the lock; or the one that held it last, until the lock is written again."""
    session = view.session
    if session.process:
        if holder := lookup.ancestor_in(live, session.process.pid):
            yield holder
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


def choose_server(task: meta.Task, sockets: Collection[str], *preferred: str) -> str:
    """Of the servers that have a pane of the task's name, the one that its record means. Empty if unsure."""
    default = BACKENDS[task.backend].named_endpoint(task.endpoint, os.environ).socket
    real = {os.path.realpath(socket): socket for socket in sockets}
    for socket in filter(None, (*preferred, default)):
        if os.path.realpath(socket) in real:
            return real[os.path.realpath(socket)]
    return next(iter(sockets)) if len(sockets) == 1 and not task.names_pane_by_id else ""


def _workers_of(
    task: meta.Task, pinned: list[WatchedAgent], named: list[WatchedAgent], session_socket: str
) -> list[WatchedAgent]:
    """The task's agent; and one that has ended, together with its successor.

    `pinned` were its agents before. `named` are in a pane of its name, on any server.
    """
    # Each server is looked at in its own time, so a first match stands only once its rivals have been seen.
    is_new = len(pinned) == 1 and 0 <= time.time() - pinned[0].first_seen < _ALL_SEEN_WITHIN
    if is_new and len(named) > 1 and pinned[0] in named and not pinned[0].status.ended:
        pinned = []
    if any(not each.status.ended for each in pinned):
        return pinned
    live = [
        each for each in named if not each.status.ended and all(_can_succeed(each, old) for old in pinned)
    ]
    worktree = task.get("worktree")
    there = [each for each in live if worktree and each.agent.cwd.startswith(worktree)]
    if live and not there:
        earlier = (each.agent.socket for each in pinned)
        socket = choose_server(task, {each.agent.socket for each in live}, *earlier, session_socket)
        there = [each for each in live if each.agent.socket == socket]
    return [*pinned, *sorted(there, key=lambda each: (each.agent.started_at, each.agent.pid))[:1]]


def _can_succeed(new: WatchedAgent, ended: WatchedAgent) -> bool:
    """A teammate in a split is no successor, even one that was first seen together with that end."""
    is_beside = ended.status.remains is Remains.PANE and new.agent.pane != ended.agent.pane
    return new.came_after(ended) and not (is_beside and new.agent.started_at < ended.status.since)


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
