"""What the files that a process runs say of it. Each read has a deadline, since a mount may hang."""

import os
from collections.abc import Mapping, Sequence

from fm_guardian.host import deadline, proc

_TIMEOUT = 1.0  # seconds
_END = 1 << 18  # bytes read from each end of a file
_SMALLEST = 30 << 20  # an agent's own binary is far larger, and few other programs are
_MOST_KEPT = 4096

_by_process: dict[tuple[int, str], str | None] = {}  # by pid and executable
_by_file: dict[tuple[int, int, int], str | None] = {}  # by device, inode and mtime


def marked(
    running: Sequence[tuple[int, str]], marks: Mapping[bytes, str]
) -> dict[tuple[int, str], str | None]:
    """For each pid and executable, the harness whose mark that file has. One that hangs is left out."""

    def read(each: tuple[int, str]) -> str | None:
        info = os.stat(path := f"/proc/{each[0]}/exe")
        if info.st_size < _SMALLEST:
            return None
        if (key := (info.st_dev, info.st_ino, info.st_mtime_ns)) not in _by_file:
            ends = _ends(path)
            _by_file[key] = next((harness for mark, harness in marks.items() if mark in ends), None)
        return _by_file[key]

    if len(_by_process) > _MOST_KEPT:
        _by_process.clear()
        _by_file.clear()
    found = {each: _by_process.get(each, "") for each in running}
    new = [each for each, harness in found.items() if harness == ""]
    for each, result in zip(new, deadline.read_each(read, new, lambda each: each[1], _TIMEOUT), strict=True):
        if isinstance(result, TimeoutError):
            del found[each]
        else:
            found[each] = _by_process[each] = None if isinstance(result, Exception) else result
    return found


def real_path(pid: int, path: str) -> str:
    """Of a path on that process's command line. Raises OSError."""
    path = path if os.path.isabs(path) else os.path.join(proc.cwd(pid), path)
    return deadline.read_in(path, lambda: os.path.realpath(path), timeout=_TIMEOUT)


def has_text(path: str, text: bytes) -> bool:
    """Whether it is near either end of the file. Raises OSError."""
    return deadline.read_in(path, lambda: os.path.isfile(path) and text in _ends(path), timeout=_TIMEOUT)


def _ends(path: str) -> bytes:
    with open(path, "rb") as file:
        head = file.read(_END)
        file.seek(max(len(head), os.fstat(file.fileno()).st_size - _END))
        return head + file.read(_END)
