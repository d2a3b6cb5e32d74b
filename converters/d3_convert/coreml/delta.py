"""The gated delta rule, unrolled over chunks of tokens, in the forms that survive float16.

For each token and head: `S = exp(g) S`, then `S += k (beta (v - S'k))'`, and the output is `S'q`.
"""

import math
from typing import NamedTuple

import numpy as np

from d3_apple._checkpoints.config import TextConfig
from d3_apple._core.types import Floats

from .graph import Graph, Var
from .stable import rms_norm, silu, softplus, unit_length

CHUNK = 64
_L2_EPS = 1e-6
# exp(-30) is nothing in any precision, and a chunk of such steps still has a finite sum.
_STRONGEST_DECAY = 30.0
_UP_TO = np.tri(CHUNK, dtype=np.float32)
_BEFORE = np.tri(CHUNK, k=-1, dtype=np.float32)


class Memory(NamedTuple):
    """What a layer keeps of the tokens so far."""

    recent: Var  # the convolution's last inputs, `[taps - 1, 1, width]`
    state: Var  # `[1, heads, key width, value width]`


def delta_net(graph: Graph, config: TextConfig, x: Var, pick: Var | None = None) -> Var:
    """`[tokens, hidden]` to the same, or only to the token that the one-hot `pick` marks."""
    out, _ = delta_mix(graph, config, *delta_inputs(graph, x))
    if pick is not None:
        x, out = graph.product(pick, x), graph.product(pick, out)
    return delta_output(graph, x, out)


def delta_inputs(graph: Graph, x: Var) -> list[Var]:
    return [graph.project(x, f"in_proj_{name}") for name in ("qkv", "b", "a")]


def delta_mix(
    graph: Graph, config: TextConfig, qkv: Var, b: Var, a: Var, past: Memory | None = None
) -> tuple[Var, Memory]:
    """The part that works across tokens, on `[tokens, width]` or `[tokens, prompts, width]`.

    To the scan, several prompts are just more heads. Each of them continues from `past`.
    """
    tokens, prompts = qkv.shape[0], math.prod(qkv.shape[1:-1])
    key_dim, value_dim = config.linear_key_head_dim, config.linear_value_head_dim
    taps = graph["conv1d.weight"][:, 0].T
    if past is None:
        padded, start = graph.pad_rows(qkv, len(taps) - 1, 0), None
    else:
        recent = graph.tile(x=past.recent, reps=[1, prompts, 1])
        padded = graph.join([recent, qkv])
        start = graph.tile(x=past.state, reps=[1, prompts, 1, 1])
    mixed = silu(graph, _convolve(graph / "conv1d", qkv, padded, taps))
    widths = [config.linear_key_width, config.linear_key_width, config.linear_value_width]
    q, k, v = graph.split(x=mixed, split_sizes=widths, axis=-1)
    q, k = (_keys_for_every_head(graph, config, part) for part in (q, k))
    lift = query_lift(key_dim)
    out, state = scan(
        graph / "scan",
        q=graph.mul(x=q, y=lift / math.sqrt(key_dim)),
        k=k,
        v=graph.reshape(x=v, shape=[tokens, -1, value_dim]),
        beta=graph.reshape(x=graph.sigmoid(x=b), shape=[tokens, -1]),
        log_decay=graph.reshape(x=log_decay(graph, a), shape=[tokens, -1]),
        start=start,
    )
    out = rms_norm(graph / "norm", out, graph["norm.weight"], config.rms_norm_eps * lift**2)
    out = graph.reshape(x=out, shape=[-1, config.linear_value_width])
    return out, Memory(graph.part(padded, 0, tokens, len(taps) - 1), state)


def delta_output(graph: Graph, x: Var, mixed: Var) -> Var:
    gate = silu(graph, graph.project(x, "in_proj_z"))
    return graph.project(graph.mul(x=mixed, y=gate), "out_proj")


def query_lift(key_dim: int) -> float:
    """The rule's output would be near float16's subnormals. It is linear in the queries and a norm
    follows, so lifting the queries, and the norm's epsilon to match, changes nothing else."""
    return float(key_dim)


def log_decay(graph: Graph, a: Var) -> Var:
    rates = np.exp(graph["A_log"])
    steps = softplus(graph, graph.add(x=a, y=graph["dt_bias"]))
    # Capping before the product keeps that from overflowing too.
    longest = _STRONGEST_DECAY / np.maximum(rates, _STRONGEST_DECAY / 6e4)
    return graph.mul(x=graph.minimum(x=steps, y=longest), y=-rates)


def scan(
    graph: Graph, q: Var, k: Var, v: Var, beta: Var, log_decay: Var, start: Var | None = None
) -> tuple[Var, Var]:
    """The outputs, and the state that `start`, or else an empty one, has become.

    `q`, `k` and `v` are `[tokens, heads, width]`, and the next two `[tokens, heads]`. Ops that no
    output needs are not saved, so the last state costs nothing unless it is used.
    """
    tokens, heads, width = v.shape
    q, k, v, beta, log_decay = (_in_chunks(graph, x) for x in (q, k, v, beta, log_decay))
    decay = decay_between(graph, log_decay)
    weighted_keys = graph.mul(x=k, y=beta)
    overlap = graph.mul(x=graph.product(weighted_keys, k, flip_y=True), y=decay)
    solver = invert_unit_triangle(graph, overlap)
    # What each token writes, and below what it reads, if its chunk starts from an empty state.
    written = graph.product(solver, graph.mul(x=v, y=beta))
    reads = graph.mul(x=graph.product(q, k, flip_y=True), y=decay)
    from_start = graph.exp(x=graph.product(_UP_TO, log_decay))
    erased = graph.product(solver, graph.mul(x=weighted_keys, y=from_start))
    to_end = graph.transpose(x=graph.part(decay, 2, CHUNK - 1, 1), perm=[0, 1, 3, 2])
    survival = graph.part(from_start, 2, CHUNK - 1, 1)
    *before, end = _states(graph, graph.mul(x=k, y=to_end), written, erased, survival, start)
    if before:
        empty = [graph.constant(np.zeros(end.shape))] if start is None else []
        states = graph.join([*empty, *before])
        written = graph.sub(x=written, y=graph.product(erased, states))
        remembered = graph.product(graph.mul(x=q, y=from_start), states)
        out = graph.add(x=remembered, y=graph.product(reads, written))
    else:
        out = graph.product(reads, written)
    out = graph.transpose(x=out, perm=[0, 2, 1, 3])
    return graph.part(graph.reshape(x=out, shape=[-1, heads, width]), 0, 0, tokens), end


def decay_between(graph: Graph, log_decay: Var) -> Var:
    """From `[..., CHUNK, 1]`, how much of token j is left at token i >= j, as `[..., i, j]`.

    Each entry is a sum of its own: after a strong reset, a difference of two running sums would
    have no digits left.
    """
    sums = graph.product(_UP_TO, graph.mul(x=log_decay, y=_BEFORE))
    return graph.mul(x=graph.exp(x=sums), y=_UP_TO)


def invert_unit_triangle(graph: Graph, a: Var) -> Var:
    """The inverse of `I + A`, where A is the part of `a` below its diagonal.

    Each step joins the exact inverses of neighbouring diagonal blocks, so no value outgrows the
    result. The usual series in powers of A overflows float16 as soon as keys are alike.
    """
    inverse = graph.sub(x=np.eye(CHUNK), y=graph.mul(x=a, y=_joints(1)))
    for level in range(1, CHUNK.bit_length() - 1):
        joints = graph.mul(x=a, y=_joints(2**level))
        inverse = graph.sub(x=inverse, y=graph.product(graph.product(inverse, joints), inverse))
    return inverse


def _joints(width: int) -> Floats:
    """Marks the block below the first, and left of the second, of each two diagonal blocks."""
    block = np.arange(CHUNK) // width
    return np.asarray((block[:, None] == block + 1) & (block % 2 == 0), np.float32)


def _states(
    graph: Graph, keys: Var, written: Var, erased: Var, survival: Var, start: Var | None
) -> list[Var]:
    """Any `start`, then the state after each chunk. A chunk turns S into `carry @ S + fresh`; both
    are formed for all chunks at once, which leaves two ops a chunk to run in series."""
    chunks, _, _, key_dim = keys.shape

    def each(x: Var) -> list[Var]:
        return [x] if chunks == 1 else list(graph.split(x=x, split_sizes=[1] * chunks, axis=0))

    fresh = each(graph.product(keys, written, flip_x=True))
    kept = graph.mul(x=survival, y=np.eye(key_dim))
    carry = each(graph.sub(x=kept, y=graph.product(keys, erased, flip_x=True)))
    states = [] if start is None else [start]
    for step, new in zip(carry, fresh, strict=True):
        states.append(graph.add(x=graph.product(step, states[-1]), y=new) if states else new)
    return states


def _in_chunks(graph: Graph, x: Var) -> Var:
    """To `[chunks, heads, CHUNK, width]`. The rule is causal, so zeros at the end do no harm."""
    tokens, heads, *width = x.shape
    padded = graph.pad_rows(x, 0, -tokens % CHUNK)
    chunks = graph.reshape(x=padded, shape=[-1, CHUNK, heads, *(width or [1])])
    return graph.transpose(x=chunks, perm=[0, 2, 1, 3])


def _convolve(graph: Graph, x: Var, padded: Var, taps: Floats) -> Var:
    """The causal depthwise convolution, as a sum of shifted copies."""
    tokens, total = x.shape[0], graph.mul(x=x, y=taps[-1])
    for start, tap in enumerate(taps[:-1]):
        total = graph.add(x=total, y=graph.mul(x=graph.part(padded, 0, start, tokens), y=tap))
    return total


def _keys_for_every_head(graph: Graph, config: TextConfig, x: Var) -> Var:
    """Unit vectors `[tokens, value heads, width]`; a key head serves consecutive value heads."""
    tokens, width = x.shape[0], config.linear_key_head_dim
    x = unit_length(graph, graph.reshape(x=x, shape=[tokens, -1, width]), _L2_EPS)
    served = config.linear_num_value_heads // config.linear_num_key_heads
    if served == 1:
        return x
    return graph.reshape(x=graph.tile(x=x, reps=[1, 1, served]), shape=[tokens, -1, width])
