"""The commands that run all day or every few seconds. Each imports only what it needs, and never Typer."""

import os

from fm_guardian.cli.output import print_json, warn
from fm_guardian.homes import one_home
from fm_guardian.host import units
from fm_guardian.settings import load


def pass_or_list(home: str | None, *, dry_run: bool, as_json: bool) -> int:
    """Run one pass, or with `dry_run` only show what it would do."""
    from fm_guardian import fleet
    from fm_guardian.guardian import survey

    settings = load()
    dry_run = dry_run or settings.dry_run
    if dry_run:
        past, error = survey.recall_or_blank(settings)
        if error:
            warn(str(error), error.hint)
        plans = survey.survey(settings, home, past)
    else:
        from fm_guardian.guardian.run_pass import run_pass

        plans = run_pass(settings, home)
        # A run over some other home must not replace the fleet's metrics.
        if settings.textfile and (fleet.from_config(home, settings) or not settings.homes):
            from fm_guardian.operate import metrics

            metrics.write_textfile(settings, plans)
    if dry_run or not units.in_unit():
        from fm_guardian.cli import plan_output

        if not dry_run:
            past, _ = survey.recall_or_blank(settings)
        plan_output.show(settings, plans, past, only_homes=home is not None, dry_run=dry_run, as_json=as_json)
    return 0


def status(home: str | None, *, as_json: bool) -> int:
    from fm_guardian.operate import status as fleet_status

    found = fleet_status.status(load(), home)
    if as_json:
        from fm_guardian.cli import json_records

        print_json(json_records.status(found))
    else:
        from fm_guardian.cli import status_screen

        status_screen.draw(found)
    return 1 if found.needs_person else 0


def relaunch_in_unit() -> int:
    """Relaunch the secondmate in FM_MATE. An agent's name in argv would make firstmate take us for one."""
    from fm_guardian import fleet
    from fm_guardian.guardian import relaunch

    settings = load()
    relaunch.carry_out(settings, fleet.secondmate(one_home(None, settings), os.environ["FM_MATE"]))
    return 0


def watch(home: str | None) -> int:
    settings = load()
    found = one_home(home, settings)
    if found.has_own_watcher:
        found.keep_own_watcher(settings)
        return 0
    from fm_guardian.watcher import service

    return service.run(settings, found)


def monitor() -> int:
    from fm_guardian.monitor import service

    return service.run(load())


def check_run(name: str, home: str | None) -> int:
    from fm_guardian.watcher import checks

    settings = load()
    return checks.run_one(settings, one_home(home, settings), name)


def away_run(home: str | None) -> int:
    from fm_guardian.away import daemon

    settings = load()
    return daemon.run(settings, one_home(home, settings))
