"""Results that are written as they come, and the progress shown beside them."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self, TextIO

from typer import BadParameter

from .._core.errors import D3Error
from .._core.files import STANDARD_INPUT, as_named, expanded, is_stream, replacing
from .._tools.tables.writing import OTHER_WORKBOOKS, check_table_output, is_table
from .terminal import complain, console, json_line, print_json

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_LINES = 10


@dataclass(frozen=True)
class Destination:
    """Where `d3 ask` sends its results. What cannot work is refused as this is made."""

    path: Path | None
    json: bool = False
    resume: bool = False
    drawing: Path | None = None

    def __post_init__(self) -> None:
        if self.path and self.path.suffix.lower() in (*OTHER_WORKBOOKS, ".xlsm"):
            raise BadParameter(f"{self.path.suffix} is not written; name it .xlsx or .csv")
        if self.drawing and self.path and self.drawing.resolve() == self.path.resolve():
            raise BadParameter("--draw and --output name the same file")
        if self.resume and not self.is_file:
            raise BadParameter("--resume continues a file; name it with --output")
        if self.path and self.is_table:
            check_table_output(self.path)
        elif self.path and self.path != Path("-"):
            with _naming(self.path):
                _require_writable(self.path)

    @property
    def is_table(self) -> bool:
        return self.path is not None and is_table(self.path)

    @property
    def is_misnamed(self) -> bool:
        """Whether it is a file of JSON under a name that does not say so."""
        says_so = self.path is not None and "json" in self.path.suffix.lower()
        return self.is_file and not (self.is_table or self.json or says_so)

    @property
    def is_json(self) -> bool:
        return self.json or self.path is not None

    @cached_property
    def is_file(self) -> bool:
        """Whether it is an ordinary file, or will be."""
        path = self.path
        if path is None or path == Path("-") or is_stream(path):
            return False
        return os.path.isfile(path) or not os.path.exists(path)  # noqa: PTH110, PTH113 (long names)


def refuse_overwriting(output: Path, inputs: Iterable[str], flag: str = "--output") -> None:
    for name in inputs if os.path.isfile(output) else ():  # noqa: PTH113 (long names)
        with suppress(OSError, ValueError, AttributeError):  # no such file, or no standard input
            is_piped = name == STANDARD_INPUT
            read = os.fstat(sys.stdin.fileno()) if is_piped else as_named(expanded(name)).stat()
            if os.path.samestat(read, output.stat()):
                raise BadParameter(f"{flag} would overwrite {output}, which is an input")


class Results:
    """Lines of JSON, for a file or standard output. Each is flushed, so a run that stops keeps it.

    An older file of the same name stays as it is until there is a result to put in its place.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = None if path == Path("-") else path
        self._file: TextIO | None = None

    def write(self, result: object) -> None:
        if self._path is None:
            print_json(result)
            return
        with _naming(self._path):
            line = json_line(result) + "\n"
            if self._file is None and _is_ordinary_file(self._path):
                with replacing(self._path) as draft:
                    draft.write_text(line, encoding="utf-8")
                line = ""
            self._file = self._file or self._path.open("a", encoding="utf-8")
            self._file.write(line)
            self._file.flush()

    def start_with(self, results: Iterable[object]) -> None:
        """Replace the file, at one stroke, with the results of an earlier run."""
        assert self._path and not self._file
        with _naming(self._path):
            with replacing(self._path) as draft, draft.open("w", encoding="utf-8") as file:
                file.writelines(f"{json_line(result)}\n" for result in results)
            self._file = self._path.open("a", encoding="utf-8")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._file:
            with _naming(self._path):
                self._file.close()


def _require_writable(path: Path) -> None:
    """Find out now, and not after the model has loaded."""
    if not path.is_fifo():  # whose reader would take a trial for the end
        existed = os.path.lexists(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("a").close()
        if not existed:
            path.unlink()


@contextmanager
def _naming(path: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise D3Error(f"cannot write {path}: {error.strerror}") from None


def _is_ordinary_file(path: Path) -> bool:
    return path.is_file() and not is_stream(path)


class RowProgress:
    """Rows done, on standard error: a bar in a terminal, and now and then a line in a log."""

    def __init__(self, total: int | None, *, hidden: bool = False, done: int = 0) -> None:
        self._total, self._hidden, self._done = total, hidden, done
        self._bar: Progress | None = None
        self._last_line = time.monotonic()
        self._start: tuple[float, int] | None = None  # when, and with how many done

    def start(self) -> None:
        """Show the bar, if it is not shown yet. Call it once loading has finished with its own."""
        self._start = self._start or (time.monotonic(), self._done)
        if self._bar or self._hidden or not sys.stderr.isatty():
            return
        from rich import progress

        self._bar = progress.Progress(
            progress.BarColumn(complete_style="cyan"),
            progress.TextColumn("{task.description}"),
            console=console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._bar.add_task(self._words(), total=self._total, completed=self._done)
        self._bar.start()

    def advance(self, count: int = 1) -> None:
        self._done += count
        if self._bar:
            self._bar.update(self._bar.task_ids[0], advance=count, description=self._words())
        elif not self._hidden and time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            complain(self._words())

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Clear the bar while a result is printed, which would otherwise share its line."""
        if self._bar:
            self._bar.stop()
        yield
        if self._bar:
            self._bar.start()

    def _words(self) -> str:
        """How much is done, then the rate and the time left, by this run's rows alone."""
        words = [self._amount()]
        since, before = self._start or (0, self._done)
        if self._done > before and (seconds := time.monotonic() - since) > 0:
            words.append(self._pace(rate := (self._done - before) / seconds))
            if self._total is not None:
                left = round(max(0, self._total - self._done) / rate)
                words.append(f"{timedelta(seconds=left)} left")
        return ", ".join(words)

    def _amount(self) -> str:
        return f"{self._done:,}{f' of {self._total:,}' if self._total else ''} rows done"

    def _pace(self, rate: float) -> str:
        return f"{rate:,.{int(rate < 10)}f} a second" if rate >= 1 else f"{1 / rate:,.1f} s each"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar:
            self._bar.stop()
