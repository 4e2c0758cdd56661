"""Sending what is due.

Each send has a thread, so that no channel waits for another. Only the calling thread uses the store.
"""

import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from fm_guardian.alarms import follow_ups, kinds, last_good, network_worker, outbox, quota, receipts, wording
from fm_guardian.alarms.history import MessageKind
from fm_guardian.alarms.message import SendResult
from fm_guardian.alarms.policy import OutboxEntry, Volume, WaitReason
from fm_guardian.alarms.two_way import TwoWay
from fm_guardian.host import clock
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings
from fm_guardian.store import cards
from fm_guardian.store.database import SENDER_LOCK, Database, transaction

_RECHECK_EVERY = 0.5  # seconds between looks at the outbox, for alarms recorded during a slow send


class SendAttempt(NamedTuple):
    entries: list[OutboxEntry]  # all that the message was about
    outcome: SendResult


class _BatchKey(NamedTuple):
    """Entries that share this go in one message. Sorted: alarms, recovery notices, then a summary."""

    channel_key: str
    is_summary: bool
    is_recovery: bool
    is_test: bool
    volume: Volume
    home: str  # empty, unless the channel takes one home at a time


def longest_run(settings: Settings) -> float:
    """How long one sender may need for an alarm and its recovery notice."""
    return 2 * settings.alarm_timeout + network_worker.START_TIMEOUT


def send(
    settings: Settings,
    db: Database,
    *,
    only: Collection[int] | None = None,
    at_once: bool = False,
    is_edited: Callable[[], bool] | None = None,
) -> list[SendAttempt]:
    """Try each due message once. `only` names incidents; `at_once` cuts the back-off short.

    Once the config `is_edited`, it leaves the rest to the next run, which has the new channels.
    One sender runs at a time, so that each message goes once. TimeoutError if another keeps the lock.
    """
    is_edited = is_edited or last_good.edit_check()
    with db.lock(SENDER_LOCK, wait=longest_run(settings)):
        attempts = _send_until_done(settings, db, only, at_once, is_edited)
        failed = {entry.incident.id for one in attempts if one.outcome.error for entry in one.entries}
        outbox.update_reach(settings, db, failed, time.time())
        for attempt in attempts:
            quota.ask_if_due(attempt.entries[0].channel, settings.alarm_timeout)
        follow_ups.send(settings, db)
    return attempts


def _send_until_done(
    settings: Settings,
    db: Database,
    only: Collection[int] | None,
    at_once: bool,
    is_edited: Callable[[], bool],
) -> list[SendAttempt]:
    finished: queue.SimpleQueue[SendAttempt] = queue.SimpleQueue()
    busy_channels: set[str] = set()
    tried: set[tuple[int, str, bool]] = set()
    attempts: list[SendAttempt] = []
    card_of: dict[str, int] = {}  # by the key of the channel that is being sent it
    while True:
        with transaction(db):
            now = clock.now()  # under the lock, so that no incident is later
            owed = [
                entry
                for entry in ([] if tried and is_edited() else outbox.update(settings, db, now))
                if (only is None or entry.incident.id in only) and _tried_key(entry) not in tried
            ]
            outbox.enqueue(db, [entry for entry in owed if entry.decision.due], now)
            batches = _batches([entry for entry in owed if entry.channel.key not in busy_channels], at_once)
            pages = [wording.first_page(batch, os.uname().nodename, now) for batch in batches]
            for at, page in enumerate(pages):
                outbox.count_attempt(db, page.entries)
                if isinstance(channel := page.entries[0].channel, TwoWay):
                    about = [entry.incident for entry in page.entries]
                    message, card_of[channel.key] = follow_ups.draft(
                        settings, db, channel, page.message, about
                    )
                    pages[at] = page._replace(message=message)
                    follow_ups.renew_cards(db, channel, [e.incident for e in page.entries if e.is_repeat])
        for page in pages:
            busy_channels.add(page.entries[0].channel.key)
            tried.update(map(_tried_key, page.entries))
            threading.Thread(target=_deliver, args=(settings, page, finished)).start()
        if not busy_channels and not any(entry.decision.reason is WaitReason.GATHERING for entry in owed):
            return attempts
        with contextlib.suppress(queue.Empty):
            attempt = finished.get(timeout=_RECHECK_EVERY)
            outbox.record_result(settings, db, attempt.entries, attempt.outcome, clock.now())
            if not (attempt.outcome.error or settings.alarm_exec):
                quota.count(attempt.entries[0].channel)
            busy_channels.remove(key := attempt.entries[0].channel.key)
            if (card := card_of.pop(key, 0)) and attempt.outcome.ref:
                cards.mark_sent(db, card, attempt.outcome.ref)
            attempts.append(attempt)


def _tried_key(entry: OutboxEntry) -> tuple[int, str, bool]:
    """In one run, a channel gets one try at an incident's alarm and one at its recovery notice."""
    return entry.incident.id, entry.channel.key, entry.decision.message == MessageKind.RECOVERY


def _batches(owed: list[OutboxEntry], at_once: bool) -> list[list[OutboxEntry]]:
    """The entries of each channel's next message. Those that wait for a retry join those that are due."""
    groups: dict[_BatchKey, list[OutboxEntry]] = {}
    for entry in owed:
        if entry.decision.due or entry.decision.reason == WaitReason.BACKING_OFF:
            key = _BatchKey(
                channel_key=entry.channel.key,
                is_summary=entry.incident.kind == kinds.SUMMARY,
                is_recovery=entry.decision.message == MessageKind.RECOVERY,
                is_test=entry.incident.kind == kinds.TEST,
                volume=entry.volume,
                home=entry.incident.home if entry.channel.one_home_per_message else "",
            )
            groups.setdefault(key, []).append(entry)
    chosen: dict[str, list[OutboxEntry]] = {}
    for key, entries in sorted(groups.items()):
        if at_once or any(entry.decision.due for entry in entries):
            chosen.setdefault(key.channel_key, entries)
    return list(chosen.values())


def _deliver(settings: Settings, page: wording.Page, finished: queue.SimpleQueue[SendAttempt]) -> None:
    entries, channel, result = page.entries, page.entries[0].channel, SendResult()
    try:
        with receipts.locked(channel.key, settings.alarm_timeout):
            told = list(filter(receipts.exists, entries))
            if told and (rest := [entry for entry in entries if entry not in told]):
                page = wording.first_page(rest, os.uname().nodename, clock.now())
                entries = [*told, *page.entries]
            if told != entries and not (result := channel.deliver(settings, page.message)).error:
                receipts.write(page.entries)
    except Exception as error:  # only its type is kept: its text may quote the channel's secret
        result = SendResult(f"could not be tried ({type(error).__name__})")
    finished.put(SendAttempt(entries, result._replace(error=printable(result.error, 200))))
