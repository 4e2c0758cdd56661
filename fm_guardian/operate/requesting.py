"""Asking the monitor to act on an agent, and waiting for its answer. `agent restore` and `agent forget`."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fm_guardian.agents.states import AgentState
from fm_guardian.errors import GuardianError
from fm_guardian.host.service import Service, interrupt_on_signals
from fm_guardian.host.waiting import poll_until
from fm_guardian.monitor import restore_policy, rounds
from fm_guardian.monitor.service import Monitor
from fm_guardian.observe import roster
from fm_guardian.observe.roster import Roster
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.settings import Settings
from fm_guardian.store import requests
from fm_guardian.store.agent_rows import RestoreAction, RestorePlan, RestoreReason
from fm_guardian.store.database import open_store
from fm_guardian.store.monitor_lock import MonitorLock
from fm_guardian.store.requests import Request, RequestKind, Settled

_PATIENCE, _RESTORE_PATIENCE = 75, 300  # seconds; each has an outcome well within that
_POLL = 0.1


class RestoreAnswer(NamedTuple):
    name: str
    command: str
    problem: str = ""  # why it is not, or would not be, restored
    attach: str = ""
    doubt: str = ""  # why it was only reopened
    by_hand: str = ""


def choose(settings: Settings, names: Sequence[str]) -> list[tuple[WatchedAgent, RestorePlan]]:
    """The named agents, each with its plan if it were asked for. With no names, all crashed ones of ours."""
    found, standings = rounds.foresee(settings, as_if_asked=True)
    plans = {each.agent.agent.fingerprint: each.life.plan for each in standings if each.agent}
    crashed = (each for each in found.watched(settings) if each.status.state is AgentState.CRASHED)
    asked = [
        _ended(found, name, "Only an agent that has ended can be restored.") for name in dict.fromkeys(names)
    ]
    return [
        (each, plan)
        for each in asked or sorted(crashed, key=restore_policy.precedence)
        if (plan := plans[each.agent.fingerprint])
        and (names or plan.reason is not RestoreReason.OTHER_REPAIRER)
    ]


def foresee(ended: WatchedAgent, plan: RestorePlan) -> RestoreAnswer:
    problem = "it is being restored already" if plan.action is RestoreAction.AWAIT_START else plan.detail
    by_hand = "" if plan.is_under_way else plan.by_hand
    return RestoreAnswer(ended.agent.name, plan.command, problem, plan.attach, by_hand=by_hand)


def restore(settings: Settings, ended: WatchedAgent, plan: RestorePlan) -> RestoreAnswer:
    if plan.action is not RestoreAction.RESTORE:
        return foresee(ended, plan)
    answer = ask(settings, RequestKind.RESTORE, ended).answer
    return RestoreAnswer(
        ended.agent.name, plan.command, answer.problem, answer.attach, answer.doubt, plan.by_hand
    )


def forget(settings: Settings, name: str) -> None:
    """Drop an agent that has ended, and close its incidents."""
    ended = _ended(roster.look(settings), name, "To leave it alone, pause it or add it to agents.ignore.")
    if problem := ask(settings, RequestKind.FORGET, ended).answer.problem:
        raise GuardianError(f"{name} was not forgotten: {problem}", "See `fm-guardian status`.")


def ask(settings: Settings, kind: RequestKind, each: WatchedAgent, stop: str = "", text: str = "") -> Settled:
    """A request that has no answer when its command ends is withdrawn."""
    with open_store(settings) as db:
        request = requests.add(db, Request(0, kind, each.agent.fingerprint, stop, text, each.agent.name))
        requests.wake_monitor(db)

    def settled() -> list[Settled]:
        with open_store(settings, write=False) as db:
            return requests.settled(db, "id = ?", request)

    patience = _RESTORE_PATIENCE if kind is RequestKind.RESTORE else _PATIENCE
    try:
        with interrupt_on_signals(), contextlib.closing(MonitorLock(settings)) as lock:
            if lock.take():
                _stand_in(settings, lock, settled, patience)
            else:
                poll_until(settled, patience, _POLL)
    finally:
        with open_store(settings) as db:
            requests.withdraw(db, request, "the monitor did not answer in time")
    if not (found := settled()):
        raise GuardianError("the store was lost, and the outcome with it", "See `fm-guardian status`.")
    return found[0]


def _stand_in(settings: Settings, lock: MonitorLock, is_done: Callable[[], object], patience: float) -> None:
    """No monitor runs, so be one until the request is answered. It starts and types nothing else."""
    service, deadline = Service(), time.monotonic() + patience

    def after_round(_: Roster) -> None:
        lock.beat()
        if is_done() or time.monotonic() > deadline:
            service.stop()

    with contextlib.closing(Monitor(service, settings, on_round=after_round, only_asked=True)):
        service.run()


def named(found: Roster, name: str) -> WatchedAgent:
    each = next((each for each in found.agents.values() if each.agent.name == name), None)
    if each is None:
        raise GuardianError(f"there is no agent called {name}", "`fm-guardian agent list` shows their names.")
    return each


def _ended(found: Roster, name: str, if_it_runs: str) -> WatchedAgent:
    if not (each := named(found, name)).status.ended:
        raise GuardianError(f"{name} still runs", if_it_runs)
    return each
