"""How a model is set up on Metal. `cpu.device` answers the same questions for the CPU."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TypeAlias

import mlx.core as mx
import numpy as np

from ..._core.errors import BackendError
from ..._core.types import Floats
from ..base import Optimizations
from .cpu.device import CPU
from .kernels import Kernels

DTYPES = {"bfloat16": mx.bfloat16, "float16": mx.float16, "float32": mx.float32}


class _WiredLimit:
    """The process has one limit, so models add to it, and may close in any order."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # a finalizer may interrupt its holder
        self._weights = 0
        self._programs_own = 0

    def add(self, size: int, most: int) -> None:
        with self._lock:
            if not self._weights:
                self._programs_own = mx.set_wired_limit(0)  # the only way to read it
            self._weights += size
            mx.set_wired_limit(max(self._programs_own, min(self._weights, most)))


_wired = _WiredLimit()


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

    def tune(self, kernels: Kernels, dtype: mx.Dtype, optimizations: Optimizations) -> Kernels:
        if optimizations.kernels:
            # MLX fuses every published tower's heads unasked. Padding 72 to 80 would lose the
            # M5's faster kernel.
            kernels = replace(kernels.compiled(), fused_head_sizes=(64, 72))
        return replace(kernels, force_fused=optimizations.fused_attention)

    def wire(self, size: int) -> Callable[[], None]:
        """Keep this many more bytes resident, until the result is called."""
        most = self.usable_memory()
        _wired.add(size, most)
        return lambda: _wired.add(-size, most)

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
