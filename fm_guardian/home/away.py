"""Whether a home is in away mode, who serves it, what waits there, and its log."""

import contextlib
import os
import re
import time
from typing import TYPE_CHECKING, NamedTuple

from fm_guardian.home import locks
from fm_guardian.home.layout import AWAY_FLAG, DAEMON_LOCK, Home
from fm_guardian.host import clock, files, proc, records
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings

if TYPE_CHECKING:
    from fm_guardian.panes.model import Endpoint

STAY = ".fm-guardian-away"  # written by `away on`
BUFFER = ".subsuper-escalations"  # what waits for the next digest
TURN_ITEMS = ".fm-guardian-away-turn-items"  # those of a digest whose turn has not ended yet
LOG = ".supervise-daemon.log"
RETURN_GATE = ".afk-return-catchup"
LAUNCH_LOCK = ".afk-launch.lock"
CONTRACT = ".afk-contract"  # a later firstmate's record of a stay, which may have no daemon


class Away(NamedTuple):
    on: bool = False
    ours: bool = False  # `away on` began this stay
    returning: bool = False
    daemon: proc.Process | None = None


class Stay(NamedTuple):
    """The record of a stay in away mode that `away on` began."""

    backend: str
    target: str  # the exact pane
    socket: str
    since: float
    flag: int  # `flag_stamp` of this stay. Firstmate can end it, and begin another, without telling us.

    @property
    def endpoint(self) -> "Endpoint":
        from fm_guardian.panes.model import Endpoint  # every pass imports this module, and needs no pane

        return Endpoint(self.backend, self.target, self.socket)


def flag_stamp(home: Home) -> int | None:
    """The mtime of `.afk`, which tells one stay from the next. None if away mode is off."""
    try:
        return os.lstat(home.file(AWAY_FLAG)).st_mtime_ns
    except FileNotFoundError:
        return None


def read_stay(home: Home) -> Stay | None:
    """None if there is none, or it is damaged."""
    return records.load(Stay, home.file(STAY))


def write_stay(home: Home, stay: Stay) -> None:
    records.save(home.file(STAY), stay)


def is_quiet(home: Home) -> bool:
    """Whether this is firstmate's quiet mode, in which the captain is there and wakes are filtered."""
    flag = files.read_text(home.file(AWAY_FLAG)).split()[:1]
    return flag == ["quiet"] or bool(
        re.search(r"(?m)^mode: *quiet\s*$", files.read_text(home.file(CONTRACT)))
    )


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
    flag, stay = flag_stamp(home), read_stay(home)
    return Away(
        flag is not None,
        # A damaged stay counts, so that the daemon is started and says what is wrong.
        stay.flag == flag if stay else os.path.exists(home.file(STAY)),
        os.path.exists(home.file(RETURN_GATE)) or locks.holder(home.file(LAUNCH_LOCK)) is not None,
        live_daemon(home),
    )


def has_digest_waiting(home: Home) -> bool:
    try:
        return os.path.getsize(home.file(BUFFER)) > 0 and live_daemon(home) is not None
    except OSError:
        return False


def holds_item(home: Home, start: str) -> bool:
    """Whether an item that starts so is not delivered yet."""
    for name in (BUFFER, TURN_ITEMS):
        with (
            contextlib.suppress(FileNotFoundError),
            open(files.open_regular(home.file(name))[0], "rb") as file,
        ):
            if any(item.startswith(start.encode()) for item in file):
                return True
    return False


def log(settings: Settings, home: Home, text: str) -> None:
    """Add a line to the away log, in firstmate's format. It never raises, so a full disk stops nothing."""
    append_to_log(settings, home.file(LOG), f"[{clock.stamp(time.time())}] {printable(text)}\n".encode())


def append_to_log(settings: Settings, path: str, data: bytes) -> None:
    with contextlib.suppress(OSError):
        files.append(path, data, sync=False)
        size = os.path.getsize(path)
        if size >= settings.log_max_bytes:
            with open(path, "rb") as file:
                file.seek(size - settings.log_max_bytes // 2)  # however long the lines, the cut makes room
                lines = file.readlines()[1:]
            files.write(path, b"".join(lines[max(0, len(lines) - settings.log_keep_lines) :]), sync=False)
