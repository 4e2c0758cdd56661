"""Taking items into the buffer exactly once. What has been dealt with is saved together with its items."""

import collections
import os
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

from fm_guardian.away import buffer
from fm_guardian.home import meta, queue, status
from fm_guardian.home.feed import CATCH_ALL
from fm_guardian.home.layout import Home
from fm_guardian.home.log_follower import LogPosition
from fm_guardian.home.task_record import stored_record
from fm_guardian.home.triage import Handling, Ruling
from fm_guardian.host import files, records
from fm_guardian.host.records import StoredAs
from fm_guardian.host.text import printable
from fm_guardian.settings import Settings
from fm_guardian.watcher.signals import Signals

MEMORY = ".fm-guardian-away-memory"
_FILE_LIMIT = 256 << 20
_MOST_ONCE = 1000
_UNHEARD_LINES = 10


class _IntakeRecord(NamedTuple):
    positions: Annotated[dict[str, LogPosition], StoredAs("logs")] = {}
    rows: tuple[str, ...] = ()  # tags of rows that are buffered, but perhaps not yet acknowledged
    once: tuple[str, ...] = ()  # hashes of the items that a stay escalates only once
    last_lines: dict[str, str] = {}  # the hash of each task's last escalated line
    # Release 0.1 read a plain home's logs too, and counted here each line that was ahead of its row.
    ahead_of_row: Annotated[dict[str, int], StoredAs("unpaired")] = {}
    unbuffered: Annotated[tuple[str, ...], StoredAs("owed")] = ()  # items that the buffer may not have yet
    unbuffered_at: Annotated[int, StoredAs("owed_at")] = 0  # the offset at which they go


class Intake:
    """The `ItemSink` of the away daemon. A damaged file is forgotten, which costs repeats only."""

    def __init__(self, home: Home) -> None:
        self._home = home
        stored = records.load(_IntakeRecord, home.file(MEMORY), _FILE_LIMIT) or _IntakeRecord()
        self.positions = dict(stored.positions)
        self.unbuffered = [printable(item, buffer.ITEM_LIMIT) for item in stored.unbuffered]
        self._unbuffered_at = stored.unbuffered_at if self.unbuffered else None
        self._rows, self._once = list(stored.rows), list(stored.once)
        self._last_lines = dict(stored.last_lines)
        self._ahead_of_row = +collections.Counter(stored.ahead_of_row)
        self._unsaved = False

    def accept(self, ruling: Ruling) -> None:
        if ruling.handling == Handling.ESCALATE:
            self._add(ruling.text)
        elif ruling.handling == Handling.ONCE and (tag := files.short_hash(ruling.text)) not in self._once:
            self._once = [*self._once[-_MOST_ONCE:], tag]
            self._add(ruling.text)
        elif ruling.handling == Handling.LINE and not self._was_ahead_of_row(ruling.tasks[0], ruling.text):
            self._add_line(ruling.tasks[0], ruling.text)

    def take(self, wakes: Sequence[queue.Wake], handle: Callable[[queue.Wake], None]) -> None:
        known, tags = set(self._rows), [f"{wake.seq}:{files.short_hash(repr(wake))}" for wake in wakes]
        for wake, tag in zip(wakes, tags, strict=True):
            if tag not in known:
                handle(wake)
                self._rows.append(tag)  # in case a later row raises
                self._unsaved = True
        self._rows = tags
        self.commit()

    def commit(self, *, everything: bool = False) -> None:
        """Save the items, append them to the buffer, and save again. After a crash this completes it."""
        if not (self.unbuffered or self._unsaved or everything):
            return
        self._unsaved = True
        if self.unbuffered:
            if self._unbuffered_at is None:
                self._unbuffered_at = buffer.size(self._home)
            self._save()
            buffer.put(self._home, self.unbuffered, self._unbuffered_at)
            self.unbuffered, self._unbuffered_at = [], None
        self._save()
        self._unsaved = False

    def begin_stay(self, settings: Settings, *, watcher_expected: bool) -> None:
        """Start each log at its end. Of what came before, escalate only what may still be unhandled.

        `watcher_expected`: one of our watchers runs or is about to, other than the daemon's own.
        """
        home = self._home
        task_ids = meta.ids_in(os.listdir(home.state), status.STATUS)
        known = set(task_ids)
        waiting = [wake.payload for wake in queue.read(home)]
        self._once, self._ahead_of_row = [], collections.Counter()
        self._last_lines = {key: tag for key, tag in self._last_lines.items() if key in known}
        self.positions = {key: position for key, position in self.positions.items() if key in known}
        for task_id in task_ids:
            depth = _UNHEARD_LINES if home.has_unheard_lines(task_id, waiting) else 0
            for line in self._skip_to_end(settings, task_id, depth):
                if not home.feed_brings_line(task_id, line, watcher_expected=watcher_expected):
                    self._add(f"{task_id}{status.STATUS}: {line}{CATCH_ALL}")
                    self._last_lines.pop(task_id, None)  # its position now says how far it is escalated
        self._save()

    def hand_positions_to(self, signals: Signals) -> None:
        """Start the daemon's own watcher where the stay began, in each log that no watcher has read."""
        for task_id, position in self.positions.items():
            if stored_record(self._home, task_id) is None:
                signals.skip_to(task_id, position)
                self._ahead_of_row.clear()  # those rows will never come
            self._last_lines.setdefault(task_id, _line_hash(status.last_line(self._home, task_id)))
        self.positions = {}
        self.commit(everything=True)

    def _skip_to_end(self, settings: Settings, task_id: str, depth: int) -> list[str]:
        """Move a log's position to its end, and return the lines in between that no stay has escalated.

        Those are the last `depth` lines that need attention or, with no depth, the last line if it does.
        """
        home, before = self._home, self.positions.get(task_id, LogPosition())
        recent: collections.deque[str] = collections.deque(maxlen=max(1, depth))
        new = status.NewLines([], before.cursor, more=True)
        try:
            theirs = files.read_text(home.file(f".subsuper-seen-status-{meta.marker_key(task_id)}")).strip()
            escalated = {before.unfinished_hash, self._last_lines.get(task_id), _line_hash(theirs)}
            while new.more:
                new = status.read_new(status.path_of(home, task_id), new.cursor)
                for line in new.lines:
                    if not escalated.isdisjoint((files.short_hash(line), _line_hash(line))):
                        recent.clear()  # an earlier daemon, ours or firstmate's, got this far
                    elif home.needs_attention(line, settings):
                        recent.append(line)
                    elif not depth:
                        recent.clear()
                    else:
                        for answered in [each for each in recent if status.closes(line, each)]:
                            recent.remove(answered)
        except OSError:
            return []  # whoever follows the log reports that
        self.positions[task_id] = LogPosition(new.cursor, before.unfinished_hash if new.unfinished else "")
        return list(recent)

    def _was_ahead_of_row(self, task_id: str, line: str) -> bool:
        tag = files.short_hash(_item(task_id, line))
        if not self._ahead_of_row[tag]:
            return False
        self._ahead_of_row -= collections.Counter([tag])
        cursor = self.positions.get(task_id, LogPosition()).cursor
        try:  # the same words, written again since, are news
            return line not in map(
                printable, status.read_new(status.path_of(self._home, task_id), cursor).lines
            )
        except OSError:
            return False

    def _add_line(self, task_id: str, line: str) -> None:
        self._add(f"{task_id}{status.STATUS}: {line}")
        self._last_lines.pop(task_id, None)
        self._last_lines[task_id] = _line_hash(line)
        if len(self._last_lines) > _MOST_ONCE:
            del self._last_lines[next(iter(self._last_lines))]

    def _add(self, item: str) -> None:
        self.unbuffered.append(printable(item, buffer.ITEM_LIMIT))

    def _save(self) -> None:
        record = _IntakeRecord(
            positions=self.positions,
            rows=tuple(self._rows),
            once=tuple(self._once),
            last_lines=self._last_lines,
            ahead_of_row=dict(self._ahead_of_row),
            unbuffered=tuple(self.unbuffered),
            unbuffered_at=buffer.size(self._home) if self._unbuffered_at is None else self._unbuffered_at,
        )
        records.save(self._home.file(MEMORY), record)


def _item(task_id: str, line: str) -> str:
    return f"{printable(task_id + status.STATUS)}: {printable(line)}"


def _line_hash(line: str) -> str:
    """The same for a line as it stands in its log, and as it stands in a row."""
    return files.short_hash(printable(line))
