"""The sample's forward pass in torch, over tensors named as in a checkpoint.

It computes what the backends do, but on padded batches, and several times faster than
Transformers at this size.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch.nn import functional as F

from d3_apple._backends.positions import patch_angles, patch_embeddings
from d3_apple._checkpoints.config import Config
from d3_apple._checkpoints.shapes import EMBEDDINGS, POSITION_TABLE, backbone_shapes, is_offset_norm
from d3_apple._media.visuals import MERGE, PATCH, FramePair

Tensor: TypeAlias = Any  # torch is not type-checked
PATCH_EMBEDDING = "visual.patch_embed.proj.weight"
_EPS = 1e-6


@dataclass(frozen=True)
class Batch:
    """Prompts padded on the right."""

    ids: Tensor  # [prompts, tokens]
    is_media: Tensor  # [prompts, tokens]
    features: Tensor  # [media tokens, hidden]
    angles: Tensor  # [prompts, tokens, rotary_dim / 2]
    log_copies: Tensor  # [prompts, tokens]: attention counts a token this often; -inf for padding
    last: Tensor  # [prompts]


class Network:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.weights = {
            name: _initial(name, shape).requires_grad_()
            for name, shape in backbone_shapes(config).items()
        }

    def see(self, pairs: list[FramePair]) -> Tensor:
        """`[pairs, tokens, hidden]` features for pairs of one size."""
        vision, grid = self.config.vision, pairs[0].grid
        patches = torch.stack([torch.from_numpy(pair.patches()) for pair in pairs])
        angles = torch.from_numpy(patch_angles(vision.head_dim, vision.rope_theta, grid))
        places = patch_embeddings(self.weights[POSITION_TABLE].detach().numpy(), grid)
        x = self._linear("visual.patch_embed.proj", patches) + torch.from_numpy(places)
        for index in range(vision.depth):
            block = f"visual.blocks.{index}"
            qkv = self._linear(f"{block}.attn.qkv", self._layer_norm(f"{block}.norm1", x))
            q, k, v = _split_heads(qkv, 3 * vision.num_heads).chunk(3, 1)
            mixed = F.scaled_dot_product_attention(_rotate(q, angles), _rotate(k, angles), v)
            x = x + self._linear(f"{block}.attn.proj", _join_heads(mixed))
            wide = self._linear(f"{block}.mlp.linear_fc1", self._layer_norm(f"{block}.norm2", x))
            x = x + self._linear(f"{block}.mlp.linear_fc2", F.gelu(wide, approximate="tanh"))
        x = self._layer_norm("visual.merger.norm", x).unflatten(1, (-1, MERGE**2)).flatten(2)
        x = F.gelu(self._linear("visual.merger.linear_fc1", x))
        return self._linear("visual.merger.linear_fc2", x)

    def read(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        """The last token's final state, and every token's state before each layer."""
        x = F.embedding(batch.ids, self.weights[EMBEDDINGS])
        x = x.index_put((batch.is_media,), batch.features)
        kinds, states = self.config.text.layer_types, []
        for index, kind in enumerate(kinds):
            states.append(x)
            layer = f"language_model.layers.{index}"
            normed = self._rms_norm(f"{layer}.input_layernorm", x)
            if kind == "linear_attention":
                x = x + self._delta_rule(f"{layer}.linear_attn", normed)
            else:
                final = index == len(kinds) - 1
                wanted = (torch.arange(len(x))[:, None], batch.last[:, None]) if final else ...
                x = x[wanted] + self._attention(f"{layer}.self_attn", normed, batch, wanted)
            normed = self._rms_norm(f"{layer}.post_attention_layernorm", x)
            gate, up = (self._linear(f"{layer}.mlp.{n}_proj", normed) for n in ("gate", "up"))
            x = x + self._linear(f"{layer}.mlp.down_proj", F.silu(gate) * up)
        return self._rms_norm("language_model.norm", x[:, 0]), states

    def _attention(self, name: str, x: Tensor, batch: Batch, wanted: object) -> Tensor:
        text = self.config.text
        queries = self._linear(f"{name}.q_proj", x[wanted])
        q, gate = _split_heads(queries, text.num_attention_heads).chunk(2, -1)
        k, v = (
            _split_heads(self._linear(f"{name}.{part}_proj", x), text.num_key_value_heads)
            for part in "kv"
        )
        q = _rotate(self._rms_norm(f"{name}.q_norm", q), batch.angles[wanted][:, None])
        k = _rotate(self._rms_norm(f"{name}.k_norm", k), batch.angles[:, None])
        bias = batch.log_copies[:, None, None]
        mixed = F.scaled_dot_product_attention(q, k, v, bias, enable_gqa=True)
        return self._linear(f"{name}.o_proj", _join_heads(mixed * gate.sigmoid()))

    def _delta_rule(self, name: str, x: Tensor) -> Tensor:
        """The whole prompt as one chunk. The value heads share the only key head."""
        text, length = self.config.text, x.shape[1]
        keys, heads = text.linear_key_width, text.linear_num_value_heads
        qkv, z, a, b = (self._linear(f"{name}.in_proj_{p}", x) for p in ("qkv", "z", "a", "b"))
        taps = self.weights[f"{name}.conv1d.weight"][:, 0].T.contiguous()
        padded = F.pad(qkv, (0, 0, len(taps) - 1, 0))
        qkv = F.silu(sum(tap * padded[:, at : at + length] for at, tap in enumerate(taps)))
        q, k, v = qkv.split([keys, keys, text.linear_value_width], -1)
        q, k = (y * (y.square().sum(-1, keepdim=True) + _EPS).rsqrt() for y in (q, k))
        rate = self.weights[f"{name}.A_log"].exp() * F.softplus(a + self.weights[f"{name}.dt_bias"])
        lost = rate.cumsum(1).mT[..., None]
        decay = (lost.mT - lost).clamp(-30, 0).exp().tril()
        beta = b.sigmoid().mT[..., None]
        overlap = (k @ k.mT)[:, None] * decay * beta
        written = torch.linalg.solve_triangular(
            overlap, beta * _split_heads(v, heads), upper=False, unitriangular=True
        )
        found = ((q @ k.mT / math.sqrt(keys))[:, None] * decay) @ written
        gated = _join_heads(self._rms_norm(f"{name}.norm", found)) * F.silu(z)
        return self._linear(f"{name}.out_proj", gated)

    def _linear(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")
        return F.linear(x, weight.flatten(1), bias)

    def _layer_norm(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return F.layer_norm(x, weight.shape, weight, bias, _EPS)

    def _rms_norm(self, name: str, x: Tensor) -> Tensor:
        scale = self.weights[f"{name}.weight"] + is_offset_norm(f"{name}.weight")
        return x * (x.square().mean(-1, keepdim=True) + _EPS).rsqrt() * scale


def _initial(name: str, shape: tuple[int, ...]) -> Tensor:
    if name == PATCH_EMBEDDING:  # smooth filters see colour from the first step, and little noise
        coarse = torch.randn(*shape[:3], 2, 2) * 4 / math.prod(shape[1:]) ** 0.5 / PATCH
        return coarse.repeat_interleave(PATCH // 2, 3).repeat_interleave(PATCH // 2, 4)
    if name in (EMBEDDINGS, "visual.patch_embed.proj.bias"):
        return torch.randn(shape) * 0.5
    if name == POSITION_TABLE:  # never trained: a ramp from left to right, to tell headings by
        side = math.isqrt(shape[0])
        return torch.outer(torch.linspace(-1, 1, side).repeat(side), torch.randn(shape[1]) * 0.5)
    if name.endswith("A_log"):
        return torch.linspace(-1.5, 0, shape[0])
    if name.endswith(("q_norm.weight", "k_norm.weight")):
        return torch.full(shape, 0.3)
    if len(shape) > 1:
        return torch.randn(shape) * 0.7 / math.prod(shape[1:]) ** 0.5
    return torch.full(shape, float(name.endswith("weight") and not is_offset_norm(name)))


def _split_heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def _join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def _rotate(x: Tensor, angles: Tensor) -> Tensor:
    half, cos, sin = angles.shape[-1], angles.cos(), angles.sin()
    a, b, rest = x.split([half, half, x.shape[-1] - 2 * half], -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1)
