"""Finds the agents in terminals that are no pane server's to watch."""

import contextlib
import time
from collections.abc import Callable, Collection

from fm_guardian.agents import finding, places
from fm_guardian.agents.finding import AgentRoot
from fm_guardian.agents.scanner import all_servers
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.panes.backends import BACKENDS
from fm_guardian.panes.model import TIMEOUT, PaneError, PaneServer


class OutsideSearch:
    """It is for one thread at a time. `elsewhere` gives the agents of all servers."""

    def __init__(self, elsewhere: Callable[[], Collection[WatchedAgent]]) -> None:
        self._elsewhere = elsewhere
        self._left_since: dict[str, float] = {}  # when each was first left to a server, by fingerprint

    def find(self, known: Collection[str]) -> list[AgentRoot]:
        """Those that nobody knows yet. One that its server's watch does not take runs in a popup."""
        others, now = self._elsewhere(), time.monotonic()
        besides = {*known, *(each.agent.fingerprint for each in others)}
        alive = {each.agent.pid for each in others if not each.status.ended}
        new = {root.process.fingerprint: root for root in places.roots_in_terminals(besides, alive)}
        self._left_since = {key: at for key, at in self._left_since.items() if key in new}
        for server in all_servers() if new else ():
            for root in finding.roots_under(server.process):
                if (key := root.process.fingerprint) in new:
                    is_overdue = now - self._left_since.setdefault(key, now) > TIMEOUT + 2
                    if not (is_overdue and _is_in_popup(root, server)):
                        del new[key]
        return list(new.values())


def _is_in_popup(root: AgentRoot, server: PaneServer) -> bool:
    with contextlib.suppress(PaneError):
        pids = {pane.pid for pane in BACKENDS[server.backend].list_panes(server)}
        return root.pane_process is not None and root.pane_process.pid not in pids
    return False
