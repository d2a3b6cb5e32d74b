"""The gated delta rule, three ways. For each token, in float32:

    state <- decay * state;  state <- state + beta * (v - state @ k) k^T;  out = state @ q

`q` and `k` are `[batch, tokens, key heads, key size]`, `v` likewise with value heads, the gates
are `[batch, tokens, value heads]`, and the state is `[batch, value heads, v, k]`.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import mlx.core as mx

from ..._checkpoints.config import TextConfig
from ..._core.errors import BackendError, D3Warning

_CHUNK = 32


class Gates(NamedTuple):
    """Scans differ in the form of the decay that they need, so one kernel makes both."""

    log_decay: mx.array
    decay: mx.array
    beta: mx.array

    @classmethod
    def of(cls, log_decay: mx.array, beta: mx.array) -> "Gates":
        return cls(log_decay, mx.exp(log_decay), beta)


Scanned: TypeAlias = tuple[mx.array, mx.array]
Scan: TypeAlias = Callable[[mx.array, mx.array, mx.array, Gates, mx.array], Scanned]


def reference_scan(q: mx.array, k: mx.array, v: mx.array, gates: Gates, state: mx.array) -> Scanned:
    """The reference implementation: token by token, as written above."""
    q, k = (_per_value_head(x, v).astype(mx.float32) for x in (q, k))
    outputs = []
    for t in range(v.shape[1]):
        state = state * gates.decay[:, t, :, None, None]
        key = k[:, t, :, None, :]
        correction = gates.beta[:, t, :, None] * (v[:, t] - (state * key).sum(-1))
        state = state + correction[..., None] * key
        outputs.append((state * q[:, t, :, None, :]).sum(-1))
    return mx.stack(outputs, axis=1).astype(v.dtype), state


def fused_scan(q: mx.array, k: mx.array, v: mx.array, gates: Gates, state: mx.array) -> Scanned:
    """MLX's operator: one kernel on Metal for heads of 128, and a loop anywhere else."""
    out, state = mx.fast.gated_delta_update(q, k, v, gates.decay, gates.beta, state)
    return out.astype(v.dtype), state


def chunked_scan(q: mx.array, k: mx.array, v: mx.array, gates: Gates, state: mx.array) -> Scanned:
    """Matrix products over a chunk of tokens at a time, which suits a BLAS.

    Within a chunk each token's correction depends on the earlier ones' through a triangular
    system, so one inverse gives them all.
    """
    dtype = v.dtype
    inputs = (
        _per_value_head(q, v),
        _per_value_head(k, v),
        v,
        gates.log_decay[..., None],
        gates.beta[..., None],
    )
    by_head = [x.astype(mx.float32).swapaxes(1, 2) for x in inputs]
    outputs, state = [], state.swapaxes(2, 3)
    for start in range(0, v.shape[1], _CHUNK):
        q, k, v, log_decay, beta = (x[:, :, start : start + _CHUNK] for x in by_head)
        size = v.shape[2]
        # Each entry sums its own span: a difference of running sums loses the small decays that
        # follow a very large one.
        spans = mx.cumsum(log_decay * mx.tri(size, size, -1), axis=2)
        between = mx.exp(spans) * mx.tri(size, size, 0)
        since_start = mx.exp(mx.cumsum(log_decay, axis=2))
        k_and_q = mx.concatenate([k, q], axis=2)  # they meet the same two matrices
        k_t = k_and_q[:, :, :size].swapaxes(2, 3)
        k_k, q_k = mx.split(k_and_q @ k_t, 2, axis=2)
        k_state, q_state = mx.split(k_and_q @ state, 2, axis=2)
        system = mx.where(mx.eye(size, dtype=mx.bool_), 1, beta * between * k_k)
        solve = mx.linalg.tri_inv(system, stream=mx.cpu) * beta.swapaxes(2, 3)
        corrections = solve @ (v - since_start * k_state)
        outputs.append(mx.addmm(since_start * q_state, between * q_k, corrections))
        until_end = between[:, :, -1:].swapaxes(2, 3)
        state = mx.addmm(since_start[:, :, -1:] * state, k_t, until_end * corrections)
    return mx.concatenate(outputs, axis=2).swapaxes(1, 2).astype(dtype), state.swapaxes(2, 3)


SCANS: dict[str, Scan] = {"fused": fused_scan, "chunked": chunked_scan, "plain": reference_scan}


def choose_scan(name: str, config: TextConfig, dtype: mx.Dtype) -> Scan:
    """The fused scan is used only once it has agreed with the reference implementation."""
    if name not in SCANS:
        raise BackendError(f"no scan {name!r}; choose from {', '.join(SCANS)}")
    if name == "fused" and (problem := disagreement(SCANS[name], config, dtype)):
        message = f"MLX's gated_delta_update {problem}; using a slower scan instead"
        warnings.warn(message, D3Warning, stacklevel=2)
        return chunked_scan
    return SCANS[name]


def disagreement(scan: Scan, config: TextConfig, dtype: mx.Dtype) -> str | None:
    """How `scan` departs from the reference at this model's head sizes, if it does."""
    keys = iter(mx.random.split(mx.random.key(0), 6))

    def noise(*shape: int) -> mx.array:
        return mx.random.normal(shape, key=next(keys))

    tokens, heads = 2 * _CHUNK + 5, config.linear_num_value_heads
    key_size, value_size = config.linear_key_head_dim, config.linear_value_head_dim
    # As in a real call: a state that is shared, and any decay.
    q, k = noise(2, 2, tokens, config.linear_num_key_heads, key_size) / key_size**0.5
    inputs = (
        q.astype(dtype),
        k.astype(dtype),
        noise(2, tokens, heads, value_size).astype(dtype),
        Gates.of(-mx.exp(3 * noise(2, tokens, heads) - 4), mx.sigmoid(noise(2, tokens, heads))),
        mx.broadcast_to(noise(heads, value_size, key_size), (2, heads, value_size, key_size)),
    )
    try:
        pairs = zip(scan(*inputs), reference_scan(*inputs), strict=True)
        errors = [mx.abs(got - want).max() / mx.abs(want).max() for got, want in pairs]
        error = float(mx.stack(errors).max())
    except (AttributeError, RuntimeError, TypeError, ValueError) as failure:
        return f"failed ({failure})"
    # An M5 multiplies float32 at about three decimal digits unless told otherwise.
    tolerance = 5e-3 if dtype == mx.float32 else 3e-2
    return None if error <= tolerance else f"is off by {error:.1e}"


def _per_value_head(x: mx.array, v: mx.array) -> mx.array:
    repeats = v.shape[2] // x.shape[2]
    return mx.repeat(x, repeats, axis=2) if repeats > 1 else x
