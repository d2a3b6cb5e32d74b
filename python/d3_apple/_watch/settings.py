"""How to watch, checked before any model or camera is opened."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from .._core.errors import RequestError
from .._media import MediaOptions
from .trigger import is_number
from .window import SlidingWindow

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
    save: str | os.PathLike[str] | None = None
    looks: bool = False

    def __post_init__(self) -> None:
        SlidingWindow(self.window, self.step, self.rate)
        MediaOptions(self.max_pixels)
        if self.crop is not None:
            _check_crop(self.crop)
        if self.skip_still is not None:
            check_seconds("skip_still", self.skip_still)


def check_seconds(name: str, value: float) -> None:
    if not is_number(value) or not 0 < value <= 86_400:
        raise RequestError(f"{name} must be seconds, above 0 and up to a day, not {value!r}")


def read_crop(typed: str) -> list[float]:
    try:
        return [float(edge) for edge in typed.split(",")]
    except ValueError:
        raise RequestError(f"--crop takes four numbers, such as 0.5,0,1,1, not {typed!r}") from None


def _check_crop(crop: Sequence[float]) -> None:
    if isinstance(crop, list | tuple) and len(crop) == 4 and all(map(is_number, crop)):
        left, top, right, bottom = crop
        if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
            return
    raise RequestError(
        "crop must be the left, top, right and bottom edges as fractions from 0 to 1, "
        f"such as 0.5,0,1,1 for the right half, not {crop!r}"
    )
