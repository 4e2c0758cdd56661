"""One round of the monitor's book-keeping: update the roster, store it, and open and close incidents.

A change of state and its incident are stored in one transaction, so a restart loses and repeats nothing.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from fm_guardian.agents.agent import Observation
from fm_guardian.agents.states import AgentState
from fm_guardian.alarms import agent_incidents, incidents
from fm_guardian.alarms.agent_incidents import StopKey
from fm_guardian.alarms.incidents import Alarm, Outcome
from fm_guardian.host import clock
from fm_guardian.host.files import short_hash
from fm_guardian.monitor import concerns, continuation, continuer, restore_concerns
from fm_guardian.monitor.concerns import Concern
from fm_guardian.monitor.continuation import ContinuationPlan, ContinuationState
from fm_guardian.monitor.hearing import TYPING_LASTS
from fm_guardian.monitor.restore_start import RestoreJob
from fm_guardian.monitor.restorer import Restorer
from fm_guardian.observe import closing, roster, watched
from fm_guardian.observe.closing import ServerNews
from fm_guardian.observe.roster import Departure, Roster
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.panes import tmux_clients
from fm_guardian.settings import Settings
from fm_guardian.store import agent_rows, pauses
from fm_guardian.store.agent_rows import AgentRole
from fm_guardian.store.database import Database, StoreError, open_store, transaction
from fm_guardian.store.restores import RestoreAction, RestorePlan, RestoreReason

_PROGRESS_EVERY = 300  # seconds between writes for an agent of which nothing but its progress changes
_ENDINGS = {
    Departure.QUIT: Outcome.CLOSED,
    Departure.RETURNED: Outcome.RESTORED,
    Departure.RELEASED: Outcome.UNWATCHED,
    Departure.EXPIRED: Outcome.GIVEN_UP,
    Departure.FORGOTTEN: Outcome.FORGOTTEN,
}


class RoundResult(NamedTuple):
    roster: Roster
    next_due: float | None  # the wall time at which something that is held back falls due
    has_news: bool  # an incident was opened or closed
    has_outbox: bool
    unstored: list[Alarm]  # due, but the store could not take them
    session_ended: bool
    has_continuations: bool = False  # there is one to carry out, or a record of one to tidy
    restore: RestoreJob | None = None  # to be given to `Restorer.start`


class _StoreView(NamedTuple):
    paused: Mapping[str, pauses.Pause] = {}
    marks: Mapping[str, bool] = {}
    open_keys: Collection[StopKey] = ()
    continuing: ContinuationState = ContinuationState()


class Recorder:
    """It is for one thread at a time, and never the loop's: it reads homes and waits for the store."""

    def __init__(self, known: Mapping[str, WatchedAgent], manager: str) -> None:
        self.roster = Roster(known)
        self.restorer = Restorer()
        self._manager = manager
        self._saved = dict(known)
        self._view = _StoreView()
        # Stored as alive, and not yet looked at: their stored state may be long over.
        self._unseen = {key for key, each in known.items() if not each.status.ended}

    def run(
        self,
        settings: Settings,
        seen: Collection[Observation],
        sockets: Collection[str],
        servers: Mapping[str, ServerNews] = {},
    ) -> RoundResult:
        """`sockets` are those of the tmux servers, in which somebody may be typing.

        `servers` has what the scans since the last round found of each server, by its fingerprint.
        """
        last_key = functools.cache(lambda: max(map(tmux_clients.last_typed_at, sockets), default=0))

        def somebody_types(quit_: WatchedAgent) -> bool:
            if quit_.agent.fingerprint in self._unseen:  # it may have ended long ago
                return False
            news = servers.get(quit_.agent.server)
            return time.time() - max(news.typed_at if news else 0, last_key()) < TYPING_LASTS

        self.restorer.begin_round()
        with contextlib.suppress(StoreError), open_store(settings, write=False) as db:
            self._view = _StoreView(
                pauses.active(db, time.time()),
                agent_rows.marks(db),
                agent_incidents.open_by_key(db).keys(),
                continuer.read_state(db, self.roster.agents.values()),
            )
            self.restorer.recall(db)
        seen = self.restorer.follow(settings, seen, self.roster)
        before, forgotten = self.roster, [key for key, mark in self._view.marks.items() if mark]
        self.roster = roster.update(
            before,
            seen,
            settings,
            time.time(),
            forgotten=forgotten,
            manager=self._manager,
            strangers=self.restorer.strangers,
            servers=servers,
            somebody_types=somebody_types,
        )
        restore_plans = self.restorer.plans
        self.restorer.plan(settings, self.roster, self._view.paused, last_key)
        continuing = self._view.continuing
        plans = continuation.plan(self.roster.watched(settings), continuing, settings)
        has_continuations = bool(
            continuing.records or continuing.requests or (plans and settings.auto_continue)
        )
        found = restore_concerns.amend(
            self._concerns(settings, last_key, plans), self.restorer.plans, self.roster
        )
        self._unseen -= {each.agent.fingerprint for each in seen}
        unseen = set(map(short_hash, self._unseen))
        due = [each.alarm for each in found if each.hearing.held_by is None and each.key.agent not in unseen]
        now = time.time()
        coming = (each.hearing.due_at for each in found if each.hearing.held_by)
        next_due = min((at for at in coming if at > now - 1), default=None)
        result = RoundResult(
            self.roster,
            next_due,
            False,
            False,
            [],
            self._session_ended(before, restore_plans),
            has_continuations,
        )
        try:
            with open_store(settings) as db:
                with transaction(db):
                    # One that was forgotten during this round must not get its alarm again.
                    gone = {short_hash(key) for key, mark in agent_rows.marks(db).items() if mark}
                    due = [alarm for alarm in due if agent_incidents.key_of(alarm).agent not in gone]
                    saved = self._store_agents(settings, db, now)
                    self.restorer.save(settings, db, self.roster)
                    lasting, endings = self._lasting(found), self._endings(settings)
                    has_news = agent_incidents.update(settings, db, due, lasting, endings, clock.now())
                self._saved = saved
                has_outbox = incidents.any_in_outbox(db)
        except StoreError as error:  # the pass reports that
            self.restorer.note_store_problem(error)
            return result._replace(unstored=due)
        has_news = has_news or self.restorer.has_news
        return result._replace(has_news=has_news, has_outbox=has_outbox, restore=self._next_restore())

    def mark_unattended(self, settings: Settings) -> None:
        """Note that nobody watches from now on, so that a later reboot is not taken for the agents' end."""
        with contextlib.suppress(StoreError), open_store(settings) as db, transaction(db):
            for each in watched.recall(db).values():
                if not each.status.ended:
                    agent_rows.put(db, watched.to_row(each._replace(unattended=True), time.time()))

    def _next_restore(self) -> RestoreJob | None:
        """None while a window or server has gone that no scan has judged yet: a person may have closed it."""
        due = (
            (key, plan) for key, plan in self.restorer.plans.items() if plan.action is RestoreAction.RESTORE
        )
        key, plan = next(due, ("", None))
        is_unasked = plan is not None and plan.reason is not RestoreReason.REQUESTED
        if is_unasked and closing.is_overtaken(self.roster.agents[key].observation):
            return None
        return self.restorer.next_job(self.roster)

    def _concerns(
        self, settings: Settings, last_key: Callable[[], float], plans: list[ContinuationPlan]
    ) -> list[Concern]:
        reports = concerns.read_reports(self.roster, settings)
        found = concerns.find(self.roster, reports, self._view.paused, settings, time.time(), plans=plans)
        new = (each for each in found if not each.hearing.held_by and each.key not in self._view.open_keys)
        if all(each.alarm.home for each in new):  # typing holds back only an agent in no home
            return found
        return concerns.find(
            self.roster, reports, self._view.paused, settings, time.time(), last_key(), plans=plans
        )

    def _store_agents(self, settings: Settings, db: Database, now: float) -> dict[str, WatchedAgent]:
        saved = {}
        for each in self.roster.watched(settings):
            key = each.agent.fingerprint
            last = self._saved.get(key) if key in self._view.marks else None
            if last is None or _differs(last, each):
                agent_rows.put(db, watched.to_row(each, now))
                last = each
            saved[key] = last
        for each, reason in self.roster.departed:
            if reason is not Departure.FORGOTTEN and each.agent.fingerprint in self._view.marks:
                agent_rows.put(db, watched.to_row(each, now))  # its end belongs in its history
            if reason is not Departure.RETURNED:  # or the next agent of that name would start paused
                pauses.drop(db, pauses.agent_key(each.agent.name))
        agent_rows.drop(db, self._view.marks.keys() - saved.keys(), now)
        return saved

    def _lasting(self, found: list[Concern]) -> set[StopKey]:
        """The stops that are not known to be over. A pane that cannot be read is no recovery."""
        unread = {
            each.tag
            for each in self.roster.agents.values()
            if each.status.state is AgentState.UNKNOWN and not each.status.ended
        }
        keys = {each.key for each in found}
        watched = {key.agent for key in keys}
        return keys | {key for key in self._view.open_keys if key.agent in unread & watched}

    def _endings(self, settings: Settings) -> dict[str, Outcome]:
        endings = {each.tag: _ENDINGS[reason] for each, reason in self.roster.departed}
        endings |= dict.fromkeys(map(short_hash, self.restorer.only_reopened), Outcome.REOPENED)
        for each in self.roster.agents.values():
            if not self.roster.is_watched(each, settings):
                endings[each.tag] = Outcome.UNWATCHED
            elif each.status.ended:
                endings[each.tag] = Outcome.SUPERSEDED
        return endings

    def _session_ended(self, before: Roster, plans: Mapping[str, RestorePlan]) -> bool:
        """Whether a pass has news of a session: its end, or what became of the `plans` to restore it."""
        ended = [each for each in self.roster.agents.values() if each.status.ended]
        for each in (*ended, *(each for each, _ in self.roster.departed)):
            last, view = before.agents.get(each.agent.fingerprint), self.roster.homes.get(each.belonging.home)
            key = each.agent.fingerprint
            is_news = (
                last is None
                or last.status.state is not each.status.state
                or not last.status.ended
                or plans.get(key) != self.restorer.plans.get(key)
            )
            if is_news and each.belonging.role is AgentRole.SESSION and view and view.configured:
                return True
        return False


def _differs(saved: WatchedAgent, new: WatchedAgent) -> bool:
    def without_progress(each: WatchedAgent) -> WatchedAgent:
        return each._replace(status=each.status._replace(progress="", progress_at=0, quote=""))

    moved = new.status.progress_at - saved.status.progress_at
    return moved > _PROGRESS_EVERY or without_progress(saved) != without_progress(new)
