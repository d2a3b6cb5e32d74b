"""From a source's frames to windows of frames at the size that the model sees."""

import math
from functools import partial

import numpy as np

from .._core.types import Pixels
from .._media import MediaOptions
from .._media.pixels import resize, to_rgb
from .._media.visuals import frame_size
from .._model import Model, info_of
from .settings import Settings
from .window import FrameWindow, SlidingWindow


class Sampler:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.window = SlidingWindow[Pixels](settings.window, settings.step, settings.rate)
        self._crop = settings.crop or (0, 0, 1, 1)
        self._media = _within_reach(model, settings.max_pixels)
        self._shape: tuple[int, ...] = ()

    def fit(self, frame: object, *, bgr: bool) -> Pixels:
        """A cropped and resized RGB copy. The model then has nothing left to resize."""
        pixels = to_rgb(frame, bgr)
        left, top, right, bottom = self._crop
        height, width = pixels.shape[:2]
        pixels = pixels[_between(top, bottom, height), _between(left, right, width)]
        size_under = partial(frame_size, pixels.shape[0], pixels.shape[1], self.window.length)
        return np.ascontiguousarray(resize(pixels, *self._media.size(size_under, warn=True)))

    def add(self, time: float, fitted: Pixels) -> FrameWindow[Pixels] | None:
        if fitted.shape != self._shape:  # One video cannot hold two sizes.
            self.window.clear()
            self._shape = fitted.shape
        return self.window.add(time, fitted)


def _within_reach(model: Model, max_pixels: int) -> MediaOptions:
    """The watch's cap with the model's own, since resizing twice gives other pixels than once."""
    info = info_of(model)
    most = min(max_pixels, info.max_pixels or max_pixels)
    return MediaOptions(most, limits=info.limits, backend_pixels=info.backend_pixels)


def _between(start: float, end: float, side: int) -> slice:
    """Every pixel that the fractions touch. Rounding first keeps 0.7 of 10 from reaching 8."""
    return slice(math.floor(round(start * side, 6)), math.ceil(round(end * side, 6)))
