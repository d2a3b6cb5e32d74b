"""Images and videos as the model takes them: their size, and pairs of frames cut into patches.

Sizes keep upstream's order of operations, since a last bit can move a side by 32.
"""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.errors import MediaError
from .._core.types import Floats, Pixels

PATCH = 16
MERGE = 2
TOKEN_SIDE = PATCH * MERGE
PATCH_VALUES = 3 * 2 * PATCH * PATCH

IMAGE_MIN_PIXELS = 65_536
IMAGE_MAX_PIXELS = 1_638_400
FRAME_MAX_PIXELS = 200_704
VIDEO_MIN_PIXELS = 4_096  # over all its frames
MAX_ASPECT = 200


@dataclass(frozen=True, eq=False)
class FramePair:
    """Two RGB frames `[height, width, 3]`, each side a multiple of 32. An image is used twice.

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
    """A decoded image (one pair, no times) or video (each pair with its time in seconds)."""

    pairs: tuple[FramePair, ...]
    times: tuple[float, ...] | None = None

    @property
    def tokens(self) -> int:
        return sum(pair.tokens for pair in self.pairs)


def image_size(height: int, width: int, max_pixels: int | None = None) -> tuple[int, int]:
    """The height and width to which an image is resized."""
    _check_shape(height, width)
    return _fit(height, width, 1, IMAGE_MIN_PIXELS, IMAGE_MAX_PIXELS, max_pixels)


def frame_size(
    height: int, width: int, frames: int, max_pixels: int | None = None
) -> tuple[int, int]:
    """The height and width to which each of a video's `frames` chosen frames is resized."""
    _check_shape(height, width)
    if min(height, width) < TOKEN_SIDE:
        scale = max(TOKEN_SIDE / height, TOKEN_SIDE / width)
        height, width = int(height * scale), int(width * scale)
    return _fit(height, width, frames + frames % 2, VIDEO_MIN_PIXELS, FRAME_MAX_PIXELS, max_pixels)


def count_tokens(size: tuple[int, int], frames: int = 1) -> int:
    return (frames + 1) // 2 * (size[0] // TOKEN_SIDE) * (size[1] // TOKEN_SIDE)


def _check_shape(height: int, width: int) -> None:
    if min(height, width) < 1:
        raise MediaError(f"{width} x {height} has no pixels")
    if max(height, width) / min(height, width) > MAX_ASPECT:
        raise MediaError(
            f"{width} x {height} is thinner than the model's limit of {MAX_ASPECT}:1; "
            "crop or pad it"
        )


def _fit(
    height: int, width: int, frames: int, least: int, budget: int, cap: int | None
) -> tuple[int, int]:
    most = min(budget, cap or budget)
    tokens = most // TOKEN_SIDE**2
    rows, columns = round(height / TOKEN_SIDE), round(width / TOKEN_SIDE)
    if frames * rows * columns * TOKEN_SIDE**2 < min(least, frames * most):
        growth = math.sqrt(min(least, frames * most) / (frames * height * width))
        rows, columns = (math.ceil(side * growth / TOKEN_SIDE) for side in (height, width))
    if rows * columns > tokens:
        excess = math.sqrt(height * width / most)
        rows, columns = (max(1, math.floor(side / excess / TOKEN_SIDE)) for side in (height, width))
    if cap is not None:
        # A thin image's short side stops at one token. Upstream then overshoots; a cap may not.
        rows, columns = (min(side, cap // TOKEN_SIDE**2) for side in (rows, columns))
    return rows * TOKEN_SIDE, columns * TOKEN_SIDE
