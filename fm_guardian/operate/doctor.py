"""Whether the set-up works. Each failure comes with what fixes it."""

import glob
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import NamedTuple

import fm_guardian
from fm_guardian.agents.registry import program_of
from fm_guardian.alarms import by_hand, channels, history, incidents, last_good, last_resort, ping, self_check
from fm_guardian.alarms.two_way import DEAF_FIX
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.guardian import memory, monitor_check, survey
from fm_guardian.guardian.classify import HomeClass
from fm_guardian.home import meta
from fm_guardian.host import notify, proc, systemd, unit_files, units
from fm_guardian.host.text import counted, format_duration
from fm_guardian.observe import roster
from fm_guardian.operate import configuration, install, machine, status
from fm_guardian.panes import tmux
from fm_guardian.panes.backends import BACKENDS
from fm_guardian.settings import Settings, config_path
from fm_guardian.store import events, timeline
from fm_guardian.store.database import DAMAGED_ROWS_FILE, Database, corrupt_files, open_store

_INSTALL = "Run `fm-guardian install`."


class CheckState(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"


class DoctorFinding(NamedTuple):
    check: str
    state: CheckState
    detail: str
    fix: str = ""


def _ok(check: str, detail: str) -> DoctorFinding:
    return DoctorFinding(check, CheckState.OK, detail)


def _warn(check: str, detail: str, fix: str) -> DoctorFinding:
    return DoctorFinding(check, CheckState.WARN, detail, fix)


def _fail(check: str, detail: str, fix: str) -> DoctorFinding:
    return DoctorFinding(check, CheckState.FAIL, detail, fix)


def examine() -> list[DoctorFinding]:
    settings, broken = last_good.load_or_last_good()
    findings = list(_manager())
    has_bus = all(finding.state == CheckState.OK for finding in findings)
    findings += [_linger(), _pystemd(), *_packages(), *_wsl()]
    checks: list[tuple[str, Callable[[Settings], Iterator[DoctorFinding]]]] = [("store", _store)]
    if broken:
        findings.append(_fail("config", str(broken), broken.hint))
    else:
        with_bus = [("units", _units), ("timer", _timer)] if has_bus else []
        checks = [("config", _config), ("homes", _homes), *with_bus, ("tools", _tools), ("agents", _agents)]
        checks += [("store", _store), ("channels", _channels), ("channels", _channel_flaws), ("ping", _ping)]
        checks += [("answers", _answers), ("last-resort", _last_resort), ("tmux", _tmux_servers)]
    for name, check in checks:
        try:
            findings.extend(check(settings))
        except (GuardianError, OSError) as error:
            fix = error.hint if isinstance(error, GuardianError) else "Fix that file's permissions."
            findings.append(_fail(name, cause_of(error), fix))
        except ImportError as error:
            findings.append(_fail(name, cause_of(error), self_check.REINSTALL_HINT))
        except Exception as error:  # one check that breaks hides no other
            findings.append(_fail(name, cause_of(error), "Repair what it names."))
    return findings


def _manager() -> Iterator[DoctorFinding]:
    if problem := machine.manager_problem():
        yield _fail("manager", str(problem), problem.hint)
        return
    try:
        version = machine.manager_properties()["Version"]
    except GuardianError as error:
        check = "bus" if isinstance(error, machine.NoBusError) else "manager"
        yield _fail(check, str(error), error.hint)
        return
    yield _ok("manager", f"systemd {version}")
    yield _ok("bus", "the user bus answers")


def _linger() -> DoctorFinding:
    if machine.lingers():
        return _ok("linger", "on")
    return _fail("linger", "off: the guardian stops at logout", f"Run `{machine.linger_command()}`.")


def _pystemd() -> DoctorFinding:
    if notify.available():
        return _ok("pystemd", "watchdog and journal fields are on")
    detail = "missing: only a pass replaces a hung watcher, and the journal has no fields"
    return _warn("pystemd", detail, machine.how_to_add_pystemd(sys.prefix))


def _packages() -> Iterator[DoctorFinding]:
    if missing := self_check.missing_packages():
        detail = f"{sys.executable} lacks {', '.join(missing)}"
        yield _fail("packages", detail, self_check.REINSTALL_HINT)


def _wsl() -> Iterator[DoctorFinding]:
    if machine.is_wsl():
        fix = "In Windows' .wslconfig set `instanceIdleTimeout=-1` under `[general]` and"
        fix += " `vmIdleTimeout=-1` under `[wsl2]`, then run `wsl --shutdown`."
        yield _warn("wsl", "WSL stops a distribution soon after its last terminal closes", fix)


def _config(settings: Settings) -> Iterator[DoctorFinding]:
    configuration.check(settings)
    path = config_path()
    if not os.path.exists(path):
        yield _fail("config", f"{path} does not exist", "Run `fm-guardian install --home PATH`.")
    elif os.stat(path).st_mode & 0o077:
        yield _fail("config", "others can read it", f"Run `chmod 600 {shlex.quote(path)}`.")
    else:
        yield _ok("config", path)
    if problem := last_good.problem():
        detail = f"{last_good.path()} {problem}"
        yield _warn("config", detail, "The next pass writes it again.")
    if missed := configuration.variables_the_units_miss():
        yield _warn("config", f"the units do not see {', '.join(missed)}", f"Set them in {path}.")


def _homes(settings: Settings) -> Iterator[DoctorFinding]:
    plans = survey.survey(settings, None, survey.StoredState())
    bad = [one for plan in plans for one in (*plan.case.facts.problems, plan.case.facts.unwritable) if one]
    for problem in bad:
        yield _fail("homes", problem, "Repair it, or take the home out of the config or the records.")
    if not bad:
        yield _ok("homes", counted(len(plans), "home"))
    for plan in plans:
        home, verdict = plan.case.member.home, plan.verdict
        supervised = None if verdict.home_class == HomeClass.IDLE else verdict.is_well
        for note in home.notes(supervised=supervised) if not plan.case.facts.unreadable else ():
            state = CheckState.WARN if note.fix else CheckState.OK
            yield DoctorFinding("firstmate", state, f"{home.name}: {note.detail}", note.fix)


def _units(settings: Settings) -> Iterator[DoctorFinding]:
    settings = configuration.as_the_units_see_it(settings)
    if not units.is_installed(units.TIMER):
        yield _fail("units", "not installed", _INSTALL)
        return
    found = []
    if outdated := [name for name in unit_files.names() if not unit_files.is_current(name, settings)]:
        found.append(_fail("units", f"out of date: {', '.join(outdated)}", _INSTALL))
    watchers = [units.instance(units.WATCHER, home.path) for home in install.plain_homes(settings)]
    if disabled := [unit for unit in (units.TIMER, *watchers, units.MONITOR) if not units.is_enabled(unit)]:
        found.append(_fail("units", f"not enabled: {', '.join(disabled)}", _INSTALL))
    if old := _services_on_old_code():
        found.append(_fail("units", f"on old code: {', '.join(old)}", _INSTALL))
    for unit, state in systemd.list_units("fm-guardian*").items():
        if state == "failed":
            fix = f"Read `journalctl --user -u {unit}`, then run `fm-guardian install`."
            found.append(_fail("units", f"systemd gave up on {unit}", fix))
    yield from found or [_ok("units", "current and enabled")]


def _services_on_old_code() -> list[str]:
    """The running services that started before the code was written, or from another installation."""
    sources = glob.glob(f"{glob.escape(fm_guardian.__path__[0])}/**/*.py", recursive=True)
    written_at = max(os.stat(path).st_ctime for path in sources)  # an installer may keep a package's mtimes
    services = (units.MONITOR, units.pattern(units.WATCHER), units.pattern(units.DAEMON), units.FLEET_UNITS)
    old = []
    for unit in sorted(systemd.list_units(*services)):
        process = proc.alive(systemd.properties(unit)["MainPID"])
        if process is None or process.argv[1:4] != units.own_command()[1:]:
            continue  # systemd is still starting it, or it is not ours
        if process.argv[0] != sys.executable or process.started_at < written_at:
            old.append(unit)
    return old


def _timer(settings: Settings) -> Iterator[DoctorFinding]:
    timer, late = status.schedule(), status.pass_problem(settings, status.snapshot(settings, None, []))
    if timer.problem:
        yield _fail("timer", timer.problem, _INSTALL)
    elif late:
        yield _fail("timer", late, f"Read `journalctl --user -u {units.PASS}`.")
    else:
        yield _ok("timer", f"next pass in {format_duration(timer.next_in or 0)}")


def _tools(settings: Settings) -> Iterator[DoctorFinding]:
    search, needed, agents = ":".join(machine.recorded_path()), set(), set()
    if not search:
        yield _fail("tools", "no PATH is recorded for the units", _INSTALL)
        return
    for plan in survey.survey(settings, None, survey.StoredState()):
        member = plan.case.member
        if member.remote_host or plan.case.facts.unreadable:
            continue
        needed |= set(member.home.required_tools)
        used = {task.backend for task in meta.read_tasks(member.home) if task.endpoint}
        needed |= {backend.PROGRAM for name, backend in BACKENDS.items() if name in used}
        if member.task and member.main_can_spawn and (harness := member.task.get("harness")):
            agents.add(program_of(harness).executable)
    needed |= agents
    if missing := sorted(name for name in needed if not shutil.which(name, path=search)):
        fix = "Install them, then run `fm-guardian install` from a shell that finds them."
        yield _fail("tools", f"not on the units' PATH: {', '.join(missing)}", fix)
    else:
        yield _ok("tools", f"on the units' PATH: {', '.join(sorted(needed)) or 'none needed'}")
    if lost := [name for name in sorted(agents - set(missing)) if machine.login_shell_lacks(name, search)]:
        detail = f"not on your login shell's PATH, which a relaunched secondmate gets: {', '.join(lost)}"
        yield _warn("tools", detail, "Add its folder to PATH in your shell's profile.")


def _agents(settings: Settings) -> Iterator[DoctorFinding]:
    monitor = monitor_check.state_of(settings)
    if monitor.problem:
        yield _fail("monitor", monitor.problem, monitor_check.FIX)
    elif monitor is monitor_check.MonitorState.NOT_INSTALLED:
        yield _warn("monitor", "not installed, so no agent is watched", _INSTALL)
    else:
        yield _ok("monitor", "running")
    found = roster.look(settings)
    gaps = found.gaps(settings)
    for gap in gaps:
        fix = f"What can be seen of it still counts. If {gap.harness} is new, upgrade fm-guardian."
        yield _warn("agents", f"{gap.name}: {gap.why}", fix)
    if not gaps:
        live = [each for each in found.watched(settings) if not each.status.ended]
        yield _ok("agents", f"{counted(len(live), 'agent')} watched")


def _store(settings: Settings) -> Iterator[DoctorFinding]:
    with open_store(settings, write=False) as db:
        integrity = db.execute("PRAGMA quick_check(1)").fetchone()[0]
        damaged_rows = _damaged_rows(settings, db) if integrity == "ok" else ()
        lost = events.count_damaged(db) + timeline.count_damaged(db) if integrity == "ok" else 0
    folder = settings.state_dir
    if integrity != "ok":
        yield _fail("store", f"damaged: {integrity}", f"Move the database out of {folder}.")
    elif os.path.exists(folder) and not os.access(folder, os.W_OK):
        yield _fail("store", f"{folder} is not writable", f"Run `chmod u+rwx {shlex.quote(folder)}`.")
    elif damaged_rows:
        detail = f"{counted(len(damaged_rows), 'damaged row')}, left out; the first is {damaged_rows[0]}"
        yield _warn("store", detail, "The next pass sets each aside.")
    else:
        yield _ok("store", folder)
    if lost:
        detail = f"{counted(lost, 'damaged row')} of history, which `report` leaves out"
        yield _warn("store", detail, "Guarding is not affected; newer rows push them out.")
    if os.path.exists(path := f"{folder}/{DAMAGED_ROWS_FILE}"):
        fix = f"Read them, then run `rm {shlex.quote(path)}`."
        yield _warn("store", "damaged rows were set aside", fix)
    for path in corrupt_files(settings):
        yield _warn("store", "a corrupt database was set aside", f"Run `rm {shlex.quote(path)}`.")


def _damaged_rows(settings: Settings, db: Database) -> tuple[str, ...]:
    """Read the rows that a pass reads, and describe those that are damaged."""
    survey.recall(settings, db)
    memory.last_pass(db)
    for incident in incidents.in_outbox(db):
        history.deliveries(db, incident.id)
    return db.skipped_rows


def _channels(settings: Settings) -> Iterator[DoctorFinding]:
    with open_store(settings, write=False) as db:
        reach = history.reach(db)
    names, test = ", ".join(channels.labels(settings)), "Run `fm-guardian alarm test`."
    if reach.state == history.ReachState.NOBODY:
        yield _fail("channels", f"alarms are reaching nobody: {reach.detail}", f"Fix it. {test}")
    elif not channels.reaches_absent_person(settings):
        fix = "Run `fm-guardian alarm add URL`."
        yield _warn("channels", f"none reaches you when you are away ({names})", fix)
    elif reach.state == history.ReachState.UNTESTED:
        yield _warn("channels", f"never tested: {names}", test)
    else:
        yield _ok("channels", names)


def _channel_flaws(settings: Settings) -> Iterator[DoctorFinding]:
    for channel in channels.configured(settings):
        if flaw := channel.flaw():
            yield _warn("channels", f"{channel.label} {flaw.what}", flaw.fix)


def _answers(settings: Settings) -> Iterator[DoctorFinding]:
    for label, problem in by_hand.deafness(settings).items():
        if problem:
            yield _fail("answers", f"{label} cannot be heard: {problem}", DEAF_FIX)
        else:
            yield _ok("answers", f"listening to {label}")


def _ping(settings: Settings) -> Iterator[DoctorFinding]:
    if not settings.ping_url:
        fix = "Set alarms.ping_url to a dead-man's switch, such as a check at healthchecks.io."
        yield _warn("ping", "nothing would report a dead host", fix)
    elif error := ping.last_error():
        fix = "Check alarms.ping_url, then run `fm-guardian alarm test`."
        yield _fail("ping", f"the last ping failed: {error}", fix)
    else:
        yield _ok("ping", "set, and no ping has failed")


def _last_resort(settings: Settings) -> Iterator[DoctorFinding]:
    has_curl = shutil.which("curl", path=":".join(machine.recorded_path()) or None) is not None
    script = units.last_resort_script()
    if not settings.ping_url and not last_resort.reaches_absent_person(settings, has_curl=has_curl):
        fix = "Add a `command:` channel, or an ntfy channel with curl installed, or set alarms.ping_url."
        yield _warn("last-resort", "nothing would reach you if Python were gone", fix)
    elif not os.path.exists(script):
        yield _warn("last-resort", f"{script} is missing", _INSTALL)
    else:
        yield _ok("last-resort", "a lost Python would be reported")


def _tmux_servers(_: Settings) -> Iterator[DoctorFinding]:
    client = shutil.which(tmux.PROGRAM, path=":".join(machine.recorded_path()) or None)
    for server in tmux.servers():
        if client and tmux.turns_away(server, client):
            detail = f"the server at {server.socket} turns away {client}, which is probably older than it"
            fix = "Run `fm-guardian install` from a shell that finds the server's own tmux first."
            yield _fail("tmux", detail, fix)
