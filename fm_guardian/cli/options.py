"""Options that many commands take."""

from typing import Annotated

import typer

from fm_guardian.errors import UsageError
from fm_guardian.host import units
from fm_guardian.settings import parsers

HomeOption = Annotated[
    str | None,
    typer.Option("--home", metavar="PATH", help="The home. Default: FM_HOME, else the sole configured one."),
]
FleetOption = Annotated[
    str | None,
    typer.Option("--home", metavar="PATH", help="Only this home and its secondmates."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
FromUnitOption = Annotated[
    bool, typer.Option("--from-unit", hidden=True, callback=lambda given: given and units.mark_in_unit())
]


def group(summary: str) -> typer.Typer:
    return typer.Typer(help=summary, no_args_is_help=True)


def seconds(option: str, value: str) -> float:
    """The value of a duration option, which must be above zero."""
    try:
        return parsers.period(value)
    except ValueError as error:
        raise UsageError(f"{option} must be {error}, not {value!r}", f"For example: {option} 2h") from None
