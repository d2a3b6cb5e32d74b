"""The steps that take an exponential, in NumPy, for float32 on the CPU.

On Linux MLX takes exponentials one value at a time, some thirty times slower than NumPy, and on
one core. These work on MLX's own buffers, a cache-sized block of rows at a time.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import TypeAlias

import mlx.core as mx
import numpy as np

from ...._core.cores import spread
from ...._core.types import Floats
from ..kernels import GELU_CUBE, GELU_SLOPE, Kernels
from ..thread import evaluate

_Block: TypeAlias = tuple[int | slice, ...]

_BLOCK_VALUES = 2**16
_VALUES_A_THREAD = 2**18  # fewer would not pay for starting it


def _each_block(shape: tuple[int, ...], work: Callable[[_Block], None]) -> None:
    """Call `work` with the index of each block of rows of an array of this shape."""
    *outer, rows, width = shape
    step = max(1, _BLOCK_VALUES // width)
    blocks = [
        (*index, slice(start, start + step))
        for index in np.ndindex(*outer)
        for start in range(0, rows, step)
    ]
    quietly = np.errstate(all="ignore")(work)  # exp may overflow, and 1 / infinity is right
    spread(quietly, blocks, math.prod(shape) // _VALUES_A_THREAD)


def _blockwise(kernel: Callable[..., None]) -> Callable[..., mx.array]:
    """From `kernel(out, *rows)` on NumPy blocks to a function of MLX arrays of one shape."""

    @wraps(kernel)
    def apply(*arrays: mx.array) -> mx.array:
        result = mx.zeros(arrays[0].shape)
        evaluate(result, *arrays)
        views = [np.asarray(array) for array in (result, *arrays)]
        _each_block(result.shape, lambda block: kernel(*(view[block] for view in views)))
        return result

    return apply


def _times_sigmoid(out: Floats, x: Floats, gate: Floats) -> None:
    np.negative(gate, out=out)
    np.exp(out, out=out)
    out += 1
    np.divide(x, out, out=out)


@_blockwise
def _silu_gate(out: Floats, x: Floats, gate: Floats) -> None:
    _times_sigmoid(out, gate, gate)
    out *= x


@_blockwise
def _tanh_gelu(out: Floats, x: Floats) -> None:
    np.multiply(x, x, out=out)
    out *= GELU_CUBE
    out += GELU_SLOPE
    out *= x
    _times_sigmoid(out, x, out)


def _convolve(windows: list[mx.array], taps: list[mx.array]) -> mx.array:
    weights = [np.asarray(tap) for tap in taps]

    def kernel(out: Floats, *rows: Floats) -> None:
        total = rows[0] * weights[0]
        for row, weight in zip(rows[1:], weights[1:], strict=True):
            total += np.multiply(row, weight, out=out)
        _times_sigmoid(out, total, total)

    return _blockwise(kernel)(*windows)


def _attention(q: mx.array, k: mx.array, v: mx.array, mask: mx.array | None) -> mx.array:
    batch, heads, tokens, size = q.shape
    # The query heads that share a key head are rows of one product.
    scores = (q * size**-0.5).reshape(batch, k.shape[1], -1, size) @ k.swapaxes(2, 3)
    by_head = np.asarray(scores).reshape(batch, heads, tokens, -1)
    hidden = None if mask is None else np.where(np.asarray(mask), 0, np.float32(-math.inf))
    totals = np.empty((batch, heads, tokens), np.float32)

    def exponentiate(block: _Block) -> None:
        rows = by_head[block]
        if hidden is not None:
            rows += np.broadcast_to(hidden, by_head.shape)[block]
        rows -= rows.max(axis=1, keepdims=True)
        np.exp(rows, out=rows)
        totals[block] = np.einsum("ij->i", rows)

    _each_block(by_head.shape, exponentiate)
    # The result has fewer values to divide than the scores have.
    return mx.reshape(scores @ v, q.shape) / mx.array(totals[..., None])


def on_numpy(kernels: Kernels) -> Kernels:
    return replace(
        kernels,
        score_arrays=1,
        attention=_attention,
        silu_gate=_silu_gate,
        sigmoid_gate=_blockwise(_times_sigmoid),
        convolve=_convolve,
        tanh_gelu=_tanh_gelu,
    )
