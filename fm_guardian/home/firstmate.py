"""What only a firstmate checkout has: its own watcher, and the proofs that it runs."""

import os
import re

from fm_guardian.home import locks
from fm_guardian.home.layout import WATCH_LOCK, Home
from fm_guardian.host import files

_MODELS = {"claude": "autoarm", "cursor": "autoarm"} | dict.fromkeys(("pi", "pi-signed", "omp"), "extension")
_PI_EXTENSIONS = {
    ".pi-watch-extension-loaded": "fm-primary-pi-watch.ts",
    ".pi-turnend-extension-loaded": "fm-primary-turnend-guard.ts",
}


def model_of(harness: str) -> str:
    """How that agent keeps a watcher running."""
    return _MODELS.get(harness, "persistent")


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
