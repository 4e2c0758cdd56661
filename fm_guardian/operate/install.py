"""Installing and uninstalling the units. Neither ends an agent."""

import contextlib
import glob
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

from fm_guardian import fleet
from fm_guardian.agents.environment import KEY_FILE
from fm_guardian.alarms import channels, last_good, sender_unit
from fm_guardian.errors import GuardianError, UsageError
from fm_guardian.home.layout import BEACON, WATCH_LOCK, Home, canonical
from fm_guardian.homes import existing_home
from fm_guardian.host import config_file, deadline, files, notify, systemd, unit_files, units
from fm_guardian.host.run import run
from fm_guardian.host.waiting import poll_until
from fm_guardian.operate import configuration, ending_stays, machine, maintenance, migrations
from fm_guardian.settings import Settings, config_path
from fm_guardian.store.database import FILE_NAME
from fm_guardian.store.monitor_lock import MonitorLock
from fm_guardian.store.requests import WAKE_FILE

Say = Callable[[str], None]
_START_WITHIN = 15
_PASSES_WAIT = 60  # seconds; less than a pass waits for its lock before it fails


def install(
    settings: Settings, spellings: Sequence[str], say: Say, *, agents: bool = False, restore: bool = False
) -> Settings:
    """Install or upgrade, and wait for the first pass. Returns the settings that the units run with."""
    spellings = spellings or (() if settings.homes else [name for name in (settings.home,) if name])
    homes = [existing_home(spelling).path for spelling in spellings]
    # A first install with no home watches all agents. A later one must not: it would hide lost homes.
    is_unchosen = not (homes or settings.homes or configuration.is_in_file("watch"))
    agents = agents or (is_unchosen and not units.is_installed(units.TIMER))
    if not (homes or settings.homes or agents or settings.watch == "all"):
        hint = "Name one: `fm-guardian install --home PATH`. Or watch all your agents: `install --agents`."
        raise UsageError("no home to guard", hint)
    configuration.check(configuration.as_the_units_see_it(settings))
    lingers = _start_manager()
    folder = _unit_folder()
    _verify(configuration.as_the_units_see_it(settings))

    config_file.add("homes", homes, same=canonical)
    if agents:
        config_file.put("agents.watch", "all")
    if restore:
        config_file.put("agents.restore", True)
        config_file.put("agents.auto_continue", True)
    os.chmod(config_path(), 0o600)
    settings = configuration.as_the_units_see_it(settings)
    machine.record_environment()
    last_good.remember(settings, renew_script=True)
    say(f"Config: {config_path()}")
    # The timer is never stopped, so the fleet stays guarded wherever this is killed.
    with _passes_held(settings):
        with _signals_deferred():
            watchers = _enable_units(settings, folder)
        say(f"Units: {folder} (verified)")
        _restart_services(watchers, say)
        _start_monitor(settings, say)
    say(f"Timer: started; a pass runs every {settings.interval:g}s")
    if settings.summary_at:
        say(f"Summary: sent each day at {settings.summary_at}")
    _run_first_pass(say)
    for line in _closing_notes(settings, lingers):
        say(line)
    return settings


def _run_first_pass(say: Say) -> None:
    """Run a pass and wait for its end, so that `status` is right as soon as `install` returns."""
    try:
        systemd.start(units.PASS)  # a oneshot's start ends when it exits, and the call has a deadline
    except GuardianError as error:
        say(f"Warning: the first pass did not finish: {error}. See `journalctl --user -u {units.PASS}`.")


def plain_homes(settings: Settings) -> list[Home]:
    """The homes that get our always-on watcher."""
    local = (member.home for member in fleet.discover(settings.homes) if not member.remote_host)
    plain = [home for home in local if not home.has_own_watcher]
    found = deadline.read_each(lambda home: os.path.isdir(home.state), plain, lambda home: home.path)
    return [home for home, exists in zip(plain, found, strict=True) if exists is True]


def _start_manager() -> bool:
    """Turn linger on, which also starts the manager of a user who has none. True if it is on."""
    lingers = os.path.isdir("/run/systemd/system") and machine.enable_linger()
    if lingers:
        _await_files([f"{units.runtime_dir()}/bus"])
    return lingers


def _await_files(paths: Sequence[str]) -> None:
    poll_until(lambda: all(map(os.path.exists, paths)), _START_WITHIN)


def _unit_folder() -> str:
    searched = machine.manager_properties()["UnitPath"]
    assert isinstance(searched, list)
    for folder in units.unit_dirs():
        if os.path.realpath(folder) in map(os.path.realpath, searched):
            return folder
    raise GuardianError(
        f"the user manager does not read units from {units.unit_dirs()[0]}",
        "Run `install` with the HOME and XDG_CONFIG_HOME of your login.",
    )


def _verify(settings: Settings) -> None:
    """Check that the units would work, before anything is replaced."""
    bare = {"HOME": os.path.expanduser("~"), "PATH": os.defpath, "XDG_RUNTIME_DIR": units.runtime_dir()}
    result = run([*units.own_command(), "--version"], timeout=60, env=bare, cwd="/")
    if not result.ok:
        message = f"a unit could not run fm-guardian: in a bare environment it {result.complaint}"
        raise GuardianError(message, "Install it into a virtual environment, as install.sh does.")
    with tempfile.TemporaryDirectory() as scratch:
        paths = unit_files.write_all(settings, f"{scratch}/units")
        argv = ["systemd-analyze", "verify", "--user", "--recursive-errors=no", *paths]
        search = os.environ.get("PATH", os.defpath)  # on NixOS, /usr/bin has no systemd-analyze
        result = run(
            argv, timeout=60, env=bare | {"XDG_RUNTIME_DIR": scratch, "PATH": f"{search}:{os.defpath}"}
        )
    if not result.ok:
        raise GuardianError(
            f"the units do not verify: systemd-analyze {result.complaint}", "Nothing was changed."
        )


@contextlib.contextmanager
def _passes_held(settings: Settings) -> Iterator[None]:
    """Hold the passes' lock for a while, so that none judges a half-upgraded fleet. Our death releases it."""
    with contextlib.ExitStack() as lock:
        with contextlib.suppress(OSError):  # a pass hangs, or the store is unusable: install all the same
            os.makedirs(settings.state_dir, mode=0o700, exist_ok=True)
            lock.enter_context(files.exclusive(settings.state_dir, wait=_START_WITHIN))
        release = threading.Timer(_PASSES_WAIT, lock.close)
        release.start()
        try:
            yield
        finally:
            release.cancel()


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    """A lost terminal or a Ctrl-C takes effect only after the block.

    It uses handlers, because a signal mask holds for one thread, and any other would take the signal.
    """
    caught: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: caught.append(number))
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for each in caught:
            signal.raise_signal(each)


def _enable_units(settings: Settings, folder: str) -> dict[str, Home]:
    """Write and enable the units, and start the timer. Returns the watchers, which a pass would start."""
    unit_files.write_all(settings, folder)
    migrations.run()
    wanted = {units.write_instance(units.WATCHER, home.path): home for home in plain_homes(settings)}
    systemd.reload()
    for unit in (units.TIMER, units.MONITOR, *wanted):
        systemd.enable(unit)
    systemd.reset_failed(units.PASS)
    systemd.restart(units.TIMER)  # one job, which systemd finishes without us
    if settings.summary_at:
        systemd.enable(units.SUMMARY_TIMER)
        systemd.restart(units.SUMMARY_TIMER)
    else:
        systemd.remove(units.SUMMARY_TIMER)
    return wanted


def _restart_services(wanted: Mapping[str, Home], say: Say) -> None:
    for unit in set(units.instances(units.WATCHER)).difference(wanted):
        systemd.remove(unit)
    for unit, home in wanted.items():
        systemd.stop(units.fleet_unit(home.path))
        try:
            systemd.restart(unit)
            say(f"Watcher: {home.path}")
        except GuardianError as error:  # the other homes still get theirs
            say(f"Warning: no watcher for {home.path}: {error}. See `journalctl --user -u {unit}`.")
    # Wait for the watchers: without pystemd a unit counts as started early, and a pass would restart it.
    _await_files([home.file(name) for home in wanted.values() for name in (WATCH_LOCK, BEACON)])
    # Restart the rest too, since old code cannot use a migrated store. A daemon's buffer is on disk.
    for unit in systemd.list_units(units.pattern(units.DAEMON), units.FLEET_UNITS):
        try:
            systemd.reset_failed(unit)  # or the restart would count towards its start limit
            systemd.restart_if_running(unit)
        except GuardianError as error:  # the rest are still upgraded
            say(f"Warning: {unit} was not restarted: {error}. See `journalctl --user -u {unit}`.")


def _start_monitor(settings: Settings, say: Say) -> None:
    """Restart the monitor. It goes last, since it migrates the store, which old processes could not use."""
    try:
        systemd.restart(units.MONITOR)
    except GuardianError as error:
        say(f"Warning: no monitor: {error}. See `journalctl --user -u {units.MONITOR}`.")
        return
    poll_until(MonitorLock(settings).holder, _START_WITHIN)  # without pystemd it counts as started early
    say(f"Monitor: watching {'all your agents' if settings.watch == 'all' else 'the agents of your homes'}")
    if settings.restore:
        say("Restore: on; a crashed agent is started again in its conversation")


def _closing_notes(settings: Settings, lingers: bool) -> Iterator[str]:
    if lingers:
        yield "Linger: on, so the guardian runs with nobody logged in"
    else:
        yield f"Warning: no linger, so the guardian stops when you log out. Run: {machine.linger_command()}"
    if not notify.available():
        yield "Warning: pystemd is missing, so there is no watchdog but the pass, and no journal fields."
    if not channels.reaches_absent_person(settings):
        yield "Warning: no alarm channel can reach you when you are away. Run: fm-guardian alarm add URL"
    if missed := configuration.variables_the_units_miss():
        yield f"Warning: the units read the config file, not your shell's {', '.join(missed)}."


def uninstall(settings: Settings, *, purge: bool, say: Say) -> None:
    has_manager = machine.manager_problem() is None
    if has_manager:
        machine.manager_properties()  # with no bus, this refuses before anything is changed
    ending_stays.end_all(settings, say)
    if has_manager:
        # These go first, or a pass would start the rest again.
        for unit in (units.TIMER, units.SUMMARY_TIMER, units.PASS):
            systemd.remove(unit)
        # Never fm-relaunch-*: one of those may hold the tmux server.
        loaded = systemd.list_units(units.FLEET_UNITS, "fm-guardian-*.service")
        for unit in {*loaded, *units.instances(units.WATCHER, units.DAEMON)} - {units.SENDER}:
            systemd.remove(unit)
        sender_unit.accept_requests()  # or it would start itself again as it stops
        systemd.remove(units.SENDER)
    folder = units.unit_dir()
    for unit in units.instances(units.WATCHER, units.DAEMON):
        units.remove_instance(unit)
    for path in glob.glob(f"{glob.escape(folder)}/*.wants/fm-guardian[-.]*"):
        files.remove(path)
    for name in unit_files.names():
        files.remove(f"{folder}/{name}")
    files.remove(units.last_resort_script())
    if has_manager:
        systemd.reload()
    maintenance.forget_all_agents(settings)
    say("The units are stopped and removed. Agents, homes and linger are untouched.")
    if purge:
        _purge(settings)
    say(f"{'Removed' if purge else 'Kept'}: {config_path()}, {settings.state_dir} and {settings.log}")


def _purge(settings: Settings) -> None:
    """Remove our files one by one: the user may have pointed the settings at folders with other things."""
    last_good.forget()
    state = glob.escape(settings.state_dir)
    patterns = (f"{glob.escape(config_path())}.*.bak", f"{state}/{FILE_NAME}*", f"{state}/*.lock")
    found = [path for pattern in patterns for path in glob.glob(pattern)]
    found += (f"{settings.state_dir}/{name}" for name in (KEY_FILE, WAKE_FILE))
    for path in (config_path(), units.environment_file(), settings.log, f"{settings.log}.1", *found):
        if os.path.isfile(path):
            os.unlink(path)
    for script in glob.glob(f"{state}/fm-fleet-*/fm-watch-arm.sh"):
        shutil.rmtree(os.path.dirname(script))
    for folder in (settings.state_dir, os.path.dirname(config_path())):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
