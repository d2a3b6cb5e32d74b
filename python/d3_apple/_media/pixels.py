"""Turning a decoded picture into RGB bytes as a viewer shows it, and resizing those."""

from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image

from .._core.cores import spread
from .._core.errors import MediaError
from .._core.types import Pixels
from .arrays import as_array, channels_last, is_array, to_bytes
from .colour import in_srgb

_BAND_PIXELS = 2**17
_MOST_BANDS = 16
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def resize(pixels: Pixels, height: int, width: int) -> Pixels:
    """Antialiased bicubic. Returns `pixels` itself when it already has that size."""
    if pixels.shape[:2] == (height, width):
        return pixels
    return resize_image(Image.fromarray(pixels), height, width)


def resize_image(image: Image.Image, height: int, width: int) -> Pixels:
    # Each pass rounds to bytes. Upstream does the width first, and Pillow only sometimes.
    for size in ((width, image.height), (width, height)):
        if image.size != size:
            image = _resize_one_side(image, *size)
    return np.asarray(image)


def _resize_one_side(image: Image.Image, width: int, height: int) -> Image.Image:
    """Rows, or columns, never mix in one pass, so several cores can each take bands of them."""
    bands = min(_MOST_BANDS, image.width * image.height // _BAND_PIXELS, width, height)
    if bands < 2:
        return image.resize((width, height), Image.Resampling.BICUBIC)
    result, by_rows = Image.new(image.mode, (width, height)), height == image.height

    def fill(band: int) -> None:
        start, end = (n * (height if by_rows else width) // bands for n in (band, band + 1))
        box = (0, start, image.width, end) if by_rows else (start, 0, end, image.height)
        size = (width, end - start) if by_rows else (end - start, height)
        # A plain copy of the box. `crop` would hold it to Pillow's size limit, which ours replaces.
        strip = image.resize((box[2] - box[0], box[3] - box[1]), Image.Resampling.NEAREST, box)
        result.paste(strip.resize(size, Image.Resampling.BICUBIC), box[:2])

    spread(fill, range(bands), threads=bands)
    return result


def to_rgb(frame: object, bgr: bool = False, like_upstream: bool = False) -> Pixels:
    """A copy of an array or PIL image as RGB `[height, width, 3]`. `bgr` describes arrays only."""
    if isinstance(frame, Image.Image):
        return np.asarray(rgb_image(frame, like_upstream))
    if not is_array(frame):
        raise MediaError(f"a frame is an array or a PIL image, not {type(frame).__name__}")
    pixels = to_bytes(channels_last(as_array(frame)))
    if pixels.shape[2] == 1:
        return pixels.repeat(3, axis=2)
    if pixels.shape[2] == 4:
        pixels = np.asarray(rgb_image(Image.fromarray(pixels), like_upstream))
    return pixels.take((2, 1, 0), axis=2) if bgr else pixels.copy()


def rgb_image(image: Image.Image, like_upstream: bool = False) -> Image.Image:
    """The picture in RGB, which is `image` itself if nothing had to change."""
    image.load()
    if not like_upstream:
        turn = _turn(image)
        image = _on_white(in_srgb(_eight_bit(image)))
        if turn is not None:
            image = image.transpose(turn)
    elif image.mode == "P" and image.has_transparency_data:
        image = image.convert("RGBA")  # The same colours, without Pillow's warning.
    return image if image.mode == "RGB" else image.convert("RGB")


def _turn(image: Image.Image) -> Image.Transpose | None:
    # A viewer shows a picture whose metadata is damaged, and Pillow may raise anything for it.
    with suppress(Exception):
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode[0] not in "IF":
        return image
    values = np.asarray(image)
    if image.mode == "I" and values.min() >= 0 and 255 < values.max() <= 65_535:
        values = values.astype(np.uint16)
    grey = to_bytes(values)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    layer = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    page = Image.new("RGB", image.size, "white")
    page.paste(layer, mask=layer)
    return page
