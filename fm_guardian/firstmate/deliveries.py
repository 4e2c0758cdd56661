"""Whether firstmate's watcher has woken its session for a task, by the files that it leaves."""

import os
import re

from fm_guardian.home import meta, queue
from fm_guardian.home.layout import Home
from fm_guardian.home.status import TURN_ENDED
from fm_guardian.host import clock, files

LOG = ".watch-deliveries.log"  # a line for each wake: the watcher's pid, its identity and the reason
_LOG_LIMIT = 4 << 20
_LINE = re.compile(r"(?m)^\d+\tlinux-starttime=(\d{1,15})\b[^\t\n]*\t(.*)$")


def has_woken(home: Home, task: meta.Task, since: float) -> bool:
    """Whether a wake from that time on names the task's stale pane, or a turn that has ended since."""
    markers = {}  # by the pattern of a wake: the file that the watcher writes just before it
    if task.endpoint:
        markers[rf"^stale: {re.escape(task.endpoint)}( |$)"] = f".stale-{meta.marker_key(task.endpoint)}"
    if (files.mtime(home.file(task.id + TURN_ENDED)) or 0) >= since:
        seen = f".seen-{meta.marker_key(task.id + TURN_ENDED)}"
        markers[rf"^signal:.*/{re.escape(task.id + TURN_ENDED)}( |$)"] = seen
    queued = [wake.payload for wake in queue.read(home) if wake.epoch >= int(since)]
    return any(
        any(re.search(pattern, payload) for payload in queued) or _was_delivered(home, pattern, marker, since)
        for pattern, marker in markers.items()
    )


def _was_delivered(home: Home, pattern: str, marker: str, since: float) -> bool:
    """The log has no times, but a watcher exits with its wake: each line lies between two watchers' starts.

    The marker alone proves nothing, since the watcher also writes it when it decides not to wake.
    """
    latest = files.mtime(home.file(LOG)) or 0  # the latest time that the line at hand can have
    if latest < since:
        return False
    marked_at = files.mtime(home.file(marker)) or 0
    for from_end, (ticks, reason) in enumerate(
        reversed(_LINE.findall(files.read_text(home.file(LOG), _LOG_LIMIT)))
    ):
        started_at = clock.booted_at() + int(ticks) / os.sysconf("SC_CLK_TCK")
        if latest < since or started_at > latest + 1:  # the second is a line from an earlier boot
            return False
        if re.search(pattern, reason) and (
            not from_end or started_at >= since or since <= marked_at <= latest
        ):
            return True
        latest = started_at
    return False
