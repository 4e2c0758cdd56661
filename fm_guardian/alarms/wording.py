"""The text of a message, made from its incidents' fields. Pure."""

import shlex
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from fm_guardian.alarms import grouping, kinds
from fm_guardian.alarms.history import MessageKind
from fm_guardian.alarms.incidents import Incident, Outcome, named_cause, sentence
from fm_guardian.alarms.message import Message, Tone
from fm_guardian.alarms.policy import OutboxEntry, Volume
from fm_guardian.host.clock import Instant
from fm_guardian.host.text import counted, format_duration, printable
from fm_guardian.store.requests import RequestKind, Settled

BODY_LIMIT = 1900  # characters; the chat services take 2000
SEPARATOR = len(" | ")  # what joins the lines for a channel that takes only one
_MOST_WHOLE_LINES = 3  # of one cause; more share a line that says it once
_MOST_FIXES = 40  # of one cause; more would take many messages, so `status` has them
_HEADLINE_LIMIT = 70
_STANDSTILL_LIMIT = 300
_SEE_STATUS = "`fm-guardian status` says what to do for each."


class Ending(NamedTuple):
    """The words for an outcome that gets a notice."""

    title: str
    sentence: str = ""


_ENDINGS = {
    Outcome.WENT_ON: Ending("recovered", " It went on."),
    Outcome.RESTORED: Ending("recovered", " It was restored."),
    Outcome.GIVEN_UP: Ending("given up", " It did not come back within a day."),
    Outcome.UNWATCHED: Ending("no longer watched"),
    Outcome.UNGUARDED: Ending("no longer guarded", " It was not repaired, but has left the fleet."),
}


class Page(NamedTuple):
    """One message, and the entries that it names."""

    entries: list[OutboxEntry]
    message: Message


def first_page(entries: Sequence[OutboxEntry], host: str, now: Instant) -> Page:
    """A message for as many entries as fit, those that need a person first. The rest go in the next one.

    The entries are a summary, all tests, all recoveries, or all alarms and reminders.
    """
    first = entries[0].incident
    if first.kind == kinds.SUMMARY:
        return Page(list(entries), Message(Tone.INFO, first.headline, first.cause, "", urgent=False))
    named: list[OutboxEntry] = []
    lines: list[str] = []
    is_standstill = entries[0].volume is Volume.STANDSTILL
    limit = BODY_LIMIT - (_STANDSTILL_LIMIT + SEPARATOR if is_standstill else 0)
    for part, is_brief in _parts(sorted(entries, key=_is_quiet)):
        where = "" if lines else f" on {printable(host, 64)}"
        room = limit - sum(len(line) + SEPARATOR for line in lines)
        count, fitted = _most_that_fit(part, is_brief, where, now, room)
        if not (count or lines):
            count, fitted = 1, [printable(_line(part[0], where, now), limit)]
        named, lines = named + part[:count], lines + fitted
        if count < len(part):
            break
    is_test, tone = first.kind == kinds.TEST, _tone(named)
    title = printable(f"fm-guardian on {host}: test alarm" if is_test else _title(named, tone), 200)
    if is_standstill:
        title += "; no agent is working"
        lines.append(_standstill([*(e.incident for e in entries if e not in named), *named[0].also_waiting]))
    urgent = any(entry.is_loud for entry in named)
    return Page(named, Message(tone, title, "\n".join(lines), named[0].incident.home, urgent))


def _standstill(others: Sequence[Incident]) -> str:
    """Why a message is loud in quiet hours, and who else waits."""
    names = list(dict.fromkeys(each.name for each in others))
    waiting = f" {len(names)} more waiting for you: {', '.join(names)}." if names else ""
    return printable(f"No agent is seen working or due to go on.{waiting}", _STANDSTILL_LIMIT)


def buttons_for(incident: Incident) -> Message:
    """For an incident that has been told, and whose buttons no message has. It is quiet."""
    title, body = f"{_short_name(incident)}: {_headline(incident)}", sentence(named_cause(incident))
    return Message(Tone.INFO, title, f"{body} {incident.fix}", incident.home, urgent=False, only_whole=True)


def outcome(settled: Settled, *, takes_text: bool) -> Message:
    """For whoever gave an answer. It quotes only the option that they chose."""
    request, has_failed = settled.request, bool(settled.answer.problem)
    what = printable(request.text, 100) if request.kind is RequestKind.OPTION else request.kind.capitalize()
    body = sentence(f"Your answer: {what}. Outcome: {settled.outcome}")
    if settled.ends_turn:
        say = f"fm-guardian agent say {shlex.quote(request.name)} TEXT"
        how = "reply to this message" if takes_text else f"run `{say}`"
        body += f" That usually ends its turn. To tell it what to do next, {how}."
    title = f"{request.name}: {printable(settled.outcome, _HEADLINE_LIMIT)}"
    tone = Tone.FAILURE if has_failed else Tone.SUCCESS
    return Message(tone, title, printable(body, BODY_LIMIT), "", urgent=False)


def _title(entries: Sequence[OutboxEntry], tone: Tone) -> str:
    """Who, and what."""
    about = [entry.incident for entry in entries]
    subject = _subject(about)
    if _is_recovery(entries[0]):
        endings = {_ending(each).title for each in about}
        return f"{subject} {endings.pop()}" if len(endings) == 1 else f"{subject}: news"
    origins, headlines = set(map(_origin, about)), set(map(_headline, about))
    if len(about) > 1 and len(origins) == 1 and "" not in origins:
        what = origins.pop()
    elif len(headlines) == 1:
        what = headlines.pop()
    else:
        what = "news" if tone is Tone.INFO else counted(len(about), "problem")
    return f"{_still(entries)}{subject}: {what}"


def _headline(incident: Incident) -> str:
    return printable(
        incident.headline or kinds.look_up(incident.kind).headline or incident.cause, _HEADLINE_LIMIT
    )


def _origin(incident: Incident) -> str:
    code = grouping.event_of(incident) or incident.shared_cause
    return incident.origin or kinds.SHARED_CAUSES.get(code, "")


def _ending(incident: Incident) -> Ending:
    return _ENDINGS.get(incident.outcome, Ending("recovered"))


def _short_name(incident: Incident) -> str:
    """Such as `fix-login (shop)`."""
    return (
        incident.agent._replace(harness="", is_session=False).full_name if incident.agent else incident.name
    )


def _subject(about: Sequence[Incident]) -> str:
    agents = {_short_name(each) for each in about if each.agent}
    homes = {each.home for each in about if not each.agent}
    if len(agents) + len(homes) == 1:
        return _short_name(about[0])
    groups = ((agents, "agent"), (homes - {""}, "home"))
    parts = [counted(len(group), noun) for group, noun in groups if group]
    return " and ".join([*parts, "fm-guardian"] if "" in homes else parts)


def _tone(entries: Sequence[OutboxEntry]) -> Tone:
    if all(map(_is_quiet, entries)):
        return Tone.INFO
    if not _is_recovery(entries[0]):
        return Tone.FAILURE
    return Tone.SUCCESS if all(entry.incident.outcome.is_recovery for entry in entries) else Tone.INFO


def _is_quiet(entry: OutboxEntry) -> bool:
    return kinds.is_quiet(entry.incident.kind)


def _is_recovery(entry: OutboxEntry) -> bool:
    return entry.decision.message == MessageKind.RECOVERY


def _still(entries: Sequence[OutboxEntry]) -> str:
    return "Still: " if all(entry.decision.message == MessageKind.REMINDER for entry in entries) else ""


def _parts(entries: Sequence[OutboxEntry]) -> Iterator[tuple[list[OutboxEntry], bool]]:
    """The entries that share a line, and whether that line is brief: it does not list each one's fix.

    A first message merges only equal words, unless one cause has stopped a crowd.
    """
    by_cause: dict[Hashable, list[OutboxEntry]] = {}
    for entry in entries:
        about = entry.incident
        code = about.agent.cause if about.agent else about.shared_cause
        key = (about.kind, code or about.cause, grouping.cause_key(about), about.outcome, _still([entry]))
        by_cause.setdefault(key, []).append(entry)
    for group in by_cause.values():
        merges_all = bool(_still(group)) or _is_recovery(group[0]) or len(group) > _MOST_FIXES
        by_words: dict[str, list[OutboxEntry]] = {}
        for entry in group:
            by_words.setdefault("" if merges_all else entry.incident.cause, []).append(entry)
        for part in by_words.values():
            if len(part) > _MOST_WHOLE_LINES:
                yield part, merges_all or _is_quiet(part[0])
            else:
                yield from (([entry], False) for entry in part)


def _most_that_fit(
    part: Sequence[OutboxEntry], is_brief: bool, where: str, now: Instant, room: int
) -> tuple[int, list[str]]:
    """How many of the part's entries fit in that room, and their lines."""
    for count in range(len(part), 0, -1):
        if count == 1:
            lines = [_line(part[0], where, now)]
        else:
            lines = _shared_lines(part[:count], is_brief, where, now)
        if len(" | ".join(lines)) <= room:
            return count, [printable(line) for line in lines]
    return 0, []


def _shared_lines(group: Sequence[OutboxEntry], is_brief: bool, where: str, now: Instant) -> list[str]:
    """One line for the cause. If the fixes differ, a line for each follows, unless it is to be brief."""
    about = [entry.incident for entry in group]
    first, names = about[0], ", ".join(dict.fromkeys(map(_short_name, about)))
    is_same = all(each.cause == first.cause for each in about)
    cause = sentence(first.cause if is_same else _origin(first) or _headline(first))
    who, lasted = f"{_subject(about)} ({names})", format_duration(max(each.lasted(now) for each in about))
    if _is_recovery(group[0]):
        return [_recovery(first, who, cause, lasted)]
    if kinds.look_up(first.kind).is_notice:
        return [f"{who}: {cause}"]
    if first.closed_at:
        return [f"{who}: {cause} It lasted {lasted}{where} and has ended."]
    what = f"{cause} It has lasted {lasted}{where}."
    if all(each.fix == first.fix for each in about):
        return [f"{_still(group)}{who}: {what} {first.fix}".rstrip()]
    if is_brief:
        return [f"{_still(group)}{who}: {what} {_SEE_STATUS}"]
    return [f"{_subject(about)}: {what}", *(f"{_short_name(each)}: {each.fix}" for each in about)]


def _recovery(incident: Incident, who: str, cause: str, lasted: str) -> str:
    ending = _ending(incident)
    return f"{ending.title.capitalize()} after {lasted}: {who}. It was: {cause}{ending.sentence}"


def _line(entry: OutboxEntry, where: str, now: Instant) -> str:
    incident = entry.incident
    cause, lasted = sentence(named_cause(incident)), format_duration(incident.lasted(now))
    if incident.kind == kinds.TEST:
        return cause
    if _is_recovery(entry):
        return _recovery(incident, incident.agent_name or incident.home or "fm-guardian", cause, lasted)
    if incident.home or not incident.agent:
        cause = f"{incident.home or 'fm-guardian'}: {cause}"
    if kinds.look_up(incident.kind).is_notice:
        return cause
    if incident.is_good_news:
        return f"{cause.removesuffix('.')}{where}. {incident.fix}"
    if incident.closed_at:
        ago = format_duration(now.since(incident.closed_at))
        return f"{cause} It lasted {lasted}{where} and ended {ago} ago."
    flapping = ""
    if incident.flaps:
        flapping = " This has happened before, so its recovery notice waits until the recovery holds."
    return f"{_still([entry])}{cause} It has lasted {lasted}{where}.{flapping} {incident.fix}".rstrip()
