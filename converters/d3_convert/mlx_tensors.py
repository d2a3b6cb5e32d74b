"""A checkpoint's tensors as mlx-vlm stores them, converted a block of rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import d3_apple._backends.mlx  # noqa: F401 (the fast BLAS must load before MLX)

# isort: split
import mlx.core as mx

from d3_apple._checkpoints.catalog import Packing
from d3_apple._checkpoints.shapes import EMBEDDINGS, MLX_PREFIXES, is_offset_norm, is_projection
from d3_apple._checkpoints.tensors import Layout, row_blocks, type_name
from d3_apple._checkpoints.weights import Weights
from d3_apple._core.types import Ints

Block: TypeAlias = dict[str, NDArray[Any]]  # the next values of each stored tensor


@dataclass(frozen=True)
class ConvertedTensor:
    """What one tensor of the checkpoint becomes: itself, or the three parts of a quantised one."""

    weights: Weights
    source: str
    wanted: Packing | None  # for those that are worth quantising, and are not yet

    @property
    def name(self) -> str:
        prefix = next(prefix for prefix in MLX_PREFIXES if self.source.startswith(prefix))
        return MLX_PREFIXES[prefix] + self.source.removeprefix(prefix)

    @property
    def module(self) -> str:
        return self.name.removesuffix(".weight")

    @property
    def packing(self) -> Packing | None:
        if matrix := self.weights.quantized(self.source):
            return Packing(matrix.bits, matrix.group_size)
        worth_it = self.source == EMBEDDINGS or is_projection(self.source, self._shape)
        divides = self.wanted and self._shape[-1] % self.wanted.group_size == 0
        return self.wanted if worth_it and divides else None

    def layout(self) -> Layout:
        """The first row tells the type and the width of each part."""
        first = self._rows(np.zeros(1, np.int32)) if len(self._shape) == 2 else self._whole()
        return {
            name: (type_name(values.dtype), (self._shape[0], *values.shape[1:]))
            for name, values in first.items()
        }

    def blocks(self) -> Iterator[Block]:
        if len(self._shape) == 2:
            yield from map(self._rows, row_blocks(self._shape))
            mx.clear_cache()  # it keeps buffers by size, and the next matrix has other sizes
        else:
            yield self._whole()

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.weights.shapes[self.source]

    def _whole(self) -> Block:
        if is_offset_norm(self.source):
            return {self.name: self.weights[self.source]}  # bfloat16 would round 1 + weight
        values = self.weights.stored(self.source)
        return {self.name: np.moveaxis(values, 1, -1) if values.ndim > 2 else values}

    def _rows(self, rows: Ints) -> Block:
        if matrix := self.weights.quantized(self.source):
            parts = [part.rows(rows) for part in (matrix.packed, matrix.scales, matrix.biases)]
        elif packing := self.packing:
            parts = _quantize(self.weights.stored(self.source, rows), packing)
        else:
            return {self.name: self.weights.stored(self.source, rows)}
        names = (self.name, f"{self.module}.scales", f"{self.module}.biases")
        return dict(zip(names, parts, strict=True))


def _quantize(values: NDArray[Any], packing: Packing) -> list[NDArray[Any]]:
    packed, *tables = mx.quantize(mx.array(values), packing.group_size, packing.bits)
    # MLX cannot hand bfloat16 to NumPy.
    tables_as_stored = (np.array(table.astype(mx.float32)).astype(values.dtype) for table in tables)
    return [np.array(packed), *tables_as_stored]
