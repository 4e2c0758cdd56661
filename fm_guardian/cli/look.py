"""`status`, `report` and `doctor`."""

import time
from typing import Annotated

import typer

from fm_guardian.cli.output import print_json
from fm_guardian.cli.shared import FleetOption, JsonOption, seconds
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
    from fm_guardian.operate import status as fleet

    if prometheus:
        from fm_guardian.operate import metrics

        print(metrics.render(fleet.snapshot(load(), home)), end="")
        return
    from fm_guardian.cli import status_screen

    found = fleet.status(load(), home)
    if as_json:
        print_json(status_screen.record(found))
    else:
        status_screen.draw(found)
    raise typer.Exit(int(found.needs_person))


@app.command(rich_help_panel=PANEL, epilog="Example: fm-guardian report --since 2d")
def report(
    since: Annotated[str, typer.Option(metavar="DURATION", help="How far back to look.")] = "12h",
    as_json: JsonOption = False,
) -> None:
    """What happened, why, and who was told."""
    from fm_guardian.cli import report_screen
    from fm_guardian.operate import report as past

    now = time.time()
    found = past.report(load(), now - seconds("--since", since), now)
    if as_json:
        print_json(report_screen.record(found))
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
        print_json({"ok": not failed, "checks": [finding._asdict() for finding in findings]})
    else:
        table = grid("", "", "")
        for check, state, detail, fix in findings:
            table.add_row(text(state, STYLES[state]), check, lines(*map(text, filter(None, (detail, fix)))))
        show(table)
    raise typer.Exit(int(failed))
