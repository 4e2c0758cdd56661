"""`session claim`: recording the agent that ran it as a plain home's session.

An agent may run its commands in a sandbox, where it cannot see any other process, its own included. The
command then leaves a request in `state/`, and the watcher, which is outside, makes the claim for it.
"""

import contextlib
import os
from typing import NamedTuple

from fm_guardian.agents import lookup
from fm_guardian.agents.command_lines import is_shared_daemon
from fm_guardian.agents.registry import harness_of, program_of
from fm_guardian.agents.scanner import Scanner
from fm_guardian.errors import GuardianError, UsageError
from fm_guardian.home import locks, session
from fm_guardian.home.layout import BEACON, WATCH_LOCK, Home
from fm_guardian.home.session import SESSION_LOCK
from fm_guardian.host import clock, files, proc, records
from fm_guardian.host.executor import Executor
from fm_guardian.host.file_changes import Change
from fm_guardian.host.service import Service
from fm_guardian.host.waiting import poll_until
from fm_guardian.settings import Settings

REQUEST = ".fm-guardian-claim-request"
REPLY = ".fm-guardian-claim-reply"
_LOCK = ".fm-guardian-claim.flock"
_ANSWER_WITHIN = 20
_BY_PID = "From a terminal outside the agent, run `fm-guardian session claim --pid N`; `agent list` gives N."


class Claim(NamedTuple):
    pid: int = 0
    program: str = ""
    replaced_pid: int = 0  # of a live session that `--force` displaced
    replaced_program: str = ""


class ClaimRequest(NamedTuple):
    """Names the waiting command in a way that means the same in every pid namespace."""

    inner_pid: int
    start_ticks: int
    force: bool


class ClaimReply(NamedTuple):
    request: ClaimRequest
    claim: Claim = Claim()
    refusal: str = ""
    hint: str = ""


def claim(settings: Settings, home: Home, pid: int | None, *, force: bool) -> Claim:
    """With no `pid`, the session is the agent that ran this command."""
    if pid is not None:
        return _record(home, _named(pid), force=force)
    if watcher_is_out_of_sight(settings, home) and (made := _ask_watcher(home, force=force)):
        return made
    return _record(home, _calling_agent(settings, os.getpid()), force=force)


def watcher_is_out_of_sight(settings: Settings, home: Home) -> bool:
    """Whether a watcher beats whose process we cannot see, as from inside a sandbox."""
    lock, beat = home.file(WATCH_LOCK), files.mtime(home.file(BEACON))
    beats = beat is not None and clock.now().wall - beat < 2 * settings.poll + 5
    return beats and bool(locks.field(lock, "pid")) and locks.holder(lock) is None


class ClaimDesk:
    """The watcher's source that answers requests."""

    def __init__(self, service: Service, settings: Settings, home: Home) -> None:
        self._executor, self._settings, self._home = Executor(service), settings, home
        self.source = service.add(self._step)

    def on_change(self, change: Change) -> None:
        if change.name == REQUEST:
            self.source.wake()

    def _step(self) -> float:
        if request := records.load(ClaimRequest, self._home.file(REQUEST)):
            files.remove(self._home.file(REQUEST))
            self._executor.submit(self, lambda: lambda: self._answer(request))
        return self._settings.poll

    def _answer(self, request: ClaimRequest) -> None:
        if (pid := _outer_pid(request)) is None:
            return  # the command has given up
        try:
            agent = _calling_agent(self._settings, pid)
            reply = ClaimReply(request, _record(self._home, agent, force=request.force))
        except GuardianError as error:
            reply = ClaimReply(request, refusal=str(error), hint=error.hint)
        records.save(self._home.file(REPLY), reply, sync=False)


def _ask_watcher(home: Home, *, force: bool) -> Claim | None:
    """None if it does not answer: it may just have died."""
    me = proc.myself()
    request = ClaimRequest(proc.inner_pid(me.pid), me.start_ticks, force)

    def our_reply() -> ClaimReply | None:
        reply = records.load(ClaimReply, home.file(REPLY))
        return reply if reply and reply.request == request else None

    records.save(home.file(REQUEST), request, sync=False)
    try:
        reply = poll_until(our_reply, _ANSWER_WITHIN)
    finally:
        files.remove(home.file(REQUEST))
        files.remove(home.file(REPLY))
    if reply and reply.refusal:
        raise GuardianError(reply.refusal, reply.hint)
    return reply.claim if reply else None


def _outer_pid(request: ClaimRequest) -> int | None:
    for pid, _ in proc.own_names():
        with contextlib.suppress(OSError):
            if proc.alive(pid, request.start_ticks) and proc.inner_pid(pid) == request.inner_pid:
                return pid
    return None


def _record(home: Home, process: proc.Process, *, force: bool) -> Claim:
    with files.exclusive(home.file(_LOCK), 10):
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
    made = Claim(process.pid, process.comm)
    return made._replace(replaced_pid=other.pid, replaced_program=other.comm) if other else made


def _named(pid: int) -> proc.Process:
    process = proc.alive(pid)
    if process is None:
        raise GuardianError(f"no running process has pid {pid}", "Give the supervising agent's pid.")
    return process


def _calling_agent(settings: Settings, pid: int) -> proc.Process:
    """The agent behind the command with that pid: the one in its pane or, outside any pane, its ancestor."""
    above = [(each, harness) for each in proc.ancestors(pid) if (harness := harness_of(each))]
    if not above:
        raise UsageError(
            "this command was not started by a known agent",
            "Have the supervising agent run it, or name that agent's process with --pid N.",
        )
    found = lookup.by_caller(Scanner(settings).scan(), proc.environ(pid), pid)
    if found and (found.agent.backend or not _is_sandboxed()):  # a sandbox's pids mean nothing outside it
        return _named(found.agent.pid)
    for process, harness in above:
        if is_shared_daemon(process, program_of(harness).command_line):
            raise GuardianError(
                f"this command runs under {harness}'s shared daemon, and its agent's pane is not proven",
                _BY_PID,
            )
    if _is_sandboxed():
        raise GuardianError(
            "this command runs in a sandbox, and no watcher is there to claim for it",
            f"Run `fm-guardian install --home PATH`, which starts one. Or: {_BY_PID}",
        )
    return above[0][0]


def _is_sandboxed() -> bool:
    """Whether the first process of our pid namespace is a sandbox or an agent, and not an init system."""
    first = proc.read(1) if proc.is_own(1) else None
    return first is not None and (first.comm in ("bwrap", "firejail") or harness_of(first) is not None)
