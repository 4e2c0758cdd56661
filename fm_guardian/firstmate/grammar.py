"""Firstmate's status lines, where they say more than `home.status` knows. Pure.

A word that we do not recognise needs attention, so this is safe on a checkout of any age.
"""

import calendar
import contextlib
import re
import time

from fm_guardian.home import status
from fm_guardian.settings import Settings

_ROUTINE = ("working", "note", "paused", "resolved", "captain-held")
_EVENT = re.compile(r"[a-z][a-z-]*(\s*\[[^\[\]]*\]|\s+corr=\S*?)*\s*:(\s|$)")
_UNTIL = re.compile(r"\buntil (\d{4}-\d\d-\d\dT\d\d:\d\d)(:\d\d)?Z")


def needs_attention(line: str, settings: Settings) -> bool:
    """Also true of a verb that we do not know, as in `parked: x`, and of one with a malformed tag."""
    if status.is_relevant(line, settings):
        return True
    is_routine = status.verb(line) in (*_ROUTINE, settings.paused_verb)
    return not settings.captain_re and not is_routine and bool(_EVENT.match(line))


def is_event(line: str, settings: Settings) -> bool:
    """Whether the line says where its task stands. Any other line is prose that continues the one before."""
    return bool(_EVENT.match(line)) or status.is_paused(line, settings) or status.is_relevant(line, settings)


def paused_until(line: str) -> float | None:
    """The time in `paused: ... until 2026-12-01T09:30Z`."""
    if found := _UNTIL.search(line):
        with contextlib.suppress(ValueError):
            return calendar.timegm(time.strptime(found[1] + (found[2] or ":00"), "%Y-%m-%dT%H:%M:%S"))
    return None
