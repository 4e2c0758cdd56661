"""Pausing a home or an agent, and relaunching a secondmate by hand."""

import contextlib
import os
import time
from typing import NamedTuple

from fm_guardian import fleet
from fm_guardian.alarms import agent_incidents, incidents
from fm_guardian.alarms.incidents import Outcome
from fm_guardian.errors import GuardianError, UsageError
from fm_guardian.guardian import memory, relaunch, survey
from fm_guardian.guardian.run_pass import one_at_a_time
from fm_guardian.home.session import read_session
from fm_guardian.homes import existing_home, one_home
from fm_guardian.host import clock, unit_files
from fm_guardian.host.text import format_duration, printable
from fm_guardian.host.waiting import poll_until
from fm_guardian.observe import roster
from fm_guardian.settings import Settings
from fm_guardian.store import agent_rows, attempts, pauses
from fm_guardian.store.database import Database, StoreError, open_store, transaction
from fm_guardian.store.events import Event, record


class PauseTarget(NamedTuple):
    """A home or an agent. With neither, it is everything."""

    home: str = ""
    agent: str = ""

    @property
    def key(self) -> str:
        return pauses.agent_key(self.agent) if self.agent else self.home or pauses.EVERYTHING

    @property
    def label(self) -> str:
        return f"the agent {self.agent}" if self.agent else self.home or "every home and agent"


def _resolve(settings: Settings, db: Database, name: str) -> PauseTarget:
    """What the name means: a home's path, id or folder name as `status` shows it; else an agent."""
    try:
        known = survey.members(settings, None, survey.StoredState(memories=memory.recall(db)))
    except UsageError:
        known = []
    named = {one.key for one in known if name in (one.home.name, one.task.id if one.task else None)}
    if len(named) > 1:
        raise UsageError(f"{name} could be any of {', '.join(sorted(named))}", "Give its path.")
    if named:
        return PauseTarget(named.pop())
    path, paused = fleet.resolved([name])[0], pauses.active(db, time.time())
    # A known home need not exist: one that has gone missing may well need a pause.
    if path in (one.key for one in known) or path in paused or path in memory.recall(db):
        return PauseTarget(path)
    if "/" not in name:
        running = (each.agent.name for each in roster.look(settings).agents.values())
        if pauses.agent_key(name) in paused or name in running:
            return PauseTarget(agent=name)
    return PauseTarget(existing_home(name).path)


def _require_the_units_store(settings: Settings) -> None:
    """Refuse to write where no pass would read. A folder that the shell names is taken as meant."""
    if not os.environ.get("FM_GUARDIAN_STATE_DIR") and unit_files.use_another_store(settings):
        raise GuardianError(
            f"the units do not use the store in {settings.state_dir}, so they would not see this",
            "Run `fm-guardian install` after changing guardian.state_dir.",
        )


def pause(
    settings: Settings, name: str | None, seconds: float | None, reason: str
) -> tuple[PauseTarget, pauses.Pause]:
    """With no name, pause everything."""
    _require_the_units_store(settings)
    now = time.time()
    made = pauses.Pause(now, None if seconds is None else now + seconds, printable(reason, 300))
    with open_store(settings) as db:
        target = PauseTarget() if name is None else _resolve(settings, db, name)
        pauses.put(db, target.key, made)
        length = "until resumed" if seconds is None else f"for {format_duration(seconds)}"
        _log(settings, db, target, "pause", f"{length}: {made.reason}" if reason else length)
    return target, made


def resume(settings: Settings, name: str | None) -> tuple[PauseTarget, bool]:
    """What the name means, and whether it was paused. With no name, end every pause."""
    _require_the_units_store(settings)
    with open_store(settings) as db:
        target = PauseTarget() if name is None else _resolve(settings, db, name)
        paused = pauses.active(db, time.time())
        if name is not None and pauses.EVERYTHING in paused:
            raise GuardianError("everything is paused", "Run `fm-guardian resume --all`.")
        ended = [key for key in paused if name is None or key == target.key]
        for key in {target.key, *ended}:
            pauses.drop(db, key)
        if ended:
            _log(settings, db, target, "resume", "by the operator")
    return target, bool(ended)


def _log(settings: Settings, db: Database, target: PauseTarget, action: str, detail: str) -> None:
    record(
        settings,
        db,
        Event("INFO", target.home, action, detail if target.home else f"{target.label}, {detail}"),
    )


def forget_all_agents(settings: Settings) -> None:
    """With no monitor left, a later one could not tell how they ended. Their history is kept."""
    with contextlib.suppress(StoreError):
        with open_store(settings, write=False) as db:
            known = agent_rows.fingerprints(db)
        if known:
            with open_store(settings) as db, transaction(db):
                agent_rows.drop(db, known, time.time())
                for incident in agent_incidents.open_by_key(db).values():
                    incidents.close(settings, db, incident, Outcome.UNWATCHED, clock.now())
                    incidents.archive(db, incident.id)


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
            counted = relaunch.count(settings, db, member)
        is_paused = pauses.covering(pauses.active(db, time.time()), member.key) is not None
        relaunch.start(settings, db, counted._replace(despite_pause=is_paused))
        patience = 2 * (settings.grace + relaunch.LAUNCH_TIMEOUT)
        # An attempt that waits in line stays young, and the line has a limit of its own.
        attempt = poll_until(
            lambda: attempts.by_home(db)[member.key][-1],
            attempts.EXPIRY,
            interval=0.25,
            done=lambda latest: (
                latest.outcome != attempts.RelaunchOutcome.PENDING or latest.age(clock.now()) > patience
            ),
        )
    if attempt.outcome == attempts.RelaunchOutcome.PENDING:
        raise GuardianError("the relaunch gave no result", "Read `journalctl --user -t fm-guardian`.")
    if attempt.outcome == attempts.RelaunchOutcome.WITHDRAWN:
        raise GuardianError(f"{mate_id} was not relaunched: {attempt.error}", "See `fm-guardian status`.")
    if attempt.outcome == attempts.RelaunchOutcome.FAILED:
        raise GuardianError(f"{mate_id} was not relaunched: {attempt.error}", "Fix that, then try again.")
    return attempt
