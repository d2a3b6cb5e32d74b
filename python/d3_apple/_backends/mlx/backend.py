"""A network on MLX as a backend: built, run and released on the MLX thread."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Protocol, TypeVar

import mlx.core as mx

from ..._checkpoints.checkpoint import Checkpoint
from ..._checkpoints.shapes import EMBEDDINGS
from ..._core.errors import BackendError
from ..._core.types import Floats
from ..._media.visuals import FramePair
from ..base import Backend, BackendOptions, Hidden, Prompts
from ..memory import require_fits
from . import device
from .cpu import blas
from .cpu.kernels import on_numpy
from .kernels import Kernels
from .parameters import Parameters
from .scan import choose_scan
from .text import TextModel
from .thread import on_mlx_thread
from .vision import VisionTower

T = TypeVar("T")

_FUSED_ON_METAL = (64,)  # the vision heads of d3-edge to d3-mini


class Network(Protocol):
    def __init__(
        self, checkpoint: Checkpoint, dtype: mx.Dtype, options: BackendOptions
    ) -> None: ...

    def encode(self, pairs: Sequence[FramePair]) -> list[Floats]: ...

    def forward(self, prompts: Prompts, layers: Sequence[int]) -> Hidden: ...


class TunedNetwork:
    def __init__(self, checkpoint: Checkpoint, dtype: mx.Dtype, options: BackendOptions) -> None:
        config = checkpoint.config
        parameters = Parameters(checkpoint.weights, dtype, keep_quantized=_keeps_quantized(dtype))
        scan = choose_scan(options.scan or os.environ.get("D3_SCAN"), config.text, dtype)
        kernels = Kernels(scan, options.slice_bytes or device.slice_bytes())
        if options.optimizations.kernels and device.on_metal():
            kernels = replace(kernels.compiled(), fused_head_sizes=_FUSED_ON_METAL)
        elif options.optimizations.kernels and dtype == mx.float32:
            kernels = on_numpy(kernels)
        mode = checkpoint.parts.decision.attention_mode
        self.text = TextModel(
            parameters / "language_model", config.text, mode, kernels, options.optimizations
        )
        # Read when first needed: text alone starts sooner, and in less memory.
        self.tower = cache(partial(VisionTower, parameters / "visual", config.vision, kernels))

    def encode(self, pairs: Sequence[FramePair]) -> list[Floats]:
        return self.tower()(pairs)

    def forward(self, prompts: Prompts, layers: Sequence[int]) -> Hidden:
        return self.text(prompts, layers)


class MLXBackend(Backend):
    gains_by_batching = True

    def __init__(
        self, name: str, network: type[Network], checkpoint: Checkpoint, options: BackendOptions
    ) -> None:
        self.name, self.dtype = name, device.choose_dtype(options.dtype)
        self.layer_count = len(checkpoint.config.text.layer_types)
        self._width = checkpoint.config.text.hidden_size
        dtype = device.DTYPES[self.dtype]
        require_fits(
            checkpoint.parts.name, _weight_bytes(checkpoint, dtype), device.usable_memory()
        )
        device.set_up()
        self.network = self._run(lambda: network(checkpoint, dtype, options))

    def encode(self, pairs: Sequence[FramePair]) -> list[Floats]:
        return self._run(lambda: self.network.encode(pairs))

    def forward(self, prompts: Prompts, layers: Sequence[int] = ()) -> Hidden:
        return self._run(lambda: self.network.forward(prompts, layers))

    def close(self) -> None:
        def release() -> None:
            vars(self).pop("network", None)
            mx.clear_cache()

        on_mlx_thread(release)

    def _run(self, work: Callable[[], T]) -> T:
        try:
            return on_mlx_thread(blas.threads_for(self._width)(work))
        except (MemoryError, RuntimeError) as error:  # how MLX reports allocation and GPU faults
            raise BackendError(
                f"MLX failed ({error or 'out of memory'}); if memory ran out, lower --max-pixels, "
                "shorten the request or choose a smaller model"
            ) from error


def _keeps_quantized(dtype: mx.Dtype) -> bool:
    return device.on_metal() or dtype != mx.float32


def _weight_bytes(checkpoint: Checkpoint, dtype: mx.Dtype) -> int:
    """The embedding table is not counted: it stays on disk."""
    total = 0.0
    for name, shape in checkpoint.weights.shapes.items():
        quantized = checkpoint.weights.quantized(name) if _keeps_quantized(dtype) else None
        if name != EMBEDDINGS:
            total += math.prod(shape) * (quantized.bits / 8 if quantized else dtype.size)
    return int(total)
