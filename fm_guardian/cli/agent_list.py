"""`fm-guardian agent list`. Piped, it imports neither Typer nor rich."""

import sys
import time

from fm_guardian import settings
from fm_guardian.agents.states import AgentState
from fm_guardian.cli import json_records
from fm_guardian.cli.output import print_json, warn
from fm_guardian.host.text import format_duration, printable
from fm_guardian.monitor import rounds
from fm_guardian.store.agent_rows import AgentRow

_STYLES: dict[str, str] = {
    AgentState.WORKING: "green",
    AgentState.IDLE: "",
    AgentState.UNKNOWN: "dim",
    AgentState.LIMITED: "yellow",
}


def run(*, as_json: bool) -> int:
    (found, standings), now = rounds.foresee(settings.load()), time.time()
    rows = sorted((each.row(now) for each in standings if each.agent), key=lambda row: row.name)
    if as_json:
        agents = [json_records.agent(row, found.agents[row.fingerprint].status.request) for row in rows]
        print_json({"agents": agents})
        return 0
    if sys.stdout.isatty():
        _show_table(rows, now)
    else:
        for each in rows:
            print("\t".join(map(printable, _columns(each, now))))
    for problem in dict.fromkeys(each.problem for each in rows if each.problem):
        warn(problem)
    return 0


def _columns(row: AgentRow, now: float) -> list[str]:
    return [row.name, row.harness, row.words, format_duration(now - row.since), row.attach or row.where]


def _show_table(rows: list[AgentRow], now: float) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    if not rows:
        print("No agent of yours runs.")
        return
    table = Table(
        "Name", "Program", "State", "For", Column("Attach", overflow="fold"), box=None, pad_edge=False
    )
    for each in rows:
        name, harness, state, lasted, attach = (Text(printable(column)) for column in _columns(each, now))
        state.stylize(_STYLES.get(each.state, "red"))
        if each.next:
            state.append(f"\n{each.next.words(now)}", "bold" if each.needs_person else "dim")
        table.add_row(name, harness, state, lasted, attach)
    Console().print(table)
