"""Quantised matrices, all in MLX's affine form: a value is its group's `scale * integer + bias`."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .._core.types import Floats, Ints
from .documents import damaged
from .tensors import FLOAT_TYPES, Tensor

# All that MLX multiplies by.
BITS = (2, 3, 4, 5, 6, 8)
GROUP_SIZES = (32, 64, 128)


@dataclass(frozen=True)
class ZeroPoints:
    """compressed-tensors' `(integer - zero) * scale`, as biases. Each needs 12 bits to be exact."""

    packed: Tensor | None  # eight rows to a word; if there are none, every zero is 8
    scales: Tensor

    def read(self) -> Floats:
        return self.rows(None)

    def rows(self, rows: Ints | None) -> Floats:
        scales = self.scales.rows(rows).astype(np.float32)
        if self.packed is None:
            return scales * np.float32(-8)
        word, place = np.divmod(np.arange(len(scales)) if rows is None else rows, 8)
        words = self.packed.read()[word] if rows is None else self.packed.rows(word)
        zeros = (words >> 4 * place[:, None].astype(np.int32)) & 15
        return np.asarray(scales * -zeros.astype(np.float32))


@dataclass(frozen=True)
class Quantized:
    packed: Tensor
    scales: Tensor
    biases: Tensor | ZeroPoints
    bits: int
    group_size: int

    def rows(self, rows: Ints | None) -> Floats:
        """Some rows, or all of them, in float32. No other row is read."""
        scales, biases = (part.rows(rows)[..., None] for part in (self.scales, self.biases))
        integers = _unpack(self.packed.rows(rows), self.bits)
        values = integers.reshape(*scales.shape[:2], self.group_size).astype(np.float32)
        values *= scales.astype(np.float32)
        values += biases.astype(np.float32)
        return values.reshape(integers.shape)


def take_affine(tensors: dict[str, Tensor], name: str, shape: tuple[int, ...]) -> Quantized | None:
    """Remove a matrix's `weight`, `scales` and `biases` from `tensors`, if MLX quantised it."""
    if name not in tensors or tensors[name].dtype != "U32":
        return None
    packed, module = tensors.pop(name), name.removesuffix(".weight")
    scales, biases = (tensors.pop(f"{module}.{part}", None) for part in ("scales", "biases"))
    if scales and biases and (size := _group_size(scales, shape)) == _group_size(biases, shape):
        bits = next((n for n in BITS if _holds(packed, shape, n)), None)
        if bits and size:
            return Quantized(packed, scales, biases, bits, size)
    raise damaged(packed.file.path, f"{name} is not a {list(shape)} matrix in MLX's affine form")


def take_int4(tensors: dict[str, Tensor], name: str, shape: tuple[int, ...]) -> Quantized:
    """Remove a compressed-tensors matrix's parts from `tensors`. Its words are MLX's already."""
    packed = tensors.pop(f"{name}_packed")
    scales, zeros, stated = (
        tensors.pop(f"{name}_{part}", None) for part in ("scale", "zero_point", "shape")
    )
    if (
        name not in tensors
        and packed.dtype == "I32"
        and _holds(packed, shape, 4)
        and scales
        and (size := _group_size(scales, shape))
        and (not stated or (stated.shape == (2,) and tuple(stated.read()) == shape))
        and (
            not zeros or (zeros.dtype, *zeros.shape) == ("I32", -(-shape[0] // 8), shape[1] / size)
        )
    ):
        return Quantized(replace(packed, dtype="U32"), scales, ZeroPoints(zeros, scales), 4, size)
    raise damaged(packed.file.path, f"{name} is not a {list(shape)} matrix in packed INT4")


def _holds(packed: Tensor, shape: tuple[int, ...], bits: int) -> bool:
    return len(shape) == 2 and packed.shape == (shape[0], shape[1] * bits / 32)


def _group_size(scales: Tensor, shape: tuple[int, ...]) -> int | None:
    if len(shape) != 2 or scales.dtype not in FLOAT_TYPES:
        return None
    return next((n for n in GROUP_SIZES if scales.shape == (shape[0], shape[1] / n)), None)


def _unpack(words: NDArray[np.uint32], bits: int) -> NDArray[np.uint8]:
    """A row is one stream of bits, lowest first, so each run of `bits` bytes holds 8 integers."""
    count = words.shape[1] * 4 // bits
    runs = words.view(np.uint8).reshape(len(words), count, bits)
    integers = np.empty((len(words), count, 8), np.uint8)
    for place in range(8):
        byte, shift = divmod(place * bits, 8)
        integers[..., place] = runs[..., byte] >> shift
        if shift + bits > 8:
            integers[..., place] |= runs[..., byte + 1] << (8 - shift)
    integers &= 2**bits - 1
    return integers.reshape(len(words), count * 8)
