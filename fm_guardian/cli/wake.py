"""`fm-guardian wake`."""

from typing import Annotated

import typer

from fm_guardian.cli import json_records
from fm_guardian.cli.options import HomeOption, JsonOption, group
from fm_guardian.cli.output import print_json, say, warn
from fm_guardian.errors import UsageError
from fm_guardian.home import locks, queue
from fm_guardian.home.layout import WATCH_LOCK, Home, one_home
from fm_guardian.host.text import counted
from fm_guardian.settings import load, parsers

app = group("A plain home's queue, for its agent.")

_USE_DRAIN = "Its session reads and acknowledges wakes with bin/fm-wake-drain.sh."


@app.command("list", epilog="Example: fm-guardian wake list --home ~/fleet")
def list_wakes(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show the wakes that wait. They stay until they are acknowledged."""
    from fm_guardian.watcher import inbox

    found = one_home(home, load())
    _show(found, inbox.waiting(found), as_json, named=home is not None)


@app.command(epilog="Example: fm-guardian wake wait --timeout 10m")
def wait(
    timeout: Annotated[
        str | None, typer.Option(metavar="S", help="Give up after this long, such as 90 or 10m, and exit 1.")
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Block until a wake waits, then show every one that does."""
    from fm_guardian.watcher import inbox

    try:
        seconds = None if timeout is None else parsers.duration(timeout)
    except ValueError as error:
        raise UsageError(f"--timeout {timeout} is not {error}") from None
    found = inbox.require_plain(one_home(home, load()), _USE_DRAIN)
    if not locks.holder(found.file(WATCH_LOCK)):
        warn(
            f"no watcher is running for {found.path}", "`fm-guardian install --home PATH` keeps one running."
        )
    wakes = inbox.wait(found, seconds)
    _show(found, wakes, as_json, named=home is not None)
    raise typer.Exit(0 if wakes else 1)


@app.command(epilog="Example: fm-guardian wake ack --through 12")
def ack(
    through: Annotated[int, typer.Option(metavar="SEQ", min=0, help="The last wake that was handled.")],
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove the wakes that were handled. Later ones stay."""
    from fm_guardian.watcher import inbox

    found = inbox.require_plain(one_home(home, load()), _USE_DRAIN)
    removed, left = queue.ack(found, through), len(queue.read(found))
    if as_json:
        print_json({"home": found.path, "acknowledged": removed, "waiting": left})
    else:
        say(f"Acknowledged {counted(removed, 'wake')}; {left} waiting.")


def _show(home: Home, wakes: list[queue.Wake], as_json: bool, *, named: bool) -> None:
    import shlex

    through = max((wake.seq for wake in wakes), default=None)
    if as_json:
        print_json(
            {"home": home.path, "wakes": [json_records.wake(wake) for wake in wakes], "through": through}
        )
        return
    for wake in wakes:
        say(f"{wake.seq}  {wake.payload}")
    if not wakes:
        say("No wakes.")
    elif not home.is_checkout:
        where = f" --home {shlex.quote(home.path)}" if named else ""
        say(f"When these are handled: fm-guardian wake ack --through {through}{where}")
