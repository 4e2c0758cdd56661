"""Options that many commands take."""

from typing import Annotated

import typer

HomeOption = Annotated[
    str | None,
    typer.Option("--home", metavar="PATH", help="The home. Default: FM_HOME, else the sole configured one."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
FromUnitOption = Annotated[bool, typer.Option("--from-unit", hidden=True)]


def group(summary: str) -> typer.Typer:
    return typer.Typer(help=summary, no_args_is_help=True)
