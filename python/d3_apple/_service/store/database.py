"""The store's SQLite file: its tables, its version, and the ways to open it."""

import sqlite3
from contextlib import ExitStack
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
    CREATE TABLE marks (  -- a user's verdicts, given on the dashboard
        id TEXT PRIMARY KEY,  -- a start's own, unless the verdict is 'missed'
        at REAL NOT NULL,
        camera TEXT NOT NULL,
        rule TEXT NOT NULL,
        question TEXT NOT NULL,  -- as the rule had it then
        verdict TEXT NOT NULL,  -- 'right', 'false' or 'missed'
        seconds REAL,  -- how long a missed one lasted
        clip_at REAL,
        clip BLOB  -- a missed one's, if the camera still held its frames
    );
    CREATE TABLE notes (key TEXT PRIMARY KEY, json TEXT NOT NULL) WITHOUT ROWID;
    """,
]
LOG_BYTES = 2**20  # about the most that SQLite's write-ahead log holds
_BUSY_SECONDS = 0.25  # An alarm waits no longer for another program's transaction.


def open_to_write(path: Path) -> sqlite3.Connection:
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


def open_to_read(path: Path, *, is_disk_full: bool = False) -> sqlite3.Connection:
    """The file, left as it is. One that is older or absent is brought up to date in memory.

    On a full disk SQLite cannot make its log's index, and reads only if told to ignore the log.
    """
    with ExitStack() as cleanup:
        copy = sqlite3.connect(":memory:", check_same_thread=False)
        cleanup.callback(copy.close)
        version = 0
        if path.exists():
            address = f"{path.absolute().as_uri()}?{'immutable=1' if is_disk_full else 'mode=rw'}"
            database = sqlite3.connect(address, uri=True, check_same_thread=False)
            cleanup.callback(database.close)
            database.execute("PRAGMA query_only = ON")
            if (version := _version(database, path)) == len(MIGRATIONS):
                cleanup.pop_all()
                copy.close()
                return database
            database.backup(copy)
            database.close()
        _migrate(copy, version)
        cleanup.pop_all()
        return copy


def is_for_lack_of_space(error: sqlite3.Error) -> bool:
    """SQLite calls it an input or output error where the file that cannot grow is not the main."""
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def _version(database: sqlite3.Connection, path: Path) -> int:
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
