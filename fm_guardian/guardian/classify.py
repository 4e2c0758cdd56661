"""A home's class and the reason for it: a pure function, in which the first rule that fits wins."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from fm_guardian.guardian import attempts
from fm_guardian.guardian.fleet import Member
from fm_guardian.guardian.memory import CLOCK_SLACK, Memory, beacon_is_fresh, elapsed
from fm_guardian.guardian.observe import Facts
from fm_guardian.host.clock import Instant
from fm_guardian.host.text import counted, format_duration
from fm_guardian.settings import Settings

HomeClass = Literal["remote-skip", "skip", "idle", "dead", "lapsed", "healthy"]
Action = Literal[
    "none",
    "await-start",
    "relaunch",
    "rearm+escalate",
    "restart-daemon",
    "restart-watcher",
    "confirm-wedge",
    "escalate",
]


class Case(NamedTuple):
    """Everything a decision may depend on. `memory` has already taken in `facts`."""

    member: Member
    facts: Facts
    memory: Memory
    history: Sequence[attempts.Attempt]
    settings: Settings
    now: Instant
    may_relaunch: bool = True  # false when an attempt could not be recorded

    @property
    def fresh(self) -> bool:
        return beacon_is_fresh(self.facts, self.settings, self.now)

    @property
    def gone(self) -> bool:
        return self.memory.gone and not self.facts.session.present

    @property
    def settling(self) -> bool:
        """Within a grace of a suspend, a reboot or a step of the clock."""
        disturbed = self.memory.disturbed
        return disturbed is not None and elapsed(disturbed, self.now) < self.settings.grace


class Lapse(NamedTuple):
    """A state that becomes an alarm if it lasts."""

    name: str
    alarm_after: float
    fix: str


class Verdict(NamedTuple):
    home_class: HomeClass
    action: Action
    reason: str  # stable words, for programs
    explanation: str  # for people
    lapse: Lapse | None = None
    quiet: bool = False  # normal, and not worth a line in the log

    @property
    def is_well(self) -> bool:
        return self.quiet and self.lapse is None


def classify(case: Case) -> Verdict:
    member, facts = case.member, case.facts
    if member.remote_host:
        explanation = f"lives on {member.remote_host}; a guardian there must guard it"
        return Verdict("remote-skip", "none", f"remote-host-{member.remote_host}", explanation, quiet=True)
    if facts.unreadable:
        lapse = Lapse(
            "unreadable", case.settings.grace, "Repair it, or take it out of the config or the records."
        )
        return Verdict("skip", "none", facts.unreadable, f"cannot be guarded: {facts.problems[0]}", lapse)
    if not facts.has_work:
        if case.gone and member.task and case.settings.relaunch_idle:
            return _dead(case)._replace(home_class="idle")
        # The last task's `done:` may still be in our daemon's buffer.
        if (lapsed := _away_lapse(case)) and lapsed.action == "restart-daemon":
            return lapsed
        return Verdict("idle", "none", "no-supervision-needed", "nothing needs supervision", quiet=True)
    if case.gone:
        return _dead(case)
    return _away_lapse(case) or _watcher_lapse(case) or _queue_lapse(case) or _healthy(case)


def _dead(case: Case) -> Verdict:
    task, facts = case.member.task, case.facts
    evidence = f"session-{facts.session.state}" if case.fresh else "stale-beacon"
    gone = f"the session is gone ({facts.session.detail})"
    if task is None:
        return Verdict("dead", "rearm+escalate", f"{evidence}-main-no-session", gone)
    reason = f"{evidence}-session-dead-id-{task.id}"
    hold = attempts.hold(case.history, case.settings, case.now)
    if hold and hold.reason == "starting":
        return Verdict(
            "lapsed", "await-start", f"relaunched-id-{task.id}", f"{hold.detail}; it has no lock yet"
        )
    if hold:
        return Verdict("dead", "rearm+escalate", f"{reason}-{hold.reason}", f"{gone}; {hold.detail}")
    if not case.may_relaunch:
        explanation = f"{gone}; no relaunch without a store to count it in"
        return Verdict("dead", "rearm+escalate", f"{reason}-no-store", explanation)
    if not case.settings.relaunch_cmd and not case.member.main_is_checkout:
        explanation = f"{gone}, and no relaunch_cmd is configured"
        return Verdict("dead", "rearm+escalate", f"{reason}-no-relaunch-cmd", explanation)
    return Verdict("dead", "relaunch", reason, gone)


def _away_lapse(case: Case) -> Verdict | None:
    away = case.facts.away
    if not away.on or away.daemon:
        return None
    lapse = Lapse("away", case.settings.grace, "Run `fm-guardian away on` to take over, or `away off`.")
    if away.returning:
        explanation = "a return from away mode has stopped the daemon but not finished"
        return Verdict("lapsed", "escalate", "away-return-unfinished", explanation, lapse, quiet=True)
    if away.ours:
        return Verdict("lapsed", "restart-daemon", "away-daemon-down", "the away daemon is down", lapse)
    explanation = "away mode is on but no daemon runs, so nothing supervises"
    return Verdict("lapsed", "escalate", "away-flag-without-daemon", explanation, lapse)


def _watcher_lapse(case: Case) -> Verdict | None:
    facts, settings = case.facts, case.settings
    watcher, session = facts.watcher, facts.session
    if watcher.always_on and not watcher.pid:
        lapse = Lapse("watcher-down", settings.grace, "Run `fm-guardian doctor`.")
        return Verdict("lapsed", "restart-watcher", "watcher-unit-down", "the watcher's unit is down", lapse)
    if case.fresh and (facts.model == "autoarm" or watcher.proven):
        return None
    # Only the beacon's age is in doubt after a disturbance; a lapse from before it still stands.
    if not case.fresh and case.settling and case.memory.lapse != "watcher":
        explanation = "a fresh grace runs after a suspend, a reboot or a step of the clock"
        return Verdict("healthy", "none", f"fresh-grace-model-{facts.model}", explanation, quiet=True)
    evidence, explanation = _watcher_fault(case)
    if session.state != "alive":
        explanation += f"; {session.detail}"
    fix = "Look at the session's pane: it may be stuck on a prompt."
    if not facts.checkout:
        fix = "Run `fm-guardian install`, which gives each plain home a watcher."
    if evidence == "watcher-not-beating":
        fix = f"End that watcher (pid {watcher.pid}), so that a new one can start."
    lapse = Lapse("watcher", settings.wedge_after, fix)
    reason = f"{evidence}-model-{facts.model}-session-{session.state}"
    if session.state == "unknown" and session.process:
        reason += f"-{session.process.comm}"
    return Verdict("lapsed", "confirm-wedge", reason, explanation, lapse, quiet=case.fresh)


def _watcher_fault(case: Case) -> tuple[str, str]:
    beacon, pid = case.facts.beacon, case.facts.watcher.pid
    if case.fresh:
        return "no-watcher", "no watcher runs; a turn may be in progress"
    if beacon is None:
        return "stale-beacon", "no watcher has ever run"
    if beacon - case.now.wall >= CLOCK_SLACK:
        return "future-beacon", "the beacon is dated in the future, which proves nothing"
    silent = format_duration(case.now.wall - beacon)
    if pid:
        return "watcher-not-beating", f"the watcher (pid {pid}) is alive but has not beaten for {silent}"
    return "stale-beacon", f"no watcher has run for {silent}"


def _queue_lapse(case: Case) -> Verdict | None:
    waited = elapsed(case.memory.wakes_since, case.now)
    if not case.facts.wakes.waiting or waited < case.settings.wedge_after:
        return None
    wakes = counted(case.facts.wakes.waiting, "wake")
    explanation = f"{wakes} waiting, none acknowledged for {format_duration(waited)}"
    lapse = Lapse("wakes", 0, "Look at the session's pane: it is not handling its wakes.")
    return Verdict("lapsed", "escalate", "wakes-not-acknowledged", explanation, lapse)


def _healthy(case: Case) -> Verdict:
    session = case.facts.session
    explanation = "the watcher is beating"
    if session.state == "ended":
        explanation += f"; {session.detail}, and has {format_duration(case.settings.confirm)} to be replaced"
    return Verdict("healthy", "none", f"watcher-fresh-model-{case.facts.model}", explanation, quiet=True)
