"""A fleet's plan as TAB lines, as JSON, or as a table on a terminal."""

import shlex
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

from fm_guardian.cli.output import print_json, warn
from fm_guardian.guardian import commands, monitor_check
from fm_guardian.guardian.plan import Plan
from fm_guardian.guardian.survey import StoredState
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings
from fm_guardian.store.agent_rows import AgentRow


class AgentStep(NamedTuple):
    agent: str
    action: str
    at: float
    reason: str
    command: str

    @property
    def note(self) -> str:
        when = time.strftime(" at %b %d %H:%M:%S", time.localtime(self.at)) if self.at > time.time() else ""
        return f"DRY-RUN {self.action} {self.agent}{when} ({self.reason}): {self.command}"


def show(
    settings: Settings,
    plans: Sequence[Plan],
    stored: StoredState,
    *,
    only_homes: bool = False,
    dry_run: bool,
    as_json: bool,
) -> None:
    """`only_homes` leaves out the agents that are not of these plans' homes."""
    agents = [row for plan in plans for row in plan.case.agents] if only_homes else stored.agents
    monitor = stored.monitor
    if monitor.problem:
        repair = f"A pass runs `{monitor_check.repair_command(monitor)}`."
        warn(monitor.problem, "" if only_homes else repair)
    steps = _agent_steps(settings, agents) if dry_run else []
    if as_json:
        from fm_guardian.cli import json_records

        homes, listed = list(map(json_records.plan, plans)), list(map(json_records.agent, agents))
        print_json(
            {
                "dry_run": dry_run,
                "homes": homes,
                "agents": listed,
                "agent_steps": [step._asdict() for step in steps],
                "monitor": monitor,
            }
        )
    elif sys.stdout.isatty():
        from fm_guardian.cli import screens

        if plans:
            screens.plan_table([(plan, notes(plan, dry_run)) for plan in plans])
        if plans and agents:
            print()
        if agents or not plans:
            screens.show(screens.agent_table(agents))
        for step in steps:
            print(printable(step.note, 10_000))
    else:
        lines = [line for plan in plans for line in _tab_lines(plan, dry_run)]
        if settings.watch == "all":
            lines += map(_agent_line, agents)
        lines += (f"  {printable(step.note, 10_000)}" for step in steps)
        if lines:
            print("\n".join(lines))


def _agent_steps(settings: Settings, agents: Sequence[AgentRow]) -> list[AgentStep]:
    """What the monitor will do for each agent, now or after a wait."""
    shown = {row.fingerprint for row in agents if row.ended or row.next}
    if not shown or not (settings.restore or settings.restore_main or settings.auto_continue):
        return []  # which spares the imports below
    from fm_guardian.monitor import actions, rounds

    found = []
    _, standings = rounds.foresee(settings._replace(dry_run=False), scan=False, as_if_monitored=True)
    for each, life, owner, _ in standings:
        if not (each and owner and each.agent.fingerprint in shown):
            continue
        agent, at = each.agent, life.due_at or time.time()
        if life.plan and life.plan.is_planned:
            found.append(AgentStep(agent.name, "restore", at, life.plan.reason, life.plan.command))
        elif life.due_at:
            menu = "close its limit menu, then " if each.status.menu_open else ""
            text = shlex.quote(actions.text_for(each, life, settings))
            keys = f"{menu}type {text} into {agent.target or agent.pane}"
            if agent.terminal:
                keys = f"send {text} through its daemon"
            found.append(AgentStep(agent.name, "continue", at, life.reason, keys))
    return found


def _agent_line(row: AgentRow) -> str:
    fields = {
        "agent": row.name,
        "harness": row.harness,
        "state": row.state,
        "cause": row.cause,
        "home": row.home,
    }
    return "\t".join(f"{key}={printable(value, 4096) or '-'}" for key, value in fields.items())


def notes(plan: Plan, dry_run: bool) -> list[str]:
    """The lines that follow a home's row: its steps, alarms and problems."""
    if dry_run:
        found = [f"DRY-RUN {step}: {commands.describe(plan, step)}" for step in plan.steps]
        found += [f"DRY-RUN escalate: {alarm.cause}" for alarm in plan.alarms]
    else:
        found = [f"ALARM: {alarm.cause}" for alarm in plan.alarms]
    return found + [f"PROBLEM: {problem}" for problem in plan.case.facts.problems]


def _tab_lines(plan: Plan, dry_run: bool) -> list[str]:
    verdict = plan.verdict
    reason = f"paused-{verdict.reason}" if plan.pause else verdict.reason
    home = printable(plan.case.member.home.path, 4096)
    row = f"home={home}\tclass={verdict.home_class}\taction={verdict.action}\treason={printable(reason)}"
    return [row, *(f"  {printable(note, 10_000)}" for note in notes(plan, dry_run))]
