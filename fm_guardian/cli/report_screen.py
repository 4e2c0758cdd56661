"""`report`, as a screen."""

import time

from rich.table import Table
from rich.text import Text

from fm_guardian.alarms.history import ChannelDelivery
from fm_guardian.alarms.kinds import agent_name
from fm_guardian.cli.screens import STYLES, grid, lines, short_names, show, text
from fm_guardian.host.text import counted, format_duration
from fm_guardian.operate.report import WORST_FIRST, Report, Story, cells, totals
from fm_guardian.store.events import LoggedEvent

_CELLS = 48
_MOST_ENTRIES = 12
# One character for each state, so that a timeline can be read without colour.
_MARKS = dict(zip(WORST_FIRST, "X!~?p=.r", strict=True))


def _day_and_time(at: float) -> str:
    return time.strftime("%a %H:%M", time.localtime(at))


def draw(report: Report) -> None:
    homes = [*report.homes, *(story.incident.home for story in report.stories)]
    names = short_names(filter(None, [*homes, *(event.home for _, event in report.other)])) | {"": "guardian"}
    timelines, used = grid("", "", ""), set()
    timelines.columns[1].no_wrap = True
    for home, segments in report.homes.items():
        states = cells(segments, report.start, report.end, _CELLS)
        used.update(states)
        seconds = totals(segments)
        worst = min(seconds, key=WORST_FIRST.index)
        timeline = Text.assemble(*((_MARKS[state], STYLES[state]) for state in states))
        timelines.add_row(
            text(names[home], "bold"), timeline, text(f"{worst} {format_duration(seconds[worst])}")
        )
    legend = "  ".join(f"{_MARKS[state]} {state}" for state in WORST_FIRST if state in used)
    period = f"{_day_and_time(report.start)} to {_day_and_time(report.end)}"
    title = f"{period}: {counted(len(report.stories), 'incident')}"
    parts: list[Table | Text] = [text(title, "bold")]
    if report.homes:
        parts += [Text(), timelines, text(legend, "dim")]
    if "unknown" in used:
        parts.append(text("Unknown: no pass ran, or the machine was off or asleep.", "dim"))
    if report.agent_history:
        parts += [Text(), _agents(report)]
    if report.restores:
        parts += [Text(), _restores(report)]
    for story in report.stories:
        name = agent_name(story.incident.kind) or names[story.incident.home]
        parts += [Text(), *_story(story, name, report.end)]
    if report.other:
        parts += [Text(), text("Also", "bold"), _entries(report.other, names)]
    show(*parts)


def _agents(report: Report) -> Table:
    table = grid("AGENT", "LAST", "TIME SPENT")
    for each in report.agent_history:
        last = max(reversed(each.segments), key=lambda segment: segment.start).state
        longest_first = sorted(totals(each.segments).items(), key=lambda pair: -pair[1])
        spent = ", ".join(
            f"{state} {format_duration(seconds)}" for state, seconds in longest_first if state != "quit"
        )
        table.add_row(text(each.name, "bold"), text(last, STYLES.get(last, "")), text(spent))
    return table


def _restores(report: Report) -> Table:
    table = grid("RESTORE", "AT", "RESULT")
    for each in report.restores:
        result = text(f"{each.outcome}: {each.problem}", "red") if each.problem else text("starting")
        if each.down_for is not None:
            result = text(
                f"brought back after {format_duration(each.down_for)} down ({each.cause or 'ended'})"
            )
        table.add_row(text(each.name, "bold"), text(_day_and_time(each.at)), result)
    return table


def _entries(entries: list[LoggedEvent], names: dict[str, str] | None = None) -> Text:
    rows = [
        text(f"{_day_and_time(at)} {f'{names[event.home]}: ' if names else ''}{event.action}: {event.detail}")
        for at, event in entries[-_MOST_ENTRIES:]
    ]
    if earlier := len(entries) - len(rows):
        rows.insert(0, text(f"({earlier} earlier; --json has them all)", "dim"))
    return lines(*rows)


def _story(story: Story, name: str, now: float) -> tuple[Text, Table]:
    incident = story.incident
    length = format_duration(incident.lasted(now))
    ending = f"still open after {length}" if incident.closed is None else f"ended after {length}"
    table = grid("", "")
    table.add_row("  Cause", text(incident.cause))
    table.add_row("  Done", _entries(story.done) if story.done else text("no repair was made"))
    table.add_row("  Told", lines(*map(_delivery, story.told)) if story.told else text("nobody", "red"))
    if incident.closed is None:
        table.add_row("  To do", text(incident.fix))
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
