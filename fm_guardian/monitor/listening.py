"""Listens to each channel that can answer, in a thread. Like a command, it adds requests to the store."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from fm_guardian.alarms import channels, incidents, kinds, taps
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.alarms.two_way import DEAF_FIX, DeafError, Heard, TwoWay
from fm_guardian.host import clock
from fm_guardian.host.clock import Instant
from fm_guardian.host.executor import Executor
from fm_guardian.host.service import NEVER
from fm_guardian.host.waiting import backoff
from fm_guardian.settings import Settings
from fm_guardian.store import cards
from fm_guardian.store.cards import Listener
from fm_guardian.store.database import Database, StoreError, open_store, transaction


class Listeners:
    """`on_news` is called from their threads, after each has stored something that a round must see."""

    def __init__(self, executor: Executor, on_news: Callable[[], None]) -> None:
        self._executor, self._on_news = executor, on_news
        self._running: dict[str, _Listening] = {}  # by the channel's key

    def follow(self, settings: Settings) -> None:
        wanted = {channel.key: channel for channel in channels.two_way(settings)}
        for key in [key for key, each in self._running.items() if each.channel != wanted.get(key)]:
            self._stop(key)
        for key in wanted.keys() - self._running.keys():
            new = self._running[key] = _Listening(wanted[key], settings, self._on_news)
            self._executor.submit(new, new.begin, limit=NEVER)
        for each in self._running.values():
            each.settings = settings

    def close(self) -> None:
        for key in list(self._running):
            self._stop(key)

    def _stop(self, key: str) -> None:
        self._running[key].stopped.set()
        self._executor.cancel(self._running.pop(key))


class _Listening:
    def __init__(self, channel: TwoWay, settings: Settings, on_news: Callable[[], None]) -> None:
        self.channel, self.settings, self._on_news = channel, settings, on_news
        self.stopped = threading.Event()
        self._hears = self._is_exposed = False

    def begin(self) -> Callable[[], None]:
        return self._run

    def _run(self) -> None:
        failures, failing_since = 0, clock.now()
        while not self.stopped.is_set():
            began = clock.now()
            try:
                self._listen()
                return
            except DeafError as error:
                deaf = error
            except StoreError:
                deaf = DeafError("the store cannot be used")
            except Exception as error:  # only its type is kept: its text may quote the channel's secret
                deaf = DeafError(f"listening failed ({type(error).__name__})")
            # One that connects and is thrown out again and again, as by a rival poller, is deaf too.
            if not failures or (self._hears and clock.now().since(began) > patience(self.settings)):
                failures, failing_since = 0, clock.now()
            self._hears, self._is_exposed = False, self._is_exposed or deaf.is_exposed
            with contextlib.suppress(StoreError), self._store() as (db, stored):  # the pass reports that
                since = stored.deaf_since or failing_since
                self._put(db, stored, stored._replace(problem=str(deaf), deaf_since=since))
            self.stopped.wait(max(deaf.retry_after, backoff(0.5, failures, self.settings.retry_after)))
            failures += 1

    def _listen(self) -> None:
        """Returns once it is stopped. What it has not stored by then, the next listener gets."""
        with self._store() as (_, stored):
            cursor = stored.cursor
        for heard in self.channel.listen(cursor):
            if self.stopped.is_set():
                return
            self._take(heard)
            self._hears = True

    def _take(self, heard: Heard) -> None:
        """Replies are stored together with the cursor. One that came again would be told that it failed."""
        with self._store() as (db, stored):
            is_ours = not all(taps.is_strangers(db, self.channel, reply) for reply in heard.replies)
            with transaction(db) if is_ours else contextlib.nullcontext():
                words = [taps.take(db, self.channel, reply) for reply in heard.replies]
                # Strangers' tokens do no harm if they come again, so a flood of them writes nothing.
                if any(words) or not heard.replies or stored.problem:
                    self._put(db, stored, Listener(self.channel.key, heard.cursor))
        if any(words):
            self._on_news()
        for reply, said in zip(heard.replies, words, strict=True):
            if said:
                self.channel.acknowledge(reply, said, self.settings.alarm_timeout)

    @contextlib.contextmanager
    def _store(self) -> Iterator[tuple[Database, Listener]]:
        """The store and our row. Tokens that strangers may have read are spent before anything else."""
        with open_store(self.settings) as db:
            if self._is_exposed:
                cards.spend_all(db, self.channel.key)
                self._is_exposed = False
            yield db, cards.listener_of(db, self.channel.key)

    def _put(self, db: Database, stored: Listener, new: Listener) -> None:
        if new != stored and not self.stopped.is_set():
            cards.put_listener(db, new)
            if new.problem != stored.problem:
                self._on_news()


def patience(settings: Settings) -> float:
    """How long a listener may be deaf before that is an alarm."""
    return 2 * settings.retry_after


def update_alarms(settings: Settings, db: Database, now: Instant) -> bool:
    """Open and close the alarms about deaf listeners, and forget removed channels. True on a change."""
    configured, changed = {channel.key: channel for channel in channels.two_way(settings)}, False
    for key, listener in cards.listeners(db).items():
        kind, channel = kinds.with_subject(kinds.DEAF, key), configured.get(key)
        if channel is None:
            cards.drop_listener(db, key)
        if channel is None or listener.deaf_since is None:
            changed |= incidents.close_incident(settings, db, "", kind, now)
        elif (lasted := now.since(listener.deaf_since)) >= patience(settings):
            cause = f"{channel.label} cannot be heard: {listener.problem}"
            changed |= incidents.open_incident(settings, db, Alarm("", kind, cause, DEAF_FIX, lasted), now)
    return changed
