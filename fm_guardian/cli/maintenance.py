"""`pause`, `resume`, `relaunch`, `watch` and `monitor`."""

from typing import Annotated

import typer

from fm_guardian.cli import fast_commands, json_records
from fm_guardian.cli.options import FromUnitOption, HomeOption, JsonOption, seconds
from fm_guardian.cli.output import print_json, say
from fm_guardian.errors import UsageError
from fm_guardian.host.text import format_duration
from fm_guardian.settings import load

app = typer.Typer()
NameArgument = Annotated[
    str | None, typer.Argument(metavar="NAME", help="A home's path, or a home or agent as `status` names it.")
]
AllOption = Annotated[bool, typer.Option("--all", help="Every home and agent.")]


def _require_one(name: str | None, everything: bool) -> None:
    if everything == (name is not None):
        raise UsageError("give a name or --all, and not both", "`fm-guardian status` shows the names.")


@app.command(epilog="Example: fm-guardian pause ~/firstmate --for 2h --reason upgrade")
def pause(
    name: NameArgument = None,
    everything: AllOption = False,
    length: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="Default: until `resume`.")
    ] = None,
    reason: Annotated[str, typer.Option(help="Shown by `status` and `report`.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Leave a home or an agent alone: no repairs and no alarms."""
    from fm_guardian.operate import maintenance

    duration = None if length is None else seconds("--for", length)
    _require_one(name, everything)
    target, paused = maintenance.pause(load(), name, duration, reason)
    if as_json:
        print_json({"home": target.home or None, "agent": target.agent or None, **json_records.pause(paused)})
    elif duration:
        say(f"Paused {target.label} for {format_duration(duration)}.")
    else:
        say(f"Paused {target.label} until `fm-guardian resume`.")


@app.command(epilog="Example: fm-guardian resume ~/firstmate")
def resume(name: NameArgument = None, everything: AllOption = False, as_json: JsonOption = False) -> None:
    """End a pause."""
    from fm_guardian.operate import maintenance

    _require_one(name, everything)
    target, was_paused = maintenance.resume(load(), name)
    if as_json:
        print_json({"home": target.home or None, "agent": target.agent or None, "was_paused": was_paused})
    elif was_paused:
        say(f"Resumed {target.label}.")
    else:
        say("Nothing was paused." if everything else f"{target.label} was not paused.")


@app.command(epilog="Example: fm-guardian relaunch docs --home ~/firstmate")
def relaunch(
    mate: Annotated[str, typer.Argument(metavar="ID", help="The secondmate's id in its main home.")],
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Relaunch a dead secondmate now. The agent it starts spends tokens."""
    from fm_guardian.operate import maintenance

    outcome = maintenance.relaunch_now(load(), home, mate).outcome
    if as_json:
        print_json({"id": mate, "outcome": outcome})
    elif outcome == "confirmed":
        say(f"Relaunched {mate}: its agent is running.")
    else:
        say(f"Relaunched {mate}: relaunch_cmd ran.")


@app.command(epilog="Example: fm-guardian watch --home ~/fleet")
def watch(home: HomeOption = None, from_unit: FromUnitOption = False) -> None:
    """Run a home's watcher in the foreground. In a checkout, that is the keeper."""
    raise typer.Exit(fast_commands.watch(home))


@app.command(epilog="Example: fm-guardian monitor")
def monitor(from_unit: FromUnitOption = False) -> None:
    """Watch the agents in the foreground, with or without systemd."""
    raise typer.Exit(fast_commands.monitor())
