"""What a turn's last message means, and when a limit resets. The model services word these much alike."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import NamedTuple

from fm_guardian.agents.states import AgentState, AgentStatus, StateCause
from fm_guardian.host.text import printable

_LONGEST_QUOTE = 500
_LIMIT = (
    r"(hit|reached) your (?!rate).{0,30}limit|(?<!not your )usage limit|limit reached.{0,5}resets"
    r"|quota will reset|exhausted your"
)
_SPENT = r"spend(ing)? (limit|cap)|credit limit|out of (credits|(extra )?usage)"
_CAUSES = {  # the first match wins
    StateCause.CONTEXT: r"context (window|limit|length|overflow)|prompt is too long|token count .*exceeds",
    StateCause.CREDIT: r"credit balance|insufficient.(credit|quota)|credits are depleted|plan and billing",
    StateCause.LOGIN: (
        r"\b401\b|/login|unauth(ori[sz]|enticat)ed|sign(ing)? in again|not logged in"
        r"|(invalid|incorrect) .{0,5}api.key|token .{0,10}(expired|revoked)"
    ),
    StateCause.RATE_LIMIT: r"\b429\b|rate.limit|(too many|limiting) requests|resource has been exhausted",
    StateCause.OVERLOADED: r"\b5(00|02|03|04|29)\b|overloaded|at capacity|high demand|server (had an )?error",
    StateCause.NETWORK: r"connect|ECONN|network|stream (was )?(ended|closed)|timed? ?out|fetch failed",
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK_TIME = (
    r"\b(?:resets?(?: at| on)?|again at|automatically at) "
    r"(?:(?P<month>[a-z]{3})[a-z]* (?P<day>\d{1,2})(?:st|nd|rd|th)?,? (?:(?P<year>\d{4}),? )?(?:at )?)?"
    r"(?P<hour>\d{1,2})(?=:| ?[ap]m)(?::(?P<minute>\d\d))? ?(?P<half>[ap]m)?"
    r"(?: ?\((?P<zone>[\w/+ -]{1,60})\)| (?P<offset>(?:UTC|GMT)(?:[+-]\d+(?::\d\d)?)?))?"
)
_DURATION = r"\b(?:resets?|again) (?:after|in) ~?((?:\d{1,7}(?:\.\d+)? ?[dhms][a-z]*,? ?(?:and )?)+)"
_LIST_ITEM = r"\s*([-*•]|\(?\w[.)]|\*\*\w[.)]) .*"
# A question mark, then perhaps the end of some emphasis, a remark in brackets, or a sentence that waits.
_QUESTION_END = (
    r"""[?？؟][*_"'”)\s]*(\([^()]*\)\.?|(?i:if (so|not|yes)|let me know|just say|otherwise)\b.*)?$"""
)
_CUT_OFF = 60  # a time of day is given without its seconds
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


class MessageTime(NamedTuple):
    """When and where a message was written. A time in it is read from there."""

    at: float
    zone: str = ""  # the agent's TZ


def quoted(text: str) -> str:
    return printable(" ".join(text[: 4 * _LONGEST_QUOTE].split()), _LONGEST_QUOTE)


def finished_turn(last_message: str) -> AgentStatus:
    """Idle. It has the cause `question` if the message ends in one, or in the options of one."""
    lines = [line.rstrip() for line in last_message[-4 * _LONGEST_QUOTE :].splitlines() if line.strip()]
    start = len(lines) - 1
    while start > 0 and re.fullmatch(_LIST_ITEM, lines[start]):
        start -= 1
    if lines and any(re.search(_QUESTION_END, line) for line in (lines[start], lines[-1])):
        text = " ".join(lines[start:])
        end = text if len(text) <= _LONGEST_QUOTE else f"…{text[1 - _LONGEST_QUOTE :]}"
        return AgentStatus(AgentState.IDLE, StateCause.QUESTION, quote=quoted(end))
    return AgentStatus(AgentState.IDLE)


def failure(message: str, written: MessageTime, *, dates_other_days: bool = False) -> AgentStatus:
    """The limit or error that the message tells of."""
    text = quoted(message)
    is_spent = re.search(_SPENT, text, re.IGNORECASE)
    if is_spent or re.search(_LIMIT, text, re.IGNORECASE):
        until = reset_time(text, written, dates_other_days=dates_other_days)
        if is_spent and until is None:  # with a reset, the money only paid for work past the plan's limit
            return AgentStatus(AgentState.ERROR, StateCause.CREDIT, quote=text)
        return AgentStatus(AgentState.LIMITED, until=until, quote=text)
    causes = (cause for cause, pattern in _CAUSES.items() if re.search(pattern, text, re.IGNORECASE))
    return AgentStatus(AgentState.ERROR, next(causes, StateCause.OTHER), quote=text)


def reset_time(text: str, written: MessageTime, *, dates_other_days: bool = False) -> float | None:
    """A time of day alone means its next occurrence, or that day's if the agent dates every other day."""
    if found := re.search(_DURATION, text, re.IGNORECASE):
        parts = re.findall(r"([\d.]+) ?([dhms])", found[1].lower())
        return written.at + sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not (found := re.search(_CLOCK_TIME, text, re.IGNORECASE)):
        return None
    try:
        zone = _zone((found["zone"] or "").replace(" ", ""), found["offset"] or "", written.zone)
        start = datetime.fromtimestamp(written.at, zone)
        moments = [at for day in _days(found, start, dates_other_days) for at in _moments(day, start)]
        return next((at for at in moments if at >= written.at - _CUT_OFF), moments[-1])
    except (ValueError, LookupError, OSError, OverflowError):  # no such date or zone
        return None


def _days(found: re.Match[str], start: datetime, dates_other_days: bool) -> list[datetime]:
    """That time of day, on each day that may be meant."""
    hour = int(found["hour"])
    if found["half"]:
        hour = hour % 12 + (12 if found["half"].lower() == "pm" else 0)
    moment = start.replace(hour=hour, minute=int(found["minute"] or 0), second=0, microsecond=0)
    if found["month"]:
        month = _MONTHS.index(found["month"].lower()) + 1
        nearest_year = start.year + round((start.month - month) / 12)
        return [moment.replace(year=int(found["year"] or nearest_year), month=month, day=int(found["day"]))]
    return [moment] if dates_other_days else [moment, moment + timedelta(days=1)]


def _moments(shown: datetime, start: datetime) -> list[float]:
    """When the clock shows this, earliest first. It does so twice in the hour that the clocks repeat."""
    first, second = (shown.replace(fold=fold).timestamp() for fold in (0, 1))
    if first <= second:
        return [first, second]
    # The clocks skip it. It is then read as if they had not changed yet, unless they have.
    return [first if start < shown else second]


def _zone(named: str, offset: str, agents: str) -> tzinfo:
    from zoneinfo import ZoneInfo  # slow to import, and seldom needed

    if offset:
        return _fixed_zone(offset[3:] or "0")
    name = named or agents.removeprefix(":") or "/etc/localtime"
    if posix := re.fullmatch(r"(?:[A-Za-z]{3,}|<[^>]+>)([+-]?\d+(?::\d\d)?)", name):
        return timezone(-_fixed_zone(posix[1]).utcoffset(None))  # TZ counts westwards
    if name == "UTC":
        return UTC
    if named or not name.startswith("/"):
        return ZoneInfo(name)
    try:
        with open(name, "rb") as file:
            return ZoneInfo.from_file(file)
    except FileNotFoundError:  # as the C library does
        return UTC


def _fixed_zone(offset: str) -> timezone:
    hours, _, minutes = offset.lstrip("+-").partition(":")
    size = timedelta(hours=int(hours), minutes=int(minutes or 0))
    return timezone(-size if offset.startswith("-") else size)
