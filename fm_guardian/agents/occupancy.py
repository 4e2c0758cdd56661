"""Who is in a pane, on any backend. Nothing here types."""

from collections.abc import Mapping
from typing import NamedTuple

from fm_guardian.agents.registry import harness_of, program_of
from fm_guardian.panes.backends import backend_of
from fm_guardian.panes.busy import busy_row
from fm_guardian.panes.model import (
    Endpoint,
    NativeStatus,
    Occupant,
    OccupantKind,
    PaneContents,
    PaneError,
    PaneGone,
)
from fm_guardian.panes.screen import plain_text
from fm_guardian.settings import Settings


class PaneSummary(NamedTuple):
    occupant: Occupant
    busy: bool | None  # None: could not tell
    screen: str  # plain text


def occupant(endpoint: Endpoint) -> Occupant:
    """An exact match or `missing`. A failed probe is `unknown`, with its error."""
    try:
        return backend_of(endpoint.backend).occupant(endpoint, harness_of)
    except PaneError as error:
        return error.occupant


def survey(endpoints: Mapping[Endpoint, str], settings: Settings) -> dict[Endpoint, PaneSummary]:
    """A look at many panes, each given with its recorded harness. Two processes for each tmux server."""
    contents: dict[Endpoint, PaneContents] = {}
    for name in {endpoint.backend for endpoint in endpoints}:
        group = [endpoint for endpoint in endpoints if endpoint.backend == name]
        try:
            contents.update(backend_of(name).survey(group, harness_of))
        except PaneError as error:
            contents.update(dict.fromkeys(group, PaneContents(error.occupant)))
    return {key: _summarize(contents[key], harness, settings) for key, harness in endpoints.items()}


def close_shell(endpoint: Endpoint) -> bool:
    """Close the pane if it holds only a shell."""
    found = occupant(endpoint)
    if found.state is not OccupantKind.SHELL:
        return False
    try:
        backend_of(endpoint.backend).close(endpoint, found.pane)
    except PaneError as error:
        return isinstance(error, PaneGone)
    return True


def _summarize(contents: PaneContents, recorded_harness: str, settings: Settings) -> PaneSummary:
    found, capture = contents
    text = plain_text(capture.screen) if capture else ""
    # What an agent left on the screen says nothing once it is gone or stopped.
    held_back = found.state is OccupantKind.OTHER and found.harness
    if held_back or found.state in (OccupantKind.MISSING, OccupantKind.SHELL):
        return PaneSummary(found, False, text)
    if capture is None or found.state is OccupantKind.UNKNOWN:
        return PaneSummary(found, None, text)
    row = busy_row(text, program_of(found.harness or recorded_harness).profile, settings.busy_re)
    return PaneSummary(found, bool(row) or capture.native is NativeStatus.BUSY, text)
