"""Following a restore from its start to its outcome, and giving the agent its place back."""

import contextlib
import time
from collections.abc import Collection, Iterable, Iterator

from fm_guardian.agents import finding, lookup, modes
from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.modes import Mode
from fm_guardian.agents.resuming.rules import ResumeRules
from fm_guardian.agents.states import StateCause
from fm_guardian.agents.transcripts import UnknownRecordError
from fm_guardian.agents.wording import describe
from fm_guardian.alarms import agent_incidents, incidents, kinds
from fm_guardian.alarms.incidents import AgentStop, Alarm
from fm_guardian.home import meta
from fm_guardian.host import clock, files, handover, proc
from fm_guardian.host.deadline import read_in
from fm_guardian.host.text import format_duration, printable
from fm_guardian.monitor import reopening
from fm_guardian.monitor.restore_policy import SETTLE, StartSign, asks_for_login, judge_start
from fm_guardian.monitor.restore_start import conclude
from fm_guardian.observe.roster import Roster
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.panes.backends import backend_of
from fm_guardian.panes.model import PaneError
from fm_guardian.panes.screen import plain_text
from fm_guardian.settings import Settings
from fm_guardian.store import continuations, events, restores
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.database import Database, transaction
from fm_guardian.store.restores import Restore, RestoreOutcome

_QUOTE_LIMIT = 200
_MODE_SHOWN_WITHIN = 8  # seconds after its composer, in which it may still be loading its mode
_QUIT_STATUSES = (0, 130)  # an exit on request, and Ctrl-C


class StartFollower:
    """Keeps a new agent out of the roster until it is ready: one that fails must not replace the record."""

    def __init__(self) -> None:
        self._newcomers: dict[int, Observation] = {}  # by the restore's id
        self._signs: dict[int, tuple[StartSign, float]] = {}  # the last of each, and since when

    def set_aside(
        self, tries: Collection[Restore], seen: Iterable[Observation], roster: Roster
    ) -> Iterator[Observation]:
        """The observations that are not of an agent that is still starting, or that never got further."""
        latest = {(each.server, each.pane): each for each in tries if each.pane}
        for each in seen:
            restore = latest.get((each.agent.server, each.agent.pane))
            key = each.agent.fingerprint
            if restore is None or key in roster.agents or key == restore.successor:
                yield each
            elif each.status.ended or finding.has_ended(each.agent):  # a look can be older than the failure
                continue
            elif restore.runs:
                self._newcomers[restore.id] = each
            else:
                yield each

    def advance(
        self, settings: Settings, db: Database, restore: Restore, roster: Roster
    ) -> list[Observation]:
        """Store its next outcome, if it has one. Returns the new agent once that belongs in the roster."""
        ended, seen = roster.agents.get(restore.fingerprint), self._newcomers.get(restore.id)
        runs = _still_runs(restore)  # first, so that an agent that is seen to outlive the try is not its own
        if seen and not finding.live_process(seen.agent):
            seen = None
        if restore.boot != clock.boot_id() or not (restore.handed_over or runs):
            restores.drop(db, restore)  # its monitor was ended, which is not the agent's fault
        elif ended is None:
            conclude(settings, db, _failed(restore, "it was forgotten, or came back by other means"))
        elif not runs:
            conclude(settings, db, _after_exit(restore, ended.agent, settings))
        elif not self._act_on_sign(settings, db, restore, ended, seen, roster):
            return []
        self._signs.pop(restore.id, None)
        self._newcomers.pop(restore.id, None)
        return [seen] if seen else []

    def _act_on_sign(
        self,
        settings: Settings,
        db: Database,
        restore: Restore,
        ended: WatchedAgent,
        seen: Observation | None,
        roster: Roster,
    ) -> bool:
        """True once the restore is over."""
        loaded = seen if seen and _has_its_history(seen, reopening.rules_of(ended.agent)) else None
        sign, now = judge_start(restore, loaded, settings, time.time()), time.monotonic()
        if self._signs.get(restore.id, (None, 0))[0] is not sign:
            self._signs[restore.id] = sign, now
        lasted = now - self._signs[restore.id][1]
        if sign is StartSign.NOTHING_YET or lasted < SETTLE:
            return False
        if seen and sign is StartSign.READY:
            difference = _difference(restore, ended.agent, seen.agent)
            if difference and lasted < _MODE_SHOWN_WITHIN:
                return False
            doubt = "; ".join(filter(None, (restore.doubt, difference)))
            back = restore._replace(
                outcome=RestoreOutcome.REOPENED if doubt else RestoreOutcome.RESTORED,
                successor=seen.agent.fingerprint,
                back_at=time.time() - lasted,
                problem="",
                doubt=doubt,
                permissions="" if difference else restore.permissions,
            )
            _welcome(settings, db, back, ended, seen, roster)
            return True
        if seen and sign is StartSign.OTHER_CONVERSATION:
            problem = f"it came up as pid {seen.agent.pid}, but not in its conversation"
            refused = restore._replace(outcome=RestoreOutcome.REFUSED, problem=problem)
            conclude(settings, db, refused._replace(successor=seen.agent.fingerprint))
            return True
        stuck = restore._replace(outcome=RestoreOutcome.STUCK, problem="it shows no composer", at_login=False)
        if seen and sign is StartSign.DIALOG:
            problem = f"it waits at a start-up dialog{_quoted(seen.status.quote, settings)}"
            stuck = stuck._replace(problem=problem, at_login=asks_for_login(seen.status.quote))
        if stuck != restore:
            conclude(settings, db, stuck)
        return False

    @property
    def is_settling(self) -> bool:
        """Whether a sign is about to count."""
        return any(time.monotonic() - since < 2 * SETTLE for _, since in self._signs.values())


def _has_its_history(seen: Observation, rules: ResumeRules) -> bool:
    """False while one that draws its composer first has not yet written its transcript."""
    agent, status = seen
    if not rules.loads_late or status.menu_open:
        return True
    with contextlib.suppress(OSError):
        return (read_in(agent.config_dir, lambda: files.mtime(agent.transcript)) or 0) > agent.started_at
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


def _failed(restore: Restore, problem: str) -> Restore:
    return restore._replace(outcome=RestoreOutcome.FAILED, problem=problem)


def _still_runs(restore: Restore) -> bool:
    """Its pane's first process waits for it, and becomes a plain shell when it ends."""
    try:
        first = proc.read(restore.pane_pid)
    except OSError:
        return True
    return first is not None and first.running and handover.is_waiting_shell(first.argv)


def _after_exit(restore: Restore, ended: Agent, settings: Settings) -> Restore:
    was_quit = restore._replace(outcome=RestoreOutcome.REFUSED, problem="it was ended before it was ready")
    if restore.outcome is RestoreOutcome.STUCK:  # a person may have answered its dialog with "exit"
        return was_quit
    screen = b""
    with contextlib.suppress(PaneError):
        screen = backend_of(ended.backend).screens(ended.socket, [restore.pane]).get(restore.pane, b"")
    if found := handover.exit_in(plain_text(screen)):
        status, last_line = found
        if status in _QUIT_STATUSES:
            return was_quit
        return _failed(restore, f"it exited with status {status} as it started{_quoted(last_line, settings)}")
    return _failed(restore, "it ended as it started")


def _quoted(words: str, settings: Settings) -> str:
    return f' ("{printable(words, _QUOTE_LIMIT)}")' if settings.quote and words else ""


def _welcome(
    settings: Settings, db: Database, restore: Restore, ended: WatchedAgent, seen: Observation, roster: Roster
) -> None:
    message = ""
    with contextlib.suppress(OSError):  # the pass reports a home that cannot be written, or has no session
        message = _give_back_its_place(restore, ended, seen.agent, roster)
    with transaction(db):
        conclude(settings, db, restore)
        if restore.cause == StateCause.REBOOT:
            restores.refund(db, restore)
        detail = f"agent={restore.name} conversation={restore.conversation}"
        if restore.doubt:  # it has an alarm of its own, until a person gives it a prompt
            detail += f" detail={restore.doubt}"
            events.record(
                settings,
                db,
                events.Event("WARN", restore.home, "restore-reopened", detail, agent=restore.name),
            )
            return
        if message or restore.turn_cut:
            continuations.request(db, restore.conversation, message)
        events.record(
            settings, db, events.Event("INFO", restore.home, "restored", detail, agent=restore.name)
        )
        was_told = any(key.agent == ended.tag for key in agent_incidents.open_by_key(db)) or (
            restore.role is AgentRole.SESSION and incidents.find_open(db, restore.home, kinds.DEAD)
        )
        if not (was_told or restore.by_hand):  # else its alarm's recovery says so, or the command does
            end = describe(ended.status, restore.back_at)
            cause = f"{end}, and was restored in its conversation"
            cause += f" after {format_duration(restore.down_for or 0)}, in {restore.permissions} mode"
            cause += f", {restore.remark}" if restore.remark else ""
            about = AgentStop(ended.tag, "restored", restore.name, restore.harness, cause=ended.status.cause)
            notice = Alarm(
                restore.home, kinds.AGENT_RESTORED, printable(cause), "", restore.down_for or 0, agent=about
            )
            if shared := kinds.SHARED_ENDS.get(ended.status.cause):
                notice = notice._replace(origin=f"restored after {shared}")
            agent_incidents.notice(db, notice, clock.now())


def _give_back_its_place(restore: Restore, ended: WatchedAgent, new: Agent, roster: Roster) -> str:
    """Point its task's record at its pane, and make a session the holder. Returns what it must be told."""
    view = roster.homes.get(restore.home)
    if view is None:
        return ""
    is_worker = restore.role is AgentRole.WORKER
    records_home = view.member.home if is_worker else view.member.main
    task = (
        meta.read_task(records_home, ended.belonging.task) if records_home and ended.belonging.task else None
    )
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
