"""Ending away mode for `uninstall`, after which there may be no `away off` to run."""

import functools
import time
from collections.abc import Callable

from fm_guardian import fleet
from fm_guardian.away import exit as away_exit
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.home import away
from fm_guardian.home.layout import Home
from fm_guardian.homes import open_home
from fm_guardian.host import clock, deadline, files, units
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings

SAVED_CATCH_UP = "away-catch-up.txt"


def end_all(settings: Settings, say: Callable[[str], None]) -> None:
    """End each stay that `away on` began, in the config's homes and in any other."""
    served = {units.home_of(unit) for unit in units.instances(units.DAEMON)} - {""}
    known = {member.home.path for member in fleet.discover(settings.homes) if not member.remote_host}
    paths = sorted(served | known)
    for path, found in zip(paths, deadline.read_each(_home_if_away, paths, str), strict=True):
        if isinstance(found, Home):
            _end(settings, found, say)
        elif found and path in served:
            say(f"Warning: {path} may still be in away mode, since it cannot be read: {cause_of(found)}")


def _home_if_away(path: str) -> Home | None:
    home = open_home(path)
    stay = away.read_away(home)
    return home if stay.on and stay.ours else None


def _end(settings: Settings, home: Home, say: Callable[[str], None]) -> None:
    try:
        away_exit.leave(settings, home, functools.partial(_show, home, say))
    except (GuardianError, OSError) as error:
        raise GuardianError(
            f"nothing was uninstalled, because away mode did not end in {home.path}: {cause_of(error)}",
            "Mend that, and run `fm-guardian away off` for that home. Then uninstall again.",
        ) from None


def _show(home: Home, say: Callable[[str], None], catch_up: away_exit.CatchUp) -> None:
    """Save the catch-up as well: the session has not heard it, and a script may discard our output."""
    say(f"Away mode is off for {home.path}.")
    lines = [printable(line, len(line)) for line in catch_up.lines]
    for line in lines:
        say(line)
    if lines:
        path = home.file(SAVED_CATCH_UP)
        try:
            files.append(path, "".join(f"{line}\n" for line in (clock.stamp(time.time()), *lines)))
            say(f"The catch-up is saved in {path}. Show it to the session.")
        except OSError as error:
            say(f"Warning: the catch-up could not be saved, so copy it from here: {cause_of(error)}")
    if home.return_script and not catch_up.clear:
        say(f"Once each blocker is resolved, run {home.return_script} in that home.")
