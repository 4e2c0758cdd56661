"""`report --send`: the report in a few lines, sent once and quietly through the alarm channels."""

import contextlib
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from fm_guardian.alarms import channels, outbox
from fm_guardian.alarms.channel_types import Channel, Message, Tone
from fm_guardian.alarms.wording import BODY_LIMIT
from fm_guardian.host.text import counted, format_duration, printable
from fm_guardian.operate.agent_history import AgentHistory, overview, stop_words, totals, worked_words
from fm_guardian.operate.report import SUMMARY_FAILED, SUMMARY_SENT, Report
from fm_guardian.settings import Settings
from fm_guardian.store import events
from fm_guardian.store.database import StoreError, open_store

_LINE_LIMIT = 160
_SEPARATOR = len(" | ")  # what joins the lines for a channel that takes only one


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
    """One try on each channel. Empty if the channels are turned off."""
    message = compose(report, os.uname().nodename)

    def deliver(channel: Channel) -> SummaryResult:
        try:
            error = channel.deliver(settings, message).error
        except Exception as failure:  # only its type is kept: its text may quote the channel's secret
            error = f"could not be tried ({type(failure).__name__})"
        return SummaryResult(channel.label, printable(error, 200))

    with ThreadPoolExecutor(channels.LIMIT) as pool:
        results = list(pool.map(deliver, channels.route(settings).channels))
    with contextlib.suppress(StoreError):
        _record(settings, results)
    return results


def _record(settings: Settings, results: Sequence[SummaryResult]) -> None:
    with open_store(settings) as db:
        for channel, error in results:
            failed = events.Event("WARN", "", SUMMARY_FAILED, f"{channel}: {error}")
            events.record(settings, db, failed if error else events.Event("INFO", "", SUMMARY_SENT, channel))
        if reached := [each.channel for each in results if not each.error]:
            outbox.record_reached(db, reached[0], time.time())
        elif results:
            detail = "; ".join(f"{each.channel}: {each.error}" for each in results)
            outbox.record_reached_nobody(settings, db, detail, time.time())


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

    room = BODY_LIMIT - sum(len(line) + _SEPARATOR for line in head) - len(rest(len(rows)))
    kept: list[str] = []
    for row in rows:
        line = printable(row, _LINE_LIMIT)
        room -= len(line) + _SEPARATOR
        if room < 0:
            return [*head, *kept, rest(len(rows) - len(kept))]
        kept.append(line)
    return [*head, *kept]
