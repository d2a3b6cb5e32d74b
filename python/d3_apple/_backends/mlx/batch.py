"""Runs of tokens packed end to end, so that no projection is spent on padding."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import mlx.core as mx
import numpy as np

from ..._checkpoints.config import AttentionMode
from ..._core.types import Ints
from ..base import last_indices, visible
from .parameters import Projection
from .rotation import Rotation

_LARGEST_KEPT_MASK = 2**24


@dataclass(frozen=True)
class Context:
    """What every batch of one request has in common."""

    mode: AttentionMode
    state_length: int
    rotation: Rotation  # for each index in the longest prompt
    packed: bool
    tail: int = 1  # how many of each prompt's last tokens are read


@dataclass(frozen=True)
class Batch:
    """One run of tokens from each of several prompts; a layer sees them as `[tokens, width]`.

    Only the steps that mix tokens unpack them, into `[prompts, longest, width]` padded on the
    right. If `source` is set, the layer's input has other rows, and these pick the batch's.
    """

    context: Context
    starts: Ints  # each run's first index in its prompt
    lengths: Ints
    source: Ints | None = None
    _masks: dict[bytes, mx.array | None] = field(default_factory=dict, init=False)

    @property
    def longest(self) -> int:
        return int(self.lengths.max())

    @cached_property
    def spans(self) -> Ints:
        """The rows that each run takes. They include its padding when packing is off."""
        return self.lengths if self.context.packed else np.full_like(self.lengths, self.longest)

    @cached_property
    def offsets(self) -> Ints:
        """The row of each run's first token."""
        return np.cumsum(self.spans, dtype=np.int32) - self.spans

    @cached_property
    def indices(self) -> Ints:
        """Each row's index in its prompt. Padding repeats the last token's."""
        within = np.arange(self.spans.sum(), dtype=np.int32) - self.offsets.repeat(self.spans)
        within = np.minimum(within, self.lengths.repeat(self.spans) - 1)
        return np.asarray(self.starts.repeat(self.spans) + within)

    @cached_property
    def rotation(self) -> Rotation:
        return self.context.rotation.at(mx.array(self.indices))

    @cached_property
    def last_tokens(self) -> "Batch":
        tail = self.context.tail
        rows = last_indices(self.offsets + self.lengths, tail)
        source = rows if self.source is None else self.source[rows]
        starts = self.starts + self.lengths - tail
        return Batch(self.context, starts, np.full_like(starts, tail), source)

    def pieces(self, size: int) -> Iterator[tuple[slice, "Batch"]]:
        """A single long run as consecutive shorter ones, each with the rows that it takes."""
        for start in range(0, self.longest, size):
            length = np.minimum(self.lengths - start, size)
            yield (
                slice(start, start + size),
                replace(self, starts=self.starts + start, lengths=length),
            )

    def runs(self, x: mx.array) -> list[mx.array]:
        places = zip(self.offsets.tolist(), self.lengths.tolist(), strict=True)
        return [x[offset : offset + length] for offset, length in places]

    def taken(self) -> "Batch":
        """This batch once its rows have been picked, as they have in a layer's output."""
        return self if self.source is None else replace(self, source=None)

    def take(self, x: mx.array) -> mx.array:
        return x if self.source is None else x[mx.array(self.source)]

    def project(self, projection: Projection, x: mx.array) -> mx.array:
        """`projection(take(x))`, with the projection on whichever side has fewer rows."""
        if self.source is not None and len(self.source) > len(x):
            return self.take(projection(x))
        return projection(self.take(x))

    def unpack(self, x: mx.array) -> mx.array:
        if self._padding is None:
            return mx.unflatten(x, 0, (len(self.lengths), self.longest))
        return x[self._padding[0]]

    def pack(self, x: mx.array) -> mx.array:
        x = x.flatten(0, 1)
        return x if self._padding is None else x[self._padding[1]]

    def mask(self, key_lengths: Ints, queries: slice) -> mx.array | None:
        """Which keys these unpacked queries may see, or None if that is all of them."""
        size = len(self.lengths) * self.longest * int(key_lengths.max())
        if size > _LARGEST_KEPT_MASK or queries.indices(self.longest)[:2] != (0, self.longest):
            return self._make_mask(key_lengths, queries)  # together these could be huge
        if (name := key_lengths.tobytes()) not in self._masks:
            self._masks[name] = self._make_mask(key_lengths, queries)
        return self._masks[name]

    def _make_mask(self, key_lengths: Ints, queries: slice) -> mx.array | None:
        keys = np.arange(key_lengths.max(), dtype=np.int32)
        mask = keys < key_lengths[:, None, None]
        if self.context.mode != "noncausal_full_attention":
            indices = self.starts[:, None] + np.arange(self.longest, dtype=np.int32)[queries]
            mask = mask & visible(
                self.context.mode, self.context.state_length, indices[..., None], keys
            )
        return None if mask.all() else mx.array(mask[:, None])  # type: ignore[arg-type]

    @cached_property
    def _padding(self) -> tuple[mx.array, mx.array] | None:
        """The gathers that unpack and pack, unless the runs are even and a reshape will do."""
        if (self.spans == self.longest).all():
            return None
        steps, lengths = np.arange(self.longest, dtype=np.int32), self.lengths[:, None]
        padded = self.offsets[:, None] + np.minimum(steps, lengths - 1)
        return mx.array(padded), mx.array(np.flatnonzero(steps < lengths).astype(np.int32))
