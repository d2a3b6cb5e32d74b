"""The MIL ops of our graphs and of traced ones, in float32, under MIL's own parameter names.

Parameters that are not tensors arrive as Python values. One that is not listed here is refused.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...._core.types import Floats
from .traced import conv, reduce_mean, slice_by_index, squeeze

FLOAT16_MAX = 65504.0
FLOAT16_SMALLEST_NORMAL = 2.0**-14
_EXPONENT_BITS = np.uint32(0x7F80_0000)


def round_to_float16(x: Floats) -> Floats:
    """`x.astype(float16).astype(float32)` within float16's range, several times faster.

    Adding a number 2^13 times larger makes the float32 adder drop the 13 bits that float16 lacks.
    """
    shifter = np.asarray(x.view(np.uint32) & _EXPONENT_BITS).view(np.float32)
    np.maximum(shifter, FLOAT16_SMALLEST_NORMAL, out=shifter)
    shifter *= 1.5 * 2**13
    rounded = x + shifter
    rounded -= shifter
    return rounded


def _linear(x: Floats, weight: Floats, bias: Floats) -> Floats:
    return x @ weight.T + bias


def _matmul(x: Floats, y: Floats, transpose_x: bool, transpose_y: bool) -> Floats:
    return (x.mT if transpose_x else x) @ (y.mT if transpose_y else y)


def _softmax(x: Floats, axis: int) -> Floats:
    weights: Floats = x - x.max(axis, keepdims=True)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis, keepdims=True)
    return weights


def _layer_norm(x: Floats, axes: list[int], gamma: Floats, beta: Floats, epsilon: Floats) -> Any:
    centred = x - x.mean(tuple(axes), keepdims=True)
    variance = np.square(centred).mean(tuple(axes), keepdims=True)
    return centred / np.sqrt(variance + epsilon) * gamma + beta


def _gelu(x: Floats, mode: str) -> Any:
    if mode == "TANH_APPROXIMATION":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    _require(mode == "EXACT", f"mode {mode}")
    erf = np.fromiter(map(math.erf, (x / math.sqrt(2)).ravel().tolist()), np.float32)
    return x / 2 * (1 + erf.reshape(x.shape))


def _slice_by_size(x: Floats, begin: list[int], size: list[int]) -> Floats:
    return x[tuple(slice(start, start + count) for start, count in zip(begin, size, strict=True))]


def _split(x: Floats, axis: int, split_sizes: list[int]) -> list[Floats]:
    return np.split(x, np.cumsum(split_sizes[:-1]), axis)


def _concat(values: Sequence[Floats], axis: int, interleave: bool) -> Floats:
    _require(not interleave, "interleave")
    return np.concatenate(values, axis)


def _pad(x: Floats, pad: list[int], mode: str, constant_val: Floats) -> Floats:
    _require(mode == "constant", f"mode {mode}")
    widths = np.reshape([0] * (2 * x.ndim - len(pad)) + pad, (-1, 2))
    return np.pad(x, widths, constant_values=constant_val)


def _dequantize(data: Any, scale: Floats) -> Any:
    _require(scale.size == len(scale) and len(scale) in (1, len(data)), "blocks that are not rows")
    return data * scale


def _cast(x: Floats, dtype: str) -> Floats:
    """The interpreter rounds it, as it does every result."""
    _require(dtype in ("fp16", "fp32"), f"dtype {dtype}")
    return x


def _widen(source_val: Floats, output_dtype: str) -> Floats:
    """The interpreter has widened it already, as it does every float16 constant."""
    _require(output_dtype == "fp32", f"output_dtype {output_dtype}")
    return source_val


def _require(known: bool, feature: str) -> None:
    if not known:
        raise NotImplementedError(feature)


# These compute nothing, so their results need no rounding.
MOVES: dict[str, Callable[..., Any]] = {
    "concat": _concat,
    "constexpr_cast": _widen,
    "expand_dims": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "fill_like": lambda ref_tensor, value: np.full_like(ref_tensor, value),
    "identity": lambda x: x,
    "pad": _pad,
    "reshape": lambda x, shape: x.reshape(shape),
    "slice_by_index": slice_by_index,
    "slice_by_size": _slice_by_size,
    "split": _split,
    "squeeze": squeeze,
    "stack": lambda values, axis: np.stack(values, axis),
    "tile": lambda x, reps: np.tile(x, reps),
    "transpose": lambda x, perm: x.transpose(perm),
    "abs": lambda x: np.abs(x),
    "maximum": lambda x, y: np.maximum(x, y),
    "minimum": lambda x, y: np.minimum(x, y),
    "reduce_max": lambda x, axes, keep_dims: x.max(tuple(axes), keepdims=keep_dims),
    "relu": lambda x: np.maximum(x, 0),
}
OPS: dict[str, Callable[..., Any]] = MOVES | {
    "add": lambda x, y: x + y,
    "cast": _cast,
    "constexpr_blockwise_shift_scale": _dequantize,
    "conv": conv,
    "exp": lambda x: np.exp(x),
    "gelu": _gelu,
    "layer_norm": _layer_norm,
    "linear": _linear,
    "matmul": _matmul,
    "mul": lambda x, y: x * y,
    "pow": lambda x, y: x**y,
    "real_div": lambda x, y: x / y,
    "reduce_mean": reduce_mean,
    "reduce_sum": lambda x, axes, keep_dims: x.sum(tuple(axes), keepdims=keep_dims),
    "rsqrt": lambda x, epsilon: 1 / np.sqrt(x + epsilon),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "softmax": _softmax,
    "softplus": lambda x: np.logaddexp(x, 0),
    "sub": lambda x, y: x - y,
    "tanh": lambda x: np.tanh(x),
}
# The Neural Engine is reported to form the exponential in float16 first.
HARSH_OPS = OPS | {"softplus": lambda x: np.log1p(np.exp(x).astype(np.float16), dtype=np.float32)}
