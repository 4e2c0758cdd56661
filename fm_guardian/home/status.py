"""Status logs, `state/<id>.status`: what a line means, and reading only what is new."""

import itertools
import os
import re
import zlib
from collections.abc import Callable
from typing import NamedTuple

from fm_guardian.home.folder import HomeFolder
from fm_guardian.host import files
from fm_guardian.settings import Settings

LINE_LIMIT = 8 << 10  # bytes of a line that are judged; the rest of it is skipped
READ_LIMIT = 256 << 10  # bytes that one `read_new` takes
STATUS, TURN_ENDED = ".status", ".turn-ended"  # the suffixes of a task's log, and of its turn marker

REPORTS = ("done", "failed", "needs-decision", "blocked")  # the verbs that need attention
_CLOSING = ("resolved", "captain-held")
_RELEVANT = "done:|needs-decision:|blocked:|failed:|PR ready|checks green|ready in branch|merged"
_TAG = r"\s*(?:\[[^\[\]]*\]|\bcorr=[0-9a-f]{16}\b)"
_REPORT = re.compile(rf"(?:{'|'.join(REPORTS)})(?:{_TAG})* *:".encode())
_PAGE = 4096  # a full disk cuts a write short at a multiple of this
_COMPARE_LIMIT = 256 << 20  # bytes of a saved log that are compared in full; past this, its edges decide


class Cursor(NamedTuple):
    """How far a log has been read. It is stored as a JSON list, so new fields go at the end."""

    offset: int = 0
    inode: int = 0
    modified: int = 0  # the file's mtime then, in nanoseconds
    whole: int = 0  # CRC of everything before the offset
    edges: int = 0  # `files.edge_checksum` of those bytes
    skipping: bool = False  # inside a line past the limit
    dangling: int = 0  # bytes past the offset, of a line that had no newline


class NewLines(NamedTuple):
    lines: list[str]  # new, complete, trimmed and not blank; not yet printable
    cursor: Cursor  # store it only once the lines are safe
    more: bool = False  # call again
    unfinished: str = ""  # a last line that has no newline yet; the cursor stays before it


class Blocker(NamedTuple):
    task: str
    key: str
    text: str


def path_of(home: HomeFolder, task_id: str) -> str:
    return home.file(task_id + STATUS)


def verb(line: str) -> str:
    head = line.partition(":")[0].partition("[")[0]
    return (re.sub(_TAG, "", head) if "corr=" in head else head).strip()


def is_paused(line: str, settings: Settings) -> bool:
    """A declared wait, during which an idle pane is expected."""
    return bool(line) and verb(line) in (settings.paused_verb, "captain-held")


def is_relevant(line: str, settings: Settings) -> bool:
    """Whether the captain must hear of it."""
    word = verb(line)
    if not line or word in ("working", *_CLOSING, settings.paused_verb):
        return False
    if settings.captain_re:
        return any(re.search(settings.captain_re, text, re.I) for text in (line, _split_tags(line)[0]))
    return word in REPORTS or bool(re.search(_RELEVANT, _split_tags(line)[0], re.I))


def closes(line: str, earlier: str) -> bool:
    """Whether the line settles an earlier `needs-decision` or `blocked`."""
    is_pair = verb(line) in _CLOSING and verb(earlier) in ("needs-decision", "blocked")
    return is_pair and _key_and_note(line)[0] == _key_and_note(earlier)[0]


def last_line(home: HomeFolder, task_id: str, wanted: Callable[[str], bool] = bool) -> str:
    """The last wanted line, finished or not. Empty if there is none, or it cannot be read."""
    try:
        descriptor, info = files.open_regular(path_of(home, task_id))
        try:
            for size in (LINE_LIMIT, READ_LIMIT):
                start = max(0, info.st_size - size)
                lines = os.pread(descriptor, size, start).splitlines()
                if start:
                    del lines[:1]  # it began before what we read
                if found := next(filter(wanted, filter(None, map(_text, reversed(lines)))), ""):
                    return found
        finally:
            os.close(descriptor)
    except OSError:
        pass
    return ""


def open_blockers(home: HomeFolder, task_id: str, *, end_closes: bool = False) -> list[Blocker]:
    """Each `blocked` that no later line with its key has closed. OSError if the log cannot be read.

    With `end_closes`, a `done` or `failed` closes them all. That holds for a worker, which has one job.
    """
    blockers: dict[str, Blocker] = {}
    reading = NewLines([], Cursor(), more=True)
    while reading.more:
        reading = read_new(path_of(home, task_id), reading.cursor)
        for line in (*reading.lines, reading.unfinished):
            word = verb(line)
            if end_closes and word in ("done", "failed"):
                blockers.clear()
            elif word == "blocked" or word in _CLOSING:
                key, note = _key_and_note(line)
                blockers.pop(key, None)
                if word == "blocked":
                    blockers[key] = Blocker(task_id, key, note)
    return list(blockers.values())


def read_new(path: str, cursor: Cursor) -> NewLines:
    """The lines past the cursor. A log that no longer starts with what was read is read from its start.

    A missing log has no lines. One that cannot be read, or is no regular file, is an OSError.
    """
    try:
        descriptor, info = files.open_regular(path)
    except FileNotFoundError:
        return NewLines([], cursor)
    try:
        if not _continues(descriptor, info, cursor):
            cursor = Cursor()
        data = os.pread(descriptor, min(READ_LIMIT, info.st_size - cursor.offset), cursor.offset)
        more = len(data) == READ_LIMIT
        breaks = _hidden_breaks(data, cursor)
        end = max(data.rfind(b"\n") + 1, data.rfind(b"\r") + 1, *breaks)
        lines = [line for a, b in itertools.pairwise((0, *breaks, end)) for line in data[a:b].splitlines()]
        inside = cursor.skipping and not _REPORT.match(data)
        skipping = inside and not lines
        if inside:
            del lines[:1]
        rest = b"" if skipping else data[end:].lstrip(b"\0")  # a crash can leave a hole of NULs
        if len(rest) > LINE_LIMIT:
            lines.append(rest)
            rest, skipping = b"", True
        used = len(data) - len(rest)
        offset, whole = cursor.offset + used, zlib.crc32(data[:used], cursor.whole)
        edges, dangling = files.edge_checksum(descriptor, offset), 0 if more else len(rest)
        moved = Cursor(offset, info.st_ino, info.st_mtime_ns, whole, edges, skipping, dangling)
        # A log rewritten during these reads would give a cursor that vouches for lines we never saw.
        again = os.pread(descriptor, used, cursor.offset)
        if again != data[:used] or files.edge_checksum(descriptor, cursor.offset) != cursor.edges:
            return NewLines([], cursor, more=True)
        return NewLines(list(filter(None, map(_text, lines))), moved, more, "" if more else _text(rest))
    finally:
        os.close(descriptor)


def _hidden_breaks(data: bytes, cursor: Cursor) -> list[int]:
    """Offsets at which a report is glued to a line that was cut short, as by a full disk.

    They count as line breaks, or the cut line's `working:` would hide the report.
    """
    places = {cursor.dangling, *range(-cursor.offset % _PAGE, len(data), _PAGE)}
    return sorted(place for place in places if place and _REPORT.match(data, place))


def _key_and_note(line: str) -> tuple[str, str]:
    """The `[key=...]` that stands before or just after the colon, and the text after both."""
    plain, tags = _split_tags(line)
    note = plain.partition(":")[2].strip()
    leading = re.match(r"\[key=([^\]]+)\]\s*", note)
    found = re.search(r"\[key=([^\]]+)\]", tags) or leading
    return found[1] if found else "default", note[leading.end() :] if leading else note


def _split_tags(line: str) -> tuple[str, str]:
    """The line without the tags before its colon, and those tags."""
    found = re.match(rf"[^:\[]{{0,80}}?((?:{_TAG})+)\s*(?=:)", line)
    return (line[: found.start(1)] + line[found.end() :], found[1]) if found else (line, "")


def _text(line: bytes) -> str:
    return files.decode(line.replace(b"\0", b"")[:LINE_LIMIT]).strip()


def _continues(descriptor: int, info: os.stat_result, cursor: Cursor) -> bool:
    """Whether the log still starts with the bytes that the cursor has passed."""
    if info.st_size < cursor.offset or files.edge_checksum(descriptor, cursor.offset) != cursor.edges:
        return False
    rewritten = info.st_size == cursor.offset and info.st_mtime_ns != cursor.modified
    if info.st_ino == cursor.inode and not rewritten:
        return True
    # An editor saves the old lines in a new file. They are no news.
    if cursor.offset > _COMPARE_LIMIT:
        return True
    whole = 0
    for start in range(0, cursor.offset, READ_LIMIT):
        whole = zlib.crc32(os.pread(descriptor, min(READ_LIMIT, cursor.offset - start), start), whole)
    return whole == cursor.whole
