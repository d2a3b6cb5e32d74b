"""Standard streams that may be closed, full, or never read.

Standard output carries results, so a write to it waits for its reader and raises if it fails.
Standard error carries only remarks, so it never raises and never holds anyone up for long.
"""

import io
import os
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import TYPE_CHECKING, TextIO

from .._core.jobs import Worker

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_PATIENCE_SECONDS = 1.0
_MOST_UNWRITTEN = 1000


class Remarks:
    """Runs writes in order on a thread, and waits for each unless an earlier one is stuck."""

    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._unwritten: deque[Future[object]] = deque()

    def write(self, write: Callable[[], object]) -> None:
        self._worker = self._worker or Worker("d3-remarks")
        ahead = [job for job in self._unwritten.copy() if not job.done()]
        if len(ahead) < _MOST_UNWRITTEN:
            self._unwritten.append(job := self._worker.submit(write))
            job.add_done_callback(self._unwritten.remove)
            if not ahead:
                wait([job], _PATIENCE_SECONDS)

    def flush(self) -> None:
        wait(self._unwritten.copy(), _PATIENCE_SECONDS)


class _Output(io.FileIO):
    """No buffer lies over it: Python aborts at exit if a blocked thread holds a buffer's lock."""

    _is_torn = False  # A disk filled in the middle of a line, which must not spoil the next.

    def write(self, data: "ReadableBuffer", /) -> int:
        rest = whole = memoryview(data)
        try:
            if self._is_torn:
                os.write(self.fileno(), b"\n")
                self._is_torn = False
            while rest:
                rest = rest[os.write(self.fileno(), rest) :]
        except OSError as error:
            self._is_torn |= len(rest) < len(whole)
            raise OSError(error.errno, error.strerror, "standard output") from None
        return len(whole)


class _Errors(_Output):
    remarks = Remarks()

    def write(self, data: "ReadableBuffer", /) -> int:
        self.remarks.write(partial(super().write, copy := bytes(data)))
        return len(copy)


def guard_streams() -> None:
    """Replace `sys.stdout` and `sys.stderr`, for the rest of the process."""
    # A closed stream's number would go to the next file opened, and the stream's text into it.
    while (spare := os.open(os.devnull, os.O_RDONLY)) <= 2:
        os.set_inheritable(spare, True)
        if spare == 2:  # child processes and native code write here unguarded
            os.dup2(sink := os.open(os.devnull, os.O_WRONLY), spare)
            os.close(sink)
    os.close(spare)
    sys.stdout = _text(_Output(1, "w", closefd=False), sys.stdout)
    sys.stderr = _text(_Errors(2, "w", closefd=False), sys.stderr)


def flush_errors() -> None:
    sys.stderr.flush()
    _Errors.remarks.flush()


def _text(raw: io.FileIO, original: TextIO | None) -> TextIO:
    encoding = original.encoding if original else "utf-8"
    # The locale may lack a user's letters.
    return io.TextIOWrapper(raw, encoding, "backslashreplace", line_buffering=True)
