"""`fm-guardian agent list`. Piped, it imports neither Typer nor rich."""

import shlex
import sys
import time

from fm_guardian import settings
from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.scanner import Scanner
from fm_guardian.agents.states import AgentState
from fm_guardian.agents.wording import describe
from fm_guardian.cli.output import print_json, warn
from fm_guardian.host.text import format_duration, printable

_STYLES = {
    AgentState.WORKING: "green",
    AgentState.IDLE: "",
    AgentState.UNKNOWN: "dim",
    AgentState.LIMITED: "yellow",
}


def run(*, as_json: bool) -> int:
    observations, now = Scanner(settings.load()).scan(), time.time()
    if as_json:
        print_json({"agents": [json_fields(each) for each in observations]})
        return 0
    if sys.stdout.isatty():
        _show_table(observations, now)
    else:
        for each in observations:
            print("\t".join(map(printable, _columns(each, now))))
    for problem in dict.fromkeys(each.status.problem for each in observations if each.status.problem):
        warn(problem)
    return 0


def home_of(agent: Agent) -> str | None:
    """The path of the home that the agent belongs to. Agents are not yet matched to homes."""
    return None


def json_fields(observation: Observation) -> dict[str, object]:
    agent, status = observation
    return {
        "name": agent.name,
        "harness": agent.harness,
        "pid": agent.pid,
        "pane": agent.pane or None,
        "socket": agent.socket or None,
        "target": agent.target or agent.pane or None,
        "cwd": agent.cwd or None,
        "home": home_of(agent),
        "conversation": agent.conversation or None,
        "state": status.state,
        "cause": status.cause or None,
        "since": status.since,
        "until": status.until,
        "evidence": status.evidence,
    }


def _columns(observation: Observation, now: float) -> list[str]:
    agent, status = observation
    lasted = format_duration(now - status.since)
    return [agent.name, agent.harness, describe(status, now), lasted, shlex.join(agent.attach_command)]


def _show_table(observations: list[Observation], now: float) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    if not observations:
        print("No agent of yours runs in tmux.")
        return
    table = Table(
        "Name", "Program", "State", "For", Column("Attach", overflow="fold"), box=None, pad_edge=False
    )
    for each in observations:
        name, harness, state, lasted, attach = (Text(printable(column)) for column in _columns(each, now))
        state.stylize(_STYLES.get(each.status.state, "red"))
        table.add_row(name, harness, state, lasted, attach)
    Console().print(table)
