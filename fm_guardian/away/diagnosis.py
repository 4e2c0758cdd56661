"""Why delivery is held up: the streak of one cause, its diagnostic, and the wedge marker."""

import itertools
import time
from typing import NamedTuple

from fm_guardian.away import buffer
from fm_guardian.home import away
from fm_guardian.home.layout import Home
from fm_guardian.host import clock, files, records
from fm_guardian.host.text import printable
from fm_guardian.panes.gate import TypingCheck
from fm_guardian.panes.model import Endpoint
from fm_guardian.settings import Settings

STREAK = ".subsuper-composer-defer-streak"
DIAGNOSTIC = ".subsuper-composer-defer-diag"
WEDGED = ".subsuper-inject-wedged"
CAUSE = ".fm-guardian-away-cause"
FILES = (STREAK, CAUSE, DIAGNOSTIC, WEDGED)
UNCONFIRMED = "unconfirmed"  # the verdict on a digest that was typed; every other one is a deferral
TURN_FAILED = "turn-failed"
_MARKER_ITEMS = 200

# Fixed words, since an alarm never quotes a pane. Other causes are explained by the classifier's reason.
_MEANINGS = {
    "busy": "the agent is in a turn",
    "pending": "an unsent draft is in the way",
    "target-lost": "the agent's pane is gone",
    "not-the-agent": "this home's agent is not running in its pane",
    "unreadable": "the pane could not be read",
    UNCONFIRMED: "a digest was typed, but the agent was not seen to take it",
    "limited": "the agent is at its usage limit",
    "error": "the agent's last turn ended in an error",
    TURN_FAILED: "the agent took a digest, but the turn that it started failed",
    "doorbell": "firstmate's doorbell could not be recorded",
}


class Holdup(NamedTuple):
    """The latest reason why a digest was not delivered, and for how many tries in a row."""

    verdict: str
    reader: str
    streak: int
    meaning: str  # safe for an alarm
    detail: str  # may quote a backend's error
    record: str  # the diagnostic of the latest read; empty when diagnostics are off


def observe(
    before: Holdup | None,
    verdict: str,
    detail: str,
    seen: TypingCheck,
    endpoint: Endpoint,
    settings: Settings,
) -> Holdup:
    streak = before.streak + 1 if before and before.verdict == verdict else 1
    reading, limit = seen.reading, settings.diag_bytes
    lines = [
        f"composer-defer-diag {clock.stamp(time.time())}",
        f"  target={printable(endpoint.target)} backend={endpoint.backend} verdict={verdict}"
        f" streak={streak}/{settings.diag_count} native_busy={seen.native}",
    ]
    if reading.row is None:
        lines.append("  rows_evaluated=0 reader=none")
        rows = [f"  tail[{at}] {field('row', row, limit)}" for at, row in enumerate(reading.tail)]
        lines += rows or ["  tail=unreadable" if seen.native == "unreadable" else "  tail=empty"]
    else:
        fields = f"{field('raw', reading.raw, limit)} {field('content', reading.content.encode(), limit)}"
        lines.append(f"  rows_evaluated={reading.rows_evaluated} reader={reading.reader} {fields}")
    if verdict == "busy" and reading.busy_row:
        lines.append(f"  {field('busy', reading.busy_row.encode(), limit)}")
    record = "".join(f"{line}\n" for line in lines) if settings.diag_count else ""
    meaning = _MEANINGS.get(verdict) or reading.explanation
    return Holdup(verdict, reading.reader, streak, meaning, printable(detail, 500), record)


def field(label: str, data: bytes, limit: int) -> str:
    """The length of some bytes, and their start both in hex and as ASCII."""
    kept = data[:limit]
    more = f" (+{len(data) - limit}_more)" if len(data) > limit else ""
    text = "".join(chr(byte) if 0x20 <= byte <= 0x7E else "." for byte in kept)
    hexed = kept.hex(" ") or "none"
    return f"{label}_len={len(data)} {label}_hex={hexed}{more} {label}_text={text or 'none'}"


def summary(holdup: Holdup, settings: Settings) -> str:
    figures = f"verdict={holdup.verdict} reader={holdup.reader} streak={holdup.streak}/{settings.diag_count}"
    return f"(composer {figures}): {holdup.meaning}"


def read(home: Home) -> Holdup | None:
    return records.load(Holdup, home.file(CAUSE))


def write(home: Home, holdup: Holdup) -> None:
    records.save(home.file(CAUSE), holdup, sync=False)
    files.write(home.file(STREAK), f"{holdup.streak}\t{holdup.verdict}\n", sync=False)
    if holdup.streak == 1:
        files.remove(home.file(DIAGNOSTIC))  # it was about another cause


def publish(settings: Settings, home: Home, holdup: Holdup) -> None:
    """Put the diagnostic in its file and in the away log."""
    if holdup.record:
        away.log(settings, home, f"delivery is held up {summary(holdup, settings)}")
        away.append_to_log(settings, home.file(away.LOG), holdup.record.encode())
        files.write(home.file(DIAGNOSTIC), holdup.record, sync=False)


def mark_wedged(settings: Settings, home: Home, holdup: Holdup, age: float, *, capped: bool) -> None:
    """Firstmate's return shows only the marker's first line, so the cause and its row are on that."""
    first = f"fm away-mode inject WEDGED: {age:.0f}s undelivered as of {clock.stamp(time.time())}"
    notes = [f"{first} {summary(holdup, settings)}"]
    if holdup.detail not in ("", holdup.meaning):
        notes.append(holdup.detail)
    if capped:
        notes.append("capped, so not typed again")
    notes += [line.strip() for line in holdup.record.splitlines()[2:3] if "raw_hex=" in line]
    lines = ["; ".join(notes), "The supervisor pane could not accept an escalation. Buffered items:"]
    lines += [printable(item) for item in itertools.islice(buffer.items(home), _MARKER_ITEMS)]
    if (more := buffer.count(home) - _MARKER_ITEMS) > 0:
        lines.append(f"({more} more in {away.BUFFER})")
    if holdup.record:
        lines += ["Recurring composer verdict diagnostic:", holdup.record.rstrip("\n")]
    files.write(home.file(WEDGED), "".join(f"{line}\n" for line in lines))


def wedge_line(home: Home) -> str:
    try:
        descriptor, _ = files.open_regular(home.file(WEDGED))
    except FileNotFoundError:
        return ""
    with open(descriptor, "rb") as file:
        return files.decode(file.readline(buffer.ITEM_LIMIT)).strip()


def clear(home: Home) -> None:
    for name in FILES:
        files.remove(home.file(name))
