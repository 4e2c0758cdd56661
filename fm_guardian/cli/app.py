"""The Typer application."""

from typing import Annotated

import typer

from fm_guardian import __version__
from fm_guardian.cli import alarm, away, check, config, direct, look, maintain, pane, session, set_up, wake
from fm_guardian.cli.shared import FleetOption, FromUnitOption, JsonOption
from fm_guardian.errors import UsageError

app = typer.Typer(pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]})
for commands in (look, maintain, set_up):
    app.add_typer(commands.app)
for panel, modules in {
    maintain.PANEL: (away,),
    set_up.PANEL: (config, alarm),
    "Inside a home": (check, wake, session, pane),
}.items():
    for module in modules:
        app.add_typer(module.app, name=module.__name__.rpartition(".")[2], rich_help_panel=panel)


@app.callback(
    invoke_without_command=True,
    epilog="Examples:\n\nfm-guardian install --home ~/firstmate\n\nfm-guardian --list\n\nfm-guardian status",
)
def guard(
    context: typer.Context,
    home: FleetOption = None,
    dry_run: Annotated[
        bool, typer.Option("--list", "--dry-run", help="Show the plan; write nothing.")
    ] = False,
    as_json: JsonOption = False,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks. It must come first.")] = False,
    from_unit: FromUnitOption = False,
) -> None:
    """Keep a fleet of terminal coding agents supervised. With no command, run one pass."""
    if version:
        print(f"fm-guardian {__version__}")
        raise typer.Exit
    if home == "":
        raise UsageError("--home is empty", "Give the home's path.")
    if context.invoked_subcommand is None:
        raise typer.Exit(direct.guard(home, dry_run=dry_run, as_json=as_json))
    if home or dry_run or as_json:  # ignoring --dry-run would be the worst answer
        raise UsageError(
            "--home, --list and --json before a command belong to a pass",
            f"Put the options of `{context.invoked_subcommand}` after it.",
        )
