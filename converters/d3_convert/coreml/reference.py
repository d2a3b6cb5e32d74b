"""The model's reference implementation in NumPy, which records what the graphs should return.

It has no padding, chunks or float16 precautions, and reads one tensor at a time, so it shares no
arithmetic with the graphs and suits a model of any size.
"""

import math
from typing import Any

import numpy as np

from d3_apple._backends.positions import patch_angles, patch_embeddings, text_angles, text_positions
from d3_apple._checkpoints.config import TextConfig, VisionConfig
from d3_apple._checkpoints.shapes import POSITION_TABLE
from d3_apple._core.types import Floats

from .rounding import Tensors


class _Module:
    def __init__(self, tensors: Tensors, prefix: str) -> None:
        self._tensors, self._prefix = tensors, prefix

    def __truediv__(self, name: str) -> "_Module":
        return _Module(self._tensors, f"{self._prefix}.{name}")

    def __getitem__(self, name: str) -> Floats:
        return self._tensors[f"{self._prefix}.{name}"]

    def linear(self, name: str, x: Floats) -> Floats:
        return x @ self[f"{name}.weight"].reshape(-1, x.shape[-1]).T

    def affine(self, name: str, x: Floats) -> Floats:
        return self.linear(name, x) + self[f"{name}.bias"]

    def rms_norm(self, name: str, x: Floats, eps: float) -> Any:
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps) * self[f"{name}.weight"]

    def layer_norm(self, name: str, x: Floats) -> Any:
        return self.rms_norm(name, x - x.mean(-1, keepdims=True), 1e-6) + self[f"{name}.bias"]


def final_state(tensors: Tensors, config: TextConfig, x: Floats, *, causal: bool) -> Floats:
    """The last token's state, for the embeddings `x` of a prompt without media."""
    model, eps = _Module(tensors, "language_model"), config.rms_norm_eps
    angles = text_angles(config.rope, text_positions(0, len(x)))
    for index, kind in enumerate(config.layer_types):
        layer = model / f"layers.{index}"
        normed = layer.rms_norm("input_layernorm", x, eps)
        if kind == "linear_attention":
            x = x + _delta_net(layer / "linear_attn", config, normed)
        else:
            x = x + _gated_attention(layer / "self_attn", config, normed, angles, causal)
        normed = layer.rms_norm("post_attention_layernorm", x, eps)
        gate, up = (layer.linear(f"mlp.{name}_proj", normed) for name in ("gate", "up"))
        x = x + layer.linear("mlp.down_proj", _silu(gate) * up)
    return np.asarray(model.rms_norm("norm", x[-1], eps))


def vision_tokens(
    tensors: Tensors, config: VisionConfig, patches: Floats, grid: tuple[int, int]
) -> Floats:
    tower, count = _Module(tensors, "visual"), len(patches)
    angles = patch_angles(config.head_dim, config.rope_theta, grid)
    x = tower.affine("patch_embed.proj", patches) + patch_embeddings(tensors[POSITION_TABLE], grid)
    for index in range(config.depth):
        block = tower / f"blocks.{index}"
        qkv = block.affine("attn.qkv", block.layer_norm("norm1", x))
        q, k, v = qkv.reshape(count, 3, config.num_heads, -1).swapaxes(0, 1)
        attended = _attend(_rotate(q, angles), _rotate(k, angles), v, causal=False)
        x = x + block.affine("attn.proj", attended.reshape(count, -1))
        wide = block.affine("mlp.linear_fc1", block.layer_norm("norm2", x))
        bend = np.tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3))
        x = x + block.affine("mlp.linear_fc2", wide * (1 + bend) / 2)
    joined = tower.layer_norm("merger.norm", x).reshape(math.prod(grid), -1)
    wide = tower.affine("merger.linear_fc1", joined)
    bend = np.vectorize(math.erf, [np.float32])(wide / math.sqrt(2))
    return tower.affine("merger.linear_fc2", wide * (1 + bend) / 2)


def delta_rule(q: Floats, k: Floats, v: Floats, beta: Floats, log_decay: Floats) -> Floats:
    """One token at a time. Shapes are those of `delta.scan`."""
    state, out = np.zeros((*k.shape[1:], v.shape[2]), v.dtype), np.empty_like(v)
    for token in range(len(v)):
        state *= np.exp(log_decay[token])[:, None, None]
        surprise = v[token] - np.einsum("hk,hkv->hv", k[token], state)
        state += np.einsum("hk,hv->hkv", k[token], beta[token][:, None] * surprise)
        out[token] = np.einsum("hk,hkv->hv", q[token], state)
    return out


def _delta_net(module: _Module, config: TextConfig, x: Floats) -> Floats:
    count, heads, taps = len(x), config.linear_num_value_heads, module["conv1d.weight"][:, 0]
    history = np.pad(module.linear("in_proj_qkv", x), [(taps.shape[1] - 1, 0), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(history, taps.shape[1], axis=0)
    mixed = _silu((windows * taps).sum(-1))
    q, k, v = np.split(mixed, [config.linear_key_width, 2 * config.linear_key_width], axis=-1)
    q, k = (each.reshape(count, config.linear_num_key_heads, -1) for each in (q, k))
    q, k = (each / np.sqrt((each * each).sum(-1, keepdims=True) + 1e-6) for each in (q, k))
    q, k = (each.repeat(heads // config.linear_num_key_heads, axis=1) for each in (q, k))
    steps = np.logaddexp(module.linear("in_proj_a", x) + module["dt_bias"], 0)
    out = delta_rule(
        q / math.sqrt(config.linear_key_head_dim),
        k,
        v.reshape(count, heads, -1),
        _sigmoid(module.linear("in_proj_b", x)),
        -np.exp(module["A_log"]) * steps,
    )
    out = module.rms_norm("norm", out, config.rms_norm_eps).reshape(count, -1)
    return module.linear("out_proj", out * _silu(module.linear("in_proj_z", x)))


def _gated_attention(
    module: _Module, config: TextConfig, x: Floats, angles: Floats, causal: bool
) -> Floats:
    count, heads, eps = len(x), config.num_attention_heads, config.rms_norm_eps
    q, gate = np.split(module.linear("q_proj", x).reshape(count, heads, -1), 2, axis=-1)
    k, v = (
        module.linear(name, x)
        .reshape(count, -1, config.head_dim)
        .repeat(heads // config.num_key_value_heads, axis=1)
        for name in ("k_proj", "v_proj")
    )
    q = _rotate(module.rms_norm("q_norm", q, eps), angles)
    k = _rotate(module.rms_norm("k_norm", k, eps), angles)
    gated = _attend(q, k, v, causal) * _sigmoid(gate)
    return module.linear("o_proj", gated.reshape(count, -1))


def _attend(q: Floats, k: Floats, v: Floats, causal: bool) -> Any:
    scores = np.einsum("qhd,khd->hqk", q, k) / math.sqrt(q.shape[-1])
    if causal:
        scores[:, ~np.tri(len(q), dtype=bool)] = -np.inf
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("hqk,khd->qhd", weights / weights.sum(-1, keepdims=True), v)


def _rotate(x: Floats, angles: Floats) -> Floats:
    half = angles.shape[-1]
    turned = (x[..., :half] + 1j * x[..., half : 2 * half]) * np.exp(1j * angles[:, None])
    return np.concatenate([turned.real, turned.imag, x[..., 2 * half :]], axis=-1)


def _sigmoid(x: Floats) -> Any:
    return np.exp(-np.logaddexp(0, -x))


def _silu(x: Floats) -> Any:
    return x * _sigmoid(x)
