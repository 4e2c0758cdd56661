"""Finds the pane servers, keeps a `ServerWatch` on each, and collects what those see."""

import functools
import time
from collections.abc import Callable, Collection

from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.scanner import NO_SERVER, all_servers
from fm_guardian.host import memory
from fm_guardian.host.executor import Executor
from fm_guardian.host.file_changes import FileChanges
from fm_guardian.host.service import Service
from fm_guardian.observe import closing, signs
from fm_guardian.observe.closing import ServerNews
from fm_guardian.observe.outside import OutsideSearch
from fm_guardian.observe.roster import Roster, Sightings
from fm_guardian.observe.run_watch import RunWatch
from fm_guardian.observe.server_watch import ServerWatch
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.panes import herdr_servers
from fm_guardian.panes.model import PaneServer
from fm_guardian.settings import Settings

_NEWCOMERS_EVERY = 1.5  # seconds; a new agent is to be noticed within two, and each wake has its cost
_MEMORY_KILLS_EVERY = 5.0
_POLL_SETTLE = 0.5  # seconds in which the scans of a poll come in


class Observer:
    """It runs on a service's loop. Its user calls `take`, updates the roster, and gives that to `follow`.

    `on_news` asks for that to be done within so many seconds. It is also called after each poll.
    With `only_servers` it looks into those that this gives, and nowhere else. `with_runs` adds headless runs
    and jobs.
    """

    def __init__(
        self,
        service: Service,
        executor: Executor,
        changes: FileChanges,
        settings: Settings,
        roster: Roster,
        on_news: Callable[[float], None],
        only_servers: Callable[[], list[PaneServer]] | None = None,
        *,
        with_runs: bool = False,
    ) -> None:
        self._new_watch = functools.partial(
            ServerWatch, service, executor, changes, report=self._observed, elsewhere=self._known_agents
        )
        self._executor, self._on_news, self._find_servers = executor, on_news, only_servers or all_servers
        self._outside = None if only_servers else OutsideSearch(lambda: self._roster.agents.values())
        self._settings, self._roster = settings, roster
        self._watches: dict[str, ServerWatch] = {}  # by the server's fingerprint
        self._seen: dict[str, Observation] = {}
        self._news: dict[str, ServerNews] = {}
        self._taken: Collection[str] = ()  # the servers whose news the roster does not have yet
        self._terminals = signs.TerminalWatch(service, self._terminal_closed)
        self._memory_kills, self._counted_at = memory.kills_on_machine(), time.monotonic()
        self._newcomers = signs.Newcomers()
        self._runs = RunWatch(service, executor, settings, roster, self._runs_changed) if with_runs else None
        self._poll_at, self._is_routine = time.monotonic(), False
        self.poll_soon()

    @property
    def has_scanned(self) -> bool:
        """Whether every server that it has found has been looked at once."""
        return all(watch.has_scanned for watch in self._watches.values())

    def take(self) -> Sightings:
        servers = (watch.server for watch in self._watches.values() if watch.server and not watch.finished)
        pids = [server.process.pid for server in servers if server.backend == "tmux"]
        taken = Sightings(list(self._seen.values()), self._news, pids)
        self._seen, self._news, self._taken = {}, {}, self._news.keys()
        return taken

    def follow(self, roster: Roster, settings: Settings) -> None:
        if settings.poll < self._settings.poll:
            self.poll_soon(settings.poll)
        self._roster, self._settings, self._taken = roster, settings, ()
        if self._runs:
            self._runs.follow(roster, settings)
        with_remains = self._servers_with_remains()
        for key, watch in self._watches.items():
            watch.settings, watch.has_remains = settings, key in with_remains

    def poll_soon(self, after: float = 0) -> None:
        """Look at every server, no later than that."""
        self._poll_at, self._is_routine = min(self._poll_at, time.monotonic() + after), False
        self._discover_soon()

    def close(self) -> None:
        self._executor.cancel(self)
        for watch in self._watches.values():
            watch.close()
        self._terminals.close()
        if self._runs:
            self._runs.close()

    def _discover_soon(self) -> None:
        after = min(_NEWCOMERS_EVERY, self._poll_at - time.monotonic())
        self._executor.submit(self, self._begin_discovery, self._discovered, after=after)

    def _begin_discovery(self) -> Callable[[], list[PaneServer] | None] | None:
        self._check_memory_kills()
        candidates = self._newcomers.candidates()
        if self._runs:
            self._runs.notice(candidates)
        if time.monotonic() >= self._poll_at:
            return self._find_servers
        if not candidates:
            self._discover_soon()
            return None
        known, servers = {key for watch in self._watches.values() for key in watch.live}, set(self._watches)
        return lambda: self._find_servers() if signs.any_is_new(candidates, known, servers) else None

    def _discovered(self, servers: list[PaneServer] | None) -> None:
        if servers is not None:
            self._poll(servers)
        self._discover_soon()

    def _check_memory_kills(self) -> None:
        """A new one calls for a scan, which dates it and finds whose it was."""
        if time.monotonic() - self._counted_at >= _MEMORY_KILLS_EVERY:
            kills, self._counted_at = memory.kills_on_machine(), time.monotonic()
            if kills != self._memory_kills:
                self._memory_kills, self._poll_at, self._is_routine = kills, 0, False

    def _poll(self, servers: list[PaneServer]) -> None:
        is_routine = self._is_routine and time.monotonic() >= self._poll_at
        self._poll_at, self._is_routine = time.monotonic() + self._settings.poll, True
        # One whose last news is not in the roster would be made anew, and not know how its server ended.
        for key in self._watches.keys() - {*self._news, *self._taken}:
            if self._watches[key].finished:
                self._watches.pop(key).close()
        running = {server.process.fingerprint: server for server in servers}
        # A herdr server that took over has the agents of the one that was on its socket.
        heirs = {each.socket: key for key, each in running.items() if herdr_servers.took_over(each.process)}
        for key, watch in list(self._watches.items()):
            if watch.server and heirs.get(watch.server.socket, key) != key:
                self._watches.pop(key).close()
            elif not watch.finished:
                watch.poll(is_routine=is_routine)
        agents = (each for each in self._roster.agents.values() if not each.agent.is_headless)
        live = [each.observation for each in agents if not each.status.ended]
        with_remains = self._servers_with_remains()
        server_of = {each.agent.fingerprint: heirs.get(each.agent.socket, each.agent.server) for each in live}
        everywhere = {*running, *with_remains, *server_of.values(), *([NO_SERVER] if self._outside else [])}
        for key in everywhere - self._watches.keys():
            known = [each for each in live if server_of[each.agent.fingerprint] == key]
            outside = self._outside if key == NO_SERVER else None
            self._watches[key] = self._new_watch(
                self._settings, key, running.get(key), known, outside=outside
            )
            self._watches[key].has_remains = key in with_remains
        self._on_news(_POLL_SETTLE)

    def _servers_with_remains(self) -> set[str]:
        """Those in which a person could still close the place of an agent that has ended."""
        kept = (*(each.observation for each in self._roster.agents.values()), *self._seen.values())
        return {agent.server for agent, status in kept if status.remains.can_be_closed}

    def _known_agents(self) -> list[Agent]:
        """A scan's thread may call it, since a roster never changes."""
        return [each.agent for each in self._roster.agents.values()]

    def _terminal_closed(self, device: int) -> None:
        for watch in self._watches.values():
            watch.witness.terminal_closed(device)

    def _runs_changed(self, seen: list[Observation]) -> None:
        self._observed(seen, {})
        if any(each.agent.is_series for each in seen):
            self._on_news(0)

    def _observed(self, seen: list[Observation], news: dict[str, ServerNews]) -> None:
        self._news.update(news)
        self._seen.update((each.agent.fingerprint, each) for each in seen)
        known = self._roster.agents
        has_changed = any(_is_news(known.get(each.agent.fingerprint), each) for each in seen)
        if has_changed or any(closing.is_news(each, news) for each in known.values()):
            self._on_news(0)


def _is_news(last: WatchedAgent | None, seen: Observation) -> bool:
    """Whether the roster should have it now, rather than at the next poll."""
    if last is None or last.unattended or last.agent.conversation != seen.agent.conversation:
        return True
    if last.agent.mode._replace(at=0) != seen.agent.mode._replace(at=0):
        return True
    if last.agent.typed_at != seen.agent.typed_at and last.agent.typed_at <= last.status.progress_at:
        return True  # the first key since its last record, which may have changed its mode
    old, new = last.status, seen.status
    if old.request != new.request:
        return True
    return (old.state, old.stop_id, old.ended, old.until) != (new.state, new.stop_id, new.ended, new.until)
