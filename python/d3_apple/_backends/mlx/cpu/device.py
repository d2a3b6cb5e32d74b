"""How a model is set up on the CPU, where only float32 reaches the BLAS."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager

import mlx.core as mx

from ...._core.errors import D3Warning
from ... import memory
from ...base import Optimizations
from ..kernels import Kernels
from . import blas
from .kernels import on_numpy


class CPU:
    dtype = "float32"
    scan = "chunked"
    slice_bytes = 128 * 2**20  # small slices reuse each other's buffers

    def usable_memory(self) -> int:
        return memory.physical_memory()

    def set_up(self, cache_bytes: int) -> None:
        mx.set_cache_limit(cache_bytes)  # MLX's own limit here is too small to reuse a slice's
        if problem := blas.load_before_mlx().problem:
            warnings.warn(f"MLX will be many times slower: {problem}", D3Warning, stacklevel=2)

    def keeps_quantized(self, dtype: mx.Dtype) -> bool:
        return dtype != mx.float32

    def tune(self, kernels: Kernels, dtype: mx.Dtype, optimizations: Optimizations) -> Kernels:
        return on_numpy(kernels) if optimizations.kernels and dtype == mx.float32 else kernels

    def wire(self, size: int) -> Callable[[], None]:
        return lambda: None

    def running(self, width: int) -> AbstractContextManager[None]:
        return blas.threads_for(width)
