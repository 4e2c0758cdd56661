"""The agents of one pane server, or those in none. Each has its own lane, so a hung one delays no other."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from fm_guardian.agents import finding, own_records
from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.ending import ServerEnd, ServerView
from fm_guardian.agents.finding import AgentRoot
from fm_guardian.agents.scanner import Scanner
from fm_guardian.agents.states import AgentState, EvidenceSource, Remains
from fm_guardian.host import proc, shutdown
from fm_guardian.host.deadline import read_in
from fm_guardian.host.executor import Executor
from fm_guardian.host.file_changes import FileChanges
from fm_guardian.host.run import Child
from fm_guardian.host.service import NEVER, Service
from fm_guardian.observe.closing import ServerNews
from fm_guardian.observe.outside import OutsideSearch
from fm_guardian.observe.roster import went_down
from fm_guardian.observe.signs import FolderWatch, watch_keys
from fm_guardian.observe.witness import Witness
from fm_guardian.panes import tmux_clients
from fm_guardian.panes.model import PaneServer
from fm_guardian.settings import Settings

_SETTLE = 0.3  # seconds after an exit or a write, for its pane and its other records to follow
_SECOND_LOOK = 1.0  # after a record that announces a dialog, in case that is drawn late
_UNSETTLED = 20  # seconds after its start or a record, in which a screen may still have to catch up
_POLLS_SKIPPED = 3  # in a row, since a command can rename a window or stop an agent with no output
_SERVER_EXIT = 3.0  # that a server may take to go after it has let its clients go


class ServerReading(NamedTuple):
    seen: list[Observation]
    folders: dict[str, list[str]]  # to watch, by the agent's fingerprint
    was_scan: bool
    server_runs: bool
    news: ServerNews | None = None


class ServerWatch:
    """`key` is the server's fingerprint. `server` is None for one that ended while no monitor ran.

    With `NO_SERVER` it has the agents in other terminals, which `outside` finds.

    `report` is called on the loop. `elsewhere` gives the agents of all servers.
    """

    def __init__(
        self,
        service: Service,
        executor: Executor,
        changes: FileChanges,
        settings: Settings,
        key: str,
        server: PaneServer | None,
        known: Collection[Observation],
        report: Callable[[list[Observation], dict[str, ServerNews]], None],
        elsewhere: Callable[[], Collection[Agent]],
        outside: OutsideSearch | None = None,
    ) -> None:
        self._service, self._report, self.server = service, report, server
        self._executor, self._key, self.settings = executor, key, settings
        self._scanner = Scanner(settings, known, self._running_server, elsewhere, self._find_outside)
        self._outside, self._is_polled = outside, True
        self.live = {each.agent.fingerprint: each for each in known}
        self.has_scanned = self.finished = False
        self.has_remains = False  # an agent has ended here, and its pane or this server could still be closed
        self.witness = Witness(service, server.process if server else None, lambda: self.scan_soon(_SETTLE))
        is_tmux = server and server.backend == "tmux"
        self._terminals = tmux_clients.Terminals(server.process.pid) if server and is_tmux else None
        self._last_view = ServerView()
        self._records = FolderWatch(changes, self._record_changed)
        self._keys = watch_keys(changes, self._key_read)
        self._folders: dict[str, list[str]] = {}
        self._changed: set[str] = set()  # the agents whose records were written
        self._written_at: dict[str, float] = {}
        self._typed_at: dict[str, float] = {}  # by terminal, for the agents that have no pane
        self._scans_at, self._recheck_at = [0.0], NEVER
        self._mark, self._polls_to_skip = self._activity(), 0  # as of the start of the last look
        self._waiter: Child | None = None
        self._end, self._ending_until = ServerEnd.UNKNOWN, 0.0
        self._look_when_due()

    def scan_soon(self, after: float = 0) -> None:
        at = time.monotonic() + after
        if not any(at <= planned <= at + _SETTLE for planned in self._scans_at):
            self._scans_at.append(at)
        self._look_when_due()

    def poll(self, *, is_routine: bool) -> None:
        """A routine one is left out while every agent is idle and tmux has had no output and no key."""
        if is_routine and self._polls_to_skip and self._mark and self._mark == self._activity():
            self._polls_to_skip -= 1
            return
        self._is_polled = True
        self.scan_soon()

    def _activity(self) -> tuple[int, Settings] | None:
        count = proc.bytes_read(self.server.process.pid) if self.server and self._terminals else None
        return (count, self.settings) if count else None

    def close(self) -> None:
        self._executor.cancel(self)
        self.witness.close()
        self._records.follow(())
        self._keys.follow(())
        if self._waiter:
            self._service.remove_reader(self._waiter.fileno())
            self._waiter.finish()
            self._waiter = None

    def _look_when_due(self, at_least: float = 0) -> None:
        if (due := min([*self._scans_at, self._recheck_at])) < NEVER:
            self._executor.submit(self, self._begin, self._take, after=max(at_least, due - time.monotonic()))

    def _begin(self) -> Callable[[], ServerReading] | None:
        now, scan_at = time.monotonic(), min(self._scans_at, default=NEVER)
        if now < min(scan_at, self._recheck_at) or (now < self._ending_until and self._running_server()):
            self._look_when_due(at_least=0.1)
            return None
        changed = [self.live[key].agent for key in self._changed if key in self.live]
        self._scanner.follow(self.settings)
        self._mark, self._polls_to_skip = self._activity(), 0
        self._scans_at = [at for at in self._scans_at if at > now]
        self._changed, self._recheck_at = set(), NEVER
        return self._scan if now >= scan_at or not self.has_scanned else lambda: self._recheck(changed)

    def _find_outside(self, known: Collection[str]) -> list[AgentRoot]:
        is_polled, self._is_polled = self._is_polled, False
        return self._outside.find(known) if self._outside and is_polled else []

    def _scan(self) -> ServerReading:
        awaits_verdict = self._waiter is not None
        seen = self._scanner.scan(
            server_ends={self._key: self._end},
            testify=self.witness.testify,
            also_view=[self._key] if self.live or self.has_remains else [],
            keys=dict(self._typed_at),
        )
        if awaits_verdict and not self._running_server():
            # It ended during this scan, which took its agents for quit. The waiter is about to say how.
            self._scanner.rewind(self.live.values())
            return ServerReading([], {}, False, True)
        ended = [each.agent for each in seen if each.status.ended]
        for agent in ended:
            self._scanner.forget(agent)
        live = [each.agent for each in seen if not each.status.ended]
        self.witness.look(live)
        view = self._scanner.views.get(self._key, ServerView())
        has_changed, self._last_view = view != self._last_view, view
        news = self._news(view, live)
        if (ended or (has_changed and (self.has_remains or news.outliving))) and shutdown.is_under_way():
            seen = [each._replace(status=went_down(each)) if each.status.ended else each for each in seen]
            self._last_view = ServerView(end=ServerEnd.SHUTDOWN)
            news = ServerNews(self._last_view)
        return ServerReading(
            seen, self._folders_of(seen), True, bool(self._scanner.servers or self._outside), news
        )

    def _news(self, view: ServerView, live: list[Agent]) -> ServerNews:
        homeless = (each for each in live if view.remains_of(each) in (Remains.NOTHING, Remains.SERVER))
        # One that is dying loses its pane first.
        outliving = frozenset(each.fingerprint for each in homeless if not finding.is_gone_or_exiting(each))
        typed_at = self._terminals.last_typed_at() if self._terminals else 0
        return ServerNews(view, outliving, max([typed_at, *dict(self._typed_at).values()]))

    def _recheck(self, agents: list[Agent]) -> ServerReading:
        seen = [self._scanner.recheck(agent) for agent in agents]
        return ServerReading(seen, self._folders_of(seen), False, True)

    def _folders_of(self, seen: list[Observation]) -> dict[str, list[str]]:
        """Each agent's folders; for one that does not exist yet, the nearest that does."""
        found, nearest = {}, functools.cache(_nearest_folder)
        for agent, status in seen:
            if not status.ended:
                paths = own_records.watch_paths(agent)
                if status.tool_pending and (subagents := own_records.subagents_folder(agent)):
                    paths.append(subagents)
                if paths == self._folders.get(agent.fingerprint):
                    found[agent.fingerprint] = paths
                    continue
                with contextlib.suppress(OSError):
                    found[agent.fingerprint] = [nearest(path, agent.config_dir) for path in paths]
        return found

    def _take(self, reading: ServerReading) -> None:
        is_still = all(
            each.status.state is AgentState.IDLE and each == self.live.get(each.agent.fingerprint)
            for each in reading.seen
        )
        if reading.was_scan and is_still and not self.has_remains:
            self._polls_to_skip = _POLLS_SKIPPED
        for each in reading.seen:
            key, status = each.agent.fingerprint, each.status
            last = self.live.pop(key, None)
            if status.ended:
                self.has_remains |= status.remains.can_be_closed
                self._folders.pop(key, None)
                self._written_at.pop(key, None)
                continue
            self.live[key] = each
            if not reading.was_scan and last and _screen_may_add(last, each):
                self.scan_soon()
                self.scan_soon(_SECOND_LOOK)
            elif not (reading.was_scan or each.agent.conversation or self._scans_at):
                self.scan_soon(_SECOND_LOOK)  # the record may be its own, which its title can prove
            elif _only_screen_tells(each) and self._is_unsettled(each.agent):
                self.scan_soon(_SECOND_LOOK)
        self._folders.update(reading.folders)
        self.witness.follow()
        self._follow_keys()
        if self._records.follow({folder for folders in self._folders.values() for folder in folders}):
            self._recheck_soon(reading.folders)
        if reading.was_scan:
            self.has_scanned, self.finished = True, not (reading.server_runs or self.live)
            if reading.server_runs and (self.live or self.has_remains) and not self._waiter:
                self._start_waiter()
        self._report(reading.seen, {self._key: reading.news} if reading.news else {})
        self._look_when_due()

    def _is_unsettled(self, agent: Agent) -> bool:
        return time.time() - max(agent.started_at, self._written_at.get(agent.fingerprint, 0)) < _UNSETTLED

    def _follow_keys(self) -> None:
        agents = (
            each.agent for each in self.live.values() if each.agent.mode.permissions or each.agent.terminal
        )
        self._keys.follow(set(map(self.witness.terminal_of, agents)) - {""})

    def _key_read(self, terminal: str) -> None:
        """A key can change a mode that only the screen shows. The second look is for the keys that follow."""
        if self._outside:  # with no screen to read, each key counts
            self._typed_at[terminal] = time.time()
            self._follow_keys()
        self.scan_soon(_SETTLE)
        self.scan_soon(_SETTLE + _SECOND_LOOK)

    def _record_changed(self, folder: str, name: str) -> None:
        def may_concern(agent: Agent) -> bool:
            own = [path for path in (agent.pid_file, agent.transcript) if os.path.dirname(path) == folder]
            if agent.terminal and not agent.pid_file and time.time() - agent.typed_at < _UNSETTLED:
                return True  # it may have moved to another conversation
            return not (name and own) or any(name.startswith(os.path.basename(path)) for path in own)

        watching = (key for key, folders in self._folders.items() if folder in folders)
        self._recheck_soon([key for key in watching if may_concern(self.live[key].agent)])

    def _recheck_soon(self, fingerprints: Collection[str]) -> None:
        if fingerprints:
            self._changed.update(fingerprints)
            self._written_at.update(dict.fromkeys(fingerprints, time.time()))
            self._recheck_at = min(self._recheck_at, time.monotonic() + _SETTLE)
            self._look_when_due()

    def _running_server(self) -> list[PaneServer]:
        return [self.server] if self.server and not proc.has_ended(self.server.process.fingerprint) else []

    def _start_waiter(self) -> None:
        # A scan that found the server running may be older than the last waiter's verdict, which must stand.
        is_ending = time.monotonic() < self._ending_until or not self._running_server()
        if self.server and self.server.backend == "tmux" and not is_ending:
            with contextlib.suppress(OSError):  # its end is then unknown; the next scan tries again
                self._waiter, self._end = tmux_clients.start_end_waiter(self.server.socket), ServerEnd.UNKNOWN
                self._service.add_reader(self._waiter.fileno(), self._waiter_spoke)

    def _waiter_spoke(self) -> None:
        assert self._waiter
        if not self._waiter.poll(0):
            return
        self._service.remove_reader(self._waiter.fileno())
        result = self._waiter.finish()
        if result.ok or tmux_clients.lost_its_server(result):
            self._end = ServerEnd.ORDERLY if result.ok else ServerEnd.KILLED
            self._ending_until = time.monotonic() + _SERVER_EXIT
            self.scan_soon(_SETTLE)
        self._waiter = None  # last, since a scan in its thread takes that to mean that the end is known


def _screen_may_add(last: Observation, new: Observation) -> bool:
    """Whether new records call for a look at the pane."""
    if (last.status.state, last.status.stop_id) != (new.status.state, new.status.stop_id):
        return True
    may_ask_anew = new.status.state is AgentState.ASKING or _may_open_dialog(new)
    return last.status.progress != new.status.progress and may_ask_anew


def _may_open_dialog(each: Observation) -> bool:
    """Whether a tool call could lead to a prompt. Without a pid file, only the screen shows that."""
    return each.status.tool_pending and not each.agent.pid_file


def _only_screen_tells(each: Observation) -> bool:
    """Whether it is in a passing state, of whose end no record will tell."""
    if each.agent.terminal:  # its daemon may
        return each.status.state is AgentState.WORKING and _may_open_dialog(each)
    recorded = each.status.source in (EvidenceSource.PID_FILE, EvidenceSource.TRANSCRIPT)
    passing = each.status.state in (AgentState.WORKING, AgentState.UNKNOWN)
    return passing and (not recorded or _may_open_dialog(each))


def _nearest_folder(path: str, config_dir: str) -> str:
    def climb() -> str:
        folder = path
        while not os.path.isdir(folder) and folder != "/":
            folder = os.path.dirname(folder)
        return folder

    return read_in(config_dir, climb)
