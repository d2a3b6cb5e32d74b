"""Tensors in a safetensors file, read and written with NumPy alone.

Every backend reads a few rows of the embedding table at a time. The `safetensors` package either
maps the file, and dies of SIGBUS if it shrinks, or is far slower at that.
"""

import itertools
import json
import math
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import ml_dtypes
import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._core.types import Ints
from .documents import damaged, require_file

_STORAGE: dict[str, DTypeLike] = {
    "BF16": ml_dtypes.bfloat16,
    "F16": np.float16,
    "F32": np.float32,
    "U32": np.uint32,
    "I32": np.int32,
    "I64": np.int64,
}
FLOAT_TYPES = ("BF16", "F16", "F32")
_LARGEST_READ = 2**30  # macOS refuses 2 GiB at once
_LARGEST_HEADER = 100_000_000  # the format's own limit
_MOST_VALUES = 2**48
_BLOCK_VALUES = 2**21

Layout: TypeAlias = Mapping[str, tuple[str, tuple[int, ...]]]  # each tensor's type and shape

_Count = Annotated[int, msgspec.Meta(ge=0)]


class _Entry(msgspec.Struct):
    dtype: str
    shape: Annotated[tuple[_Count, ...], msgspec.Meta(max_length=8)]
    data_offsets: tuple[_Count, _Count]


class OpenFile:
    """Held open, so that a model outlives the replacement or removal of its folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        while buffer:
            count = os.preadv(self._descriptor, [buffer[:_LARGEST_READ]], offset)
            if not count:
                raise damaged(self.path, "it is cut short")
            buffer, offset = buffer[count:], offset + count


@dataclass(frozen=True)
class Tensor:
    """Where one tensor lies. Nothing is read until it is asked for."""

    file: OpenFile
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def read(self) -> NDArray[Any]:
        values = np.empty(self.shape, _STORAGE[self.dtype])
        self.file.read_into(values.reshape(-1).view(np.uint8).data, self.offset)
        return values

    def rows(self, rows: Ints | None) -> NDArray[Any]:
        """Some rows of a matrix, or all of them, without reading the rest."""
        if rows is None:
            return self.read()
        distinct, order = np.unique(rows, return_inverse=True)
        values = np.empty((len(distinct), self.shape[1]), _STORAGE[self.dtype])
        lines = values.view(np.uint8)
        starts = np.flatnonzero(np.diff(distinct, prepend=-2) != 1).tolist()  # of unbroken runs
        for start, end in itertools.pairwise([*starts, len(distinct)]):
            offset = self.offset + int(distinct[start]) * lines.shape[1]
            self.file.read_into(lines[start:end].reshape(-1).data, offset)
        return values if np.array_equal(distinct, rows) else values[order]


def list_tensors(path: Path) -> dict[str, Tensor]:
    size = require_file(path).stat().st_size
    with path.open("rb") as file:
        data_start = 8 + int.from_bytes(file.read(8), "little")
        if data_start > min(size, _LARGEST_HEADER):
            raise damaged(path, "it is cut short, or is not a safetensors file")
        header = file.read(data_start - 8)
    try:
        document = msgspec.json.decode(header, type=dict[str, Any])
        document.pop("__metadata__", None)
        entries = msgspec.convert(document, dict[str, _Entry])
    except (RecursionError, ValueError, msgspec.MsgspecError):
        raise damaged(path, "its header is unreadable") from None
    tensors, opened = {}, OpenFile(path)
    for name, entry in entries.items():
        dtype, shape, (start, end) = entry.dtype, entry.shape, entry.data_offsets
        if dtype not in _STORAGE:
            raise damaged(path, f"{name!r} has the type {dtype!r}, which d3 models do not use")
        size_agrees = end - start == stored_bytes(dtype, shape)
        # An empty tensor's size says nothing of its other sides, which NumPy limits even so.
        if not size_agrees or math.prod(filter(None, shape)) > _MOST_VALUES:
            raise damaged(path, f"the shape and size of {name!r} disagree")
        if data_start + end > size:
            raise damaged(path, "it is cut short")
        tensors[name] = Tensor(opened, data_start + start, dtype, shape)
    return tensors


def type_name(dtype: np.dtype[Any]) -> str:
    return next(name for name, storage in _STORAGE.items() if dtype == storage)


def stored_bytes(dtype: str, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * np.dtype(_STORAGE[dtype]).itemsize


def row_blocks(shape: tuple[int, ...]) -> Iterator[Ints]:
    """A matrix's rows, in consecutive runs that take little memory."""
    step = max(1, _BLOCK_VALUES // math.prod(shape[1:]))
    for start in range(0, shape[0], step):
        yield np.arange(start, min(start + step, shape[0]), dtype=np.int32)


@contextmanager
def writing_tensors(
    path: Path, layout: Layout, framework: str = "pt"
) -> Iterator[Callable[[str, NDArray[Any]], None]]:
    """Yield a function that appends values to any of the tensors, rounded to its type."""
    header: dict[str, object] = {"__metadata__": {"format": framework}}
    places, ends, end = {}, {}, 0
    for name, (dtype, shape) in layout.items():
        start, end = end, end + stored_bytes(dtype, shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": (start, end)}
        places[name], ends[name] = start, end
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)

    def append(name: str, values: NDArray[Any]) -> None:
        stored = np.ascontiguousarray(values, _STORAGE[layout[name][0]])
        file.seek(8 + len(encoded) + places[name])
        places[name] += file.write(stored.reshape(-1).view(np.uint8).data)

    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        yield append
    if wrong := [name for name in layout if places[name] != ends[name]]:
        raise ValueError(f"{wrong[0]} was given too many values, or too few")


def write_tensors(path: Path, layout: Layout, values: Callable[[str], NDArray[Any]]) -> None:
    """Write whole tensors, holding only one in memory at a time."""
    with writing_tensors(path, layout) as append:
        for name in layout:
            append(name, values(name))
