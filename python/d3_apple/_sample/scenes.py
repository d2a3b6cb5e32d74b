"""Seeded drawings of a ball, or of nothing, on a calm background. Sizes are (height, width)."""

import colorsys
import math
import random
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from PIL import Image

from .._core.types import Floats, Pixels
from . import Labels

Rgb: TypeAlias = tuple[int, int, int]
Size: TypeAlias = tuple[int, int]

_HUES = {"red": (-15, 12), "green": (95, 150), "blue": (200, 245)}
COLOURS = (*_HUES, "none")
_SENSES = {"left": -1, "right": 1, "neither": 0}
HEADINGS = tuple(_SENSES)
_SMALLEST_RADIUS = 5


@dataclass(frozen=True)
class Visit:
    """A ball that is in view from `start` until just before `end`, in seconds."""

    start: float
    end: float
    colour: str = "red"


class Scene:
    """A fixed camera's view, in which balls come, roll to and fro, and go."""

    def __init__(self, seed: int, visits: Sequence[Visit] = (), size: Size = (224, 416)) -> None:
        rng = random.Random(seed)
        self._background = background(rng, size)
        self._balls = {visit: _RollingBall(rng, visit.colour, size) for visit in visits}

    def frame(self, time: float) -> Pixels:
        """The RGB frame at `time` seconds."""
        return self.paint(self._background.copy(), time)

    def paint(self, pixels: Pixels, time: float) -> Pixels:
        """Paint the balls in view at `time` seconds on another background, in place."""
        for visit, ball in self._balls.items():
            if visit.start <= time < visit.end:
                paint_disc(pixels, ball.centre(time - visit.start), ball.radius, ball.shade)
        return pixels


def image(seed: int, colour: str, size: Size = (256, 256)) -> Pixels:
    """An RGB image with a ball of one of `COLOURS`, of which "none" draws no ball."""
    return clip(seed, colour, size, frames=1)[0]


def clip(
    seed: int,
    colour: str,
    size: Size = (224, 416),
    frames: int = 4,
    visible: Container[int] | None = None,
) -> list[Pixels]:
    """RGB frames at 2 a second. The ball is in those numbered in `visible`, or else in all."""
    empty = Scene(seed, (), size)
    full = empty if colour == "none" else Scene(seed, [Visit(0, math.inf, colour)], size)
    return [
        (full if visible is None or index in visible else empty).frame(index / 2)
        for index in range(frames)
    ]


def crossing(
    seed: int, colour: str, heading: str, size: Size = (224, 416), frames: int = 4
) -> list[Pixels]:
    """RGB frames of a ball that keeps one of `HEADINGS`, of which "neither" keeps it still."""
    rng = random.Random(seed)
    backdrop, rgb = background(rng, size), shade(rng, colour)
    radius = _radius(rng, size)
    height, width = (side - 2 * radius for side in size)
    stride = _SENSES[heading] * width * rng.uniform(0.05, min(0.3, 1 / (frames - 1)))
    slack = width - abs(stride) * (frames - 1)
    middle = size[1] / 2 + rng.uniform(-slack, slack) / 2
    first, toward = (radius + rng.uniform(0, height) for _ in range(2))
    rows = np.linspace(first, toward, 4 * frames)  # only a quarter of the way: it rolls across
    clip = [backdrop.copy() for _ in range(frames)]
    for index, pixels in enumerate(clip):
        column = middle + stride * (index - (frames - 1) / 2)
        paint_disc(pixels, (rows[index if stride else 0], column), radius, rgb)
    return clip


def labels(colour: str) -> Labels:
    """The right answers about an image or clip drawn with this colour."""
    return {"present": colour != "none", "colour": colour}


def background(rng: random.Random, size: Size) -> Pixels:
    """Any brightness from black to white, faintly tinted, and flat or gently shaded."""
    brightness = rng.uniform(-20, 275)
    tint, shading = rng.choice((0, 15, 30)), rng.choice((0, 20))
    base = np.array([brightness + rng.uniform(-tint, tint) for _ in range(3)])
    corners = np.reshape([base + rng.uniform(-shading, shading) for _ in range(4)], (2, 2, 3))
    image = Image.fromarray(corners.clip(0, 255).astype(np.uint8))
    return np.array(image.resize(size[::-1], Image.Resampling.BILINEAR))


def shade(rng: random.Random, colour: str) -> Rgb:
    """A strong shade that anyone would call `colour`."""
    value = min(rng.uniform(0.5, 1.1), 1)
    saturation = min(rng.uniform(max(0.6, 0.42 / value), 1.1), 1)
    hue = rng.uniform(*_HUES[colour]) / 360 % 1
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, saturation, value))
    return red, green, blue


def paint_disc(pixels: Pixels, centre: tuple[float, float], radius: float, rgb: Rgb) -> None:
    """Paint a smooth-edged disc about (row, column), in place."""
    top, left = (max(0, int(middle - radius) - 1) for middle in centre)
    bottom, right = (max(0, int(middle + radius) + 2) for middle in centre)
    box = pixels[top:bottom, left:right]
    share = disc((box.shape[0], box.shape[1]), (centre[0] - top, centre[1] - left), radius)
    box[:] = np.rint(box + share[..., None] * (np.array(rgb, np.float32) - box))


def disc(size: Size, centre: tuple[float, float], radius: float) -> Floats:
    """The share of each pixel that a disc covers."""
    rows = np.arange(size[0], dtype=np.float32)[:, None] - centre[0]
    columns = np.arange(size[1], dtype=np.float32) - centre[1]
    return np.asarray((radius + 0.5 - np.sqrt(rows**2 + columns**2)).clip(0, 1), np.float32)


def _radius(rng: random.Random, size: Size) -> float:
    return max(_SMALLEST_RADIUS, min(size) * rng.uniform(0.07, 0.25))


class _RollingBall:
    """Bounces off the edges, so that all of it is always in view."""

    def __init__(self, rng: random.Random, colour: str, size: Size) -> None:
        self.shade = shade(rng, colour)
        self.radius = _radius(rng, size)
        self._room = [max(0, side - 2 * self.radius) for side in size]
        self._phases = [rng.uniform(0, 2) for _ in size]
        self._speeds = rng.uniform(0, 0.1), rng.uniform(0.1, 0.4)

    def centre(self, time: float) -> tuple[float, float]:
        row, column = (
            self.radius + room * abs((phase + speed * time) % 2 - 1)
            for room, phase, speed in zip(self._room, self._phases, self._speeds, strict=True)
        )
        return row, column
