"""A network on MLX as a backend: built, run and released on the MLX thread."""

import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Protocol, TypeVar

import mlx.core as mx

from ..._checkpoints.checkpoint import Checkpoint
from ..._core.errors import BackendError
from ..._core.types import Floats
from ..._media.visuals import FramePair
from ..base import Backend, BackendOptions, Hidden, Prompts
from ..memory import require_checkpoint_fits
from . import capacity, device
from .kernels import Kernels
from .parameters import Parameters
from .scan import choose_scan
from .text import TextModel
from .thread import on_mlx_thread
from .vision import VisionTower

T = TypeVar("T")

# Freed buffers are kept for reuse by size, so varied prompts would grow the cache without end.
_BUFFER_CACHE_BYTES = 512 * 2**20


class Network(Protocol):
    def __init__(
        self, checkpoint: Checkpoint, dtype: mx.Dtype, options: BackendOptions
    ) -> None: ...

    def encode(self, pairs: Sequence[FramePair]) -> list[Floats]: ...

    def forward(self, prompts: Prompts, layers: Sequence[int]) -> Hidden: ...


def tune(
    checkpoint: Checkpoint, dtype: mx.Dtype, options: BackendOptions
) -> tuple[Parameters, Kernels]:
    """How this device holds the weights, and works between them."""
    target = device.current()
    scan = options.scan or os.environ.get("D3_SCAN") or target.scan
    kernels = Kernels(
        choose_scan(scan, checkpoint.config.text, dtype), options.slice_bytes or target.slice_bytes
    )
    parameters = Parameters(checkpoint.weights, dtype, target.keeps_quantized(dtype))
    return parameters, target.tune(kernels, dtype, options.optimizations)


class TunedNetwork:
    def __init__(self, checkpoint: Checkpoint, dtype: mx.Dtype, options: BackendOptions) -> None:
        config, (parameters, kernels) = checkpoint.config, tune(checkpoint, dtype, options)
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
        # The first call into MLX is made on its thread, which refuses after a fork.
        room = capacity(name, options.dtype)
        self.name, self.dtype = name, room.dtype
        self.layer_count = len(checkpoint.config.text.layer_types)
        self._device, self._width = device.current(), checkpoint.config.text.hidden_size
        dtype = device.DTYPES[self.dtype]
        size = require_checkpoint_fits(checkpoint, room)
        self._device.set_up(_BUFFER_CACHE_BYTES)
        self.network = self._run(lambda: network(checkpoint, dtype, options))
        self._run(mx.clear_cache)  # no request has buffers of the sizes that loading left
        self._held = ExitStack()
        weakref.finalize(self, self._held.close)
        if options.optimizations.wire_memory:
            self._held.callback(self._device.wire(size))

    def encode(self, pairs: Sequence[FramePair]) -> list[Floats]:
        return self._run(lambda: self.network.encode(pairs))

    def forward(self, prompts: Prompts, layers: Sequence[int] = ()) -> Hidden:
        return self._run(lambda: self.network.forward(prompts, layers))

    def close(self) -> None:
        def release() -> None:
            vars(self).pop("network", None)
            mx.clear_cache()
            self._held.close()

        on_mlx_thread(release)

    def _run(self, work: Callable[[], T]) -> T:
        return run_on_device(self._device, self._width, work)


def run_on_device(target: device.Device, width: int, work: Callable[[], T]) -> T:
    def scoped() -> T:
        with target.running(width):
            return work()

    try:
        return on_mlx_thread(scoped)
    except (MemoryError, RuntimeError) as error:  # how MLX reports allocation and GPU errors
        raise BackendError(
            f"MLX failed ({error or 'out of memory'}); if memory ran out, lower --max-pixels, "
            "shorten the request or choose a smaller model"
        ) from error
