"""Telling that a window shows nothing that the model has not just seen."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .._core.types import Pixels
from .trigger import TOLERANCE
from .window import FrameWindow

# Averaging a block cancels a sensor's noise, while a thing half a block wide still shows.
_BLOCK = 8
_LEVELS = 8


class MotionGate:
    """Compares with the last window asked about, not the one before, so slow drift adds up."""

    def __init__(self, longest_gap: float) -> None:
        self._longest_gap = longest_gap
        self._asked: tuple[float, NDArray[np.int16]] | None = None

    def repeats(self, span: FrameWindow[Pixels]) -> bool:
        if self._asked is None:
            return False
        time, before = self._asked
        if span.time - time + TOLERANCE >= self._longest_gap:
            return False
        now = _blocks(span.frames)
        return now.shape == before.shape and bool(np.abs(now - before).max() <= _LEVELS)

    def remember(self, span: FrameWindow[Pixels]) -> None:
        self._asked = span.time, _blocks(span.frames)

    def forget(self) -> None:
        self._asked = None


def _blocks(frames: Sequence[Pixels]) -> NDArray[np.int16]:
    return np.array([Image.fromarray(frame).reduce(_BLOCK) for frame in frames], np.int16)
