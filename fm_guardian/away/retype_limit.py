"""The limit on typing a digest again: what was typed without confirmation, and what may be tried next."""

from enum import StrEnum
from typing import NamedTuple

from fm_guardian.away import buffer
from fm_guardian.home.layout import Home
from fm_guardian.host import files, records
from fm_guardian.settings import Settings

FAILED = ".subsuper-inject-failed"
CAPPED = ".subsuper-inject-capped"
MOST_TRIES = 2
_RETRY_WITHOUT_MAX_DEFER = 300


class DeliveryStep(StrEnum):
    BATCHING = "batching"  # wait for more items to share the digest
    TYPE = "type"
    FINISH = "finish"  # send Enter for a digest that was pasted
    AWAIT_RETRY = "await-retry"
    RETRY = "retry"
    CAPPED = "capped"  # no more keys for these items
    NEW_ITEMS = "re-arm"  # they get a digest of their own, which points to the earlier ones


class TypedDigest(NamedTuple):
    """A digest that was typed, and not yet seen to be taken. It is on disk before the paste."""

    content: str  # `buffer.content_id` up to `end`
    end: int
    text: str
    tries: int
    at: float
    entered: bool  # Enter was sent for it
    turn_failed: bool = False  # the agent took it, but that turn ended at a limit or in an error
    own_wait_until: float = 0  # the reset after which the agent will run that turn again by itself


def read(home: Home) -> TypedDigest | None:
    """The typed digest, as long as the buffer still starts with its items."""
    typed = records.load(TypedDigest, home.file(FAILED))
    return typed if typed and typed.end > 0 and buffer.content_id(home, typed.end) == typed.content else None


def write(home: Home, typed: TypedDigest | None) -> None:
    if typed:
        records.save(home.file(FAILED), typed)
    else:
        files.remove(home.file(FAILED))


def is_capped(home: Home, typed: TypedDigest | None) -> bool:
    return typed is not None and files.read_text(home.file(CAPPED)).strip() == typed.content


def cap(home: Home, typed: TypedDigest) -> None:
    files.write(home.file(CAPPED), f"{typed.content}\n")


def clear(home: Home) -> None:
    files.remove(home.file(FAILED))
    files.remove(home.file(CAPPED))


def first_due(since: float, settings: Settings) -> float:
    """When an item that came at `since` has waited long enough for others."""
    return since + min(settings.batch, settings.max_defer or settings.batch)


def retry_due(typed: TypedDigest, since: float, settings: Settings) -> float:
    """The first time after the try at which the oldest item's age is a multiple of `max_defer`."""
    window = settings.max_defer or _RETRY_WITHOUT_MAX_DEFER
    return since + window * (max(0, typed.at - since) // window + 1)


def next_deadline(typed: TypedDigest | None, since: float, now: float, settings: Settings) -> float:
    """The next wall time at which `decide`, or the need for an alarm, can change by itself."""
    times = [first_due(since, settings), since + settings.max_defer]
    if typed:
        times += [retry_due(typed, since, settings), first_due(typed.at, settings)]
    return min((each for each in times if each > now), default=float("inf"))


def decide(
    typed: TypedDigest | None, *, capped: bool, distinct: bool, since: float, now: float, settings: Settings
) -> DeliveryStep:
    """`since` is when the oldest item came. `distinct`: the buffer holds something new since the try."""
    if typed is None:
        return DeliveryStep.TYPE if now >= first_due(since, settings) else DeliveryStep.BATCHING
    if typed.turn_failed and not capped and typed.tries < MOST_TRIES:
        return DeliveryStep.RETRY  # as soon as the agent can act again
    clock_stepped_back = now < typed.at
    if distinct and (clock_stepped_back or now >= first_due(typed.at, settings)):
        return DeliveryStep.NEW_ITEMS
    if capped:
        return DeliveryStep.CAPPED
    if typed.tries >= MOST_TRIES:
        return DeliveryStep.FINISH  # a crash came between the last try and its cap
    if clock_stepped_back or now >= retry_due(typed, since, settings):
        return DeliveryStep.RETRY
    return DeliveryStep.AWAIT_RETRY if typed.entered else DeliveryStep.FINISH
