"""One image, or one of a caller's frames: opened by its content, measured, and decoded later."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from .._core.errors import MediaError
from .._core.types import Pixels
from .budget import decoding
from .colour import codes_of
from .image_files import note_colour_codes, open_still, pillow_errors, refuse_raw
from .inputs import MediaOptions, is_array, warn
from .pixels import as_array, channels_last, resize_image, rgb_image, to_bytes, to_rgb
from .sources import Source, is_encoded, resolve
from .visuals import FramePair, Visual, count_tokens, image_size

_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")


class Still:
    """An image's content and its `size` as stored, which an orientation tag may yet turn."""

    def __init__(self, value: object, options: MediaOptions) -> None:
        self._options = options
        self.is_hdr = self._is_animated = False
        self.content: NDArray[Any] | Image.Image | Source
        if is_array(value):
            self.content = channels_last(as_array(value))
            self.size: tuple[int, int] = self.content.shape[:2]
        elif isinstance(value, Image.Image) or is_encoded(value):
            content = value if isinstance(value, Image.Image) else resolve(value, options.limits)
            self.content = content
            with self._opened(content) as image, pillow_errors():
                self.size = image.height, image.width
                if not options.like_upstream:
                    refuse_raw(image)
                note_colour_codes(image)
                self.is_hdr = codes_of(image.info).is_hdr
                # A caller's PIL image is at the frame of their choice.
                if image is not value and image.format in _ANIMATED_FORMATS:
                    self._is_animated = getattr(image, "is_animated", False)
        else:
            raise MediaError(
                "an image is a path, a URL, bytes, a PIL image or an array, "
                f"not {type(value).__name__}"
            )
        options.check_pixels(*self.size)

    def read(
        self,
        fit: Callable[[int, int], tuple[int, int]],
        bgr: bool = False,
        white: int | None = None,
    ) -> Pixels:
        """The image in RGB, at the size that `fit` gives for its upright height and width."""
        with decoding(self.size[0] * self.size[1]):
            image = self._decode(bgr, white)
            pixels = resize_image(image, *fit(image.height, image.width))
            del image  # The budget is given back only after the memory.
        return pixels

    def warn_if_animated(self, name: str) -> None:
        if self._is_animated:
            warn(name, "the model sees only this animation's first frame; pass it as a video")

    def _decode(self, bgr: bool, white: int | None) -> Image.Image:
        like_upstream = self._options.like_upstream
        if isinstance(self.content, np.ndarray):
            return Image.fromarray(to_rgb(to_bytes(self.content, white), bgr, like_upstream))
        with self._opened(self.content) as image, pillow_errors():
            self._options.check_pixels(image.height, image.width)
            return rgb_image(image, like_upstream)

    def _opened(self, content: Image.Image | Source) -> AbstractContextManager[Image.Image]:
        if isinstance(content, ImageFile.ImageFile) and content.tile and content.fp is None:
            raise MediaError(
                "the PIL image's file was closed before its pixels were read; "
                "call its load() inside the `with` block, or give the path"
            )
        if isinstance(content, Image.Image):
            return nullcontext(content)
        return open_still(content, self._options.limits)


class StillImage:
    def __init__(self, value: object, name: str, options: MediaOptions) -> None:
        self._still = Still(value, options)
        self._name = name
        self._options = options
        size = options.size(partial(image_size, *self._still.size), warn=True)
        self.tokens = count_tokens(size)

    def decode(self) -> Visual:
        pixels = self._still.read(self._fit)
        self._still.warn_if_animated(self._name)
        return Visual((FramePair(pixels, pixels),))

    def _fit(self, height: int, width: int) -> tuple[int, int]:
        return self._options.size(partial(image_size, height, width))
