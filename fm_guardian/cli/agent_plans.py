"""What the monitor will do for each agent, for `--list`."""

import shlex
import time
from collections.abc import Sequence
from typing import NamedTuple

from fm_guardian.settings import Settings
from fm_guardian.store import pauses
from fm_guardian.store.agent_rows import AgentRow
from fm_guardian.store.database import StoreError, open_store


class AgentStep(NamedTuple):
    agent: str
    action: str
    at: float
    reason: str
    command: str

    @property
    def note(self) -> str:
        when = time.strftime(" at %b %d %H:%M:%S", time.localtime(self.at)) if self.at > time.time() else ""
        return f"DRY-RUN {self.action} {self.agent}{when} ({self.reason}): {self.command}"


def steps(settings: Settings, agents: Sequence[AgentRow]) -> list[AgentStep]:
    return [*_restores(settings, agents), *_continuations(settings, agents)]


def _restores(settings: Settings, agents: Sequence[AgentRow]) -> list[AgentStep]:
    """Those that are due, and those that only wait."""
    names = {row.fingerprint: row.name for row in agents if row.ended}
    if not names or not (settings.restore or settings.restore_main):
        return []
    from fm_guardian.monitor.restorer import Restorer
    from fm_guardian.observe import roster, watched

    restorer, now = Restorer(), time.time()
    try:
        with open_store(settings, write=False) as db:
            known, paused = watched.recall(db), pauses.active(db, now)
            restorer.recall(db)
    except StoreError:  # `--list` has warned of that
        return []
    restorer.plan(
        settings._replace(dry_run=False), roster.update(roster.Roster(known), (), settings, now), paused
    )
    return [
        AgentStep(names[key], "restore", now, plan.reason, plan.command)
        for key, plan in restorer.plans.items()
        if key in names and plan.is_planned
    ]


def _continuations(settings: Settings, agents: Sequence[AgentRow]) -> list[AgentStep]:
    if not agents or not settings.auto_continue:  # spares a fleet of homes the imports below
        return []
    from fm_guardian.monitor import continuation, continuer
    from fm_guardian.observe import watched

    try:
        with open_store(settings, write=False) as db:
            known = list(watched.recall(db).values())
            plans = continuation.plan(known, continuer.read_state(db, known), settings)
    except StoreError:  # `--list` has warned of that
        return []
    shown, found = {row.fingerprint for row in agents}, []
    for each in plans:
        agent = each.tracked.agent
        if each.due_at is not None and agent.fingerprint in shown:
            menu = "close its limit menu, then " if each.tracked.status.menu_open else ""
            text = shlex.quote(continuer.text_of(each, settings))
            keys = f"{menu}type {text} into {agent.target or agent.pane}"
            found.append(AgentStep(agent.name, "continue", each.due_at, each.reason, keys))
    return found
