"""The Typer application."""

from typing import Annotated

import typer

from fm_guardian import __version__
from fm_guardian.cli import (
    agent,
    alarm,
    away,
    check,
    config,
    diagnostics,
    fast_commands,
    installation,
    maintenance,
    pane,
    session,
    wake,
)
from fm_guardian.cli.options import FleetOption, FromUnitOption, JsonOption
from fm_guardian.errors import UsageError

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.add_typer(diagnostics.app)
app.add_typer(agent.app, name="agent")
app.add_typer(maintenance.app)
app.add_typer(installation.app)
app.add_typer(away.app, name="away")
app.add_typer(config.app, name="config")
app.add_typer(alarm.app, name="alarm")
app.add_typer(check.app, name="check")
app.add_typer(wake.app, name="wake")
app.add_typer(session.app, name="session")
app.add_typer(pane.app, name="pane")


@app.callback(
    invoke_without_command=True,
    epilog="Examples:\n\nfm-guardian install --home ~/firstmate\n\nfm-guardian --list\n\nfm-guardian status",
)
def main_options(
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
        raise typer.Exit(fast_commands.pass_or_list(home, dry_run=dry_run, as_json=as_json))
    # Refuse these: to ignore --dry-run would change things. `__main__` has already moved a leading --home.
    if home or dry_run or as_json:
        raise UsageError(
            "--list, --dry-run and --json before a command belong to a pass",
            f"Put the options of `{context.invoked_subcommand}` after it.",
        )
