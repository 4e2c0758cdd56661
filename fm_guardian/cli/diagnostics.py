"""`status`, `report` and `doctor`."""

import time
from typing import Annotated

import typer

from fm_guardian.cli import json_records
from fm_guardian.cli.options import FleetOption, JsonOption, seconds
from fm_guardian.cli.output import print_json
from fm_guardian.settings import load

app = typer.Typer()
PANEL = "Look"


@app.command(rich_help_panel=PANEL, epilog="Example: fm-guardian status || echo 'look at the fleet'")
def status(
    home: FleetOption = None,
    as_json: JsonOption = False,
    prometheus: Annotated[bool, typer.Option("--prometheus", help="Print metrics, and exit 0.")] = False,
) -> None:
    """Is the fleet all right? Exits 1 when something needs a person."""
    from fm_guardian.operate import status as fleet_status

    if prometheus:
        from fm_guardian.operate import metrics

        print(metrics.render(fleet_status.snapshot(load(), home)), end="")
        return
    from fm_guardian.cli import status_screen

    found = fleet_status.status(load(), home)
    if as_json:
        print_json(json_records.status(found))
    else:
        status_screen.draw(found)
    raise typer.Exit(1 if found.needs_person else 0)


@app.command(rich_help_panel=PANEL, epilog="Example: fm-guardian report --since 2d")
def report(
    since: Annotated[str, typer.Option(metavar="DURATION", help="How far back to look.")] = "12h",
    as_json: JsonOption = False,
) -> None:
    """What happened, why, and who was told."""
    from fm_guardian.cli import report_screen
    from fm_guardian.operate import report as fleet_report

    now = time.time()
    found = fleet_report.report(load(), now - seconds("--since", since), now)
    if as_json:
        print_json(json_records.report(found))
    else:
        report_screen.draw(found)


@app.command(rich_help_panel=PANEL, epilog="Example: fm-guardian doctor")
def doctor(as_json: JsonOption = False) -> None:
    """Check the set-up, and say how to fix it. Exits 1 on a failure."""
    from fm_guardian.cli.screens import STYLES, grid, lines, show, text
    from fm_guardian.operate.doctor import examine

    findings = examine()
    failed = any(finding.state == "fail" for finding in findings)
    if as_json:
        print_json({"ok": not failed, "checks": [json_records.finding(finding) for finding in findings]})
    else:
        table = grid("", "", "")
        for finding in findings:
            details = lines(*(text(line) for line in (finding.detail, finding.fix) if line))
            table.add_row(text(finding.state, STYLES[finding.state]), finding.check, details)
        show(table)
    raise typer.Exit(1 if failed else 0)
