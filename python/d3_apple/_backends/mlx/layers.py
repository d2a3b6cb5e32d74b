"""The layers of the Qwen3.5 text model, over packed tokens.

A layer takes the memory of the tokens before its batch and returns the memory that follows it.
That is how a shared prefix is computed once, and a long prompt in pieces.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import mlx.core as mx
import numpy as np

from ..._checkpoints.config import LayerType, TextConfig
from ..._core.types import Ints
from .batch import Batch
from .kernels import Kernels
from .parameters import Parameters
from .rotation import halves, paired_order

_L2_EPS = 1e-6


class Keys(NamedTuple):
    """An attention layer's memory: `[prompts, tokens, heads, size]`, and the unpadded lengths."""

    k: mx.array
    v: mx.array
    lengths: Ints


class Carry(NamedTuple):
    """A delta-rule layer's memory: the convolution's last inputs, and the recurrent state."""

    tail: mx.array
    state: mx.array


Memory: TypeAlias = Keys | Carry | None


class Attention:
    """`h` is the layer's normed input, and the result is `x` with this step's output added."""

    def __init__(
        self,
        parameters: Parameters,
        norm_scale: mx.array | None,
        config: TextConfig,
        kernels: Kernels,
    ) -> None:
        self.kernels, self.head_dim, self.eps = kernels, config.head_dim, config.rms_norm_eps
        order = paired_order(config.head_dim, config.rope.rotary_dim)
        # The checkpoint alternates query and gate for each head. Each gets a projection of its
        # own, as keys and values do, because Metal's norm would copy a view into a shared one.
        q, gate = _row_numbers(config.num_attention_heads, 2, config.head_dim).swapaxes(0, 1)
        k = _row_numbers(config.num_key_value_heads, config.head_dim)
        project = partial(parameters.linear, input_scale=norm_scale)
        self.q_proj = project("q_proj", rows=q[:, order].ravel())
        self.gate_proj = project("q_proj", rows=gate.ravel())
        self.k_proj = project("k_proj", rows=k[:, order].ravel())
        self.v_proj = project("v_proj")
        self.o_proj = parameters.linear("o_proj")
        self.q_norm = halves(parameters.float32("q_norm.weight")[mx.array(order)])
        self.k_norm = halves(parameters.float32("k_norm.weight")[mx.array(order)])
        mx.eval(self.q_norm, self.k_norm)

    def __call__(
        self, x: mx.array, h: mx.array, batch: Batch, wanted: Batch, past: Memory
    ) -> tuple[mx.array, Keys]:
        keys = self.keys(h, batch, past)
        return self.read(x, h, wanted, keys), keys

    def keys(self, h: mx.array, batch: Batch, past: Memory) -> Keys:
        k, v = batch.project(self.k_proj, h), batch.project(self.v_proj, h)
        k, v = self._turned(k, self.k_norm, batch), batch.unpack(self._heads(v))
        if isinstance(past, Keys):
            k, v = _after(past.k, k), _after(past.v, v)
        return Keys(k, v, batch.starts + batch.lengths)

    def read(self, x: mx.array, h: mx.array, batch: Batch, keys: Keys) -> mx.array:
        q, gate = batch.project(self.q_proj, h), batch.project(self.gate_proj, h)
        mask = partial(batch.mask, keys.lengths)
        mixed = self.kernels.attend(self._turned(q, self.q_norm, batch), keys.k, keys.v, mask)
        gated = self.kernels.sigmoid_gate(batch.pack(mixed).flatten(1), gate)
        return self.o_proj.onto(batch.take(x), gated)

    def _turned(self, x: mx.array, norm_scale: list[mx.array], batch: Batch) -> mx.array:
        unit = halves(mx.fast.rms_norm(self._heads(x), None, self.eps))
        turned = self.kernels.scale_and_rotate(unit, norm_scale, *batch.rotation)
        return batch.unpack(turned.flatten(-2))

    def _heads(self, x: mx.array) -> mx.array:
        return mx.unflatten(x, -1, (-1, self.head_dim))


class GatedDeltaNet:
    def __init__(
        self,
        parameters: Parameters,
        norm_scale: mx.array | None,
        config: TextConfig,
        kernels: Kernels,
    ) -> None:
        self.kernels, self.config = kernels, config
        project = partial(parameters.linear, input_scale=norm_scale)
        self.in_proj_qkv = project("in_proj_qkv")
        self.in_proj_ab = project("in_proj_a", "in_proj_b")
        self.in_proj_z = project("in_proj_z")
        self.out_proj = parameters.linear("out_proj")
        self.norm = parameters.array("norm.weight")
        self.splits = [config.linear_key_width, 2 * config.linear_key_width]
        taps = parameters.array("conv1d.weight")[:, 0].T
        self.taps = [list(map(mx.contiguous, part)) for part in mx.split(taps, self.splits, -1)]
        self.rate = -mx.exp(parameters.float32("A_log"))
        self.dt_bias = parameters.float32("dt_bias")
        size, dtype = config.linear_key_head_dim, parameters.dtype
        # An L2 norm is an RMS norm over the root of the size.
        self.to_unit_length = mx.full((size,), size**-0.5, dtype)
        self.no_past = Carry(
            mx.zeros((1, len(taps) - 1, taps.shape[1]), dtype),
            mx.zeros((1, config.linear_num_value_heads, config.linear_value_head_dim, size)),
        )
        mx.eval(self.taps, self.rate, self.to_unit_length, self.no_past)

    def __call__(
        self, x: mx.array, h: mx.array, batch: Batch, wanted: Batch, past: Memory
    ) -> tuple[mx.array, Carry]:
        """The returned memory is right for a batch of one, the only kind that is continued."""
        config, kernels, size = self.config, self.kernels, self.config.linear_key_head_dim
        tail, state = past if isinstance(past, Carry) else self.no_past
        padded, tokens = _after(tail, batch.unpack(self.in_proj_qkv(h))), batch.longest
        # Convolved apart, each is contiguous. Metal's norm and scan would copy a view.
        q, k, v = (
            kernels.convolve([x[:, shift : shift + tokens] for shift in range(len(taps))], taps)
            for x, taps in zip(mx.split(padded, self.splits, -1), self.taps, strict=True)
        )
        a, b = mx.split(batch.unpack(self.in_proj_ab(h)), 2, axis=-1)
        mixed, state = kernels.scan(
            self._unit_heads(q),
            self._unit_heads(k),
            mx.unflatten(v, -1, (config.linear_num_value_heads, -1)),
            kernels.delta_gates(a, b, self.rate, self.dt_bias),
            mx.broadcast_to(state, (len(q), *state.shape[1:])),
        )
        # Transformers divides q by the root of its size. This norm undoes any such factor, so
        # scaling its epsilon to match is all it takes.
        mixed = mx.fast.rms_norm(
            wanted.take(batch.pack(mixed)), self.norm, config.rms_norm_eps * size
        )
        gated = kernels.silu_gate(mixed.flatten(1), wanted.project(self.in_proj_z, h))
        carry = Carry(mx.contiguous(padded[:, tokens:]), state)
        return self.out_proj.onto(wanted.take(x), gated), carry

    def _unit_heads(self, x: mx.array) -> mx.array:
        size = self.config.linear_key_head_dim
        return mx.fast.rms_norm(
            mx.unflatten(x, -1, (-1, size)), self.to_unit_length, _L2_EPS / size
        )


class DecoderLayer:
    def __init__(
        self, parameters: Parameters, kind: LayerType, config: TextConfig, kernels: Kernels
    ) -> None:
        self.kernels = kernels
        self.input_norm, before_mixer = _norm(parameters, "input_layernorm", config, kernels)
        self.mlp_norm, before_mlp = _norm(parameters, "post_attention_layernorm", config, kernels)
        self.mixer = (
            Attention(parameters / "self_attn", before_mixer, config, kernels)
            if kind == "full_attention"
            else GatedDeltaNet(parameters / "linear_attn", before_mixer, config, kernels)
        )
        self.gate_up_proj = parameters.linear(
            "mlp.gate_proj", "mlp.up_proj", input_scale=before_mlp
        )
        self.down_proj = parameters.linear("mlp.down_proj")

    def __call__(
        self, x: mx.array, batch: Batch, wanted: Batch, past: Memory
    ) -> tuple[mx.array, Memory]:
        """Let the layer see `batch`, and give the output for the `wanted` part of it."""
        x, memory = self.mixer(x, self.input_norm(x), batch, wanted, past)
        return self.feed_forward(x), memory

    def feed_forward(self, x: mx.array) -> mx.array:
        gate, up = mx.split(self.gate_up_proj(self.mlp_norm(x)), 2, axis=-1)
        return self.down_proj.onto(x, self.kernels.silu_gate(up, gate))


def _norm(
    parameters: Parameters, name: str, config: TextConfig, kernels: Kernels
) -> tuple[Callable[[mx.array], mx.array], mx.array | None]:
    """An RMS norm, and its scale if the projections that follow can fold that in."""
    unit = partial(mx.fast.rms_norm, weight=None, eps=config.rms_norm_eps)
    scale = parameters.float32(f"{name}.weight")
    if parameters.quantized:
        return lambda x: kernels.scale(unit(x), scale), None
    return unit, scale


def _row_numbers(*shape: int) -> Ints:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def _after(past: mx.array, x: mx.array) -> mx.array:
    """Put the tokens of one shared past before those of each prompt."""
    return mx.concatenate([mx.broadcast_to(past, (len(x), *past.shape[1:])), x], axis=1)
