"""Pausing a home, and relaunching a secondmate by hand."""

import os
import time

from fm_guardian.errors import GuardianError, UsageError
from fm_guardian.guardian import attempts, fleet, memory, relaunch, survey
from fm_guardian.guardian.run_pass import one_at_a_time
from fm_guardian.home.layout import canonical
from fm_guardian.home.session import read_session
from fm_guardian.homes import existing_home, one_home
from fm_guardian.host import clock, unit_files
from fm_guardian.host.text import format_duration, printable
from fm_guardian.host.waiting import poll_until
from fm_guardian.settings import Settings
from fm_guardian.store import pauses
from fm_guardian.store.database import Database, open_store
from fm_guardian.store.events import Event, record


def _resolve_home(settings: Settings, db: Database, name: str) -> str:
    """The home that the name means: a path, a secondmate's id, or a folder's name as `status` shows it."""
    try:
        known = survey.members(settings, None, survey.StoredState())
    except UsageError:
        known = []
    named = {one.key for one in known if name in (one.home.name, one.task.id if one.task else None)}
    if len(named) > 1:
        raise UsageError(f"{name} could be any of {', '.join(sorted(named))}", "Give its path.")
    if named:
        return named.pop()
    path = canonical(name)
    # A known home need not exist: one that has gone missing may well need a pause.
    if path in (one.key for one in known) or path in pauses.active(db, time.time()):
        return path
    return existing_home(name).path


def _require_the_units_store(settings: Settings) -> None:
    """Refuse to write where no pass would read. A folder that the shell names is taken as meant."""
    if not os.environ.get("FM_GUARDIAN_STATE_DIR") and unit_files.use_another_store(settings):
        raise GuardianError(
            f"the units do not use the store in {settings.state_dir}, so they would not see this",
            "Run `fm-guardian install` after changing guardian.state_dir.",
        )


def pause(settings: Settings, name: str, seconds: float | None, reason: str) -> tuple[str, pauses.Pause]:
    _require_the_units_store(settings)
    now = time.time()
    made = pauses.Pause(now, None if seconds is None else now + seconds, printable(reason, 300))
    with open_store(settings) as db:
        home = _resolve_home(settings, db, name)
        pauses.put(db, home, made)
        length = "until resumed" if seconds is None else f"for {format_duration(seconds)}"
        record(settings, db, Event("INFO", home, "pause", f"{length}: {made.reason}" if reason else length))
    return home, made


def resume(settings: Settings, name: str) -> tuple[str, bool]:
    """The home, and whether it was paused."""
    _require_the_units_store(settings)
    with open_store(settings) as db:
        home = _resolve_home(settings, db, name)
        was_paused = home in pauses.active(db, time.time())
        pauses.drop(db, home)
        if was_paused:
            record(settings, db, Event("INFO", home, "resume", "by the operator"))
    return home, was_paused


def relaunch_now(settings: Settings, flag: str | None, mate_id: str) -> attempts.RelaunchAttempt:
    """Relaunch a secondmate and wait for the outcome. It counts as an attempt, but ignores the back-off."""
    member = fleet.secondmate(one_home(flag, settings), mate_id)
    existing_home(member.home.path)
    if not settings.relaunch_cmd and not member.main_can_spawn:
        raise GuardianError("a plain home has no way to start an agent", "Set guardian.relaunch_cmd.")
    with open_store(settings) as db:
        with one_at_a_time(db):
            session = read_session(
                member.home, memory.recall(db).get(member.key, memory.HomeMemory()).sighting
            )
            if session.present:
                detail = session.detail or "its session is alive"
                raise GuardianError(f"{mate_id} is not dead: {detail}", "End its agent first.")
            hold = attempts.hold(attempts.by_home(db).get(member.key, ()), settings, clock.now())
            if hold and hold.reason == attempts.HoldReason.STARTING:
                raise GuardianError(f"{mate_id} was {hold.detail}", "Give it time to start.")
            relaunch.request(settings, db, member)
        attempt = poll_until(
            lambda: attempts.by_home(db)[member.key][-1],
            2 * (settings.grace + relaunch.LAUNCH_TIMEOUT),
            interval=0.25,
            done=lambda latest: latest.outcome != attempts.RelaunchOutcome.PENDING,
        )
    if attempt.outcome == attempts.RelaunchOutcome.PENDING:
        raise GuardianError("the relaunch gave no result", "Read `journalctl --user -t fm-guardian`.")
    if attempt.outcome == attempts.RelaunchOutcome.FAILED:
        raise GuardianError(f"{mate_id} was not relaunched: {attempt.error}", "Fix that, then try again.")
    return attempt
