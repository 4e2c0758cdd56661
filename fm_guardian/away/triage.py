"""What a wake asks of the daemon. Pure."""

import re
from typing import Literal, NamedTuple

from fm_guardian.settings import Settings

_OWN_SIGNAL = re.compile(r"signal: ([^/]+?\.(status|turn-ended)): (.*)")
_SIGNALLED = re.compile(r"(?:^|[/ ])([^/ ]{1,255})\.(?:status|turn-ended)(?= |$)")
_WEDGE = re.compile(r"stale: .* \(idle \d+s, possible wedge, escalation ")
# Says only that firstmate's watcher was down, which every restart of it does.
_RESURFACE = "check: rearm-resurface"


class Ruling(NamedTuple):
    """
    drop      routine
    escalate  `text` is the item
    once      the same, unless it has been escalated in this stay
    line      `text` is a line of the status log `subjects[0]`
    read      the logs of the tasks in `subjects` have changed
    stale     the window `text` is idle
    """

    action: Literal["drop", "escalate", "once", "line", "read", "stale"]
    text: str = ""
    subjects: tuple[str, ...] = ()


def is_skipped(payload: str, settings: Settings) -> bool:
    return any(prefix.strip() and payload.startswith(prefix.strip()) for prefix in settings.skip.split("|"))


def judge(payload: str, settings: Settings, *, checkout: bool) -> Ruling:
    kind, _, rest = (part.strip() for part in payload.partition(":"))
    if is_skipped(payload, settings) or kind == "heartbeat":
        return Ruling("drop")
    if own := _OWN_SIGNAL.fullmatch(payload):
        # Our watcher queues a turn's end only when the worker said nothing, and then says no more of it.
        return Ruling("line", own[3], (own[1],)) if own[2] == "status" else Ruling("escalate", rest)
    if kind in ("signal", "needs-decision") and (found := _SIGNALLED.findall(rest)):
        return Ruling("read", subjects=tuple(found))
    if kind == "stale" and rest:
        if not checkout:  # our watcher has already waited
            return Ruling("escalate", payload)
        return Ruling("escalate", rest) if _WEDGE.match(payload) else Ruling("stale", rest.partition(" (")[0])
    if kind == "check":
        return Ruling("once" if payload == _RESURFACE else "escalate", payload)
    return Ruling("once", f"unknown wake: {payload}")
