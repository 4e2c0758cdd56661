"""A plain home's watcher: one for each home, for as long as it holds `state/.watch.lock`."""

import os
import select
import signal
import sys

from fm_guardian.errors import ConfigError, GuardianError, cause_of
from fm_guardian.home import locks
from fm_guardian.home.layout import WATCH_LOCK, Home
from fm_guardian.host import notify, units
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings
from fm_guardian.watcher.jobs import Bell
from fm_guardian.watcher.shift import Shift

_STANDBY = 1.0


def run(settings: Settings, home: Home) -> int:
    """Watch until told to stop. In a unit, wait for another watcher to leave rather than fail."""
    _refuse_checkout(home)
    bell, stopped = Bell(), []

    def stop(number: int, _: object) -> None:
        stopped.append(number)
        bell.ring()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, stop)
    lock = locks.Lock(
        home.file(WATCH_LOCK), {"fm-home": home.path, "watcher-path": os.path.abspath(__file__)}
    )
    waiting = False
    while not stopped:
        _refuse_checkout(home)  # it may have become one
        if _take(lock, home):
            waiting = False
            try:
                _serve(settings, home, lock, bell, stopped)
            finally:
                lock.release()
            continue
        other = f"{home.path} already has a watcher (pid {locks.field(lock.path, 'pid') or 'not yet known'})"
        if not units.in_unit():
            raise GuardianError(other, "One is enough. `fm-guardian status` shows how it is doing.")
        if not waiting:
            _say(f"{other}; waiting for it to leave")
            notify.ready()
        waiting = True
        notify.alive()
        if select.select([bell.descriptor], [], [], notify.alive_every(_STANDBY))[0]:
            bell.hush()
    return 0


def _serve(settings: Settings, home: Home, lock: locks.Lock, bell: Bell, stopped: list[int]) -> None:
    shift = Shift(settings, home, bell)
    try:
        shift.beat()
        notify.ready()
        if shift.changes.problem:
            _say(f"no inotify ({shift.changes.problem}); looking every {settings.poll:g}s instead")
        if not units.in_unit() and sys.stderr.isatty():
            _say(f"watching {home.path}; Ctrl-C stops")
        while not stopped and lock.is_mine() and not home.is_checkout:
            shift.turn()
    finally:
        shift.close()


def _take(lock: locks.Lock, home: Home) -> bool:
    try:
        return lock.take()
    except OSError as error:
        raise GuardianError(
            f"the watcher's lock cannot be created ({cause_of(error)})",
            f"Check that {home.state} exists, is writable and has space.",
        ) from None


def _refuse_checkout(home: Home) -> None:
    if home.is_checkout:
        raise (
            ConfigError if units.in_unit() else GuardianError
        )(  # a unit does not restart on that exit code
            f"{home.path} is a firstmate checkout, which has a watcher of its own",
            "Its session arms that one, and the guardian keeps it running when there is no session.",
        )


def _say(message: str) -> None:
    print(f"fm-guardian: {printable(message)}", file=sys.stderr, flush=True)
