"""One look at every worker of a home. It waits on tmux, so it runs off the watcher's loop.

A task's record names a window, and that name is used only to find the worker's agent the first time. From
then on the agent itself is followed, whatever is renamed, moved or split.
"""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fm_guardian.agents import lookup
from fm_guardian.agents.agent import Observation
from fm_guardian.agents.occupancy import PaneSummary, survey
from fm_guardian.agents.scanner import Scanner
from fm_guardian.agents.states import UNKNOWN_STATUS, AgentState, AgentStatus
from fm_guardian.errors import cause_of
from fm_guardian.home import meta, stale
from fm_guardian.home.stale import Activity
from fm_guardian.home.task_record import WorkerPin
from fm_guardian.host import clock, files
from fm_guardian.panes.backends import BACKENDS
from fm_guardian.panes.model import Endpoint, OccupantKind
from fm_guardian.settings import Settings


class WorkerPane(NamedTuple):
    activity: Activity
    screen_hash: str = ""  # only where nothing else tells busy from idle
    problem: str = ""
    status: AgentStatus | None = None  # where its agent's state is known
    pin: WorkerPin | None = None


class WorkerSurvey:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._scanner: Scanner | None = None

    def look(self, tasks: Sequence[meta.Task], pins: Mapping[str, WorkerPin]) -> dict[str, WorkerPane]:
        """`tasks` are those with a pane on this machine."""
        pins = {task.id: pins[task.id] for task in tasks if _still_names(task, pins.get(task.id))}
        try:
            return self._look(tasks, pins)
        except OSError as error:
            unreadable = WorkerPane(Activity.UNKNOWN, problem=cause_of(error))
            return {task.id: unreadable._replace(pin=pins.get(task.id)) for task in tasks}

    def _look(self, tasks: Sequence[meta.Task], pins: Mapping[str, WorkerPin]) -> dict[str, WorkerPane]:
        if self._scanner is None:
            self._scanner = Scanner(
                self._settings, [Observation(pin.agent, UNKNOWN_STATUS) for pin in pins.values()]
            )
        agents = _Agents(self._scanner.scan())
        found = {task.id: agents.of_task(task, pins.get(task.id)) for task in tasks}
        # Where no agent's state is known, the pane must tell: it may be gone, a shell or another program.
        unclear = {
            task.id: _endpoint(task, found[task.id]) for task in tasks if not _is_clear(found[task.id])
        }
        harnesses = {unclear[task.id]: task.get("harness") for task in tasks if task.id in unclear}
        summaries = survey(harnesses, self._settings) if harnesses else {}
        panes = {}
        for task in tasks:
            seen, summary = found[task.id], summaries[unclear[task.id]] if task.id in unclear else None
            if seen is None and summary and summary.occupant.state == OccupantKind.MISSING:
                seen = agents.on_another_server(task)
            pin = _pin(task, seen, pins.get(task.id))
            panes[task.id] = judge_pane(seen.status if seen else None, summary)._replace(pin=pin)
        pinned = {pane.pin.agent.fingerprint for pane in panes.values() if pane.pin}
        for each in agents.by_fingerprint.values():
            if each.status.ended and each.agent.fingerprint not in pinned:
                self._scanner.forget(each.agent)
        return panes


class _Agents:
    """The result of one scan, indexed so that a survey does not compare every task with every agent."""

    def __init__(self, observations: list[Observation]) -> None:
        self.by_fingerprint = {each.agent.fingerprint: each for each in observations}
        self._by_name: dict[str, list[Observation]] = {}
        for each in observations:
            for name in lookup.names_of(each.agent):
                self._by_name.setdefault(name, []).append(each)

    def of_task(self, task: meta.Task, pin: WorkerPin | None) -> Observation | None:
        pinned = self.by_fingerprint.get(pin.agent.fingerprint) if pin else None
        if pinned and not pinned.status.ended:
            return pinned
        if task.backend not in BACKENDS:
            return None
        named = BACKENDS[task.backend].named_endpoint(task.endpoint, os.environ)
        candidates = self._by_name.get(task.endpoint, [])
        if pin and pinned:  # only a restart takes its place, and not a teammate that was there before
            candidates = [*self._by_name.get(pin.agent.pane, []), *candidates]
            in_its_pane = lookup.by_endpoint(candidates, pin.agent.endpoint)
            later = [
                each for each in candidates if each.agent.started_at > (pin.ended_at or pinned.status.since)
            ]
            beside = lookup.by_endpoint(later, named._replace(socket=pin.agent.socket))
            return in_its_pane or beside or lookup.by_endpoint(later, named) or pinned
        return lookup.by_endpoint(candidates, named)

    def on_another_server(self, task: meta.Task) -> Observation | None:
        """The agent in a window of that name, if only one server has one. Pane ids repeat on every server."""
        anywhere = Endpoint(task.backend, task.endpoint)
        fitting = [each for each in self._by_name.get(task.endpoint, []) if not each.status.ended]
        if len({each.agent.server for each in fitting}) != 1 or fitting[0].agent.pane == task.endpoint:
            return None
        return lookup.by_endpoint(fitting, anywhere)


def judge_pane(status: AgentStatus | None, pane: PaneSummary | None) -> WorkerPane:
    """What a worker is doing, by its agent's state and, where that is not enough, by its pane. Pure."""
    status = status or (pane.status if pane else None)
    activity = stale.activity_of(pane) if pane else Activity.UNKNOWN
    if status and status.ended:
        gone = activity == Activity.MISSING
        return WorkerPane(Activity.MISSING if gone else Activity.SHELL, status=status)
    if status and (known := stale.activity_in(status)):
        is_busy = pane is not None and pane.busy and known == Activity.IDLE  # the backend says so
        return WorkerPane(Activity.BUSY if is_busy else known, status=status)
    if pane is None or (status and activity in (Activity.MISSING, Activity.SHELL)):
        return WorkerPane(Activity.UNKNOWN, problem="its agent runs, but its pane was not found")
    if activity == Activity.IDLE and not (pane.occupant.state == OccupantKind.AGENT and pane.busy is False):
        # Only the letters count, so that a clock or a spinner is not taken for work.
        return WorkerPane(activity, files.short_hash(re.sub(r"[\W\d_]+", "", pane.screen)))
    return WorkerPane(activity, problem=pane.occupant.detail or "its screen could not be captured")


def _still_names(task: meta.Task, pin: WorkerPin | None) -> bool:
    """Whether a pin still holds. After a reboot the task's window is sought by its name again."""
    return (
        pin is not None and pin.window == task.endpoint and pin.agent.fingerprint.startswith(clock.boot_id())
    )


def _is_clear(seen: Observation | None) -> bool:
    return seen is not None and not seen.status.ended and seen.status.state != AgentState.UNKNOWN


def _endpoint(task: meta.Task, seen: Observation | None) -> Endpoint:
    if seen and seen.agent.pane and not seen.status.ended:
        return seen.agent.endpoint
    return Endpoint(task.backend, task.endpoint, seen.agent.socket if seen else "")


def _pin(task: meta.Task, seen: Observation | None, before: WorkerPin | None) -> WorkerPin | None:
    if seen is None:
        return None
    if not seen.status.ended:
        return WorkerPin(task.endpoint, seen.agent)
    return before if before and before.ended_at else WorkerPin(task.endpoint, seen.agent, seen.status.since)
