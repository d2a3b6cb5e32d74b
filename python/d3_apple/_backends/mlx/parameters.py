"""Reading a checkpoint's tensors into the forms that the forward pass multiplies by."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import mlx.core as mx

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
        return _evaluated(self._stored(name).astype(self.dtype))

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

        def join(parts: Sequence[mx.array], dtype: mx.Dtype) -> mx.array:
            joined = mx.concatenate(list(parts))
            return _evaluated((joined if rows is None else joined[mx.array(rows)]).astype(dtype))

        stored = [self.weights.quantized(f"{self.prefix}{module}.weight") for module in modules]
        quantized = [matrix for matrix in stored if matrix]
        formats = {(matrix.group_size, matrix.bits) for matrix in quantized}
        if self.keep_quantized and quantized:
            if len(quantized) < len(modules) or len(formats) > 1:
                return SideBySide([self.linear(module) for module in modules])
            return QuantizedLinear(
                join([mx.array(matrix.packed.read()) for matrix in quantized], mx.uint32),
                join([mx.array(matrix.scales.read()) for matrix in quantized], self.dtype),
                join([mx.array(matrix.biases.read()) for matrix in quantized], self.dtype),
                *formats.pop(),
            )
        matrices = [self._stored(f"{module}.weight") for module in modules]
        if input_scale is not None:
            matrices = [matrix * input_scale for matrix in matrices]
        return Linear(_evaluated(join(matrices, self.dtype).T))

    def _stored(self, name: str) -> mx.array:
        return mx.array(self.weights.stored(self.prefix + name))


def _evaluated(array: mx.array) -> mx.array:
    mx.eval(array)
    return array
