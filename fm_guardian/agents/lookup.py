"""Picking one live agent out of a scan: by a process, by a pane, or as the one that ran a command."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from typing import TypeVar

from fm_guardian.agents import finding
from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.registry import PROGRAMS, harness_of
from fm_guardian.host import proc
from fm_guardian.panes.backends import BACKENDS, own_endpoints
from fm_guardian.panes.model import Endpoint

T = TypeVar("T")


def by_pid(observations: Iterable[Observation], pid: int) -> Observation | None:
    return ancestor_in({each.agent.fingerprint: each for each in observations if not each.status.ended}, pid)


def ancestor_in(live: Mapping[str, T], pid: int) -> T | None:
    """Of these agents, by fingerprint, the one that is this process or one of its ancestors.

    The search ends at a helper: a shared daemon is the child of whichever agent started it first.
    """
    with contextlib.suppress(OSError):
        for process in proc.ancestors(pid):
            if process.fingerprint in live:
                return live[process.fingerprint]
            if harness_of(process) and not finding.is_agent(process):
                return None
    return None


def by_endpoint(observations: Iterable[Observation], endpoint: Endpoint) -> Observation | None:
    """The agent in that pane, or the oldest in that window."""
    found = [each for each in observations if not each.status.ended and is_at(each.agent, endpoint)]
    return min(found, key=lambda each: each.agent.started_at, default=None)


def is_at(agent: Agent, endpoint: Endpoint) -> bool:
    """Whether the endpoint names the agent's pane or window, by the names that those had at the last scan.

    An endpoint without a socket matches on any server: a task's record does not name one.
    """
    if endpoint.backend != agent.backend or endpoint.backend not in BACKENDS:
        return False
    if endpoint.socket and os.path.realpath(endpoint.socket) != os.path.realpath(agent.socket):
        return False
    return endpoint.target in names_of(agent)


def names_of(agent: Agent) -> set[str]:
    """Every target that names the agent's pane or window."""
    window_index, _, number = agent.target.rpartition(".")
    by_name = {agent.window, f"{agent.window}.", f"{agent.window}.{number}"} if agent.window else set()
    return {agent.pane, agent.target, window_index, *by_name} - {""}


def by_caller(
    observations: Iterable[Observation], environ: Mapping[str, str], pid: int | None = None
) -> Observation | None:
    """The agent that ran a command with this environment. Give its `pid` if that is in our pid namespace.

    A command that a shared daemon runs has the daemon's ancestors and pane, so only its conversation counts.
    """
    live = [each for each in observations if not each.status.ended]
    if pid is not None and (found := by_pid(live, pid)):
        return found
    for program in PROGRAMS.values():
        variables = program.records.conversation_variables if program.records else ()
        if named := {environ[name] for name in variables if environ.get(name)}:
            same_program = [each for each in live if each.agent.harness == program.name]
            proven = [each for each in same_program if each.agent.conversation in named]
            return proven[0] if len(proven) == 1 else None
    return next(filter(None, (by_endpoint(live, endpoint) for endpoint in own_endpoints(environ))), None)
