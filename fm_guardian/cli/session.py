"""`fm-guardian session`."""

from typing import Annotated

import typer

from fm_guardian.cli.options import HomeOption, JsonOption, group
from fm_guardian.cli.output import print_json, say
from fm_guardian.homes import one_home
from fm_guardian.settings import load

app = group("A plain home's supervising agent.")


@app.command(epilog="Example: fm-guardian session claim --home ~/fleet")
def claim(
    pid: Annotated[
        int | None, typer.Option(metavar="N", help="Its process. Default: the agent that ran this command.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a session that is still running.")] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record the supervising agent. The guardian then notices when it dies."""
    from fm_guardian.watcher import claims

    settings = load()
    found = one_home(home, settings)
    found.require_plain("Firstmate records its session by itself.")
    made = claims.claim(settings, found, pid, force=force)
    if as_json:
        replaced = made.replaced_pid or None
        print_json({"home": found.path, "pid": made.pid, "program": made.program, "replaced": replaced})
        return
    say(f"The session of {found.path} is pid {made.pid} ({made.program}).")
    if made.replaced_pid:
        say(f"It replaces pid {made.replaced_pid} ({made.replaced_program}), which is still running.")
