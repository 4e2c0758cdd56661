"""Whether the set-up works. Each failure comes with what fixes it."""

import os
import shlex
import shutil
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from fm_guardian.agents.registry import program_of
from fm_guardian.alarms import channels, history, last_good
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.guardian import survey
from fm_guardian.home import meta
from fm_guardian.host import notify, systemd, unit_files, units
from fm_guardian.host.text import counted, format_duration
from fm_guardian.operate import configuration, install, machine, status
from fm_guardian.panes.backends import BACKENDS
from fm_guardian.settings import Settings, config_path
from fm_guardian.store.database import open_store, set_aside

_INSTALL = "Run `fm-guardian install`."


class Finding(NamedTuple):
    check: str
    state: Literal["ok", "warn", "fail"]
    detail: str
    fix: str = ""


def examine() -> list[Finding]:
    settings, broken = last_good.load_anyway()
    findings = list(_manager())
    has_bus = all(finding.state == "ok" for finding in findings)
    findings += [_linger(), _pystemd(), *_wsl()]
    checks: list[tuple[str, Callable[[Settings], Iterator[Finding]]]] = [("store", _store)]
    if broken:
        findings.append(Finding("config", "fail", str(broken), broken.hint))
    else:
        with_bus = [("units", _units), ("timer", _timer)] if has_bus else []
        checks = [("config", _config), ("homes", _homes), *with_bus, ("tools", _tools), *checks]
        checks.append(("channels", _channels))
    for name, check in checks:
        try:
            findings.extend(check(settings))
        except (GuardianError, OSError) as error:
            fix = error.hint if isinstance(error, GuardianError) else "Fix that file's permissions."
            findings.append(Finding(name, "fail", cause_of(error), fix))
    return findings


def _manager() -> Iterator[Finding]:
    if problem := machine.manager_problem():
        yield Finding("manager", "fail", str(problem), problem.hint)
        return
    try:
        version = machine.manager_properties()["Version"]
    except GuardianError as error:
        yield Finding("bus" if str(error).startswith("no bus") else "manager", "fail", str(error), error.hint)
        return
    yield Finding("manager", "ok", f"systemd {version}")
    yield Finding("bus", "ok", "the user bus answers")


def _linger() -> Finding:
    if machine.lingers():
        return Finding("linger", "ok", "on")
    return Finding(
        "linger", "fail", "off: the guardian stops at logout", f"Run `{machine.linger_command()}`."
    )


def _pystemd() -> Finding:
    if notify.available():
        return Finding("pystemd", "ok", "watchdog and journal fields are on")
    fix = "Run `./install.sh` again where sudo works, so that it can build pystemd."
    return Finding("pystemd", "warn", "missing: a hung watcher is alarmed, but not replaced", fix)


def _wsl() -> Iterator[Finding]:
    if machine.is_wsl():
        fix = "In Windows' .wslconfig set `instanceIdleTimeout=-1` under `[general]` and"
        fix += " `vmIdleTimeout=-1` under `[wsl2]`, then run `wsl --shutdown`."
        yield Finding("wsl", "warn", "WSL stops a distribution soon after its last terminal closes", fix)


def _config(settings: Settings) -> Iterator[Finding]:
    configuration.check(settings)
    path = config_path()
    if not os.path.exists(path):
        yield Finding("config", "fail", f"{path} does not exist", "Run `fm-guardian install --home PATH`.")
    elif os.stat(path).st_mode & 0o077:
        yield Finding("config", "fail", "others can read it", f"Run `chmod 600 {shlex.quote(path)}`.")
    else:
        yield Finding("config", "ok", path)
    if missed := configuration.variables_the_units_miss():
        yield Finding("config", "warn", f"the units do not see {', '.join(missed)}", f"Set them in {path}.")


def _homes(settings: Settings) -> Iterator[Finding]:
    plans = survey.survey(settings, None, survey.Past())
    bad = [one for plan in plans for one in (*plan.case.facts.problems, plan.case.facts.unwritable) if one]
    for problem in bad:
        yield Finding(
            "homes", "fail", problem, "Repair it, or take the home out of the config or the records."
        )
    if not bad:
        yield Finding("homes", "ok", counted(len(plans), "home"))


def _units(settings: Settings) -> Iterator[Finding]:
    settings = configuration.as_the_units_see_it(settings)
    if not units.is_installed(units.TIMER):
        yield Finding("units", "fail", "not installed", _INSTALL)
        return
    found = []
    if outdated := [name for name in unit_files.names() if not unit_files.is_current(name, settings)]:
        found.append(Finding("units", "fail", f"out of date: {', '.join(outdated)}", _INSTALL))
    watchers = [units.instance(units.WATCHER, home.path) for home in install.plain_homes(settings)]
    if disabled := [unit for unit in (units.TIMER, *watchers) if not units.is_enabled(unit)]:
        found.append(Finding("units", "fail", f"not enabled: {', '.join(disabled)}", _INSTALL))
    for unit, state in systemd.list_units("fm-guardian*").items():
        if state == "failed":
            fix = f"Read `journalctl --user -u {unit}`, then run `fm-guardian install`."
            found.append(Finding("units", "fail", f"systemd gave up on {unit}", fix))
    yield from found or [Finding("units", "ok", "current and enabled")]


def _timer(settings: Settings) -> Iterator[Finding]:
    timer, late = status.schedule(), status.pass_problem(settings, status.snapshot(settings, None, []))
    if timer.problem:
        yield Finding("timer", "fail", timer.problem, _INSTALL)
    elif late:
        yield Finding("timer", "fail", late, f"Read `journalctl --user -u {units.PASS}`.")
    else:
        yield Finding("timer", "ok", f"next pass in {format_duration(timer.next_in or 0)}")


def _tools(settings: Settings) -> Iterator[Finding]:
    search, needed = ":".join(machine.recorded_path()), set()
    if not search:
        yield Finding("tools", "fail", "no PATH is recorded for the units", _INSTALL)
        return
    for plan in survey.survey(settings, None, survey.Past()):
        member = plan.case.member
        if member.remote_host or plan.case.facts.unreadable:
            continue
        needed |= {"bash", "git", "tmux"} if plan.case.facts.checkout else set()
        used = {task.backend for task in meta.read_tasks(member.home) if task.endpoint}
        needed |= {backend.PROGRAM for name, backend in BACKENDS.items() if name in used}
        if member.task and member.main_is_checkout and (harness := member.task.get("harness")):
            needed.add(program_of(harness).executable)
    if missing := sorted(name for name in needed if not shutil.which(name, path=search)):
        fix = "Install them, then run `fm-guardian install` from a shell that finds them."
        yield Finding("tools", "fail", f"not on the units' PATH: {', '.join(missing)}", fix)
    else:
        yield Finding("tools", "ok", f"on the units' PATH: {', '.join(sorted(needed)) or 'none needed'}")


def _store(settings: Settings) -> Iterator[Finding]:
    with open_store(settings, write=False) as db:
        verdict = db.execute("PRAGMA quick_check(1)").fetchone()[0]
    folder = settings.state_dir
    if verdict != "ok":
        yield Finding("store", "fail", f"damaged: {verdict}", f"Move the database out of {folder}.")
    elif os.path.exists(folder) and not os.access(folder, os.W_OK):
        yield Finding(
            "store", "fail", f"{folder} is not writable", f"Run `chmod u+rwx {shlex.quote(folder)}`."
        )
    else:
        yield Finding("store", "ok", folder)
    for path in set_aside(settings):
        yield Finding("store", "warn", "a corrupt database was set aside", f"Run `rm {shlex.quote(path)}`.")


def _channels(settings: Settings) -> Iterator[Finding]:
    with open_store(settings, write=False) as db:
        reach = history.reach(db)
    names, test = ", ".join(channels.labels(settings)), "Run `fm-guardian alarm test`."
    if reach.state == "nobody":
        yield Finding("channels", "fail", f"alarms are reaching nobody: {reach.detail}", f"Fix it. {test}")
    elif not channels.reaches_absent_person(settings):
        fix = "Run `fm-guardian alarm add URL`."
        yield Finding("channels", "warn", f"none reaches you when you are away ({names})", fix)
    elif reach.state == "untested":
        yield Finding("channels", "warn", f"never tested: {names}", test)
    else:
        yield Finding("channels", "ok", names)
