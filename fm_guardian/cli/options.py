"""Options that many commands take."""

import datetime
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


def past_time(option: str, value: str, now: float) -> float:
    """The time that an option names: a duration ago, or when the clock last showed that time of day."""
    try:
        if ":" not in value:
            return now - parsers.period(value)
        clock = datetime.time.fromisoformat(parsers.time_of_day(value))
    except ValueError as error:
        hint = f"Give a duration or a time of day: {option} 2h, or {option} 23:00"
        raise UsageError(f"{option} must be {error}, not {value!r}", hint) from None
    today = datetime.datetime.combine(datetime.date.fromtimestamp(now), clock)
    return (today if today.timestamp() < now else today - datetime.timedelta(days=1)).timestamp()
