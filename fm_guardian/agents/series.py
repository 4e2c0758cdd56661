"""What one headless run came to, and what that makes of its series: the runs of one unit or folder. Pure."""

import signal
from collections.abc import Iterable
from typing import NamedTuple

from fm_guardian.agents.agent import SERIES, Agent, Observation
from fm_guardian.agents.states import AgentState, AgentStatus, EvidenceSource, StateCause
from fm_guardian.host.files import short_hash

_ASKED_TO_END = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGPIPE)
_MOST_FAILING = 100  # as when each run has a folder of its own
_STEADY_AFTER = 60  # seconds without a failure
_NOTED_EVERY = 300  # seconds between changes to a series whose runs all fail alike


def verdict(turn: AgentStatus | None, code: int | None, now: float, *, left_pid_file: bool) -> AgentStatus:
    """How a run ended: `idle` is a success, and `quit` is neither that nor a failure.

    `turn` is the last in its transcript. `code` is its exit status, if the kernel gave one.
    """
    ended = AgentStatus(AgentState.QUIT, source=EvidenceSource.PROCESS, since=turn.since if turn else now)
    number = -code if code and code < 0 else code - 128 if code and 128 < code < 160 else 0
    if turn and turn.failed:
        return turn
    if number in _ASKED_TO_END or (turn and turn.state is AgentState.QUIT):
        return ended
    is_open = turn is not None and turn.in_turn
    if number or (code is None and is_open and left_pid_file):
        remark = f"it died of signal {number}" if number else "it left its turn open"
        return ended._replace(state=AgentState.CRASHED, cause=StateCause.KILLED, since=now, remark=remark)
    if code:
        remark = f"it exited with status {code}"
        return ended._replace(state=AgentState.ERROR, cause=StateCause.OTHER, since=now, remark=remark)
    return ended._replace(state=AgentState.IDLE) if code == 0 or (turn and not is_open) else ended


def series_of(run: Agent, standing: Iterable[Agent]) -> Agent:
    """The agent that stands for the run. A run that nobody saw has no known unit, so its folder decides."""
    for each in standing:
        by_unit = each.unit is not None and run.unit is not None and (each.unit or run.unit)
        is_same = each.unit == run.unit if by_unit else each.cwd == run.cwd
        if each.is_series and each.harness == run.harness and is_same:
            if each.unit is not None or run.unit is None:
                return each
            return _as_series(run)._replace(fingerprint=each.fingerprint)
    return _as_series(run)


def _as_series(run: Agent) -> Agent:
    return run._replace(
        fingerprint=f"{SERIES}{run.harness}:{short_hash(run.unit or f'{run.unit is None} {run.cwd}')}",
        window_name=(run.unit or "").removesuffix(".service"),
        where=f"headless in the unit {run.unit}" if run.unit else "headless",
        conversation="",
        transcript="",
        pid_file="",
    )


def after(failure: AgentStatus | None, run: AgentStatus) -> AgentStatus | None:
    """The status of a series, given the failure that stood and news of a run. None if nothing changes.

    Its `key` lists the causes since the last success, in the order in which each first came.
    """
    run = run._replace(ended=True, stop_id="runs", progress_at=max(run.since, run.progress_at))
    if not has_failed(run):
        was_only_hung = failure is not None and failure.key in (StateCause.NO_PROGRESS, StateCause.LOOP)
        if failure is None or not (run.state is AgentState.IDLE or was_only_hung):
            return None
        return run if run.state is AgentState.QUIT else run._replace(state=AgentState.IDLE)
    cause = run.cause or run.state
    if failure is None:
        return run._replace(key=cause)
    is_vague = run.cause is StateCause.OTHER and run.source is EvidenceSource.PROCESS
    is_same = (failure.cause or failure.state) == cause and abs((run.until or 0) - (failure.until or 0)) < 120
    if is_same or is_vague:
        is_stale = run.progress_at - failure.progress_at > _NOTED_EVERY
        return failure._replace(progress_at=run.progress_at) if is_stale else None
    return run._replace(since=failure.since, key=" ".join(dict.fromkeys([*failure.key.split(), cause])))


class Record(NamedTuple):
    """How the runs of a folder have gone lately."""

    failed_at: float = 0
    has_recovered: bool = False  # since then
    is_unsteady: bool = False  # it has failed again soon after a success


def weigh(record: Record, run: AgentStatus) -> tuple[Record, bool]:
    """The new record, and whether the run counts. A success among failures does not, or each is news."""
    at = max(run.since, run.progress_at)
    is_soon = at - record.failed_at < _STEADY_AFTER
    if has_failed(run):
        return Record(at, False, is_soon and (record.has_recovered or record.is_unsteady)), True
    if run.state is not AgentState.IDLE:
        return record, True
    return record._replace(has_recovered=True), not (is_soon and record.is_unsteady)


def has_failed(status: AgentStatus) -> bool:
    return status.failed or status.state in (AgentState.CRASHED, AgentState.STALLED)


def in_order(news: Iterable[Observation]) -> list[Observation]:
    return sorted(news, key=lambda each: max(each.status.since, each.status.progress_at))


def follow(failing: dict[str, Observation], news: Iterable[Observation]) -> list[Observation]:
    """Apply the news of runs to the failing series, by fingerprint. Returns those that have changed."""
    changed = {}
    for run, status in in_order(news):
        agent = series_of(run, (each.agent for each in failing.values()))
        last = failing.get(key := agent.fingerprint)
        if not last and len(failing) >= _MOST_FAILING:
            continue
        if last and status.state in (AgentState.WORKING, AgentState.QUIT) and run.pid != last.agent.pid:
            continue  # it says nothing of the run that hangs
        new = after(last.status if last else None, status)
        if new or (last and agent != last.agent):
            changed[key] = failing[key] = Observation(agent, new or failing[key].status)
        if new and not has_failed(new):
            del failing[key]
    return list(changed.values())
