"""`fm-guardian agent`."""

from typing import Annotated

import typer

from fm_guardian.cli.options import JsonOption, group
from fm_guardian.cli.output import say, warn
from fm_guardian.errors import UsageError
from fm_guardian.settings import load

app = group("Your agents in tmux, and what each is doing.")


@app.command("list", epilog="Example: fm-guardian agent list --json")
def list_agents(as_json: JsonOption = False) -> None:
    """Show every agent of yours and its state. Needs no install, and writes nothing."""
    from fm_guardian.cli import agent_list

    raise typer.Exit(agent_list.run(as_json=as_json))


@app.command(epilog="Example: fm-guardian agent restore api --dry-run")
def restore(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="NAME...", help="As `agent list` shows them.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Every agent that has crashed.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show each command.")] = False,
) -> None:
    """Start an ended agent again in its own conversation. `agents.restore` need not be on."""
    from fm_guardian.operate import requesting

    if bool(names) == every:
        raise UsageError("name the agents to restore, or give --all", "`fm-guardian agent list` shows them.")
    settings, failed = load(), False
    chosen = requesting.choose(settings, names or ())
    if not chosen:
        say("No crashed agent is ours to restore.")
    for ended, plan in chosen:
        answer = requesting.foresee(ended, plan) if dry_run else requesting.restore(settings, ended, plan)
        attach = f"Attach: {answer.attach}" if answer.attach else ""
        if answer.problem:
            failed = True
            warn(f"{answer.name}: {answer.problem}", attach or answer.by_hand)
        elif dry_run:
            say(f"DRY-RUN restore {answer.name}: {answer.command}")
        elif answer.doubt:
            say(f"Reopened {answer.name}, and did not continue it, because {answer.doubt}. {attach}")
        else:
            say(f"Restored {answer.name}. {attach}")
    raise typer.Exit(1 if failed else 0)


@app.command(epilog="Example: fm-guardian agent forget api")
def forget(name: Annotated[str, typer.Argument(metavar="NAME", help="As `agent list` shows it.")]) -> None:
    """Drop an agent that has ended, and end its alarm."""
    from fm_guardian.operate import requesting

    requesting.forget(load(), name)
    say(f"Forgot {name}.")
