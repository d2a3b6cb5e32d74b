"""Tensors in a safetensors file, read and written with NumPy alone.

Every backend reads a few rows of the embedding table at a time. The `safetensors` package either
maps the file, and dies of SIGBUS if it shrinks, or is far slower at that.
"""

import json
import math
import os
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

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
}
_LARGEST_READ = 2**30  # macOS refuses 2 GiB at once
_LARGEST_HEADER = 100_000_000  # the format's own limit
_MOST_VALUES = 2**48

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
        for row, into in zip(distinct.tolist(), values.view(np.uint8), strict=True):
            self.file.read_into(into.data, self.offset + row * into.size)
        return values[order]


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
        size_agrees = end - start == math.prod(shape) * np.dtype(_STORAGE[dtype]).itemsize
        # An empty tensor's size says nothing of its other sides, which NumPy limits even so.
        if not size_agrees or math.prod(filter(None, shape)) > _MOST_VALUES:
            raise damaged(path, f"the shape and size of {name!r} disagree")
        if data_start + end > size:
            raise damaged(path, "it is cut short")
        tensors[name] = Tensor(opened, data_start + start, dtype, shape)
    return tensors


def write_tensors(
    path: Path,
    layout: Mapping[str, tuple[str, tuple[int, ...]]],
    values: Callable[[str], NDArray[Any]],
) -> None:
    """Write tensors, rounded to these types, holding only one in memory at a time."""
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, (dtype, shape) in layout.items():
        start, end = end, end + math.prod(shape) * np.dtype(_STORAGE[dtype]).itemsize
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": (start, end)}
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for name, (dtype, shape) in layout.items():
            values(name).astype(_STORAGE[dtype], copy=False).reshape(shape).tofile(file)
