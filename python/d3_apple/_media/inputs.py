"""What a caller may give as an image or a video, and the options for reading it."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

from numpy.typing import NDArray

from .._core.errors import D3Warning, RequestError
from .._core.limits import Limits, over_limit
from .visuals import TOKEN_SIDE

if TYPE_CHECKING:
    from PIL.Image import Image


class Array(Protocol):
    """A NumPy array, or anything that converts to one, such as a torch tensor."""

    def __array__(self) -> NDArray[Any]: ...


Encoded: TypeAlias = str | os.PathLike[str] | bytes
ImageInput: TypeAlias = Union[Encoded, Array, "Image"]
Frames: TypeAlias = Array | Sequence[Union[bytes, Array, "Image"]]


@dataclass(frozen=True, eq=False)
class Video:
    """Your own frames: an array `[frames, height, width, 3]`, or a list of equal-sized images.

    `timestamps` gives each frame's time in seconds; without it, frames are half a second apart.
    `bgr` says that arrays are in OpenCV's channel order.
    """

    frames: Frames = field(repr=False)
    timestamps: Sequence[float] | Array | None = None
    bgr: bool = False


VideoInput: TypeAlias = Encoded | Frames | Video


@dataclass(frozen=True)
class MediaOptions:
    max_pixels: int | None = None
    like_upstream: bool = False
    limits: Limits = field(default_factory=Limits)
    backend_pixels: int | None = None  # the largest image or frame that the backend takes

    def __post_init__(self) -> None:
        cap, least = self.max_pixels, TOKEN_SIDE**2
        if cap is not None and (type(cap) is not int or cap < least):
            raise RequestError(
                f"max_pixels must be an integer of at least {least} (one token), not {cap!r}"
            )

    def size(
        self, size_under: Callable[[int | None], tuple[int, int]], *, warn: bool = False
    ) -> tuple[int, int]:
        """`size_under` the caller's cap on pixels, or under the backend's if that is needed."""
        height, width = size_under(self.max_pixels)
        if (most := self.backend_pixels) is None or height * width <= most:
            return height, width
        if warn:
            warnings.warn(
                f"an image or frame was scaled down to fit the {most:,} pixels of the largest "
                f"vision bucket; set --max-pixels {most}, or convert with larger --vision-buckets",
                D3Warning,
                stacklevel=1,
            )
        return size_under(most)

    def check_pixels(self, height: int, width: int) -> None:
        if height * width > self.limits.picture_pixels:
            found = f"{width} x {height} is {height * width:,} pixels"
            raise over_limit(self.limits, "picture_pixels", found)


def warn(name: str, message: str) -> None:
    """Tell the user how the model's view of the media item `name` falls short of their own."""
    warnings.warn(f"{name}: {message}", D3Warning, stacklevel=2)


def is_array(value: object) -> bool:
    """NumPy's strings have a shape too, but they are paths and files like any others."""
    shaped = hasattr(value, "shape") and hasattr(value, "dtype")
    return shaped and not isinstance(value, str | bytes)
