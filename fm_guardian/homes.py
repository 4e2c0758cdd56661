"""Opening a home. This is the one place that decides whether it is a firstmate checkout or a plain home."""

import os

from fm_guardian.errors import GuardianError, UsageError
from fm_guardian.firstmate import is_checkout
from fm_guardian.home.layout import Home, canonical
from fm_guardian.host import deadline
from fm_guardian.settings import Settings


def open_home(spelling: str) -> Home:
    """The home at that path, which need not exist."""
    path = canonical(spelling)
    if not is_checkout(path):
        return Home(path)
    from fm_guardian.firstmate.checkout import Checkout

    return Checkout(path)


def existing_home(spelling: str) -> Home:
    try:
        return deadline.read_in(os.path.abspath(spelling), lambda: _existing_home(spelling))
    except deadline.HungError as error:
        hint = "Repair or unmount the file system that holds it."
        raise GuardianError(f"{spelling} hangs: {error.strerror}", hint) from None


def _existing_home(spelling: str) -> Home:
    home = open_home(spelling)
    if not os.path.isdir(home.state):
        problem = "has no state/ folder" if os.path.isdir(home.path) else "does not exist"
        raise GuardianError(
            f"{spelling} is not a home: it {problem}",
            "Check the spelling. To start a new plain home, make its state/ folder first.",
        )
    return home


def one_home(flag: str | None, settings: Settings) -> Home:
    """The home that a command is about: `--home`, else FM_HOME, else the sole configured home."""
    named = flag or settings.home or (settings.homes[0] if len(settings.homes) == 1 else "")
    if not named:
        problem = "several homes are configured" if settings.homes else "no home is configured"
        raise UsageError(problem, "Name one with --home PATH or FM_HOME.")
    return existing_home(named)
