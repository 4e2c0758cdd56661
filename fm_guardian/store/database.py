"""Opening the database: its schema version, its migrations, and what happens when it is damaged."""

import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from fm_guardian.errors import GuardianError, cause_of
from fm_guardian.host import files
from fm_guardian.host.records import DamagedRecordError
from fm_guardian.settings import Settings
from fm_guardian.store import migrations, pause_copies, schema

FILE_NAME = "guardian.sqlite3"
DAMAGED_ROWS_FILE = f"{FILE_NAME}.damaged-rows"
SENDER_LOCK = "sender.lock"
FOLDER_HINT = "Check that folder's space and permissions."
_CORRUPT_PREFIX = f"{FILE_NAME}.corrupt-"
_BUSY_TIMEOUT = 10

# Step n takes a database from version n to n + 1. A released step never changes.
MIGRATIONS: list[Sequence[migrations.Step]] = [
    schema.VERSION_1,
    schema.VERSION_2,
    [*schema.VERSION_3, *migrations.TO_VERSION_3],
    schema.VERSION_4,
    schema.VERSION_5,
]

T = TypeVar("T")


class StoreError(GuardianError):
    """The database cannot be used now: unwritable, full, locked, damaged or too new."""


class DamagedStoreError(StoreError):
    """The file is not a sound SQLite database."""


class LockedStoreError(StoreError):
    """Another process kept the database locked for as long as we waited. Nothing is wrong with it."""


class Database(sqlite3.Connection):
    """A connection to the store, with rows by column name."""

    folder = ""  # of the file, if this connection may write to it
    skipped_rows: tuple[str, ...] = ()  # the damaged rows that `read_rows` met and left in place

    def read_rows(
        self, table: str, parse: Callable[[dict[str, Any]], T], condition: str = "1", *values: object
    ) -> list[T]:
        """The matching rows, parsed, oldest first. One that raises DamagedRecordError is left out.

        A writer also moves that row to DAMAGED_ROWS_FILE, so that a sound row can take its place.
        """
        found = []
        # `+` keeps SQLite from scanning the whole table in order, where an index fits the condition.
        query = f"SELECT rowid AS row_id, * FROM {table} WHERE {condition} ORDER BY +rowid"
        for row in map(dict, self.execute(query, values).fetchall()):
            try:
                found.append(parse(row))
            except DamagedRecordError as error:
                if not self._set_aside(table, row, str(error)):
                    self.skipped_rows += (f"row {row['row_id']} of {table}: {error}",)
        return found

    def _set_aside(self, table: str, row: dict[str, Any], problem: str) -> bool:
        if not self.folder:
            return False
        line = json.dumps({"table": table, "problem": problem, "row": row}, default=repr)
        try:
            files.append(f"{self.folder}/{DAMAGED_ROWS_FILE}", line + "\n")
        except OSError:
            return False
        self.execute(f"DELETE FROM {table} WHERE rowid = ?", (row["row_id"],))
        return True

    def insert(self, table: str, row: Mapping[str, object], on_conflict: str = "") -> int:
        """Add a row with those columns, and return its id."""
        values = ", ".join(f":{column}" for column in row)
        statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({values}) {on_conflict}"
        return self.execute(statement, row).lastrowid or 0

    def lock(self, name: str, wait: float) -> contextlib.AbstractContextManager[None]:
        """Hold the lock of that name in the store's folder. A database in memory needs none."""
        return files.exclusive(f"{self.folder}/{name}", wait) if self.folder else contextlib.nullcontext()


@contextlib.contextmanager
def transaction(db: Database) -> Iterator[None]:
    """All or nothing, with the write lock taken up front. Inside another transaction, it joins that one."""
    if db.in_transaction:
        yield
        return
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


@contextlib.contextmanager
def open_store(settings: Settings, *, write: bool = True) -> Iterator[Database]:
    """The database, at the current schema. Any SQLite error inside leaves as a StoreError.

    A reader creates nothing: with no file it gets a new one in memory. A writer sets a corrupt file aside,
    so that the next writer starts afresh.
    """
    path = f"{settings.state_dir}/{FILE_NAME}"
    try:
        with (_open_writer if write else _open_reader)(path) as db:
            yield db
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            raise LockedStoreError(f"{path}: {error}", "Look for the process that holds it.") from error
        if code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise StoreError(f"{path}: {error}", FOLDER_HINT) from error
        if write:
            with contextlib.suppress(OSError):
                os.rename(path, f"{settings.state_dir}/{_CORRUPT_PREFIX}{time.time_ns()}")
        hint = "The next pass sets it aside, keeps it, and starts a new one."
        raise DamagedStoreError(f"{path} is corrupt ({error})", hint) from error


@contextlib.contextmanager
def open_in_memory(source: Database | None = None, folder: str = "") -> Iterator[Database]:
    """A throwaway database at the current schema: new, or a copy of `source`. It stands for `folder`'s."""
    with _connect(":memory:") as db:
        if source is not None:
            # Take the read lock first. That wait has a deadline, and the backup's own wait has none.
            source.execute("BEGIN")
            _version(source)
            source.backup(db)
            source.execute("ROLLBACK")
        _migrate(db, folder)
        yield db


def corrupt_files(settings: Settings) -> list[str]:
    """The corrupt databases that were set aside, oldest first."""
    names = sorted(os.listdir(settings.state_dir)) if os.path.isdir(settings.state_dir) else []
    return [f"{settings.state_dir}/{name}" for name in names if name.startswith(_CORRUPT_PREFIX)]


@contextlib.contextmanager
def _open_writer(path: str) -> Iterator[Database]:
    try:
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        if not os.path.exists(path):
            os.mknod(path, 0o600)
    except FileExistsError:
        pass  # another writer was quicker, or SQLite is about to say what is in the way
    except OSError as error:
        raise StoreError(cause_of(error), FOLDER_HINT) from error
    with _connect(path) as db:
        db.folder = os.path.dirname(path)
        if _is_outdated(db, path):
            _migrate(db, db.folder)
        yield db


@contextlib.contextmanager
def _open_reader(path: str) -> Iterator[Database]:
    """A store of an older version is read through a migrated copy in memory, so the file stays as it is."""
    folder = os.path.dirname(path)
    if not os.path.isfile(path) or os.path.getsize(path) == 0:
        with open_in_memory(folder=folder) as db:
            yield db
        return
    escaped = path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
    # Not `mode=ro`: SQLite must be able to undo the half-written transaction of a writer that was killed.
    # `mode=rw` creates no file, and falls back to reading where it may not write.
    with _connect(f"file:{escaped}?mode=rw", uri=True) as db:
        db.execute("PRAGMA query_only = 1")
        with open_in_memory(db, folder) if _is_outdated(db, path) else contextlib.nullcontext(db) as current:
            yield current


def _connect(name: str, *, uri: bool = False) -> contextlib.closing[Database]:
    # We keep SQLite's default rollback journal: under WAL even a reader creates files.
    db = sqlite3.connect(name, uri=uri, timeout=_BUSY_TIMEOUT, isolation_level=None, factory=Database)
    db.row_factory = sqlite3.Row
    db.text_factory = lambda data: data.decode(errors="replace")  # one damaged byte must not fail a query
    return contextlib.closing(db)


def _version(db: Database) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _is_outdated(db: Database, path: str) -> bool:
    """Whether it needs a migration. Raises StoreError if it is newer than this release."""
    version = _version(db)
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{path} is from a newer fm-guardian (schema {version}; this one knows {len(MIGRATIONS)})",
            "Upgrade fm-guardian, or move that file away to start afresh.",
        )
    return version < len(MIGRATIONS)


def _migrate(db: Database, folder: str) -> None:
    with transaction(db):
        version = _version(db)  # read under the lock: another writer may have just migrated it
        for number, step in enumerate(MIGRATIONS[version:], version + 1):
            for statement in step:
                if callable(statement):
                    statement(db)
                else:
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {number}")
        if version == 0 and folder:
            pause_copies.put_back(db, folder)
