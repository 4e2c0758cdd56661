"""Counts tokens as transcripts grow, so that `report` has little left to read."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterable

from fm_guardian.agents.agent import Agent
from fm_guardian.agents.tokens import Tally, key_of
from fm_guardian.host import proc
from fm_guardian.host.deadline import READ_TIMEOUT
from fm_guardian.host.executor import Executor
from fm_guardian.host.service import NEVER
from fm_guardian.observe.watched import WatchedAgent
from fm_guardian.settings import Settings
from fm_guardian.store import tokens
from fm_guardian.store.database import StoreError, open_store

_EVERY = 30  # seconds between two counts of agents that work
_SLICE = 0.5  # seconds of counting, and then as long a rest, while there is a backlog

_Due = dict[tuple[str, str], Agent]  # by its fingerprint and its ledger's key


class TokenCounter:
    """It counts in a lane of its own, and the next round stores the result. `round_soon` asks for one."""

    def __init__(self, executor: Executor, round_soon: Callable[[], None]) -> None:
        self._executor, self._round_soon = executor, round_soon
        self._progress: dict[tuple[str, str], str] = {}
        self._agents: _Due = {}
        self._due: _Due = {}
        self._unsaved: Tally | None = None

    def follow(self, watched: Iterable[WatchedAgent], settings: Settings) -> None:
        """After each round. It reads nothing, and plans nothing while no agent moves."""
        now = {(each.agent.fingerprint, key): each for each in watched if (key := key_of(each.agent))}
        progress = {key: f"{each.status.progress} {each.status.state}" for key, each in now.items()}
        if progress == self._progress:
            return
        agents = self._agents | {key: each.agent for key, each in now.items()}
        self._due |= {
            key: each for key, each in agents.items() if progress.get(key) != self._progress.get(key)
        }
        # `report` finds an ended agent's conversation only by its ledger, so a new one is stored at once.
        self._plan(settings, _SLICE if progress.keys() - self._progress.keys() else _EVERY)
        self._progress, self._agents = progress, {key: agents[key] for key in now}

    def save(self, settings: Settings) -> None:
        """In a round's thread. If the store fails, the next round tries again."""
        if tally := self._unsaved:
            with contextlib.suppress(StoreError):
                with open_store(settings) as db:
                    tokens.save(db, tally.changed.values(), tally.counts, time.time())
                self._unsaved = None

    def _plan(self, settings: Settings, after: float) -> None:
        def begin() -> Callable[[], tuple[Tally | None, _Due]] | None:
            if self._unsaved:  # counting on from the stored cursors would count the same replies again
                self._plan(settings, _SLICE)
                return None
            due, self._due = self._due, {}
            return functools.partial(_count, settings, due) if due else None

        def finish(result: tuple[Tally | None, _Due]) -> None:
            tally, left = result
            self._due = left | self._due
            if tally and tally.changed:
                self._unsaved = tally
                self._round_soon()
            if left:
                self._plan(settings, _SLICE if tally else _EVERY)

        self._executor.submit(self, begin, finish, after=after, limit=NEVER)


def _count(settings: Settings, due: _Due) -> tuple[Tally | None, _Due]:
    """With the agents that are still to be counted."""
    try:
        with open_store(settings, write=False) as db:
            stored = tokens.ledgers(db, (agent for agent, _ in due), (key for _, key in due))
    except StoreError:  # the pass reports that
        return None, due
    tally = Tally(stored, _SLICE, READ_TIMEOUT)
    for agent in sorted(due.values(), key=lambda each: each.started_at):
        tally.count(agent)
        if proc.has_ended(agent.fingerprint):
            tally.close(agent.fingerprint, time.time())
    return tally, {key: each for key, each in due.items() if each.fingerprint in tally.behind}
