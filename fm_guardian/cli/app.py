"""The Typer application."""

import typer

from fm_guardian.cli import alarm, away, check, pane, session, wake

app = typer.Typer(pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]})
for module in (alarm, away, check, wake, session, pane):
    app.add_typer(module.app, name=module.__name__.rpartition(".")[2])
