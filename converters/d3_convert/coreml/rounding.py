"""A backbone's tensors at the precision at which a graph stores them."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from d3_apple._checkpoints.shapes import POSITION_TABLE
from d3_apple._core.errors import CheckpointError
from d3_apple._core.types import Floats

_INT8_MAX = 127
_SMALLEST_SCALE = 2.0**-14  # below this float16 is subnormal, which some hardware flushes to zero
# These feed exponentials, and have one row a head, so 8 bits would cost much and save nothing.
_NEVER_INT8 = ("in_proj_a.weight", "in_proj_b.weight")
# A convolution's kernel, which the tower uses as a matrix.
_PATCH_KERNEL = "visual.patch_embed.proj.weight"


class Tensors(Protocol):
    def __getitem__(self, name: str, /) -> Floats: ...


@dataclass(frozen=True)
class Int8:
    """A matrix as integers, and one scale for each row."""

    integers: NDArray[np.int8]
    scales: NDArray[np.float16]

    def values(self) -> Floats:
        return self.integers.astype(np.float32) * self.scales.astype(np.float32)


class RoundedWeights:
    """`matrix` gives what a graph stores, and indexing gives the values that this stands for."""

    def __init__(self, source: Tensors, weights: str, *, halved: bool = False) -> None:
        """`halved` stores a float32 graph's matrices in float16."""
        self.source = source
        self.dtype: type[np.floating[Any]] = np.float32 if weights == "fp32" else np.float16
        self._stored_as = np.float16 if halved else self.dtype
        self._int8 = weights == "int8"
        self._matrices: dict[str, Int8 | NDArray[Any]] = {}  # every bucket stores the same ones

    def __getitem__(self, name: str) -> Floats:
        if name not in self._matrices:
            values = self.source[name]
            if name != _PATCH_KERNEL and (values.ndim != 2 or name == POSITION_TABLE):
                return values
        stored = self.matrix(name)
        if isinstance(stored, Int8):
            stored = stored.values().astype(np.float16)
        return stored.astype(np.float32, copy=False)

    def matrix(self, name: str) -> Int8 | NDArray[Any]:
        if name not in self._matrices:
            values = self.source[name]
            values = values.reshape(len(values), -1)
            require_in_range(name, values, self._stored_as)
            as_int8 = self._int8 and not name.endswith(_NEVER_INT8)
            self._matrices[name] = (
                quantize(values) if as_int8 else values.astype(self._stored_as, copy=False)
            )
        return self._matrices[name]


def quantize(matrix: Floats) -> Int8:
    peaks = np.abs(matrix).max(axis=1, keepdims=True)
    scales = np.maximum(peaks / _INT8_MAX, _SMALLEST_SCALE).astype(np.float16)
    integers = np.rint(matrix / scales.astype(np.float32)).clip(-_INT8_MAX, _INT8_MAX)
    return Int8(integers.astype(np.int8), scales)


def require_in_range(name: str, values: NDArray[Any], dtype: type[np.floating[Any]]) -> None:
    limit = float(np.finfo(dtype).max)
    if not -limit <= float(values.min()) <= float(values.max()) <= limit:
        peak = np.abs(values).max()
        remedy = "convert with --weights fp32" if np.isfinite(peak) else "the checkpoint is damaged"
        raise CheckpointError(f"{name} holds {peak:.3g}, which {dtype.__name__} cannot; {remedy}")
