"""Results that are written as they come, and the progress shown beside them."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self, TextIO

from .._core.errors import D3Error
from .._core.files import replacing
from .terminal import complain, console, json_line, print_json

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_LINES = 10


class Results:
    """Lines of JSON, for a file or standard output. Each is flushed, so a run that stops keeps it.

    An older file of the same name stays as it is until there is a result to put in its place.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = None if path == Path("-") else path
        self._file: TextIO | None = None
        if self._path:
            with self._naming_the_file():
                self._require_writable(self._path)

    def write(self, result: object) -> None:
        if self._path is None:
            print_json(result)
            return
        with self._naming_the_file():
            line = json_line(result) + "\n"
            if self._file is None and _is_ordinary_file(self._path):
                with replacing(self._path) as draft:
                    draft.write_text(line, encoding="utf-8")
                line = ""
            self._file = self._file or self._path.open("a", encoding="utf-8")
            self._file.write(line)
            self._file.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._file:
            with self._naming_the_file():
                self._file.close()

    @staticmethod
    def _require_writable(path: Path) -> None:
        """Find out now, and not after the model has loaded."""
        if not path.is_fifo():  # whose reader would take a trial for the end
            existed = os.path.lexists(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("a").close()
            if not existed:
                path.unlink()

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise D3Error(f"cannot write {self._path}: {error.strerror}") from None


def _is_ordinary_file(path: Path) -> bool:
    return path.is_file() and not path.is_relative_to("/dev")


class RowProgress:
    """Rows done, on standard error: a bar in a terminal, and now and then a line in a log."""

    def __init__(self, total: int | None, *, hidden: bool = False) -> None:
        self._total, self._hidden, self._done = total, hidden, 0
        self._bar: Progress | None = None
        self._last_line = time.monotonic()

    def start(self) -> None:
        """Show the bar, if it is not shown yet. Call it once loading has finished with its own."""
        if self._bar or self._hidden or not sys.stderr.isatty():
            return
        from rich import progress

        self._bar = progress.Progress(
            progress.BarColumn(complete_style="cyan"),
            progress.MofNCompleteColumn(),
            "rows",
            progress.TimeRemainingColumn(),
            console=console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._bar.add_task("", total=self._total, completed=self._done)
        self._bar.start()

    def advance(self) -> None:
        self._done += 1
        if self._bar:
            self._bar.advance(self._bar.task_ids[0])
        elif not self._hidden and time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            complain(f"{self._done:,}{f' of {self._total:,}' if self._total else ''} rows done")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar:
            self._bar.stop()
