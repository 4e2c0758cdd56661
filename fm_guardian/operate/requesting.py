"""`agent restore` and `agent forget`: asking the monitor, and waiting for its answer."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fm_guardian.agents.states import AgentState
from fm_guardian.errors import GuardianError
from fm_guardian.host.service import Service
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
from fm_guardian.store.requests import Answer, RequestKind

_PATIENCE = {
    RequestKind.RESTORE: 300,
    RequestKind.FORGET: 30,
}  # seconds; a start has an outcome well within it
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
    named = [
        _ended(found, name, "Only an agent that has ended can be restored.") for name in dict.fromkeys(names)
    ]
    return [
        (each, plan)
        for each in named or sorted(crashed, key=restore_policy.precedence)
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
    answer = ask(settings, RequestKind.RESTORE, ended)
    return RestoreAnswer(
        ended.agent.name, plan.command, answer.problem, answer.attach, answer.doubt, plan.by_hand
    )


def forget(settings: Settings, name: str) -> None:
    """Drop an agent that has ended, and close its incidents."""
    ended = _ended(roster.look(settings), name, "To leave it alone, pause it or add it to agents.ignore.")
    if problem := ask(settings, RequestKind.FORGET, ended).problem:
        raise GuardianError(f"{name} was not forgotten: {problem}", "See `fm-guardian status`.")


def ask(settings: Settings, kind: RequestKind, agent: WatchedAgent) -> Answer:
    """A request that has no answer when its command ends is withdrawn."""
    with open_store(settings) as db:
        request = requests.add(db, kind, agent.agent.fingerprint)

    def answer() -> Answer | None:
        with open_store(settings, write=False) as db:
            return requests.answer_to(db, request)

    try:
        with contextlib.closing(MonitorLock(settings)) as lock:
            if lock.take():
                _stand_in(settings, lock, answer, _PATIENCE[kind])
            else:
                poll_until(answer, _PATIENCE[kind], _POLL)
        return answer() or Answer(request, "the monitor did not answer in time")
    finally:
        with open_store(settings) as db:
            requests.remove(db, request)


def _stand_in(settings: Settings, lock: MonitorLock, is_done: Callable[[], object], patience: float) -> None:
    """No monitor runs, so be one until the request is answered. It starts and types nothing else."""
    service, deadline = Service(), time.monotonic() + patience

    def after_round(_: Roster) -> None:
        lock.beat()
        if is_done() or time.monotonic() > deadline:
            service.stop()

    with contextlib.closing(Monitor(service, settings, on_round=after_round, only_asked=True)):
        service.run()


def _ended(found: Roster, name: str, if_it_runs: str) -> WatchedAgent:
    each = next((each for each in found.agents.values() if each.agent.name == name), None)
    if each is None:
        raise GuardianError(f"there is no agent called {name}", "`fm-guardian agent list` shows their names.")
    if not each.status.ended:
        raise GuardianError(f"{name} still runs", if_it_runs)
    return each
