"""`fm-guardian check`."""

import os
from typing import Annotated

import typer

from fm_guardian.cli import fast_commands, json_records
from fm_guardian.cli.options import HomeOption, JsonOption, group
from fm_guardian.cli.output import print_json, say
from fm_guardian.errors import GuardianError
from fm_guardian.homes import one_home
from fm_guardian.host.text import printable
from fm_guardian.settings import load

app = group("Lossless checks.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="Letters, digits, dots, dashes and underscores.")]


@app.command(epilog="Example: fm-guardian check add pr-42 -- gh pr view 42 --json state --jq .state")
def add(
    name: Name,
    command: Annotated[
        list[str], typer.Argument(metavar="-- CMD...", help="It runs in this folder, without a shell.")
    ],
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Register a command that prints a state. Each change of that state is one wake."""
    import shutil

    from fm_guardian.home import checks

    found = one_home(home, load())
    if not shutil.which(command[0]):
        raise GuardianError(
            f"'{command[0]}' is not a program that can be run",
            "Give the program and each argument as separate words. For a pipeline, use: -- sh -c '...'",
        )
    added = checks.add(found, name, command, os.getcwd())
    if as_json:
        print_json({"home": found.path, "name": name, "added": added})
    else:
        say(f"Registered the check {name}." if added else f"The check {name} is already registered.")


@app.command("list", epilog="Example: fm-guardian check list --json")
def list_checks(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show each check, the state it last reported, and any trouble."""
    import shlex

    from fm_guardian.home import checks
    from fm_guardian.watcher.checks import read_state

    found = one_home(home, load())
    rows = []
    for check in filter(None, (checks.load(found, name) for name in checks.names(found))):
        state = read_state(found, check.name)
        status = "failing" if state.failures else "registered"
        if check.refusal:
            status = "firstmate" if found.vouches_for_check(check.name) else "unregistered"
        problem = {"failing": state.problem, "unregistered": check.refusal}.get(status, "")
        rows.append(
            {
                "name": check.name,
                "status": status,
                "command": list(check.argv) or None,
                "cwd": check.cwd or None,
                "seen": state.seen or None,
                "failures": state.failures,
                "problem": problem or None,
            }
        )
        if not as_json:
            say(f"{check.name}: {status}" + (f" ({problem})" if problem else ""))
            say(f"  runs: {shlex.join(check.argv) or checks.path_of(found, check.name)}")
            say(f"  last: {printable(state.seen, 200) or '(nothing)'}")
    if as_json:
        print_json({"home": found.path, "checks": rows})
    elif not rows:
        say("No checks. Register one with `fm-guardian check add NAME -- CMD...`.")


@app.command(epilog="Example: fm-guardian check run pr-42")
def run(name: Name, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Run a check now. If its state has changed, queue a wake and print it."""
    if not as_json:
        raise typer.Exit(fast_commands.check_run(name, home))
    from fm_guardian.watcher import checks

    settings = load()
    found = one_home(home, settings)
    result, wakes = checks.run_now(found, name, settings.check_timeout)
    problem = None if checks.answered(result) else result.complaint
    queued = [json_records.wake(wake) for wake in wakes]
    print_json({"home": found.path, "name": name, "output": result.text, "problem": problem, "wakes": queued})
    raise typer.Exit(1 if problem else 0)


@app.command(epilog="Example: fm-guardian check remove pr-42")
def remove(name: Name, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Unregister a check and forget its state. Its queued wakes stay."""
    from fm_guardian.home import checks

    found = one_home(home, load())
    kept = checks.remove(found, name)
    if as_json:
        print_json({"home": found.path, "name": name, "kept": kept or None})
    else:
        say(f"Removed the check {name}." + (f" Its script is now {kept}." if kept else ""))
