"""The wake queue, `state/.wake-queue`, in firstmate's format and under its lock. Write from one thread."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fm_guardian.errors import GuardianError
from fm_guardian.home import locks
from fm_guardian.home.layout import Home
from fm_guardian.host import files
from fm_guardian.host.text import printable

QUEUE = ".wake-queue"
SEQUENCE = ".wake-queue.seq"
DOWNTIME = ".watcher-down"
LAST_ACK = ".fm-guardian-last-ack"
SET_ASIDE = ".fm-guardian-damaged-rows"

READ_LIMIT = 8 << 20  # `read` gives the oldest rows, up to this many bytes
ROW_LIMIT = 64 << 10  # and this many of each
_LOCK_WAIT = 10
_ROW = re.compile(rb"([0-9]{1,18})\t([0-9]{1,18})\t([a-z][a-z-]*)\t([^\t]*)\t")

Row = tuple[str, str, str]  # kind, key, payload


class Wake(NamedTuple):
    epoch: int
    seq: int
    kind: str
    key: str
    payload: str


def own_key(subject: str) -> str:
    """A key for one event. Firstmate's drain shows only the newest row of a key."""
    return f"{subject}:{os.urandom(6).hex()}"


def read(home: Home) -> list[Wake]:
    """The waiting rows, oldest first, without damaged ones. Takes no lock; OSError if it cannot tell."""
    return _survey(home)[0]


def read_mended(home: Home, wait: float = _LOCK_WAIT) -> list[Wake]:
    """The same, for whoever handles the rows: damage is first set aside, and a notice queued."""
    wakes, damaged = _survey(home)
    if not damaged:
        return wakes
    append(home, [], wait)  # under the lock, a row that was only being written turns out whole
    return read(home)


def append(home: Home, rows: Iterable[Row], wait: float = _LOCK_WAIT) -> list[Wake]:
    """Queue the rows. They are on disk when this returns; after an OSError, assume that none is."""
    with locks.holding(home.file(f"{QUEUE}.lock"), wait):
        last = _mend(home, wait)
        wakes = _numbered(rows, last)
        if wakes:
            _announce(home, wakes[-1].seq, wait)
            _extend(home.file(QUEUE), _encode(wakes))
        return wakes


def ack(home: Home, through: int) -> int:
    """Remove the rows up to that sequence number, and return how many there were."""
    with locks.holding(home.file(f"{QUEUE}.lock"), _LOCK_WAIT):
        last = _mend(home, _LOCK_WAIT)
        if through > last:
            raise GuardianError(
                f"there has been no wake {through}: the newest is {last}",
                "Acknowledge only what you have seen; `fm-guardian wake list` shows the numbers.",
            )
        lines = [line for line in _lines(home) if line.strip()]
        kept = [line for line in lines if (_seq(line) or 0) > through]
        if len(kept) < len(lines):
            # From here on only this file remembers the sequence.
            files.write(home.file(SEQUENCE), f"{last}\n")
            files.write(home.file(QUEUE), b"".join(kept))
        files.write(home.file(LAST_ACK), "", sync=False)
        return len(lines) - len(kept)


def last_ack(home: Home) -> float | None:
    return files.mtime(home.file(LAST_ACK))


def _lines(home: Home, limit: int = -1) -> Iterator[bytes]:
    """Each line with its newline, if it has one. What is past `limit` in a line is dropped."""
    try:
        descriptor, _ = files.open_regular(home.file(QUEUE))
    except FileNotFoundError:
        return
    with open(descriptor, "rb") as file:
        while line := file.readline(limit):
            rest = line
            while len(rest) == limit and not rest.endswith(b"\n"):
                rest = file.readline(limit)
            yield line if rest is line or not rest.endswith(b"\n") else line + b"\n"


def _match(line: bytes) -> re.Match[bytes] | None:
    return _ROW.match(line.removeprefix(b"\xef\xbb\xbf")) if line.endswith(b"\n") else None


def _seq(line: bytes) -> int | None:
    found = _match(line)
    return int(found[2]) if found else None


def _survey(home: Home) -> tuple[list[Wake], bool]:
    wakes, damaged, size = [], False, 0
    for line in _lines(home, ROW_LIMIT):
        if found := _match(line):
            key, payload = files.decode(found[4]), files.decode(found.string[found.end() :])
            wakes.append(Wake(int(found[1]), int(found[2]), found[3].decode(), key, payload.rstrip("\r\n")))
        elif line.strip():
            damaged = True
        size += len(line)
        if size >= READ_LIMIT:
            break
    return wakes, damaged


def _mend(home: Home, wait: float) -> int:
    """Set damaged rows aside, and return the highest sequence number so far. Needs the lock."""
    recorded = files.read_text(home.file(SEQUENCE)).strip()
    last = int(recorded) if re.fullmatch(r"[0-9]{1,18}", recorded) else 0
    # In a checkout, a whole line that we cannot read may be a later firstmate's.
    torn_only = home.is_checkout
    damaged = set()
    for number, line in enumerate(_lines(home, ROW_LIMIT)):
        if (seq := _seq(line)) is not None:
            last = max(last, seq)
        elif not line.endswith(b"\n") or (line.strip() and not torn_only):
            damaged.add(number)
    if not damaged:
        return last
    lines = list(_lines(home))
    aside = b"".join(lines[number].rstrip(b"\n") + b"\n" for number in sorted(damaged))
    kept = b"".join(line for number, line in enumerate(lines) if number not in damaged)
    text = (
        f"check: damaged rows of the wake queue were moved to {home.file(SET_ASIDE)}: "
        f"{printable(files.decode(aside[:2000]).strip(), 500)}"
    )
    notice = _numbered([("check", own_key("damaged-rows"), text)], last)
    files.append(home.file(SET_ASIDE), aside)
    _announce(home, last + 1, wait)
    files.write(home.file(QUEUE), kept + _encode(notice))  # one step, so the damage never goes unsaid
    return last + 1


def _numbered(rows: Iterable[Row], last: int) -> list[Wake]:
    epoch = int(time.time())
    return [
        Wake(epoch, seq, *(re.sub(r"[\t\r\n\0]", " ", field) for field in row))
        for seq, row in enumerate(rows, last + 1)
    ]


def _encode(wakes: list[Wake]) -> bytes:
    return "".join("\t".join(map(str, wake)) + "\n" for wake in wakes).encode("utf-8", "surrogateescape")


def _announce(home: Home, last: int, wait: float) -> None:
    """Publish downtime, which makes firstmate's watcher wake its session, and reserve the numbers."""
    marker = home.file(DOWNTIME)
    with locks.holding(f"{marker}.lock", wait):
        before = files.read_text(marker)
        ongoing = re.fullmatch(r"(?:pending:(?:downtime|handling)|announced:handling):([\w.-]+)\n", before)
        generation = ongoing[1] if ongoing else f"{os.getpid()}.{int(time.time())}.{os.urandom(3).hex()}"
        if before != (after := f"pending:downtime:{generation}\n"):
            files.write(marker, after)
    files.write(home.file(SEQUENCE), f"{last}\n", sync=False)  # the synced rows vouch for it


def _extend(path: str, data: bytes) -> None:
    size = os.path.getsize(path) if os.path.exists(path) else 0
    try:
        files.append(path, data)
    except OSError as error:
        # Drop half a row from a full disk. Whole ones stay: a reader may have seen them.
        with contextlib.suppress(OSError):
            written = data[: os.path.getsize(path) - size]
            os.truncate(path, size + written.rfind(b"\n") + 1)
        raise OSError(error.errno, error.strerror, path) from None
