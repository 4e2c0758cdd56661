"""`away on`. Entry is a transaction: unless the daemon comes up, everything is put back."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fm_guardian.alarms import channels
from fm_guardian.away import buffer, daemon, diagnosis, retype_limit, target
from fm_guardian.away import exit as away_exit
from fm_guardian.away.intake import MEMORY, Intake
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.home import away, locks
from fm_guardian.home.layout import AWAY_FLAG, WATCH_LOCK, Home
from fm_guardian.host import files, proc, systemd, units
from fm_guardian.host.service import Service, interrupt_on_signals
from fm_guardian.host.waiting import poll_until
from fm_guardian.panes.gate import TypingCheck
from fm_guardian.panes.model import Endpoint
from fm_guardian.settings import TABLE, Settings
from fm_guardian.settings.loading import read_document, resolve
from fm_guardian.store.events import Event, record

_FLAG_LOCK = ".cursor-park-owner.lock"
_UP_WITHIN = 20


class Entered(NamedTuple):
    endpoint: Endpoint
    harness: str
    daemon: int
    already: bool  # its daemon was running
    waiting: int  # items taken over
    warnings: list[str]


def enter(
    settings: Settings,
    home: Home,
    named: str | None,
    *,
    foreground: bool,
    announce: Callable[[Entered], None],
) -> None:
    """With `foreground`, this process becomes the daemon once it has announced that."""
    lock = None
    with away_exit.launch_lock(home):
        stay = away.read_away(home)
        _refuse(home, stay, foreground=foreground)
        endpoint, seen = target.find(settings, home, named)
        home.check_can_go_away(seen.harness)
        warnings = _warnings(settings, home, seen, foreground=foreground)
        resumed = stay.on and stay.ours
        _start_watcher_unit(home)
        with interrupt_on_signals(), _transaction(home) as back_up:  # a lost terminal undoes it too
            _write_records(settings, home, endpoint, back_up, resumed=resumed)
            waiting = buffer.count(home) + len(Intake(home).unbuffered)
            if foreground:
                lock, pid = daemon.take_lock(home), os.getpid()
                with contextlib.suppress(GuardianError, OSError):  # so that the guardian can replace us
                    if units.is_installed(units.DAEMON):
                        _set_unit_up(settings, home)
            else:
                pid = _start_unit(settings, home, stay.daemon)
    if not resumed:
        record(settings, None, Event("INFO", home.path, "away-on", f"target={endpoint.target}"))
        buffer.prune_copies(home)
        if not waiting:  # otherwise they end with the delivery
            away_exit.clear_alarms(settings, home)
    service = Service()
    if lock:
        service.stop_on_signals()
    announce(Entered(endpoint, seen.harness, pid, stay.daemon is not None, waiting, warnings))
    if lock:
        daemon.serve(service, settings, home, lock)


def _refuse(home: Home, stay: away.Away, *, foreground: bool) -> None:
    if os.path.exists(home.file(away.RETURN_GATE)):
        raise GuardianError(
            "the catch-up of the last stay is not finished", "Run `fm-guardian away off` first."
        )
    if stay.daemon and (foreground or not (stay.on and stay.ours) or away.is_firstmates(stay.daemon)):
        whose = "firstmate's" if away.is_firstmates(stay.daemon) else "an"
        raise GuardianError(
            f"{whose} away daemon already serves {home.path} (pid {stay.daemon.pid})",
            "To replace it, run `fm-guardian away off` first.",
        )
    if not stay.on and os.path.exists(home.file(away.CONTRACT)):
        raise GuardianError(
            f"firstmate's supervision host has {home.path} in away mode",
            "It needs no daemon. Leave it to that.",
        )
    if not (foreground or stay.daemon or units.is_installed(units.DAEMON)):
        raise GuardianError(
            "the away daemon's unit is not installed",
            "Run `fm-guardian install --home PATH`, or keep it in this terminal with --foreground.",
        )


@contextlib.contextmanager
def _transaction(home: Home) -> Iterator[Callable[[str], None]]:
    """Gives a function to call before a file is changed. A hard link keeps it, so undoing needs no space."""
    saved: dict[str, str] = {}

    def back_up(name: str) -> None:
        path, backup = home.file(name), home.file(f".fm-guardian-away-undo{name}")
        files.remove(backup)
        if os.path.lexists(path):
            os.link(path, backup, follow_symlinks=False)
        saved[path] = backup

    try:
        yield back_up
    except BaseException as error:
        for path, backup in reversed(saved.items()):
            if os.path.lexists(backup):
                os.replace(backup, path)
            else:
                files.remove(path)
        if isinstance(error, OSError):
            raise GuardianError(
                f"away mode was not entered: {cause_of(error)}", "Nothing was changed."
            ) from error
        raise
    finally:
        for backup in saved.values():
            files.remove(backup)


def _write_records(
    settings: Settings, home: Home, endpoint: Endpoint, back_up: Callable[[str], None], *, resumed: bool
) -> None:
    before = away.read_stay(home) if resumed else None
    if not resumed:
        for name in (retype_limit.FAILED, retype_limit.CAPPED, *diagnosis.FILES):
            back_up(name)
            files.remove(home.file(name))
        back_up(MEMORY)
        watcher_expected = home.has_watcher_unit() or bool(locks.holder(home.file(WATCH_LOCK)))
        Intake(home).begin_stay(settings, watcher_expected=watcher_expected)
    if away.flag_stamp(home) is None:  # one that exists may say `quiet`, and is not ours to rewrite
        back_up(AWAY_FLAG)
        with locks.holding(home.file(_FLAG_LOCK), 5):
            files.write(home.file(AWAY_FLAG), f"{int(time.time())}\n")
    back_up(away.STAY)
    since = before.since if before else time.time()
    flag = away.flag_stamp(home) or 0
    away.write_stay(home, away.Stay(endpoint.backend, endpoint.target, endpoint.socket, since, flag))


def _set_unit_up(settings: Settings, home: Home) -> bool:
    """True if its settings changed."""
    before = files.read_text(_drop_in(home))
    units.write_instance(units.DAEMON, home.path, units.own_environment(settings))
    systemd.reload()
    return before != files.read_text(_drop_in(home))


def _drop_in(home: Home) -> str:
    return f"{units.unit_dir()}/{units.instance(units.DAEMON, home.path)}.d/home.conf"


def _start_unit(settings: Settings, home: Home, running: proc.Process | None) -> int:
    unit = units.instance(units.DAEMON, home.path)
    if running and proc.unit_of(running.pid) != unit:
        return running.pid  # in someone's terminal; it follows the entry
    before = files.read_bytes(_drop_in(home))
    try:
        if _set_unit_up(settings, home) or not running:
            systemd.restart(unit)
        poll_until(
            lambda: away.live_daemon(home) or systemd.list_units(unit).get(unit) != "active", _UP_WITHIN
        )
        if not (found := away.live_daemon(home)):
            raise GuardianError("it left at once")
        return found.pid
    except BaseException as error:
        with contextlib.suppress(GuardianError, OSError):
            if before is None:
                units.remove_instance(unit)
            else:
                files.write(_drop_in(home), before)
            systemd.stop(unit)
            systemd.reset_failed(unit)
            systemd.reload()
            if running:  # the stay goes on, with its old settings
                systemd.start(unit)
        if isinstance(error, GuardianError):
            raise GuardianError(
                f"the away daemon did not start, so nothing was changed: {error}",
                f"See `journalctl --user -u {unit}`, or try --foreground.",
            ) from error
        raise


def _warnings(settings: Settings, home: Home, seen: TypingCheck, *, foreground: bool) -> list[str]:
    found = []
    secret = [
        name
        for row in TABLE.values()
        if row.secret and "alarms." in row.key
        for name in row.variables.split()
    ]
    if not foreground and (missed := [name for name in secret if os.environ.get(name)]):
        found.append(f"a unit is not given {', '.join(missed)}; put that in the config file")
        settings = resolve(
            read_document(), {key: text for key, text in os.environ.items() if key not in secret}
        )
    if not channels.reaches_absent_person(settings, home.path):
        found.append("no alarm channel can reach you while you are away; run `fm-guardian alarm add URL`")
    found += home.away_warnings(seen.harness)
    if seen.cause not in ("", "busy"):
        found.append(f"nothing can be delivered while the pane stays as it is: {seen.detail}")
    return found


def _start_watcher_unit(home: Home) -> None:
    """Start a plain home's watcher if its unit is down. Without a unit, the daemon runs a watcher itself."""
    unit = units.instance(units.WATCHER, home.path)
    if not home.has_watcher_unit() or locks.holder(home.file(WATCH_LOCK)):
        return
    try:
        systemd.start(unit)
    except GuardianError as error:
        raise GuardianError(
            f"away mode was not entered, because the home's watcher does not start: {error}",
            f"See `journalctl --user -u {unit}`.",
        ) from None
