"""Arrays as pictures: converted where their meaning is plain, refused where it is not."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core.errors import MediaError
from .._core.types import Pixels

_CHANNELS = (1, 3, 4)
_ROUNDING = 0.01
# Fractions that peak between 1 and this may be a dark picture, or an overshoot of 0 to 1.
_PLAINLY_BYTES = 16


def is_array(value: object) -> bool:
    """NumPy's strings have a shape too, but they are paths and files like any others."""
    shaped = hasattr(value, "shape") and hasattr(value, "dtype")
    return shaped and not isinstance(value, str | bytes)


def as_array(value: object) -> NDArray[Any]:
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise MediaError(f"NumPy cannot read this {type(value).__name__}: {error}") from error


def channels_last(array: NDArray[Any]) -> NDArray[Any]:
    """A view `[height, width, channels]` of one picture."""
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
        f"an array of shape {array.shape} is not one picture; "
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
