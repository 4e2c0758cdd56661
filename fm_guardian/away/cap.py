"""The retype cap: what has been typed without confirmation, and what may be tried next."""

import json
from typing import Literal, NamedTuple

from fm_guardian.away import buffer
from fm_guardian.home.layout import Home
from fm_guardian.host import files
from fm_guardian.settings import Settings

FAILED = ".subsuper-inject-failed"
CAPPED = ".subsuper-inject-capped"
MOST_TRIES = 2
_RETRY_WITHOUT_MAX_DEFER = 300

Step = Literal["batching", "type", "finish", "await-retry", "retry", "capped", "re-arm"]


class Attempt(NamedTuple):
    content: str  # the address of the buffer up to `end`
    end: int
    text: str  # what was typed
    tries: int
    at: float
    entered: bool  # Enter was sent for it


def read(home: Home) -> Attempt | None:
    """The attempt, while the buffer still starts with its content."""
    try:
        stored = json.loads(files.read_text(home.file(FAILED)))
        attempt = Attempt(*(kind(stored[name]) for name, kind in Attempt.__annotations__.items()))
    except (ValueError, LookupError, TypeError):
        return None
    return attempt if attempt.end > 0 and buffer.address(home, attempt.end) == attempt.content else None


def write(home: Home, attempt: Attempt | None) -> None:
    if attempt:
        files.write(home.file(FAILED), json.dumps({"version": 1, **attempt._asdict()}) + "\n")
    else:
        files.remove(home.file(FAILED))


def is_capped(home: Home, attempt: Attempt | None) -> bool:
    return attempt is not None and files.read_text(home.file(CAPPED)).strip() == attempt.content


def cap(home: Home, attempt: Attempt) -> None:
    files.write(home.file(CAPPED), f"{attempt.content}\n")


def clear(home: Home) -> None:
    files.remove(home.file(FAILED))
    files.remove(home.file(CAPPED))


def first_due(since: float, settings: Settings) -> float:
    return since + min(settings.batch, settings.max_defer or settings.batch)


def retry_due(attempt: Attempt, since: float, settings: Settings) -> float:
    """The first max-defer mark of the oldest item that follows the attempt."""
    window = settings.max_defer or _RETRY_WITHOUT_MAX_DEFER
    return since + window * (max(0, attempt.at - since) // window + 1)


def decide(
    attempt: Attempt | None, *, capped: bool, distinct: bool, since: float, now: float, settings: Settings
) -> Step:
    """`distinct`: the buffer holds something new since the attempt."""
    if attempt is None:
        return "type" if now >= first_due(since, settings) else "batching"
    stepped_back = now < attempt.at
    if distinct and (stepped_back or now >= first_due(attempt.at, settings)):
        return "re-arm"
    if capped:
        return "capped"
    if attempt.tries >= MOST_TRIES:
        return "finish"  # a crash came before the cap
    if stepped_back or now >= retry_due(attempt, since, settings):
        return "retry"
    return "await-retry" if attempt.entered else "finish"
