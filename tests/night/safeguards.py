"""For each check, a copy of the product without the safeguard that the check is there to prove."""

import shutil
from typing import NamedTuple

from tests.support.world import PROJECT


class Removal(NamedTuple):
    fault: str  # the kind that shows it; for agents, the first fault and the second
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
        "crash-idle kill-at-start",
        "monitor/life.py",
        "if not back.doubt and (message or back.turn_cut):",
        "if True:",
    ),
    # Take a quit for a crash.
    "revived": Removal(
        "quit stop-monitor",
        "agents/ending.py",
        "AgentStatus(AgentState.QUIT",
        "AgentStatus(AgentState.CRASHED",
    ),
    # Take every look at a stop for a new stop.
    "noisy": Removal(
        "prompt edit-config",
        "monitor/notify.py",
        'f"{reason.name.lower()}-{stop.id}"',
        'f"{reason.name.lower()}-{now.wall // 2}"',
    ),
    # Take a restored agent that waits for its continuation for one that is at rest.
    "unowned": Removal(
        "crash-in-turn stray-key",
        "monitor/notify.py",
        "case AgentState.IDLE if life.continuation.debt:",
        "case AgentState.IDLE if False:",
    ),
    # Take a start-up dialog for the agent's return.
    "untrue": Removal(
        "crash-idle trust-dialog",
        "monitor/restore_policy.py",
        "return StartSign.DIALOG",
        "return StartSign.READY",
    ),
    # Repeat the launch, whatever its person chose since.
    "wider": Removal(
        "crash-idle edit-config",
        "agents/resuming/claude.py",
        "return [*without(options, replaced), *given]",
        "return options",
    ),
    # Give an answer to whichever request waits.
    "misdirected": Removal(
        "two-prompts tap-races-desk",
        "agents/answering/answer.py",
        "if dialog is None or dialog.request.digest != digest:",
        "if dialog is None:",
    ),
    # Send a stop loudly, whatever the quiet hours have made of it.
    "woken": Removal("prompt edit-config", "alarms/policy.py", "self.volume is Volume.HUSHED or ", ""),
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
