"""For each check, a copy of the product without the safeguard that the check is there to prove."""

import shutil
from typing import NamedTuple

from tests.support.world import PROJECT


class Removal(NamedTuple):
    fault: str  # the kind that shows it
    file: str
    safeguard: str
    instead: str


REMOVALS = {
    # Judge only a log's last line.
    "lost": Removal("kill-watcher", "watcher/signals.py", "in news.lines:", "in news.lines[-1:]:"),
    # Raise no alarm for a dead home.
    "unanswered": Removal(
        "kill-session", "guardian/plan.py", "if verdict.action == Action.REARM_AND_ESCALATE:", "if False:"
    ),
    # Type whatever the composer holds.
    "mistyped": Removal(
        "draft", "panes/gate.py", "elif reading.verdict is ComposerVerdict.EMPTY:", "elif True:"
    ),
    # Judge a session by the wall clock.
    "false": Removal("kill-watcher", "home/session.py", "if is_harness and any(", "if False and any("),
    # Continue every agent that was restored, also one that was idle.
    "doubled": Removal(
        "crash-idle", "monitor/life.py", "if not back.doubt and (message or back.turn_cut):", "if True:"
    ),
    # Take a quit for a crash.
    "revived": Removal(
        "quit", "agents/ending.py", "AgentStatus(AgentState.QUIT", "AgentStatus(AgentState.CRASHED"
    ),
    # Forget that a channel has been told.
    "noisy": Removal(
        "prompt",
        "alarms/outbox.py",
        ", _latest_messages(db, incident.id)",
        ", _latest_messages(db, incident.id) if incident.closed else {}",
    ),
}


def without(check, folder):
    """Make the copy, and return the line that has the units run it."""
    removal = REMOVALS[check]
    for part in ("fm_guardian", "units"):
        shutil.copytree(PROJECT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    path = folder / "fm_guardian" / removal.file
    source = path.read_text()
    assert source.count(removal.safeguard) == 1, f"{removal.file} has changed: mend REMOVALS"
    path.write_text(source.replace(removal.safeguard, removal.instead))
    return f"PYTHONPATH={folder}\n"
