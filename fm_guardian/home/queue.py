"""The wake queue, `state/.wake-queue`, in firstmate's format and under its lock. Write from one thread.

The file may be of any size, so it is only ever streamed. With a checkpoint, an append reads only its end.
"""

import contextlib
import errno
import itertools
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple

from fm_guardian.errors import GuardianError
from fm_guardian.home import locks
from fm_guardian.home.folder import HomeFolder
from fm_guardian.host import files, records
from fm_guardian.host.text import printable

QUEUE = ".wake-queue"
SEQUENCE = ".wake-queue.seq"
DOWNTIME = ".watcher-down"
LAST_ACK = ".fm-guardian-last-ack"
SHOWN = ".fm-guardian-last-shown"
CHECKPOINT = ".fm-guardian-queue-checkpoint"
SET_ASIDE = ".fm-guardian-damaged-rows"
READ_LIMIT = 8 << 20  # `read` gives the oldest rows, up to this many bytes
ROW_LIMIT = 64 << 10  # and this many of each
DAMAGE_LIMIT = 16 << 20  # a file with more bytes than this that are not rows is refused
_CHECKPOINT_EVERY = 4 << 10  # bytes
_LOCK_WAIT = 10
_ROW = re.compile(rb"(?:\xef\xbb\xbf)?([0-9]{1,18})\t([0-9]{1,18})\t([a-z][a-z-]*)\t([^\t]*)\t")


class Row(NamedTuple):
    """A wake before it is queued."""

    kind: str
    key: str
    payload: str


class Wake(NamedTuple):
    epoch: int
    seq: int
    kind: str
    key: str
    payload: str


class _Line(NamedTuple):
    start: int
    end: int
    head: bytes  # at most ROW_LIMIT bytes of it
    row: re.Match[bytes] | None  # None if it is blank or damaged
    complete: bool  # it has its newline

    @property
    def damaged(self) -> bool:
        return self.row is None and (not self.complete or bool(self.head.strip()))


class _Checkpoint(NamedTuple):
    """What the queue holds up to `offset`, where nothing was found to mend."""

    offset: int = 0
    inode: int = 0
    edges: int = 0  # `files.edge_checksum` at that offset
    rows: int = 0
    last: int = 0  # the highest sequence number
    foreign: int = 0  # whole lines that are no rows, and that we leave in place


def own_key(subject: str) -> str:
    """A key for one event. Firstmate's drain shows only the newest row of a key."""
    return f"{subject}:{os.urandom(6).hex()}"


def subject_of(key: str) -> str:
    """What was given to `own_key`."""
    return key.rpartition(":")[0]


def read(home: HomeFolder, limit: int = READ_LIMIT) -> list[Wake]:
    """The oldest waiting rows, without damaged ones. Takes no lock; OSError if it cannot tell."""
    return _read_page(home, limit)[0]


def read_mended(home: HomeFolder, wait: float = _LOCK_WAIT, limit: int = READ_LIMIT) -> list[Wake]:
    """The same, for whoever handles the rows: damage is first set aside, and a notice queued."""
    wakes, damaged = _read_page(home, limit)
    if not damaged:
        return wakes
    with _locked(home, wait):  # under the lock, a row that was only being written turns out whole
        files.remove(home.file(CHECKPOINT))  # the damage may lie before it
        _mend(home, wait)
    return read(home, limit)


def count(home: HomeFolder) -> int:
    """How many rows wait, however many that is."""
    with _opened(home) as file:
        return _scan(home, file, _load_checkpoint(home, file))[0].rows if file else 0


def count_foreign(home: HomeFolder) -> int:
    """How many whole lines the home's own scripts wrote that we cannot read."""
    with _opened(home) as file:
        return _scan(home, file, _load_checkpoint(home, file))[0].foreign if file else 0


def append(home: HomeFolder, rows: Iterable[Row], wait: float = _LOCK_WAIT) -> list[Wake]:
    """Queue the rows. They are on disk when this returns; after an OSError, assume that none is."""
    with _locked(home, wait):
        wakes = _numbered(rows, _mend(home, wait))
        if wakes:
            _announce(home, wakes[-1].seq, wait)
            _extend(home.file(QUEUE), _encode(wakes))
        return wakes


def mend(home: HomeFolder, wait: float) -> None:
    """Set aside a damaged row that another writer left, even though we have nothing to add."""
    with _opened(home) as file:
        damaged = file is not None and _scan(home, file, _load_checkpoint(home, file))[1]
    if damaged:
        append(home, [], wait)


def ack(home: HomeFolder, through: int, wait: float = _LOCK_WAIT) -> int:
    """Remove the rows up to that sequence number, and return how many there were."""

    def is_handled(line: _Line) -> bool:
        return line.row is not None and int(line.row[2]) <= through

    with _locked(home, wait):
        last = _mend(home, wait)
        if through > last:
            raise GuardianError(
                f"there has been no wake {through}: the newest is {last}",
                "Acknowledge only what you have seen; `fm-guardian wake list` shows the numbers.",
            )
        with _opened(home) as file:
            handled = sum(map(is_handled, _lines(home, file))) if file else 0
            if file and handled:
                files.write(home.file(SEQUENCE), f"{last}\n")  # no row may be left to remember it
                _rewrite(home, _copy(home, file, lambda line: line.head.strip() and not is_handled(line)))
        files.write(home.file(LAST_ACK), "", sync=False)
        return handled


def last_ack(home: HomeFolder) -> float | None:
    return files.mtime(home.file(LAST_ACK))


def mark_shown(home: HomeFolder, through: int) -> None:
    """Note that the agent has been handed the rows up to this one. 0 takes that back."""
    files.write(home.file(SHOWN), f"{through}\n", sync=False)


def last_shown(home: HomeFolder) -> tuple[int, float]:
    """The number of the last `mark_shown`, and its wall time."""
    return _read_number(home.file(SHOWN)), files.mtime(home.file(SHOWN)) or 0


@contextlib.contextmanager
def _locked(home: HomeFolder, wait: float) -> Iterator[None]:
    """Firstmate's lock names a pid, which means nothing in a sandbox. A kernel lock holds there too."""
    with files.exclusive(home.state, wait), locks.holding(home.file(f"{QUEUE}.lock"), wait):
        yield


def _opened(home: HomeFolder) -> contextlib.AbstractContextManager[BinaryIO | None]:
    try:
        descriptor, _ = files.open_regular(home.file(QUEUE))
    except FileNotFoundError:
        return contextlib.nullcontext()
    return open(descriptor, "rb")


def _read_number(path: str) -> int:
    text = files.read_text(path).strip()
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else 0


def _lines(home: HomeFolder, file: BinaryIO, start: int = 0) -> Iterator[_Line]:
    file.seek(start)
    damage = 0
    while head := file.readline(ROW_LIMIT):
        piece = head
        row, end = _ROW.match(head), start + len(head)
        while len(piece) == ROW_LIMIT and not piece.endswith(b"\n") and end - start <= DAMAGE_LIMIT:
            piece = file.readline(ROW_LIMIT)
            end += len(piece)
        complete = piece.endswith(b"\n")
        if not (row and complete):
            row, damage = None, damage + end - start
            if damage > DAMAGE_LIMIT:
                problem = f"more than {DAMAGE_LIMIT >> 20} MiB of it is damaged; move it away"
                raise OSError(errno.EFBIG, problem, home.file(QUEUE))
        yield _Line(start, end, head, row, complete)
        start = end


def _read_page(home: HomeFolder, limit: int) -> tuple[list[Wake], bool]:
    """The oldest rows, and whether there is damage among them."""
    wakes, damaged, size = [], False, 0
    with _opened(home) as file:
        for line in _lines(home, file) if file else ():
            damaged = damaged or line.damaged
            if row := line.row:
                key, payload = files.decode(row[4]), files.decode(line.head[row.end() :]).rstrip("\r\n")
                wakes.append(Wake(int(row[1]), int(row[2]), row[3].decode(), key, payload))
                size += len(line.head)
                if size >= limit:
                    break
    return wakes, damaged


def _load_checkpoint(home: HomeFolder, file: BinaryIO) -> _Checkpoint:
    """The stored checkpoint, if the file still begins with what it describes."""
    info = os.fstat(file.fileno())
    if info.st_size < _CHECKPOINT_EVERY:
        return _Checkpoint()
    with contextlib.suppress(OSError):
        stored = records.load(_Checkpoint, home.file(CHECKPOINT))
        fits = stored and stored.inode == info.st_ino and 0 < stored.offset <= info.st_size
        if stored and fits and stored.edges == files.edge_checksum(file.fileno(), stored.offset):
            return stored
    return _Checkpoint()


def _needs_mending(home: HomeFolder, line: _Line) -> bool:
    """Where the home's own scripts write too, a whole line that we cannot read may be in a later format."""
    return line.damaged and not (line.complete and home.keeps_unknown_rows)


def _scan(home: HomeFolder, file: BinaryIO, known: _Checkpoint) -> tuple[_Checkpoint, bool]:
    """The checkpoint moved on to the end of the file, and whether anything past it needs mending."""
    offset, rows, last, foreign, damaged = known.offset, known.rows, known.last, known.foreign, False
    for line in _lines(home, file, known.offset):
        offset = line.end
        if line.row:
            rows, last = rows + 1, max(last, int(line.row[2]))
        elif _needs_mending(home, line):
            damaged = True
        elif line.damaged:
            foreign += 1
    edges = files.edge_checksum(file.fileno(), offset)
    return _Checkpoint(offset, os.fstat(file.fileno()).st_ino, edges, rows, last, foreign), damaged


def _mend(home: HomeFolder, wait: float) -> int:
    """Set damaged rows aside, and return the highest sequence number so far. Needs the lock."""
    last = _read_number(home.file(SEQUENCE))
    with _opened(home) as file:
        if file is None:
            return last
        known = _load_checkpoint(home, file)
        scanned, damaged = _scan(home, file, known)
        last = max(last, scanned.last)
        if damaged:
            _set_aside(home, file, last, wait)
            return last + 1
    if scanned.offset - known.offset >= _CHECKPOINT_EVERY:
        with contextlib.suppress(OSError):  # it only saves time
            records.save(home.file(CHECKPOINT), scanned, sync=False)
    return last


def _set_aside(home: HomeFolder, file: BinaryIO, last: int, wait: float) -> None:
    aside = b"".join(_copy(home, file, lambda line: _needs_mending(home, line)))
    text = (
        f"check: damaged rows of the wake queue were moved to {home.file(SET_ASIDE)}: "
        f"{printable(files.decode(aside[:2000]).strip(), 500)}"
    )
    notice = _encode(_numbered([Row("check", own_key("damaged-rows"), text)], last))
    files.append(home.file(SET_ASIDE), aside.removesuffix(b"\n") + b"\n")
    _announce(home, last + 1, wait)
    kept = _copy(home, file, lambda line: not _needs_mending(home, line))
    _rewrite(home, itertools.chain(kept, [notice]))  # in one step, so that the damage never goes unsaid


def _copy(home: HomeFolder, file: BinaryIO, wanted: Callable[[_Line], object]) -> Iterator[bytes]:
    for line in filter(wanted, _lines(home, file)):
        length = line.end - line.start
        yield line.head if length == len(line.head) else os.pread(file.fileno(), length, line.start)


def _rewrite(home: HomeFolder, lines: Iterable[bytes]) -> None:
    files.remove(home.file(CHECKPOINT))
    files.write(home.file(QUEUE), lines)


def _numbered(rows: Iterable[Row], last: int) -> list[Wake]:
    epoch = int(time.time())
    return [
        Wake(epoch, seq, _one_field(kind), _one_field(key), _one_field(payload))
        for seq, (kind, key, payload) in enumerate(rows, last + 1)
    ]


def _one_field(text: str) -> str:
    return re.sub(r"[\t\r\n\0]", " ", text)


def _encode(wakes: list[Wake]) -> bytes:
    rows = (f"{wake.epoch}\t{wake.seq}\t{wake.kind}\t{wake.key}\t{wake.payload}\n" for wake in wakes)
    return "".join(rows).encode("utf-8", "surrogateescape")


def _announce(home: HomeFolder, last: int, wait: float) -> None:
    """Set the downtime marker, which makes firstmate's watcher wake its session, and reserve the numbers."""
    marker = home.file(DOWNTIME)
    with locks.holding(f"{marker}.lock", wait):
        before = files.read_text(marker)
        ongoing = re.fullmatch(r"(?:pending:(?:downtime|handling)|announced:handling):([\w.-]+)\n", before)
        generation = ongoing[1] if ongoing else f"{os.getpid()}.{int(time.time())}.{os.urandom(3).hex()}"
        if before != (after := f"pending:downtime:{generation}\n"):
            files.write(marker, after)
    files.write(home.file(SEQUENCE), f"{last}\n", sync=False)  # if it is lost, the rows give the number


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
