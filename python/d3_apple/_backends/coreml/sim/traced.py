"""Ops with many forms, which a trace from PyTorch yields and our own graphs do without."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._core.types import Floats


def conv(
    x: Floats,
    weight: Floats,
    bias: Floats | None = None,
    strides: Sequence[int] = (),
    pad_type: str = "valid",
    pad: Sequence[int] = (),
    dilations: Sequence[int] = (),
    groups: int = 1,
) -> Floats:
    """`[batch, in, *sizes]` by `[out, in / groups, *kernel]`, in any number of dimensions."""
    kernel = weight.shape[2:]
    strides, dilations = strides or [1] * len(kernel), dilations or [1] * len(kernel)
    reaches = [(width - 1) * gap + 1 for width, gap in zip(kernel, dilations, strict=True)]
    x = np.pad(x, [(0, 0), (0, 0), *_padding(pad_type, pad, x.shape[2:], reaches, strides)])
    room = [size - reach + 1 for size, reach in zip(x.shape[2:], reaches, strict=True)]
    taps = np.moveaxis(weight.reshape(groups, -1, weight.shape[1], math.prod(kernel)), -1, 0)
    total: Any = 0
    for tap, place in zip(taps, np.ndindex(kernel), strict=True):
        starts = np.multiply(place, dilations)
        seen = x[:, :, *map(slice, starts, starts + room, strides)]
        total += tap @ seen.reshape(len(x), groups, weight.shape[1], -1)
    result: Floats = total.reshape(len(x), len(weight), *seen.shape[2:])
    return result if bias is None else result + bias.reshape(-1, *[1] * len(kernel))


def _padding(
    kind: str,
    pad: Sequence[int],
    sizes: Sequence[int],
    reaches: Sequence[int],
    strides: Sequence[int],
) -> list[tuple[int, int]]:
    if kind == "valid" or (kind == "custom" and not pad):
        return [(0, 0)] * len(sizes)
    if kind == "custom":
        return list(zip(pad[::2], pad[1::2], strict=True))
    if kind not in ("same", "same_lower"):
        raise NotImplementedError(f"pad_type {kind}")
    # Enough for ceil(size / stride) outputs. An odd one out goes after, or with same_lower before.
    totals = [
        max(0, (size - 1) // stride * stride + reach - size)
        for size, reach, stride in zip(sizes, reaches, strides, strict=True)
    ]
    widths = [(total // 2, total - total // 2) for total in totals]
    return widths if kind == "same" else [(after, before) for before, after in widths]


def slice_by_index(
    x: Floats,
    begin: Sequence[int],
    end: Sequence[int],
    stride: Sequence[int] = (),
    begin_mask: Sequence[bool] = (),
    end_mask: Sequence[bool] = (),
    squeeze_mask: Sequence[bool] = (),
) -> Floats:
    """Python's slices. A mask leaves a bound open, or makes `begin` an index."""
    index: list[int | slice] = []
    for axis in range(x.ndim):
        start = None if begin_mask and begin_mask[axis] else begin[axis]
        stop = None if end_mask and end_mask[axis] else end[axis]
        if squeeze_mask and squeeze_mask[axis]:
            index.append(start or 0)
        else:
            index.append(slice(start, stop, stride[axis] if stride else 1))
    return np.asarray(x[tuple(index)])


def squeeze(x: Floats, axes: Sequence[int] | None = None) -> Floats:
    """As in PyTorch, an axis that is longer than 1 stays."""
    chosen = range(x.ndim) if axes is None else axes
    return x.squeeze(tuple(axis for axis in chosen if x.shape[axis] == 1))


def reduce_mean(x: Floats, axes: Sequence[int] | None = None, keep_dims: bool = False) -> Any:
    return x.mean(None if axes is None else tuple(axes), keepdims=keep_dims)
