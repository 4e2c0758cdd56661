"""The short form of a pass, for a fleet with no home. It costs little more than Python's start.

A full pass that finds nothing to do leaves a permit. While that is valid, a pass only checks that the monitor
works, that no alarm waits and that no file has changed, and records that it ran. Anything else, and any
error, is left to a full pass. Our other modules are slow to import, so this one imports none of them.
"""

import fcntl
import os
import time
import zlib

_VARIABLES = ("FM_", "XDG_", "HOME", "PYTHON")  # the prefixes of those that can change what a pass does
_STORE_WAIT = 2  # seconds


def run() -> bool:
    """True if this pass is done. False if a full one must run."""
    try:
        with open(permit_path(), "rb") as file:
            digest, *limits, lock, store, paths = os.fsdecode(file.read()).split("\0", 7)
        until, longest_beat, longest_gap, schema = map(float, limits)
        return (
            time.monotonic() < until
            and digest == _digest(paths.split("\0"))
            and _monitor_beats(lock, longest_beat)
            and not _any_service_is_late()
            and _record_pass(store, longest_gap, schema)
        )
    except Exception:  # the full pass meets the same fault, and reports it
        return False


def permit(
    paths: list[str],
    *,
    lasts: float,
    lock: str,
    longest_beat: float,
    store: str,
    longest_gap: float,
    schema: int,
) -> str:
    """The text of a permit, which ends when one of `paths` changes. `lock` is the monitor's."""
    limits = (time.monotonic() + lasts, longest_beat, longest_gap, schema)
    return "\0".join([_digest(paths), *map(str, limits), lock, store, *paths])


def permit_path() -> str:
    return f"{_runtime_folder()}/idle-pass"


def _runtime_folder() -> str:
    return f"{os.environ.get('XDG_RUNTIME_DIR') or f'/run/user/{os.getuid()}'}/fm-guardian"


def _digest(paths: list[str]) -> str:
    """It changes with the boot, our variables, and each of those files."""
    with open("/proc/sys/kernel/random/boot_id", "rb") as boot:
        facts: list[object] = [boot.read()]
    facts += sorted(pair for pair in os.environ.items() if pair[0].startswith(_VARIABLES))
    for path in paths:
        info = os.stat(path) if os.path.exists(path) else None
        facts.append(info and (info.st_ino, info.st_size, info.st_ctime_ns))
    return str(zlib.crc32(ascii(facts).encode()))


def _monitor_beats(lock: str, longest_beat: float) -> bool:
    """Whether a monitor holds its lock, and has written to it lately. See `store.monitor_lock`."""
    with open(os.open(lock, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return time.monotonic() - int(file.read(64).split()[1]) <= longest_beat
    return False


def _any_service_is_late() -> bool:
    """Whether a running service has missed its beat. See `host.beats`."""
    folder = f"{_runtime_folder()}/beats"
    for unit in os.listdir(folder) if os.path.isdir(folder) else ():
        with open(f"{folder}/{unit}", "rb") as file:
            pid, due = file.read().split()
        if float(due) < time.monotonic() and os.path.exists(f"/proc/{int(pid)}"):
            return True
    return False


def _record_pass(store: str, longest_gap: float, schema: float) -> bool:
    """Move the last pass's time and the timeline up to now. False if the store has other work for a pass."""
    import sqlite3

    if not os.path.isfile(store):
        return False
    db = sqlite3.connect(store, timeout=_STORE_WAIT, isolation_level=None)
    try:
        db.execute("BEGIN IMMEDIATE")
        if db.execute("PRAGMA user_version").fetchone()[0] != schema:
            return False
        outbox, monitor_was_down = "incidents WHERE NOT settled", "memory WHERE subject = 'monitor'"
        if db.execute(f"SELECT 1 FROM {outbox} UNION ALL SELECT 1 FROM {monitor_was_down}").fetchone():
            return False
        now = {"wall": time.time(), "awake": time.monotonic(), "gap": longest_gap}
        updates = (
            "UPDATE memory SET body = json_set(body, '$.wall', :wall, '$.awake', :awake)"
            " WHERE subject = 'pass'",
            "UPDATE stretches SET last = :wall WHERE home = '' AND last BETWEEN :wall - :gap AND :wall",
        )
        if any(db.execute(update, now).rowcount != 1 for update in updates):
            return False
        db.execute("COMMIT")
        return True
    finally:
        db.close()
