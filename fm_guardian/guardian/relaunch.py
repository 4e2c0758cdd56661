"""Relaunching a dead secondmate: asking for it, and doing it inside the unit that it gets."""

import contextlib
import os
import time

from fm_guardian.agents import occupancy
from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.guardian import attempts, commands
from fm_guardian.guardian.attempts import RelaunchOutcome
from fm_guardian.guardian.fleet import Member
from fm_guardian.home.meta import read_task
from fm_guardian.home.session import read_session
from fm_guardian.host import clock, files, units
from fm_guardian.host.run import run
from fm_guardian.host.text import format_duration
from fm_guardian.panes.model import Endpoint
from fm_guardian.settings import Settings
from fm_guardian.store.database import Database, open_store
from fm_guardian.store.events import Event, record

LAUNCH_TIMEOUT = 120
_SESSION = "firstmate"  # where the spawn script puts a window when it is not inside tmux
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
        _settle(settings, db, member, attempt, *_attempt(settings, member))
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
            # The unit may come to hold the tmux server, and with it every agent.
            ExitType="cgroup",
            KillMode="process",
            OOMPolicy="continue",
        )
    except GuardianError as error:
        _settle(
            settings, db, member, attempt, RelaunchOutcome.FAILED, f"its unit could not be started: {error}"
        )
    return attempt


def carry_out(settings: Settings, member: Member) -> None:
    """The body of a relaunch unit."""
    with open_store(settings, write=False) as db:
        attempt = attempts.by_home(db)[member.key][-1].id
    outcome, error = _attempt(settings, member)
    with open_store(settings) as db:
        _settle(settings, db, member, attempt, outcome, error)


def _settle(
    settings: Settings, db: Database, member: Member, attempt: int, outcome: RelaunchOutcome, error: str
) -> None:
    attempts.record_outcome(db, attempt, outcome, error)
    if outcome == RelaunchOutcome.FAILED:
        record(settings, db, Event("WARN", member.key, "relaunch-failed", error, "dead"))
    elif outcome == RelaunchOutcome.CONFIRMED:
        record(settings, db, Event("INFO", member.key, "relaunched", "a live agent holds the lock"))


def _attempt(settings: Settings, member: Member) -> tuple[RelaunchOutcome, str]:
    assert member.main and member.task
    env = {
        name: value for name, value in os.environ.items() if not f"{name}={value}".startswith(_NOT_FOR_AGENTS)
    }
    try:
        # One at a time: the spawn script fails, rather than waits, on the main home's locks.
        with files.exclusive(f"{settings.state_dir}/relaunch.lock", wait=max(settings.grace, LAUNCH_TIMEOUT)):
            if read_session(member.home).state == "alive":  # it came back while we waited
                return RelaunchOutcome.CONFIRMED, ""
            if settings.relaunch_cmd:
                argv = [settings.relaunch_cmd, member.home.path, member.task.id, member.main.path]
                result = run(argv, timeout=LAUNCH_TIMEOUT, env=env)
                return (
                    (RelaunchOutcome.LAUNCHED, "")
                    if result.ok
                    else (RelaunchOutcome.FAILED, f"relaunch_cmd {result.complaint}")
                )
            _spawn(member, env)
        _await_session(settings, member)
    except (GuardianError, OSError) as error:
        return RelaunchOutcome.FAILED, cause_of(error)
    return RelaunchOutcome.CONFIRMED, ""


def _endpoint(member: Member) -> Endpoint:
    """Read afresh, since a spawn rewrites the record."""
    assert member.main and member.task
    task = read_task(member.main, member.task.id) or member.task
    return Endpoint(task.backend, task.endpoint or f"{_SESSION}:fm-{task.id}")


def _spawn(member: Member, env: dict[str, str]) -> None:
    assert member.main
    endpoint = _endpoint(member)
    found = occupancy.occupant(endpoint)
    if found.state == "unknown":
        raise GuardianError(f"could not tell what its pane holds: {found.detail}")
    if found.state in ("agent", "other"):
        raise GuardianError(
            f"its pane {endpoint.target} still runs {found.harness or found.detail or 'a program'}"
        )
    if endpoint.backend == "tmux":
        _ensure_session(env)  # first, so that closing the last window does not take the server down
    if found.state == "shell" and not occupancy.close_shell(endpoint):
        raise GuardianError(f"the shell left in {endpoint.target} could not be closed")
    if endpoint.backend == "tmux":
        _ensure_session(env)
    clean = {name: value for name, value in member.main.environment().items() if name in env}
    script_env = clean | {"FM_HOME": member.main.path, "FM_SPAWN_NO_GUARD": "1"}
    result = run(commands.spawn(member), timeout=LAUNCH_TIMEOUT, env=script_env, cwd=member.main.path)
    if not result.ok:
        raise GuardianError(f"fm-spawn.sh {result.complaint}")


def _ensure_session(env: dict[str, str]) -> None:
    """Start the server ourselves: the spawn script would leave its FM_HOME in it."""
    if run(["tmux", "has-session", "-t", f"={_SESSION}"], timeout=10, env=env).ok:
        return
    result = run(
        ["tmux", "new-session", "-d", "-s", _SESSION], timeout=20, env=env, cwd=os.path.expanduser("~")
    )
    if not result.ok:
        raise GuardianError(f"tmux {result.complaint}")


def _await_session(settings: Settings, member: Member) -> None:
    """Exit 0 only means that the launch line was typed."""
    began = busy_at = time.monotonic()
    while read_session(member.home).state != "alive":
        now = time.monotonic()
        with contextlib.suppress(OSError):
            if occupancy.occupant(_endpoint(member)).state not in ("shell", "missing"):
                busy_at = now
        if now - busy_at > min(_EXITED_AFTER, settings.grace / 2):
            raise GuardianError("the agent exited at once, or is not on the pane's PATH")
        if now - began > settings.grace:
            raise GuardianError(
                f"the agent did not take the session lock within {format_duration(settings.grace)}"
            )
        time.sleep(0.5)
