"""A home's class and the reason for it: a pure function, in which the first rule that fits wins."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from fm_guardian.fleet import Member
from fm_guardian.guardian.memory import CLOCK_SLACK, HomeMemory, beacon_is_fresh, elapsed
from fm_guardian.guardian.observe import HUNG, Facts
from fm_guardian.home.relaunching import MateHold, MateHoldReason
from fm_guardian.home.session import SessionState
from fm_guardian.host.clock import Instant
from fm_guardian.host.text import counted, format_duration
from fm_guardian.settings import Settings
from fm_guardian.store import attempts
from fm_guardian.store.agent_rows import AgentRole, AgentRow, RestorePlan

_HUNG_ALARM_AFTER = 20  # seconds, so that the second pass to see a hang alarms
_END_JUDGED_WITHIN = 20  # seconds in which the monitor says how a session ended, unless its server hangs


class HomeClass(StrEnum):
    """docs/liveness-guardian.md says what each means."""

    REMOTE_SKIP = "remote-skip"
    SKIP = "skip"
    IDLE = "idle"
    DEAD = "dead"
    LAPSED = "lapsed"
    HEALTHY = "healthy"


class Action(StrEnum):
    """What the pass does about a home, as `--list` names it."""

    NONE = "none"
    AWAIT_START = "await-start"
    RELAUNCH = "relaunch"
    REARM_AND_ESCALATE = "rearm+escalate"
    RESTART_DAEMON = "restart-daemon"
    RESTART_WATCHER = "restart-watcher"
    CONFIRM_WEDGE = "confirm-wedge"
    ESCALATE = "escalate"


class LapseName(StrEnum):
    """Which lapse a home is in. Its timer restarts when this changes."""

    UNREADABLE = "unreadable"
    AWAY = "away"
    WATCHER_DOWN = "watcher-down"
    WATCHER = "watcher"
    WAKES = "wakes"
    SESSION = "session"


class Case(NamedTuple):
    """Everything a decision may depend on. `memory` is already updated with `facts`."""

    member: Member
    facts: Facts
    memory: HomeMemory
    history: Sequence[attempts.RelaunchAttempt]
    settings: Settings
    now: Instant
    may_relaunch: bool = True  # false when an attempt could not be recorded
    agents: Sequence[AgentRow] = ()  # this home's, as the monitor has stored them
    monitor_problem: str = ""
    restored_at: float = 0  # when its session was restored, if that was within `grace`
    keeps_watchers: bool = False  # the units are installed, and this is the fleet that they guard

    @property
    def _lock_holders(self) -> list[AgentRow]:
        """The agents that the monitor has stored as holding this very lock, ended or not."""
        locked_at = self.facts.session.locked_at
        return [row for row in self.agents if row.role is AgentRole.SESSION and row.locked_at == locked_at]

    @property
    def session_agent(self) -> AgentRow | None:
        """The agent that holds the lock, or held it until it ended."""
        return next((row for row in self._lock_holders if row.ended != self.facts.session.present), None)

    @property
    def session_crashed(self) -> bool:
        agent = self.session_agent
        return agent is not None and agent.state == "crashed"

    @property
    def session_was_quit(self) -> bool:
        agent = self.session_agent
        return agent is not None and agent.state == "quit"

    @property
    def session_was_cut_off(self) -> bool:
        """Whether it crashed, or was ended in a turn with nobody typing."""
        agent = self.session_agent
        is_cut = agent is not None and agent.turn_cut and not agent.quit_by_person
        return self.session_crashed or is_cut

    @property
    def monitor_tells_of_quit(self) -> bool:
        """Whether a person quit a main session. The monitor's quiet message then takes the alarm's place."""
        agent = self.session_agent
        is_main = self.member.task is None
        return is_main and agent is not None and agent.quit_by_person and not self.monitor_problem

    @property
    def session_restore(self) -> RestorePlan | None:
        agent = self.session_agent
        return agent.plan if agent else None

    @property
    def agent_without_lock(self) -> AgentRow | None:
        return next(
            (row for row in self.agents if row.role is AgentRole.WITHOUT_LOCK and not row.ended), None
        )

    @property
    def beacon_is_fresh(self) -> bool:
        return beacon_is_fresh(self.facts, self.settings, self.now)

    @property
    def session_is_gone(self) -> bool:
        return self.memory.gone and not self.facts.session.present and not self._awaits_monitor

    @property
    def _awaits_monitor(self) -> bool:
        """Whether the session has just exited, and the monitor has yet to say how. It then starts a pass.

        An alarm or a relaunch before that would take a quit for a death, or race a restore.
        """
        is_unjudged = any(not row.ended for row in self._lock_holders)
        return is_unjudged and elapsed(self.memory.ended_since, self.now) < _END_JUDGED_WITHIN

    @property
    def in_fresh_grace(self) -> bool:
        """Whether a suspend, a reboot or a step of the clock was less than `grace` ago."""
        disturbed = self.memory.disturbed
        return disturbed is not None and elapsed(disturbed, self.now) < self.settings.grace


class Lapse(NamedTuple):
    """A state that becomes an alarm if it lasts."""

    name: LapseName
    alarm_after: float
    fix: str
    lasted: float = 0  # where it began before it counted as a lapse


class HomeVerdict(NamedTuple):
    home_class: HomeClass
    action: Action
    reason: str  # stable words, for programs
    explanation: str  # for people
    lapse: Lapse | None = None
    quiet: bool = False  # normal, and not worth a line in the log

    @property
    def is_well(self) -> bool:
        """Whether nothing is wrong, and no lapse is being timed."""
        return self.quiet and self.lapse is None


def classify(case: Case) -> HomeVerdict:
    member, facts = case.member, case.facts
    if member.remote_host:
        explanation = f"lives on {member.remote_host}; a guardian there must guard it"
        return HomeVerdict(
            HomeClass.REMOTE_SKIP, Action.NONE, f"remote-host-{member.remote_host}", explanation, quiet=True
        )
    if facts.unreadable:
        patience, fix = case.settings.grace, "Repair it, or take it out of the config or the records."
        if facts.unreadable == HUNG:
            patience = min(patience, _HUNG_ALARM_AFTER)
            fix = "Repair or unmount the file system that holds it."
        lapse = Lapse(LapseName.UNREADABLE, patience, fix)
        explanation = f"cannot be guarded: {facts.problems[0]}"
        return HomeVerdict(HomeClass.SKIP, Action.NONE, facts.unreadable, explanation, lapse)
    if not facts.has_work:
        if case.session_is_gone and member.task and case.settings.relaunch_idle:
            return _dead(case)._replace(home_class=HomeClass.IDLE)
        # Restart our away daemon even with no work: its buffer may still hold the last task's `done:`.
        if (lapsed := _away_lapse(case)) and lapsed.action == Action.RESTART_DAEMON:
            return lapsed
        return _session_lapse(case) or HomeVerdict(
            HomeClass.IDLE, Action.NONE, "no-supervision-needed", "nothing needs supervision", quiet=True
        )
    if case.session_is_gone:
        return _dead(case)
    # A crash alarms without waiting for `confirm`. A relaunch does wait, since someone may be restarting it.
    if case.session_was_cut_off and (dead := _dead(case)).action == Action.REARM_AND_ESCALATE:
        return dead
    if not facts.session.present and (verdict := _being_restored(case)):
        return verdict
    away, watcher = _away_lapse(case), _watcher_lapse(case)
    if not away and watcher and watcher.action == Action.RESTART_WATCHER:
        return watcher
    return away or _session_lapse(case) or watcher or _queue_lapse(case) or _healthy(case)


def _session_lapse(case: Case) -> HomeVerdict | None:
    """The verdict on a session that cannot act. It goes before the lapses that it causes."""
    agent = case.session_agent
    if agent is None or agent.state not in ("asking", "limited", "error"):
        return None
    reason = "-".join(filter(None, ("session", agent.state, agent.cause)))
    lapse = Lapse(LapseName.SESSION, float("inf"), "")
    explanation = f"the session cannot act ({agent.words})"
    return HomeVerdict(HomeClass.LAPSED, Action.NONE, reason, explanation, lapse, quiet=True)


def _dead(case: Case) -> HomeVerdict:
    """The verdict on a home whose session is gone: relaunch it if we may, and otherwise raise an alarm."""
    task, facts = case.member.task, case.facts
    evidence = f"session-{facts.session.state}" if case.beacon_is_fresh else "stale-beacon"
    gone = f"the session is gone ({facts.session.detail})"
    if (agent := case.session_agent) and case.session_crashed:
        gone = f"the session is gone ({agent.name}, {agent.harness}, {agent.words})"
    elif agent and case.session_was_quit:
        how = "was ended in the middle of a turn" if case.session_was_cut_off else "was quit"
        gone = f"the session {how} ({agent.name}, {agent.harness})"
    if agent := case.agent_without_lock:
        gone += f"; {agent.name} ({agent.harness}) runs there without the lock"
    if verdict := _being_restored(case):
        return verdict
    if (restore := case.session_restore) and restore.obstacle:
        gone += f"; {restore.obstacle}"
        if task:  # the monitor owns this secondmate's attempts, and has said why it makes no more
            reason = f"{evidence}-session-dead-id-{task.id}-{restore.reason}"
            return _escalate(reason, gone)
    if task is None:
        return _escalate(f"{evidence}-main-no-session", gone)
    reason = f"{evidence}-session-dead-id-{task.id}"
    hold = attempts.hold(case.history, case.settings, case.now)
    if hold and hold.reason == attempts.HoldReason.STARTING:
        return _await_start(f"relaunched-id-{task.id}", f"{hold.detail}; it has no lock yet")
    if hold:
        return _escalate(f"{reason}-{hold.reason}", f"{gone}; {hold.detail}")
    if verdict := _held_by_main(case, reason, gone):
        return verdict
    if not case.may_relaunch:
        return _escalate(f"{reason}-no-store", f"{gone}; no relaunch without a store to count it in")
    if not case.settings.relaunch_cmd and not case.member.main_can_spawn:
        return _escalate(f"{reason}-no-relaunch-cmd", f"{gone}, and no relaunch_cmd is configured")
    return HomeVerdict(HomeClass.DEAD, Action.RELAUNCH, reason, gone)


def _escalate(reason: str, explanation: str) -> HomeVerdict:
    return HomeVerdict(HomeClass.DEAD, Action.REARM_AND_ESCALATE, reason, explanation)


def _await_start(reason: str, explanation: str) -> HomeVerdict:
    return HomeVerdict(HomeClass.LAPSED, Action.AWAIT_START, reason, explanation)


def _being_restored(case: Case) -> HomeVerdict | None:
    """The verdict while the monitor brings the session back, and until that has had `grace` for its lock."""
    restore = case.session_restore
    if restore and restore.is_under_way:
        return _await_start("restoring", "its session is being restored")
    if restore is None and case.restored_at > case.facts.session.locked_at:
        explanation = "its session was restored; it has no lock yet"
        return _await_start("restored", explanation)
    return None


def _held_by_main(case: Case, reason: str, gone: str) -> HomeVerdict | None:
    """The verdict on a dead secondmate that is not ours to relaunch now. A wait for firstmate is bounded."""
    hold = case.facts.mate_hold
    if case.facts.unparsed:
        hold = MateHold(MateHoldReason.UNREADABLE, "its files are in an unknown format")
    if hold is None:
        return None
    settings = case.settings
    patient = elapsed(case.memory.ended_since, case.now) < settings.confirm + settings.grace
    waits = hold.reason in (MateHoldReason.THEIR_TURN, MateHoldReason.LOCKED)
    if hold.reason == MateHoldReason.STARTING or (waits and patient):
        return _await_start(f"{reason}-{hold.reason}", hold.detail)
    if hold.reason == MateHoldReason.THEIR_TURN:
        return None  # it has had its turn
    explanation = f"{gone}; it is not relaunched: {hold.detail}"
    return _escalate(f"{reason}-{hold.reason}", explanation)


def _away_lapse(case: Case) -> HomeVerdict | None:
    away = case.facts.away
    if not away.on or away.daemon:
        return None
    lapse = Lapse(
        LapseName.AWAY, case.settings.grace, "Run `fm-guardian away on` to take over, or `away off`."
    )
    if away.returning:
        explanation = "a return from away mode has stopped the daemon but not finished"
        return HomeVerdict(
            HomeClass.LAPSED, Action.ESCALATE, "away-return-unfinished", explanation, lapse, quiet=True
        )
    if away.ours:
        return HomeVerdict(
            HomeClass.LAPSED, Action.RESTART_DAEMON, "away-daemon-down", "the away daemon is down", lapse
        )
    explanation = "away mode is on but no daemon runs, so nothing supervises"
    return HomeVerdict(HomeClass.LAPSED, Action.ESCALATE, "away-flag-without-daemon", explanation, lapse)


def _watcher_lapse(case: Case) -> HomeVerdict | None:
    facts, settings = case.facts, case.settings
    watcher, session = facts.watcher, facts.session
    if watcher.always_on and not watcher.pid:
        lapse = Lapse(LapseName.WATCHER_DOWN, settings.grace, "Run `fm-guardian doctor`.")
        return HomeVerdict(
            HomeClass.LAPSED, Action.RESTART_WATCHER, "watcher-unit-down", "the watcher's unit is down", lapse
        )
    if case.beacon_is_fresh and (facts.model == "autoarm" or watcher.proven):
        return None
    # A suspend or a step of the clock excuses an old beacon, but not a lapse that began before it.
    if not case.beacon_is_fresh and case.in_fresh_grace and case.memory.lapse != LapseName.WATCHER:
        explanation = "a fresh grace runs after a suspend, a reboot or a step of the clock"
        return HomeVerdict(
            HomeClass.HEALTHY, Action.NONE, f"fresh-grace-model-{facts.model}", explanation, quiet=True
        )
    evidence, explanation = _watcher_fault(case)
    if session.state != SessionState.ALIVE:
        explanation += f"; {session.detail}"
    fix = case.member.home.watcher_fix
    if evidence == "watcher-not-beating":
        fix = f"End that watcher (pid {watcher.pid}), so that a new one can start."
    lapse = Lapse(LapseName.WATCHER, settings.wedge_after, fix)
    reason = f"{evidence}-model-{facts.model}-session-{session.state}"
    if session.state == SessionState.UNKNOWN and session.process:
        reason += f"-{session.process.comm}"
    return HomeVerdict(
        HomeClass.LAPSED, Action.CONFIRM_WEDGE, reason, explanation, lapse, quiet=case.beacon_is_fresh
    )


def _watcher_fault(case: Case) -> tuple[str, str]:
    """What is wrong with the watcher: the start of the reason, and the explanation."""
    beacon, pid = case.facts.beacon, case.facts.watcher.pid
    if case.beacon_is_fresh:
        return "no-watcher", "no watcher runs; a turn may be in progress"
    if beacon is None:
        return "stale-beacon", "no watcher has ever run"
    if beacon - case.now.wall >= CLOCK_SLACK:
        return "future-beacon", "the beacon is dated in the future, which proves nothing"
    silent = format_duration(case.now.wall - beacon)
    if pid:
        return "watcher-not-beating", f"the watcher (pid {pid}) is alive but has not beaten for {silent}"
    return "stale-beacon", f"no watcher has run for {silent}"


def _queue_lapse(case: Case) -> HomeVerdict | None:
    waited = elapsed(case.memory.wakes_since, case.now)
    if not case.facts.wakes.waiting or waited < case.settings.wedge_after:
        return None
    wakes = counted(case.facts.wakes.waiting, "wake")
    explanation = f"{wakes} waiting, and the session acknowledges none"
    lapse = Lapse(LapseName.WAKES, 0, "Look at the session's pane: it is not handling its wakes.", waited)
    return HomeVerdict(HomeClass.LAPSED, Action.ESCALATE, "wakes-not-acknowledged", explanation, lapse)


def _healthy(case: Case) -> HomeVerdict:
    session = case.facts.session
    explanation = "the watcher is beating"
    if session.state == SessionState.ENDED:
        explanation += f"; {session.detail}, and has {format_duration(case.settings.confirm)} to be replaced"
    return HomeVerdict(
        HomeClass.HEALTHY, Action.NONE, f"watcher-fresh-model-{case.facts.model}", explanation, quiet=True
    )
