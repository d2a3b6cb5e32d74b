"""A drawn garden for benchmarks: foliage in a gusty wind, passing clouds and a noisy sensor."""

import math
import random
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from ..._core.types import Floats, Pixels
from ..._sample.scenes import Scene, Size, Visit, paint_disc

RATE = 2
_SKY, _GROUND, _LEAF = (196, 202, 210), (128, 126, 116), (112, 128, 108)
_LEAVES = 1500
_BOUGHS = (7, 9)  # rows and columns of parts that sway apart from each other
_SWAY = 0.006  # of the frame's height, in the strongest gust, as a standard deviation
_CLOUD = 0.15  # the light's swing either way
_NOISE = 3.0  # levels of 255, as a standard deviation


def outdoors(
    seed: int, seconds: float, visits: Sequence[Visit] = (), size: Size = (240, 320)
) -> Iterator[tuple[float, Pixels]]:
    """Times and RGB frames, 2 a second, with the sample model's ball in view during `visits`."""
    rng = np.random.default_rng(seed)
    height, width = size
    garden, canopy = _garden(random.Random(seed), size)
    balls = Scene(seed, visits, size)
    at_rest = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    noise = np.rint(rng.normal(0, _NOISE, 2 * garden.size)).astype(np.int8)
    gusts, clouds = _Swell(rng, 15, 90), _Swell(rng, 60, 400)
    lean = rng.standard_normal((*_BOUGHS, 2))
    for index in range(round(seconds * RATE)):
        time = index / RATE
        lean = 0.6 * lean + 0.8 * rng.standard_normal(lean.shape)
        wind = _SWAY * height * (0.6 + 0.4 * gusts.at(time))
        sway = cv2.resize((wind * lean).astype(np.float32), (width, height))
        across, down = cv2.split(at_rest + sway * canopy)
        swayed = cv2.remap(garden, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        frame = balls.paint(np.asarray(swayed, np.uint8), time)
        grain = noise[rng.integers(garden.size) :][: garden.size].reshape(garden.shape)
        light = 1 + _CLOUD * clouds.at(time)
        yield time, np.asarray(cv2.addWeighted(frame, light, grain, 1, 0, dtype=cv2.CV_8U))


def _garden(rng: random.Random, size: Size) -> tuple[Pixels, Floats]:
    """The view in still air, and how freely each pixel sways along each axis."""
    height, width = size
    lowness = np.linspace(-4, 3, height).clip(0, 1)[:, None, None]
    column = np.array(_SKY) + lowness * np.subtract(_GROUND, _SKY)
    pixels = np.repeat(column.astype(np.uint8), width, axis=1)
    middle = rng.uniform(0.3, 0.7) * width
    for _ in range(_LEAVES):
        centre = rng.gauss(0.35, 0.14) * height, rng.gauss(middle, 0.2 * width)
        shade = rng.randint(-35, 35)
        red, green, blue = (level + shade for level in _LEAF)
        paint_disc(pixels, centre, rng.uniform(0.006, 0.014) * height, (red, green, blue))
    freedom = np.linspace(4, -1, height, dtype=np.float32).clip(0, 1)
    return pixels, np.tile(freedom[:, None, None], (1, width, 2))


class _Swell:
    """Wanders between -1 and 1: a few waves, with periods between the two given in seconds."""

    def __init__(self, rng: np.random.Generator, shortest: float, longest: float) -> None:
        self._periods = np.geomspace(shortest, longest, 3) * rng.uniform(0.8, 1.25, 3)
        self._phases = rng.uniform(0, math.tau, 3)

    def at(self, time: float) -> float:
        return float(np.sin(math.tau * time / self._periods + self._phases).mean())
