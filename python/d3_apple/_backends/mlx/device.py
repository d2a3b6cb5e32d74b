"""What differs between Metal and the CPU, and moving arrays between MLX and NumPy."""

import warnings
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from ..._core.errors import BackendError, D3Warning
from ..._core.types import Floats
from .. import memory
from .cpu import blas

DTYPES = {"bfloat16": mx.bfloat16, "float16": mx.float16, "float32": mx.float32}
# Freed buffers are kept for reuse by size, so varied prompts would grow the cache without end.
_BUFFER_CACHE_BYTES = 512 * 2**20


def on_metal() -> bool:
    return mx.default_device().type == mx.DeviceType.gpu


def choose_dtype(name: str | None) -> str:
    """On the CPU only float32 reaches the BLAS."""
    if name is not None and name not in DTYPES:
        raise BackendError(f"no dtype {name!r}; choose from {', '.join(DTYPES)}")
    return name or ("bfloat16" if on_metal() else "float32")


def slice_bytes() -> int:
    """A GPU wants large batches. The CPU is faster when slices reuse each other's buffers."""
    return (512 if on_metal() else 128) * 2**20


def usable_memory() -> int:
    if on_metal():
        return int(mx.device_info()["max_recommended_working_set_size"])
    return memory.physical_memory()


def set_up() -> None:
    earlier = mx.set_cache_limit(_BUFFER_CACHE_BYTES)
    if on_metal():
        mx.set_cache_limit(min(earlier, _BUFFER_CACHE_BYTES))  # a program's own cap stands
    elif problem := blas.load_before_mlx().problem:
        warnings.warn(f"MLX will be many times slower: {problem}", D3Warning, stacklevel=2)


def from_numpy(values: NDArray[Any]) -> mx.array:
    """16-bit integers are the bits of bfloat16 values, as a `Tensor` gives them."""
    array = mx.array(values)
    return array.view(mx.bfloat16) if values.dtype == np.uint16 else array


def to_numpy(array: mx.array) -> Floats:
    return np.array(array.astype(mx.float32))


def square(matrix: Floats, dtype: str, times: int) -> None:
    """Multiply `matrix` by itself this many times, to measure the device by."""
    x = mx.array(matrix).astype(DTYPES[dtype])
    for start in range(0, times, 8):
        mx.eval([x @ x for _ in range(min(8, times - start))])
