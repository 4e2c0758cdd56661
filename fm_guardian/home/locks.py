"""Firstmate's locks: a symlink to an owner folder that names the holder. Use each from one thread."""

import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from fm_guardian.host import files, proc
from fm_guardian.host.waiting import poll_until

_NAMELESS_FOR = 2  # seconds that a lock without a pid still counts as held
_STEAL_DEPTH = 3
_OWNER_FILES = ("pid", "fm-home", "pid-identity", "role", "watcher-path", "pid-start")


class Holder(NamedTuple):
    process: proc.Process
    verified: bool  # the lock records an identity, and this process has it


def field(lock: str, name: str) -> str:
    try:
        return files.read_text(f"{lock}/{name}").strip()
    except NotADirectoryError:
        return ""


def holder(lock: str) -> Holder | None:
    """The running process behind a lock. None if the pid has since been given to another process."""
    pid = proc.parse_pid(field(lock, "pid"))
    process = proc.alive(pid)
    if process is None:
        return None
    identity = field(lock, "pid-identity")
    if identity.startswith("linux-starttime=") and identity.split()[0] != process.identity.split()[0]:
        return None
    started = field(lock, "pid-start")
    if started.startswith("proc-starttime=") and started != f"proc-starttime={process.start_ticks}":
        return None
    return Holder(process, identity == process.identity)


class Lock:
    """`fields` become files beside `pid`. Firstmate can clear only the names in `_OWNER_FILES`."""

    def __init__(self, path: str, fields: Mapping[str, str] | None = None) -> None:
        self.path = path
        self._fields = fields or {}
        self._owner = ""

    def take(self, before_steal: Callable[[], None] | None = None, _depth: int = 0) -> bool:
        """Try once. False means someone holds it; being unable to create it is an OSError."""
        if self._claim(stealing=False):
            return True
        seen = self._stale_target()
        if seen is None or _depth == _STEAL_DEPTH:
            return False
        guard = Lock(f"{self.path}.steal")
        if not guard.take(_depth=_depth + 1):
            return False
        try:
            if self._stale_target() != seen:
                return False
            if seen:
                if before_steal:
                    before_steal()
                if seen != self.path:
                    files.remove(self.path)
                _discard(seen)
            return self._claim(stealing=True)
        finally:
            guard.release()

    def holder_pid(self) -> str:
        return field(self.path, "pid")

    def is_mine(self) -> bool:
        try:
            return os.readlink(self.path) == self._owner
        except OSError:
            return False

    def release(self) -> None:
        if self.is_mine():
            os.unlink(self.path)
        if self._owner:
            _discard(self._owner)
            self._owner = ""

    def _claim(self, *, stealing: bool) -> bool:
        if os.path.lexists(self.path):
            return False
        folder, name = os.path.split(self.path)
        self._owner = f"{os.path.realpath(folder)}/{name}.owner.{os.urandom(4).hex()}"
        me = proc.myself()
        try:
            os.mkdir(self._owner, 0o700)
            for key, value in {"pid": str(me.pid), "pid-identity": me.identity, **self._fields}.items():
                files.append(f"{self._owner}/{key}", f"{value}\n", sync=False)
            os.symlink(self._owner, self.path)
        except OSError as error:
            self.release()
            if error.errno == errno.EEXIST:
                return False
            raise OSError(error.errno, error.strerror, self.path) from None
        # Another process is taking over the previous, stale lock, and would unlink ours in its place.
        if not stealing and os.path.lexists(f"{self.path}.steal"):
            self.release()
            return False
        return True

    def _stale_target(self) -> str | None:
        """The owner folder of a stale lock, "" if there is no lock, None if it is held."""
        try:
            age = time.time() - os.lstat(self.path).st_mtime
            target = os.readlink(self.path) if os.path.islink(self.path) else self.path
        except FileNotFoundError:
            return ""
        if proc.parse_pid(field(self.path, "pid")) is None:
            return None if abs(age) < _NAMELESS_FOR else target
        found = holder(self.path)
        return None if found and found.process.pid != os.getpid() else target


def _discard(owner: str) -> None:
    if ".lock" not in os.path.basename(owner):  # the link points at a folder that is no lock's owner
        return
    with contextlib.suppress(OSError):
        for name in _OWNER_FILES:
            files.remove(f"{owner}/{name}")
        os.rmdir(owner)


@contextlib.contextmanager
def holding(path: str, wait: float) -> Iterator[None]:
    """Hold a lock briefly. TimeoutError after `wait` seconds."""
    lock = Lock(path)
    if not poll_until(lock.take, wait, 0.05):
        raise TimeoutError(errno.ETIMEDOUT, f"still locked by pid {lock.holder_pid() or '?'}", path)
    try:
        yield
    finally:
        lock.release()
