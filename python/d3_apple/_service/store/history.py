"""Reading a store, whether or not a service is writing it."""

import json
import math
import sqlite3
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

from ..._core.errors import D3Error
from .database import FILE, is_for_lack_of_space, open_to_read

# A watch's event with its `camera` and, unless it is a look, its `id`. An end has its `start`.
SiteEvent: TypeAlias = dict[str, Any]

SNAPSHOT, CLIP = ".jpg", ".webp"
_PAGE = 500


@dataclass(frozen=True)
class Record:
    """`at` is Unix time, even where the event's `time` is a place in a recording."""

    number: int
    at: float
    event: SiteEvent


def media_path(folder: Path, id: str, suffix: str) -> Path:
    return folder / "media" / f"{id}{suffix}"


def unreadable(folder: Path, error: sqlite3.Error) -> D3Error:
    return D3Error(f"cannot read {folder / FILE}: {error}; move it away, or choose another store")


class History:
    """For one thread, in a `with` block. It is cheap to open."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            try:
                self.database = open_to_read(folder / FILE)
            except sqlite3.Error as error:
                if not is_for_lack_of_space(error):
                    raise
                self.database = open_to_read(folder / FILE, is_disk_full=True)
        except sqlite3.Error as error:
            raise unreadable(folder, error) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.database.close()
        if isinstance(error, sqlite3.Error):
            raise unreadable(self._folder, error) from None

    def events(
        self,
        *,
        cameras: Collection[str] = (),
        rules: Collection[str] = (),
        kinds: Collection[str] = (),
        since: float = -math.inf,
        until: float = math.inf,
        newest_first: bool = False,
    ) -> Iterator[Record]:
        """Read in pages, so that a slow reader does not keep SQLite's log growing."""
        tests, values = "+at >= ? AND +at < ?", [since, until, *cameras, *rules, *kinds]
        for column, wanted in ("camera", cameras), ("rule", rules), ("kind", kinds):
            tests += f" AND {column} IN ({', '.join('?' * len(wanted))})" * bool(wanted)
        beyond, order, last = ("<", "DESC", math.inf) if newest_first else (">", "ASC", 0)
        query = (
            f"SELECT number, at, json FROM events WHERE {tests} AND number {beyond} ? "
            f"ORDER BY number {order} LIMIT {_PAGE}"
        )
        while rows := self.database.execute(query, [*values, last]).fetchall():
            yield from (Record(number, at, json.loads(text)) for number, at, text in rows)
            last = rows[-1][0]

    def event(self, id: str) -> Record | None:
        query = "SELECT number, at, json FROM events WHERE id = ?"
        row = self.database.execute(query, [id]).fetchone()
        return row and Record(row[0], row[1], json.loads(row[2]))

    def readings(
        self, camera: str, rule: str, since: float, until: float
    ) -> list[tuple[float, float]]:
        """The time and probability of each look at which the rule was asked."""
        query = (
            "SELECT at, probability FROM readings "
            "WHERE at BETWEEN ? AND ? AND camera = ? AND rule = ? ORDER BY at"
        )
        return self.database.execute(query, [since, until, camera, rule]).fetchall()

    def media(self, record: Record, suffix: str) -> Path | None:
        """A start's `SNAPSHOT` or `CLIP`, if it is kept."""
        path = media_path(self._folder, record.event["id"], suffix)
        return path if path.is_file() else None
