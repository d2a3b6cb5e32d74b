"""Pictures and videos as the model takes them: pairs of frames, cut into patches."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.types import Floats, Pixels

PATCH = 16
MERGE = 2
TOKEN_SIDE = PATCH * MERGE
PATCH_VALUES = 3 * 2 * PATCH * PATCH


@dataclass(frozen=True, eq=False)
class FramePair:
    """Two RGB frames `[height, width, 3]`, each side a multiple of 32. A picture is used twice.

    Attention in the vision tower never leaves a pair, so a pair is the unit of caching.
    """

    first: Pixels
    second: Pixels

    @property
    def grid(self) -> tuple[int, int]:
        """Rows and columns of prompt tokens."""
        return self.first.shape[0] // TOKEN_SIDE, self.first.shape[1] // TOKEN_SIDE

    @property
    def tokens(self) -> int:
        rows, columns = self.grid
        return rows * columns

    @cached_property
    def digest(self) -> bytes:
        digest = hashlib.sha256(repr(self.grid).encode())
        digest.update(np.ascontiguousarray(self.first).data)
        digest.update(np.ascontiguousarray(self.second).data)
        return digest.digest()

    def patches(self) -> Floats:
        """`[4 * tokens, 1536]` values from -1 to 1; the four patches of a token are adjacent."""
        rows, columns = self.grid
        cut = np.empty((rows, columns, MERGE, MERGE, 3, 2, PATCH, PATCH), np.uint8)
        for index, frame in enumerate((self.first, self.second)):
            blocks = frame.reshape(rows, MERGE, PATCH, columns, MERGE, PATCH, 3)
            cut[:, :, :, :, :, index] = blocks.transpose(0, 3, 1, 4, 6, 2, 5)
        values = cut.reshape(-1, PATCH_VALUES).astype(np.float32)
        values -= 127.5
        values /= 127.5
        return values


@dataclass(frozen=True)
class Visual:
    """A decoded picture (one pair, no times) or video (each pair with its time in seconds)."""

    pairs: tuple[FramePair, ...]
    times: tuple[float, ...] | None = None

    @property
    def tokens(self) -> int:
        return sum(pair.tokens for pair in self.pairs)
