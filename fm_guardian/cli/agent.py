"""`fm-guardian agent`."""

import typer

from fm_guardian.cli.options import JsonOption, group

app = group("Your agents in tmux, and what each is doing.")


@app.command("list", epilog="Example: fm-guardian agent list --json")
def list_agents(as_json: JsonOption = False) -> None:
    """Show every agent of yours and its state. Needs no install, and writes nothing."""
    from fm_guardian.cli import agent_list

    raise typer.Exit(agent_list.run(as_json=as_json))
