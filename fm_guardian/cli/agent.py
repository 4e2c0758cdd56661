"""`fm-guardian agent`."""

from typing import Annotated

import typer

from fm_guardian.cli.options import JsonOption, group
from fm_guardian.cli.output import say
from fm_guardian.settings import load

app = group("Your agents in tmux, and what each is doing.")


@app.command("list", epilog="Example: fm-guardian agent list --json")
def list_agents(as_json: JsonOption = False) -> None:
    """Show every agent of yours and its state. Needs no install, and writes nothing."""
    from fm_guardian.cli import agent_list

    raise typer.Exit(agent_list.run(as_json=as_json))


@app.command(epilog="Example: fm-guardian agent forget api")
def forget(name: Annotated[str, typer.Argument(metavar="NAME", help="As `agent list` shows it.")]) -> None:
    """Drop an agent that has ended, and end its alarm."""
    from fm_guardian.operate import maintenance

    maintenance.forget_agent(load(), name)
    say(f"Forgot {name}.")
