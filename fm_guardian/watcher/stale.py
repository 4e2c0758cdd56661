"""When a task's pane is worth a wake. No I/O: an episode follows the task's state, never the pane's bytes."""

from typing import NamedTuple

from fm_guardian.home import status
from fm_guardian.host.clock import Instant
from fm_guardian.settings import Settings


class Episode(NamedTuple):
    condition: str = ""  # "", idle, busy, dead or paused
    token: str = ""  # the evidence of progress; when it changes, so does the episode
    since: float = 0.0  # awake time
    boot: str = ""
    wakes: int = 0


class TaskView(NamedTuple):
    """One task, just now."""

    stance: str
    pane: str  # missing, shell, busy, idle, unknown; or none, for a task whose pane we do not judge
    progress: str  # changes with each status line and each turn end
    turn: str  # changes with each turn end
    told: bool = False  # this silence was already reported, as a turn that ended
    still_for: float = float("inf")  # how long its screen has stood still, where that is all we have


class Verdict(NamedTuple):
    episode: Episode
    reason: str = ""  # for a wake: idle, busy, gone, exited or paused
    lasted: float = 0


def stance_of(line: str, settings: Settings) -> str:
    """What a status line says of its task: working, waiting, paused or finished. Empty for a mere note."""
    word = status.verb(line)
    if status.is_paused(line, settings):
        return "paused"
    if word in ("done", "failed"):
        return "finished"
    if word in ("working", "resolved"):
        return "working"
    return "waiting" if word in status.TERMINAL or status.is_relevant(line, settings) else ""


def judge(before: Episode, look: TaskView, settings: Settings, now: Instant) -> Verdict:
    if look.pane == "unknown" and (look.stance != "paused" or before.condition == "dead"):
        return Verdict(before)  # a failed probe neither starts an episode nor ends one
    condition, token = _condition(look)
    if not condition:
        return Verdict(Episode())
    if (condition, token) != (before.condition, before.token):
        return Verdict(Episode(condition, token, now.awake, now.boot))
    if before.boot != now.boot:  # awake time starts again, and what was said stays said
        return Verdict(
            Episode(condition, token, now.awake, now.boot, 0 if condition == "paused" else before.wakes)
        )

    lasted = now.awake - before.since
    if condition == "paused":
        rechecks = int(lasted / settings.pause_recheck)
        due = rechecks > before.wakes
        return Verdict(before._replace(wakes=rechecks), "paused", lasted) if due else Verdict(before)
    if condition == "dead":
        # A second look, so that an agent that is only starting is not called dead.
        due = lasted >= min(settings.poll / 2, settings.stale_after)
        reason = "gone" if look.pane == "missing" else "exited"
    elif condition == "busy":
        due, reason = lasted >= settings.busy_max, "busy"
    elif min(lasted, look.still_for) >= settings.stale_after:
        due, reason = not look.told, "idle"
    else:  # a screen that keeps changing is work, within the same bound as any other
        due, reason = lasted >= max(settings.busy_max, settings.stale_after) and not look.told, "busy"
    return Verdict(before._replace(wakes=1), reason, lasted) if due and not before.wakes else Verdict(before)


def _condition(look: TaskView) -> tuple[str, str]:
    if look.pane in ("missing", "shell"):
        return ("", "") if look.stance == "finished" else ("dead", "")
    if look.stance == "paused":
        return "paused", look.progress.removesuffix(look.turn)  # a worker may poll its wait, turn after turn
    if look.pane == "busy":
        return "busy", look.turn
    if look.pane == "idle" and look.stance == "working":
        return "idle", look.progress
    return "", ""
