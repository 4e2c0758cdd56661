"""`fm-guardian pane`."""

import os
import re
import time
from typing import TYPE_CHECKING, Annotated

import typer

from fm_guardian import settings
from fm_guardian.cli.options import JsonOption, group
from fm_guardian.cli.output import print_json, say
from fm_guardian.errors import GuardianError, UsageError

if TYPE_CHECKING:
    from fm_guardian.agents.states import AgentStatus
    from fm_guardian.panes.composer import ComposerReading

app = group("Why a pane reads as it does.")


@app.command(epilog="Example: fm-guardian pane read work:captain")
def read(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET", help="session:window, session:index.pane or %N; in herdr, session:pane."
        ),
    ],
    backend: Annotated[
        str, typer.Option(metavar="NAME", help="tmux or herdr. Default: FM_SUPERVISOR_BACKEND, else tmux.")
    ] = "",
    socket: Annotated[str, typer.Option(metavar="PATH", help="The socket of another tmux server.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Say whether a message could be typed into a live pane. Types nothing."""
    from fm_guardian.agents.look import look
    from fm_guardian.agents.occupancy import status_in
    from fm_guardian.panes.backends import BACKENDS, DEFAULT_BACKEND
    from fm_guardian.panes.model import Endpoint

    chosen = settings.load()
    backend = backend or chosen.supervisor_backend or DEFAULT_BACKEND
    if backend not in BACKENDS:
        raise UsageError(f"the backend '{backend}' is not supported", f"Use {' or '.join(BACKENDS)}.")
    endpoint = Endpoint(backend, target, socket)
    seen = look(endpoint, chosen)
    found, status = seen.occupant, status_in(endpoint, seen, chosen)
    if as_json:
        about = {"target": target, "backend": backend, "pane": found.pane, "occupant": found.state}
        about |= {"harness": found.harness, "native_busy": seen.native, "cause": seen.cause}
        print_json(
            _fields(seen.reading, status) | about | {"detail": seen.detail, "deliverable": not seen.cause}
        )
    elif found.pane:
        say(f"pane:     {found.pane}, {found.detail or f'{found.harness} is in the foreground'}")
        _explain(seen.reading, status)
        say(f"typing:   {f'refused ({seen.cause})' if seen.cause else 'allowed'}")
    if found.state in ("missing", "unknown"):
        lister = BACKENDS[backend].STATUS_COMMAND
        raise GuardianError(f"cannot read {target}: {seen.detail}", f"Try `{lister}`.")


@app.command(epilog="Example: fm-guardian pane classify screen.ansi --cursor 2,33 --harness claude")
def classify(
    file: Annotated[str, typer.Argument(metavar="FILE", help="From `tmux capture-pane -e -p`; - for stdin.")],
    cursor: Annotated[str, typer.Option(metavar="X,Y", help="The cursor's column and row, from 0.")] = "",
    harness: Annotated[str, typer.Option(metavar="NAME", help="The agent in the foreground, or none.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Classify a saved screen."""
    from fm_guardian.agents.messages import MessageTime
    from fm_guardian.agents.registry import NO_AGENT, PROGRAMS, profile_of, program_of
    from fm_guardian.agents.screens import judge_screen
    from fm_guardian.host import files
    from fm_guardian.panes import composer
    from fm_guardian.panes.model import SCREEN_LIMIT, Capture

    place = re.fullmatch(r"\s*([0-9]{1,6})\s*,\s*([0-9]{1,6})\s*", cursor)
    if cursor and not place:
        raise UsageError(f"--cursor must be a column and a row, not '{cursor}'", "For example: --cursor 2,33")
    names = [*sorted(PROGRAMS), NO_AGENT]
    if harness and harness not in names:
        raise UsageError(f"the harness '{harness}' is not known", f"Leave it out, or use {', '.join(names)}.")
    try:
        with (
            typer.get_binary_stream("stdin")
            if file == "-"
            else open(files.open_regular(file)[0], "rb") as source
        ):
            data = source.read(SCREEN_LIMIT + 1)
    except OSError as error:
        hint = "Save a screen with `tmux capture-pane -e -p > FILE`."
        raise GuardianError(f"cannot read {file}: {error.strerror}", hint) from None
    chosen = settings.load()
    at = (int(place[1]), int(place[2])) if place else None
    reading = composer.classify(
        data, at, profile_of(harness), busy_re=chosen.busy_re, placeholder_re=chosen.placeholder_re
    )
    status = None
    if harness != NO_AGENT:
        shown = MessageTime(time.time(), os.environ.get("TZ", ""))
        status = judge_screen(Capture(data, at), program_of(harness), shown, chosen)
    if as_json:
        print_json(_fields(reading, status))
    else:
        _explain(reading, status)


def _fields(reading: "ComposerReading", status: "AgentStatus | None") -> dict[str, object]:
    return {
        "composer": reading.verdict,
        "busy": reading.busy,
        "reason": reading.reason,
        "explanation": reading.explanation,
        "reader": reading.reader,
        "rows_evaluated": reading.rows_evaluated,
        "row": reading.row,
        "raw_hex": reading.raw.hex(" "),
        "content": reading.content,
        "text": reading.text,
        "busy_row": reading.busy_row,
        "state": status.state if status else "unknown",
        "state_cause": (status.cause or None) if status else None,
        "until": status.until if status else None,
    }


def _explain(reading: "ComposerReading", status: "AgentStatus | None") -> None:
    from fm_guardian.agents.states import describe

    say(f"composer: {reading.verdict} ({reading.explanation})")
    say(f"busy:     {'yes' if reading.busy else 'no'}{f' ({reading.busy_row})' if reading.busy_row else ''}")
    say(f"state:    {describe(status, time.time()) if status else 'no agent'}")
    say(f"reader:   {reading.reader}")
    if reading.row is not None:
        say(f"{f'row {reading.row}:':<10}{reading.content or '(no text)'}")
        more = len(reading.raw) - 120
        say(f"bytes:    {reading.raw[:120].hex(' ') or 'none'}{f' (+{more} more)' if more > 0 else ''}")
