"""Carrying out continuations, one at a time. Each is stored before its first key."""

import contextlib
import functools
import time
from collections.abc import Iterable

from fm_guardian.agents import occupancy, submit
from fm_guardian.agents.look import look
from fm_guardian.agents.states import AgentState
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.home import away
from fm_guardian.homes import open_home
from fm_guardian.host.deadline import read_in
from fm_guardian.host.service import NEVER, Job, Service
from fm_guardian.monitor import continuation
from fm_guardian.monitor.continuation import ContinuationPlan, ContinuationState, ContinueReason
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.panes.submit import MARK, Submission, SubmitState
from fm_guardian.settings import Settings
from fm_guardian.store import continuations, events, pauses, restores
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.continuations import Continuation, ContinuationPhase
from fm_guardian.store.database import Database, StoreError, open_store, transaction

_LOOK_AGAIN = 3  # seconds, while a draft or a dialog is in the way
_SLOWEST_LOOK = 15  # also bounds a sleep, since the loop's clock stands still in a suspend
_STILL_AWAY = " (automatic message; the captain is still away)"


def read_state(db: Database, agents: Iterable[WatchedAgent]) -> ContinuationState:
    limited = (each.belonging for each in agents if each.status.state is AgentState.LIMITED)
    homes = {each.home for each in limited if each.role is AgentRole.SESSION}
    return ContinuationState(
        continuations.by_subject(db),
        continuations.requests(db),
        pauses.active(db, time.time()),
        list(filter(_has_digest_waiting, homes)),
        restores.reopened(db),
    )


def _has_digest_waiting(home: str) -> bool:
    try:
        return read_in(home, lambda: away.has_digest_waiting(open_home(home)))
    except OSError:  # the pass reports a home that cannot be read
        return False


def text_of(plan: ContinuationPlan, settings: Settings) -> str:
    """A session must not take it for its captain's words, which would end away mode.

    Raises OSError if its home cannot be read.
    """
    asked, belonging = plan.request.text if plan.request else "", plan.tracked.belonging
    if plan.reason is ContinueReason.LEFTOVER:
        return plan.record.text
    text = asked or settings.continue_text
    if belonging.role not in (AgentRole.SESSION, AgentRole.WITHOUT_LOCK):
        return text

    def for_its_home() -> str:
        home = open_home(belonging.home)
        if away.read_away(home).on:
            return home.marked(text + _STILL_AWAY)
        return home.marked(text) if asked else text

    return read_in(belonging.home, for_its_home)


class Continuer:
    """It waits on panes and on the store, so its work runs off the loop."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._offered: tuple[Settings, list[WatchedAgent]] | None = None
        self._job: Job[float] | None = None
        self._run_at = NEVER
        self._in_the_way: dict[str, float] = {}  # by fingerprint: when to look again
        self._source = service.add(self._step)

    @property
    def running(self) -> bool:
        return self._job is not None and not self._job.done

    def offer(self, settings: Settings, agents: list[WatchedAgent], *, has_work: bool) -> None:
        """Give it the watched agents as they are now."""
        self._offered = settings, agents
        if has_work:
            self._run_at = 0
            self._source.wake()

    def _step(self) -> float:
        if self._job:
            if not self._job.done:
                return NEVER
            job, self._job = self._job, None
            self._run_at = min(self._run_at, time.monotonic() + job.result())
        if (wait := self._run_at - time.monotonic()) > 0 or not (offered := self._offered):
            return wait
        self._run_at = NEVER
        self._job = self._service.run_in_thread(lambda: self._run(*offered), self._source, limit=NEVER)
        return NEVER

    def _run(self, settings: Settings, agents: list[WatchedAgent]) -> float:
        """Carry out the plan that is most overdue, and return the seconds until the next."""
        try:
            with open_store(settings) as db, transaction(db):
                plans = _plan_and_tidy(db, agents, settings)
            now = time.time()
            self._in_the_way = {key: at for key, at in self._in_the_way.items() if at > now}
            times = [
                (max(each.due_at, self._in_the_way.get(each.tracked.agent.fingerprint, 0)), each)
                for each in plans
                if each.due_at is not None
            ]
            if not times:
                return NEVER
            due_at, first = min(times, key=lambda pair: pair[0])
            if due_at > now:
                return min(due_at - now, _SLOWEST_LOOK)
            pause = _LOOK_AGAIN if now - (first.due_at or 0) < 60 else _SLOWEST_LOOK
            with contextlib.suppress(OSError):  # it is tried again, and has an alarm if that never works
                _carry_out(first, settings)
            self._in_the_way[first.tracked.agent.fingerprint] = time.time() + pause
        except StoreError:  # the pass reports that. What cannot be recorded is not typed.
            return _SLOWEST_LOOK
        return 0


def _plan_and_tidy(db: Database, agents: list[WatchedAgent], settings: Settings) -> list[ContinuationPlan]:
    state, now = read_state(db, agents), time.time()
    for request in state.requests.values():
        if continuation.is_spent(request, agents, settings, now):
            continuations.drop_request(db, request)
    for record in state.records.values():
        if continuation.is_over(record, agents, now):
            continuations.drop(db, record.subject)
    plans = continuation.plan(agents, state._replace(requests=continuations.requests(db)), settings)
    for each in plans:  # so that the stop is still known as ours after a restore
        is_new = state.records.get(each.record.subject) != each.record
        if each.due_at is not None and each.request is None and is_new:
            continuations.put(db, each.record)
    return plans


def _carry_out(plan: ContinuationPlan, settings: Settings) -> None:
    agent, record = plan.tracked.agent, plan.record
    if plan.reason is ContinueReason.LEFTOVER:
        result = submit.finish(agent.endpoint, record.text, agent.pid, settings)
        if result.state is not SubmitState.DEFERRED or result.look.agent_has_keys:
            _conclude(plan, record, result, settings)
        return
    seen = look(agent.endpoint, settings, agent.pid)
    status = occupancy.status_in(agent.endpoint, seen, settings)
    if status is None or not continuation.is_as_planned(plan, status, time.time()):
        return  # the monitor will see that too, and plan anew
    if status.menu_open:
        record = record._replace(menu_keys=record.menu_keys + 1)
        count_key = functools.partial(_store, record, settings)
        if not submit.close_limit_menu(agent.endpoint, agent.pid, settings, count_key):
            return
    elif seen.cause:
        return
    try:
        _type(plan, record, settings)
    except StoreError:
        raise
    except GuardianError as error:
        _store(record._replace(phase=ContinuationPhase.DONE, typed_at=time.time()), settings, plan)
        _log(plan, events.Event("WARN", "", "continue-failed", cause_of(error)), settings)


def _type(plan: ContinuationPlan, record: Continuation, settings: Settings) -> None:
    agent, text = plan.tracked.agent, text_of(plan, settings)
    if text.startswith(MARK) and (home_path := plan.tracked.belonging.home):
        home = open_home(home_path)
        if home.needs_doorbell(agent.harness):
            text = home.ring_doorbell(text)
    typing = record._replace(
        phase=ContinuationPhase.TYPING, text=text, typed_at=time.time(), tries=record.tries + 1
    )
    is_stored = False

    def store() -> None:
        nonlocal is_stored
        _store(typing, settings, plan)
        is_stored = True

    result = submit.submit(agent.endpoint, text, agent.pid, settings, store)
    if result.state is not SubmitState.DEFERRED:
        _conclude(plan, typing, result, settings)
    elif is_stored:  # the pane changed at the last moment, and nothing was typed
        with open_store(settings) as db, transaction(db):
            continuations.put(db, record)
            if plan.request:
                continuations.request(db, plan.request.conversation, plan.request.text)


def _store(record: Continuation, settings: Settings, answered: ContinuationPlan | None = None) -> None:
    with open_store(settings) as db, transaction(db):
        continuations.put(db, record)
        if answered and answered.request:
            continuations.drop_request(db, answered.request)


def _conclude(plan: ContinuationPlan, record: Continuation, result: Submission, settings: Settings) -> None:
    _store(record._replace(phase=ContinuationPhase.DONE), settings)
    if result.state is SubmitState.DELIVERED:
        _log(plan, events.Event("INFO", "", "continued", plan.reason), settings)
    elif result.state is not SubmitState.DEFERRED:
        _log(plan, events.Event("WARN", "", "continue-failed", result.detail), settings)


def _log(plan: ContinuationPlan, event: events.Event, settings: Settings) -> None:
    named = event._replace(
        agent=plan.tracked.agent.name,
        home=plan.tracked.belonging.home,
        detail=f"{plan.tracked.agent.name}: {event.detail}",
    )
    with contextlib.suppress(StoreError), open_store(settings) as db:
        events.record(settings, db, named)
