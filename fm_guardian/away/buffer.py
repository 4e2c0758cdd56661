"""The buffer of undelivered items, one a line. It may be any size, so it is only ever streamed."""

import contextlib
import os
import time
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from fm_guardian.home.away import BUFFER
from fm_guardian.home.layout import Home
from fm_guardian.host import files
from fm_guardian.host.text import printable

SINCE = ".subsuper-escalations.since"
DIGESTS = ".subsuper-digests"
ITEM_LIMIT = 64 << 10
_KEEP_DIGESTS = 7 * 86400
_CHUNK = 256 << 10
_COMPARED = 50_000  # earlier items that a new one is compared with


def size(home: Home) -> int:
    try:
        return os.path.getsize(home.file(BUFFER))
    except FileNotFoundError:
        return 0


def items(home: Home, start: int = 0, end: int | None = None) -> Iterator[str]:
    """Each item between two offsets, as printable text."""
    left = (size(home) if end is None else end) - start
    if left <= 0:
        return
    with _opened(home, start) as file:
        whole = True
        while left > 0 and (line := file.readline(min(left, ITEM_LIMIT))):
            left -= len(line)
            if whole and (text := files.decode(line).strip()):
                yield printable(text, ITEM_LIMIT)
            whole = line.endswith(b"\n")


def count(home: Home, start: int = 0, end: int | None = None) -> int:
    return sum(1 for _ in items(home, start, end))


def content_id(home: Home, end: int) -> str:
    """An id for the content up to that offset: its length and CRC."""
    length = crc = 0
    for chunk in chunks(home, 0, end):
        length, crc = length + len(chunk), zlib.crc32(chunk, crc)
    return f"{length}-{crc:08x}"


def has_distinct(home: Home, end: int) -> bool:
    """Whether an item past that offset is more than a repeat of one before it."""
    if size(home) <= end:
        return False
    earlier = {hash(item) for item, _ in zip(items(home, 0, end), range(_COMPARED), strict=False)}
    return any(hash(item) not in earlier for item in items(home, end))


def put(home: Home, new: list[str], at: int) -> None:
    """Append items that were due at offset `at`. Doing it again, after a crash, adds nothing twice."""
    path, data = home.file(BUFFER), "".join(f"{item}\n" for item in new).encode()
    if at and b"".join(chunks(home, at - 1, at)) not in (b"\n", b""):
        data = b"\n" + data
    there = b"".join(chunks(home, at, at + len(data)))
    if not size(home):
        set_since(home, time.time())
    files.append(path, data[len(there) :] if data.startswith(there) else data)


def remove_through(home: Home, end: int, rest_since: float) -> None:
    """Remove the items up to that offset. `rest_since` becomes the date of what is left."""
    if size(home) > end:
        files.write(home.file(BUFFER), chunks(home, end, size(home)))
        with contextlib.suppress(OSError):  # the older date only makes the rest due sooner
            set_since(home, rest_since)
        return
    # Emptying it in place needs no free space.
    descriptor, _ = files.open_regular(home.file(BUFFER), os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
    files.remove(home.file(SINCE))


def since(home: Home) -> int | None:
    """When the oldest item came."""
    text = files.read_text(home.file(SINCE)).strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) < 12 else None


def set_since(home: Home, when: float) -> None:
    files.write(home.file(SINCE), f"{int(when)}\n", sync=False)


def copy_name(home: Home, end: int) -> str:
    return f"{DIGESTS}/{content_id(home, end)}.txt"


def keep_copy(home: Home, end: int) -> None:
    """Put the items up to that offset where they stay readable after the buffer has let them go."""
    os.makedirs(home.file(DIGESTS), 0o700, exist_ok=True)
    files.write(home.file(copy_name(home, end)), chunks(home, 0, end))


def prune_copies(home: Home) -> None:
    with contextlib.suppress(OSError):
        for entry in os.scandir(home.file(DIGESTS)):
            if time.time() - entry.stat().st_mtime > _KEEP_DIGESTS:
                files.remove(entry.path)


def _opened(home: Home, start: int) -> BinaryIO:
    descriptor, _ = files.open_regular(home.file(BUFFER))
    os.lseek(descriptor, start, os.SEEK_SET)
    return open(descriptor, "rb")


def chunks(home: Home, start: int, end: int) -> Iterator[bytes]:
    if start < size(home):
        with _opened(home, start) as file:
            while chunk := file.read(min(_CHUNK, end - file.tell())):
                yield chunk
