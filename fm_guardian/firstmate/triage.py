"""What a wake of firstmate's watcher asks of the away daemon. Pure."""

import re

from fm_guardian.home import triage
from fm_guardian.home.queue import Wake
from fm_guardian.home.triage import Handling, Ruling
from fm_guardian.settings import Settings

_SIGNALLED = re.compile(r"(?:^|[/ ])([^/ ]{1,255})\.(?:status|turn-ended)(?= |$)")
_WEDGE = re.compile(r"idle \d+s, possible wedge, escalation (?!.*blocked-on-prompt: )")
_DECLARED_WAIT = re.compile(r"paused \d+s, awaiting(?!.*blocked-on-prompt: )")
# Says only that the watcher was down, which every restart of it does.
_RESURFACE = "check: rearm-resurface"


def judge(wake: Wake, settings: Settings) -> Ruling:
    """Firstmate's rows differ from ours in three ways. The common rules decide the rest."""
    common = triage.judge(wake, settings)
    if common.handling in (Handling.DROP, Handling.LINE):
        return common
    word, _, rest = (part.strip() for part in wake.payload.partition(":"))
    if word in ("signal", "needs-decision") and (tasks := _SIGNALLED.findall(rest)):
        return Ruling(Handling.READ, tasks=tuple(tasks))  # it names the logs, and not their lines
    if word == "stale" and rest:  # in away mode it reports an idle pane at once, and leaves the wait to us
        window, _, remark = rest.partition(" (")
        if not remark or _DECLARED_WAIT.match(remark):
            return Ruling(Handling.STALE, window)
        if _WEDGE.match(remark):
            return Ruling(Handling.WEDGE, rest, (window,))
        return Ruling(Handling.ESCALATE, rest)  # a remark that we do not know, in its own words
    return Ruling(Handling.ONCE, wake.payload) if wake.payload == _RESURFACE else common
