"""Prompts and patches, padded to a bucket as the graphs take them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._checkpoints.config import Rope
from ..._checkpoints.coreml_bundle import Look, Tower
from ..._core.types import Floats, Ints
from ..._media.visuals import PATCH_VALUES
from ..positions import patch_angles, patch_embeddings, text_angles

# Added to a score to hide it. Infinity would make NaNs, and a larger number overflow, in float16.
HIDDEN_SCORE = -1e4


@dataclass(frozen=True)
class Patches:
    """One image or frame pair."""

    values: Floats
    grid: tuple[int, int]


def text_inputs(
    rows: Floats, positions: Ints, padding: Floats, rope: Rope, bucket: int
) -> dict[str, Floats]:
    """`rows` are a prompt's embeddings, and `padding` is the pad token's."""
    count = len(rows)
    hidden = np.empty((1, bucket, len(padding)), np.float32)
    hidden[0, :count], hidden[0, count:] = rows, padding
    places = np.arange(bucket)
    return {
        "hidden": hidden,
        **_rotations(_padded([text_angles(rope, positions[:count])], bucket)),
        "key_valid": (places < count).astype(np.float32),
        "last_onehot": (places == count - 1).astype(np.float32)[None],
    }


def look_inputs(
    prefix: Floats, suffixes: Sequence[Floats], positions: Ints, rope: Rope, look: Look
) -> dict[str, Floats]:
    """The prefix is padded on the left, so that every suffix starts at the same place.

    The suffixes are repeated to fill the graph, so no row of its masks is empty.
    """
    own = [suffixes[index % len(suffixes)] for index in range(look.questions)]
    before = [(look.prefix_tokens - len(prefix), 0), (0, 0)]
    lengths, places = np.array([[len(rows)] for rows in own]), np.arange(look.tokens)
    angles = text_angles(rope, positions[: len(prefix) + lengths.max()])
    valid = (places >= before[0][0]) & (places < look.prefix_tokens + lengths)
    return {
        "prefix": np.pad(prefix, before),
        "suffixes": np.stack([_padded([rows], look.suffix_tokens) for rows in own]),
        **_rotations(_padded([np.pad(angles, before)], look.tokens)),
        "key_valid": valid.astype(np.float32),
        "last_onehot": (np.arange(look.suffix_tokens) == lengths - 1).astype(np.float32),
    }


def vision_inputs(group: Sequence[Patches], tower: Tower, bucket: int) -> dict[str, Floats]:
    mask = np.full((1, 1, bucket, bucket), HIDDEN_SCORE, np.float32)
    start = 0
    for patches in group:
        block = slice(start, start := start + len(patches.values))
        mask[..., block, block] = 0
    mask[..., start:, start:] = 0
    grids = [patches.grid for patches in group]
    angles = [patch_angles(tower.head_dim, tower.rope_theta, grid) for grid in grids]
    learned = {grid: patch_embeddings(tower.position_table, grid) for grid in set(grids)}
    return {
        "patches": _padded([patches.values for patches in group], bucket),
        "pos_embeds": _padded([learned[grid] for grid in grids], bucket),
        **_rotations(_padded(angles, bucket)),
        "mask": mask,
    }


def repeated_patches(values: Floats, grid: tuple[int, int]) -> Patches:
    """The image of the recorded reference."""
    return Patches(np.resize(values, (4 * math.prod(grid), PATCH_VALUES)), grid)


def pack(sizes: Sequence[int], buckets: Sequence[int], width: int) -> list[tuple[int, list[int]]]:
    """Group pairs of `sizes` patches into calls, each a bucket and the indices of its pairs.

    Of all ways to cut the pairs, largest first, into runs, this has the least arithmetic.
    """
    order = sorted(range(len(sizes)), key=lambda index: -sizes[index])
    ends = np.cumsum([0, *(sizes[index] for index in order)])
    # From each pair on: the least cost, and the bucket and the end of the first call.
    best = {len(order): (0, 0, 0)}
    for start in reversed(range(len(order))):
        stops = np.searchsorted(ends, ends[start] + np.array(buckets), side="right") - 1
        best[start] = min(
            (_cost(bucket, width) + best[stop][0], bucket, stop)
            for bucket, stop in zip(buckets, stops.tolist(), strict=True)
            if stop > start
        )
    calls, start = [], 0
    while start < len(order):
        _, bucket, stop = best[start]
        calls.append((bucket, order[start:stop]))
        start = stop
    return calls


def _cost(bucket: int, width: int) -> int:
    # A block multiplies each patch by 12 width^2 weights, and attends with 2 width a key.
    return bucket * (6 * width + bucket)


def _padded(parts: Sequence[Floats], rows: int) -> Floats:
    padded = np.zeros((rows, parts[0].shape[1]), np.float32)
    np.concatenate(parts, out=padded[: sum(map(len, parts))])
    return padded


def _rotations(angles: Floats) -> dict[str, Floats]:
    return {"cos": np.tile(np.cos(angles), 2), "sin": np.tile(np.sin(angles), 2)}
