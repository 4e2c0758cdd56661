"""`report --send`: the report in a few lines, sent quietly through the outbox."""

import contextlib
import os
import time
from typing import NamedTuple

from fm_guardian.alarms import channels, history, incidents, kinds, sender
from fm_guardian.alarms.channel_types import Message, Tone
from fm_guardian.alarms.history import DeliveryState
from fm_guardian.alarms.incidents import Alarm, Outcome
from fm_guardian.alarms.wording import BODY_LIMIT, SEPARATOR
from fm_guardian.host import clock
from fm_guardian.host.text import counted, format_duration, printable
from fm_guardian.operate.agent_history import AgentHistory, overview, stop_words, totals, worked_words
from fm_guardian.operate.report import Report
from fm_guardian.settings import Settings
from fm_guardian.store import fallback_store
from fm_guardian.store.database import Database, StoreError, open_store, transaction

_LINE_LIMIT = 160
_WAITING = "it waits in the outbox for another sender"


class SummaryResult(NamedTuple):
    channel: str  # its label
    error: str


def compose(report: Report, host: str) -> Message:
    """Those that need a person come first, then those that lost the most time."""
    since = time.strftime("%a %H:%M", time.localtime(report.start))
    work = (
        overview(report.agent_history) if report.agent_history else counted(len(report.stories), "incident")
    )
    named = {each.name for each in report.waiting}
    others = sorted((each for each in report.agent_history if each.name not in named), key=_time_lost)
    rows = [
        f"{each.name}: {each.words} ({format_duration(report.end - each.since)})" for each in report.waiting
    ]
    rows += map(_agent_line, reversed(others))
    head = [f"Since {since} on {printable(host, 64)}: {work}."]
    if report.monitor_is_down:
        head.append("The monitor is not running, so these states may be old.")
    title = f"Summary: {len(report.waiting) or 'nothing'} waiting for you"
    return Message(Tone.INFO, title, "\n".join(_fitted(head, rows)), "", urgent=False)


def send(settings: Settings, report: Report) -> list[SummaryResult]:
    """Put it in the outbox, which retries it. Returns each first try; none if channels are off."""
    message, route = compose(report, os.uname().nodename), channels.route(settings)
    if not route.channels:
        return []

    def send_from(db: Database) -> list[SummaryResult]:
        summary = _store(db, message)
        with contextlib.suppress(TimeoutError):  # another sender holds the lock, and takes it up
            sender.send(settings, db, only=[summary])
        tried = {
            each.channel: each.error
            for each in history.deliveries(db, summary)
            if each.error or each.state is DeliveryState.SENT
        }
        return [SummaryResult(each.label, tried.get(each.label, _WAITING)) for each in route.channels]

    try:
        with open_store(settings) as db:
            return send_from(db)
    except (StoreError, OSError):
        return fallback_store.run(settings, send_from)


def _store(db: Database, message: Message) -> int:
    """It takes the place of an earlier one that a channel has yet to take."""
    with transaction(db):
        for earlier in incidents.in_outbox(db):
            if earlier.kind == kinds.SUMMARY:
                incidents.archive(db, earlier.id)
        summary = Alarm("", kinds.SUMMARY, message.body, "", headline=message.title)
        return incidents.insert(db, summary, clock.now(), Outcome.RECOVERED)


def _time_lost(agent: AgentHistory) -> tuple[float, float]:
    return sum(totals(agent.stops).values()), agent.worked


def _agent_line(agent: AgentHistory) -> str:
    parts = [f"{agent.name}: worked {worked_words(agent.worked)}"]
    if agent.stops:
        longest = max(agent.stops, key=lambda stop: stop.end - stop.start)
        parts.append(f"{stop_words(longest)} ({format_duration(longest.end - longest.start)})")
    if agent.times_back:
        parts.append("brought back")
    if agent.times_continued:
        parts.append("continued")
    return "; ".join(parts)


def _fitted(head: list[str], rows: list[str]) -> list[str]:
    """As many rows as the services take, and a count of the rest."""

    def rest(count: int) -> str:
        return f"And {count} more. Run: fm-guardian report"

    room = BODY_LIMIT - sum(len(line) + SEPARATOR for line in head) - len(rest(len(rows)))
    kept: list[str] = []
    for row in rows:
        line = printable(row, _LINE_LIMIT)
        room -= len(line) + SEPARATOR
        if room < 0:
            return [*head, *kept, rest(len(rows) - len(kept))]
        kept.append(line)
    return [*head, *kept]
