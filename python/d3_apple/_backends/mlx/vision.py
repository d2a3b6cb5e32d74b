"""The vision tower. Pairs of one size go through together, and never see each other."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import mlx.core as mx
import numpy as np

from ..._checkpoints.config import VisionConfig
from ..._checkpoints.shapes import POSITION_TABLE
from ..._core.types import Floats
from ..._media.visuals import MERGE, FramePair
from ..positions import patch_angles, patch_embeddings
from .device import to_numpy
from .kernels import Kernels
from .parameters import Parameters
from .rotation import Rotation, halves, rotation
from .thread import evaluate

_LAYER_NORM_EPS = 1e-6
_REMEMBERED_GRIDS = 4


class Block:
    def __init__(self, parameters: Parameters, config: VisionConfig, kernels: Kernels) -> None:
        self.kernels, self.heads = kernels, config.num_heads
        self.norm1 = _layer_norm(parameters / "norm1")
        self.norm2 = _layer_norm(parameters / "norm2")
        self.qkv = parameters.biased_linear("attn.qkv")
        self.proj = parameters.biased_linear("attn.proj")
        self.linear_fc1 = parameters.biased_linear("mlp.linear_fc1")
        self.linear_fc2 = parameters.biased_linear("mlp.linear_fc2")

    def __call__(self, x: mx.array, turn: Rotation) -> mx.array:
        kernels = self.kernels
        qkv = mx.unflatten(self.qkv(self.norm1(x)), -1, (3 * self.heads, -1))
        qk, v = mx.split(qkv, [2 * self.heads], axis=2)
        q, k = mx.split(kernels.rotate(*halves(qk), *turn).flatten(-2), 2, axis=2)
        x = x + self.proj(kernels.attend(q, k, v).flatten(2))
        return x + self.linear_fc2(kernels.tanh_gelu(self.linear_fc1(self.norm2(x))))


class VisionTower:
    def __init__(
        self,
        parameters: Parameters,
        config: VisionConfig,
        kernels: Kernels,
    ) -> None:
        self.kernels, self.dtype = kernels, parameters.dtype
        self.patch_embed = parameters.biased_linear("patch_embed.proj")
        self.blocks = [
            Block(parameters / f"blocks.{index}", config, kernels) for index in range(config.depth)
        ]
        self.merger_norm = _layer_norm(parameters / "merger.norm")
        self.merger_fc1 = parameters.biased_linear("merger.linear_fc1")
        self.merger_fc2 = parameters.biased_linear("merger.linear_fc2")
        tables = partial(_position_tables, config, parameters.weights[POSITION_TABLE], self.dtype)
        self.position_tables = lru_cache(_REMEMBERED_GRIDS)(tables)
        self.slice_patches = kernels.slice_rows(config.intermediate_size)

    def __call__(self, pairs: Sequence[FramePair]) -> list[Floats]:
        by_grid: defaultdict[tuple[int, int], list[FramePair]] = defaultdict(list)
        for pair in pairs:
            by_grid[pair.grid].append(pair)
        features: dict[FramePair, Floats] = {}
        for grid, alike in by_grid.items():
            step = max(1, self.slice_patches // (MERGE * MERGE * alike[0].tokens))
            for start in range(0, len(alike), step):
                group = alike[start : start + step]
                encoded = self._encode(np.stack([pair.patches() for pair in group]), grid)
                evaluate(encoded)
                features.update(zip(group, to_numpy(encoded), strict=True))
        return [features[pair] for pair in pairs]

    def _encode(self, patches: Floats, grid: tuple[int, int]) -> mx.array:
        learned, turn = self.position_tables(grid)
        x = self.patch_embed(mx.array(patches).astype(self.dtype)) + learned
        for block in self.blocks:
            x = block(x, turn)
        x = self.merger_norm(x).reshape(len(x), -1, MERGE * MERGE * x.shape[-1])
        x = self.merger_fc2(self.kernels.exact_gelu(self.merger_fc1(x)))
        return x.astype(mx.float32)


def _position_tables(
    config: VisionConfig, table: Floats, dtype: mx.Dtype, grid: tuple[int, int]
) -> tuple[mx.array, Rotation]:
    angles = patch_angles(config.head_dim, config.rope_theta, grid)
    learned = mx.array(patch_embeddings(table, grid)).astype(dtype)
    return learned, rotation(angles, config.head_dim)


def _layer_norm(parameters: Parameters) -> Callable[[mx.array], mx.array]:
    weight, bias = parameters.array("weight"), parameters.array("bias")
    return lambda x: mx.fast.layer_norm(x, weight, bias, _LAYER_NORM_EPS)
