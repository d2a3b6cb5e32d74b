"""Drawn views for the demo's cameras. They are muted: to the sample model, colour is a ball."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw

from .._core.types import Pixels
from .scenes import Rgb

SIZE = 360, 640
_FINER = 3  # Drawn so many times larger and then reduced, for smooth edges.


class _Canvas:
    """Its coordinates run to 160 across and 90 down."""

    def __init__(self, tone: Rgb) -> None:
        self._tone, self._scale = tone, _FINER * SIZE[1] / 160
        self._image = Image.new("RGB", (_FINER * SIZE[1], _FINER * SIZE[0]), tone)
        self._draw = ImageDraw.Draw(self._image)

    def box(self, shade: int, *edges: float) -> None:
        self._paint(self._draw.rectangle, shade, edges)

    def shape(self, shade: int, *corners: float) -> None:
        self._paint(self._draw.polygon, shade, corners)

    def disc(self, shade: int, x: float, y: float, radius: float) -> None:
        self._paint(self._draw.ellipse, shade, (x - radius, y - radius, x + radius, y + radius))

    def window(self, frame: int, glass: int, x: float, y: float, pane: float) -> None:
        self.box(frame, x, y, x + 2 * pane + 3, y + 2 * pane + 3)
        for left in x + 1, x + pane + 2:
            for top in y + 1, y + pane + 2:
                self.box(glass, left, top, left + pane, top + pane)

    def bush(self, shade: int, x: float, y: float, radius: float) -> None:
        for across, down, lighter in (-0.7, 0.3, 0), (0.7, 0.3, -8), (0, -0.5, 10), (0, 0.4, 4):
            self.disc(shade + lighter, x + across * radius, y + down * radius, radius)

    def pixels(self) -> Pixels:
        return np.array(self._image.reduce(_FINER))

    def _paint(self, how: Callable[..., None], shade: int, points: tuple[float, ...]) -> None:
        how([self._scale * point for point in points], tuple(part + shade for part in self._tone))


def porch() -> Pixels:
    view = _Canvas((216, 210, 200))
    for y in range(5, 66, 6):
        view.box(-10, 0, y, 160, y + 0.3)
    view.box(-52, 0, 66, 160, 90)
    for x in range(-80, 240, 16):
        view.shape(-62, x, 66, x + 0.3, 66, 1.7 * x - 55.5, 90, 1.7 * x - 56, 90)
    view.box(28, 62, 11, 98, 66)
    view.box(-128, 65, 14, 95, 66)
    view.window(-112, -20, 71.5, 19, 7)
    view.box(-116, 70, 43, 90, 61)
    view.disc(10, 92, 41, 1.1)
    view.shape(-98, 66, 68, 94, 68, 98, 75, 62, 75)
    view.window(28, -58, 15, 19, 13)
    view.box(-120, 105, 19, 110, 28)
    view.box(34, 106, 21, 109, 27)
    view.bush(-104, 133, 46, 7)
    view.shape(-16, 126, 56, 140, 56, 138, 71, 128, 71)
    return view.pixels()


def driveway() -> Pixels:
    view = _Canvas((204, 210, 218))
    view.bush(-52, 12, 42, 14)
    view.bush(-62, 148, 38, 16)
    view.box(-70, 0, 58, 160, 90)
    view.box(24, 40, 22, 120, 58)
    view.shape(-112, 33, 24, 80, 4, 127, 24)
    view.disc(10, 80, 15.5, 3)
    view.box(-56, 51, 30, 109, 58)
    for y in range(31, 56, 7):
        view.box(-22, 52, y, 108, min(58, y + 6.5))
    for x in range(56, 104, 13):
        view.box(-84, x, 32.5, x + 9, 36)
    view.shape(-30, 51, 58, 109, 58, 148, 90, 12, 90)
    for x in [*range(1, 39, 4), *range(122, 160, 4)]:
        view.shape(28, x, 59, x, 48, x + 1.3, 46, x + 2.6, 48, x + 2.6, 59)
    return view.pixels()


def garden() -> Pixels:
    view = _Canvas((208, 216, 204))
    view.bush(24, 98, 13, 4.5)
    for x in range(62, 170, 24):
        view.bush(-36, x, 42 - x % 5, 11)
    for x in range(0, 160, 6):
        view.box(-6 - x % 4, x, 40, x + 5.5, 62)
    view.box(-62, 0, 62, 160, 90)
    for y in range(66, 90, 10):
        view.box(-56, 0, y, 160, y + 5)
    view.shape(-124, 29, 68, 31.5, 30, 36.5, 30, 39, 68)
    view.bush(-92, 34, 21, 14)
    for x in 106, 131:
        view.box(-124, x, 52, x + 1.5, 70)
    for top in 51, 55, 60.5:
        view.box(-104, 103, top, 135.5, top + 2.8)
    return view.pixels()


def shed() -> Pixels:
    """At night."""
    view = _Canvas((36, 39, 48))
    view.disc(165, 26, 24, 4.5)
    view.disc(0, 28.5, 22.5, 4)
    for x, y in (9, 33), (48, 9), (60, 21), (141, 24), (124, 7), (72, 5):
        view.disc(120, x, y, 0.3)
    for x in range(4, 170, 26):
        view.bush(-14, x, 54 - x % 7, 11)
    view.box(18, 0, 64, 160, 90)
    view.shape(48, 68, 66, 68, 34, 100, 19, 132, 34, 132, 66)
    view.shape(-12, 63, 36, 100, 15, 137, 36, 132, 36, 100, 20, 68, 36)
    view.box(16, 76, 40, 94, 66)
    view.window(10, 170, 106, 40, 7)
    view.shape(40, 105, 67, 124, 67, 138, 86, 102, 86)
    return view.pixels()
