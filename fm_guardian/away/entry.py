"""`away on`. Entry is a transaction: unless the daemon comes up, everything is put back."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fm_guardian.agents.registry import program_of
from fm_guardian.alarms import channels
from fm_guardian.away import buffer, cap, daemon, diagnosis, doorbell, intake, leaving, target, trouble
from fm_guardian.away.memory import MEMORY, Memory
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.home import away, locks
from fm_guardian.home.layout import AWAY_FLAG, WATCH_LOCK, Home
from fm_guardian.host import files, proc, systemd, units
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
    with leaving.launch_lock(home):
        stay = away.read_away(home)
        _refuse(home, stay, foreground=foreground)
        endpoint, seen = target.find(settings, home, named)
        warnings = _warnings(settings, home, seen, foreground=foreground)
        resumed = stay.on and stay.ours
        with _transaction(home) as set_aside:
            _write_records(settings, home, endpoint, set_aside, resumed=resumed)
            waiting = buffer.count(home) + len(Memory(home).owed)
            if foreground:
                lock, pid = daemon.claim(home), os.getpid()
                with contextlib.suppress(GuardianError, OSError):  # so that the guardian can replace us
                    if units.is_installed(units.DAEMON):
                        _set_unit_up(settings, home)
            else:
                pid = _start_unit(settings, home, stay.daemon)
    if not resumed:
        record(settings, None, Event("INFO", home.path, "away-on", f"target={endpoint.target}"))
        buffer.prune_copies(home)
        if not waiting:  # otherwise they end with the delivery
            trouble.close_all(settings, home)
    pace = daemon.listen_for_stop() if lock else None
    announce(Entered(endpoint, seen.harness, pid, stay.daemon is not None, waiting, warnings))
    if lock and pace:
        daemon.serve(settings, home, lock, pace)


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

    def set_aside(name: str) -> None:
        path, spare = home.file(name), home.file(f".fm-guardian-away-undo{name}")
        files.remove(spare)
        if os.path.lexists(path):
            os.link(path, spare, follow_symlinks=False)
        saved[path] = spare

    # A dropped ssh connection must undo it, as Ctrl-C does.
    fatal = [each for each in (signal.SIGHUP, signal.SIGTERM) if signal.getsignal(each) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield set_aside
    except BaseException as error:
        for path, spare in reversed(saved.items()):
            if os.path.lexists(spare):
                os.replace(spare, path)
            else:
                files.remove(path)
        if isinstance(error, OSError):
            raise GuardianError(
                f"away mode was not entered: {cause_of(error)}", "Nothing was changed."
            ) from error
        raise
    finally:
        for spare in saved.values():
            files.remove(spare)
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _write_records(
    settings: Settings, home: Home, endpoint: Endpoint, set_aside: Callable[[str], None], *, resumed: bool
) -> None:
    before = away.read_entry(home) if resumed else None
    if not resumed:
        for name in (cap.FAILED, cap.CAPPED, *diagnosis.FILES):
            set_aside(name)
            files.remove(home.file(name))
        set_aside(MEMORY)
        intake.begin_stay(settings, home)
    if away.flag_stamp(home) is None:  # one that exists may say `quiet`, and is not ours to rewrite
        set_aside(AWAY_FLAG)
        with locks.holding(home.file(_FLAG_LOCK), 5):
            files.write(home.file(AWAY_FLAG), f"{int(time.time())}\n")
    set_aside(away.ENTRY)
    since = before.since if before else time.time()
    away.write_entry(home, away.Entry(*endpoint, since, away.flag_stamp(home) or 0))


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
        deadline = time.monotonic() + _UP_WITHIN
        while not (found := away.live_daemon(home)):
            if time.monotonic() > deadline or systemd.list_units(unit).get(unit) != "active":
                raise GuardianError("it left at once")
            time.sleep(0.1)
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
    if home.is_checkout and program_of(seen.harness).strips_mark and not doorbell.exists(home):
        found.append(
            "Claude Code 2.1.277 and later strip the prefix that marks a digest, and this checkout has no"
            " doorbell, so the agent may take a digest for your return; update firstmate"
        )
    if seen.cause not in ("", "busy"):
        found.append(f"nothing can be delivered while the pane stays as it is: {seen.detail}")
    if not home.is_checkout and not _has_watcher(home):
        found.append(
            "no watcher runs, so status lines are seen but checks and stale panes are not;"
            " run `fm-guardian install --home PATH`"
        )
    return found


def _has_watcher(home: Home) -> bool:
    """Starts an enabled one that is down."""
    if locks.holder(home.file(WATCH_LOCK)):
        return True
    unit = units.instance(units.WATCHER, home.path)
    with contextlib.suppress(GuardianError):
        if units.is_enabled(unit):
            systemd.start(unit)
            return True
    return False
