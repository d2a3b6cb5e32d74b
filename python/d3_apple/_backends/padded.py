"""Prompts as plain padded batches, one row each, for the baselines that we measure against."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._checkpoints.config import AttentionMode
from .._core.types import Floats, Ints
from .base import Prompts, last_indices, visible

# Larger requests take several batches; this keeps a look, and the like, in one.
_BATCH_TOKENS = 8192


@dataclass(frozen=True)
class PaddedBatch:
    """Padding is on the right, where the causal delta-rule layers cannot see it."""

    embeddings: Floats  # [prompts, tokens, hidden]
    positions: Ints  # [3, prompts, tokens]
    mask: NDArray[np.bool_] | None  # [prompts, 1, tokens, tokens]; None if all see all
    lengths: Ints
    read: tuple[Ints, Ints]  # the row and index of each token that is read


def padded_batches(
    prompts: Prompts, mode: AttentionMode, embed: Callable[[Ints], Floats]
) -> Iterator[PaddedBatch]:
    prefix = prompts.embed_prefix(embed)
    step = max(1, _BATCH_TOKENS // len(prompts.positions))
    for start in range(0, len(prompts.suffixes), step):
        suffixes = prompts.suffixes[start : start + step]
        lengths = np.array([len(prefix) + len(suffix) for suffix in suffixes], np.int32)
        index = np.arange(lengths.max(), dtype=np.int32)
        embeddings = np.zeros((len(suffixes), len(index), prefix.shape[1]), np.float32)
        for row, suffix, length in zip(embeddings, suffixes, lengths, strict=True):
            row[:length] = np.concatenate([prefix, prompts.embed_suffix(embed, suffix)])
        seen = visible(mode, len(prefix), index[:, None], index)
        mask = seen & (index < lengths[:, None, None, None])
        positions = prompts.positions[index].T[:, None].repeat(len(suffixes), axis=1)
        rows = np.arange(len(suffixes), dtype=np.int32).repeat(prompts.tail)
        read = rows, last_indices(lengths, prompts.tail)
        yield PaddedBatch(embeddings, positions, None if mask.all() else mask, lengths, read)
