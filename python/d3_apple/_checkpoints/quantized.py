"""Quantised matrices, all in MLX's affine form: a value is its group's `scale * integer + bias`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._core.types import Floats, Ints
from .documents import damaged
from .tensors import Tensor

# All that MLX multiplies by.
BITS = (2, 3, 4, 5, 6, 8)
GROUP_SIZES = (32, 64, 128)


@dataclass(frozen=True)
class Quantized:
    packed: Tensor
    scales: Tensor
    biases: Tensor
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
    if scales and biases and len(shape) == 2 and scales.shape == biases.shape:
        rows, columns = shape
        bits = next((n for n in BITS if packed.shape == (rows, columns * n / 32)), None)
        size = next((n for n in GROUP_SIZES if scales.shape == (rows, columns / n)), None)
        if bits and size:
            return Quantized(packed, scales, biases, bits, size)
    raise damaged(packed.file.path, f"{name} is not a {list(shape)} matrix in MLX's affine form")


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
