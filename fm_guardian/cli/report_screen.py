"""`report`, as a screen. The work comes first, and the guardian's own doings after it."""

import time
from collections.abc import Iterator

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fm_guardian.alarms.history import ChannelDelivery
from fm_guardian.alarms.incidents import named_cause
from fm_guardian.alarms.kinds import look_up
from fm_guardian.cli.output import wrapped
from fm_guardian.cli.screens import grid, lines, short_names, show, text
from fm_guardian.cli.strips import Strips
from fm_guardian.host.text import counted, format_duration, printable
from fm_guardian.operate import agent_history
from fm_guardian.operate.agent_history import AgentHistory, Segment, totals
from fm_guardian.operate.report import UNKNOWN, Report, Story
from fm_guardian.store.events import Event, LoggedEvent
from fm_guardian.store.requests import Settled

_MOST_ENTRIES = 12
_MOST_NOTES = 6
_ADVICE_WIDTH = 70
_LONGEST_QUOTE = 150
_SHORTEST_PERIOD = 120  # seconds
_ALARM = "alarm"  # a home can have one while its class is healthy
_HOME_MARKS = {
    "dead": "X",
    "skip": "!",
    _ALARM: "A",
    "lapsed": "~",
    UNKNOWN: "?",
    "paused": "p",
    "healthy": "=",
    "idle": ".",
    "remote-skip": "r",
}
_AGENT_MARKS = {
    "crashed": "X",
    "error": "E",
    "asking": "A",
    "stalled": "S",
    "limited": "L",
    "working": "#",
    UNKNOWN: "?",
    "idle": ".",
    "quit": "q",
}
_ACTIONS = {
    "rearm": "starting a watcher",
    "relaunch": "began a relaunch",
    "relaunch-failed": "a relaunch failed",
    "restart-hung": "restarted a service that hung",
    "restart-monitor": "restarted the monitor",
    "restore": "began a restore",
    "away-on": "away mode began",
    "away-off": "away mode ended",
}


def _day_and_time(at: float) -> str:
    return time.strftime("%a %H:%M", time.localtime(at))


def draw(report: Report) -> None:
    homes = [*report.homes, *(story.incident.home for story in report.stories)]
    names = short_names(filter(None, [*homes, *(event.home for _, event in report.other)])) | {"": "guardian"}
    start = _first_record(report)
    # A restore's notice would repeat the line under its agent's strip.
    stories = [each for each in report.stories if not look_up(each.incident.kind).is_notice]
    title = f"{_day_and_time(start)} to {_day_and_time(report.end)}: {counted(len(stories), 'incident')}"
    parts: list[Table | Padding | Text] = [text(title, "bold")]
    if report.agent_history:
        parts.append(text(agent_history.overview(report.agent_history)))
    if report.monitor_is_down:
        parts.append(text("The monitor is not running, so the agents' last states may be old.", "red"))
    parts += [Text(), *_waiting(report)]
    if report.agent_history:
        parts += [Text(), *_agents(report, Strips(start, report.end, _AGENT_MARKS))]
    if report.answers:
        parts += [Text(), text("Answers", "bold"), *map(_answer, report.answers)]
    if report.homes:
        parts += [Text(), *_homes(report, names, start)]
    for story in stories:
        name = story.incident.agent_name or names[story.incident.home]
        parts += [Text(), *_story(story, name)]
    if report.other:
        parts += [Text(), text("Also", "bold"), _entries(report.other, names)]
    show(*parts)


def _first_record(report: Report) -> float:
    """Where the strips begin. Nothing can be said of the time before the install."""
    firsts = [
        *report.first_seen.values(),
        *(story.incident.began for story in report.stories),
        *(one.start for each in report.agent_history for one in each.segments),
    ]
    return max(report.start, min(min(firsts, default=report.start), report.end - _SHORTEST_PERIOD))


def _waiting(report: Report) -> Iterator[Padding | Text]:
    yield text("Waiting for you", "bold red") if report.waiting else text("Nothing waits for you.")
    for each in report.waiting:
        words = text(f", for {format_duration(report.end - each.since)}: {each.words}")
        yield Padding.indent(Text.assemble(text(each.name, "bold"), words), 2)
        if each.fix:
            yield Padding.indent(_advice(each.fix), 4)


def _advice(fix: str) -> Text:
    return lines(*map(text, wrapped(fix, _ADVICE_WIDTH).split("\n")))


def _agents(report: Report, strips: Strips) -> Iterator[Text]:
    has_tokens = any(each.tokens for each in report.agent_history)
    yield strips.axis()
    for each in report.agent_history:
        yield strips.row(each.name, each.segments, f"worked {agent_history.worked_words(each.worked)}")
        if has_tokens:
            yield text(f"  {agent_history.token_words(each.tokens)}", "dim")
        notes = sorted(_notes(each), key=lambda note: note[0])
        if len(notes) > _MOST_NOTES:
            yield text(f"  ({len(notes) - _MOST_NOTES} earlier; --json has them all)", "dim")
        yield from (text(f"  {_day_and_time(at)} {words}") for at, words in notes[-_MOST_NOTES:])
    yield strips.legend()


def _notes(agent: AgentHistory) -> Iterator[tuple[float, str]]:
    for stop in agent.stops:
        yield stop.start, f"{agent_history.stop_words(stop)} ({format_duration(stop.end - stop.start)})"
    for restore in agent.restores:
        if restore.down_for is not None:
            doubt = f", and not continued: {restore.doubt}" if restore.doubt else ""
            yield restore.back_at, f"brought back after {format_duration(restore.down_for)} down{doubt}"
        else:
            yield (
                restore.at,
                f"not brought back: {restore.problem}" if restore.problem else "being brought back",
            )
    for at, event in agent.continuations:
        done = "continued" if event.action == agent_history.CONTINUED else "could not be continued"
        yield at, f"{done}: {event.shown}"


def _answer(settled: Settled) -> Padding:
    request, answer = settled
    what = f'{request.kind} "{printable(request.text, _LONGEST_QUOTE)}"' if request.text else request.kind
    rows = [f"{_day_and_time(request.at)} {request.name}: {what}, from {request.source}: {settled.outcome}"]
    rows += [f"  {printable(answer.about, _LONGEST_QUOTE)}"] if answer.about else []
    return Padding.indent(lines(*map(text, rows)), 2)


def _homes(report: Report, names: dict[str, str], start: float) -> Iterator[Text]:
    strips = Strips(start, report.end, _HOME_MARKS)
    yield strips.axis()
    for home, states in report.homes.items():
        guarded_from = max(start, report.first_seen.get(home, start))
        segments = [
            each._replace(start=max(each.start, guarded_from)) for each in states if each.end > guarded_from
        ]
        segments += _alarms(report, home, start)
        seconds = totals(segments) or {UNKNOWN: 0}
        worst = _ALARM if _ALARM in seconds else min(seconds, key=list(_HOME_MARKS).index)
        yield strips.row(names[home], segments, f"{worst} {format_duration(seconds[worst])}")
    yield strips.legend()
    if UNKNOWN in strips.used:
        yield text("Unknown: no pass ran, or the machine was off or asleep.", "dim")


def _alarms(report: Report, home: str, start: float) -> Iterator[Segment]:
    """When the home had an alarm of its own. Time under two at once counts once."""
    reached = start
    for incident in sorted((story.incident for story in report.stories), key=lambda each: each.began):
        last = incident.closed or report.end
        if incident.home == home and not incident.agent and last > reached:
            yield Segment(_ALARM, max(incident.began, reached), last)
            reached = last


def _event_words(event: Event) -> str:
    action = _ACTIONS.get(event.action, event.action.replace("-", " "))
    return f"{action}: {event.shown}" if event.shown else action


def _entries(entries: list[LoggedEvent], names: dict[str, str] | None = None) -> Text:
    rows = [
        text(f"{_day_and_time(at)} {f'{names[event.home]}: ' if names else ''}{_event_words(event)}")
        for at, event in entries[-_MOST_ENTRIES:]
    ]
    if earlier := len(entries) - len(rows):
        rows.insert(0, text(f"({earlier} earlier; --json has them all)", "dim"))
    return lines(*rows)


def _story(story: Story, name: str) -> tuple[Text, Table]:
    incident = story.incident
    length = format_duration(story.lasted)
    ending = (
        f"still open after {length}"
        if incident.closed is None
        else f"ended after {length} ({incident.outcome})"
    )
    table = grid("", "")
    table.add_row("  Cause", text(named_cause(incident)))
    table.add_row("  Done", _entries(story.done) if story.done else text("no repair was made"))
    untold = text("in an earlier message") if incident.already_told else text("nobody", "red")
    table.add_row("  Told", lines(*map(_delivery, story.told)) if story.told else untold)
    if incident.closed is None:
        table.add_row("  To do", _advice(incident.fix))
    return text(
        f"{_day_and_time(incident.began)} {name}: {ending}", "bold" if incident.closed else "bold red"
    ), table


def _delivery(delivery: ChannelDelivery) -> Text:
    head = f"{_day_and_time(delivery.at)} {delivery.message} to {delivery.channel}"
    tries = counted(delivery.attempts, "attempt")
    if delivery.state == "sent":
        return text(f"{head}: arrived" + (f" after {tries}" if delivery.attempts > 1 else ""))
    outcome = "not yet arrived" if delivery.state == "pending" else "never arrived"
    return text(f"{head}: {outcome} ({tries}: {delivery.error or 'being sent'})", "red")
