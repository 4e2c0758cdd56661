"""`fm-guardian away`."""

import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from fm_guardian.cli import direct
from fm_guardian.cli.output import print_json, say, warn
from fm_guardian.cli.shared import FromUnitOption, HomeOption, JsonOption, group
from fm_guardian.home.layout import Home, one_home
from fm_guardian.host.text import counted, format_duration, printable
from fm_guardian.settings import load

if TYPE_CHECKING:
    from fm_guardian.away.entry import Entered
    from fm_guardian.away.leaving import CatchUp
    from fm_guardian.away.overview import Overview

app = group("Away mode: batch what needs the supervising agent, and type it into its pane.")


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
        settings, found, target, foreground=foreground, announce=lambda it: _entered(found, it, as_json)
    )
    if foreground and (stay := read_away(found)).on and stay.ours:
        warn(
            "the daemon has stopped, but away mode is still on", "Run `fm-guardian away off`, or `away run`."
        )


@app.command(epilog="Example: fm-guardian away off --home ~/fleet")
def off(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Leave away mode and show the catch-up. While a blocker is open it is kept, and the exit code is 1."""
    from fm_guardian.away import leaving

    settings = load()
    found = one_home(home, settings)
    clear = leaving.leave(settings, found, lambda catch_up: _caught_up(found, catch_up, as_json))
    raise typer.Exit(0 if clear else 1)


@app.command(epilog="Example: fm-guardian away status --home ~/fleet")
def status(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show what waits, and why. Exits 1 for a wedge, a missing daemon or an unfinished catch-up."""
    from fm_guardian.away import overview

    now = overview.read(one_home(home, load()))
    if as_json:
        print_json(now._asdict())
    else:
        _overview(now)
    raise typer.Exit(0 if now.is_fine else 1)


@app.command(epilog="Example: fm-guardian away run --home ~/fleet")
def run(home: HomeOption = None, from_unit: FromUnitOption = False) -> None:
    """Be the daemon of a stay that `away on` began. It clears nothing; the unit runs this."""
    raise typer.Exit(direct.away_run(home))


def _entered(home: Home, entered: "Entered", as_json: bool) -> None:
    fields = entered._asdict()
    endpoint = fields.pop("endpoint")
    if as_json:
        print_json({"home": home.path, **endpoint._asdict(), **fields})
    else:
        say(f"Away mode is {'still ' * entered.already}on for {home.path} (daemon pid {entered.daemon}).")
        say(f"Digests go to {entered.harness or 'the agent'} in {endpoint.backend} pane {endpoint.target}.")
        if entered.waiting:
            say(f"Waiting to be delivered: {counted(entered.waiting, 'item')}.")
        for warning in entered.warnings:
            warn(f"warning: {warning}")
    sys.stdout.flush()


def _caught_up(home: Home, catch_up: "CatchUp", as_json: bool) -> None:
    if as_json:
        blockers = [blocker._asdict() for blocker in catch_up.blockers]
        print_json({"home": home.path, **catch_up._asdict(), "blockers": blockers})
    else:
        lines = catch_up.firstmate or [
            *(f"catch-up wake: {wake}" for wake in catch_up.wakes),
            *(f"catch-up wedge: {line}" for line in [catch_up.wedge] if line),
            *(f"catch-up escalation: {item}" for item in catch_up.escalations),
            *(f"open blocker: {each.task} [key={each.key}] {each.text}" for each in catch_up.blockers),
        ]
        for line in (*lines, *(f"catch-up composer-defer: {line.strip()}" for line in catch_up.diagnostic)):
            print(printable(line, len(line)))  # whole: this may be the only copy
        if not catch_up.clear:
            say("The catch-up is kept. Close each blocker with a status line `resolved [key=KEY]: WHY`,")
            say("then run `fm-guardian away off` again.")
        else:
            say(f"Away mode {'is off' if catch_up.was_away or lines else 'was not on'} for {home.path}.")
    sys.stdout.flush()  # before anything is cleared


def _overview(now: "Overview") -> None:
    lasted = f" for {format_duration(time.time() - now.since)}" if now.since else ""
    server = f"{now.owner}'s daemon, pid {now.daemon}" if now.daemon else "firstmate's supervision host"
    say(
        {
            "off": f"{now.home}: away mode is off.",
            "on": f"{now.home}: away{lasted}, served by {server}.",
            "no-daemon": f"{now.home}: away{lasted}, but no daemon runs. Run `fm-guardian away on`.",
            "catch-up": f"{now.home}: the catch-up is not finished. Run `fm-guardian away off`.",
        }[now.state]
    )
    if now.target:
        say(f"Target: {now.backend} pane {now.target}")
    if now.state != "off":
        oldest = f", the oldest for {format_duration(now.oldest)}" if now.oldest is not None else ""
        say(f"Waiting: {counted(now.buffered, 'item')}{oldest}")
    for item in now.items:
        say(f"  {printable(item, 200)}")
    if now.buffered > len(now.items):
        say(f"  and {now.buffered - len(now.items)} more")
    if cause := now.cause:
        detail = f" ({cause['detail']})" if cause["detail"] not in ("", cause["meaning"]) else ""
        say(f"Held up: {cause['meaning']}{detail}; verdict {cause['verdict']}, streak {cause['streak']}")
    if now.capped:
        say("Capped: it is not typed again. A new item brings a digest that points to it.")
    for line in now.diagnostic:
        say(line)
