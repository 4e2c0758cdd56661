"""Whether a home is in away mode, and who serves it."""

import json
import os
from typing import NamedTuple

from fm_guardian.home import locks
from fm_guardian.home.layout import AWAY_FLAG, DAEMON_LOCK, Home
from fm_guardian.host import files, proc

ENTRY = ".fm-guardian-away"  # written by `away on`
RETURN_GATE = ".afk-return-catchup"
LAUNCH_LOCK = ".afk-launch.lock"
CONTRACT = ".afk-contract"  # a later firstmate's record of a stay, which may have no daemon


class Away(NamedTuple):
    on: bool = False
    ours: bool = False  # `away on` began this stay
    returning: bool = False
    daemon: proc.Process | None = None


class Entry(NamedTuple):
    backend: str
    target: str  # the exact pane
    socket: str
    since: float
    flag: int  # `flag_stamp` of this stay. Firstmate can end it, and begin another, without telling us.


def flag_stamp(home: Home) -> int | None:
    """Tells one writing of `.afk` from the next."""
    try:
        return os.lstat(home.file(AWAY_FLAG)).st_mtime_ns
    except FileNotFoundError:
        return None


def read_entry(home: Home) -> Entry | None:
    """None if there is none, or it is damaged."""
    try:
        stored = json.loads(files.read_text(home.file(ENTRY)))
        return Entry(*(kind(stored[name]) for name, kind in Entry.__annotations__.items()))
    except (ValueError, LookupError, TypeError):
        return None


def write_entry(home: Home, entry: Entry) -> None:
    files.write(home.file(ENTRY), json.dumps({"version": 1, **entry._asdict()}) + "\n")


def live_daemon(home: Home) -> proc.Process | None:
    lock = home.file(DAEMON_LOCK)
    found = locks.holder(lock)
    if found is None:
        return None
    unnamed = not locks.field(lock, "pid-identity") and is_firstmates(found.process)
    return found.process if found.verified or unnamed else None


def is_firstmates(daemon: proc.Process) -> bool:
    return b"fm-supervise-daemon.sh" in daemon.cmdline


def read_away(home: Home) -> Away:
    flag, entry = flag_stamp(home), read_entry(home)
    return Away(
        flag is not None,
        # A damaged entry counts, so that the daemon is started and says what is wrong.
        entry.flag == flag if entry else os.path.exists(home.file(ENTRY)),
        os.path.exists(home.file(RETURN_GATE)) or locks.holder(home.file(LAUNCH_LOCK)) is not None,
        live_daemon(home),
    )
