"""One image, or one of a caller's frames: opened by its content, measured, and decoded later."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from .._core.errors import D3Error, D3Warning, MediaError
from .._core.limits import Limits, over_limit
from .inputs import MediaOptions, is_array
from .pixels import as_array, channels_last, resize_image, rgb_image, to_bytes, to_rgb
from .sources import Source, is_encoded, open_source, resolve
from .visuals import FramePair, Visual, count_tokens, image_size

# Only formats that Pillow decodes in this process: for EPS it would run Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "JPEG2000", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")

_pillow_limit = threading.Lock()


class Still:
    """An image's content and its `size` as stored, which an orientation tag may yet turn."""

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
                "an image is a path, a URL, bytes, a PIL image or an array, "
                f"not {type(value).__name__}"
            )
        options.check_pixels(*self.size)

    def read(self, bgr: bool = False, white: int | None = None) -> Image.Image:
        """The image in RGB at its full size."""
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


class StillImage:
    def __init__(self, value: object, options: MediaOptions) -> None:
        self._still = Still(value, options)
        self._options = options
        size = options.size(partial(image_size, *self._still.size), warn=True)
        self.tokens = count_tokens(size)

    def decode(self) -> Visual:
        image = self._still.read()
        size = self._options.size(partial(image_size, image.height, image.width))
        pixels = resize_image(image, *size)
        return Visual((FramePair(pixels, pixels),))


@contextmanager
def open_still(source: Source, limits: Limits) -> Iterator[Image.Image]:
    """The image in a file, with its header read and its pixels not yet decoded."""
    with open_source(source) as file, pillow_errors():
        try:
            with _pillow_allowing(limits.picture_pixels):
                image = _identify(file)
        except Image.DecompressionBombError as error:
            found = f"the image has more than {2 * limits.picture_pixels:,} pixels"
            raise over_limit(limits, "picture_pixels", found) from error
        yield image


@contextmanager
def pillow_errors() -> Iterator[None]:
    try:
        yield
    except (D3Error, D3Warning, MemoryError):
        raise
    except Exception as error:  # Pillow's parsers raise a dozen types for damaged files.
        reason = str(error) or type(error).__name__
        raise MediaError(f"the image is damaged or cannot be decoded: {reason}") from error


def load(image: Image.Image) -> None:
    """Decode an image that has passed our own limit on pixels, whatever Pillow's says."""
    # Of our formats, only TIFF looks at Pillow's limit as it loads.
    with _pillow_allowing(image.width * image.height if image.format == "TIFF" else 0):
        image.load()


@contextmanager
def _pillow_allowing(pixels: int) -> Iterator[None]:
    """Pillow's limit is a global, so one thread at a time raises it, and then puts it back."""
    with _pillow_limit:
        before = Image.MAX_IMAGE_PIXELS
        if before is not None and before < pixels:
            Image.MAX_IMAGE_PIXELS = pixels
            try:
                yield
            finally:
                Image.MAX_IMAGE_PIXELS = before
            return
    yield


def _identify(file: BinaryIO) -> ImageFile.ImageFile:
    # This is `Image.open` without its warning about size, where we have an error of our own.
    head = file.read(32)
    file.seek(0)
    if head[4:8] == b"ftyp" and head[8:12] in _HEIF_BRANDS and b"avif" not in head:
        return _open_heif(file)
    for register in (Image.preinit, Image.init):
        register()
        for name in _FORMATS:
            opener, accepts = Image.OPEN.get(name, (None, None))
            if opener and accepts and accepts(head) is True:
                return opener(file, "")
    if not head:
        raise MediaError("the file is empty")
    raise MediaError(
        "this is not a JPEG, PNG, WebP, HEIC, AVIF, GIF, TIFF, BMP, JPEG 2000 or PNM image; "
        "convert it to one, or pass it as a video if it is one"
    )


def _open_heif(file: BinaryIO) -> ImageFile.ImageFile:
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise MediaError(
            "reading HEIC needs the heic extra: pip install 'd3-apple[heic]'"
        ) from error
    opener: Callable[[BinaryIO], ImageFile.ImageFile] = HeifImageFile
    return opener(file)
