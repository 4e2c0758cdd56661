"""`agent restore`: what would be done, and asking for it."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fm_guardian.agents.scanner import Scanner
from fm_guardian.agents.states import AgentState
from fm_guardian.alarms import dispatch
from fm_guardian.errors import GuardianError
from fm_guardian.host import clock, files
from fm_guardian.host.waiting import poll_until
from fm_guardian.monitor import restore_policy
from fm_guardian.monitor.recorder import Recorder
from fm_guardian.monitor.restorer import Restorer
from fm_guardian.observe import roster, watched
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.settings import Settings
from fm_guardian.store import restores
from fm_guardian.store.database import open_store, transaction
from fm_guardian.store.monitor_lock import MonitorLock
from fm_guardian.store.restores import Restore, RestoreAction, RestoreOutcome, RestorePlan, RestoreReason

_PATIENCE = 300  # seconds; a start that is not ready has an outcome well within this
_OPEN = (RestoreOutcome.REQUESTED, RestoreOutcome.PENDING, RestoreOutcome.STARTED)


class RestoreAnswer(NamedTuple):
    name: str
    command: str
    problem: str = ""  # why it is not, or would not be, restored
    attach: str = ""
    doubt: str = ""  # why it was only reopened
    by_hand: str = ""


def choose(settings: Settings, names: Sequence[str]) -> list[tuple[WatchedAgent, RestorePlan]]:
    """The named agents, each with its plan if it were asked for. With no names, all crashed ones of ours."""
    found, restorer = roster.look(settings), Restorer()
    with open_store(settings, write=False) as db:
        restorer.recall(db)
    by_name = {each.agent.name: each for each in found.agents.values()}
    for name in names:
        if name not in by_name:
            raise GuardianError(
                f"there is no agent called {name}", "`fm-guardian agent list` shows their names."
            )
        if not by_name[name].status.ended:
            raise GuardianError(f"{name} still runs", "Only an agent that has ended can be restored.")
    crashed = [each for each in found.watched(settings) if each.status.state is AgentState.CRASHED]
    chosen = []
    for each in [by_name[name] for name in dict.fromkeys(names)] or sorted(
        crashed, key=restore_policy.precedence
    ):
        case = restorer.case(settings, each, found, {})._replace(requested=True)
        plan = restore_policy.decide(case, settings, time.time())
        if names or plan.reason is not RestoreReason.OTHER_REPAIRER:
            chosen.append((each, plan))
    return chosen


def foresee(ended: WatchedAgent, plan: RestorePlan) -> RestoreAnswer:
    problem = "it is being restored already" if plan.action is RestoreAction.AWAIT_START else plan.detail
    by_hand = "" if plan.is_under_way else plan.by_hand
    return RestoreAnswer(ended.agent.name, plan.command, problem, plan.attach, by_hand=by_hand)


def restore(settings: Settings, ended: WatchedAgent, plan: RestorePlan) -> RestoreAnswer:
    """Have the monitor restore it, since only that has its secrets. With no monitor, stand in for one."""
    if plan.action is not RestoreAction.RESTORE:
        return foresee(ended, plan)
    agent = ended.agent
    with _monitor_rounds(settings) as run_round, _requested(settings, ended) as request:

        def look() -> Restore | None:
            run_round()
            with open_store(settings, write=False) as db:
                return next((each for each in restores.since(db, request.at) if each.id == request.id), None)

        last = poll_until(
            look, _PATIENCE, 0.3, done=lambda found: found is None or found.outcome not in _OPEN
        )
    if last is None or last.outcome in _OPEN:
        why = "the monitor did not answer in time" if last else "the monitor did not take it up"
        return RestoreAnswer(agent.name, plan.command, f"{why}; see `fm-guardian status`")
    return RestoreAnswer(agent.name, plan.command, last.problem, last.attach, last.doubt, plan.by_hand)


@contextlib.contextmanager
def _requested(settings: Settings, ended: WatchedAgent) -> Iterator[Restore]:
    """A request that nobody has taken up is withdrawn when its command ends."""
    agent, now = ended.agent, clock.now()
    request = Restore(
        0, agent.fingerprint, agent.name, RestoreOutcome.REQUESTED, now.wall, now.boot, by_hand=True
    )
    with open_store(settings) as db:
        request = restores.put(db, request)
    try:
        files.write(f"{settings.state_dir}/{restores.REQUEST_FILE}", "", sync=False)
        yield request
    finally:
        with open_store(settings) as db, transaction(db):
            if request in restores.since(db, request.at):
                restores.drop(db, request)


@contextlib.contextmanager
def _monitor_rounds(settings: Settings) -> Iterator[Callable[[], None]]:
    """Gives a function that does one round of the monitor's work, or nothing if a monitor runs."""
    lock = MonitorLock(settings)
    if not lock.take():
        yield lambda: None
        return
    only_by_hand = settings._replace(restore=False, restore_main=False)
    with open_store(settings, write=False) as db:
        known = watched.recall(db)
    recorder, scanner = Recorder(known, ""), Scanner(settings, [each.observation for each in known.values()])

    def run_round() -> None:
        seen = scanner.scan()
        for each in seen:
            if each.status.ended:
                scanner.forget(each.agent)
        if job := recorder.run(only_by_hand, seen, ()).restore:
            recorder.restorer.start(settings, job)
        lock.beat()

    try:
        yield run_round
    finally:
        recorder.mark_unattended(settings)
        lock.release()
    with open_store(settings) as db:
        dispatch.send_due(settings, db)
