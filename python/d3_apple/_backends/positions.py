"""Position tables, computed in float32 on the host so that every backend gets the same ones."""

import math

import numpy as np

from .._checkpoints.config import Rope
from .._core.types import Floats, Ints
from .._media.visuals import MERGE


def text_positions(start: int, count: int) -> Ints:
    """Text advances alike on all three axes."""
    return np.arange(start, start + count, dtype=np.int32)[:, None].repeat(3, axis=1)


def text_angles(rope: Rope, positions: Ints) -> Floats:
    """`[tokens, rotary_dim / 2]` angles. The frequencies take time, row and column in turn."""
    index = np.arange(rope.rotary_dim // 2)
    axis = np.where(index < 3 * np.take(rope.mrope_section, index % 3), index % 3, 0)
    return positions[:, axis].astype(np.float32) * _frequencies(rope.theta, len(index))


def patch_angles(head_dim: int, theta: float, grid: tuple[int, int]) -> Floats:
    """`[patches, head_dim / 2]` angles for a grid of tokens: the row's, then the column's."""
    places = _in_patch_order(np.moveaxis(np.indices(_patch_grid(grid), np.float32), 0, -1))
    return (places[..., None] * _frequencies(theta, head_dim // 4)).reshape(len(places), -1)


def patch_embeddings(table: Floats, grid: tuple[int, int]) -> Floats:
    """The learned square table, stretched over a grid of tokens with its corners aligned."""
    side = math.isqrt(len(table))
    stretched = table.reshape(side, side, -1)
    for count in _patch_grid(grid):
        places = np.linspace(0, side - 1, count, dtype=np.float32)
        before = places.astype(np.int32)
        after = np.minimum(before + 1, side - 1)
        share = (places - before.astype(np.float32))[:, None, None]
        stretched = (stretched[before] * (1 - share) + stretched[after] * share).swapaxes(0, 1)
    return _in_patch_order(stretched)


def _frequencies(theta: float, count: int) -> Floats:
    return (theta ** (-np.arange(count) / count)).astype(np.float32)


def _patch_grid(grid: tuple[int, int]) -> tuple[int, int]:
    return MERGE * grid[0], MERGE * grid[1]


def _in_patch_order(values: Floats) -> Floats:
    """From `[rows, columns, width]` to the order in which a token's four patches are adjacent."""
    rows, columns, width = values.shape
    blocks = values.reshape(rows // MERGE, MERGE, columns // MERGE, MERGE, width)
    return blocks.swapaxes(1, 2).reshape(-1, width)
