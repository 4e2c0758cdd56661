"""The commands that run all day or every few seconds. Each imports only what it needs, and never Typer."""

from fm_guardian.home.layout import one_home
from fm_guardian.settings import load


def watch(home: str | None, from_unit: bool) -> int:
    settings = load()
    found = one_home(home, settings)
    from fm_guardian.watcher import loop

    return loop.run(settings, found, from_unit=from_unit)


def check_run(name: str, home: str | None) -> int:
    from fm_guardian.watcher import checks

    settings = load()
    return checks.run_one(settings, one_home(home, settings), name)


def away_run(home: str | None, from_unit: bool) -> int:
    from fm_guardian.away import daemon

    settings = load()
    return daemon.run(settings, one_home(home, settings), from_unit=from_unit)
