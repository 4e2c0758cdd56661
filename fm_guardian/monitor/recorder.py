"""The one place that writes. A round's lives, history and incidents are stored in one transaction.

So a restart loses nothing and repeats nothing.
"""

import contextlib
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from fm_guardian.agents.states import AgentState
from fm_guardian.alarms import agent_incidents, channels, follow_ups, incidents, kinds
from fm_guardian.alarms.agent_incidents import StopKey, key_of
from fm_guardian.alarms.incidents import Alarm, Incident, Outcome
from fm_guardian.host import clock
from fm_guardian.host.service import NEVER
from fm_guardian.monitor import listening, notify, survey
from fm_guardian.monitor.desk import Note
from fm_guardian.monitor.life import BEING_ANSWERED, NO_STOP, Life, Phase
from fm_guardian.monitor.low_memory import MemoryWatch
from fm_guardian.monitor.rounds import History, Message, Rounds, Standing
from fm_guardian.monitor.task import Task
from fm_guardian.observe.roster import Roster, Sightings
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.settings import Settings
from fm_guardian.store import agent_rows, attempts, cards, events, pauses, requests, restores
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.database import Database, StoreError, open_store, transaction
from fm_guardian.store.requests import Settled
from fm_guardian.store.restores import Restore, RestoreOutcome

_PROGRESS_EVERY = 300  # seconds between writes for an agent of which nothing but its progress changes
_PROBLEM_LASTS = 10  # seconds after a try could not be stored, in which no other is made
_RETRY_AFTER = 5
_REQUEST_POLL = 0.3  # its agent's end may not have reached us yet
_UNWATCHED_KEPT = 15  # seconds, since the config that left an agent out may be half-written


class RoundResult(NamedTuple):
    roster: Roster
    lives: Mapping[str, Life]
    tasks: Sequence[Task]
    granted: Sequence[Message]
    next_due: float  # the wall time at which another round is needed
    session_has_news: bool  # for a pass
    notes: Mapping[StopKey, Note | None] = {}  # of every stop; None unless it is due at the desk
    has_news: bool = False  # the sender has something new to do
    has_outbox: bool = False
    unstored: Sequence[Alarm] = ()  # due, but the store could not take them
    error: StoreError | None = None


class Recorder:
    """It is for one thread at a time, and never the loop's: it reads homes and waits for the store."""

    def __init__(self, manager: str = "", *, opens_alarms: bool = True) -> None:
        self.rounds, self._opens_alarms = Rounds(manager), opens_alarms
        self._saved: dict[str, tuple[Standing, bool]] = {}  # each with whether its row is hidden
        self._told: dict[StopKey, Incident] = {}  # so that a store that is lost repeats no alarm
        self._unwatched_at: dict[str, float] = {}  # when each stored one was found unwatched, in awake time
        self._problem, self._problem_until = "", 0.0
        self.memory = MemoryWatch()

    def run(
        self,
        settings: Settings,
        seen: Sightings,
        messages: Sequence[Message] = (),
        *,
        may_act: Callable[[Life], bool] = lambda life: True,
    ) -> RoundResult:
        """Read the store, decide, and store that. If the store fails, no effect is granted."""
        rounds, error = self.rounds, None
        try:
            with open_store(settings) as db:
                rounds.read(db)
                self._told |= agent_incidents.told(db)
        except StoreError as failure:
            error = failure
        before = _ended_sessions(rounds.roster, rounds.lives)
        problem = self._problem if time.monotonic() < self._problem_until else ""
        standings, tasks, granted = rounds.decide(
            settings, seen, messages, may_act=may_act, store_problem=problem
        )
        standings, now = self._kept(settings, standings), time.time()
        concerns = (one for each in standings for one in each.concerns if self._opens_alarms)
        due = [self._as_open(one.alarm) for one in concerns if one.due_at <= now]
        lasting = self._lasting(standings)
        self._told = {key: each for key, each in self._told.items() if key in lasting}
        result = RoundResult(
            rounds.roster,
            dict(rounds.lives),
            tasks,
            granted,
            self._next_due(standings, now),
            _session_has_left(rounds.roster) or _ended_sessions(rounds.roster, rounds.lives) != before,
            {
                key_of(one.alarm): one.note if one.note and one.note.due_at <= now else None
                for each in standings
                for one in each.concerns
                if self._opens_alarms
            },
        )
        try:
            if error is None:
                with open_store(settings) as db:
                    has_news = self._store(settings, db, standings, due, lasting)
                    has_news |= self._opens_alarms and self._store_memory_alarm(settings, db)
                    has_news |= follow_ups.are_due(settings, db)
                    return result._replace(has_news=has_news, has_outbox=incidents.any_in_outbox(db))
        except StoreError as failure:  # the pass reports that
            error = failure
        if any(each.outcome is RestoreOutcome.PENDING for each in rounds.history.tries.values()):
            self._problem, self._problem_until = str(error), time.monotonic() + _PROBLEM_LASTS
        rounds.take_back_grants()
        unstored = [alarm._replace(already_told=self._was_told(alarm)) for alarm in due]
        next_due = min(result.next_due, time.time() + _RETRY_AFTER)
        return result._replace(granted=(), next_due=next_due, unstored=unstored, error=error)

    def mark_unattended(self, settings: Settings) -> None:
        """Note that nobody watches from now on, so that a later reboot is not taken for the agents' end."""
        with contextlib.suppress(StoreError), open_store(settings) as db, transaction(db):
            for each, hidden in self._saved.values():
                if each.agent and not each.agent.status.ended:
                    left = each._replace(agent=each.agent._replace(unattended=True))
                    agent_rows.put(db, left.row(time.time()), hidden=hidden)

    def _kept(self, settings: Settings, standings: list[Standing]) -> list[Standing]:
        """Those that are watched or being answered, or were until moments ago."""
        roster, lives, now = self.rounds.roster, self.rounds.lives, time.monotonic()
        watched = {each.agent.fingerprint for each in roster.watched(settings)}
        self._unwatched_at = {
            key: now if lives[key].order else self._unwatched_at.get(key, now)
            for key in roster.agents.keys() - watched
            if key in self.rounds.view.stored or lives[key].order
        }
        kept = watched | {key for key, at in self._unwatched_at.items() if now - at < _UNWATCHED_KEPT}
        return [each for each in standings if each.agent is None or each.agent.agent.fingerprint in kept]

    def _was_told(self, alarm: Alarm) -> bool:
        known = self._told.get(key_of(alarm))
        return known is not None and not incidents.has_new_cause(alarm, known)

    def _as_open(self, alarm: Alarm) -> Alarm:
        """An obstacle that has ceased to matter is no new cause."""
        known = self.rounds.view.open.get(key_of(alarm)) or self._told.get(key_of(alarm))
        if alarm.agent and known and known.agent and known.agent.cause.startswith(f"{alarm.agent.cause}/"):
            return alarm._replace(agent=alarm.agent._replace(cause=known.agent.cause))
        return alarm

    def _lasting(self, standings: list[Standing]) -> set[StopKey]:
        """The stops that are not known to be over. A pane that cannot be read is no recovery."""
        unproven = {
            each.agent.tag
            for each in standings
            if each.agent
            and not each.agent.status.ended
            and (
                each.life.phase in (Phase.TRYING, *BEING_ANSWERED)
                or each.agent.status.state is AgentState.UNKNOWN
            )
        }
        keys = {key_of(one.alarm) for each in standings for one in each.concerns}
        return keys | {key for key in (*self.rounds.view.open, *self._told) if key.agent in unproven}

    def _next_due(self, standings: list[Standing], now: float) -> float:
        times = [one.due_at for each in standings for one in each.concerns]
        notes = (one.note for each in standings for one in each.concerns if one.note)
        times += [at for each in notes for at in (each.due_at, each.overdue_at)]
        times += [each.life.due_at or 0 for each in standings]
        times += [each.next.at or 0 for each in standings if each.next]
        times += [now + _REQUEST_POLL] if self.rounds.view.requests else []
        waits = [self._problem_until, *(at + _UNWATCHED_KEPT for at in self._unwatched_at.values())]
        times += [now + until - time.monotonic() for until in waits]
        return min((at for at in times if at > now - 0.05), default=NEVER)

    def _store(
        self,
        settings: Settings,
        db: Database,
        standings: list[Standing],
        due: list[Alarm],
        lasting: Collection[StopKey],
    ) -> bool:
        """True if an incident was opened or closed."""
        rounds, history = self.rounds, self.rounds.history
        with transaction(db):
            saved = self._store_agents(db, standings)
            rounds.book.save(db, settings.state_dir, saved)
            for restore in history.tries.values():
                restores.put(db, restore)
            for answer in history.answers.values():
                requests.put_answer(db, answer)
            settled = [*history.answers, *(requests.add(db, *each) for each in history.denials)]
            for each in requests.settled(db, f"id IN ({', '.join(map(str, settled))})") if settled else ():
                events.record(settings, db, _event_of_answer(each))
            for old, new in history.renamed:
                pauses.rename(db, old, new)
            has_notice = [self._store_departure(db, *each) for each in history.departed]
            self._clear_old_attempts(settings, db)
            outcomes = _outcomes(rounds.roster, standings, history)
            # The store may have been lost since it was read.
            told = set(map(key_of, filter(self._was_told, due))) - agent_incidents.open_by_key(db).keys()
            has_news = agent_incidents.update(settings, db, due, lasting, outcomes, clock.now(), told)
            self._store_offers(settings, db, standings)
            has_news |= self._opens_alarms and listening.update_alarms(settings, db, clock.now())
            for event in (*filter(None, map(_event_of, history.tries.values())), *history.log):
                events.record(settings, db, event)
        self._saved = saved
        rounds.mark_stored()
        return has_news or any(has_notice)

    def _store_memory_alarm(self, settings: Settings, db: Database) -> bool:
        """True if it was opened or closed. It has its own transaction, as naming a holder can be slow."""
        is_open = incidents.find_open(db, "", kinds.MEMORY) is not None
        if alarm := self.memory.look(self.rounds.roster.watched(settings), is_open=is_open):
            return incidents.open_incident(settings, db, alarm, clock.now())
        return is_open and incidents.close_incident(settings, db, "", kinds.MEMORY, clock.now())

    def _store_offers(self, settings: Settings, db: Database, standings: list[Standing]) -> None:
        """With no channel that can answer, none is stored.

        One stays as it is while its answer is given, until a new monitor has looked at its agent, and while
        messages wait, as when somebody types in its dialog.
        """
        wanted = {}
        if channels.two_way(settings):
            stored = cards.offers(db)
            fresh = {
                key_of(one.alarm): one.offer
                for each in standings
                for one in each.concerns
                if each.agent and not (each.life.order or each.life.request)
                if each.agent.agent.fingerprint not in self.rounds.unseen
                if one.offer is None or one.due_at <= time.time()
            }
            for key, incident in agent_incidents.open_by_key(db).items():
                if offer := fresh.get(key, stored.get(incident.id)):
                    wanted[incident.id] = offer
        cards.put_offers(db, wanted)

    def _store_agents(self, db: Database, standings: list[Standing]) -> dict[str, tuple[Standing, bool]]:
        saved, stored, now = {}, self.rounds.view.stored, time.time()
        for each in standings:
            if each.agent:
                key = each.agent.agent.fingerprint
                last, hidden = self._saved.get(key) if key in stored else None, key in self._unwatched_at
                if last is None or last[1] != hidden or _differs(last[0], each):
                    agent_rows.put(db, each.row(now), hidden=hidden)
                    last = each, hidden
                saved[key] = last
        for gone, life in self.rounds.history.departed:
            if gone.agent.fingerprint in stored:  # its end belongs in its history
                agent_rows.put(db, Standing(gone, life, None, []).row(now))
        agent_rows.drop(db, set(stored) - saved.keys(), now)
        agent_rows.mark_filled(db, now)
        return saved

    def _store_departure(self, db: Database, gone: WatchedAgent, life: Life) -> bool:
        """True if it has a notice."""
        restore, roster = life.attempt, self.rounds.roster
        is_back = life.outcome in (Outcome.RESTORED, Outcome.REOPENED, Outcome.WENT_ON)
        if not is_back:  # or the next agent of that name would start paused
            pauses.drop(db, pauses.agent_key(gone.agent.name))
        is_open = any(each.agent.conversation == gone.agent.conversation for each in roster.agents.values())
        if gone.belonging.role is not AgentRole.SESSION and not is_open:
            attempts.clear(db, survey.limiter_key(gone))
        if not restore or life.outcome is not Outcome.RESTORED or restore.by_hand:
            return False
        was_told = any(key.agent == gone.tag for key in self.rounds.view.open)
        if was_told or (
            restore.role is AgentRole.SESSION and incidents.find_open(db, restore.home, kinds.DEAD)
        ):
            return False  # its alarm's recovery says so
        agent_incidents.notice(db, notify.restored_notice(gone, restore), clock.now())
        return True

    def _clear_old_attempts(self, settings: Settings, db: Database) -> None:
        """A session's are its home's, which the pass clears."""
        for each in self.rounds.roster.agents.values():
            history = self.rounds.view.attempts.get(key := survey.limiter_key(each))
            if (
                history
                and each.belonging.role is not AgentRole.SESSION
                and survey.has_lasted(each, history, settings)
            ):
                attempts.clear(db, key)


def _outcomes(roster: Roster, standings: list[Standing], history: History) -> dict[str, Outcome]:
    """How each agent's incidents end, if they do, by its tag."""
    found = {each.tag: Outcome.UNWATCHED for each in roster.agents.values()}
    for each in standings:
        if each.agent:
            found[each.agent.tag] = Outcome.WENT_ON if each.life.phase in NO_STOP else Outcome.SUPERSEDED
    return found | {gone.tag: life.outcome for gone, life in history.departed}


def _event_of_answer(settled: Settled) -> events.Event:
    """It holds neither the dialog's text nor the person's, which may be secret."""
    request = settled.request
    words = f"from {request.source}: {settled.outcome}"
    detail = f"agent={request.name} kind={request.kind} detail={words}"
    level: events.Level = "WARN" if settled.answer.problem else "INFO"
    return events.Event(level, "", "answer", detail, agent=request.name, words=words)


def _event_of(restore: Restore) -> events.Event | None:
    def event(level: events.Level, action: str, detail: str) -> events.Event:
        name, words = restore.name, ": ".join(filter(None, [restore.name, restore.problem or restore.doubt]))
        return events.Event(level, restore.home, action, f"agent={name} {detail}", agent=name, words=words)

    match restore.outcome:
        case RestoreOutcome.PENDING:
            return event("INFO", "restore", f"command={restore.command}")
        case RestoreOutcome.RESTORED:
            return event("INFO", "restored", f"conversation={restore.conversation}")
        case RestoreOutcome.REOPENED:
            return event(
                "WARN", "restore-reopened", f"conversation={restore.conversation} detail={restore.doubt}"
            )
    return (
        event("WARN", f"restore-{restore.outcome}", f"detail={restore.problem}") if restore.problem else None
    )


def _is_guarded_session(each: WatchedAgent, roster: Roster) -> bool:
    view = roster.homes.get(each.belonging.home)
    return each.belonging.role is AgentRole.SESSION and view is not None and view.configured


def _session_has_left(roster: Roster) -> bool:
    return any(_is_guarded_session(each, roster) for each, _ in roster.departed)


def _ended_sessions(roster: Roster, lives: Mapping[str, Life]) -> dict[str, object]:
    """What a pass knows of each: how it ended, and the plan to restore it."""
    ended = {key: each for key, each in roster.agents.items() if each.status.ended}
    return {
        key: (each.status.state, lives[key].plan)
        for key, each in ended.items()
        if _is_guarded_session(each, roster)
    }


def _differs(saved: Standing, new: Standing) -> bool:
    def without_progress(each: WatchedAgent) -> WatchedAgent:
        return each._replace(status=each.status._replace(progress="", progress_at=0, quote="", request=None))

    assert saved.agent and new.agent
    if saved == new:
        return False
    has_moved = abs(new.agent.status.progress_at - saved.agent.status.progress_at) > _PROGRESS_EVERY
    is_same = saved.life == new.life and saved.next == new.next
    return has_moved or not is_same or without_progress(saved.agent) != without_progress(new.agent)
