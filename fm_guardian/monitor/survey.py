"""What lies around each agent in one round: pauses, its home, the disk, and the other agents.

It only reads, each time with a deadline, and starts no process: a server that hangs delays no round.
"""

import functools
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from fm_guardian.agents import places
from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.states import AgentState, StateCause
from fm_guardian.alarms import agent_incidents
from fm_guardian.alarms.agent_incidents import StopKey
from fm_guardian.alarms.incidents import Incident
from fm_guardian.home import away
from fm_guardian.host import clock, deadline, memory, proc, terminals
from fm_guardian.monitor import launches, reopening
from fm_guardian.monitor.continuation import ContinuationCase
from fm_guardian.monitor.launches import LaunchBook
from fm_guardian.monitor.life import NO_STOP, Life, Look, Phase
from fm_guardian.monitor.notify import TYPING_LASTS, Circumstances, is_worth_telling
from fm_guardian.monitor.restore_policy import RestoreCase
from fm_guardian.observe.homes import HomeView
from fm_guardian.observe.roster import Roster
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.panes import tmux_clients
from fm_guardian.panes.foreground import is_prompt
from fm_guardian.settings import Settings
from fm_guardian.store import agent_rows, attempts, pauses, requests, restores
from fm_guardian.store.agent_rows import AgentRole, RestoreReason
from fm_guardian.store.attempts import RelaunchAttempt, RelaunchHold
from fm_guardian.store.database import Database
from fm_guardian.store.requests import Request
from fm_guardian.store.restores import Restore

_LOGIN_WINDOW = 600  # seconds after a restore in which a failed login is laid to the mass restart
_HEAD_START = 20  # seconds for which one restore holds up the next
_AT_A_PANE = (Phase.CHECKING, Phase.TYPING)
_OPENING = (Phase.PREPARING, Phase.OPENING, Phase.HANDING_OVER)
_STARTING = (*_OPENING, Phase.STARTING, Phase.SEATING)


class StoreView(NamedTuple):
    """What others may have written to the store, as of the last round that could read it."""

    paused: Mapping[str, pauses.Pause] = {}
    stored: Collection[str] = ()  # the fingerprints that have a row
    open: Mapping[StopKey, Incident] = {}
    attempts: Mapping[str, list[RelaunchAttempt]] = {}
    requests: Sequence[Request] = ()


def view_of(db: Database) -> StoreView:
    return StoreView(
        pauses.active(db, time.time()),
        agent_rows.fingerprints(db),
        agent_incidents.open_by_key(db),
        attempts.by_home(db),
        requests.waiting(db),
    )


def last_key_in(
    tmux_pids: Collection[int], *agents: Collection[WatchedAgent | Observation]
) -> Callable[[], float]:
    """Gives when somebody last typed in those servers, or in a terminal of those agents. It looks once."""
    outside = {
        (each.agent.terminal, each.agent.leader) for some in agents for each in some if each.agent.terminal
    }

    of_runs = {each.agent.run_terminal for some in agents for each in some} - {""}

    def look() -> float:
        times = [tmux_clients.Terminals(pid).last_typed_at() for pid in tmux_pids]
        times += [terminals.last_key_at(device) for device, leader in outside if places.is_open(leader)]
        return max([*times, *map(terminals.last_key_at, of_runs)], default=0)

    return functools.cache(look)


class Survey(NamedTuple):
    settings: Settings
    roster: Roster
    lives: Mapping[str, Life]  # as they stand, while the round goes from agent to agent
    view: StoreView
    book: LaunchBook
    last_key: Callable[[], float]
    unstored_tries: Collection[Restore] = ()
    store_problem: str = ""

    def look_at(self, each: WatchedAgent) -> Look:
        life = self.lives[each.agent.fingerprint]
        look = Look(each, self.settings, self._is_left_alone(each))
        if each.status.ended and self.roster.is_watched(each, self.settings):
            is_next = life.phase is Phase.PREPARING or self._may_start(each)
            return look._replace(case=self._restore_case(each), is_next=is_next)
        if each.status.request and self.settings.deny_after:
            look = look._replace(desk_until=self.last_key() + TYPING_LASTS)
        if not (each.status.failed or life.continuation.debt or life.continuation.text):
            return look
        live = [(other, life) for other, life in self._others(each) if not other.status.ended]
        case = ContinuationCase(
            self._digest_waits(each), [(other, life.continuation) for other, life in live]
        )
        busy_servers = {other.agent.server for other, life in live if life.phase in _AT_A_PANE}
        return look._replace(case=case, is_next=each.agent.server not in busy_servers)

    def circumstances(self, each: WatchedAgent) -> Circumstances:
        life, role = self.lives[each.agent.fingerprint], each.belonging.role
        view = self.roster.homes.get(each.belonging.home)
        if life.phase in NO_STOP and not (is_worth_telling(each, self.settings) or each.status.unread_since):
            return Circumstances()
        around = Circumstances(self._is_left_alone(each), typed_at=self.last_key())
        if each.status.state is AgentState.ASKING:
            from fm_guardian.alarms import channels  # `agent list` seldom needs it

            around = around._replace(phone_answers=bool(channels.two_way(self.settings)))
        if view and role is AgentRole.WORKER and self.session_can_act(view):
            return around._replace(session_can_act=True, session_was_woken=_was_woken(each, view))
        if view and role is AgentRole.SESSION:
            return around._replace(
                home_is_guarded=view.configured and view.has_work,
                is_main_session=view.member.task is None,
                tasks=tuple(task.id for task in view.tasks),
                relaunch_command=view.member.relaunch_command(self.settings),
            )
        return around

    def session_can_act(self, view: HomeView) -> bool:
        theirs = (each for each in self.roster.agents.values() if each.belonging.home == view.member.key)
        has_failed = any(each.belonging.role is AgentRole.SESSION and each.status.failed for each in theirs)
        return view.session.present and not has_failed

    def _restore_case(self, ended: WatchedAgent) -> RestoreCase:
        agent, view = ended.agent, self.roster.homes.get(ended.belonging.home)
        known = self.book.launches.get(agent.fingerprint)
        obstacle = launches.find_obstacle(agent, known)
        is_proven = obstacle is None or obstacle.reason is not RestoreReason.NO_CONVERSATION
        found = self.book.reopening_of(ended) if is_proven else None
        return RestoreCase(
            ended,
            home=view,
            command=found.shown if found else "",
            by_hand=reopening.by_hand(agent if is_proven else agent._replace(conversation=""), found),
            obstacle=obstacle,
            hold=self._hold(ended),
            neighbour=self._neighbour(view) if view else "",
            starter_runs=bool(known and known.starter and _starter_runs(known.starter)),
            failed_login=self._failed_login(ended),
            memory=memory.of_machine().left,
            typed_at=self.last_key(),
            store_problem=self.store_problem,
        )

    def _others(self, each: WatchedAgent) -> list[tuple[WatchedAgent, Life]]:
        return [(other, self.lives[key]) for key, other in self.roster.agents.items() if other is not each]

    def _is_left_alone(self, each: WatchedAgent) -> bool:
        is_paused = pauses.covering(self.view.paused, each.belonging.home, each.agent.name) is not None
        return is_paused or not self.roster.is_watched(each, self.settings)

    def _digest_waits(self, each: WatchedAgent) -> bool:
        view = self.roster.homes.get(each.belonging.home)
        if not (
            view and each.belonging.role is AgentRole.SESSION and each.status.state is AgentState.LIMITED
        ):
            return False
        return _is_so(view, lambda: away.has_digest_waiting(view.member.home))

    def _may_start(self, ended: WatchedAgent) -> bool:
        """Agents start one at a time. One that is slow holds up only those that may need its new server."""
        now = clock.now()
        return not any(
            now.since(life.tried) < _HEAD_START
            or (life.phase in _OPENING and _may_share_server(other.agent, ended.agent))
            for other, life in self._others(ended)
            if life.phase in _STARTING and life.tried
        )

    def _hold(self, ended: WatchedAgent) -> RelaunchHold | None:
        history = self.view.attempts.get(limiter_key(ended), [])
        if has_lasted(ended, history, self.settings):
            return None
        outcomes = {each.at: each.limiter_outcome for each in self.unstored_tries}
        history = [each._replace(outcome=outcomes.get(each.at.wall, each.outcome)) for each in history]
        return attempts.hold(history, self.settings, clock.now())

    def _failed_login(self, ended: WatchedAgent) -> str:
        """The name of a restored agent of the same account that cannot log in."""
        for other, life in self._others(ended):
            status, origin = other.status, life.origin
            if other.agent.account != ended.agent.account:
                continue
            if origin and status.cause is StateCause.LOGIN and 0 <= status.since - origin.at < _LOGIN_WINDOW:
                return other.agent.name
            if life.phase is Phase.STUCK and life.attempt and life.attempt.at_login:
                return other.agent.name
        return ""

    def _neighbour(self, view: HomeView) -> str:
        for each in self.roster.agents.values():
            is_there = each.agent.cwd == view.member.key and each.belonging.role is not AgentRole.WORKER
            if is_there and not (each.status.ended or each.agent.is_headless):
                return f"{each.agent.name} (pid {each.agent.pid})"
        return "another session" if view.session.present else ""


def _may_share_server(one: Agent, other: Agent) -> bool:
    return one.socket == other.socket or not (one.socket and other.socket)


def limiter_key(each: WatchedAgent) -> str:
    return restores.limiter_key(each.belonging.home, each.belonging.role, each.agent.conversation)


def has_lasted(each: WatchedAgent, history: Sequence[RelaunchAttempt], settings: Settings) -> bool:
    """Whether it ran for so long after the last attempt that the attempts no longer count."""
    now = clock.now()
    until = now.wall_of(each.ended_at or now.at_wall(each.status.since)) if each.status.ended else now.wall
    ran_since = max([each.agent.started_at, *(now.wall_of(attempt.at) for attempt in history[-1:])])
    return until - ran_since >= attempts.stable_after(settings)


def _was_woken(worker: WatchedAgent, view: HomeView) -> bool:
    task = next((each for each in view.tasks if each.id == worker.belonging.task), None)
    return task is not None and _is_so(
        view, lambda: view.member.home.has_woken_session(task, worker.status.since)
    )


def _is_so(view: HomeView, read: Callable[[], bool]) -> bool:
    try:
        return deadline.read_in(view.member.key, read)
    except OSError:  # the pass reports a home that cannot be read
        return False


def _starter_runs(fingerprint: str) -> bool:
    try:
        process = proc.find(fingerprint)
    except OSError:
        return True
    return process is not None and not is_prompt(process)
