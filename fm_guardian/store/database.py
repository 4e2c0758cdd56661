"""Opening the database: its schema version, its migrations, and what happens when it is damaged."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator

from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.settings import Settings
from fm_guardian.store import alarm_tables, guardian_tables

FILE_NAME = "guardian.sqlite3"
_SET_ASIDE = f"{FILE_NAME}.corrupt-"
_BUSY_TIMEOUT = 10

# Step n takes a database from version n to n + 1. A released step never changes.
MIGRATIONS: list[list[str]] = [guardian_tables.VERSION_1 + alarm_tables.VERSION_1]

Database = sqlite3.Connection


class StoreError(GuardianError):
    """The database cannot be used now: unwritable, full, locked, damaged or too new."""


class DamagedStoreError(StoreError):
    pass


@contextlib.contextmanager
def transaction(db: Database) -> Iterator[None]:
    """All or nothing, with the write lock taken up front. Inside another one it joins it."""
    if db.in_transaction:
        yield
        return
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


@contextlib.contextmanager
def open_store(settings: Settings, *, write: bool = True) -> Iterator[Database]:
    """The database, with rows by column name. Any SQLite error inside leaves as a StoreError.

    A reader creates nothing: with no file it gets an empty database. A writer sets a damaged file aside,
    so that the next writer starts afresh.
    """
    path = f"{settings.state_dir}/{FILE_NAME}"
    try:
        with contextlib.closing(_connect(path, write)) as db:
            db.row_factory = sqlite3.Row
            _migrate(db, path)
            yield db
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise StoreError(f"{path}: {error}", "Check that folder's space and permissions.") from error
        if write:
            with contextlib.suppress(OSError):
                os.rename(path, f"{settings.state_dir}/{_SET_ASIDE}{time.time_ns()}")
        hint = "The next pass sets it aside, keeps it, and starts a new one."
        raise DamagedStoreError(f"{path} is corrupt ({error})", hint) from error


def set_aside(settings: Settings) -> list[str]:
    """The damaged databases that are being kept."""
    names = sorted(os.listdir(settings.state_dir)) if os.path.isdir(settings.state_dir) else []
    return [f"{settings.state_dir}/{name}" for name in names if name.startswith(_SET_ASIDE)]


def _connect(path: str, write: bool) -> Database:
    # The rollback journal, not WAL: under WAL even a reader creates files.
    if write:
        try:
            os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
            if not os.path.exists(path):
                os.mknod(path, 0o600)
        except FileExistsError:
            pass  # another writer was quicker, or SQLite is about to say what is in the way
        except OSError as error:
            raise StoreError(cause_of(error), "Check that folder's space and permissions.") from error
        return sqlite3.connect(path, timeout=_BUSY_TIMEOUT, isolation_level=None)
    if not os.path.isfile(path) or os.path.getsize(path) == 0:
        return sqlite3.connect(":memory:", isolation_level=None)
    escaped = path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
    return sqlite3.connect(f"file:{escaped}?mode=ro", uri=True, timeout=_BUSY_TIMEOUT, isolation_level=None)


def _migrate(db: Database, path: str) -> None:
    def version() -> int:
        return int(db.execute("PRAGMA user_version").fetchone()[0])

    if version() > len(MIGRATIONS):
        raise StoreError(
            f"{path} is from a newer fm-guardian (schema {version()}; this one knows {len(MIGRATIONS)})",
            "Upgrade fm-guardian, or move that file away to start afresh.",
        )
    if version() < len(MIGRATIONS):
        with transaction(db):
            for step in MIGRATIONS[version() :]:
                for statement in step:
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
