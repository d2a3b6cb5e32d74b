"""How a model is set up on Metal. `cpu.device` answers the same questions for the CPU."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TypeAlias

import mlx.core as mx
import numpy as np

from ..._core.errors import BackendError
from ..._core.types import Floats
from .cpu.device import CPU
from .kernels import Kernels

DTYPES = {"bfloat16": mx.bfloat16, "float16": mx.float16, "float32": mx.float32}


class Metal:
    dtype = "bfloat16"
    scan = "fused"
    slice_bytes = 512 * 2**20

    def usable_memory(self) -> int:
        return int(mx.device_info()["max_recommended_working_set_size"])

    def set_up(self, cache_bytes: int) -> None:
        earlier = mx.set_cache_limit(cache_bytes)
        mx.set_cache_limit(min(earlier, cache_bytes))  # a program's own cap stands

    def keeps_quantized(self, dtype: mx.Dtype) -> bool:
        return True

    def tune(self, kernels: Kernels, dtype: mx.Dtype) -> Kernels:
        return replace(kernels.compiled(), fused_head_sizes=(64,))

    def running(self, width: int) -> AbstractContextManager[None]:
        """The scope of each call into a model of this width."""
        return nullcontext()


Device: TypeAlias = Metal | CPU


def current() -> Device:
    return Metal() if mx.default_device().type == mx.DeviceType.gpu else CPU()


def choose_dtype(name: str | None) -> str:
    if name is not None and name not in DTYPES:
        raise BackendError(f"no dtype {name!r}; choose from {', '.join(DTYPES)}")
    return name or current().dtype


def to_numpy(array: mx.array) -> Floats:
    return np.array(array.astype(mx.float32))


def square(matrix: Floats, dtype: str, times: int) -> None:
    """Multiply `matrix` by itself this many times, to measure the device by."""
    x = mx.array(matrix).astype(DTYPES[dtype])
    for start in range(0, times, 8):
        mx.eval([x @ x for _ in range(min(8, times - start))])
