"""`fm-guardian wake`."""

from typing import Annotated

import typer

from fm_guardian.cli import json_records
from fm_guardian.cli.options import HomeOption, JsonOption, group
from fm_guardian.cli.output import print_json, say, warn
from fm_guardian.errors import UsageError
from fm_guardian.home import locks, queue
from fm_guardian.home.layout import WATCH_LOCK, Home
from fm_guardian.homes import one_home
from fm_guardian.host.text import counted
from fm_guardian.settings import load, parsers

app = group("A plain home's queue, for its agent.")

_AWAY = (
    "Away mode is on, so wakes come as digests, typed into your pane while you are idle."
    " Do not wait again: end your turn."
)
_USE_DRAIN = "Its session reads and acknowledges wakes with bin/fm-wake-drain.sh."


@app.command("list", epilog="Example: fm-guardian wake list --home ~/fleet")
def list_wakes(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show the wakes that wait. They stay until they are acknowledged."""
    from fm_guardian.watcher import inbox

    found = one_home(home, load())
    wakes = found.waiting_wakes(queue.READ_LIMIT if as_json else inbox.PAGE_BYTES)
    _show(found, wakes, as_json)


@app.command(epilog="Example: fm-guardian wake wait --timeout 10m")
def wait(
    timeout: Annotated[
        str | None, typer.Option(metavar="S", help="Give up after this long, such as 90 or 10m, and exit 1.")
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Block until a wake waits, then show the oldest ones."""
    from fm_guardian.watcher import claims, inbox

    try:
        seconds = None if timeout is None else parsers.duration(timeout)
    except ValueError as error:
        raise UsageError(f"--timeout {timeout} is not {error}") from None
    found = _own_home(home)
    if not (locks.holder(found.file(WATCH_LOCK)) or claims.watcher_is_out_of_sight(load(), found)):
        warn(
            f"no watcher is running for {found.path}", "`fm-guardian install --home PATH` keeps one running."
        )
    wakes = inbox.wait(found, seconds)
    _show(found, wakes, as_json)
    raise typer.Exit(0 if wakes else 1)


@app.command(epilog="Example: fm-guardian wake ack --through 12")
def ack(
    through: Annotated[int, typer.Option(metavar="SEQ", min=0, help="The last wake that was handled.")],
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove the wakes that were handled. Later ones stay."""

    found = _own_home(home)
    removed, left = queue.ack(found, through), queue.count(found)
    if as_json:
        print_json({"home": found.path, "acknowledged": removed, "waiting": left})
    else:
        say(f"Acknowledged {counted(removed, 'wake')}; {left} waiting.")


def _own_home(flag: str | None) -> Home:
    """The plain home whose wakes the caller may take. One that `--home` names is taken at its word."""
    from fm_guardian import fleet
    from fm_guardian.watcher import inbox

    settings = load()
    home = one_home(flag, settings)
    home.require_plain(_USE_DRAIN)
    if not flag:
        inbox.refuse_another_homes_agent(home, lambda: [each.home for each in fleet.discover(settings.homes)])
    return home


def _show(home: Home, wakes: list[queue.Wake] | None, as_json: bool) -> None:
    """`wakes` is None when the away daemon takes them."""
    page, waiting = wakes or [], queue.count(home)
    through = max((wake.seq for wake in page), default=None)
    if as_json:
        rows = [json_records.wake(wake) for wake in page]
        print_json(
            {"home": home.path, "wakes": rows, "through": through, "waiting": waiting, "away": wakes is None}
        )
        return
    for wake in page:
        say(f"{wake.seq}  {wake.payload}")
    if page and waiting > len(page):
        say(f"{waiting - len(page)} more will follow, of {waiting} in all.")
    if wakes is None:
        say(_AWAY)
    elif not page:
        say("No wakes.")
    elif command := home.ack_command(through or 0):
        say(f"When these are handled: {command}")
