"""Files: reads that never block and have a size limit, and writes that survive a crash."""

import contextlib
import errno
import fcntl
import os
import stat
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fm_guardian.host.waiting import poll_until

RECORD_LIMIT = 1 << 20

_EDGE = 128


class Signature(NamedTuple):
    """Changes whenever the file does."""

    modified: int = 0  # nanoseconds
    changed: int = 0
    inode: int = 0
    size: int = 0
    error: int = 0  # the errno, if it cannot be looked at


def open_regular(path: str, flags: int = os.O_RDONLY, mode: int = 0o600) -> tuple[int, os.stat_result]:
    """A descriptor and its stat. A FIFO, device or folder is an OSError, never a wait."""
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, mode)
    info = os.fstat(descriptor)
    if not stat.S_ISREG(info.st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "not a regular file", path)
    return descriptor, info


def read_bytes(path: str, limit: int = RECORD_LIMIT) -> bytes | None:
    """The whole file, or None if there is none. One past `limit` is an OSError."""
    try:
        descriptor, info = open_regular(path)
    except FileNotFoundError:
        return None
    try:
        if info.st_size > limit:
            raise OSError(errno.EFBIG, f"larger than the limit of {limit} bytes", path)
        return os.read(descriptor, info.st_size)
    finally:
        os.close(descriptor)


def read_text(path: str, limit: int = RECORD_LIMIT) -> str:
    """The file as text; empty if there is none."""
    return decode(read_bytes(path, limit) or b"")


def decode(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace")


def _encode(data: str | bytes) -> bytes:
    return data.encode("utf-8", "surrogateescape") if isinstance(data, str) else data


def write(path: str, data: str | bytes | Iterable[bytes], mode: int = 0o600, *, sync: bool = True) -> None:
    """Replace the file in one step: a reader sees the old content or the new."""
    folder, name = os.path.split(path)
    scratch = os.path.join(folder, f".tmp.{name[:200]}.{os.urandom(4).hex()}")
    try:
        with open(os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            os.fchmod(file.fileno(), mode)
            file.writelines([_encode(data)] if isinstance(data, str | bytes) else data)
            file.flush()
            if sync:
                os.fsync(file.fileno())
        os.replace(scratch, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(scratch)
        raise OSError(error.errno, error.strerror, path) from None
    if sync:
        sync_folder(folder)


def append(path: str, data: str | bytes, *, sync: bool = True) -> None:
    descriptor, info = open_regular(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    with open(descriptor, "ab") as file:
        file.write(_encode(data))
        file.flush()
        if sync:
            os.fsync(descriptor)
    if sync and info.st_size == 0:
        sync_folder(os.path.dirname(path))


def sync_folder(folder: str) -> None:
    descriptor = os.open(folder or ".", os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def mtime(path: str) -> float | None:
    try:
        return os.stat(path).st_mtime
    except FileNotFoundError:
        return None


def signature(path: str) -> Signature | None:
    """None if there is no such file."""
    try:
        info = os.stat(path)
    except FileNotFoundError:
        return None
    except OSError as error:
        return Signature(error=error.errno or 0)
    return Signature(info.st_mtime_ns, info.st_ctime_ns, info.st_ino, info.st_size)


def edge_checksum(descriptor: int, offset: int) -> int:
    """A CRC of the first and last bytes before `offset`: a cheap test that a file still begins as it did."""
    size = min(offset, _EDGE)
    return zlib.crc32(os.pread(descriptor, size, 0) + os.pread(descriptor, size, offset - size))


def digest(text: str) -> str:
    """A hash that nobody can reverse or forge, as 32 hex digits."""
    from _blake2 import blake2b  # as `hashlib` has it, without the 4 MB of OpenSSL that that loads

    return blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def short_hash(data: str | bytes) -> str:
    """A short tag for a file or unit name. It does not hide its input."""
    return f"{zlib.crc32(_encode(data)):08x}"


@contextlib.contextmanager
def exclusive(path: str, wait: float) -> Iterator[None]:
    """Hold a kernel lock on a folder, or on a file made if missing. TimeoutError after `wait` seconds."""
    # NFS locks a file only through a descriptor that is open for writing.
    flags = os.O_RDONLY | os.O_DIRECTORY if os.path.isdir(path) else os.O_RDWR | os.O_CREAT | os.O_NONBLOCK
    descriptor = os.open(path, flags, 0o600)
    try:
        if not poll_until(lambda: _try_flock(descriptor), wait, 0.05):
            raise TimeoutError(errno.ETIMEDOUT, "another process holds the lock", path)
        yield
    finally:
        os.close(descriptor)


def _try_flock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
