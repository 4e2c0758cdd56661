"""Restore's part in each of the monitor's rounds: follow what is starting, plan, and hand out one start."""

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping

from fm_guardian.agents.agent import Agent, Observation
from fm_guardian.agents.states import StateCause
from fm_guardian.host import clock, proc, shutdown
from fm_guardian.monitor import launches, reopening, restore_policy, restore_start
from fm_guardian.monitor.launches import LaunchBook
from fm_guardian.monitor.restore_follow import StartFollower
from fm_guardian.monitor.restore_policy import RestoreCase, RestoreObstacle
from fm_guardian.monitor.restore_start import RestoreJob
from fm_guardian.observe.roster import KEEP_ENDED, Roster
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.panes.foreground import is_prompt
from fm_guardian.settings import Settings
from fm_guardian.store import attempts, pauses, restores
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.attempts import HoldReason, RelaunchAttempt
from fm_guardian.store.database import Database, StoreError, open_store
from fm_guardian.store.restores import Restore, RestoreAction, RestoreOutcome, RestorePlan, RestoreReason

_HISTORY = 7 * KEEP_ENDED  # seconds; a worker's end is kept for as long as its record
_LOGIN_WINDOW = 600  # seconds after a restore in which a failed login is laid to the mass restart
_RETRY_AFTER = 10  # seconds after a start that the store could not record, or that a shutdown put off


class Restorer:
    """`start` may run beside a round. Everything else is for the round's thread."""

    def __init__(self) -> None:
        self.book, self._follower = LaunchBook(), StartFollower()
        self.plans: dict[str, RestorePlan] = {}  # for each watched agent that has ended, or was only reopened
        self.has_news = False  # a try got a new outcome in this round, so there may be a message to send
        self._tries: list[Restore] = []
        self._attempts: Mapping[str, list[RelaunchAttempt]] = {}
        self._job: RestoreJob | None = None  # handed out, and not yet carried out
        self._unread: Agent | None = None  # the one for which a try may be stored that `_tries` lacks
        self._was_idle = True  # this round has read the store, and no start was under way then
        self._store_problem, self._retry_at = "", 0.0

    def recall(self, db: Database) -> None:
        is_idle = self._job is None
        self.book.recall(db)
        # In this order: a start may be stored in between, and an attempt with no try reads as a failure.
        self._attempts, self._tries = attempts.by_home(db), restores.since(db, time.time() - _HISTORY)
        self._was_idle = is_idle
        if is_idle:
            self._unread = None

    def begin_round(self) -> None:
        """Until `recall` has worked, the tries that we know may be over, or lack the newest."""
        self._was_idle = False

    @property
    def strangers(self) -> set[str]:
        """Agents that came up in another conversation, and so are nobody's return."""
        return {each.successor for each in self._tries if each.outcome is RestoreOutcome.REFUSED} - {""}

    @property
    def only_reopened(self) -> set[str]:
        """The agents whose return is no recovery, by the fingerprints that they had."""
        return {each.fingerprint for each in self._tries if each.outcome is RestoreOutcome.REOPENED}

    @property
    def is_busy(self) -> bool:
        """Whether the panes should be looked at often."""
        return self._follower.is_settling or any(plan.is_under_way for plan in self.plans.values())

    def follow(self, settings: Settings, seen: Iterable[Observation], roster: Roster) -> list[Observation]:
        """Bring each try up to date. Returns the observations that belong in the roster."""
        seen = (each for each in seen if not self._may_be_of_unread_try(each.agent, roster))
        admitted, before = list(self._follower.set_aside(self._tries, seen, roster)), self._tries
        open_tries = [each for each in self._tries if each.runs or each.outcome is RestoreOutcome.PENDING]
        if open_tries and self._was_idle:
            with contextlib.suppress(StoreError), open_store(settings) as db:  # the next round tries again
                for each in open_tries:
                    if each.runs:
                        admitted += self._follower.advance(settings, db, each, roster)
                    else:  # whoever began it was ended before anything was started
                        restores.drop(db, each)
                self.recall(db)
        self.has_news = self._tries != before
        return admitted

    def _may_be_of_unread_try(self, agent: Agent, roster: Roster) -> bool:
        """Such an agent waits for a later round. It would pass for a return that needs no continuation."""
        if self._unread is None or agent.fingerprint in roster.agents:
            return False
        return (agent.harness, agent.cwd) == (self._unread.harness, self._unread.cwd)

    def plan(
        self,
        settings: Settings,
        roster: Roster,
        paused: Mapping[str, pauses.Pause],
        last_key: Callable[[], float] = lambda: 0,
    ) -> None:
        """`last_key` gives when somebody last typed in tmux. It starts processes, so it is asked last."""
        watched = roster.watched(settings)
        self.book.follow(watched)
        reopened = {each.successor: each for each in self._tries if each.outcome is RestoreOutcome.REOPENED}
        now, plans = time.time(), {}
        for each in sorted(watched, key=restore_policy.precedence):
            key = each.agent.fingerprint
            if each.status.ended:
                case = self.case(settings, each, roster, paused)
                plans[key] = restore_policy.decide(case, settings, now)
                if plans[key].reason is RestoreReason.CRASHED:
                    plans[key] = restore_policy.decide(case._replace(typed_at=last_key()), settings, now)
            elif restore_policy.awaits_person(each, reopened.get(key)):
                is_paused = pauses.covering(paused, each.belonging.home, each.agent.name) is not None
                plans[key] = restore_policy.for_reopened(reopened[key], paused=is_paused)
        self.plans = plans

    def case(
        self, settings: Settings, ended: WatchedAgent, roster: Roster, paused: Mapping[str, pauses.Pause]
    ) -> RestoreCase:
        agent, home = ended.agent, ended.belonging.home
        known = self.book.launches.get(agent.fingerprint)
        obstacle = launches.find_obstacle(agent, known)
        if self._store_problem and time.monotonic() < self._retry_at:
            detail = f"no attempt can be recorded: {self._store_problem}"
            obstacle = obstacle or RestoreObstacle(RestoreReason.CANNOT_WRITE, detail)
        own = [each for each in self._tries if each.fingerprint == agent.fingerprint]
        tried = [each for each in own if each.outcome is not RestoreOutcome.REQUESTED]
        is_proven = obstacle is None or obstacle.reason is not RestoreReason.NO_CONVERSATION
        found = self.book.reopening_of(ended) if is_proven else None
        return RestoreCase(
            ended,
            home=roster.homes.get(home),
            command=found.shown if found else "",
            by_hand=reopening.by_hand(agent if is_proven else agent._replace(conversation=""), found),
            obstacle=obstacle,
            last=tried[-1] if tried else None,
            requested=self._request_for(agent.fingerprint) is not None,
            hold=self._hold(settings, ended),
            paused=pauses.covering(paused, home, agent.name) is not None,
            neighbour=_neighbour(roster, home),
            starter_runs=bool(known and known.starter) and _starter_runs(known.starter if known else ""),
            failed_login=self._failed_login(ended, roster),
            memory=proc.available_memory(),
        )

    def save(self, settings: Settings, db: Database, roster: Roster) -> None:
        """Store the launches and plans, and drop each request that cannot be met. After the agents' rows."""
        self.book.save(db, settings.state_dir)
        restores.put_plans(db, self.plans)
        for each in restores.since(db, time.time() - _HISTORY):
            if each.outcome is RestoreOutcome.REQUESTED and each in self._tries and self._was_idle:
                plan = self.plans.get(each.fingerprint)
                if plan is None or each.boot != clock.boot_id() or not plan.is_under_way:
                    restores.drop(db, each)
        self._clear_old_attempts(settings, db, roster)

    def _clear_old_attempts(self, settings: Settings, db: Database, roster: Roster) -> None:
        """A session's are its home's, which the pass clears."""
        for each, _ in roster.departed:
            if each.belonging.role is not AgentRole.SESSION and not self._is_conversation_kept(each, roster):
                attempts.clear(db, _limiter_key(each))
        for each in roster.agents.values():
            is_counted = each.belonging.role is not AgentRole.SESSION and _limiter_key(each) in self._attempts
            if is_counted and _has_lasted(each, self._attempts, settings):
                attempts.clear(db, _limiter_key(each))

    def next_job(self, roster: Roster) -> RestoreJob | None:
        """The next start, if no other is under way. It must be given to `start`."""
        is_starting = any(
            each.outcome in (RestoreOutcome.PENDING, RestoreOutcome.STARTED) for each in self._tries
        )
        due = [key for key, plan in self.plans.items() if plan.action is RestoreAction.RESTORE]
        if not due or is_starting or not self._was_idle or time.monotonic() < self._retry_at:
            return None
        ended, request = roster.agents[due[0]], self._request_for(due[0])
        agent, role = ended.agent, ended.belonging.role
        earlier = (each for each in self._tries if each.conversation == agent.conversation)
        if role is AgentRole.WITHOUT_LOCK and any(each.role is AgentRole.SESSION for each in earlier):
            role = AgentRole.SESSION  # it was restored, and ended before it took its lock
        restore = Restore(
            id=request.id if request else 0,
            fingerprint=agent.fingerprint,
            name=agent.name,
            outcome=RestoreOutcome.PENDING,
            at=time.time(),
            boot=clock.boot_id(),
            by_hand=request is not None,
            harness=agent.harness,
            config_dir=agent.config_dir,
            conversation=agent.conversation,
            command=self.plans[due[0]].command,
            cause=ended.status.cause,
            ended_at=ended.status.since,
            home=ended.belonging.home,
            role=role,
        )
        live = [each.observation for each in roster.agents.values() if not each.status.ended]
        began_it = next((each for each in self._tries if each.is_back and each.successor == due[0]), None)
        self._job = RestoreJob(
            restore, ended, self.book.launches[due[0]], self.book.secrets.get(due[0]), live, began_it
        )
        self._unread = agent
        return self._job

    def start(self, settings: Settings, job: RestoreJob) -> None:
        try:
            self._store_problem = ""
            if shutdown.is_under_way():
                self._retry_at = time.monotonic() + _RETRY_AFTER
            else:
                restore_start.carry_out(settings, job)
        except StoreError as error:
            self.note_store_problem(error)
        finally:
            self._job = None

    def note_store_problem(self, error: StoreError) -> None:
        self._store_problem, self._retry_at = str(error), time.monotonic() + _RETRY_AFTER

    def _request_for(self, fingerprint: str) -> Restore | None:
        requests = (each for each in self._tries if each.outcome is RestoreOutcome.REQUESTED)
        boot = clock.boot_id()
        return next((each for each in requests if (each.fingerprint, each.boot) == (fingerprint, boot)), None)

    def _hold(self, settings: Settings, ended: WatchedAgent) -> HoldReason | None:
        if _has_lasted(ended, self._attempts, settings):
            return None
        hold = attempts.hold(self._attempts.get(_limiter_key(ended), ()), settings, clock.now())
        return hold.reason if hold else None

    def _failed_login(self, ended: WatchedAgent, roster: Roster) -> str:
        for each in self._tries:
            if (each.harness, each.config_dir) != (ended.agent.harness, ended.agent.config_dir):
                continue
            new = roster.agents.get(each.successor) if each.is_back else None
            if (
                new
                and new.status.cause is StateCause.LOGIN
                and 0 <= new.status.since - each.at < _LOGIN_WINDOW
            ):
                return new.agent.name
            if each.outcome is RestoreOutcome.STUCK and each.at_login:
                return each.name
        return ""

    def _is_conversation_kept(self, departed: WatchedAgent, roster: Roster) -> bool:
        return any(each.agent.conversation == departed.agent.conversation for each in roster.agents.values())


def _limiter_key(each: WatchedAgent) -> str:
    return restores.limiter_key(each.belonging.home, each.belonging.role, each.agent.conversation)


def _has_lasted(each: WatchedAgent, history: Mapping[str, list[RelaunchAttempt]], settings: Settings) -> bool:
    """Whether it ran for so long after the last attempt that the attempts no longer count."""
    last = history.get(_limiter_key(each), [])[-1:]
    until = each.status.since if each.status.ended else time.time()
    ran_since = max([each.agent.started_at, *(attempt.at.wall for attempt in last)])
    return until - ran_since >= attempts.stable_after(settings)


def _neighbour(roster: Roster, home: str) -> str:
    view = roster.homes.get(home)
    if view is None:
        return ""
    for each in roster.agents.values():
        is_there = each.agent.cwd == home and each.belonging.role is not AgentRole.WORKER
        if is_there and not each.status.ended:
            return f"{each.agent.name} (pid {each.agent.pid})"
    return "another session" if view.session.present else ""


def _starter_runs(fingerprint: str) -> bool:
    try:
        process = proc.find(fingerprint)
    except OSError:
        return True
    return process is not None and not is_prompt(process)
