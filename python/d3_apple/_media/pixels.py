"""From a decoded image or an array to sRGB bytes as a viewer shows them, and resizing those."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from .._core.cores import spread
from .._core.errors import MediaError
from .._core.jobs import check_wanted
from .._core.types import Pixels
from .colour import in_srgb
from .image_files import load, refuse_raw
from .inputs import is_array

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

_CHANNELS = (1, 3, 4)
_ROUNDING = 0.01
# Fractions that peak between 1 and this may be a dark image, or an overshoot of 0 to 1.
_PLAINLY_BYTES = 16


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
        check_wanted()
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
    """The image in RGB, which is `image` itself if nothing had to change."""
    if not like_upstream:
        refuse_raw(image)
    image = load(image)
    check_wanted()
    if not like_upstream:
        # One step at a time, so that each frees the copy that the step before it made.
        turn, info = _turn(image), image.info
        image = _eight_bit(image)
        image = in_srgb(image, info)
        image = _on_white(image)
        if turn is not None:
            image = image.transpose(turn)
    elif image.mode == "P" and image.has_transparency_data:
        image = image.convert("RGBA")  # The same colours, without Pillow's warning.
    return image if image.mode == "RGB" else image.convert("RGB")


def _turn(image: Image.Image) -> Image.Transpose | None:
    # A viewer shows an image whose metadata is damaged, and Pillow may raise anything for it.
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
    if image.mode == "La":
        image = image.convert("LA")
    if image.mode != "RGBA":
        image = image.convert("RGBA")
    page = Image.new("RGB", image.size, "white")
    page.paste(image, mask=image)
    return page


def as_array(value: object) -> NDArray[Any]:
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise MediaError(f"NumPy cannot read this {type(value).__name__}: {error}") from error


def channels_last(array: NDArray[Any]) -> NDArray[Any]:
    """A view `[height, width, channels]` of one image."""
    if array.dtype.kind not in "buif":
        raise MediaError(f"an array of {array.dtype} does not hold pixels; pass uint8 RGB")
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim == 2:
        return array[:, :, None]
    if array.ndim == 3 and array.shape[2] in _CHANNELS:
        return array
    if array.ndim == 3 and array.shape[0] in _CHANNELS:
        return array.transpose(1, 2, 0)
    raise MediaError(
        f"an array of shape {array.shape} is not one image; "
        "pass [height, width] or [height, width, channels] with 1, 3 or 4 channels"
    )


def white_level(arrays: Iterable[NDArray[Any]]) -> int:
    """The value that means white. A video's frames are judged together, as some may be dark."""
    unsure = [array for array in arrays if _stated_white(array) is None]
    if not unsure:
        return 255
    low = float(np.min([array.min() for array in unsure]))
    high = float(np.max([array.max() for array in unsure]))
    if not np.isfinite([low, high]).all():
        raise MediaError("the array holds NaN or infinite values")
    if low >= -_ROUNDING and high <= 255 + _ROUNDING:
        if high <= 1 + _ROUNDING and any(array.dtype.kind == "f" for array in unsure):
            return 1
        if high >= _PLAINLY_BYTES or all((array == array.round()).all() for array in unsure):
            return 255
    raise MediaError(
        f"the array's values run from {low:g} to {high:g}, so their scale is unclear; "
        "pass uint8 from 0 to 255, or floats from 0 to 1 with no normalisation"
    )


def to_bytes(array: NDArray[Any], white: int | None = None) -> Pixels:
    """The array as uint8, where `white` stands in if its type does not give the scale."""
    if array.dtype == np.uint8:
        return array
    scaled = array.astype(np.float32)
    scaled *= 255 / (_stated_white(array) or white or white_level([array]))
    return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def _stated_white(array: NDArray[Any]) -> int | None:
    return {"b1": 1, "u1": 255, "u2": 65_535}.get(array.dtype.str[1:])
