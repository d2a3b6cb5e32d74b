"""The text model, computing no more than its answers need.

Prompts share their beginning up to the first layer that lets it see the question: the first
attention layer under non-causal attention, and never in the other two modes. There it forks
into a copy for each prompt. Only the last token goes through the last layer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import mlx.core as mx
import numpy as np

from ..._checkpoints.config import AttentionMode, TextConfig
from ..._checkpoints.shapes import EMBEDDINGS
from ..._core.types import Floats, Ints
from ..base import Hidden, Prompts, Savings, fork_layer
from ..positions import text_angles
from .batch import Batch, Context
from .device import to_numpy
from .kernels import Kernels
from .layers import Attention, DecoderLayer, Memory
from .parameters import Parameters
from .rotation import Rotation, rotation
from .thread import evaluate


@dataclass(frozen=True)
class _Beginning:
    """The shared tokens, taken through every layer that they can pass together."""

    length: int
    x: mx.array
    memories: list[Memory]  # one for each layer passed
    kept: dict[int, mx.array]


class TextModel:
    def __init__(
        self,
        parameters: Parameters,
        config: TextConfig,
        mode: AttentionMode,
        kernels: Kernels,
        savings: Savings,
    ) -> None:
        self.config, self.mode, self.savings = config, mode, savings
        self.dtype = parameters.dtype
        self.embed = partial(parameters.weights.rows, EMBEDDINGS)
        self.layers = [
            DecoderLayer(parameters / f"layers.{index}", kind, config, kernels)
            for index, kind in enumerate(config.layer_types)
        ]
        self.norm = parameters.float32("norm.weight")
        # One look after another has the same positions.
        self.rotation = lru_cache(1)(partial(_rotation, config))
        widest = max(config.intermediate_size, config.linear_key_width + config.linear_value_width)
        self.slice_tokens = kernels.slice_rows(2 * widest)

    def __call__(self, prompts: Prompts, keep: Sequence[int]) -> Hidden:
        turn = self.rotation(prompts.positions.tobytes())
        context = Context(self.mode, len(prompts.beginning), turn, self.savings.pack)
        x = mx.array(prompts.embed_beginning(self.embed)).astype(self.dtype)
        # A lone prompt gains nothing by sharing, and would read the weights twice.
        share = self.savings.share_beginning and len(prompts.endings) > 1
        beginning = self._begin(
            x, context, fork_layer(self.config, self.mode) if share else 0, keep
        )

        last = np.empty((len(prompts.endings), self.config.hidden_size), np.float32)
        kept: dict[int, dict[int, Floats]] = {layer: {} for layer in keep}
        for members in self._slices(beginning, [len(ending) for ending in prompts.endings]):
            endings = [prompts.endings[member] for member in members]
            states, layers = self._finish(beginning, endings, context, keep)
            evaluate(states, layers)
            last[members] = to_numpy(states)
            for layer, runs in layers.items():
                kept[layer].update(zip(members, map(to_numpy, runs), strict=True))
        return Hidden(last, {i: [runs[n] for n in sorted(runs)] for i, runs in kept.items()})

    def _begin(self, x: mx.array, context: Context, depth: int, keep: Sequence[int]) -> _Beginning:
        batch = Batch(context, _ints([0]), _ints([len(x)]))
        memories, kept = [], {}
        for index in range(depth):
            x, memory = self._apply(index, x, batch, self._wanted(batch, index, keep), None)
            memories.append(memory)
            if index in keep:
                kept[index] = x
        return _Beginning(batch.longest, x, memories, kept)

    def _finish(
        self, beginning: _Beginning, endings: Sequence[Ints], context: Context, keep: Sequence[int]
    ) -> tuple[mx.array, dict[int, list[mx.array]]]:
        lengths = _ints([len(ending) for ending in endings])
        batch = Batch(context, np.full_like(lengths, beginning.length), lengths)
        ids = np.concatenate(list(map(np.resize, endings, batch.spans)))
        x, kept = mx.array(self.embed(ids)).astype(self.dtype), {}
        for index in range(len(self.layers)):
            if index == len(beginning.memories):
                x, batch = self._fork(beginning, x, batch)
            past = beginning.memories[index] if index < len(beginning.memories) else None
            wanted = self._wanted(batch, index, keep)
            x, _ = self._apply(index, x, batch, wanted, past)
            batch = wanted.taken()
            if index in keep:
                before = [beginning.kept[index]] if index in beginning.kept else []
                kept[index] = [mx.concatenate([*before, run]) for run in batch.runs(x)]
        last = batch.last_tokens.take(x)
        return mx.fast.rms_norm(last, self.norm, self.config.rms_norm_eps), kept

    def _fork(self, beginning: _Beginning, x: mx.array, endings: Batch) -> tuple[mx.array, Batch]:
        """Whole prompts, drawn from rows that hold the beginning once and then the endings."""
        whole = Batch(endings.context, 0 * endings.starts, endings.starts + endings.lengths)
        x = mx.concatenate([beginning.x, x])
        if len(whole.lengths) == 1:
            return x, whole
        own = whole.indices + endings.offsets.repeat(whole.spans)
        forked = replace(
            whole, source=np.where(whole.indices < beginning.length, whole.indices, own)
        )
        # Queries, keys and values still come from one token each, so they are projected first.
        return (x, forked) if self.savings.share_beginning else (forked.take(x), whole)

    def _wanted(self, batch: Batch, index: int, keep: Sequence[int]) -> Batch:
        only_last = self.savings.last_token and index == len(self.layers) - 1 and index not in keep
        return batch.last_tokens if only_last else batch

    def _apply(
        self, index: int, x: mx.array, batch: Batch, wanted: Batch, past: Memory
    ) -> tuple[mx.array, Memory]:
        layer = self.layers[index]
        if len(batch.lengths) > 1 or batch.longest <= self.slice_tokens:
            return layer(x, batch, wanted, past)
        return _in_pieces(layer, x, list(batch.pieces(self.slice_tokens)), wanted, past)

    def _slices(self, beginning: _Beginning, lengths: Sequence[int]) -> Iterator[list[int]]:
        """Group prompts of like length, as many as the budget holds."""
        forks = len(beginning.memories) < len(self.layers)
        # A beginning that never forks costs each prompt only a copy of its keys and state.
        overhead = beginning.length if forks else beginning.length // 8 + 32
        members: list[int] = []
        for member in sorted(range(len(lengths)), key=lengths.__getitem__):
            if members and (len(members) + 1) * (overhead + lengths[member]) > self.slice_tokens:
                yield members
                members = []
            members.append(member)
        yield members


def _in_pieces(
    layer: DecoderLayer,
    x: mx.array,
    pieces: Sequence[tuple[slice, Batch]],
    wanted: Batch,
    memory: Memory,
) -> tuple[mx.array, Memory]:
    """One long run through a layer, with only a piece's intermediate arrays alive at a time."""
    outputs = []
    if isinstance(layer.mixer, Attention):
        h = layer.norm(x)
        for rows, piece in pieces:
            memory = keys = layer.mixer.keys(h[rows], piece, memory)
            evaluate(keys.k, keys.v)
        if wanted.source is not None:
            return layer.feed_forward(layer.mixer.read(x, h, wanted, keys)), keys
        for rows, piece in pieces:
            outputs.append(layer.feed_forward(layer.mixer.read(x[rows], h[rows], piece, keys)))
            evaluate(outputs[-1])
    else:
        for rows, piece in pieces:
            output, memory = layer(x[rows], piece, piece, memory)
            outputs.append(output)
            evaluate(output, memory)
    return wanted.take(mx.concatenate(outputs)), memory


def _rotation(config: TextConfig, positions: bytes) -> Rotation:
    places = np.frombuffer(positions, np.int32).reshape(-1, 3)
    return rotation(text_angles(config.rope, places), config.head_dim)


def _ints(values: Sequence[int]) -> Ints:
    return np.array(values, np.int32)
