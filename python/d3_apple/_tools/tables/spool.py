"""Keeping rows on disk, so that memory does not grow with them."""

import pickle
import weakref
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Generic, TypeVar

from ..._core.errors import D3Error

T = TypeVar("T")

_BYTES_IN_MEMORY = 2**18  # so that a short run needs no disk


class Spool(Generic[T]):
    """A list in a nameless temporary file. Append all of it, then read it as often as needed."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115 (it lives as this does)
        weakref.finalize(self, _discard, self._file)
        self._bounds = array("q", [0])
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        try:
            self._bounds.append(self._bounds[-1] + self._file.write(pickle.dumps(item)))
        except OSError as error:
            raise D3Error(
                f"cannot write a temporary file: {error.strerror}; free some space or set TMPDIR"
            ) from None

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: int) -> T:
        start = self._file.seek(self._bounds[index])
        item: T = pickle.loads(self._file.read(self._bounds[index + 1] - start))
        return item

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(len(self)))


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing flushes, which a full disk fails.
        file.close()
