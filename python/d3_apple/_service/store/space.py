"""The store's room on disk: writing snapshots and clips, and removing what is too old or too much.

A file is counted in its event's row before it appears, and removed before it is discounted. So a
crash can leave the count too high, but never a file that nothing will remove.
"""

import math
import shutil
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from ..._core.errors import D3Error
from .database import LOG_BYTES
from .history import CLIP, SNAPSHOT, media_path

RESERVE_BYTES = 100 * 10**6  # of the disk, which media leave for the events themselves
_BLOCK = 4096
# What one step removes, since an alarm may be waiting for it.
_MEDIA_STEP, _EVENTS_STEP, _READINGS_STEP = 50, 50, 2000


@dataclass(frozen=True)
class HistorySettings:
    days: float = 30
    max_bytes: int = 10**10
    clip_before: float = 5
    clip_after: float = 5


class Space:
    """Each method takes an open transaction."""

    def __init__(self, folder: Path, settings: HistorySettings) -> None:
        self._folder, self.settings = folder, settings
        self._media_bytes: int | None = None

    def recount(self) -> None:
        """Call this when a transaction has failed."""
        self._media_bytes = None

    def save(self, database: sqlite3.Connection, id: str, suffix: str, data: bytes) -> None:
        if shutil.disk_usage(self._folder).free - len(data) < RESERVE_BYTES:
            raise D3Error(f"the disk of {self._folder} is nearly full")
        size = _BLOCK * math.ceil(len(data) / _BLOCK)
        if 2 * size > self.settings.max_bytes or self._make_room(database, size) < 0:
            database.commit()
            raise D3Error("history.max_gb leaves no room")
        draft = media_path(self._folder, ".unfinished", "")
        try:
            draft.parent.mkdir(exist_ok=True)
            draft.write_bytes(data)
            counted = self._counted(database)
            change = "UPDATE events SET media_bytes = media_bytes + ? WHERE id = ?"
            if database.execute(change, [size, id]).rowcount:
                database.commit()
                self._media_bytes = counted + size
                draft.replace(media_path(self._folder, id, suffix))
        finally:
            draft.unlink(missing_ok=True)

    def trim(self, database: sqlite3.Connection, now: float) -> bool:
        """Take one step towards the limits, and say whether there may be more to do.

        Media go first, being large, for as long as the rows take under half of the room.
        """
        if self._remove_rows(database, now - 86_400 * self.settings.days):
            return True
        if _rows_bytes(database) > self.settings.max_bytes / 2:
            return self._remove_rows(database, math.inf)
        return self._make_room(database, 0) < 0

    def _make_room(self, database: sqlite3.Connection, needed: int) -> int:
        """Remove the oldest media, and give the bytes that are then left over."""
        # The log, its index and the rows that come before the next step need some too.
        room = self.settings.max_bytes - _rows_bytes(database) - 2 * LOG_BYTES - needed
        query = "SELECT id, media_bytes FROM events WHERE media_bytes ORDER BY number LIMIT ?"
        if self._counted(database) > room:
            for id, size in database.execute(query, [_MEDIA_STEP]).fetchall():
                if self._counted(database) > room:
                    self._remove_media(database, id, size)
        return room - self._counted(database)

    def _remove_media(self, database: sqlite3.Connection, id: str, size: int) -> None:
        for suffix in SNAPSHOT, CLIP:
            media_path(self._folder, id, suffix).unlink(missing_ok=True)
        self._media_bytes = self._counted(database) - size
        database.execute("UPDATE events SET media_bytes = 0 WHERE id = ?", [id])

    def _remove_rows(self, database: sqlite3.Connection, before: float) -> bool:
        """Remove the oldest from before that time. A start stays until it has had its end."""
        for rows, step in ("events WHERE NOT is_open", _EVENTS_STEP), ("readings", _READINGS_STEP):
            query = f"SELECT at FROM {rows} ORDER BY at LIMIT 1 OFFSET {step}"
            before = min([before, *(database.execute(query).fetchone() or ())])
        old, changes = "FROM events WHERE at <= ? AND NOT is_open", database.total_changes
        query = f"SELECT id, media_bytes {old} AND media_bytes"
        for id, size in database.execute(query, [before]).fetchall():
            self._remove_media(database, id, size)
        database.execute(f"DELETE {old}", [before])
        database.execute("DELETE FROM readings WHERE at <= ?", [before])
        database.execute("DELETE FROM marks WHERE at <= ?", [before])
        if database.total_changes == changes:
            return False
        database.executescript("PRAGMA incremental_vacuum")
        return True

    def _counted(self, database: sqlite3.Connection) -> int:
        if self._media_bytes is None:
            query = "SELECT total(media_bytes) FROM events WHERE media_bytes"
            self._media_bytes = int(database.execute(query).fetchone()[0])
        return self._media_bytes


def _rows_bytes(database: sqlite3.Connection) -> int:
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    return int(database.execute(query).fetchone()[0])
