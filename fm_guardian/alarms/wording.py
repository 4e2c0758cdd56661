"""The text of a message. Pure."""

import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

from fm_guardian.alarms.incidents import Incident, sentence
from fm_guardian.alarms.kinds import TEST
from fm_guardian.alarms.outbox import Entry
from fm_guardian.host.text import counted, format_duration, printable

BODY_LIMIT = 1900  # characters; the chat services take 2000
_NAMES_LIMIT = 300


class Message(NamedTuple):
    tone: Literal["failure", "success", "info"]
    title: str
    body: str  # a line for each incident
    home: str  # the first one's

    @property
    def summary(self) -> str:
        return self.body.replace("\n", " | ")


def compose(entries: Sequence[Entry], host: str, now: float) -> Message:
    """One message for entries that are all tests, all recoveries, or all alarms and reminders."""
    first = entries[0]
    homes = {entry.incident.home for entry in entries}
    subject = _name(first.incident) if len(homes) == 1 else counted(len(homes - {""}), "home")
    if len(homes) > 1 and "" in homes:
        subject += " and the guardian"
    tone: Literal["failure", "success", "info"]
    if first.incident.kind == TEST:
        tone, news = "info", "test alarm"
    elif first.decision.message == "recovery":
        tone, news = "success", f"{subject} recovered"
    else:
        still = "still " if all(entry.decision.message == "reminder" for entry in entries) else ""
        tone, news = "failure", f"{subject} {still}{'needs' if len(homes) == 1 else 'need'} attention"
    lines: list[str] = []
    for at, entry in enumerate(entries):
        line = printable(_line(entry, now), BODY_LIMIT - _NAMES_LIMIT - 100)
        if lines and len("\n".join([*lines, line])) > BODY_LIMIT - _NAMES_LIMIT - 100:
            names = printable(", ".join(_name(rest.incident) for rest in entries[at:]), _NAMES_LIMIT)
            lines.append(f"And {len(entries) - at} more: {names}. See `fm-guardian status`.")
            break
        lines.append(line)
    return Message(
        tone, printable(f"fm-guardian on {host}: {news}", 200), "\n".join(lines), first.incident.home
    )


def _name(incident: Incident) -> str:
    return os.path.basename(incident.home) or "the guardian"


def _line(entry: Entry, now: float) -> str:
    incident, message = entry.incident, entry.decision.message
    who, cause, lasted = (
        incident.home or "fm-guardian",
        sentence(incident.cause),
        format_duration(incident.lasted(now)),
    )
    if incident.kind == TEST:
        return cause
    if message == "recovery":
        return f"Recovered after {lasted}: {who}. It was: {cause}"
    if incident.closed is not None:
        return f"{who}: {cause} It lasted {lasted} and ended {format_duration(now - incident.closed)} ago."
    flapping = " It keeps coming back, so you will hear of its end only once that holds." * bool(
        incident.flaps
    )
    still = "Still: " if message == "reminder" else ""
    return f"{still}{who}: {cause} It has lasted {lasted}.{flapping} {incident.fix}".rstrip()
