"""Rotary positions as one multiply-add over whole heads, with no splitting or joining.

A head is seen as two halves, and value j of the first turns with value j of the second. A text
head turns only some of its values, so its rows are reordered at load to make them such pairs,
and the rest turn by nothing. Queries and keys are reordered alike, so no score changes.
"""

from typing import NamedTuple

import mlx.core as mx
import numpy as np

from ..._core.types import Floats, Ints


class Rotation(NamedTuple):
    """What each half of a head adds to both halves of the result: `[tokens, 1, 2, half]`."""

    of_first: mx.array
    of_second: mx.array

    def at(self, tokens: mx.array) -> "Rotation":
        return Rotation(self.of_first[tokens], self.of_second[tokens])


def rotation(angles: Floats, head_dim: int) -> Rotation:
    padded = np.zeros((len(angles), 1, head_dim // 2), np.float32)
    padded[:, 0, : angles.shape[1]] = angles
    cos, sin = np.cos(padded), np.sin(padded)
    return Rotation(mx.array(np.stack([cos, sin], 2)), mx.array(np.stack([-sin, cos], 2)))


def paired_order(head_dim: int, rotary_dim: int) -> Ints:
    """The order of a head's values that puts each rotary pair half a head apart."""
    turning, still = np.split(np.arange(head_dim, dtype=np.int32), [rotary_dim])
    return np.concatenate([turning.reshape(2, -1), still.reshape(2, -1)], axis=1).ravel()


def halves(x: mx.array) -> list[mx.array]:
    """`[..., size]` as two of `[..., 1, size / 2]`."""
    return list(mx.split(mx.unflatten(x, -1, (2, -1)), 2, axis=-2))
