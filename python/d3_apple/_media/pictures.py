"""One picture, or one of a caller's frames: measured first and decoded later."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from .._core.errors import MediaError
from .arrays import as_array, channels_last, is_array, to_bytes
from .geometry import count_tokens, picture_size
from .inputs import MediaOptions
from .pixels import resize_image, rgb_image, to_rgb
from .sources import Source, is_encoded, resolve
from .stills import load, open_still, pillow_errors
from .visuals import FramePair, Visual


class Still:
    """A picture's content and its `size` as stored, which an orientation tag may yet turn."""

    def __init__(self, value: object, options: MediaOptions) -> None:
        self._options = options
        self.content: NDArray[Any] | Image.Image | Source
        if is_array(value):
            self.content = channels_last(as_array(value))
            self.size: tuple[int, int] = self.content.shape[:2]
        elif isinstance(value, Image.Image) or is_encoded(value):
            content = value if isinstance(value, Image.Image) else resolve(value, options.limits)
            self.content = content
            with self._opened(content) as image:
                self.size = image.height, image.width
        else:
            raise MediaError(
                "a picture is a path, a URL, bytes, a PIL image or an array, "
                f"not {type(value).__name__}"
            )
        options.check_pixels(*self.size)

    def read(self, bgr: bool = False, white: int | None = None) -> Image.Image:
        """The picture in RGB at its full size."""
        like_upstream = self._options.like_upstream
        if isinstance(self.content, np.ndarray):
            return Image.fromarray(to_rgb(to_bytes(self.content, white), bgr, like_upstream))
        with self._opened(self.content) as image, pillow_errors():
            self._options.check_pixels(image.height, image.width)
            load(image)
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


class Picture:
    def __init__(self, value: object, options: MediaOptions) -> None:
        self._still = Still(value, options)
        self._options = options
        size = options.size(partial(picture_size, *self._still.size), warn=True)
        self.tokens = count_tokens(size)

    def decode(self) -> Visual:
        image = self._still.read()
        size = self._options.size(partial(picture_size, image.height, image.width))
        pixels = resize_image(image, *size)
        return Visual((FramePair(pixels, pixels),))
