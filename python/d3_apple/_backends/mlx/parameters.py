"""Reading a checkpoint's tensors into the forms that the forward pass multiplies by."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import mlx.core as mx

from ..._checkpoints.tensors import row_blocks
from ..._checkpoints.weights import Weights
from ..._core.types import Ints


@dataclass(frozen=True)
class Linear:
    weight: mx.array  # [inputs, outputs]
    bias: mx.array | None = None

    def __call__(self, x: mx.array) -> mx.array:
        return x @ self.weight if self.bias is None else mx.addmm(self.bias, x, self.weight)

    def onto(self, residual: mx.array, x: mx.array) -> mx.array:
        """`residual + self(x)`, in one kernel when there is no bias."""
        return mx.addmm(residual, x, self.weight) if self.bias is None else residual + self(x)


@dataclass(frozen=True)
class QuantizedLinear:
    packed: mx.array
    scales: mx.array
    biases: mx.array
    group_size: int
    bits: int

    def __call__(self, x: mx.array) -> mx.array:
        return mx.quantized_matmul(
            x, self.packed, self.scales, self.biases, group_size=self.group_size, bits=self.bits
        )

    def onto(self, residual: mx.array, x: mx.array) -> mx.array:
        return residual + self(x)


@dataclass(frozen=True)
class SideBySide:
    """Projections that cannot be one matrix, because each is quantised in its own way."""

    parts: Sequence["Projection"]

    def __call__(self, x: mx.array) -> mx.array:
        return mx.concatenate([part(x) for part in self.parts], axis=-1)

    def onto(self, residual: mx.array, x: mx.array) -> mx.array:
        return residual + self(x)


Projection: TypeAlias = Linear | QuantizedLinear | SideBySide


@dataclass(frozen=True)
class Parameters:
    """The tensors of one module. Each is evaluated as it is read, so that few are held twice."""

    weights: Weights
    dtype: mx.Dtype
    keep_quantized: bool
    prefix: str = ""

    def __truediv__(self, module: str) -> Self:
        return replace(self, prefix=f"{self.prefix}{module}.")

    @property
    def quantized(self) -> bool:
        """Whether any of this module's matrices may stay quantised."""
        own = (name for name in self.weights.shapes if name.startswith(self.prefix))
        return self.keep_quantized and any(map(self.weights.quantized, own))

    def float32(self, name: str) -> mx.array:
        return mx.array(self.weights[self.prefix + name])

    def array(self, name: str) -> mx.array:
        return _evaluated(mx.array(self.weights.stored(self.prefix + name)).astype(self.dtype))

    def biased_linear(self, module: str) -> Linear:
        weight = self.array(f"{module}.weight").flatten(1).T
        return Linear(_evaluated(weight), self.array(f"{module}.bias"))

    def linear(
        self, *modules: str, rows: Ints | None = None, input_scale: mx.array | None = None
    ) -> Projection:
        """One projection for all of `modules`, their outputs side by side, or one's by `rows`.

        `input_scale` is the scale of the norm before it, folded into the matrix in float32. On
        its own it could not be kept in 16 bits, which leave too few next to 1. A `quantized`
        module cannot take one.
        """
        names = [f"{self.prefix}{module}.weight" for module in modules]
        quantized = [matrix for matrix in map(self.weights.quantized, names) if matrix]
        formats = {(matrix.group_size, matrix.bits) for matrix in quantized}
        if self.keep_quantized and quantized:
            if len(quantized) < len(modules) or len(formats) > 1:
                return SideBySide([self.linear(module) for module in modules])
            return QuantizedLinear(
                _joined((mx.array(matrix.packed.rows(rows)) for matrix in quantized), mx.uint32),
                _joined((mx.array(matrix.scales.rows(rows)) for matrix in quantized), self.dtype),
                _joined((mx.array(matrix.biases.rows(rows)) for matrix in quantized), self.dtype),
                *formats.pop(),
            )
        blocks = (block for name in names for block in self._blocks(name, rows))
        if input_scale is not None:
            blocks = (block * input_scale for block in blocks)
        return Linear(_evaluated(_joined(blocks, self.dtype).T))

    def _blocks(self, name: str, rows: Ints | None) -> Iterator[mx.array]:
        """A matrix a few rows at a time, so that the whole is never held in float32."""
        height, width = self.weights.shapes[name]
        for block in row_blocks((height if rows is None else len(rows), width)):
            yield mx.array(self.weights.stored(name, block if rows is None else rows[block]))


def _joined(parts: Iterable[mx.array], dtype: mx.Dtype) -> mx.array:
    return _evaluated(mx.concatenate([_evaluated(part.astype(dtype)) for part in parts]))


def _evaluated(array: mx.array) -> mx.array:
    mx.eval(array)
    return array
