"""The steps between projections, which each device carries out in its own way."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import mlx.core as mx

from .scan import Gates, Scan
from .thread import evaluate

# The tanh GELU's (1 + tanh(u)) / 2 is sigmoid(2u), which takes fewer operations.
GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
GELU_CUBE = 0.044715 * GELU_SLOPE
_CHAINS = (
    *("scale", "silu_gate", "sigmoid_gate", "convolve", "rotate", "scale_and_rotate"),
    *("delta_gates", "tanh_gelu", "exact_gelu"),
)


def _scale(x: mx.array, scale: mx.array) -> mx.array:
    return (x * scale).astype(x.dtype)


def _silu(x: mx.array) -> mx.array:
    return x * mx.sigmoid(x)


def _silu_gate(x: mx.array, gate: mx.array) -> mx.array:
    return x * _silu(gate)


def _sigmoid_gate(x: mx.array, gate: mx.array) -> mx.array:
    return x * mx.sigmoid(gate)


def _convolve(windows: list[mx.array], taps: list[mx.array]) -> mx.array:
    total = windows[0] * taps[0]
    for window, tap in zip(windows[1:], taps[1:], strict=True):
        total = total + window * tap
    return _silu(total)


def _rotate(first: mx.array, second: mx.array, of_first: mx.array, of_second: mx.array) -> mx.array:
    return (first * of_first + second * of_second).astype(first.dtype)


def _scale_and_rotate(
    values: list[mx.array], scales: list[mx.array], of_first: mx.array, of_second: mx.array
) -> mx.array:
    return _rotate(values[0], values[1], scales[0] * of_first, scales[1] * of_second)


def _delta_gates(a: mx.array, b: mx.array, rate: mx.array, dt_bias: mx.array) -> Gates:
    log_decay = rate * mx.logaddexp(a.astype(mx.float32) + dt_bias, 0)
    return Gates.of(log_decay, mx.sigmoid(b.astype(mx.float32)))


def _tanh_gelu(x: mx.array) -> mx.array:
    return x * mx.sigmoid(x * (GELU_SLOPE + GELU_CUBE * (x * x)))


def _exact_gelu(x: mx.array) -> mx.array:
    return x * (0.5 + 0.5 * mx.erf(x * math.sqrt(0.5)))


def _attention(
    q: mx.array, k: mx.array, v: mx.array, mask: mx.array | None, force_fused: bool = False
) -> mx.array:
    return mx.fast.scaled_dot_product_attention(
        q, k, v, scale=q.shape[-1] ** -0.5, mask=mask, force_fused=force_fused
    )


@dataclass(frozen=True)
class Kernels:
    """The defaults are the reference implementations, which run anywhere."""

    scan: Scan
    slice_bytes: int  # the memory that one slice of the work may take
    fused_head_sizes: tuple[int, ...] = ()  # whose attention stores no scores
    force_fused: bool = False  # whether to ask for such attention at other sizes, before blocks
    score_arrays: int = 4  # how many arrays of the scores' size attention holds at once
    attention: Callable[..., mx.array] = _attention
    scale: Callable[..., mx.array] = _scale
    silu_gate: Callable[..., mx.array] = _silu_gate
    sigmoid_gate: Callable[..., mx.array] = _sigmoid_gate
    convolve: Callable[..., mx.array] = _convolve
    rotate: Callable[..., mx.array] = _rotate
    scale_and_rotate: Callable[..., mx.array] = _scale_and_rotate
    delta_gates: Callable[..., Gates] = _delta_gates
    tanh_gelu: Callable[..., mx.array] = _tanh_gelu
    exact_gelu: Callable[..., mx.array] = _exact_gelu

    def compiled(self) -> Self:
        """Each element-wise chain as one kernel. Shapeless, so a new length compiles nothing."""
        chains: dict[str, Any] = {
            name: mx.compile(getattr(self, name), shapeless=True) for name in _CHAINS
        }
        return replace(self, **chains)

    def slice_rows(self, width: int, arrays: int = 4) -> int:
        """How many tokens a slice holds, with this many float32 arrays of `width` alive."""
        return max(1, self.slice_bytes // (4 * arrays * width))

    def attend(
        self,
        q: mx.array,
        k: mx.array,
        v: mx.array,
        mask: Callable[[slice], mx.array | None] = lambda queries: None,
    ) -> mx.array:
        """Arrays are `[batch, tokens, heads, size]`; `mask` gives the keys that some queries see.

        Left to itself, MLX stores every score for heads of 256. Where those would not fit in a
        slice, we force its fused kernel, or else go through in blocks of queries.
        """
        batch, tokens, heads, size = q.shape
        step = self.slice_rows(batch * heads * k.shape[1], self.score_arrays)
        q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
        if tokens <= step or size in self.fused_head_sizes:
            return self.attention(q, k, v, mask(slice(None))).swapaxes(1, 2)
        if self.force_fused:
            with suppress(ValueError):  # there is no kernel for this shape
                return _attention(q, k, v, mask(slice(None)), force_fused=True).swapaxes(1, 2)
        k, v = mx.contiguous(k), mx.contiguous(v)  # or each block would copy them
        blocks = []
        for start in range(0, tokens, step):
            queries = slice(start, start + step)
            blocks.append(self.attention(q[:, :, queries], k, v, mask(queries)).swapaxes(1, 2))
            evaluate(blocks[-1])
        return mx.concatenate(blocks, axis=1)
