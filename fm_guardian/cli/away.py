"""`fm-guardian away`."""

import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from fm_guardian.cli import fast_commands, json_records
from fm_guardian.cli.options import FromUnitOption, HomeOption, JsonOption, group
from fm_guardian.cli.output import print_json, say, warn
from fm_guardian.home.layout import Home
from fm_guardian.homes import one_home
from fm_guardian.host.text import counted, format_duration, printable
from fm_guardian.settings import load

if TYPE_CHECKING:
    from fm_guardian.away.entry import Entered
    from fm_guardian.away.exit import CatchUp
    from fm_guardian.away.overview import Overview

app = group("Away mode. Batch what needs the supervising agent, and type it into its pane.")


@app.command(epilog="Example: fm-guardian away on --home ~/fleet")
def on(
    target: Annotated[
        str | None,
        typer.Option(
            metavar="PANE", help="The agent's pane. Default: the one that the home's session runs in."
        ),
    ] = None,
    foreground: Annotated[
        bool, typer.Option("--foreground", help="Be the daemon, in this terminal, in place of its unit.")
    ] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Enter away mode. Items that were never delivered are taken over."""
    from fm_guardian.away import entry
    from fm_guardian.home.away import read_away

    settings = load()
    found = one_home(home, settings)
    entry.enter(
        settings,
        found,
        target,
        foreground=foreground,
        announce=lambda entered: _print_entry(found, entered, as_json),
    )
    if foreground and (stay := read_away(found)).on and stay.ours:
        warn(
            "the daemon has stopped, but away mode is still on", "Run `fm-guardian away off`, or `away run`."
        )


@app.command(epilog="Example: fm-guardian away off --home ~/fleet")
def off(
    home: HomeOption = None,
    diagnostic: Annotated[
        bool, typer.Option("--diagnostic", help="Also show the screen's bytes, after a wedge.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Leave away mode and show the catch-up. While a blocker is open it is kept, and the exit code is 1."""
    from fm_guardian.away import exit as away_exit

    settings = load()
    found = one_home(home, settings)
    in_full = diagnostic or as_json or not sys.stdout.isatty()

    def show(catch_up: "CatchUp") -> None:
        _print_catch_up(found, catch_up if in_full else _without_bytes(catch_up), as_json)

    clear = away_exit.leave(settings, found, show)
    raise typer.Exit(0 if clear else 1)


@app.command(epilog="Example: fm-guardian away status --home ~/fleet")
def status(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show what waits, and why. Exits 1 for a wedge, a missing daemon or an unfinished catch-up."""
    from fm_guardian.away import overview

    stay = overview.read(one_home(home, load()))
    if as_json:
        print_json(json_records.away_status(stay))
    else:
        _print_status(stay)
    raise typer.Exit(0 if stay.is_fine else 1)


@app.command(epilog="Example: fm-guardian away run --home ~/fleet")
def run(home: HomeOption = None, from_unit: FromUnitOption = False) -> None:
    """Be the daemon of a stay that `away on` began. It clears nothing; the unit runs this."""
    raise typer.Exit(fast_commands.away_run(home))


def _print_entry(home: Home, entered: "Entered", as_json: bool) -> None:
    endpoint = entered.endpoint
    if as_json:
        print_json(json_records.away_on(home.path, entered))
    else:
        state = "still on" if entered.already else "on"
        say(f"Away mode is {state} for {home.path} (daemon pid {entered.daemon}).")
        say(f"Digests go to {entered.harness or 'the agent'} in {endpoint.backend} pane {endpoint.target}.")
        if entered.waiting:
            say(f"Waiting to be delivered: {counted(entered.waiting, 'item')}.")
        for warning in entered.warnings:
            warn(f"warning: {warning}")
    sys.stdout.flush()


def _without_bytes(catch_up: "CatchUp") -> "CatchUp":
    """The away log keeps them."""
    cut = "; rows_evaluated="
    firstmate = [line.partition(cut)[0] if "wedge" in line[:20] else line for line in catch_up.firstmate]
    return catch_up._replace(diagnostic=[], wedge=catch_up.wedge.partition(cut)[0], firstmate=firstmate)


def _print_catch_up(home: Home, catch_up: "CatchUp", as_json: bool) -> None:
    if as_json:
        print_json(json_records.away_off(home.path, catch_up))
    else:
        lines = catch_up.lines
        for line in (*lines, *(f"catch-up composer-defer: {line.strip()}" for line in catch_up.diagnostic)):
            print(printable(line, len(line)))  # never shortened: this may be the only copy
        if not catch_up.clear:
            say("The catch-up is kept. Close each blocker with a status line `resolved [key=KEY]: WHY`,")
            say("then run `fm-guardian away off` again.")
        else:
            say(f"Away mode {'is off' if catch_up.was_away or lines else 'was not on'} for {home.path}.")
    sys.stdout.flush()  # the caller clears the catch-up next


def _print_status(stay: "Overview") -> None:
    mode = "quiet" if stay.quiet else "away"
    lasted = f" for {format_duration(time.time() - stay.since)}" if stay.since else ""
    server = f"{stay.owner}'s daemon, pid {stay.daemon}" if stay.daemon else "firstmate's supervision host"
    say(
        {
            "off": f"{stay.home}: away mode is off.",
            "on": f"{stay.home}: {mode}{lasted}, served by {server}.",
            "no-daemon": f"{stay.home}: {mode}{lasted}, but no daemon runs. Run `fm-guardian away on`.",
            "catch-up": f"{stay.home}: the catch-up is not finished. Run `fm-guardian away off`.",
        }[stay.state]
    )
    if stay.target:
        say(f"Target: {stay.backend} pane {stay.target}")
    if stay.state != "off":
        oldest = f", the oldest for {format_duration(stay.oldest)}" if stay.oldest is not None else ""
        say(f"Waiting: {counted(stay.buffered, 'item')}{oldest}")
    for item in stay.items:
        say(f"  {printable(item, 200)}")
    if stay.buffered > len(stay.items):
        say(f"  and {stay.buffered - len(stay.items)} more")
    if cause := stay.cause:
        detail = f" ({cause.detail})" if cause.detail not in ("", cause.meaning) else ""
        say(f"Held up: {cause.meaning}{detail}; verdict {cause.verdict}, streak {cause.streak}")
    if stay.capped:
        say("Capped: it is not typed again. A new item brings a digest that points to it.")
    for line in stay.diagnostic:
        say(line)
