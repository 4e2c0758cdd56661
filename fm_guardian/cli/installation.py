"""`install`, `uninstall` and `demo`."""

from typing import Annotated

import typer

from fm_guardian.cli import json_records
from fm_guardian.cli.options import JsonOption
from fm_guardian.cli.output import print_json, say
from fm_guardian.settings import load

app = typer.Typer()


@app.command(epilog="Example: fm-guardian install --home ~/firstmate")
def install(
    homes: Annotated[
        list[str] | None, typer.Option("--home", metavar="PATH", help="A main home to add. May be repeated.")
    ] = None,
    agents: Annotated[
        bool, typer.Option("--agents", help="Watch every agent of yours, in a home or not.")
    ] = False,
    restore: Annotated[
        bool,
        typer.Option(
            "--restore", help="Restore crashed agents, and continue stopped ones. This spends tokens."
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Write the config and the units, and start the timer. Run it again to upgrade."""
    from fm_guardian.cli import plan_output
    from fm_guardian.guardian import survey
    from fm_guardian.operate import install as installer

    messages: list[str] = []
    settings = installer.install(
        load(), homes or (), messages.append if as_json else say, agents=agents, restore=restore
    )
    past, _ = survey.recall_or_blank(settings)
    plans = survey.survey(settings, None, past)
    if as_json:
        print_json({"messages": messages, "homes": [json_records.plan(plan) for plan in plans]})
    else:
        say()
        plan_output.show(settings, plans, past, dry_run=True, as_json=False)


@app.command(epilog="Example: fm-guardian uninstall --purge")
def uninstall(
    purge: Annotated[bool, typer.Option("--purge", help="Also remove the config, store and log.")] = False,
) -> None:
    """End away mode, then stop and remove the units. No agent is ended."""
    from fm_guardian.alarms import last_good
    from fm_guardian.operate import install as installer

    settings, _ = last_good.load_or_last_good()  # a broken config must not prevent this
    installer.uninstall(settings, purge=purge, say=say)


@app.command(epilog="Example: fm-guardian demo")
def demo() -> None:
    """Guard a throwaway fleet of stand-in agents, then clean up."""
    from fm_guardian.cli import screens
    from fm_guardian.operate.demo import Demo

    Demo(
        say,
        lambda plans: screens.plan_table([(plan, []) for plan in plans]),
        lambda agents: screens.show(screens.agent_table(agents)),
    ).run()
