"""How to watch, checked before any model or camera is opened."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypedDict

from .._core.errors import RequestError
from .._media import MediaOptions
from .trigger import is_number
from .window import SlidingWindow

Box: TypeAlias = tuple[float, float, float, float]  # left, top, right, bottom, as fractions

WHOLE: Box = (0, 0, 1, 1)
MAX_PIXELS = 100_352
# Leaves a second for the look in progress, of the five within which a dead source is reported.
TIMEOUT = 4.0


class Options(TypedDict, total=False):
    """The keywords of `watch` and `Watcher`, which become `Settings`."""

    window: float
    step: float
    rate: float
    crop: Sequence[float] | None
    max_pixels: int
    skip_still: float | None
    masks: Sequence[Sequence[float]]
    save: str | os.PathLike[str] | None
    looks: bool


@dataclass(frozen=True, kw_only=True)
class Settings:
    window: float = 2
    step: float = 1
    rate: float = 2
    crop: Sequence[float] | None = None
    max_pixels: int = MAX_PIXELS
    skip_still: float | None = None
    masks: Sequence[Sequence[float]] = ()
    save: str | os.PathLike[str] | None = None
    looks: bool = False

    def __post_init__(self) -> None:
        SlidingWindow(self.window, self.step, self.rate)
        MediaOptions(self.max_pixels)
        if self.crop is not None:
            as_box(self.crop)
        if self.skip_still is not None:
            check_seconds("skip_still", self.skip_still)
        if not isinstance(self.masks, list | tuple):
            raise RequestError(f"masks must be a list of boxes, not {self.masks!r}")
        for mask in self.masks:
            as_box(mask, "each mask")
            if self.skip_still is None:
                raise RequestError("masks hide motion from the gate alone, so they need skip_still")


def check_seconds(name: str, value: float) -> None:
    if not is_number(value) or not 0 < value <= 86_400:
        raise RequestError(f"{name} must be seconds, above 0 and up to a day, not {value!r}")


def read_box(typed: str, flag: str) -> list[float]:
    try:
        return [float(edge) for edge in typed.split(",")]
    except ValueError:
        raise RequestError(f"{flag} takes four numbers, such as 0.5,0,1,1, not {typed!r}") from None


def as_box(edges: Sequence[float], name: str = "crop") -> Box:
    if isinstance(edges, list | tuple) and len(edges) == 4 and all(map(is_number, edges)):
        left, top, right, bottom = edges
        if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
            return left, top, right, bottom
    raise RequestError(
        f"{name} must be the left, top, right and bottom edges as fractions from 0 to 1, "
        f"such as 0.5,0,1,1 for the right half, not {edges!r}"
    )


def region(box: Box, height: int, width: int) -> tuple[slice, slice]:
    """The rows and the columns that a box touches."""
    left, top, right, bottom = box
    return _between(top, bottom, height), _between(left, right, width)


def _between(start: float, end: float, side: int) -> slice:
    """Rounding first keeps 0.7 of 10 from reaching 8."""
    return slice(math.floor(round(start * side, 6)), math.ceil(round(end * side, 6)))
