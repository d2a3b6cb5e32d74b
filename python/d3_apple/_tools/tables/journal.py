"""The record of a run over rows, from which another run continues it.

A journal is JSON Lines, and is only ever appended to. Its first line has the `VERSION` and a digest
of each thing that must not change. A later line is about one row, and replaces any earlier one.
Whatever follows the last whole line is the work of a process that was killed, and is dropped.
"""

import fcntl
import hashlib
import io
import itertools
import json
import os
import shutil
import time
import warnings
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

from ..._core.errors import D3Error, D3Warning
from ..._core.files import cache_folder, replacing

VERSION = 1
_START_AGAIN = "leave out --resume to start again"
_KEPT_SECONDS = 14 * 24 * 3600


class BusyError(D3Error):
    """Another process holds the journal."""


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=repr).encode()).hexdigest()[:16]


def journals_folder() -> Path:
    return cache_folder() / "runs"


class Journal:
    """It lies at `path` while its run is unfinished, and then for some days in the cache.

    An earlier run's journal stays as it is until there is a row to put in its place.
    """

    def __init__(
        self, path: Path | None, identity: Mapping[str, str | None], *, is_needed: bool = False
    ) -> None:
        """Without a `path` it records nothing. Unless it `is_needed`, a full disk only ends it."""
        self._path, self._identity, self._is_needed = path, dict(identity), is_needed
        self._starts = array("q")  # where each row's last line is, or -1
        self._end = 0  # of what is sound
        self._model: object = None
        self._is_model_written = self._is_written = self._is_copy = False
        with self._naming_the_file():
            self._file = _locked(path) if path else io.BytesIO()

    @property
    def _kept(self) -> Path:
        return journals_folder() / f"{digest(str(self._path))}.finished"

    @property
    def is_unfinished(self) -> bool:
        """Whether an earlier run stopped, and left rows here."""
        return self._file.seek(0, os.SEEK_END) > 0

    def resume(self, rows: int | None, others: Iterable[Path] = ()) -> None:
        """Take up the earlier run, if there is one, or refuse if it was not the same run.

        Without one, an unfinished journal among `others` is the run that the user means.
        """
        if not self.is_unfinished:
            self._is_copy = True
            with (
                self._naming_the_file(),
                suppress(FileNotFoundError, NotADirectoryError, PermissionError),
                self._kept.open("rb") as kept,
            ):
                shutil.copyfileobj(kept, self._file)
        for end, entry in _entries(self._file):
            if not self._end:
                _refuse_changes(entry, self._identity)
            elif "row" in entry:
                self._note(entry["row"], self._end)
            else:
                self._model, self._is_model_written = entry["model"], True
            self._end = end
        if rows is not None and len(self) > rows:
            raise _changed("the input")
        for other in () if self._end else others:
            with suppress(OSError), other.open("rb") as file:
                for _, header in itertools.islice(_entries(file), 1):
                    _refuse_changes(header, self._identity)

    def forget_finished(self) -> None:
        with suppress(OSError):
            self._kept.unlink()

    def check_model(self, model: object) -> None:
        """Refuse what only shows once the model is loaded, such as another at the same URL."""
        if self._model not in (None, found := digest(model)):
            raise _changed("the model")
        self._model = found

    def __len__(self) -> int:
        return len(self._starts)

    def result(self, row: int, mark: str, place: str) -> dict[str, Any] | None:
        """The row's last result, unless it failed as a whole, and so is worth another try.

        Rows count from 0. `mark` is a digest of what the row is now, and `place` is where it is.
        """
        if (entry := self._entry(row)) is None or "error" in entry["result"]:
            return None
        if entry["mark"] != mark:
            raise _changed(f"the input ({place})")
        return dict(entry["result"])

    def results(self) -> Iterator[dict[str, Any]]:
        """Each row's last result, as far as there is no gap."""
        entries = itertools.takewhile(bool, map(self._entry, range(len(self))))
        return (entry["result"] for entry in entries if entry)

    def history(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Every result with its row, oldest first."""
        for _, entry in _entries(self._file) if len(self) else ():
            if "row" in entry:
                yield entry["row"], entry["result"]

    def add(self, row: int, mark: str, result: Mapping[str, Any]) -> None:
        if self._path is None:
            return
        try:
            with self._naming_the_file():
                self._write({"row": row, "mark": mark, "result": result})
        except D3Error as error:
            if self._is_needed:
                raise
            warn_of_no_journal(error)
            with suppress(OSError), self._file:
                self._path.unlink()  # The output may need the room.
            self._path, self._file = None, io.BytesIO()

    def _write(self, entry: Mapping[str, Any]) -> None:
        if not self._is_written:
            self._is_written = True
            self._file.truncate(self._end)
        if not self._end:
            self._append({"version": VERSION, **self._identity})
        if self._model and not self._is_model_written:
            self._is_model_written = True
            self._append({"model": self._model})
        self._note(entry["row"], self._append(entry))

    def finish(self) -> None:
        """Nothing is left to ask. The copy that is kept lets `resume` know that."""
        if self._path is None or not self._end:
            return
        with suppress(D3Error, OSError):  # A cache that cannot be written costs only that.
            for old in journals_folder().glob("*finished"):
                with suppress(FileNotFoundError):  # Another run may be clearing them too.
                    if time.time() - old.stat().st_mtime > _KEPT_SECONDS:
                        old.unlink()
            with replacing(self._kept) as draft, draft.open("wb") as kept:
                self._file.seek(0)
                shutil.copyfileobj(self._file, kept)
        self._is_copy, self._is_written = True, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with suppress(OSError), self._file:
            is_spare = not self.is_unfinished or (self._is_copy and not self._is_written)
            if self._path and is_spare:
                self._path.unlink()

    def _entry(self, row: int) -> dict[str, Any] | None:
        if row >= len(self._starts) or self._starts[row] < 0:
            return None
        self._file.seek(self._starts[row])
        return dict(json.loads(self._file.readline()))

    def _append(self, entry: Mapping[str, Any]) -> int:
        start = self._file.seek(self._end)
        self._file.write(line := f"{json.dumps(entry)}\n".encode())
        self._file.flush()
        self._end += len(line)
        return start

    def _note(self, row: int, start: int) -> None:
        self._starts.extend([-1] * (row + 1 - len(self._starts)))
        self._starts[row] = start

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise D3Error(f"cannot write {self._path}: {error.strerror}") from None


def warn_of_no_journal(error: D3Error) -> None:
    warnings.warn(f"{error}; the run goes on, but cannot be resumed", D3Warning, stacklevel=1)


def _changed(what: str) -> D3Error:
    return D3Error(f"cannot resume, since {what} changed; undo that, or {_START_AGAIN}")


def _refuse_changes(header: Mapping[str, Any], identity: Mapping[str, str | None]) -> None:
    """A digest of None is not known, as a pipe's is not."""
    if header.get("version") != VERSION:
        raise D3Error(
            f"cannot resume a run of a later release; upgrade d3-apple, or {_START_AGAIN}"
        )
    pairs = {name: (header.get(name), now) for name, now in identity.items()}
    if names := [f"the {name}" for name, (was, now) in pairs.items() if was and now and was != now]:
        raise _changed(" and ".join(names))


def _entries(file: BinaryIO) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each whole line, with where it ends."""
    end = file.seek(0)
    for line in file:
        try:
            entry = json.loads(line)
        except ValueError:
            return
        if not (line.endswith(b"\n") and isinstance(entry, dict)):
            return
        yield (end := end + len(line)), entry


def _locked(path: Path) -> BinaryIO:
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise BusyError("another d3 is working on it; wait for that, or stop it") from None
        except OSError:  # a disk without locks
            return file
        with suppress(FileNotFoundError):  # Its last holder may have removed it meanwhile.
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
        file.close()
