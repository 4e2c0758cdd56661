"""The person wins: closing an agent's window or server makes a quit of its end, before or after that."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from fm_guardian.agents import places
from fm_guardian.agents.agent import Observation
from fm_guardian.agents.ending import ServerEnd, ServerView, judge_closing
from fm_guardian.agents.states import Remains
from fm_guardian.host import clock, proc
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.panes.backends import backend_of
from fm_guardian.panes.model import PaneError


class ServerNews(NamedTuple):
    """What a scan found of a server itself."""

    view: ServerView
    outliving: frozenset[str] = frozenset()  # the agents that run on without their panes, by fingerprint
    typed_at: float = 0  # the last key in a terminal that is attached, or was until moments ago


def follow(each: WatchedAgent, servers: Mapping[str, ServerNews], manager: str, now: float) -> WatchedAgent:
    """The agent, given what has become of its pane and server. `servers` are by fingerprint."""
    agent, news = each.agent, servers.get(each.agent.server)
    if news is None:
        return each
    view = news.view
    if not each.status.ended:
        is_closed = agent.fingerprint in news.outliving and view.end in (None, ServerEnd.ORDERLY)
        return each._replace(window_closed=True) if is_closed else each
    if not _is_less(view.remains_of(agent), each.observation):
        return each._replace(manager=manager)
    if not agent.fingerprint.startswith(clock.boot_id()) or (each.manager and proc.has_ended(each.manager)):
        view = view._replace(end=ServerEnd.SHUTDOWN)
    return each._replace(status=judge_closing(agent, each.status, view, now))


def is_news(each: WatchedAgent, servers: Mapping[str, ServerNews]) -> bool:
    """Whether `follow` has something to make of them."""
    if (news := servers.get(each.agent.server)) is None:
        return False
    is_outliving = each.agent.fingerprint in news.outliving and not each.window_closed
    return is_outliving or _is_less(news.view.remains_of(each.agent), each.observation)


def is_overtaken(ended: Observation) -> bool:
    """Whether its pane or server has gone since its end was judged. Its restore must wait for a scan."""
    agent = ended.agent
    if not ended.status.remains.can_be_closed:
        return False
    if agent.leader:
        return ended.status.remains is Remains.PANE and not places.is_open(agent.leader)
    backend = backend_of(agent.backend)
    server = next((each for each in backend.servers() if each.process.fingerprint == agent.server), None)
    with contextlib.suppress(PaneError):
        if server:
            view = ServerView(frozenset(pane.id for pane in backend.list_panes(server)))
            return _is_less(view.remains_of(agent), ended)
    return proc.has_ended(agent.server)


def _is_less(remains: Remains | None, ended: Observation) -> bool:
    return remains is not None and remains.is_less_than(ended.status.remains)
