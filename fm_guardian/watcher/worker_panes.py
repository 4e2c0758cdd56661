"""What each worker is doing: by its agent's state or, where the observer knows none, by its pane.

It waits on tmux, so it runs off the watcher's loop.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fm_guardian.agents.occupancy import PaneSummary, survey
from fm_guardian.agents.states import AgentState, AgentStatus
from fm_guardian.home import stale
from fm_guardian.home.meta import Task
from fm_guardian.home.stale import Activity
from fm_guardian.home.task_record import WorkerPin
from fm_guardian.host import files
from fm_guardian.observe.home_agents import HomeAgents
from fm_guardian.observe.homes import choose_server
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.panes import tmux
from fm_guardian.panes.model import Endpoint, Occupant, OccupantKind
from fm_guardian.settings import Settings


class WorkerPane(NamedTuple):
    activity: Activity
    screen_hash: str = ""  # only where nothing else tells busy from idle
    problem: str = ""
    status: AgentStatus | None = None  # where its agent's state is known
    pin: WorkerPin | None = None


def look(
    tasks: Sequence[Task], agents: HomeAgents, pins: Mapping[str, WorkerPin], settings: Settings
) -> dict[str, WorkerPane]:
    """`tasks` are those with a pane on this machine."""
    session_socket = agents.session.agent.socket if agents.session else ""
    panes = {}
    for task in tasks:
        found = agents.by_task.get(task.id)
        status, pin = found.status if found else None, _pin(task, found, pins.get(task.id))
        if pin and status and not status.ended and status.state is not AgentState.UNKNOWN:
            panes[task.id] = judge_pane(status, None)._replace(pin=pin)
        else:
            panes[task.id] = WorkerPane(Activity.UNKNOWN, status=status, pin=pin)
    unclear = [task for task in tasks if panes[task.id].activity == Activity.UNKNOWN]
    needs_search = any(task.backend == "tmux" and not panes[task.id].pin for task in unclear)
    sockets = {server.socket for server in tmux.servers()} if needs_search else set()
    places = {task.id: _places(task, panes[task.id], sockets) for task in unclear}
    seen = survey({place: task.get("harness") for task in unclear for place in places[task.id]}, settings)
    for task in unclear:
        by_socket, pin = {place.socket: seen[place] for place in places[task.id]}, panes[task.id].pin
        is_known = pin or "" in by_socket
        summary = seen[places[task.id][0]] if is_known else _its_pane(task, by_socket, session_socket)
        panes[task.id] = judge_pane(panes[task.id].status, summary)._replace(pin=pin)
    return panes


def judge_pane(status: AgentStatus | None, pane: PaneSummary | None) -> WorkerPane:
    """Pure."""
    activity = stale.activity_of(pane) if pane else Activity.UNKNOWN
    if status and status.ended:
        return WorkerPane(Activity.MISSING if activity == Activity.MISSING else Activity.SHELL, status=status)
    if status and (known := stale.activity_in(status)):
        return WorkerPane(known, status=status)
    if pane is None or (status and activity in (Activity.MISSING, Activity.SHELL)):
        return WorkerPane(Activity.UNKNOWN, problem="its agent runs, but its pane was not found")
    if activity == Activity.IDLE and not (pane.occupant.state == OccupantKind.AGENT and pane.busy is False):
        # Only the letters count, so that a clock or a spinner is not taken for work.
        return WorkerPane(activity, files.short_hash(re.sub(r"[\W\d_]+", "", pane.screen)))
    return WorkerPane(activity, problem=pane.occupant.detail or "its screen could not be captured")


def _pin(task: Task, found: WatchedAgent | None, before: WorkerPin | None) -> WorkerPin | None:
    if found is None:  # it was quit or forgotten. Its pin still names its server.
        return before._replace(ended_at=before.ended_at or before.agent.started_at) if before else None
    return WorkerPin(task.endpoint, found.agent, found.status.since if found.status.ended else 0)


def _places(task: Task, pane: WorkerPane, tmux_sockets: set[str]) -> list[Endpoint]:
    """Where the task's pane may be. Its record names no server."""
    if pane.pin and pane.pin.agent.pane and not pane.pin.ended_at:
        return [pane.pin.agent.endpoint]
    sockets = {pane.pin.agent.socket} if pane.pin else tmux_sockets if task.backend == "tmux" else set()
    return [Endpoint(task.backend, task.target, socket) for socket in sorted(sockets or {""})]


def _its_pane(task: Task, by_socket: Mapping[str, PaneSummary], session_socket: str) -> PaneSummary:
    there = {socket for socket, pane in by_socket.items() if pane.occupant.state is not OccupantKind.MISSING}
    if chosen := choose_server(task, there, session_socket):
        return by_socket[chosen]
    if there and not task.names_pane_by_id:
        problem = f"{len(there)} tmux servers may have a window {task.endpoint}"
        return PaneSummary(Occupant(OccupantKind.UNKNOWN, detail=problem), None, "")
    return PaneSummary(Occupant(OccupantKind.MISSING), False, "")
