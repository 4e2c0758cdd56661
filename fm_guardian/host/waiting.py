"""Polling with a deadline, and backing off."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def poll_until(
    probe: Callable[[], T], timeout: float, interval: float = 0.1, done: Callable[[T], object] = bool
) -> T:
    """Call `probe` until its result is `done` or the time is up, and return the last result.

    The pauses grow to `interval`, so that a short wait ends quickly.
    """
    deadline, pause = time.monotonic() + timeout, min(interval, 0.002)
    while not done(result := probe()) and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 4, interval)
    return result


def backoff(first: float, doublings: int, longest: float = float("inf")) -> float:
    """`first`, doubled that many times, up to `longest`."""
    return min(first * 2.0 ** min(doublings, 40), longest)
