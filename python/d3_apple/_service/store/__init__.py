"""The store as the service writes it. Nothing here raises for a full disk: the alarm goes on."""

import json
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ..._core.errors import D3Error
from ..._core.scratch import unowned
from .database import FILE, is_for_lack_of_space, open_to_read, open_to_write
from .history import SNAPSHOT, Record, SiteEvent, media_path, unreadable
from .space import HistorySettings, Space

_MOST_UNSAVED = 10_000  # events, and as many readings
_RECENT_SNAPSHOT_BYTES = 16 * 2**20
_UNSEEN_EVENTS = 10**6  # more than the log can hold, whose numbers must not be used again


class Store:
    """Any thread may call it. What cannot be written waits in memory for the next `flush`."""

    def __init__(
        self, folder: Path, settings: HistorySettings, report: Callable[[str], None]
    ) -> None:
        self.folder, self.space, self._report = folder, Space(folder, settings), report
        self._lock = threading.RLock()
        self._troubles: dict[str, str] = {}
        self._unsaved: deque[Record] = deque(maxlen=_MOST_UNSAVED)
        self._readings: deque[tuple[float, str, str, float]] = deque(maxlen=_MOST_UNSAVED)
        self._changed_notes: set[str] = set()
        self._snapshots: dict[str, bytes] = {}  # that could not be saved
        self._is_writable, self._is_closed = True, False
        with ExitStack() as cleanup:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                cleanup.enter_context(unowned(folder.resolve()))
                self._database = self._open()
                cleanup.callback(lambda: self._database.close())
                notes = self._database.execute("SELECT key, json FROM notes")
                self._notes = {key: json.loads(text) for key, text in notes}
                query = "SELECT total(seq) FROM sqlite_sequence WHERE name = 'events'"
                self._last = int(self._database.execute(query).fetchone()[0])
            except BlockingIOError:
                raise D3Error(
                    f"another d3 watch is using the store {folder}; stop it, or choose another"
                ) from None
            except OSError as error:
                raise D3Error(f"cannot write in {folder}: {error.strerror}") from None
            except sqlite3.Error as error:
                raise unreadable(folder, error) from None
            self._last += 0 if self._is_writable else _UNSEEN_EVENTS
            self._cleanup = cleanup.pop_all()

    @property
    def trouble(self) -> str | None:
        """What is not being saved, and why."""
        return "; ".join(self._troubles.copy().values()) or None

    def close(self) -> None:
        with self._lock:
            self.flush()
            self._is_closed = True
            self._cleanup.close()

    def add(self, event: SiteEvent, at: float, snapshot: bytes | None = None) -> None:
        with self._lock:
            self._last += 1
            self._unsaved.append(Record(self._last, at, event))
            self.flush()
            if snapshot and not self.add_media(event["id"], SNAPSHOT, snapshot):
                self._snapshots[event["id"]] = snapshot
                while sum(map(len, self._snapshots.values())) > _RECENT_SNAPSHOT_BYTES:
                    del self._snapshots[next(iter(self._snapshots))]

    def add_media(self, id: str, suffix: str, data: bytes) -> bool:
        """Keep a start's snapshot or clip, and say whether that was possible."""
        with self._lock:
            return not self._unsaved and self._attempt(
                "snapshots and clips", lambda database: self.space.save(database, id, suffix, data)
            )

    def add_reading(self, at: float, camera: str, rule: str, probability: float) -> None:
        with self._lock:
            self._readings.append((at, camera, rule, probability))

    def snapshot(self, id: str) -> bytes | None:
        with suppress(OSError):
            return self._snapshots.get(id) or media_path(self.folder, id, SNAPSHOT).read_bytes()
        return None

    def open_starts(self) -> list[SiteEvent]:
        with self._lock:
            rows = self._database.execute("SELECT json FROM events WHERE is_open ORDER BY number")
            return [json.loads(text) for (text,) in rows]

    def recall(self, key: str, default: Any = None) -> Any:
        return self._notes.get(key, default)

    def remember(self, key: str, value: object) -> None:
        """Keep a small JSON value, which must hold no secret."""
        with self._lock:
            self._notes[key] = value
            self._changed_notes.add(key)
            self.flush()

    def follow(self, output: str) -> None:
        """Give an output an outbox, unless it has one. A new one starts empty."""
        with self._lock:
            if output not in self.recall("cursors", {}):
                self.remember("cursors", self.recall("cursors", {}) | {output: self._last})

    def keep_outboxes(self, outputs: Collection[str]) -> None:
        """Forget the others, so that an output that comes back is not sent months of alarms."""
        with self._lock:
            cursors = self.recall("cursors", {})
            self.remember("cursors", {key: cursors[key] for key in cursors if key in outputs})

    def next_for(self, output: str) -> Record | None:
        """The oldest event that this output has not had."""
        with self._lock:
            cursor = self.recall("cursors", {}).get(output, self._last)
            query = "SELECT number, at, json FROM events WHERE number > ? ORDER BY number LIMIT 1"
            with suppress(sqlite3.Error):
                if row := self._database.execute(query, [cursor]).fetchone():
                    return Record(row[0], row[1], json.loads(row[2]))
            return next((record for record in self._unsaved if record.number > cursor), None)

    def advance(self, output: str, number: int) -> None:
        with self._lock:
            # An output that an edit replaced while it was stuck may finish behind its successor.
            if (cursors := self.recall("cursors", {})).get(output, number) < number:
                self.remember("cursors", cursors | {output: number})

    def waiting_for(self, output: str) -> int:
        with self._lock:
            cursor = self.recall("cursors", {}).get(output, self._last)
            count = sum(record.number > cursor for record in self._unsaved)
            with suppress(sqlite3.Error):
                query = "SELECT count(*) FROM events WHERE number > ?"
                count += self._database.execute(query, [cursor]).fetchone()[0]
            return count

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which alarms wait for. It raises a `D3Error` if it cannot be saved."""
        with self._lock:
            try:
                if not (self._is_writable or self._is_closed):
                    read_only, self._database = self._database, open_to_write(self.folder / FILE)
                    read_only.close()
                    self._is_writable = True
                with self._database:
                    yield self._database
            except (sqlite3.Error, OSError) as error:
                self.space.recount()
                reason = error.strerror if isinstance(error, OSError) else error
                raise D3Error(f"cannot write in {self.folder}: {reason}") from None

    def flush(self) -> None:
        with self._lock:
            is_needed = self._unsaved or self._readings or self._changed_notes
            if is_needed and self._attempt("events", self._write):
                self._unsaved.clear()
                self._readings.clear()
                self._changed_notes.clear()

    def trim(self, now: float) -> bool:
        """Take a step towards the limits of age and size, and say whether more are needed."""
        with suppress(D3Error), self.writing() as database:
            return self.space.trim(database, now)
        return False

    def _open(self) -> sqlite3.Connection:
        try:
            return open_to_write(self.folder / FILE)
        except sqlite3.Error as error:
            if not is_for_lack_of_space(error):
                raise
        self._is_writable = False
        return open_to_read(self.folder / FILE, is_disk_full=True)

    def _attempt(self, things: str, write: Callable[[sqlite3.Connection], None]) -> bool:
        """Each spell of failure is reported once, and so is its end."""
        if self._is_closed:
            return False
        try:
            with self.writing() as database:
                write(database)
        except D3Error as error:
            if things not in self._troubles:
                self._troubles[things] = f"{things} are not being saved: {error}"
                self._report(f"{self._troubles[things]}; alarms go on")
            return False
        if self._troubles.pop(things, None):
            self._report(f"{things} are being saved again")
        return True

    def _write(self, database: sqlite3.Connection) -> None:
        for record in self._unsaved:
            event = record.event
            row = record.number, event["id"], record.at, event["camera"], event.get("rule")
            database.execute(
                "INSERT INTO events (number, id, at, camera, rule, kind, json, is_open)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                [*row, event["event"], json.dumps(event), event["event"] == "start"],
            )
            if "start" in event:
                database.execute("UPDATE events SET is_open = 0 WHERE id = ?", [event["start"]])
        database.executemany("REPLACE INTO readings VALUES (?, ?, ?, ?)", self._readings)
        notes = [(key, json.dumps(self._notes[key])) for key in self._changed_notes]
        database.executemany("REPLACE INTO notes VALUES (?, ?)", notes)
