"""Opening picture files by their content, with Pillow."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from PIL import Image, ImageFile

from .._core.errors import D3Error, D3Warning, MediaError
from .._core.limits import Limits, over_limit
from .sources import Source, open_source

# Only formats that Pillow decodes in this process: for EPS it would run Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "JPEG2000", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")

_pillow_limit = threading.Lock()


@contextmanager
def open_still(source: Source, limits: Limits) -> Iterator[Image.Image]:
    """The picture in a file, with its header read and its pixels not yet decoded."""
    with open_source(source) as file, pillow_errors():
        try:
            with _pillow_allowing(limits.picture_pixels):
                image = _identify(file)
        except Image.DecompressionBombError as error:
            found = f"the picture has more than {2 * limits.picture_pixels:,} pixels"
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
        raise MediaError(f"the picture is damaged or cannot be decoded: {reason}") from error


def load(image: Image.Image) -> None:
    """Decode a picture that has passed our own limit on pixels, whatever Pillow's says."""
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
        "this is not a JPEG, PNG, WebP, HEIC, AVIF, GIF, TIFF, BMP, JPEG 2000 or PNM picture; "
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
