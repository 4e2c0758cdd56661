"""`fm-guardian monitor`: its sources on the service loop.

Discovery keeps a `ServerWatch` for each pane server. Their observations go to the `Recorder`, whose round
stores them and opens incidents. Sending those, and starting a pass, are errands of their own.
"""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable

from fm_guardian import settings as configuration
from fm_guardian.agents.scanner import all_servers
from fm_guardian.alarms import dispatch
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.home.queue import QUEUE
from fm_guardian.home.session import SESSION_LOCK
from fm_guardian.home.status import STATUS
from fm_guardian.host import files, proc, shutdown, units
from fm_guardian.host.executor import Executor
from fm_guardian.host.file_changes import FileChanges
from fm_guardian.host.run import run as run_program
from fm_guardian.host.service import NEVER, Job, Service, already_running, take_singleton
from fm_guardian.monitor.continuer import Continuer
from fm_guardian.monitor.recorder import Recorder, RoundResult
from fm_guardian.monitor.restore_start import RestoreJob
from fm_guardian.observe import signs, watched
from fm_guardian.observe.observer import Observer
from fm_guardian.observe.roster import Roster
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.panes.model import PaneServer
from fm_guardian.settings import Settings
from fm_guardian.store import events, restores
from fm_guardian.store.database import StoreError, open_store
from fm_guardian.store.monitor_lock import MonitorLock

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
        self._service, self._on_round = service, on_round
        self.settings, self._config = _in_force(settings), files.signature(configuration.config_path())
        known = _recall(settings)
        self.roster = Roster(known)
        manager = proc.read(os.getppid()) if units.in_unit() else None
        self._recorder = Recorder(known, manager.fingerprint if manager else "")
        self._changes = FileChanges(service)
        self._executor = Executor(service)
        self._observer = Observer(
            service, self._executor, self._changes, self.settings, self.roster, self._round_soon, find_servers
        )
        self._unstored: list[Alarm] = []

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
        self._observer.close()
        self._changes.close()

        def is_stored() -> bool:
            return self._round_job is None or self._round_job.done

        def is_idle() -> bool:
            return is_stored() and not (
                self._sending.running or self._continuer.running or self._restoring.running
            )

        self._service.wait_for(is_idle, _CLOSE_TIMEOUT)
        if is_stored() and self._service.stopping and not shutdown.is_under_way():
            self._recorder.mark_unattended(self.settings)

    def _home_changed(self, folder: str, name: str) -> None:
        if name in ("", SESSION_LOCK, QUEUE) or name.endswith((".meta", STATUS)):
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
        seen = self._observer.take()
        work = functools.partial(
            self._recorder.run, self.settings, seen.agents, seen.tmux_sockets, seen.servers
        )
        self._round_job, self._round_at = self._service.run_in_thread(work, self._rounds), NEVER
        return NEVER

    def _finish_round(self, result: RoundResult) -> None:
        self.roster, self._unstored = result.roster, result.unstored
        self._observer.follow(result.roster, self.settings)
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
            self._observer.poll_soon(_HOME_SETTLE)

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


def _recall(settings: Settings) -> dict[str, WatchedAgent]:
    try:
        with open_store(settings, write=False) as db:
            return watched.recall(db)
    except StoreError:  # the pass reports that
        return {}
