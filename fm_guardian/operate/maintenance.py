"""Pausing a home, and relaunching a secondmate by hand."""

import time

from fm_guardian.errors import GuardianError, UsageError
from fm_guardian.guardian import attempts, fleet, memory, relaunch, survey
from fm_guardian.guardian.run_pass import one_at_a_time
from fm_guardian.home.layout import Home, existing_home, one_home
from fm_guardian.home.session import read_session
from fm_guardian.host import clock
from fm_guardian.host.text import format_duration, printable
from fm_guardian.settings import Settings
from fm_guardian.store import pauses
from fm_guardian.store.database import Database, open_store
from fm_guardian.store.events import Event, record


def _find(settings: Settings, db: Database, name: str) -> str:
    """A path; or a secondmate's id or a folder's name, as `status` shows them."""
    try:
        known = survey.members(settings, None, survey.Past())
    except UsageError:
        known = []
    named = {one.key for one in known if name in (one.home.name, one.task.id if one.task else None)}
    if len(named) > 1:
        raise UsageError(f"{name} could be any of {', '.join(sorted(named))}", "Give its path.")
    if named:
        return named.pop()
    path = Home.at(name).path
    # A home that has gone missing is just the kind that needs a pause.
    if path in (one.key for one in known) or path in pauses.active(db, time.time()):
        return path
    return existing_home(name).path


def pause(settings: Settings, name: str, seconds: float | None, reason: str) -> tuple[str, pauses.Pause]:
    now = time.time()
    made = pauses.Pause(now, None if seconds is None else now + seconds, printable(reason, 300))
    with open_store(settings) as db:
        home = _find(settings, db, name)
        pauses.put(db, home, made)
        length = "until resumed" if seconds is None else f"for {format_duration(seconds)}"
        record(settings, db, Event("INFO", home, "pause", f"{length}: {made.reason}" if reason else length))
    return home, made


def resume(settings: Settings, name: str) -> tuple[str, bool]:
    """The home, and whether it was paused."""
    with open_store(settings) as db:
        home = _find(settings, db, name)
        was_paused = home in pauses.active(db, time.time())
        pauses.drop(db, home)
        if was_paused:
            record(settings, db, Event("INFO", home, "resume", "by the operator"))
    return home, was_paused


def relaunch_now(settings: Settings, flag: str | None, mate_id: str) -> attempts.Attempt:
    """It counts as an attempt, but the back-off does not hold an operator up. Waits for the outcome."""
    member = fleet.secondmate(one_home(flag, settings), mate_id)
    existing_home(member.home.path)
    if not settings.relaunch_cmd and not member.main_is_checkout:
        raise GuardianError("a plain home has no way to start an agent", "Set guardian.relaunch_cmd.")
    with open_store(settings) as db:
        with one_at_a_time(settings):
            session = read_session(member.home, memory.recall(db).get(member.key, memory.Memory()).sighting)
            if session.present:
                detail = session.detail or "its session is alive"
                raise GuardianError(f"{mate_id} is not dead: {detail}", "End its agent first.")
            hold = attempts.hold(attempts.by_home(db).get(member.key, ()), settings, clock.now())
            if hold and hold.reason == "starting":
                raise GuardianError(f"{mate_id} was {hold.detail}", "Give it time to start.")
            relaunch.request(settings, db, member)
        deadline = time.monotonic() + 2 * (settings.grace + relaunch.LAUNCH_TIMEOUT)
        while (attempt := attempts.by_home(db)[member.key][-1]).outcome == "pending":
            if time.monotonic() > deadline:
                raise GuardianError("the relaunch gave no result", "Read `journalctl --user -t fm-guardian`.")
            time.sleep(0.25)
    if attempt.outcome == "failed":
        raise GuardianError(f"{mate_id} was not relaunched: {attempt.error}", "Fix that, then try again.")
    return attempt
