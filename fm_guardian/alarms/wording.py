"""The text of a message. Pure."""

import os
from collections.abc import Sequence

from fm_guardian.alarms import kinds
from fm_guardian.alarms.channel_types import Message, Tone
from fm_guardian.alarms.history import MessageKind
from fm_guardian.alarms.incidents import Incident, sentence
from fm_guardian.alarms.outbox import OutboxEntry
from fm_guardian.host.text import counted, format_duration, printable

BODY_LIMIT = 1900  # characters; the chat services take 2000
_NAMES_LIMIT = 300
_LINES_LIMIT = BODY_LIMIT - _NAMES_LIMIT - 100  # leaves room for the line that names the rest


def compose(entries: Sequence[OutboxEntry], host: str, now: float) -> Message:
    """One message for entries that are all tests, all recoveries, or all alarms and reminders."""
    first = entries[0]
    subject, is_one = _subject([entry.incident for entry in entries])
    if first.incident.kind == kinds.TEST:
        news = "test alarm"
    elif first.decision.message == MessageKind.RECOVERY:
        news = f"{subject} recovered"
    elif _tone(entries) is Tone.INFO:
        news = f"news of {subject}"
    else:
        still = "still " if all(entry.decision.message == MessageKind.REMINDER for entry in entries) else ""
        news = f"{subject} {still}{'needs' if is_one else 'need'} attention"
    title = printable(f"fm-guardian on {host}: {news}", 200)
    return Message(_tone(entries), title, _body(entries, now), first.incident.home)


def _subject(about: Sequence[Incident]) -> tuple[str, bool]:
    """Whom the title names, and whether that is only one."""
    agents = {kinds.agent_name(incident.kind) for incident in about} - {""}
    homes = {incident.home for incident in about if not kinds.agent_name(incident.kind)}
    if len(agents) + len(homes) == 1:
        return _name(about[0]), True
    groups = ((agents, "agent"), (homes - {""}, "home"))
    parts = [counted(len(group), noun) for group, noun in groups if group]
    return " and ".join([*parts, "the guardian"] if "" in homes else parts), False


def _tone(entries: Sequence[OutboxEntry]) -> Tone:
    if all(kinds.look_up(entry.incident.kind).urgency == kinds.Urgency.QUIET for entry in entries):
        return Tone.INFO
    return Tone.SUCCESS if entries[0].decision.message == MessageKind.RECOVERY else Tone.FAILURE


def _body(entries: Sequence[OutboxEntry], now: float) -> str:
    """A line for each incident. Those that do not fit are counted and named in a last line."""
    lines: list[str] = []
    for at, entry in enumerate(entries):
        line = printable(_line(entry, now), _LINES_LIMIT)
        if lines and len("\n".join([*lines, line])) > _LINES_LIMIT:
            names = printable(", ".join(_name(rest.incident) for rest in entries[at:]), _NAMES_LIMIT)
            lines.append(f"And {len(entries) - at} more: {names}. See `fm-guardian status`.")
            break
        lines.append(line)
    return "\n".join(lines)


def _name(incident: Incident) -> str:
    return kinds.agent_name(incident.kind) or os.path.basename(incident.home) or "the guardian"


def _line(entry: OutboxEntry, now: float) -> str:
    incident, message = entry.incident, entry.decision.message
    who = incident.home or "fm-guardian"
    cause, lasted = sentence(incident.cause), format_duration(incident.lasted(now))
    if incident.kind == kinds.TEST:
        return cause
    head = f"{who}: "
    if agent := kinds.agent_name(incident.kind):  # its cause begins with its name
        who, head = agent, f"{incident.home}: " if incident.home else ""
    if message == MessageKind.RECOVERY:
        return f"Recovered after {lasted}: {who}. It was: {cause}"
    if kinds.look_up(incident.kind).is_notice:
        return f"{head}{cause}"
    if incident.closed is not None:
        return f"{head}{cause} It lasted {lasted} and ended {format_duration(now - incident.closed)} ago."
    flapping = ""
    if incident.flaps:
        flapping = " It keeps coming back, so you will hear of its end only once that holds."
    still = "Still: " if message == MessageKind.REMINDER else ""
    return f"{still}{head}{cause} It has lasted {lasted}.{flapping} {incident.fix}".rstrip()
