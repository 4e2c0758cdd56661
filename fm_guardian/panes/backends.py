"""Who is in a pane, on either backend. Nothing here types: `submit` is the only route for that."""

from collections import defaultdict
from collections.abc import Mapping

from fm_guardian.host.text import printable
from fm_guardian.panes import herdr, tmux
from fm_guardian.panes.busy import busy_row
from fm_guardian.panes.model import Endpoint, Occupant, PaneError, PaneGone, PaneSummary
from fm_guardian.settings import Settings

__all__ = ["BACKENDS", "Endpoint", "Occupant", "PaneSummary", "close_shell", "occupant", "survey"]

BACKENDS = ("tmux", "herdr")


def occupant(endpoint: Endpoint) -> Occupant:
    """An exact match or `missing`. A failed probe is `unknown`, with its error."""
    try:
        if endpoint.backend == "tmux":
            return tmux.Listing(endpoint.socket).occupant(endpoint.target, every_pid=True)
        if endpoint.backend == "herdr":
            return herdr.describe(endpoint)[0]
    except PaneError as error:
        return after_failure(error)
    return Occupant("unknown", detail=f"the backend '{printable(endpoint.backend, 40)}' is not supported")


def after_failure(error: PaneError) -> Occupant:
    return Occupant("missing" if isinstance(error, PaneGone) else "unknown", detail=str(error))


def survey(endpoints: Mapping[Endpoint, str], settings: Settings) -> dict[Endpoint, PaneSummary]:
    """A look at many panes, each given with its recorded harness. Two processes for each tmux server."""
    servers: dict[str, dict[Endpoint, str]] = defaultdict(dict)
    hung: dict[str, PaneError] = {}
    sights = {}
    for endpoint, harness in endpoints.items():
        if endpoint.backend == "tmux":
            servers[endpoint.socket][endpoint] = harness
        elif endpoint.backend == "herdr":
            sights[endpoint] = _survey_herdr(endpoint, harness, settings, hung)
        else:
            sights[endpoint] = _sight(occupant(endpoint), None, harness, settings)
    for socket, group in servers.items():
        try:
            listing = tmux.Listing(socket)
            found = {endpoint: listing.occupant(endpoint.target, every_pid=False) for endpoint in group}
        except PaneError as error:
            found = dict.fromkeys(group, after_failure(error))
        screens = tmux.screens(socket, {each.pane for each in found.values() if each.pane})
        for endpoint, each in found.items():
            sights[endpoint] = _sight(each, screens.get(each.pane), group[endpoint], settings)
    return sights


def close_shell(endpoint: Endpoint) -> bool:
    """Close the pane if it holds only a shell. herdr never proves that, so its panes stay."""
    found = occupant(endpoint)
    if found.state != "shell":
        return False
    try:
        tmux.close(endpoint, found.pane)
    except PaneError as error:
        return isinstance(error, PaneGone)
    return True


def _survey_herdr(
    endpoint: Endpoint, harness: str, settings: Settings, hung: dict[str, PaneError]
) -> PaneSummary:
    session = endpoint.target.partition(":")[0]
    if session in hung:
        return _sight(after_failure(hung[session]), None, harness, settings)
    try:
        found, status = herdr.describe(endpoint)
        sight = _sight(found, herdr.screen(endpoint, found.pane).text, harness, settings)
    except PaneError as error:
        if isinstance(error, herdr.Unanswered):
            hung[session] = error
        return _sight(after_failure(error), None, harness, settings)
    return sight._replace(busy=sight.busy or status == "working")


def _sight(found: Occupant, screen: str | None, recorded: str, settings: Settings) -> PaneSummary:
    # What an agent left on the screen says nothing once it is gone or stopped.
    if found.state in ("missing", "shell") or (found.state == "other" and found.harness):
        return PaneSummary(found, False, screen or "")
    if screen is None or found.state == "unknown":
        return PaneSummary(found, None, screen or "")
    return PaneSummary(found, bool(busy_row(screen, found.harness or recorded, settings.busy_re)), screen)
