"""Whether a home is in away mode, and who serves it."""

import os
from typing import NamedTuple

from fm_guardian.home import locks
from fm_guardian.home.layout import AWAY_FLAG, DAEMON_LOCK, Home
from fm_guardian.host import proc

ENTRY = ".fm-guardian-away"  # written by `away on`
RETURN_GATE = ".afk-return-catchup"
LAUNCH_LOCK = ".afk-launch.lock"


class Away(NamedTuple):
    on: bool = False
    ours: bool = False  # `away on` began this stay
    returning: bool = False
    daemon: proc.Process | None = None


def live_daemon(home: Home) -> proc.Process | None:
    lock = home.file(DAEMON_LOCK)
    found = locks.holder(lock)
    if found is None:
        return None
    unnamed = not locks.field(lock, "pid-identity") and b"fm-supervise-daemon.sh" in found.process.cmdline
    return found.process if found.verified or unnamed else None


def read_away(home: Home) -> Away:
    return Away(
        os.path.lexists(home.file(AWAY_FLAG)),
        os.path.exists(home.file(ENTRY)),
        os.path.exists(home.file(RETURN_GATE)) or locks.holder(home.file(LAUNCH_LOCK)) is not None,
        live_daemon(home),
    )
