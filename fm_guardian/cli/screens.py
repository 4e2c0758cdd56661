"""What the terminal screens share. All words go through `text`, which disarms markup and escapes."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fm_guardian.guardian.plan import Plan
from fm_guardian.host.text import format_duration, printable
from fm_guardian.store.agent_rows import AgentRow

_WIDEST_WHOLE_COMMAND = 42
STYLES = {
    "healthy": "green",
    "ok": "green",
    "lapsed": "yellow",
    "warn": "yellow",
    "dead": "bold red",
    "fail": "bold red",
    "skip": "magenta",
    "paused": "cyan",
    "working": "green",
    "limited": "yellow",
    **dict.fromkeys(("asking", "error", "stalled", "alarm"), "red"),
    "crashed": "bold red",
    **dict.fromkeys(("idle", "remote-skip", "unknown", "quit"), "dim"),
}


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def show(*things: Table | Padding | Text) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    with console.capture() as captured:
        for thing in things:
            console.print(thing)
    # Print it ourselves: rich pads a table's last column, and exits by itself on a closed pipe.
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def grid(*headers: str) -> Table:
    """A borderless table that wraps long words. With only empty headers it has no header row."""
    table = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headers))
    for header in headers:
        table.add_column(header, overflow="fold")
    return table


def lines(*parts: Text) -> Text:
    return Text("\n").join(parts)


def short_names(homes: Iterable[str]) -> dict[str, str]:
    """A home's folder name, or its path where two share one."""
    names = {home: os.path.basename(home) or home for home in homes}
    uses = Counter(names.values())
    return {home: name if uses[name] == 1 else home for home, name in names.items()}


def plan_table(rows: Sequence[tuple[Plan, list[str]]]) -> None:
    table = grid("HOME", "CLASS", "ACTION", "WHY")
    table.columns[1].no_wrap = table.columns[2].no_wrap = True
    names = short_names(plan.case.member.key for plan, _ in rows)
    for plan, _ in rows:
        verdict = plan.verdict
        why = f"paused; {verdict.explanation}" if plan.pause else verdict.explanation
        home_class = text(verdict.home_class, STYLES[verdict.home_class])
        table.add_row(text(names[plan.case.member.key]), home_class, text(verdict.action), text(why))
    notes = [text(f"{names[plan.case.member.key]}: {note}", "dim") for plan, found in rows for note in found]
    if notes:
        notes.insert(0, Text())
    show(table, *notes)


def agent_table(agents: Sequence[AgentRow], remarks: Mapping[str, Text] = {}) -> Table | Text:
    """`remarks` are by fingerprint, and go under the state in place of its owner."""
    if not agents:
        return text("No agent is being watched.", "dim")
    table, now = grid("AGENT", "STATE", "FOR", "ATTACH"), time.time()
    # A command stays whole, so that it can be copied, unless it would squeeze out the rest.
    table.columns[3].no_wrap = all(len(row.attach) <= _WIDEST_WHOLE_COMMAND for row in agents)
    for row in agents:
        state = text(row.words, STYLES.get(row.state, ""))
        if row.fingerprint in remarks:
            state = lines(state, remarks[row.fingerprint])
        elif row.next:
            state = lines(state, text(row.next.words(now), "bold" if row.needs_person else "dim"))
        name = Text.assemble(text(row.name, "bold"), text(f" {row.harness}", "dim"))
        table.add_row(name, state, format_duration(now - row.since), text(row.attach or row.where))
    return table
