"""What only a firstmate checkout has: its own watcher, and the proofs that it runs."""

import os
import re
import time

from fm_guardian.agents.registry import program_of
from fm_guardian.home import locks
from fm_guardian.home.layout import BEACON, WATCH_LOCK, Home
from fm_guardian.host import files

STEADY_AFTER = 30
LEAST_HANG = 90  # the watcher sleeps for up to 45 s between beats
_PI_EXTENSIONS = {
    ".pi-watch-extension-loaded": "fm-primary-pi-watch.ts",
    ".pi-turnend-extension-loaded": "fm-primary-turnend-guard.ts",
}


class Pulse:
    """Follows the beacon of one run of firstmate's watcher."""

    def __init__(self, home: Home, grace: float) -> None:
        self._path, self._patience = home.file(BEACON), max(grace, LEAST_HANG)
        self._beacon: float | None = None
        self.started = self._beat_at = time.monotonic()

    def hangs(self) -> bool:
        if (beacon := files.mtime(self._path)) != self._beacon:
            self._beacon, self._beat_at = beacon, time.monotonic()
        return time.monotonic() - self._beat_at > self._patience

    @property
    def steady(self) -> bool:
        """It was still beating well after its start. Age alone would vouch for one that hangs every time."""
        return self._beat_at - self.started > STEADY_AFTER


def model_of(harness: str) -> str:
    """How that agent keeps a watcher running."""
    return program_of(harness).supervision


def is_own_watcher(home: Home, holder: locks.Holder) -> bool:
    """Whether the watch lock's holder is this home's `fm-watch.sh`, however the home is spelled."""
    lock = home.file(WATCH_LOCK)
    served = locks.field(lock, "fm-home")
    return (
        holder.verified
        and (served == home.path or (os.path.isabs(served) and os.path.realpath(served) == home.path))
        and locks.field(lock, "watcher-path").endswith("/bin/fm-watch.sh")
    )


def pi_extensions_loaded(home: Home, session_pid: int) -> bool:
    """Pi's watcher rests between turns; its extensions then vouch for it."""
    import hashlib

    if locks.field(home.file(WATCH_LOCK), "pid"):
        return False
    for marker, name in _PI_EXTENSIONS.items():
        source = files.read_bytes(f"{home.path}/.pi/extensions/{name}")
        proof = [f"sha256:{hashlib.sha256(source or b'').hexdigest()}", str(session_pid)]
        if source is None or files.read_text(home.file(marker)).split()[:2] != proof:
            return False
    return True


def watcher_environment(home: Home) -> dict[str, str]:
    """Firstmate leaves it to the watcher's caller to load the relay's cadence."""
    text = files.read_text(f"{home.path}/config/x-mode.env")
    exported = re.findall(r"""(?m)^\s*(?:export\s+)?(FM_[A-Z_]+)=["']?(\d+)["']?\s*$""", text)
    return home.environment() | dict(exported)
