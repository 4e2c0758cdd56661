"""A fleet's plan as TAB lines, as JSON, or as a table on a terminal."""

import sys
from collections.abc import Sequence

from fm_guardian.cli.output import print_json
from fm_guardian.guardian import commands
from fm_guardian.guardian.plan import Plan
from fm_guardian.host.text import printable


def show(plans: Sequence[Plan], *, dry_run: bool, as_json: bool) -> None:
    if as_json:
        from fm_guardian.cli import json_records

        print_json({"dry_run": dry_run, "homes": [json_records.plan(plan) for plan in plans]})
    elif sys.stdout.isatty():
        from fm_guardian.cli import screens

        screens.plan_table([(plan, notes(plan, dry_run)) for plan in plans])
    else:
        print("\n".join(line for plan in plans for line in _tab_lines(plan, dry_run)))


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


def away_state(plan: Plan) -> str:
    away = plan.case.facts.away
    if not away.on:
        return "off"
    if away.returning:
        return "returning"
    return "on" if away.daemon else "no-daemon"


def watcher_state(plan: Plan) -> str:
    watcher = plan.case.facts.watcher
    if watcher.keeper:
        return "keeper"
    if not watcher.pid:
        return "none"
    return "transient" if watcher.transient else "running"
