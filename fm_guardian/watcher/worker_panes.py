"""What each worker is doing: by its agent's state or, where the observer knows none, by its pane.

It waits on tmux, so it runs off the watcher's loop.
"""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fm_guardian.agents.occupancy import PaneSummary, survey
from fm_guardian.agents.states import AgentStatus
from fm_guardian.home import stale
from fm_guardian.home.meta import Task
from fm_guardian.home.stale import Activity
from fm_guardian.home.task_record import WorkerPin
from fm_guardian.host import files
from fm_guardian.observe.home_agents import HomeAgents
from fm_guardian.observe.homes import choose_server
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.panes import tmux, tmux_servers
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
    statuses = {task_id: each.status for task_id, each in agents.by_task.items()}
    pins = {
        task.id: pin for task in tasks if (pin := _pin(task, agents.by_task.get(task.id), pins.get(task.id)))
    }
    unclear = [task for task in tasks if not _tells_enough(statuses.get(task.id))]
    seen = _survey_panes(unclear, pins, agents.session.agent.socket if agents.session else "", settings)
    return {
        task.id: judge_pane(statuses.get(task.id), seen.get(task.id))._replace(pin=pins.get(task.id))
        for task in tasks
    }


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


def _tells_enough(status: AgentStatus | None) -> bool:
    return status is not None and not status.ended and stale.activity_in(status) is not None


def _survey_panes(
    tasks: Sequence[Task], pins: Mapping[str, WorkerPin], session_socket: str, settings: Settings
) -> dict[str, PaneSummary]:
    """A record names no server, so a task that never had an agent is sought on every one."""
    sought = {task.id for task in tasks if task.backend == "tmux" and task.id not in pins}
    running = [server.socket for server in tmux.servers()] if sought else []
    sockets = running or [tmux_servers.socket_of(os.environ)]
    places = {}
    for task in tasks:
        pin, named = pins.get(task.id), Endpoint(task.backend, task.target)
        if task.id in sought:
            places[task.id] = [named._replace(socket=socket) for socket in sockets]
        elif pin and pin.agent.pane and not pin.ended_at:
            places[task.id] = [pin.agent.endpoint]
        else:
            places[task.id] = [named._replace(socket=pin.agent.socket if pin else "")]
    seen = survey({place: task.get("harness") for task in tasks for place in places[task.id]}, settings)
    return {
        task.id: _its_pane(task, {place.socket: seen[place] for place in places[task.id]}, session_socket)
        if task.id in sought
        else seen[places[task.id][0]]
        for task in tasks
    }


def _its_pane(task: Task, by_socket: Mapping[str, PaneSummary], session_socket: str) -> PaneSummary:
    there = {socket for socket, pane in by_socket.items() if pane.occupant.state is not OccupantKind.MISSING}
    if chosen := choose_server(task, there, session_socket):
        return by_socket[chosen]
    if there and not task.names_pane_by_id:
        problem = f"{len(there)} tmux servers may have a window {task.endpoint}"
        return PaneSummary(Occupant(OccupantKind.UNKNOWN, detail=problem), None, "")
    return PaneSummary(Occupant(OccupantKind.MISSING), False, "")
