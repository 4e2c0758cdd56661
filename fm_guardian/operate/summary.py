"""`report --send`: the report in a few lines, sent quietly through the outbox."""

import os
import time
from typing import NamedTuple

from fm_guardian.alarms import channels, dispatch, kinds
from fm_guardian.alarms.history import DeliveryState
from fm_guardian.alarms.incidents import Alarm
from fm_guardian.alarms.message import Message, Tone
from fm_guardian.alarms.wording import BODY_LIMIT, SEPARATOR
from fm_guardian.host.text import counted, format_duration, listed, printable
from fm_guardian.operate.agent_history import AgentHistory, overview, stop_words, totals, worked_words
from fm_guardian.operate.report import Report
from fm_guardian.settings import Settings
from fm_guardian.store.requests import DENY_AFTER

_LINE_LIMIT = 160
_STANDING = {"quit": "then quit", "unknown": "then its state could not be told"}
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
    if denied := [
        asked.name for asked, answer in report.answers if asked.source == DENY_AFTER and not answer.problem
    ]:
        names = printable(listed(list(dict.fromkeys(denied))), _LINE_LIMIT)
        head.append(f"{counted(len(denied), 'prompt')} denied, as nobody answered: {names}.")
    title = f"Summary: {len(report.waiting) or 'nothing'} waiting for you"
    return Message(Tone.INFO, title, "\n".join(_fitted(head, rows)), "", urgent=False)


def send(settings: Settings, report: Report) -> list[SummaryResult]:
    """Put it in the outbox, which retries it. Returns each first try; none if channels are off."""
    message, route = compose(report, os.uname().nodename), channels.route(settings)
    if not route.channels:
        return []
    summary = Alarm("", kinds.SUMMARY, message.body, "", headline=message.title)
    tried = {
        each.channel: each.error
        for each in dispatch.send_notice(settings, summary)
        if each.error or each.state is DeliveryState.SENT
    }
    return [SummaryResult(each.label, tried.get(each.label, _WAITING)) for each in route.channels]


def _time_lost(agent: AgentHistory) -> tuple[float, float]:
    return sum(totals(agent.stops).values()), agent.worked


def _agent_line(agent: AgentHistory) -> str:
    """Its work, its longest stop, and how that ended."""
    parts = [f"{agent.name}: worked {worked_words(agent.worked)}"]
    if earlier := [stop for stop in agent.stops if stop is not agent.last_stop]:
        longest = max(earlier, key=lambda stop: stop.end - stop.start)
        parts.append(f"{stop_words(longest)} ({format_duration(longest.end - longest.start)})")
    if agent.last_stop:
        parts.append(f"{stop_words(agent.last_stop)}, and did not go on")
    elif agent.stops:
        helped = {"brought back": agent.times_back, "continued": agent.times_continued}
        parts += [*(words for words, times in helped.items() if times), _STANDING.get(agent.latest.state, "")]
    return "; ".join(filter(None, parts))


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
