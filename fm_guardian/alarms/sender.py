"""Sending what is due. Each channel has a thread, so that none waits for another; the store has only ours."""

import contextlib
import os
import queue
import threading
import time
from collections.abc import Collection
from typing import NamedTuple

from fm_guardian.alarms import outbox, transports, wording
from fm_guardian.alarms.kinds import TEST
from fm_guardian.alarms.outbox import Entry, Outcome
from fm_guardian.host import files
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings
from fm_guardian.store.database import Database, transaction

_LOOK_EVERY = 0.5  # for alarms recorded meanwhile


class Attempt(NamedTuple):
    entries: list[Entry]  # one message's
    outcome: Outcome


def patience(settings: Settings) -> float:
    """How long one sender may need for an alarm and its recovery notice."""
    return 2 * settings.alarm_timeout + transports.COURIER_START


def send(
    settings: Settings, db: Database, *, only: Collection[int] | None = None, at_once: bool = False
) -> list[Attempt]:
    """Take turns with other senders, so that each message goes once. TimeoutError if ours never comes."""
    with files.exclusive(f"{settings.state_dir}/sender.lock", wait=patience(settings)):
        return drain(settings, db, only=only, at_once=at_once)


def drain(
    settings: Settings, db: Database, *, only: Collection[int] | None = None, at_once: bool = False
) -> list[Attempt]:
    """Try each due message once. `only` names incidents; `at_once` cuts the back-off short."""
    finished: queue.SimpleQueue[Attempt] = queue.SimpleQueue()
    busy: set[str] = set()
    tried: set[tuple[int, str, bool]] = set()
    attempts: list[Attempt] = []
    while True:
        now = time.time()
        with transaction(db):
            owed = [
                entry
                for entry in outbox.review(settings, db, now)
                if (only is None or entry.incident.id in only) and _turn(entry) not in tried
            ]
            outbox.enqueue(db, [entry for entry in owed if entry.decision.due], now)
            batches = _batches([entry for entry in owed if entry.channel.key not in busy], at_once)
            for batch in batches:
                outbox.begin(db, batch)
        for batch in batches:
            busy.add(batch[0].channel.key)
            tried.update(map(_turn, batch))
            threading.Thread(target=_deliver, args=(settings, batch, finished)).start()
        if not busy:
            break
        with contextlib.suppress(queue.Empty):
            attempt = finished.get(timeout=_LOOK_EVERY)
            outbox.record(settings, db, attempt.entries, attempt.outcome, time.time())
            busy.remove(attempt.entries[0].channel.key)
            attempts.append(attempt)
    failed = {entry.incident.id for entries, outcome in attempts if outcome.error for entry in entries}
    outbox.judge_reach(settings, db, failed, time.time())
    return attempts


def _turn(entry: Entry) -> tuple[int, str, bool]:
    return entry.incident.id, entry.channel.key, entry.decision.message == "recovery"


def _batches(owed: list[Entry], at_once: bool) -> list[list[Entry]]:
    """The next message of each channel. What waits for a retry rides along with what is due."""

    def group(entry: Entry) -> tuple[str, bool, bool, str]:
        alone = entry.incident.home if entry.channel.kind == "escalate" else ""
        return entry.channel.key, entry.decision.message == "recovery", entry.incident.kind == TEST, alone

    groups: dict[tuple[str, bool, bool, str], list[Entry]] = {}
    for entry in owed:
        if entry.decision.due or entry.decision.reason == "backing-off":
            groups.setdefault(group(entry), []).append(entry)
    chosen: dict[str, list[Entry]] = {}
    for (key, *_), entries in sorted(groups.items()):  # bad news first
        if at_once or any(entry.decision.due for entry in entries):
            chosen.setdefault(key, entries)
    return list(chosen.values())


def _deliver(settings: Settings, entries: list[Entry], finished: queue.SimpleQueue[Attempt]) -> None:
    try:
        message = wording.compose(entries, os.uname().nodename, time.time())
        outcome = transports.send(settings, entries[0].channel, message)
    except Exception as error:  # its text may quote the channel
        outcome = Outcome(f"could not be tried ({type(error).__name__})")
    finished.put(Attempt(entries, outcome._replace(error=printable(outcome.error, 200))))
