"""Relaunching a dead secondmate: asking for it, and doing it inside the unit that it gets."""

import contextlib
import os
import time

from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.fleet import Member
from fm_guardian.home.relaunching import RelaunchWithdrawn
from fm_guardian.home.session import SessionState, read_session
from fm_guardian.host import clock, files, units
from fm_guardian.host.run import run
from fm_guardian.host.text import format_duration
from fm_guardian.host.waiting import poll_until
from fm_guardian.settings import Settings
from fm_guardian.store import attempts
from fm_guardian.store.attempts import RelaunchOutcome
from fm_guardian.store.database import Database, open_store
from fm_guardian.store.events import Event, record

LAUNCH_TIMEOUT = 120
_EXITED_AFTER = 15  # seconds of nothing but a shell in the pane
# A tmux server keeps its starter's environment for every pane it will ever have.
_NOT_FOR_AGENTS = (
    *("FM_", "TMUX=", "TMUX_PANE=", "NO_MISTAKES_GATE=", "INVOCATION_ID=", "JOURNAL_STREAM="),
    *("SYSTEMD_EXEC_PID=", "MANAGERPID=", "MEMORY_PRESSURE_"),
)


def request(settings: Settings, db: Database, member: Member) -> int:
    """Count an attempt, then set it going. Returns its id; the outcome is in the store."""
    assert member.main and member.task
    attempt = attempts.begin(db, member.key, clock.now())
    record(settings, db, Event("INFO", member.key, "relaunch", f"id={member.task.id}", "dead"))
    if settings.relaunch_cmd and not units.in_unit():
        _record_outcome(settings, db, member, attempt, *_attempt(settings, member))
        return attempt
    from fm_guardian.host import systemd

    seam = {"FM_GUARDIAN_RELAUNCH_CMD": settings.relaunch_cmd} if settings.relaunch_cmd else {}
    try:
        systemd.start_transient(
            f"fm-relaunch-{units.home_key(member.key)}-{time.time_ns()}.service",
            [*units.own_command(), "relaunch", "--from-unit"],
            description="fm-guardian: a relaunched secondmate",
            env=units.own_environment(settings)
            | seam
            | {"FM_HOME": member.main.path, "FM_MATE": member.task.id},
            ExitType="cgroup",  # the unit may come to hold the tmux server, and lasts as long
        )
    except GuardianError as error:
        _record_outcome(
            settings, db, member, attempt, RelaunchOutcome.FAILED, f"its unit could not be started: {error}"
        )
    return attempt


def carry_out(settings: Settings, member: Member) -> None:
    """The body of a relaunch unit."""
    with open_store(settings, write=False) as db:
        attempt = attempts.by_home(db)[member.key][-1].id
    outcome, error = _attempt(settings, member)
    with open_store(settings) as db:
        _record_outcome(settings, db, member, attempt, outcome, error)


def _record_outcome(
    settings: Settings, db: Database, member: Member, attempt: int, outcome: RelaunchOutcome, error: str
) -> None:
    attempts.record_outcome(db, attempt, outcome, error)
    if outcome == RelaunchOutcome.FAILED:
        record(settings, db, Event("WARN", member.key, "relaunch-failed", error, "dead"))
    elif outcome == RelaunchOutcome.WITHDRAWN:
        record(settings, db, Event("INFO", member.key, "relaunch-withdrawn", error, "dead"))
    elif outcome == RelaunchOutcome.CONFIRMED:
        record(settings, db, Event("INFO", member.key, "relaunched", "a live agent holds the lock"))


def _attempt(settings: Settings, member: Member) -> tuple[RelaunchOutcome, str]:
    assert member.main and member.task
    env = {
        name: value for name, value in os.environ.items() if not f"{name}={value}".startswith(_NOT_FOR_AGENTS)
    }
    main, task = member.main, member.task
    try:
        with contextlib.ExitStack() as until_started:
            # One at a time: the spawn script fails, rather than waits, on the main home's locks.
            wait = max(settings.grace, LAUNCH_TIMEOUT)
            with files.exclusive(f"{settings.state_dir}/relaunch.lock", wait=wait):
                launching = until_started.enter_context(main.relaunch_turn(task, member.home, settings))
                if read_session(member.home).state == SessionState.ALIVE:  # it came back while we waited
                    return RelaunchOutcome.CONFIRMED, ""
                with launching():
                    if settings.relaunch_cmd:
                        _run_relaunch_cmd([settings.relaunch_cmd, member.home.path, task.id, main.path], env)
                        return RelaunchOutcome.LAUNCHED, ""
                    main.spawn(task, env, LAUNCH_TIMEOUT)
            _await_session(settings, member)
    except RelaunchWithdrawn as reason:
        return RelaunchOutcome.WITHDRAWN, str(reason)
    except (GuardianError, OSError) as error:
        return RelaunchOutcome.FAILED, cause_of(error)
    return RelaunchOutcome.CONFIRMED, ""


def _run_relaunch_cmd(argv: list[str], env: dict[str, str]) -> None:
    result = run(argv, timeout=LAUNCH_TIMEOUT, env=env)
    if not result.ok:
        raise GuardianError(f"relaunch_cmd {result.complaint}")


def _await_session(settings: Settings, member: Member) -> None:
    """Wait for the new agent to take its lock. The spawn's exit 0 only means that a command was typed."""
    assert member.main and member.task
    main, task, occupied_at = member.main, member.task, time.monotonic()

    def has_lock() -> bool:
        nonlocal occupied_at
        if read_session(member.home).state == SessionState.ALIVE:
            return True
        if not main.mate_pane_is_empty(task):
            occupied_at = time.monotonic()
        elif time.monotonic() - occupied_at > min(_EXITED_AFTER, settings.grace / 2):
            raise GuardianError("the agent exited at once, or is not on the pane's PATH")
        return False

    if not poll_until(has_lock, settings.grace, 0.5):
        raise GuardianError(
            f"the agent did not take the session lock within {format_duration(settings.grace)}"
        )
