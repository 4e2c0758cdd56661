"""Relaunching a dead secondmate: asking for it, and doing it inside the unit that it gets."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from fm_guardian.agents.scanner import Scanner
from fm_guardian.agents.states import AgentState
from fm_guardian.alarms import dispatch
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.fleet import Member
from fm_guardian.guardian.act import tell_of_relaunch
from fm_guardian.home.relaunching import RelaunchWithdrawn
from fm_guardian.home.session import SessionState, read_session
from fm_guardian.host import clock, files, units
from fm_guardian.host.run import run
from fm_guardian.host.text import format_duration
from fm_guardian.host.waiting import poll_until
from fm_guardian.settings import Settings
from fm_guardian.store import attempts, pauses
from fm_guardian.store.attempts import RelaunchOutcome
from fm_guardian.store.database import Database, StoreError, open_store
from fm_guardian.store.events import Event, record

LAUNCH_TIMEOUT = 120
DESPITE_PAUSE = "FM_MATE_DESPITE_PAUSE"
_LOOK_EVERY = 3  # seconds between looks at a starting agent's screen
_TURN_LIMIT = 300  # seconds; longer than the waits of one turn together
_EXITED_AFTER = 15  # seconds of nothing but a shell in the pane
# A tmux server keeps its starter's environment for every pane it will ever have.
_NOT_FOR_AGENTS = (
    *("FM_", "TMUX=", "TMUX_PANE=", "NO_MISTAKES_GATE=", "INVOCATION_ID=", "JOURNAL_STREAM="),
    *("SYSTEMD_EXEC_PID=", "MANAGERPID=", "MEMORY_PRESSURE_"),
)


class Relaunch(NamedTuple):
    member: Member
    attempt: int
    despite_pause: bool = False  # someone asked for it by hand while it was paused


def count(settings: Settings, db: Database, member: Member) -> Relaunch:
    """Count an attempt. The caller holds the passes' lock, and calls `start` once it has let go."""
    assert member.task
    attempt = attempts.begin(db, member.key, clock.now())
    record(
        settings,
        db,
        Event("INFO", member.key, "relaunch", f"id={member.task.id}", "dead", words=member.task.id),
    )
    return Relaunch(member, attempt)


def start(settings: Settings, db: Database, relaunch: Relaunch) -> RelaunchOutcome:
    """Start the relaunch. PENDING if it runs in a unit of its own, which stores the outcome."""
    if settings.relaunch_cmd and not units.in_unit():
        outcome, error = _attempt(settings, relaunch)
    else:
        try:
            _start_unit(settings, relaunch)
            return RelaunchOutcome.PENDING
        except Exception as failure:  # one bad relaunch stops no other
            outcome, error = RelaunchOutcome.FAILED, f"its unit could not be started: {cause_of(failure)}"
    _record_outcome(settings, db, relaunch.member, relaunch.attempt, outcome, error)
    return outcome


def _start_unit(settings: Settings, relaunch: Relaunch) -> None:
    from fm_guardian.host import systemd

    member = relaunch.member
    assert member.main and member.task
    env = units.own_environment(settings) | {"FM_HOME": member.main.path, "FM_MATE": member.task.id}
    if settings.relaunch_cmd:
        env["FM_GUARDIAN_RELAUNCH_CMD"] = settings.relaunch_cmd
    if relaunch.despite_pause:
        env[DESPITE_PAUSE] = "1"
    systemd.start_transient(
        f"fm-relaunch-{units.home_key(member.key)}-{time.time_ns()}.service",
        [*units.own_command(), "relaunch", "--from-unit"],
        description="fm-guardian: a relaunched secondmate",
        env=env,
        ExitType="cgroup",  # the unit may come to hold the tmux server, and lasts as long
    )


def carry_out(settings: Settings, member: Member) -> None:
    """The body of a relaunch unit."""
    with open_store(settings, write=False) as db:
        attempt = attempts.by_home(db)[member.key][-1].id
    outcome, error = _attempt(settings, Relaunch(member, attempt, DESPITE_PAUSE in os.environ))
    with open_store(settings) as db:
        _record_outcome(settings, db, member, attempt, outcome, error)
        dispatch.send_due(settings, db)


def _record_outcome(
    settings: Settings, db: Database, member: Member, attempt: int, outcome: RelaunchOutcome, error: str
) -> None:
    attempts.record_outcome(db, attempt, outcome, error)
    if outcome == RelaunchOutcome.FAILED:
        record(settings, db, Event("WARN", member.key, "relaunch-failed", error, "dead"))
    elif outcome == RelaunchOutcome.WITHDRAWN:
        record(settings, db, Event("INFO", member.key, "relaunch-withdrawn", error, "dead"))
    elif outcome == RelaunchOutcome.CONFIRMED:
        record(settings, db, Event("INFO", member.key, "relaunched", error or "a live agent holds the lock"))
        if not error:
            tell_of_relaunch(db, member.key)


@contextlib.contextmanager
def _turn(settings: Settings, relaunch: Relaunch) -> Iterator[None]:
    """Wait until no other relaunch runs, or until the one that runs has taken `_TURN_LIMIT`.

    They go one at a time, since the spawn script fails, rather than waits, on the main home's locks.
    """
    path = f"{settings.state_dir}/relaunch.lock"
    last_turn, moved_at = files.signature(path), time.monotonic()
    with contextlib.ExitStack() as lock:
        while time.monotonic() - moved_at < _TURN_LIMIT:
            with contextlib.suppress(TimeoutError):
                lock.enter_context(files.exclusive(path, wait=min(10, settings.grace / 4)))
                os.utime(path)
                break
            _redate_or_withdraw(settings, relaunch)
            if (turn := files.signature(path)) != last_turn:
                last_turn, moved_at = turn, time.monotonic()
        _redate_or_withdraw(settings, relaunch)
        yield


def _redate_or_withdraw(settings: Settings, relaunch: Relaunch) -> None:
    """Date the attempt now, so that no pass takes a wait for a failure. A pause withdraws it."""
    now = clock.now()
    try:
        with open_store(settings) as db:
            attempts.redate(db, relaunch.attempt, now)
            paused = pauses.active(db, now.wall)
    except StoreError:
        paused = pauses.from_copy(settings, now.wall)
    if pauses.covering(paused, relaunch.member.key) and not relaunch.despite_pause:
        raise RelaunchWithdrawn("it was paused")


def _attempt(settings: Settings, relaunch: Relaunch) -> tuple[RelaunchOutcome, str]:
    member = relaunch.member
    assert member.main and member.task
    env = {
        name: value for name, value in os.environ.items() if not f"{name}={value}".startswith(_NOT_FOR_AGENTS)
    }
    main, task = member.main, member.task
    try:
        with contextlib.ExitStack() as until_started:
            with _turn(settings, relaunch):
                launching = until_started.enter_context(main.relaunch_turn(task, member.home, settings))
                if read_session(member.home).state == SessionState.ALIVE:
                    return RelaunchOutcome.CONFIRMED, "it came back while we waited"
                with launching():
                    _redate_or_withdraw(settings, relaunch)  # that was one more wait
                    if settings.relaunch_cmd:
                        _run_relaunch_cmd([settings.relaunch_cmd, member.home.path, task.id, main.path], env)
                        return RelaunchOutcome.LAUNCHED, ""
                    main.spawn(task, env, LAUNCH_TIMEOUT)
            _await_session(settings, member)
    except RelaunchWithdrawn as reason:
        return RelaunchOutcome.WITHDRAWN, str(reason)
    except Exception as error:
        return RelaunchOutcome.FAILED, cause_of(error)
    return RelaunchOutcome.CONFIRMED, ""


def _run_relaunch_cmd(argv: list[str], env: dict[str, str]) -> None:
    result = run(argv, timeout=LAUNCH_TIMEOUT, env=env)
    if not result.ok:
        raise GuardianError(f"relaunch_cmd {result.complaint}")


def _fail_at_a_dialog(settings: Settings, member: Member) -> None:
    """Raise if the new agent stands at a dialog. We answer none, so it would never take its lock."""
    for agent, status in Scanner(settings).scan():
        if agent.cwd == member.home.path and status.state is AgentState.ASKING:
            raise GuardianError(f"the agent stands at a dialog ({status.cause}) that only you can answer")


def _await_session(settings: Settings, member: Member) -> None:
    """Wait for the new agent to take its lock. The spawn's exit 0 only means that a command was typed."""
    assert member.main and member.task
    main, task, occupied_at = member.main, member.task, time.monotonic()
    looked_at = occupied_at

    def has_lock() -> bool:
        nonlocal occupied_at, looked_at
        if read_session(member.home).state == SessionState.ALIVE:
            return True
        if not main.mate_pane_is_empty(task):
            occupied_at = time.monotonic()
            if occupied_at - looked_at > _LOOK_EVERY:
                looked_at = occupied_at
                _fail_at_a_dialog(settings, member)
        elif time.monotonic() - occupied_at > min(_EXITED_AFTER, settings.grace / 2):
            raise GuardianError("the agent exited at once, or is not on the pane's PATH")
        return False

    if not poll_until(has_lock, settings.grace, 0.5):
        raise GuardianError(
            f"the agent did not take the session lock within {format_duration(settings.grace)}"
        )
