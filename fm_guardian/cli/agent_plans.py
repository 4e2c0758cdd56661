"""What the monitor will do for each agent, for `--list`."""

import shlex
import time
from collections.abc import Sequence
from typing import NamedTuple

from fm_guardian.settings import Settings
from fm_guardian.store.agent_rows import AgentRow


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
    """Those that are due, and those that only wait."""
    shown = {row.fingerprint for row in agents if row.ended or row.next}
    if not shown or not (settings.restore or settings.restore_main or settings.auto_continue):
        return []  # which spares the imports below
    from fm_guardian.monitor import actions, rounds

    found = []
    _, standings = rounds.foresee(settings._replace(dry_run=False), scan=False, as_if_monitored=True)
    for each, life, owner, _ in standings:
        if not (each and owner and each.agent.fingerprint in shown):
            continue
        agent, at = each.agent, life.due_at or time.time()
        if life.plan and life.plan.is_planned:
            found.append(AgentStep(agent.name, "restore", at, life.plan.reason, life.plan.command))
        elif life.due_at:
            menu = "close its limit menu, then " if each.status.menu_open else ""
            text = shlex.quote(actions.text_for(each, life, settings))
            keys = f"{menu}type {text} into {agent.target or agent.pane}"
            found.append(AgentStep(agent.name, "continue", at, life.reason, keys))
    return found
