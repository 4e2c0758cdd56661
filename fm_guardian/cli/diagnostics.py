"""`status`, `report` and `doctor`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from fm_guardian.cli import fast_commands, json_records
from fm_guardian.cli.options import FleetOption, FromUnitOption, JsonOption, past_time
from fm_guardian.cli.output import print_json, warn
from fm_guardian.host import units
from fm_guardian.host.text import counted
from fm_guardian.settings import Settings, load

if TYPE_CHECKING:
    from fm_guardian.operate.report import Report

app = typer.Typer()


@app.command(epilog="Example: fm-guardian status || echo 'look at the fleet'")
def status(
    home: FleetOption = None,
    as_json: JsonOption = False,
    prometheus: Annotated[bool, typer.Option("--prometheus", help="Print metrics, and exit 0.")] = False,
) -> None:
    """Is the fleet all right? Exits 1 when something needs a person."""
    if not prometheus:
        raise typer.Exit(fast_commands.status(home, as_json=as_json))
    from fm_guardian.operate import metrics
    from fm_guardian.operate.status import snapshot

    print(metrics.render(snapshot(load(), home)), end="")


@app.command(epilog="Example: fm-guardian report --since 23:00")
def report(
    since: Annotated[
        str, typer.Option(metavar="WHEN", help="How far back to look: 2h, 3d or 23:00.")
    ] = "12h",
    send: Annotated[bool, typer.Option("--send", help="Send a short form through the channels.")] = False,
    as_json: JsonOption = False,
    _: FromUnitOption = False,
) -> None:
    """What the agents did, what stopped them, and what waits for you."""
    from fm_guardian.cli import report_screen
    from fm_guardian.operate import report as fleet_report

    now, settings = time.time(), load()
    found = fleet_report.report(settings, past_time("--since", since, now), now)
    if found.damaged_rows:
        rows = counted(found.damaged_rows, "damaged row")
        warn(f"this report leaves out {rows} of the store", f"The log may have more: {settings.log}")
    if send:
        if settings.summary_at or not units.in_unit():  # the timer outlives the setting until `install`
            _send_summary(settings, found, as_json=as_json)
    elif as_json:
        print_json(json_records.report(found))
    else:
        report_screen.draw(found)


def _send_summary(settings: Settings, found: "Report", *, as_json: bool) -> None:
    from fm_guardian.operate import summary

    results = summary.send(settings, found)
    if as_json:
        print_json({"sent": [{"channel": each.channel, "error": each.error or None} for each in results]})
    else:
        rows = [f"{each.channel}: {f'FAILED: {each.error}' if each.error else 'sent'}" for each in results]
        print("\n".join(rows) or "Nothing was sent: the channels are turned off.")
    # A unit that failed would only raise an alarm on the same channels. `status` shows the failure.
    if all(each.error for each in results) and not units.in_unit():
        raise typer.Exit(1)


@app.command(epilog="Example: fm-guardian doctor")
def doctor(as_json: JsonOption = False) -> None:
    """Check the set-up, and whether you can go to bed. Exits 1 on a failure."""
    from fm_guardian.cli import doctor_screen
    from fm_guardian.operate import bedtime
    from fm_guardian.operate.doctor import examine

    findings = examine()
    findings += bedtime.examine(findings)
    failed = any(finding.state == "fail" for finding in findings)
    if as_json:
        print_json({"ok": not failed, "checks": [json_records.finding(finding) for finding in findings]})
    else:
        doctor_screen.draw(findings)
    raise typer.Exit(1 if failed else 0)
