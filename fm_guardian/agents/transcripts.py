"""Reading an agent's JSON-lines files. But for `newest_with` and `lines_from`, any size costs the same."""

import functools
import json
import os
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from fm_guardian.host import files

TAIL_LIMIT = 4 << 20  # bytes; one record can hold a picture
_FIRST_READ = 16 << 10
_HEAD_LIMIT = 256 << 10
_SEARCH_READ = 1 << 20
_LONGEST_LINE = 16 << 20
# The remark on a running turn whose interruption would leave no record. A screen knows better.
MAY_HAVE_ENDED = "its last record is of a turn that runs"

JsonObject = dict[str, Any]
# What reading a record of an unexpected form can raise.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


class UnknownRecordError(ValueError):
    """The file is not in a form that we know. The message quotes nothing from it."""


class Conversation(NamedTuple):
    id: str
    path: str
    created: float = 0
    name: str = ""  # as the agent shows it in its title
    prompted_at: float = 0  # the start of its last turn, where a proof needs that
    is_foreign: bool = False  # another kind of client began it, such as an editor's extension


class Usage(NamedTuple):
    """The tokens of one reply of the model."""

    reply: str  # its id
    at: float
    input: int  # without what was read from a cache, or written to one
    output: int
    cache_read: int
    cache_write: int = 0


def newest_first(path: str) -> Iterator[JsonObject]:
    """The file's records, from its end. Raises UnknownRecordError at a damaged one, and at TAIL_LIMIT."""
    return (parse(line) for line in last_lines(path))


def last_lines(path: str) -> Iterator[bytes]:
    """The lines that are not blank, from the file's end. Raises UnknownRecordError at TAIL_LIMIT."""
    descriptor, info = files.open_regular(path)
    try:
        start, size, partial = info.st_size, _FIRST_READ, b""
        while start:
            size = min(size, start, TAIL_LIMIT - (info.st_size - start))
            if not size:
                raise UnknownRecordError(f"its last {TAIL_LIMIT >> 20} MiB hold no record of a turn")
            start -= size
            lines = (os.pread(descriptor, size, start) + partial).split(b"\n")
            partial = lines.pop(0) if start else b""
            yield from (line for line in reversed(lines) if line.strip())
            size *= 4
    finally:
        os.close(descriptor)


def newest_with(path: str, *marks: str) -> Iterator[JsonObject]:
    """The records whose line holds one of these words, from the file's end. No other is parsed."""
    wanted = [mark.encode() for mark in marks]
    descriptor, info = files.open_regular(path)
    try:
        start, partial = info.st_size, b""
        while start:
            size = min(max(_SEARCH_READ, len(partial)), start)
            start -= size
            data = os.pread(descriptor, size, start) + partial
            partial, _, data = data.partition(b"\n") if start else (b"", b"", data)
            lines = data.split(b"\n") if any(mark in data for mark in wanted) else []
            yield from (parse(line) for line in reversed(lines) if any(mark in line for mark in wanted))
    finally:
        os.close(descriptor)


def oldest_first(path: str) -> Iterator[JsonObject]:
    """The records in the file's first TAIL_LIMIT bytes."""
    descriptor, _ = files.open_regular(path)
    with open(descriptor, "rb") as file:
        lines = file.read(TAIL_LIMIT).split(b"\n")[:-1]
    return (parse(line) for line in lines if line.strip())


def lines_from(path: str, offset: int) -> Iterator[tuple[bytes, int]]:
    """Each whole line from there on, with the offset of its end. One that is too long to hold is empty."""
    descriptor, _ = files.open_regular(path)
    with open(descriptor, "rb", buffering=64 << 10) as file:
        file.seek(offset)
        is_too_long = False
        while line := file.readline(_LONGEST_LINE):
            offset += len(line)
            if line.endswith(b"\n"):
                yield b"" if is_too_long else line, offset
            elif len(line) < _LONGEST_LINE:  # it is still being written
                return
            is_too_long = not line.endswith(b"\n")


def first_record(path: str) -> JsonObject:
    descriptor, _ = files.open_regular(path)
    with open(descriptor, "rb") as file:
        return parse(file.readline(_HEAD_LIMIT))


def parse(line: bytes) -> JsonObject:
    try:
        record = json.loads(files.decode(line))
    except (ValueError, RecursionError):
        raise UnknownRecordError("a record is damaged or half written") from None
    if not isinstance(record, dict):
        raise UnknownRecordError("a record is not a JSON object")
    return record


def written_since(folder: str, since: float) -> list[str]:
    """The JSON-lines files in a folder that have been written since then."""
    try:
        with os.scandir(folder) as entries:
            return [each.path for each in entries if each.name.endswith(".jsonl") and _mtime(each) >= since]
    except FileNotFoundError:
        return []


def timestamp(record: JsonObject, field: str = "timestamp") -> float:
    return _iso_time(record[field]) if field in record else 0


def epoch(value: object, per_second: int = 1) -> float | None:
    """The value as a wall time, if it is a number that could be one."""
    if isinstance(value, int | float) and 0 < value < 1e11 * per_second:
        return value / per_second
    return None


def call_words(name: str, arguments: object) -> str:
    """The question or command in a tool call's arguments, else the tool's name."""
    if not isinstance(arguments, dict):
        return name
    if isinstance(questions := arguments.get("questions"), list):
        return " ".join(str(each.get("question", "")) for each in questions if isinstance(each, dict))
    if command := arguments.get("command") or arguments.get("cmd"):
        return " ".join(map(str, command)) if isinstance(command, list) else str(command)
    return f"{name} {arguments.get('file_path') or arguments.get('url') or ''}".strip()


@functools.lru_cache(maxsize=64)
def _iso_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _mtime(entry: os.DirEntry[str]) -> float:
    try:
        return entry.stat().st_mtime
    except FileNotFoundError:
        return 0
