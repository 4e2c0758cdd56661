"""A fleet's plan as TAB lines, as JSON, or as a table on a terminal."""

import sys
from collections.abc import Sequence

from fm_guardian.cli.output import print_json
from fm_guardian.guardian import commands
from fm_guardian.guardian.plan import Plan
from fm_guardian.host.text import printable


def show(plans: Sequence[Plan], *, dry_run: bool, as_json: bool) -> None:
    if as_json:
        print_json({"dry_run": dry_run, "homes": [record(plan) for plan in plans]})
    elif sys.stdout.isatty():
        from fm_guardian.cli import screens

        screens.plan_table([(plan, notes(plan, dry_run)) for plan in plans])
    else:
        print("\n".join(line for plan in plans for line in _lines(plan, dry_run)))


def record(plan: Plan) -> dict[str, object]:
    member, verdict = plan.case.member, plan.verdict
    return {
        "home": member.home.path,
        "role": "secondmate" if member.task else "main",
        "id": member.task.id if member.task else None,
        "remote_host": member.remote_host or None,
        "class": verdict.home_class,
        "action": verdict.action,
        "reason": verdict.reason,
        "explanation": verdict.explanation,
        "paused": plan.pause is not None,
        "problems": list(plan.case.facts.problems),
        "steps": [{"step": step, "command": commands.describe(plan, step)} for step in plan.steps],
        "alarms": [{"kind": alarm.kind, "cause": alarm.cause, "fix": alarm.fix} for alarm in plan.alarms],
    }


def notes(plan: Plan, dry_run: bool) -> list[str]:
    found = [f"DRY-RUN {step}: {commands.describe(plan, step)}" for step in plan.steps if dry_run]
    found += [f"{'DRY-RUN escalate' if dry_run else 'ALARM'}: {alarm.cause}" for alarm in plan.alarms]
    return found + [f"PROBLEM: {problem}" for problem in plan.case.facts.problems]


def _lines(plan: Plan, dry_run: bool) -> list[str]:
    verdict = plan.verdict
    reason = f"paused-{verdict.reason}" if plan.pause else verdict.reason
    home = printable(plan.case.member.home.path, 4096)
    row = f"home={home}\tclass={verdict.home_class}\taction={verdict.action}\treason={printable(reason)}"
    return [row, *(f"  {printable(note, 10_000)}" for note in notes(plan, dry_run))]
