"""Prompts as plain padded batches, one row each, for the baselines that we measure against."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._checkpoints.config import AttentionMode
from .._core.types import Floats, Ints
from .base import Prompts, visible

# Larger requests take several batches; this keeps a look, and the like, in one.
_BATCH_TOKENS = 8192


@dataclass(frozen=True)
class PaddedBatch:
    """Padding is on the right, where the causal delta-rule layers cannot see it."""

    embeddings: Floats  # [prompts, tokens, hidden]
    positions: Ints  # [3, prompts, tokens]
    mask: NDArray[np.bool_] | None  # [prompts, 1, tokens, tokens]; None if all see all
    lengths: Ints


def padded_batches(
    prompts: Prompts, mode: AttentionMode, embed: Callable[[Ints], Floats]
) -> Iterator[PaddedBatch]:
    beginning = prompts.embed_beginning(embed)
    step = max(1, _BATCH_TOKENS // len(prompts.positions))
    for start in range(0, len(prompts.endings), step):
        endings = prompts.endings[start : start + step]
        lengths = np.array([len(beginning) + len(ending) for ending in endings], np.int32)
        index = np.arange(lengths.max(), dtype=np.int32)
        embeddings = np.zeros((len(endings), len(index), beginning.shape[1]), np.float32)
        for row, ending, length in zip(embeddings, endings, lengths, strict=True):
            row[:length] = np.concatenate([beginning, embed(ending)])
        seen = visible(mode, len(beginning), index[:, None], index)
        mask = seen & (index < lengths[:, None, None, None])
        positions = prompts.positions[index].T[:, None].repeat(len(endings), axis=1)
        yield PaddedBatch(embeddings, positions, None if mask.all() else mask, lengths)
