"""What a wake asks of the away daemon. Pure. A checkout adds rules for the wakes of its own watcher."""

from enum import StrEnum
from typing import NamedTuple

from fm_guardian.home import status
from fm_guardian.home.queue import Wake, subject_of
from fm_guardian.settings import Settings


class Handling(StrEnum):
    DROP = "drop"  # routine
    ESCALATE = "escalate"  # `text` is the item
    ONCE = "once"  # the same, unless it has been escalated in this stay
    LINE = "line"  # `text` is a line of the status log of `tasks[0]`
    READ = "read"  # the status logs of `tasks` have changed
    STALE = "stale"  # the window `text` is idle
    WEDGE = "wedge"  # `text` is the item, unless the task in the window `tasks[0]` has declared a wait


class Ruling(NamedTuple):
    handling: Handling
    text: str = ""
    tasks: tuple[str, ...] = ()


def is_skipped(payload: str, settings: Settings) -> bool:
    return any(prefix.strip() and payload.startswith(prefix.strip()) for prefix in settings.skip.split("|"))


def judge(wake: Wake, settings: Settings) -> Ruling:
    """For the rows of our own watcher and checks. What is not recognised is escalated in its own words."""
    payload, subject = wake.payload, subject_of(wake.key)
    word, _, rest = (part.strip() for part in payload.partition(":"))
    if is_skipped(payload, settings) or word == "heartbeat":
        return Ruling(Handling.DROP)
    if word == "signal" and rest.startswith(f"{subject}: "):
        if subject.endswith(status.STATUS):
            task_id = subject.removesuffix(status.STATUS)
            return Ruling(Handling.LINE, rest.removeprefix(f"{subject}: "), (task_id,))
        return Ruling(Handling.ESCALATE, rest)  # a turn that ended in silence
    if word == "check" or (word == "stale" and rest):  # our watcher calls a pane stale only after waiting
        return Ruling(Handling.ESCALATE, payload)
    return unknown(payload)


def unknown(payload: str) -> Ruling:
    return Ruling(Handling.ONCE, f"unknown wake: {payload}")
