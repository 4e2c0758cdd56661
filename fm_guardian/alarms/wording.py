"""The text of a message. Pure."""

import os
import re
from collections.abc import Iterator, Sequence

from fm_guardian.alarms import grouping, kinds
from fm_guardian.alarms.channel_types import Message, Tone
from fm_guardian.alarms.history import MessageKind
from fm_guardian.alarms.incidents import Incident, sentence
from fm_guardian.alarms.outbox import OutboxEntry
from fm_guardian.host.text import counted, format_duration, printable

BODY_LIMIT = 1900  # characters; the chat services take 2000
_NAMES_LIMIT = 300
_LINES_LIMIT = BODY_LIMIT - _NAMES_LIMIT - 100  # leaves room for the line that names the rest
_MOST_LINES_FOR_A_CAUSE = 3
_HEADLINE_LIMIT = 70


def compose(entries: Sequence[OutboxEntry], host: str, now: float) -> Message:
    """One message for entries that are a summary, all tests, all recoveries, or all alarms and reminders."""
    first, tone = entries[0], _tone(entries)
    if first.incident.kind == kinds.SUMMARY:
        title, _, body = first.incident.cause.partition("\n")
        return Message(tone, title, body, "", urgent=False)
    is_test = first.incident.kind == kinds.TEST
    title = printable(f"fm-guardian on {host}: test alarm" if is_test else _title(entries, tone), 200)
    body = _body(entries, printable(host, 64), now)
    return Message(tone, title, body, first.incident.home, urgent=is_test or tone is Tone.FAILURE)


def _title(entries: Sequence[OutboxEntry], tone: Tone) -> str:
    """Who, and what."""
    about = [entry.incident for entry in entries]
    subject, origins = _subject(about), {grouping.origin_of(each) for each in about}
    if entries[0].decision.message == MessageKind.RECOVERY:
        unguarded = [each.left_unguarded for each in about]
        if any(unguarded):
            return f"{subject} no longer guarded" if all(unguarded) else f"{subject}: news"
        return f"{subject} recovered"
    if len(about) == 1:
        what = _headline(about[0])
    elif len(origins) == 1 and "" not in origins:
        what = origins.pop()
    else:
        what = "news" if tone is Tone.INFO else counted(len(about), "problem")
    still = "Still: " if all(entry.decision.message == MessageKind.REMINDER for entry in entries) else ""
    return f"{still}{subject}: {what}"


def _headline(incident: Incident) -> str:
    """The first clause of its cause, with no name and no quote."""
    cause = incident.cause.partition(": ")[2] if kinds.agent_name(incident.kind) else incident.cause
    return printable(re.split(r'[;.] |: "| \(', cause)[0], _HEADLINE_LIMIT)


def _subject(about: Sequence[Incident]) -> str:
    agents = {kinds.agent_name(incident.kind) for incident in about} - {""}
    homes = {incident.home for incident in about if not kinds.agent_name(incident.kind)}
    if len(agents) + len(homes) == 1:
        return name_of(about[0])
    groups = ((agents, "agent"), (homes - {""}, "home"))
    parts = [counted(len(group), noun) for group, noun in groups if group]
    return " and ".join([*parts, "fm-guardian"] if "" in homes else parts)


def _tone(entries: Sequence[OutboxEntry]) -> Tone:
    if all(map(_is_quiet, entries)):
        return Tone.INFO
    return Tone.SUCCESS if entries[0].decision.message == MessageKind.RECOVERY else Tone.FAILURE


def _is_quiet(entry: OutboxEntry) -> bool:
    return kinds.look_up(entry.incident.kind).urgency == kinds.Urgency.QUIET


def _body(entries: Sequence[OutboxEntry], host: str, now: float) -> str:
    """What needs a person comes first. Those that do not fit are counted and named in a last line."""
    parts = list(_by_cause(sorted(entries, key=_is_quiet)))
    lines: list[str] = []
    for at, part in enumerate(parts):
        where = "" if lines else f" on {host}"
        line = _line(part[0], where, now) if len(part) == 1 else _cause_line(part, where, now)
        line = printable(line, _LINES_LIMIT)
        if lines and len("\n".join([*lines, line])) > _LINES_LIMIT:
            rest = [entry for later in parts[at:] for entry in later]
            lines.append(f"And {len(rest)} more: {_names(rest)}. See `fm-guardian status`.")
            break
        lines.append(line)
    return "\n".join(lines)


def _by_cause(entries: Sequence[OutboxEntry]) -> Iterator[list[OutboxEntry]]:
    """The entries of each line: a few with one cause keep a line each, and many share one."""
    groups: dict[str, list[OutboxEntry]] = {}
    for at, entry in enumerate(entries):
        origin = "" if entry.incident.left_unguarded else grouping.origin_of(entry.incident)
        groups.setdefault(origin or str(at), []).append(entry)
    for group in groups.values():
        yield from [group] if len(group) > _MOST_LINES_FOR_A_CAUSE else ([entry] for entry in group)


def name_of(incident: Incident) -> str:
    return kinds.agent_name(incident.kind) or os.path.basename(incident.home) or "fm-guardian"


def _names(entries: Sequence[OutboxEntry]) -> str:
    return printable(", ".join(dict.fromkeys(name_of(entry.incident) for entry in entries)), _NAMES_LIMIT)


def _cause_line(group: Sequence[OutboxEntry], where: str, now: float) -> str:
    about = [entry.incident for entry in group]
    who, origin = f"{_subject(about)} ({_names(group)})", grouping.origin_of(about[0])
    lasted = format_duration(max(each.lasted(now) for each in about))
    if group[0].decision.message == MessageKind.RECOVERY:
        return f"Recovered after {lasted}: {who}. It was: {origin}."
    if kinds.look_up(about[0].kind).is_notice:
        return f"{who}: {origin}."
    still = "Still: " if any(entry.decision.message == MessageKind.REMINDER for entry in group) else ""
    return f"{still}{who}: {origin}. It has lasted {lasted}{where}. See `fm-guardian status`."


def _line(entry: OutboxEntry, where: str, now: float) -> str:
    incident, message = entry.incident, entry.decision.message
    who = incident.home or "fm-guardian"
    cause, lasted = sentence(incident.cause), format_duration(incident.lasted(now))
    if incident.kind == kinds.TEST:
        return cause
    head = f"{who}: "
    if agent := kinds.agent_name(incident.kind):  # its cause begins with its name
        who, head = agent, f"{incident.home}: " if incident.home else ""
    if message == MessageKind.RECOVERY:
        if incident.left_unguarded:
            return f"No longer guarded: {who}. It was: {cause}"
        return f"Recovered after {lasted}: {who}. It was: {cause}"
    if kinds.look_up(incident.kind).is_notice:
        return f"{head}{cause}"
    if incident.closed is not None:
        return (
            f"{head}{cause} It lasted {lasted}{where} and ended {format_duration(now - incident.closed)} ago."
        )
    flapping = ""
    if incident.flaps:
        flapping = " This has happened before, so its recovery notice waits until the recovery holds."
    still = "Still: " if message == MessageKind.REMINDER else ""
    return f"{still}{head}{cause} It has lasted {lasted}{where}.{flapping} {incident.fix}".rstrip()
