"""The text model, computing no more than its answers need.

Prompts share their prefix up to the first layer that lets it see the question: the first
attention layer under non-causal attention, and never in the other two modes. There it forks
into a copy for each prompt. Only the tokens that are read go through the last layer.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import mlx.core as mx
import numpy as np

from ..._checkpoints.config import AttentionMode, TextConfig
from ..._checkpoints.shapes import EMBEDDINGS
from ..._core.types import Floats, Ints
from ..base import Hidden, Optimizations, Prompts, fork_layer
from ..positions import text_angles
from .batch import Batch, Context
from .device import to_numpy
from .kernels import Kernels
from .layers import Attention, DecoderLayer, Memory
from .parameters import Parameters
from .rotation import Rotation, rotation
from .thread import evaluate


@dataclass(frozen=True)
class _Prefix:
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
        optimizations: Optimizations,
    ) -> None:
        self.config, self.mode, self.optimizations = config, mode, optimizations
        self.dtype = parameters.dtype
        self.embed = partial(parameters.weights.rows, EMBEDDINGS)
        self.layers = [
            DecoderLayer(parameters / f"layers.{index}", kind, config, kernels)
            for index, kind in enumerate(config.layer_types)
        ]
        self.norm = parameters.float32("norm.weight")
        # One look after another has the same positions.
        self.rotation = lru_cache(1)(partial(text_rotation, config))
        widest = max(config.intermediate_size, config.linear_key_width + config.linear_value_width)
        self.slice_tokens = kernels.slice_rows(2 * widest)

    def __call__(self, prompts: Prompts, keep: Sequence[int]) -> Hidden:
        turn = self.rotation(prompts.positions.tobytes())
        context = Context(
            self.mode, len(prompts.prefix), turn, self.optimizations.pack, prompts.tail
        )
        x = mx.array(prompts.embed_prefix(self.embed)).astype(self.dtype)
        # A lone prompt gains nothing by sharing, and would read the weights twice.
        share = self.optimizations.share_prefix and len(prompts.suffixes) > 1
        prefix = self._begin(x, context, fork_layer(self.config, self.mode) if share else 0, keep)

        width, embed = self.config.hidden_size, partial(prompts.embed_suffix, self.embed)
        last = np.empty((len(prompts.suffixes), prompts.tail, width), np.float32)
        kept: dict[int, dict[int, Floats]] = {layer: {} for layer in keep}
        for members in self._slices(prefix, [len(suffix) for suffix in prompts.suffixes]):
            suffixes = [prompts.suffixes[member] for member in members]
            states, layers = self._finish(prefix, suffixes, embed, context, keep)
            evaluate(states, layers)
            last[members] = to_numpy(states).reshape(-1, prompts.tail, width)
            for layer, runs in layers.items():
                kept[layer].update(zip(members, map(to_numpy, runs), strict=True))
        in_order = {layer: [runs[n] for n in sorted(runs)] for layer, runs in kept.items()}
        return Hidden(last.reshape(-1, width), in_order)

    def _begin(self, x: mx.array, context: Context, depth: int, keep: Sequence[int]) -> _Prefix:
        batch = Batch(context, _ints([0]), _ints([len(x)]))
        memories, kept = [], {}
        for index in range(depth):
            x, memory = self._apply(index, x, batch, self._wanted(batch, index, keep), None)
            memories.append(memory)
            if index in keep:
                kept[index] = x
        return _Prefix(batch.longest, x, memories, kept)

    def _finish(
        self,
        prefix: _Prefix,
        suffixes: Sequence[Ints],
        embed: Callable[[Ints], Floats],
        context: Context,
        keep: Sequence[int],
    ) -> tuple[mx.array, dict[int, list[mx.array]]]:
        lengths = _ints([len(suffix) for suffix in suffixes])
        batch = Batch(context, np.full_like(lengths, prefix.length), lengths)
        ids = np.concatenate(list(map(np.resize, suffixes, batch.spans)))
        x, kept = mx.array(embed(ids)).astype(self.dtype), {}
        for index in range(len(self.layers)):
            if index == len(prefix.memories):
                x, batch = self._fork(prefix, x, batch)
            past = prefix.memories[index] if index < len(prefix.memories) else None
            wanted = self._wanted(batch, index, keep)
            x, _ = self._apply(index, x, batch, wanted, past)
            batch = wanted.taken()
            if index in keep:
                before = [prefix.kept[index]] if index in prefix.kept else []
                kept[index] = [mx.concatenate([*before, run]) for run in batch.runs(x)]
        last = batch.last_tokens.take(x)
        return mx.fast.rms_norm(last, self.norm, self.config.rms_norm_eps), kept

    def _fork(self, prefix: _Prefix, x: mx.array, suffixes: Batch) -> tuple[mx.array, Batch]:
        """Whole prompts, drawn from rows that hold the prefix once and then the suffixes."""
        whole = Batch(suffixes.context, 0 * suffixes.starts, suffixes.starts + suffixes.lengths)
        x = mx.concatenate([prefix.x, x])
        if len(whole.lengths) == 1:
            return x, whole
        own = whole.indices + suffixes.offsets.repeat(whole.spans)
        forked = replace(whole, source=np.where(whole.indices < prefix.length, whole.indices, own))
        # Queries, keys and values still come from one token each, so they are projected first.
        return (x, forked) if self.optimizations.share_prefix else (forked.take(x), whole)

    def _wanted(self, batch: Batch, index: int, keep: Sequence[int]) -> Batch:
        only_last = (
            self.optimizations.last_token and index == len(self.layers) - 1 and index not in keep
        )
        return batch.last_tokens if only_last else batch

    def _apply(
        self, index: int, x: mx.array, batch: Batch, wanted: Batch, past: Memory
    ) -> tuple[mx.array, Memory]:
        layer = self.layers[index]
        if len(batch.lengths) > 1 or batch.longest <= self.slice_tokens:
            return layer(x, batch, wanted, past)
        return _in_pieces(layer, x, list(batch.pieces(self.slice_tokens)), wanted, past)

    def _slices(self, prefix: _Prefix, lengths: Sequence[int]) -> Iterator[list[int]]:
        """Group prompts of like length, as many as the budget holds."""
        forks = len(prefix.memories) < len(self.layers)
        # A prefix that never forks costs each prompt only a copy of its keys and state.
        overhead = prefix.length if forks else prefix.length // 8 + 32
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
        h = layer.input_norm(x)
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


def text_rotation(config: TextConfig, positions: bytes) -> Rotation:
    places = np.frombuffer(positions, np.int32).reshape(-1, 3)
    return rotation(text_angles(config.rope, places), config.head_dim)


def _ints(values: Sequence[int]) -> Ints:
    return np.array(values, np.int32)
