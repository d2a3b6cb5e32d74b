"""The store's SQLite file: its tables, its version, and the one service that may write it."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ..._core.errors import D3Error

FILE = "history.sqlite3"
# The format's version is the number of these that have run. Never edit one that was released.
MIGRATIONS = [
    """
    CREATE TABLE events (
        number INTEGER PRIMARY KEY AUTOINCREMENT,  -- the order in which they were announced
        id TEXT NOT NULL UNIQUE,
        at REAL NOT NULL,  -- Unix time, even where the event's own is a place in a recording
        camera TEXT NOT NULL,
        rule TEXT,
        kind TEXT NOT NULL,
        json TEXT NOT NULL,
        is_open INTEGER NOT NULL,  -- a start that has had no end
        media_bytes INTEGER NOT NULL DEFAULT 0  -- of its snapshot and clip
    );
    CREATE INDEX events_by_time ON events (at);
    CREATE INDEX open_events ON events (number) WHERE is_open;
    CREATE INDEX events_with_media ON events (number) WHERE media_bytes;
    CREATE TABLE readings (
        at REAL NOT NULL,
        camera TEXT NOT NULL,
        rule TEXT NOT NULL,
        probability REAL NOT NULL,
        PRIMARY KEY (at, camera, rule)
    ) WITHOUT ROWID;
    CREATE TABLE notes (key TEXT PRIMARY KEY, json TEXT NOT NULL) WITHOUT ROWID;
    """,
]
LOG_BYTES = 2**20  # about the most that SQLite's write-ahead log holds
_BUSY_SECONDS = 0.25  # An alarm waits no longer for another program's transaction.


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Be the store's only service. The system lets go of the lock however the process ends."""
    with (folder / "service.lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise D3Error(
                f"another d3 watch is using the store {folder}; stop it, or choose another store"
            ) from None
        yield


def open_to_write(path: Path | str) -> sqlite3.Connection:
    """The file, made or brought up to this release's format."""
    database = sqlite3.connect(path, _BUSY_SECONDS, check_same_thread=False)
    try:
        version = _version(database, path)
        if not version:
            database.execute("PRAGMA auto_vacuum = INCREMENTAL")
        # A commit then survives the process without waiting for the disk.
        database.executescript(f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA wal_autocheckpoint = {LOG_BYTES // 4096};
            PRAGMA journal_size_limit = {LOG_BYTES};
        """)
        _migrate(database, version)
    except BaseException:
        database.close()
        raise
    return database


def open_to_read(path: Path) -> sqlite3.Connection:
    """The file, left as it is. One that is older or absent is brought up to date in memory."""
    copy, version = sqlite3.connect(":memory:"), 0
    if path.exists():
        with closing(_read_only(path)) as database:
            if (version := _version(database, path)) == len(MIGRATIONS):
                copy.close()
                return _read_only(path)
            database.backup(copy)
    _migrate(copy, version)
    return copy


def _read_only(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)
    with suppress(sqlite3.Error):  # Reading the version says what is wrong.
        database.execute("PRAGMA query_only = ON")
    return database


def _version(database: sqlite3.Connection, path: Path | str) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise D3Error(
            f"{path} has format {version}, but this release reads up to {len(MIGRATIONS)}; "
            "upgrade d3-apple, or choose another store"
        )
    return version


def _migrate(database: sqlite3.Connection, version: int) -> None:
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        database.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
