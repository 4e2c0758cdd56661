"""`pause`, `resume`, `relaunch` and `watch`."""

from typing import Annotated

import typer

from fm_guardian.cli import fast_commands, json_records
from fm_guardian.cli.options import FromUnitOption, HomeOption, JsonOption, seconds
from fm_guardian.cli.output import print_json, say
from fm_guardian.host.text import format_duration
from fm_guardian.settings import load

app = typer.Typer()
PANEL = "Maintain"
HomeArgument = Annotated[str, typer.Argument(metavar="HOME", help="A path, or a name that `status` shows.")]


@app.command(rich_help_panel=PANEL, epilog="Example: fm-guardian pause ~/firstmate --for 2h --reason upgrade")
def pause(
    home: HomeArgument,
    length: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="Default: until `resume`.")
    ] = None,
    reason: Annotated[str, typer.Option(help="Shown by `status` and `report`.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Leave one home alone: no repairs and no reminders."""
    from fm_guardian.operate import maintenance

    duration = None if length is None else seconds("--for", length)
    path, paused = maintenance.pause(load(), home, duration, reason)
    if as_json:
        print_json({"home": path, **json_records.pause(paused)})
    elif duration:
        say(f"Paused {path} for {format_duration(duration)}.")
    else:
        say(f"Paused {path} until `fm-guardian resume`.")


@app.command(rich_help_panel=PANEL, epilog="Example: fm-guardian resume ~/firstmate")
def resume(home: HomeArgument, as_json: JsonOption = False) -> None:
    """End a pause."""
    from fm_guardian.operate import maintenance

    path, was_paused = maintenance.resume(load(), home)
    if as_json:
        print_json({"home": path, "was_paused": was_paused})
    else:
        say(f"Resumed {path}." if was_paused else f"{path} was not paused.")


@app.command(rich_help_panel=PANEL, epilog="Example: fm-guardian relaunch docs --home ~/firstmate")
def relaunch(
    mate: Annotated[str, typer.Argument(metavar="ID", help="The secondmate's id in its main home.")],
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Relaunch a dead secondmate now. The agent it starts spends tokens."""
    from fm_guardian.operate import maintenance

    outcome = maintenance.relaunch_now(load(), home, mate).outcome
    if as_json:
        print_json({"id": mate, "outcome": outcome})
    elif outcome == "confirmed":
        say(f"Relaunched {mate}: its agent is running.")
    else:
        say(f"Relaunched {mate}: relaunch_cmd ran.")


@app.command(rich_help_panel=PANEL, epilog="Example: fm-guardian watch --home ~/fleet")
def watch(home: HomeOption = None, from_unit: FromUnitOption = False) -> None:
    """Run a home's watcher in the foreground; in a checkout, the keeper."""
    raise typer.Exit(fast_commands.watch(home))
