"""A restore after its start: what is in its pane, why it exited, and giving the agent its place back."""

import contextlib

from fm_guardian.agents import finding, lookup, modes
from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.modes import Mode
from fm_guardian.agents.transcripts import UnknownRecordError
from fm_guardian.home import meta
from fm_guardian.host import deadline, files, handover, proc
from fm_guardian.monitor import reopening
from fm_guardian.monitor.life import Report, Trigger
from fm_guardian.monitor.restore_policy import StartSeen, aside
from fm_guardian.monitor.task import Ask, Task
from fm_guardian.observe.homes import HomeView
from fm_guardian.panes.backends import backend_of
from fm_guardian.panes.model import PaneError
from fm_guardian.panes.screen import plain_text
from fm_guardian.settings import Settings
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.restores import Restore, RestoreOutcome

_QUIT_STATUSES = (0, 130)  # an exit on request, and Ctrl-C


def look_at_start(restore: Restore, ended: Agent, new: Observation | None, settings: Settings) -> StartSeen:
    """It reads /proc and the new agent's records, and starts no process."""
    runs = _still_runs(restore)  # first, so that an agent that is seen to outlive the try is not its own
    if not (new and finding.live_process(new.agent) and _has_its_history(new)):
        return StartSeen(settings, runs)
    return StartSeen(settings, runs, new, _difference(restore, ended, new.agent))


def read_exit(task: Task, _: Ask) -> Report:
    restore, ended, screen = task.life.attempt, task.in_its_pane, b""
    assert restore
    with contextlib.suppress(PaneError):
        screen = backend_of(ended.backend).screens(ended.socket, [restore.pane]).get(restore.pane, b"")
    found = handover.exit_in(plain_text(screen))
    outcome, problem = RestoreOutcome.FAILED, "it ended as it started"
    # A person may have answered its dialog with "exit".
    if restore.outcome is RestoreOutcome.STUCK or (found and found[0] in _QUIT_STATUSES):
        outcome, problem = RestoreOutcome.REFUSED, "it was ended before it was ready"
    elif found:
        problem = f"it exited with status {found[0]} as it started{aside(found[1], task.settings)}"
    return task.report(Trigger.FAILED, restore._replace(outcome=outcome, problem=problem, successor=""))


def seat(task: Task, _: Ask) -> Report:
    """It is safe to repeat."""
    message, restore = "", task.life.attempt
    if restore and task.home and task.newcomer:
        with contextlib.suppress(OSError):  # the pass reports a home that is left without a session
            message = _give_back_its_place(restore, task.agent.belonging.task, task.newcomer.agent, task.home)
    return task.report(Trigger.SEATED, text=message)


def _still_runs(restore: Restore) -> bool:
    """Its pane's first process waits for it, and becomes a plain shell when it ends."""
    try:
        first = proc.alive(restore.pane_pid)
    except OSError:
        return True
    return first is not None and handover.is_waiting_shell(first.argv)


def _has_its_history(seen: Observation) -> bool:
    """False while one that draws its composer first has not yet written its transcript."""
    agent, status = seen
    if not reopening.rules_of(agent).loads_late or status.menu_open:
        return True
    with contextlib.suppress(OSError):
        written_at = deadline.read_in(agent.config_dir, lambda: files.mtime(agent.transcript))
        return (written_at or 0) > agent.started_at
    return False


def _difference(restore: Restore, old: Agent, new: Agent) -> str:
    """How the agent that came up differs from the one that was asked for. Empty if it does not."""
    if old.first_title and new.first_title != old.first_title:
        return "its conversation has another title than it had"
    found = new.mode
    if reopening.rules_of(old).modes.on_screen is None:
        with contextlib.suppress(OSError, UnknownRecordError):  # it then shows no mode
            found = reopening.recorded_mode(new)
    return modes.difference(Mode(restore.permissions, restore.model, grants=restore.grants), found)


def _give_back_its_place(restore: Restore, task_id: str, new: Agent, view: HomeView) -> str:
    """Point its task's record at its pane, and make a session the holder. Returns what it must be told."""
    records_home = view.member.home if restore.role is AgentRole.WORKER else view.member.main
    task = meta.read_task(records_home, task_id) if records_home and task_id else None
    if records_home and task and task.endpoint and not _names_only(task.endpoint, new):
        meta.set_endpoint(records_home, task, new.window if _names_only(new.window, new) else new.pane)
    process = finding.live_process(new)
    # The away daemon types for whoever holds the lock.
    if restore.role is AgentRole.SESSION and process and not (view.session.present or restore.doubt):
        return view.member.home.seat_session(process)
    return ""


def _names_only(target: str, agent: Agent) -> bool:
    """Whether the target names the agent's pane, and no other window has that name too."""
    if target not in lookup.names_of(agent):
        return False
    try:
        found = backend_of(agent.backend).occupant(agent.endpoint._replace(target=target), lambda _: None)
    except PaneError:
        return True
    return bool(found.pane)
