"""The two backends that run on MLX: our own forward pass, and mlx-vlm's modules."""

from pathlib import Path

from ..._checkpoints.checkpoint import Checkpoint, open_checkpoint
from ..._core.errors import BackendError
from .. import memory
from ..base import Backend, BackendOptions, Opened
from .cpu import blas

blas.load_before_mlx()


def check(backend: str, options: BackendOptions) -> None:
    if options.compute_units is not None:
        raise BackendError(f"compute_units applies to Core ML, not to the {backend} backend")


def capacity(backend: str | None = None, dtype: str | None = None) -> memory.Capacity:
    """What this machine can hold. Where MLX does not load, that is taken to be all its memory."""
    try:
        from . import device
        from .thread import on_mlx_thread
    except ImportError:
        return memory.Capacity(memory.physical_memory(), dtype or memory.COMPACT_DTYPE, True)

    def ask() -> memory.Capacity:
        target, name = device.current(), device.choose_dtype(dtype)
        packed = backend != "mlx-vlm" and target.keeps_quantized(device.DTYPES[name])
        return memory.Capacity(min(target.usable_memory(), memory.physical_memory()), name, packed)

    return on_mlx_thread(ask)


def open_backend(
    backend: str, folder: Path, weights: Path | None, options: BackendOptions
) -> Opened:
    checkpoint = open_checkpoint(folder, weights)
    return Opened(checkpoint.folder, checkpoint.parts, open_on_mlx(checkpoint, backend, options))


def open_on_mlx(checkpoint: Checkpoint, backend: str, options: BackendOptions) -> Backend:
    try:
        from .backend import MLXBackend, TunedNetwork
    except ImportError as error:
        raise BackendError(
            f"MLX does not load here ({error}); it needs Apple silicon, or mlx[cpu] on Linux"
        ) from error
    if backend == "mlx":
        return MLXBackend(backend, TunedNetwork, checkpoint, options)
    try:
        from .vlm import VLMNetwork
    except ImportError as error:
        raise BackendError(
            f"the mlx-vlm backend does not load ({error}); pip install 'd3-apple[mlx-vlm]'"
        ) from error
    return MLXBackend(backend, VLMNetwork, checkpoint, options)
