"""The agent's side of a plain home: claiming it, and waiting for wakes."""

import os
import time

from fm_guardian.agents.registry import harness_of
from fm_guardian.errors import GuardianError, UsageError
from fm_guardian.home import queue, session
from fm_guardian.home.layout import SESSION_LOCK, Home
from fm_guardian.host import files, proc
from fm_guardian.watcher.changes import Changes

_BACKSTOP = 5.0
_CLAIM_LOCK = ".fm-guardian-claim.flock"


def require_plain(home: Home, instead: str) -> Home:
    if home.is_checkout:
        raise GuardianError(f"{home.path} is a firstmate checkout", instead)
    return home


def wait(home: Home, timeout: float | None) -> list[queue.Wake]:
    """The waiting rows, as soon as there are any. Empty if the time runs out first."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    changes = Changes(home.state)  # before the first read, so that no row falls between the two
    try:
        while not (wakes := waiting(home)) and (left := deadline - time.monotonic()) > 0:
            if not os.path.isdir(home.state):
                raise GuardianError(f"{home.state} no longer exists", "No wake can arrive there.")
            until = time.monotonic() + min(left, 1.0 if changes.problem else _BACKSTOP)
            while (left := until - time.monotonic()) > 0:
                if any(change.name in (queue.QUEUE, "") for change in changes.wait(left)):
                    break
        return wakes
    finally:
        changes.close()


def waiting(home: Home) -> list[queue.Wake]:
    if not home.is_checkout:
        try:
            return queue.read_mended(home)
        except OSError:
            pass  # a full disk must not hide the whole rows; the watcher alarms about it
    return queue.read(home)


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
