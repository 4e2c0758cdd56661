"""The supervising agent behind `state/.lock`."""

import contextlib
import os
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.errors import cause_of
from fm_guardian.home.folder import HomeFolder
from fm_guardian.host import files, proc

SESSION_LOCK = ".lock"
CLAIM = ".fm-guardian-session"
_CLOCK_SLACK = 5  # seconds by which a process may seem younger than the lock it wrote


class Sighting(NamedTuple):
    """The process that was seen to hold the lock. With it, a later look need not trust the wall clock."""

    lock: str  # its pid and mtime, which name one writing of it
    fingerprint: str
    command: str = ""  # a hash of its name and argv; while that holds, so do the next two
    harness: str = ""
    supervision: str = ""  # that program's model, as a checkout asks for it


class SessionState(StrEnum):
    ALIVE = "alive"
    UNKNOWN = "unknown"  # could not tell, or its process is no known agent
    ENDED = "ended"
    ABSENT = "absent"  # there is no lock


class Session(NamedTuple):
    state: SessionState
    detail: str = ""  # why it is not simply alive
    process: proc.Process | None = None
    harness: str = ""
    locked_at: float = 0
    sighting: Sighting | None = None
    exited_pid: int = 0  # the lock's, once that process is gone

    @property
    def present(self) -> bool:
        """Whether a session may be there. A repair needs this to be false."""
        return self.state in (SessionState.ALIVE, SessionState.UNKNOWN)


def read_session(home: HomeFolder, known: Sighting | None = None) -> Session:
    try:
        return _read(home, known)
    except OSError as error:
        return Session(SessionState.UNKNOWN, cause_of(error))


def claim(home: HomeFolder, process: proc.Process) -> None:
    """Make a process, of any program, the session of a plain home."""
    files.write(home.file(CLAIM), f"{process.fingerprint}\n")
    files.write(home.file(SESSION_LOCK), f"{process.pid}\n", 0o644)


def _first_line(home: HomeFolder) -> str:
    return files.read_text(home.file(SESSION_LOCK)).strip().partition("\n")[0]


def _read(home: HomeFolder, known: Sighting | None) -> Session:
    locked_at = files.mtime(home.file(SESSION_LOCK))
    if locked_at is None:
        return Session(SessionState.ABSENT, "no session lock")
    pid = proc.parse_pid(_first_line(home))
    if pid is None:
        return Session(SessionState.ENDED, "the session lock names no pid", locked_at=locked_at)
    process = proc.alive(pid)
    if process is None:
        return Session(SessionState.ENDED, f"pid {pid} has exited", locked_at=locked_at, exited_pid=pid)

    sighting = _sight(process, f"{pid}@{locked_at!r}", known)
    harness = sighting.harness
    claimed = files.read_text(home.file(CLAIM)).strip()
    if claimed == process.fingerprint:
        return Session(SessionState.ALIVE, "", process, harness, locked_at, sighting)
    if f":{pid}:" in claimed:
        same = False
    elif known and known.lock == sighting.lock:
        same = known.fingerprint == process.fingerprint
    else:
        same = _could_have_locked(home, process, locked_at, is_harness=bool(harness))
    if not same:
        return Session(
            SessionState.ENDED, f"pid {pid} is now another process ({process.comm})", locked_at=locked_at
        )
    if harness:
        return Session(SessionState.ALIVE, "", process, harness, locked_at, sighting)
    return Session(
        SessionState.UNKNOWN,
        f"pid {pid} ({process.comm}) is no known agent",
        process,
        "",
        locked_at,
        sighting,
    )


def _sight(process: proc.Process, lock: str, known: Sighting | None) -> Sighting:
    """Loading the agent programs costs a pass a fifth of its CPU, so a process is recognized only once."""
    command = files.short_hash(os.fsencode(process.comm) + process.cmdline)
    if known and known.harness and (known.fingerprint, known.command) == (process.fingerprint, command):
        return known._replace(lock=lock)
    from fm_guardian.agents.registry import harness_of, program_of

    harness = harness_of(process) or ""
    return Sighting(lock, process.fingerprint, command, harness, harness and program_of(harness).supervision)


def _could_have_locked(
    home: HomeFolder, process: proc.Process, locked_at: float, *, is_harness: bool
) -> bool:
    """Whether a process that we see for the first time is the one that wrote the lock.

    Its folder and FM_HOME decide if they can. Its start time comes last, since a step of the clock shifts it.
    """
    places = []
    with contextlib.suppress(OSError):  # another user's process, or one that forbids the look
        places.append(proc.cwd(process.pid))
        if places[0] != home.path and (named := proc.environ(process.pid).get("FM_HOME")):
            places.append(os.path.realpath(named))
    if is_harness and any(f"{place}/".startswith(f"{home.path}/") for place in places):
        return True
    for place in places:
        with contextlib.suppress(OSError):
            if place != home.path and proc.parse_pid(_first_line(HomeFolder(place))) == process.pid:
                return False  # another home's agent
    return process.started_at <= locked_at + _CLOCK_SLACK
