"""mlx-vlm's Qwen3.5 modules, run as one padded batch: the baseline, and a second opinion.

Its own model ignores `layer_types` and drops the attention mask, so we build its layers one by
one and loop over them ourselves.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import mlx.core as mx
import numpy as np
from mlx_vlm.models.qwen3_5 import ModelConfig, VisionModel
from mlx_vlm.models.qwen3_5.language import Qwen3_5DecoderLayer

from ..._checkpoints.checkpoint import Checkpoint
from ..._checkpoints.shapes import EMBEDDINGS, is_offset_norm
from ..._checkpoints.weights import Weights
from ..._core.types import Floats
from ..._media.visuals import MERGE, FramePair
from ..base import BackendOptions, Hidden, Prompts
from ..padded import padded_batches
from .device import to_numpy
from .thread import evaluate


class VLMNetwork:
    def __init__(self, checkpoint: Checkpoint, dtype: mx.Dtype, options: BackendOptions) -> None:
        config = ModelConfig.from_dict(copy.deepcopy(dict(checkpoint.config.document)))
        weights, self.dtype = checkpoint.weights, dtype
        self.mode = checkpoint.parts.decision.attention_mode
        self.embed = partial(weights.rows, EMBEDDINGS)
        self.tower = VisionModel(config.vision_config)
        self.layers = []
        for kind in checkpoint.config.text.layer_types:
            # A first layer attends under an interval of 1, and uses the delta rule under 2.
            interval = 1 if kind == "full_attention" else 2
            text_config = replace(config.text_config, full_attention_interval=interval)
            self.layers.append(Qwen3_5DecoderLayer(text_config, layer_idx=0))
        modules = {f"language_model.layers.{i}.": layer for i, layer in enumerate(self.layers)}
        for prefix, module in (modules | {"visual.": self.tower}).items():
            module.load_weights(_module_weights(weights, prefix, dtype), strict=True)
            module.eval()  # in training mode the layers avoid their Metal scan
            evaluate(module.parameters())
        scale = mx.array(weights["language_model.norm.weight"])
        self.norm = partial(mx.fast.rms_norm, weight=scale, eps=checkpoint.config.text.rms_norm_eps)

    def encode(self, pairs: Sequence[FramePair]) -> list[Floats]:
        patches = mx.array(np.concatenate([pair.patches() for pair in pairs])).astype(self.dtype)
        grids = mx.array([[1, MERGE * pair.grid[0], MERGE * pair.grid[1]] for pair in pairs])
        features, _ = self.tower(patches, grids)
        return np.split(to_numpy(features), np.cumsum([pair.tokens for pair in pairs])[:-1])

    def forward(self, prompts: Prompts, layers: Sequence[int]) -> Hidden:
        last = []
        kept: dict[int, list[Floats]] = {number: [] for number in layers}
        for batch in padded_batches(prompts, self.mode, self.embed):
            x, positions = mx.array(batch.embeddings).astype(self.dtype), mx.array(batch.positions)
            mask = None if batch.mask is None else mx.array(batch.mask)  # type: ignore[arg-type]
            for number, layer in enumerate(self.layers):
                x = layer(x, mask=None if layer.is_linear else mask, position_ids=positions)
                if number in kept:
                    rows = zip(to_numpy(x), batch.lengths, strict=True)
                    kept[number] += [row[:length] for row, length in rows]
            states = self.norm(x[mx.array(batch.read[0]), mx.array(batch.read[1])])
            evaluate(states)
            last.append(to_numpy(states))
        return Hidden(np.concatenate(last), kept)


def _module_weights(weights: Weights, prefix: str, dtype: mx.Dtype) -> list[tuple[str, mx.array]]:
    found = []
    for name in weights.shapes:
        if name.startswith(prefix):
            array = mx.array(weights[name] if is_offset_norm(name) else weights.stored(name))
            if array.ndim > 2:
                array = mx.contiguous(mx.moveaxis(array, 1, -1))  # convolutions are channels-last
            precise = name.endswith("A_log")
            found.append(
                (name.removeprefix(prefix), array.astype(mx.float32 if precise else dtype))
            )
    return found
