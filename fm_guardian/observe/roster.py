"""All agents together: their homes and names, and how long one that has ended is kept."""

import contextlib
import fnmatch
import functools
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

from fm_guardian.agents import finding, naming, places, runs
from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.coverage import gap_of
from fm_guardian.agents.ending import EndEvidence, as_closed, as_hung_up, judge_end
from fm_guardian.agents.registry import PROGRAMS, program_of
from fm_guardian.agents.scanner import Scanner
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource, StateCause
from fm_guardian.host import clock, deadline, files, proc
from fm_guardian.observe import closing, watched
from fm_guardian.observe.closing import ServerNews
from fm_guardian.observe.homes import HomeView, assign_homes, view_homes
from fm_guardian.observe.watched import Belonging, WatchedAgent
from fm_guardian.settings import Settings
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.database import StoreError, open_store

KEEP_ENDED = 86400
_IN_NO_HOME = "it is in none of your homes; `fm-guardian install --agents` watches it too"


class Departure(Enum):
    """Why an agent that has ended is no longer kept."""

    QUIT = auto()
    RETURNED = auto()
    RELEASED = auto()  # its home no longer names it
    EXPIRED = auto()
    DISMISSED = auto()  # the monitor has restored it, or was asked to forget it


class Sightings(NamedTuple):
    """What was seen since the last `update`."""

    agents: Collection[Observation] = ()
    servers: Mapping[str, ServerNews] = {}  # by the server's fingerprint
    tmux_pids: Collection[int] = ()  # of the servers in which somebody may be typing


class Gap(NamedTuple):
    """An agent that an all-clear does not cover."""

    name: str
    harness: str
    pid: int
    why: str


class Roster(NamedTuple):
    agents: Mapping[str, WatchedAgent] = {}  # by fingerprint
    homes: Mapping[str, HomeView] = {}
    departed: tuple[tuple[WatchedAgent, Departure], ...] = ()  # in the update that made it

    def watched(self, settings: Settings) -> list[WatchedAgent]:
        found = (each for each in self.agents.values() if self.is_watched(each, settings))
        return sorted(found, key=lambda each: each.agent.name)

    def is_watched(self, each: WatchedAgent, settings: Settings) -> bool:
        if is_ignored(settings, each.agent.name, each.agent.cwd) or not is_named(settings, each.agent):
            return False
        view = self.homes.get(each.belonging.home)
        return settings.watch == "all" or (view is not None and view.configured)

    def gaps(self, settings: Settings) -> list[Gap]:
        """One that is ignored is left out, since its user chose that."""
        found = []
        for each in self.agents.values():
            agent, status = each.observation
            why = gap_of(agent, status) if self.is_watched(each, settings) else _IN_NO_HOME
            if (
                why
                and is_named(settings, agent)
                and not (status.ended or is_ignored(settings, agent.name, agent.cwd))
            ):
                found.append(Gap(agent.name, agent.harness, agent.pid, why))
        return sorted([*found, *self._without_terminal(settings)])

    def _without_terminal(self, settings: Settings) -> Iterator[Gap]:
        """Those that no watch has, as under an editor's extension. A home's alarm covers its session."""
        sessions = (view.session.process for view in self.homes.values())
        known = {*(each.agent.pid for each in self.agents.values()), *(each.pid for each in sessions if each)}
        for root in finding.all_roots():
            with contextlib.suppress(OSError):  # it has just ended
                if root.process.pid in known or not places.is_adrift(root.process):
                    continue
                agent = finding.pin(root)
                name = naming.assign([agent], lambda _: "")[agent.fingerprint]
                seen = (
                    "only a turn that fails is seen" if program_of(root.harness).runs else "it is not watched"
                )
                if agent.cwd and not is_ignored(settings, name, agent.cwd):
                    yield Gap(name, root.harness, agent.pid, f"it has no terminal, so {seen}")


def is_named(settings: Settings, agent: Agent) -> bool:
    """Not once its program is taken out of `agents.programs`."""
    return agent.harness in PROGRAMS or agent.harness in settings.programs


def is_ignored(settings: Settings, *name_and_folder: str) -> bool:
    return _matches(name_and_folder, settings.ignore)


@functools.lru_cache(maxsize=1024)
def _matches(words: tuple[str, ...], globs: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatchcase(word, glob) for word in words for glob in globs)


def look(settings: Settings) -> Roster:
    """Every agent now, with the names and the ends that a monitor has stored. It writes nothing."""
    try:
        with open_store(settings, write=False) as db:
            known = watched.recall(db)
    except StoreError:
        known = {}
    seen = scan(settings, [each.observation for each in known.values()])
    return update(Roster(known), seen, settings, time.time())


def scan(settings: Settings, known: Collection[Observation]) -> list[Observation]:
    """One look at the agents in every place."""
    seen = Scanner(settings, known).scan()
    return [*seen, *runs.glance(settings, known, seen)]


def update(
    before: Roster,
    seen: Iterable[Observation],
    settings: Settings,
    now: float,
    *,
    dismissed: Collection[str] = (),
    manager: str = "",
    strangers: Collection[str] = (),
    servers: Mapping[str, ServerNews] = {},
    somebody_types: Callable[[WatchedAgent], bool] = lambda each: False,
) -> Roster:
    """The roster after these observations, and after a fresh look at the homes.

    `strangers` are the fingerprints of agents that take no ended agent's place. `servers` are by
    fingerprint. `somebody_types` is asked once for each agent that has just been quit, or finished a turn.
    """
    agents = dict(before.agents)
    for each in (_with_neighbours(one, before) for one in seen):
        agents[each.agent.fingerprint] = _follow(agents.get(each.agent.fingerprint), each, manager, now)
    for key, kept in agents.items():
        agents[key] = kept = closing.follow(kept, servers, manager, now)
        was = before.agents.get(key)
        if kept.status.state is AgentState.QUIT and not (was and was.status.state is AgentState.QUIT):
            agents[key] = kept._replace(quit_by_person=not _was_hung_up(kept) and somebody_types(kept))
        elif kept.turn_lasted and was and not was.turn_lasted:
            agents[key] = kept._replace(finished_at_desk=somebody_types(kept))
    seated = {key: each for key, each in agents.items() if not each.agent.is_headless}
    homes = view_homes(settings, seated.values(), before.homes)
    found = assign_homes(seated.values(), homes)
    placed = {key: each._replace(belonging=found.get(key, Belonging())) for key, each in agents.items()}
    live = [placed[key] for key, each in seated.items() if not each.status.ended and key not in strangers]
    departed = []
    for key, old in agents.items():
        if old.status.ended:
            home = homes.get(placed[key].belonging.home)
            reason = Departure.DISMISSED if key in dismissed else departure(old, placed[key], live, now, home)
            if reason:
                departed.append((old, reason))
                del placed[key]
    names = naming.assign(
        [each.agent for each in placed.values()], lambda agent: placed[agent.fingerprint].belonging.task
    )
    named = {key: each._replace(agent=each.agent._replace(name=names[key])) for key, each in placed.items()}
    return Roster(named, homes, tuple(departed))


def _was_hung_up(quit_: WatchedAgent) -> bool:
    """A key just before that shows no intent: a connection drops as its person leaves."""
    return quit_.status.source is EvidenceSource.TERMINAL


def departure(
    old: WatchedAgent,
    ended: WatchedAgent,
    live: Iterable[WatchedAgent],
    now: float,
    home: HomeView | None = None,
) -> Departure | None:
    """Why an ended agent is let go, or None if it is kept. `old` has the belonging that it had before."""
    is_quit = ended.status.state is AgentState.QUIT
    leaves_work = (
        is_quit and ended.belonging.role is AgentRole.SESSION and home and home.configured and home.has_work
    )
    if is_quit and not (leaves_work or (ended.status.turn_cut and not ended.quit_by_person)):
        return Departure.QUIT
    if ended.status.state is AgentState.IDLE:  # a run of its series has succeeded
        return Departure.RETURNED
    if not old.agent.is_series and any(is_return_of(old, each) for each in live):
        return Departure.RETURNED
    if old.belonging.role in (AgentRole.SESSION, AgentRole.WORKER) and not ended.belonging.role:
        return Departure.RELEASED
    has_work = leaves_work or ended.belonging.role is AgentRole.WORKER
    lasted = clock.now().since(ended.ended_at) if ended.ended_at else now - ended.status.since
    if not has_work and lasted >= KEEP_ENDED:
        return Departure.EXPIRED
    return None


def is_return_of(ended: WatchedAgent, successor: WatchedAgent) -> bool:
    """Whether a live agent has taken the place of one that ended."""
    old, new = ended.agent, successor.agent
    if old.conversation and old.conversation == new.conversation:
        ran_beside_it = old.fingerprint in new.shared_with or new.fingerprint in old.shared_with
        return not ran_beside_it or successor.turn_began > ended.status.since
    is_same_place = (old.server, old.pane, old.leader) == (new.server, new.pane, new.leader)
    if is_same_place and (old.backend or old.leader) and new.started_at > old.started_at:
        return True
    was, now = ended.belonging, successor.belonging
    if was.role in (AgentRole.SESSION, AgentRole.WORKER):
        return (was.home, was.role, was.task) == (now.home, now.role, now.task)
    started_since = successor.came_after(ended) and new.started_at > old.started_at
    return not old.conversation and started_since and (old.harness, old.cwd) == (new.harness, new.cwd)


def went_down(seen: Observation) -> AgentStatus:
    """Its end, given that the machine or the user manager was going down."""
    return judge_end(seen.agent, EndEvidence(rebooted=True, in_turn=seen.status.turn_cut), seen.status.since)


def _with_neighbours(seen: Observation, before: Roster) -> Observation:
    """At its end, note who else has its conversation: one on another server may be new to its scans."""
    agent = seen.agent
    if not seen.status.ended or agent.ended_unseen:
        return seen
    live = (each.agent for each in before.agents.values() if not each.status.ended)
    same = {
        each.fingerprint for each in live if agent.conversation and each.conversation == agent.conversation
    }
    others = sorted({*agent.shared_with, *same} - {agent.fingerprint})
    return seen._replace(agent=agent._replace(shared_with=tuple(others)))


def _follow(last: WatchedAgent | None, seen: Observation, manager: str, now: float) -> WatchedAgent:
    agent, status = seen
    if last is None:
        last = WatchedAgent(agent._replace(name=""), AgentStatus(AgentState.UNKNOWN), first_seen=now)
    elif last.status.ended and not agent.is_headless:
        return last
    # A scanner's names are unique only among its own agents. A window's new name becomes the agent's.
    agent = agent._replace(name=last.agent.name if agent.window_name in ("", last.agent.window_name) else "")
    if agent.is_headless:  # a series ends anew with each run that fails
        ended_at = clock.now().at_wall(max(status.since, status.progress_at)) if status.ended else None
        last = last._replace(ended_at=ended_at, project=_project_of(agent.cwd))
        if status.ended:
            return last._replace(agent=agent, status=status)
    if status.ended:
        return last._replace(
            agent=agent, status=_end_of(last, seen), ended_at=clock.now().at_wall(status.since)
        )
    began = status.in_turn and not last.status.in_turn
    turn_began = status.since if began else last.turn_began
    project = _project_of(agent.cwd)
    return _with_turn(last, status)._replace(
        agent=agent, status=status, turn_began=turn_began, manager=manager, unattended=False, project=project
    )


def _with_turn(last: WatchedAgent, status: AgentStatus) -> WatchedAgent:
    """A turn that ends at a prompt or in a stall was denied or interrupted, and so is not finished."""
    start, old = last.turn_start, last.status
    if status.in_turn and not start:
        return last._replace(turn_start=clock.now().at_wall(status.since), turn_lasted=0)
    if start and (status.state is AgentState.IDLE or status.failed):
        is_finished = not status.failed and old.state in (AgentState.WORKING, AgentState.UNKNOWN)
        lasted = round(clock.now().at_wall(status.since).since(start)) if is_finished else 0
        return last._replace(turn_start=None, turn_lasted=lasted)
    return last if (status.state, status.since) == (old.state, old.since) else last._replace(turn_lasted=0)


@functools.lru_cache(maxsize=1024)
def _project_of(cwd: str) -> str:
    """The name of the git repository that holds the folder. For a worktree, that of the main one."""

    def climb() -> str:
        folder = cwd
        while folder not in ("", "/") and not os.path.exists(f"{folder}/.git"):
            folder = os.path.dirname(folder)
        if os.path.isfile(f"{folder}/.git"):  # `gitdir: MAIN/.git/worktrees/NAME`
            main, is_worktree, _ = files.read_text(f"{folder}/.git").rpartition("/worktrees/")
            folder = main.removesuffix("/.git").removesuffix(".git") if is_worktree else folder
        return os.path.basename(folder)

    with contextlib.suppress(OSError):
        return deadline.read_in(cwd, climb) if cwd else ""
    return ""


def _end_of(last: WatchedAgent, seen: Observation) -> AgentStatus:
    """The end, corrected by what became of the monitor since it last saw the agent alive."""
    if last.window_closed and seen.status.cause is not StateCause.MEMORY:  # which closes its pane first
        return as_hung_up(seen.status) if seen.agent.terminal else as_closed(seen.status)
    if last.unattended and seen.status.cause is StateCause.REBOOT:  # it may have been quit long before
        return judge_end(seen.agent, EndEvidence(), seen.status.since)
    if last.manager and not last.unattended and proc.has_ended(last.manager):
        return went_down(seen)
    return seen.status
