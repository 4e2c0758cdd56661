"""`fm-guardian agent`."""

import shlex
import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from fm_guardian.cli.options import JsonOption, group
from fm_guardian.cli.output import say, warn
from fm_guardian.errors import GuardianError, UsageError
from fm_guardian.host.text import visible
from fm_guardian.settings import load

if TYPE_CHECKING:
    from fm_guardian.store.requests import Settled

app = group("Your agents, and what each is doing.")

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="As `agent list` shows it.")]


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
def forget(name: NameArgument) -> None:
    """Drop an agent that has ended, and end its alarm."""
    from fm_guardian.operate import requesting

    requesting.forget(load(), name)
    say(f"Forgot {name}.")


@app.command(epilog="Example: fm-guardian agent answer api allow")
def answer(
    name: NameArgument,
    word: Annotated[
        str | None, typer.Argument(metavar="[ANSWER]", help="allow, deny, or the label of an option.")
    ] = None,
    request_id: Annotated[
        str | None, typer.Option("--request", metavar="ID", help="Only if this id or digest still waits.")
    ] = None,
) -> None:
    """Answer the request that an agent waits at, this once. With no answer, show it."""
    from fm_guardian.operate import answering

    settings = load()
    each, request = answering.waiting(settings, name, request_id)
    if word is not None:
        _report(answering.answer(settings, each, request, word))
        return
    say(f"{name} waits at a {request.kind} request:")
    print(textwrap.indent(visible(request.text), "  | ", lambda line: True))
    if request.doubt:
        say(f"It can only be denied from here, because {request.doubt}.")
    for each_word in answering.words_for(request):
        arguments = shlex.join(["--request", request.digest, "--", name, visible(each_word)])
        say(f"To answer: fm-guardian agent answer {arguments}")


@app.command("say", epilog='Example: fm-guardian agent say api "Use Postgres"')
def say_to(name: NameArgument, text: Annotated[str, typer.Argument(metavar="TEXT")]) -> None:
    """Submit a line of text to an idle agent. It is never typed into a dialog or over a draft."""
    from fm_guardian.operate import answering

    _report(answering.say(load(), name, text))


@app.command(epilog="Example: fm-guardian agent explain api")
def explain(name: NameArgument) -> None:
    """Show the evidence for its state, who owns its stop, and what a restore would run. It quotes nothing."""
    from fm_guardian.operate.explain import explain

    found = explain(load(), name)
    for topic, words in found.items():
        say(f"{topic.capitalize() + ':':<{max(map(len, found)) + 1}} {words}")


def _report(settled: "Settled") -> None:
    name = settled.request.name
    if settled.answer.problem:
        raise GuardianError(f"{name}: {settled.outcome}", "`fm-guardian agent list` shows how it stands.")
    say(f"{name}: {settled.outcome}.")
    if settled.ends_turn:
        say(f"That usually ends its turn. To go on: fm-guardian agent say {shlex.quote(name)} TEXT")
