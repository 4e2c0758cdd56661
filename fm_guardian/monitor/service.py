"""`fm-guardian monitor`: the loop that joins the observer, the rounds and the actions.

It decides nothing itself. Sightings and the actions' reports go to the next round, and the actions of a
round go to the executor.
"""

import contextlib
import functools
import os
import queue
import sys
import time
from collections.abc import Callable, Mapping, Sequence

from fm_guardian import settings as configuration
from fm_guardian.alarms import dispatch
from fm_guardian.alarms.agent_incidents import StopKey
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.home.session import SESSION_LOCK
from fm_guardian.home.status import STATUS
from fm_guardian.host import clock, files, proc, shutdown, units
from fm_guardian.host.executor import Executor
from fm_guardian.host.file_changes import FileChanges
from fm_guardian.host.run import run as run_program
from fm_guardian.host.service import NEVER, Service, already_running, take_singleton
from fm_guardian.monitor import actions, desk
from fm_guardian.monitor.counting import TokenCounter
from fm_guardian.monitor.life import Life, Phase, Report
from fm_guardian.monitor.listening import Listeners
from fm_guardian.monitor.recorder import Recorder, RoundResult
from fm_guardian.monitor.restore_policy import SETTLE
from fm_guardian.monitor.rounds import Message
from fm_guardian.monitor.task import NotStoredError, Task
from fm_guardian.observe import signs
from fm_guardian.observe.observer import Observer
from fm_guardian.observe.roster import Roster, Sightings
from fm_guardian.panes.model import PaneServer
from fm_guardian.settings import Settings
from fm_guardian.settings.loading import read_document, resolve
from fm_guardian.store import events, requests
from fm_guardian.store.database import LockedStoreError
from fm_guardian.store.monitor_lock import MonitorLock

_SETTLE = 0.5  # seconds after a file changes, so that a burst of writes costs one round
_STANDBY_POLL = 1.0
_LOCK_PATIENCE = 120  # seconds for which we wait at the start for a locked store, before watching without it
_ASK_TIMEOUT = 60
_PASS_TIMEOUT = 150
_CLOSE_TIMEOUT = 10
_MEMORY_EVERY = 5
_ROUND, _SEND, _PASS, _DESK = "round", "send", "pass", "desk"  # the executor's lanes; each agent has one too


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
            monitors.append(Monitor(service, settings, on_round=lambda _: lock.beat(after_round=True)))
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


class Monitor:
    """`on_round` gets the roster after each round. With `only_asked` it only serves requests."""

    def __init__(
        self,
        service: Service,
        settings: Settings,
        *,
        on_round: Callable[[Roster], None],
        only_servers: Callable[[], list[PaneServer]] | None = None,
        only_asked: bool = False,
    ) -> None:
        self._service, self._on_round, self._only_asked = service, on_round, only_asked
        self.settings, self.roster = settings, Roster()
        self._config = files.signature(configuration.config_path())
        manager = proc.read(os.getppid()) if units.in_unit() else None
        self._recorder = Recorder(manager.fingerprint if manager else "", opens_alarms=not only_asked)
        self._executor, self._changes = Executor(service), FileChanges(service)
        self._new_observer = functools.partial(
            Observer,
            service,
            self._executor,
            self._changes,
            on_news=self._round_soon,
            only_servers=only_servers,
            with_runs=not (only_servers or only_asked),
        )
        self._observer: Observer | None = None  # until the stored agents are known
        self._observes_recalled = self._is_closing = False
        self._round: Callable[[], RoundResult] | None = None  # until it has a result
        self._blind_at = time.monotonic() + _LOCK_PATIENCE
        # From the actions' threads. Each comes with the queue in which an action waits for its answer.
        self._inbox: queue.SimpleQueue[tuple[Message, queue.SimpleQueue[bool]]] = queue.SimpleQueue()
        # It is never closed, since an action may outlive us.
        self._doorbell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        service.add_reader(self._doorbell, self._doorbell_rang)
        self._listeners = Listeners(self._executor, lambda: os.eventfd_write(self._doorbell, 1))
        self._tokens = TokenCounter(self._executor, self._round_soon)
        self._homes = signs.FolderWatch(self._changes, self._home_changed)
        self._own_files = signs.FolderWatch(self._changes, self._own_file_changed)
        self._sessions = signs.ExitWatch(service, self._session_exited)
        self._shown: set[StopKey] = set()  # the stops that the status line has told of
        service.add(self._check_memory)
        self._round_soon()

    def close(self) -> None:
        """Give the actions that are under way a moment to end, and store their results."""
        self._is_closing = True
        if self._observer:
            self._observer.close()
        self._listeners.close()
        self._executor.cancel(_PASS)
        self._executor.cancel(self._tokens)
        self._executor.cancel(_DESK)
        self._executor.run_until(lambda: self._executor.is_idle and self._inbox.empty(), _CLOSE_TIMEOUT)
        self._changes.close()
        if self._service.stopping and not (self._executor.is_running(_ROUND) or shutdown.is_under_way()):
            self._recorder.mark_unattended(self.settings)

    # What calls for a round

    def _round_soon(self, after: float = 0) -> None:
        if not (self._is_closing and after):
            self._executor.submit(_ROUND, self._begin_round, self._finish_round, after=after)

    def _doorbell_rang(self) -> None:
        os.eventfd_read(self._doorbell)
        self._round_soon()

    def _home_changed(self, folder: str, name: str) -> None:
        if name in ("", SESSION_LOCK) or name.endswith((".meta", STATUS)):
            self._round_soon(_SETTLE)

    def _own_file_changed(self, folder: str, name: str) -> None:
        if name in (requests.WAKE_FILE, os.path.basename(configuration.config_path())):
            self._round_soon(0 if name == requests.WAKE_FILE else _SETTLE)

    def _session_exited(self) -> None:
        self._request_pass()
        self._round_soon()

    def _check_memory(self) -> float:
        if self._recorder.memory.has_changed():
            self._round_soon()
        return _MEMORY_EVERY

    # The round

    def _begin_round(self) -> Callable[[], RoundResult]:
        if self._round:  # it has failed, and is played again so that nothing in it is lost
            return self._round
        self._reload_settings()
        seen = self._observer.take() if self._observer else Sightings()
        waiting = [self._inbox.get() for _ in range(self._inbox.qsize())]
        settings, is_closing = self.settings, self._is_closing

        def may_act(life: Life) -> bool:
            return not is_closing and (bool(life.request) or not self._only_asked)

        def run_round() -> RoundResult:
            result = self._recorder.run(settings, seen, [message for message, _ in waiting], may_act=may_act)
            for message, answer in waiting:
                answer.put(message in result.granted)
            if result.error is None:
                self._tokens.save(settings)
            return result

        self._round = run_round
        return run_round

    def _finish_round(self, result: RoundResult) -> None:
        self.roster, self._round = result.roster, None
        for task in result.tasks:
            self._start(task)
        # Under systemd the passes see to retries and reminders.
        if result.has_news or result.unstored or (result.has_outbox and not units.in_unit()):
            self._executor.submit(_SEND, lambda: functools.partial(self._send, result.unstored), limit=NEVER)
        if not self._is_closing:
            self._follow(result)
            self._tell_desk(result.notes)
        self._on_round(result.roster)

    def _follow(self, result: RoundResult) -> None:
        """Listen for whatever can change what this round has found."""
        self._follow_agents(result)
        watched = result.roster.watched(self.settings)
        if not self._only_asked:
            self._listeners.follow(self.settings)
            self._tokens.follow(watched, self.settings)
        homes = result.roster.homes.values()
        self._homes.follow([view.member.home.state for view in homes])
        # The end of a session that is an agent of ours starts a pass once it is judged and stored.
        judged = {each.belonging.locked_at for each in watched}
        others = (view.session for view in homes if view.configured and view.session.locked_at not in judged)
        self._sessions.follow({each.process.fingerprint: each.process.pid for each in others if each.process})
        if result.session_has_news:
            self._request_pass()
        if self._own_files.follow([self.settings.state_dir, os.path.dirname(configuration.config_path())]):
            self._round_soon()
        self._round_soon(max(0.05, result.next_due - time.time()))

    def _follow_agents(self, result: RoundResult) -> None:
        """Start the observer once the stored agents are known, and again if they are known only later."""
        is_recalled = self._recorder.rounds.is_recalled
        if self._observer and is_recalled == self._observes_recalled:
            self._observer.follow(result.roster, self.settings)
            if any(map(_is_changing, result.lives.values())):
                self._observer.poll_soon(_SETTLE)
        elif (
            is_recalled or not isinstance(result.error, LockedStoreError) or time.monotonic() > self._blind_at
        ):
            if self._observer:
                self._observer.close()
            self._observer = self._new_observer(self.settings, result.roster)
            self._observes_recalled = is_recalled

    def _reload_settings(self) -> None:
        """Follow the config file. One that is broken or empty changes nothing, and the pass reports it."""
        signature = files.signature(configuration.config_path())
        if signature != self._config:
            with contextlib.suppress(GuardianError):
                if any((document := read_document()).values()):
                    self.settings = resolve(document, os.environ)._replace(state_dir=self.settings.state_dir)
            self._config = signature

    # Slow work

    def _start(self, task: Task) -> None:
        key = task.agent.agent.fingerprint

        def post(report: Report) -> queue.SimpleQueue[bool]:
            answer: queue.SimpleQueue[bool] = queue.SimpleQueue()
            self._inbox.put(((key, report), answer))
            os.eventfd_write(self._doorbell, 1)
            return answer

        def ask(report: Report) -> None:
            with contextlib.suppress(queue.Empty):
                if post(report).get(timeout=_ASK_TIMEOUT):
                    return
            raise NotStoredError

        self._executor.submit(key, lambda: functools.partial(actions.carry_out, task, ask), post)

    def _tell_desk(self, notes: Mapping[StopKey, desk.Note | None]) -> None:
        def begin() -> Callable[[], set[StopKey]] | None:
            unshown = {key: note for key, note in notes.items() if note and key not in self._shown}
            return functools.partial(desk.show, unshown) if unshown else None

        self._shown.intersection_update(notes)
        self._executor.submit(_DESK, begin, self._shown.update)

    def _send(self, unstored: Sequence[Alarm]) -> None:
        if unstored:
            dispatch.send_directly(self.settings, unstored)
        else:
            dispatch.request_sending(self.settings)

    def _request_pass(self) -> None:
        if not (self._is_closing or self._only_asked):
            self._executor.submit(_PASS, lambda: self._start_pass, limit=NEVER)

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


def _is_changing(life: Life) -> bool:
    """Whether the panes should be looked at often: a restore is under way, or a sign is about to count."""
    is_settling = (
        life.phase is Phase.STUCK and life.sign_since and clock.now().since(life.sign_since) < 2 * SETTLE
    )
    return bool(is_settling or (life.plan and life.plan.is_under_way))
