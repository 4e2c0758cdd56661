"""The agent's side of a plain home: claiming it, and waiting for wakes."""

import contextlib
import os

from fm_guardian.agents.registry import harness_of
from fm_guardian.errors import GuardianError, UsageError
from fm_guardian.home import queue, session
from fm_guardian.home.away import read_away
from fm_guardian.home.feed import POLL_WITHOUT_INOTIFY
from fm_guardian.home.layout import SESSION_LOCK, Home
from fm_guardian.host import files, proc
from fm_guardian.host.file_changes import FileChanges
from fm_guardian.host.service import NEVER, Service

PAGE_BYTES = 16 << 10  # of rows that an agent is shown at once: they go into its context
_POLL = 5.0
_CLAIM_LOCK = ".fm-guardian-claim.flock"


def wait(home: Home, timeout: float | None) -> list[queue.Wake] | None:
    """A page of the waiting rows, as soon as there are any. Empty if the time runs out first.

    None in away mode, where the daemon takes the rows and delivers them as digests.
    """
    service, page = Service(), list[queue.Wake]()
    with contextlib.closing(FileChanges(service)) as changes:
        # Watch before the first read, so that no row falls between the two.
        interval = _POLL if changes.watch(home.state, lambda _: None) else POLL_WITHOUT_INOTIFY

        def has_answer() -> bool:
            if not os.path.isdir(home.state):
                raise GuardianError(f"{home.state} no longer exists", "No wake can arrive there.")
            page[:] = waiting(home, PAGE_BYTES)
            return bool(page) or _is_away(home)

        service.wait_for(has_answer, NEVER if timeout is None else timeout, interval)
    if _is_away(home):
        return None
    if page:
        # Mark first, then look again: a daemon that starts now either sees the mark, or is seen by us.
        with contextlib.suppress(OSError):
            queue.mark_shown(home, max(wake.seq for wake in page))
            if _is_away(home):
                queue.mark_shown(home, 0)
                return None
    return page


def waiting(home: Home, limit: int = queue.READ_LIMIT) -> list[queue.Wake]:
    if not home.has_own_watcher:
        with contextlib.suppress(OSError):  # a full disk must not hide whole rows; the watcher alarms for it
            return queue.read_mended(home, limit=limit)
    return queue.read(home, limit)


def _is_away(home: Home) -> bool:
    stay = read_away(home)
    return stay.on and stay.ours


def claim(home: Home, pid: int | None, *, force: bool) -> tuple[proc.Process, proc.Process | None]:
    """Record the session. Returns it, and the live one that it displaced."""
    process = _named(pid) if pid is not None else _calling_agent()
    with files.exclusive(home.file(_CLAIM_LOCK), 10):
        current = session.read_session(home)
        other = current.process
        if other and other.fingerprint == process.fingerprint:
            other = None
        if not force and (other or (current.present and not current.process)):
            who = f"pid {other.pid} ({other.comm}) is" if other else f"{current.detail}, so someone may be"
            raise GuardianError(
                f"{who} the session of {home.path}",
                f"End that session first, or pass --force to replace it in state/{SESSION_LOCK}.",
            )
        session.claim(home, process)
    return process, other


def _named(pid: int) -> proc.Process:
    process = proc.read(pid) if pid > 0 else None
    if process is None or not process.running:
        raise GuardianError(f"no running process has pid {pid}", "Give the supervising agent's pid.")
    return process


def _calling_agent() -> proc.Process:
    for process in proc.ancestors(os.getppid()):
        if harness_of(process):
            return process
    raise UsageError(
        "this command was not started by a known agent",
        "Have the supervising agent run it, or name that agent's process with --pid N.",
    )
