"""`fm-guardian monitor`: its sources on the service loop.

Discovery keeps a `ServerWatch` for each pane server. Their observations go to the `Recorder`, whose round
stores them and opens incidents. Sending those, and starting a pass, are errands of their own.
"""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Collection

from fm_guardian import settings as configuration
from fm_guardian.agents.agent import Observation
from fm_guardian.agents.scanner import all_servers
from fm_guardian.alarms import dispatch
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.home.layout import SESSION_LOCK
from fm_guardian.home.status import STATUS
from fm_guardian.host import files, memory_kills, proc, shutdown, units
from fm_guardian.host.file_changes import FileChanges
from fm_guardian.host.run import run as run_program
from fm_guardian.host.service import NEVER, Job, Service, already_running, take_singleton
from fm_guardian.monitor import closing, signs, tracked
from fm_guardian.monitor.closing import ServerNews
from fm_guardian.monitor.continuer import Continuer
from fm_guardian.monitor.recorder import Recorder, RoundResult
from fm_guardian.monitor.restore_start import RestoreJob
from fm_guardian.monitor.roster import Roster
from fm_guardian.monitor.server_watch import ServerWatch
from fm_guardian.monitor.tracked import TrackedAgent
from fm_guardian.panes import herdr_servers
from fm_guardian.panes.model import PaneServer
from fm_guardian.settings import Settings
from fm_guardian.store import events, restores
from fm_guardian.store.database import StoreError, open_store
from fm_guardian.store.monitor_lock import MonitorLock

_NEWCOMERS_EVERY = 1.0
_MEMORY_KILLS_EVERY = 5.0
_HOME_SETTLE = 0.5  # seconds after a home's file changes, so that a burst of writes costs one round
_STANDBY_POLL = 1.0
_PASS_TIMEOUT = 150
_CLOSE_TIMEOUT = 10


def run(settings: Settings) -> int:
    """Watch until told to stop. In a unit, wait for another monitor to leave rather than fail."""
    service, lock = Service(), MonitorLock(settings)
    service.stop_on_signals()
    monitors: list[Monitor] = []

    def hold_lock() -> float:
        if not lock.is_mine() and not take_singleton(lock, "monitor"):
            if monitors or not units.in_unit():
                raise already_running(lock, "monitor", settings.state_dir)
            return _STANDBY_POLL
        if not monitors:
            monitors.append(Monitor(service, settings, on_round=lambda _: lock.beat()))
        return settings.poll

    hold_lock()
    service.add(hold_lock)
    if not units.in_unit() and sys.stderr.isatty():
        whose = "all your agents" if settings.watch == "all" else "the agents of your homes"
        print(f"fm-guardian: watching {whose}; Ctrl-C stops", file=sys.stderr)
    try:
        service.run()
    finally:
        for monitor in monitors:
            monitor.close()
    return 0


class Errand:
    """Work in a thread, one at a time. A request that comes meanwhile makes it run once more."""

    def __init__(self, service: Service, work: Callable[[], object]) -> None:
        self._service, self._work = service, work
        self._wanted = False
        self._job: Job[object] | None = None
        self._source = service.add(self._step)

    @property
    def running(self) -> bool:
        return self._job is not None and not self._job.done

    def request(self) -> None:
        self._wanted = True
        self._source.wake()

    def _step(self) -> float:
        if self._wanted and not self.running:
            self._job = self._service.run_in_thread(self._work, self._source, limit=NEVER)
            self._wanted = False
        return NEVER


class Monitor:
    """`on_round` is called on the loop with the roster, once its changes are stored."""

    def __init__(
        self,
        service: Service,
        settings: Settings,
        *,
        on_round: Callable[[Roster], None],
        find_servers: Callable[[], list[PaneServer]] = all_servers,
    ) -> None:
        self._service, self._on_round, self._find_servers = service, on_round, find_servers
        self.settings, self._config = _in_force(settings), files.signature(configuration.config_path())
        known = _recall(settings)
        self.roster = Roster(known)
        manager = proc.read(os.getppid()) if units.in_unit() else None
        self._recorder = Recorder(known, manager.fingerprint if manager else "")
        self._changes = FileChanges(service)
        self._watches: dict[str, ServerWatch] = {}  # by the server's fingerprint
        self._seen: dict[str, Observation] = {}  # since the last round
        self._news: dict[str, ServerNews] = {}  # likewise, by the server's fingerprint
        self._terminals = signs.TerminalWatch(service, self._terminal_closed)
        self._memory_kills, self._counted_at = memory_kills.on_machine(), time.monotonic()
        self._unstored: list[Alarm] = []

        self._newcomers, self._poll_at = signs.Newcomers(), 0.0
        self._discovery_job: Job[list[PaneServer] | None] | None = None
        self._discovery = service.add(self._discover)
        self._round_job: Job[RoundResult] | None = None
        self._round_at = NEVER
        self._rounds = service.add(self._run_round)
        self._homes = signs.FolderWatch(self._changes, self._home_changed)
        self._sending, self._passes = Errand(service, self._send), Errand(service, self._start_pass)
        self._continuer = Continuer(service)
        self._restore_job: RestoreJob | None = None
        self._restoring = Errand(service, self._restore)
        self._requests = signs.FolderWatch(self._changes, self._store_folder_changed)
        self._sessions = signs.ExitWatch(service, self._session_exited)

    def close(self) -> None:
        for watch in self._watches.values():
            watch.close()
        self._changes.close()
        self._terminals.close()

        def is_stored() -> bool:
            return self._round_job is None or self._round_job.done

        def is_idle() -> bool:
            return is_stored() and not (
                self._sending.running or self._continuer.running or self._restoring.running
            )

        self._service.wait_for(is_idle, _CLOSE_TIMEOUT)
        if is_stored() and self._service.stopping and not shutdown.is_under_way():
            self._recorder.mark_unattended(self.settings)

    # Finding servers and agents

    def _discover(self) -> float:
        if self._discovery_job:
            if not self._discovery_job.done:
                return NEVER
            job, self._discovery_job = self._discovery_job, None
            if (servers := job.result()) is not None:
                self._poll(servers)
            return min(_NEWCOMERS_EVERY, self._poll_at - time.monotonic())
        self._check_memory_kills()
        candidates = self._newcomers.candidates()
        work: Callable[[], list[PaneServer] | None] = self._find_servers
        if time.monotonic() < self._poll_at:
            if not candidates:
                return min(_NEWCOMERS_EVERY, self._poll_at - time.monotonic())
            known = {key for watch in self._watches.values() for key in watch.live}
            work = functools.partial(self._servers_if_new, candidates, known, set(self._watches))
        self._discovery_job = self._service.run_in_thread(work, self._discovery)
        return NEVER

    def _check_memory_kills(self) -> None:
        """A new one calls for a scan, which dates it and finds whose it was."""
        if time.monotonic() - self._counted_at >= _MEMORY_KILLS_EVERY:
            kills, self._counted_at = memory_kills.on_machine(), time.monotonic()
            if kills != self._memory_kills:
                self._memory_kills, self._poll_at = kills, 0

    def _servers_if_new(
        self, pids: list[int], known: Collection[str], servers: Collection[str]
    ) -> list[PaneServer] | None:
        return self._find_servers() if signs.any_is_new(pids, known, servers) else None

    def _poll(self, servers: list[PaneServer]) -> None:
        self._poll_at = time.monotonic() + self.settings.poll
        # One whose last news is not stored yet would be made anew, and know nothing of how its server ended.
        stored = () if self._round_job else self._watches.keys() - self._news.keys()
        for key in [key for key in stored if self._watches[key].finished]:
            self._watches.pop(key).close()
        running = {server.process.fingerprint: server for server in servers}
        # A herdr server that took over has the agents of the one that was on its socket.
        heirs = {each.socket: key for key, each in running.items() if herdr_servers.took_over(each.process)}
        for key, watch in list(self._watches.items()):
            if watch.server and heirs.get(watch.server.socket, key) != key:
                self._watches.pop(key).close()
            elif not watch.finished:
                watch.scan_soon()
        live = [each.observation for each in self.roster.agents.values() if not each.status.ended]
        with_remains = self._servers_with_remains()
        server_of = {each.agent.fingerprint: heirs.get(each.agent.socket, each.agent.server) for each in live}
        for key in {*running, *with_remains, *server_of.values()} - self._watches.keys():
            known = [each for each in live if server_of[each.agent.fingerprint] == key]
            self._watches[key] = ServerWatch(
                self._service, self._changes, self.settings, key, running.get(key), known, self._observed
            )
            self._watches[key].has_remains = key in with_remains
        self._round_soon(_HOME_SETTLE)

    def _servers_with_remains(self) -> set[str]:
        """Those in which a person could still close the place of an agent that has ended."""
        kept = (*(each.observation for each in self.roster.agents.values()), *self._seen.values())
        return {agent.server for agent, status in kept if status.remains.can_be_closed}

    def _terminal_closed(self, device: int) -> None:
        for watch in self._watches.values():
            watch.witness.terminal_closed(device)

    # Storing what they show

    def _observed(self, seen: list[Observation], news: dict[str, ServerNews]) -> None:
        self._news.update(news)
        if any(closing.is_news(each, news) for each in self.roster.agents.values()):
            self._round_soon()
        for each in seen:
            last = self.roster.agents.get(each.agent.fingerprint)
            self._seen[each.agent.fingerprint] = each
            if last is None or _is_news(last, each):
                self._round_soon()

    def _home_changed(self, folder: str, name: str) -> None:
        if name in ("", SESSION_LOCK) or name.endswith((".meta", STATUS)):
            self._round_soon(_HOME_SETTLE)

    def _store_folder_changed(self, folder: str, name: str) -> None:
        if name == restores.REQUEST_FILE:
            self._round_soon()

    def _session_exited(self) -> None:
        self._passes.request()
        self._round_soon()

    def _round_soon(self, after: float = 0) -> None:
        self._round_at = min(self._round_at, time.monotonic() + after)
        self._rounds.wake(after)

    def _run_round(self) -> float:
        if self._round_job:
            if not self._round_job.done:
                return NEVER
            job, self._round_job = self._round_job, None
            self._finish_round(job.result())
        if (wait := self._round_at - time.monotonic()) > 0:
            return wait
        self._reload_settings()
        servers = (watch.server for watch in self._watches.values() if watch.server and not watch.finished)
        sockets = [server.socket for server in servers if server.backend == "tmux"]
        work = functools.partial(
            self._recorder.run, self.settings, list(self._seen.values()), sockets, self._news
        )
        self._round_job = self._service.run_in_thread(work, self._rounds)
        self._seen, self._news, self._round_at = {}, {}, NEVER
        return NEVER

    def _finish_round(self, result: RoundResult) -> None:
        self.roster, self._unstored = result.roster, result.unstored
        with_remains = self._servers_with_remains()
        for key, watch in self._watches.items():
            watch.has_remains = key in with_remains
        homes = result.roster.homes.values()
        self._homes.follow([view.member.home.state for view in homes])
        # The end of a session that is an agent of ours starts a pass once it is judged and stored.
        judged = {each.belonging.locked_at for each in result.roster.watched(self.settings)}
        others = (view.session for view in homes if view.configured and view.session.locked_at not in judged)
        self._sessions.follow({each.process.fingerprint: each.process.pid for each in others if each.process})
        if result.session_ended:
            self._passes.request()
        # Under systemd the passes see to retries and reminders.
        if result.has_news or result.unstored or (result.has_outbox and not units.in_unit()):
            self._sending.request()
        if result.next_due is not None:
            self._round_soon(max(0.05, result.next_due - time.time()))
        watched = result.roster.watched(self.settings)
        self._continuer.offer(self.settings, watched, has_work=result.has_continuations)
        self._follow_restores(result)
        self._on_round(result.roster)

    def _follow_restores(self, result: RoundResult) -> None:
        if self._requests.follow([self.settings.state_dir]):
            self._round_soon()
        if result.restore:
            self._restore_job = result.restore
            self._restoring.request()
        if self._recorder.restorer.is_busy:  # each poll leads to another round
            self._poll_at = min(self._poll_at, time.monotonic() + _HOME_SETTLE)
            self._discovery.wake(_HOME_SETTLE)

    def _reload_settings(self) -> None:
        """Follow the config file: with an old list of channels, we would drop the messages of a new one."""
        signature = files.signature(configuration.config_path())
        if signature != self._config:
            with contextlib.suppress(GuardianError):  # the pass reports a broken config
                self.settings = _in_force(configuration.load())._replace(state_dir=self.settings.state_dir)
            self._config = signature

    # Errands

    def _restore(self) -> None:
        assert self._restore_job
        self._recorder.restorer.start(self.settings, self._restore_job)

    def _send(self) -> None:
        if self._unstored:
            dispatch.send_directly(self.settings, self._unstored)
            return
        with contextlib.suppress(StoreError), open_store(self.settings) as db:  # the next pass sends it
            dispatch.send_due(self.settings, db)

    def _start_pass(self) -> None:
        if not units.in_unit():
            run_program(units.own_command(), timeout=_PASS_TIMEOUT)
            return
        from fm_guardian.host import systemd

        try:
            if systemd.list_units(units.TIMER).get(units.TIMER) != "active":
                return  # an upgrade or a shutdown is under way, or somebody has stopped the passes
            if systemd.list_units(units.PASS).get(units.PASS) == "activating":
                systemd.start(units.PASS)  # only waits for it: it may have looked before the session ended
            systemd.start(units.PASS, wait=False)
        except GuardianError as error:
            events.record(self.settings, None, events.Event("WARN", "", "pass-not-started", cause_of(error)))


def _in_force(settings: Settings) -> Settings:
    """In a dry run, `--list` shows each continuation and we type none."""
    return settings._replace(auto_continue=settings.auto_continue and not settings.dry_run)


def _recall(settings: Settings) -> dict[str, TrackedAgent]:
    try:
        with open_store(settings, write=False) as db:
            return tracked.recall(db)
    except StoreError:  # the pass reports that
        return {}


def _is_news(last: TrackedAgent, seen: Observation) -> bool:
    """Whether it should be stored now, rather than at the next poll."""
    old, new = last.status, seen.status
    if last.unattended or last.agent.conversation != seen.agent.conversation:
        return True
    if last.agent.mode._replace(at=0) != seen.agent.mode._replace(at=0):
        return True
    return (old.state, old.stop_id, old.ended, old.until) != (new.state, new.stop_id, new.ended, new.until)
