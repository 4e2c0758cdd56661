"""The away log, `state/.supervise-daemon.log`, in firstmate's format."""

import contextlib
import os
import time

from fm_guardian.home.layout import Home
from fm_guardian.host import clock, files
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings

LOG = ".supervise-daemon.log"


def note(settings: Settings, home: Home, text: str) -> None:
    """Never raises: a full disk must not stop what is being logged."""
    append(settings, home.file(LOG), f"[{clock.stamp(time.time())}] {printable(text)}\n".encode())


def append(settings: Settings, path: str, data: bytes) -> None:
    with contextlib.suppress(OSError):
        files.append(path, data, sync=False)
        size = os.path.getsize(path)
        if size >= settings.log_max_bytes:
            with open(path, "rb") as file:
                file.seek(size - settings.log_max_bytes // 2)  # however long the lines, the cut makes room
                lines = file.readlines()[1:]
            files.write(path, b"".join(lines[max(0, len(lines) - settings.log_keep_lines) :]), sync=False)
