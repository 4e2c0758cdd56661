"""The one place that decides. A round gives each event to `step`, and then asks who owns each stop.

It writes nothing and starts nothing, so `status` and `--list` can play the monitor's next round.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from fm_guardian.agents import finding
from fm_guardian.agents.agent import Observation
from fm_guardian.agents.states import EvidenceSource
from fm_guardian.alarms.incidents import Alarm, Outcome
from fm_guardian.home import reports
from fm_guardian.home.reports import WorkerReport
from fm_guardian.host import clock, deadline, proc, records
from fm_guardian.host.service import NEVER
from fm_guardian.monitor import desk, notify, restore_finish, restore_policy, survey
from fm_guardian.monitor.continuation import Continuation, Debt
from fm_guardian.monitor.desk import Note
from fm_guardian.monitor.launches import LaunchBook
from fm_guardian.monitor.life import (
    ASKS,
    STARTED,
    Action,
    Asked,
    Event,
    Left,
    Life,
    Phase,
    Report,
    Restarted,
    Step,
    Trigger,
    step,
)
from fm_guardian.monitor.notify import Circumstances
from fm_guardian.monitor.survey import StoreView, Survey
from fm_guardian.monitor.task import Task
from fm_guardian.observe import roster, watched
from fm_guardian.observe.roster import Departure, Roster, Sightings
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.settings import Settings
from fm_guardian.store import agent_rows, events, pauses
from fm_guardian.store.agent_rows import AgentRow, Next
from fm_guardian.store.cards import Offer
from fm_guardian.store.database import Database, LockedStoreError, StoreError, open_store
from fm_guardian.store.monitor_lock import MonitorLock
from fm_guardian.store.requests import Answer, Request, RequestKind, Settled, nothing_done
from fm_guardian.store.restores import Restore

Message = tuple[str, Report]  # from the action of the agent that has this fingerprint

_REQUEST_EXPIRES = 60  # seconds in which the monitor must take one up, lest it act long after it was asked
_OUTCOMES = {
    Departure.QUIT: Outcome.CLOSED,
    Departure.RETURNED: Outcome.WENT_ON,
    Departure.RELEASED: Outcome.UNWATCHED,
    Departure.EXPIRED: Outcome.GIVEN_UP,
}


class Concern(NamedTuple):
    """An incident that is to be opened, if its stop lasts until then."""

    alarm: Alarm
    due_at: float
    offer: Offer | None = None
    note: Note | None = None  # for somebody at the desk


class Standing(NamedTuple):
    """An agent, or a task whose status line waits, at the end of a round."""

    agent: WatchedAgent | None
    life: Life
    next: Next | None
    concerns: list[Concern]

    def row(self, now: float) -> AgentRow:
        assert self.agent
        row = watched.to_row(self.agent, now)
        return row._replace(plan=self.life.plan, next=self.next, life=records.encode(self.life))


class History:
    """What has happened, and is not stored yet. It is kept for as long as the store cannot take it."""

    def __init__(self) -> None:
        self.tries: dict[tuple[str, float], Restore] = {}  # the latest form of each
        self.answers: dict[int, Answer] = {}
        self.denials: list[Settled] = []  # our own, which no stored request has asked for
        self.log: list[events.Event] = []
        self.departed: list[tuple[WatchedAgent, Life]] = []
        self.renamed: list[tuple[str, str]] = []


class Decisions(NamedTuple):
    standings: list[Standing]
    tasks: list[Task]  # the actions to start
    granted: list[Message]  # the effects that may happen, once this round is stored


class Rounds:
    """It is for one thread at a time. `manager` is the fingerprint of the user manager that runs us."""

    def __init__(self, manager: str = "", *, is_monitor: bool = True) -> None:
        self.roster, self.book, self.view, self.history = Roster(), LaunchBook(), StoreView(), History()
        self.lives: dict[str, Life] = {}
        self.is_recalled = False
        self._manager, self._is_monitor = manager, is_monitor
        self.unseen: set[str] = set()  # stored as alive, and not yet looked at: their state may be long over
        self._newcomers: dict[str, Observation] = {}  # by the fingerprint of the agent that each replaces
        self._reports: dict[str, list[WorkerReport]] = {}  # by home
        self._actions: dict[str, Action] = {}  # that this round starts
        self._before_asks: dict[str, Life] = {}

    def read(self, db: Database, *, takes_over: bool = True) -> None:
        """The first time, it also recalls the stored agents. With `takes_over`, their monitor has ended."""
        self.view = survey.view_of(db)
        if self.is_recalled:
            return
        rows = agent_rows.current(db, hidden=True)
        ended = {key: each for key, each in self.roster.agents.items() if each.status.ended}
        known = watched.from_rows(rows)
        may_restore = (
            key for key, each in known.items() if self._is_monitor or finding.has_ended(each.agent)
        )
        self.book.recall(db, set(may_restore))
        self.roster = self.roster._replace(agents={**self.roster.agents, **known, **ended})
        self.unseen = {key for key in known if not self.roster.agents[key].status.ended}
        for row in rows:
            if row.fingerprint in known:
                self.lives[row.fingerprint] = Life()
                with contextlib.suppress(records.DamagedRecordError):  # it then starts afresh
                    self.lives[row.fingerprint] = records.decode(Life, row.life)
                if takes_over:
                    self._step(row.fingerprint, Restarted())
        self.is_recalled = True

    def decide(
        self,
        settings: Settings,
        seen: Sightings,
        messages: Sequence[Message] = (),
        *,
        may_act: Callable[[Life], bool] = lambda life: True,
        store_problem: str = "",
    ) -> Decisions:
        last_key = survey.last_key_in(seen.tmux_pids, self.roster.agents.values(), seen.agents)
        admitted = self._follow_starts(settings, seen.agents)
        for key, report in messages:
            if report.trigger not in ASKS:
                admitted += self._take_result(key, report)
        self._take_requests()
        self._update_roster(settings, seen._replace(agents=admitted), last_key)
        followed = (each for each in self.roster.watched(settings) if self._is_monitor or each.status.ended)
        self.book.follow(followed, self.roster.agents.keys())
        around = Survey(
            settings,
            self.roster,
            self.lives,
            self.view,
            self.book,
            last_key,
            self.history.tries.values(),
            store_problem,
        )
        granted, self._before_asks = [], {}
        for each in sorted(self.roster.agents.values(), key=self._precedence):
            key, look = each.agent.fingerprint, around.look_at(each)
            is_next = look.is_next and may_act(self.lives[key]) and key not in self.unseen
            life = self._step(key, look._replace(is_next=is_next)).life
            # After its look, which may cancel its action, and before the next agent's, which must know of it.
            for ask in (one for one in messages if one[0] == key and one[1].trigger in ASKS):
                if (life.request or not look.left_alone) and self._step(*ask).trigger:
                    granted.append(ask)
                    self._before_asks[key] = life
        tasks = [
            self._task(settings, key, action) for key, action in self._actions.items() if key in self.lives
        ]
        standings, self._actions = self._standings(around), {}
        return Decisions(standings, tasks, granted)

    def mark_stored(self) -> None:
        """A round that cannot read the store keeps this view, so the answered requests must leave it."""
        self.view, self.history = self.view._replace(requests=self._waiting_requests()), History()

    def take_back_grants(self) -> None:
        """The round could not be stored, so the effects that it granted will not happen."""
        for key, before in self._before_asks.items():
            if (attempt := self.lives[key].attempt) and attempt != before.attempt:
                del self.history.tries[key, attempt.at]
            self.lives[key] = before

    def _step(self, key: str, event: Event) -> Step:
        order, done = self.lives[key].order, step(self.lives[key], event, clock.now())
        self.lives[key] = done.life
        if done.attempt:
            self.history.tries[key, done.attempt.at] = done.attempt
        if done.answer and order and not done.answer.request:
            self.history.denials.append(Settled(order, done.answer))
        elif done.answer:
            self.history.answers[done.answer.request] = done.answer
        if done.action:
            self._actions[key] = done.action
        return done

    def _precedence(self, each: WatchedAgent) -> tuple[float, ...]:
        life = self.lives[each.agent.fingerprint]
        return (0, *restore_policy.precedence(each)) if each.status.ended else (1, life.due_at or 0)

    def _follow_starts(self, settings: Settings, seen: Iterable[Observation]) -> list[Observation]:
        """Those that belong in the roster. A restored agent waits until it is ready, as it may yet fail."""
        tried = {key: life.attempt for key, life in self.lives.items() if life.attempt and life.attempt.pane}
        by_pane = {(attempt.server, attempt.pane): key for key, attempt in tried.items()}
        admitted = []
        for each in seen:
            key = by_pane.get((each.agent.server, each.agent.pane))
            if key is None or each.agent.fingerprint in self.roster.agents:
                admitted.append(each)
            elif not each.status.ended:
                self._newcomers[key] = each
        for key, attempt in tried.items():
            if self.lives[key].phase in STARTED:
                ended = self.roster.agents[key].agent
                self._step(
                    key, restore_finish.look_at_start(attempt, ended, self._newcomers.get(key), settings)
                )
        return [*admitted, *self._released()]

    def _released(self) -> Iterator[Observation]:
        """The newcomers whose restore is over. A look at one can be older than its failure."""
        for key in list(self._newcomers):
            attempt = self.lives[key].attempt if key in self.lives else None
            if attempt and attempt.is_open:
                continue
            seen = self._newcomers.pop(key)
            if not finding.has_ended(seen.agent):
                yield seen

    def _take_result(self, key: str, report: Report) -> list[Observation]:
        """Returns the agent that it has brought back, if any."""
        if key not in self.lives:
            return []
        each, reason = self.roster.agents[key], self.lives[key].reason
        done = self._step(key, report)
        if done.trigger is Trigger.TYPED:
            action, name = "continue-failed" if report.problem else "continued", each.agent.name
            words = report.problem or reason
            self.history.log.append(
                events.Event(
                    "WARN" if report.problem else "INFO",
                    each.belonging.home,
                    action,
                    f"{name}: {words}",
                    agent=name,
                    words=words,
                )
            )
        if done.successor and (new := self._newcomers.pop(key, None)):
            self.lives[new.agent.fingerprint] = done.successor
            return [new]
        return []

    def _waiting_requests(self) -> list[Request]:
        return [each for each in self.view.requests if each.id not in self.history.answers]

    def _take_requests(self) -> None:
        waiting = self._waiting_requests()
        for key, life in self.lives.items():
            if life.request and life.request not in (each.id for each in waiting):
                self._step(key, Asked(None))
        for request in waiting:
            each = self.roster.agents.get(request.agent)
            is_taken = each is not None and self.lives[request.agent].request == request.id
            if each is None and proc.has_ended(request.agent):
                self.history.answers[request.id] = Answer(request.id, "the monitor no longer has that agent")
            elif not is_taken and time.monotonic() - request.awake > _REQUEST_EXPIRES:
                self.history.answers[request.id] = nothing_done(
                    request.id, "the monitor did not get to it in time"
                )
            elif each:  # or else the observer has yet to find it
                self._step(request.agent, Asked(request, each.status))

    def _update_roster(self, settings: Settings, seen: Sightings, last_key: Callable[[], float]) -> None:
        def somebody_types(each: WatchedAgent) -> bool:
            if each.agent.fingerprint in self.unseen:  # it may have ended long ago
                return False
            news = seen.servers.get(each.agent.server)
            return clock.now().wall - max(news.typed_at if news else 0, last_key()) < notify.TYPING_LASTS

        before = self.roster.agents
        self.roster = roster.update(
            self.roster,
            seen.agents,
            settings,
            clock.now().wall,
            dismissed=[key for key, life in self.lives.items() if life.phase is Phase.GONE],
            manager=self._manager,
            strangers=[stranger for life in self.lives.values() for stranger in life.strangers],
            servers=seen.servers,
            somebody_types=somebody_types,
        )
        self.unseen -= {each.agent.fingerprint for each in seen.agents}
        for each, reason in self.roster.departed:
            key = each.agent.fingerprint
            self.lives.setdefault(key, Life())
            self._step(key, Left(_OUTCOMES.get(reason, Outcome.NONE)))
            self.history.departed.append((each, life := self.lives.pop(key)))
            if life.outcome is Outcome.FORGOTTEN:
                self.history.log.append(
                    events.Event("INFO", each.belonging.home, "forget", f"the agent {each.agent.name}")
                )
        for key, each in self.roster.agents.items():
            self.lives.setdefault(key, Life())
            if key in before and before[key].status.ended and not each.status.ended:  # a job, started again
                self.lives[key] = Life()
            if key in before and before[key].agent.name != each.agent.name:
                self.history.renamed.append((before[key].agent.name, each.agent.name))
        self.view = self.view._replace(paused=pauses.renamed(self.view.paused, self.history.renamed))

    def _task(self, settings: Settings, key: str, action: Action) -> Task:
        each, agents = self.roster.agents[key], self.roster.agents.values()
        return Task(
            action,
            each,
            self.lives[key],
            settings,
            self.roster.homes.get(each.belonging.home),
            self.book.launches.get(key),
            self.book.secrets.get(key),
            [one.observation for one in agents if not one.status.ended],
            self._newcomers.get(key),
        )

    def _standings(self, around: Survey) -> list[Standing]:
        settings, now, found = around.settings, clock.now(), {}
        for key, each in self.roster.agents.items():
            life, circumstances = self.lives[key], around.circumstances(each)
            owner, tellings = notify.decide(each, life, circumstances, settings, now)
            concerns = [
                Concern(
                    alarm := notify.alarm_for(each, life, one, circumstances, settings, now),
                    NEVER if key in self.unseen else one.due_at,
                    notify.offer_for(each, life, one),
                    None if key in self.unseen else desk.note_of(each, alarm, one, circumstances, now.wall),
                )
                for one in tellings
            ]
            found[key] = Standing(each, life, owner, concerns)
        workers = {(each.belonging.home, each.belonging.task): each for each in self.roster.agents.values()}
        tasks = []
        for report in self._read_reports(settings):
            worker = workers.get((report.home, report.task))
            was_answered = worker is not None and worker.turn_began > report.written_at + 1
            if was_answered or roster.is_ignored(settings, report.task, worker.agent.cwd if worker else ""):
                continue
            circumstances = Circumstances(
                left_alone=pauses.covering(self.view.paused, report.home, report.task) is not None,
                session_can_act=around.session_can_act(self.roster.homes[report.home]),
            )
            owner, due_at = notify.decide_report(report, circumstances, settings)
            alarm = notify.alarm_for_report(report, worker, settings, now)
            tasks.append(Standing(None, Life(), owner, [Concern(alarm, due_at)]))
        return [*found.values(), *tasks]

    def _read_reports(self, settings: Settings) -> list[WorkerReport]:
        """A home that cannot be read keeps those that it had. The pass reports that."""
        views = {
            home: view
            for home, view in self.roster.homes.items()
            if view.configured or settings.watch == "all"
        }
        self._reports = {home: self._reports.get(home, []) for home in views}
        for home, view in views.items():
            with contextlib.suppress(OSError):
                read = functools.partial(reports.waiting, view.member.home, view.tasks)
                self._reports[home] = deadline.read_in(home, read) if view.tasks else []
        return [report for found in self._reports.values() for report in found]


def foresee(
    settings: Settings, *, scan: bool = True, as_if_monitored: bool = False, as_if_asked: bool = False
) -> tuple[Roster, list[Standing]]:
    """How every agent stands now. With no monitor at work, nothing is ours to restore or to continue.

    Without `scan` the agents are taken as stored. `as_if_asked` gives the plans of `agent restore`.
    """
    is_monitored = MonitorLock(settings).holder() is not None
    rounds = _recalled(settings, is_monitored)
    known = [each.observation for each in rounds.roster.agents.values()]
    seen = Sightings(roster.scan(settings, known) if scan else known)
    if rounds.lives and (new := {each.agent.fingerprint for each in seen.agents} - rounds.lives.keys()):
        # A restore may have started one of these during the scan.
        later = _recalled(settings, is_monitored).lives
        rounds.lives |= {key: later[key] for key in later.keys() & {*new, *rounds.lives}}
    if not is_monitored:
        _abandon_restores(rounds.lives, seen.agents)
        if not as_if_monitored:
            settings = settings._replace(restore=False, restore_main=False, auto_continue=False)
    standings = rounds.decide(settings, seen, may_act=lambda life: False).standings
    if as_if_asked:
        asked = [
            Request(-number, RequestKind.RESTORE, key, awake=time.monotonic())
            for number, key in enumerate(rounds.lives, 1)
        ]
        rounds.view = rounds.view._replace(requests=asked)
        standings = rounds.decide(settings, Sightings(), may_act=lambda life: False).standings
    if not (is_monitored or as_if_monitored):
        standings = [each._replace(next=each.next and each.next.without_monitor()) for each in standings]
    return rounds.roster, standings


def _recalled(settings: Settings, is_monitored: bool) -> Rounds:
    rounds = Rounds(is_monitor=False)
    try:
        with open_store(settings, write=False) as db:
            rounds.read(db, takes_over=not is_monitored)
    except LockedStoreError:  # only the store knows who has crashed, so without it all would look well
        raise
    except StoreError:
        pass
    return rounds


def _abandon_restores(lives: dict[str, Life], seen: Iterable[Observation]) -> None:
    """Nobody follows those that are under way, so an agent that is back still waits with its cut turn."""
    tries = {key: life.attempt for key, life in lives.items() if life.attempt and life.attempt.is_open}
    lives |= {key: lives[key]._replace(phase=Phase.DOWN, attempt=None) for key in tries}
    cut = {(each.server, each.pane) for each in tries.values() if each.turn_cut}
    for agent, status in seen:
        has_had_a_turn = status.source is EvidenceSource.TRANSCRIPT and status.since > agent.started_at
        if (agent.server, agent.pane) in cut and not (status.ended or has_had_a_turn):
            lives[agent.fingerprint] = Life(continuation=Continuation(Debt.OWED))
