"""Whether a model fits in memory, and what would if it does not.

Only weights are counted, and not the embedding table, which stays on disk.
"""

import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from .._checkpoints.catalog import CONVERTED_BITS, PACKAGES, Packing, Release, Size, find_release
from .._checkpoints.checkpoint import Checkpoint
from .._checkpoints.preview import Preview
from .._checkpoints.shapes import EMBEDDINGS, Shapes, backbone_shapes, is_projection
from .._core.errors import BackendError

COMPACT_DTYPE = "bfloat16"


@dataclass(frozen=True)
class Capacity:
    """The memory that a backend can use here, and how it would hold weights."""

    bytes: int
    dtype: str
    keeps_quantized: bool

    def needed(self, values: int, packing: Packing | None = None) -> int:
        width = 4 if self.dtype == "float32" else 2
        if packing and self.keeps_quantized:
            return values * packing.bits // 8 + 2 * width * values // packing.group_size
        return values * width

    def needed_by(self, size: Size, packing: Packing | None) -> int:
        others = size.parameters - size.embeddings - size.projections
        return self.needed(size.projections, packing) + self.needed(others)

    def fits(self, size: Size, packing: Packing | None) -> bool:
        return self.needed_by(size, packing) <= self.bytes

    def compact(self) -> Self:
        """The same memory, used as sparingly as the `mlx` backend can."""
        dtype = COMPACT_DTYPE if self.dtype == "float32" else self.dtype
        return replace(self, dtype=dtype, keeps_quantized=True)


def physical_memory() -> int:
    import psutil

    return int(psutil.virtual_memory().total)


def require_download_fits(release: Release, capacity: Capacity) -> None:
    if (needed := capacity.needed_by(release.size, release.packing)) > capacity.bytes:
        remedy = _remedy(release.name, release.size, release.packing, release.name, capacity)
        raise _too_large(release.name, needed, capacity, remedy)


def require_preview_fits(preview: Preview, capacity: Capacity) -> None:
    """By the sizes that the Hub lists, for a model that is not in our catalog."""
    size = _size(backbone_shapes(preview.config))
    needed = preview.weight_bytes - 2 * size.embeddings
    if not (preview.is_quantized and capacity.keeps_quantized):
        # Loading at most halves what is stored, from float32.
        needed = max(needed // 2, capacity.needed_by(size, None))
    if needed > capacity.bytes:
        bits = 8 * preview.weight_bytes // size.parameters
        packing = Packing(bits) if preview.is_quantized else None
        remedy = _remedy(preview.name, size, packing, preview.name, capacity)
        raise _too_large(preview.name, needed, capacity, remedy)


def require_checkpoint_fits(checkpoint: Checkpoint, capacity: Capacity) -> int:
    """The bytes that its weights will take."""
    counts = {name: math.prod(shape) for name, shape in checkpoint.weights.shapes.items()}
    packings = {name: _packing(checkpoint, name) for name in counts if name != EMBEDDINGS}
    needed = sum(capacity.needed(counts[name], packing) for name, packing in packings.items())
    if needed <= capacity.bytes:
        return needed
    size = _size(checkpoint.weights.shapes)
    widest = max(filter(None, packings.values()), key=lambda packing: packing.bits, default=None)
    remedy = _remedy(checkpoint.parts.name, size, widest, str(checkpoint.weights.folder), capacity)
    raise _too_large(checkpoint.parts.name, needed, capacity, remedy)


def _size(shapes: Shapes) -> Size:
    counts = {name: math.prod(shape) for name, shape in shapes.items()}
    projections = (counts[name] for name in shapes if is_projection(name, shapes[name]))
    return Size(sum(counts.values()), counts[EMBEDDINGS], sum(projections))


def _packing(checkpoint: Checkpoint, name: str) -> Packing | None:
    """The vision tower is always expanded."""
    matrix = checkpoint.weights.quantized(name) if name.startswith("language_model.") else None
    return Packing(matrix.bits, matrix.group_size) if matrix else None


def _remedy(name: str, size: Size, packing: Packing | None, source: str, given: Capacity) -> str:
    compact = given.compact()
    # Given 16 bits, only mlx-vlm expands what is quantised.
    flag = "--backend mlx" if compact.dtype == given.dtype else f"--dtype {compact.dtype}"
    if ways := " or ".join(_smaller_forms(name, size, packing, source, given)):
        return f"use {ways}, or "
    if compact != given and compact.fits(size, packing):
        return f"give {flag} ({_gb(compact.needed_by(size, packing))}), or "
    if ways := " or ".join(_smaller_forms(name, size, packing, source, compact)):
        return f"use {ways}, with {flag}, or "
    return ""


def _smaller_forms(
    name: str, size: Size, packing: Packing | None, source: str, capacity: Capacity
) -> Iterator[str]:
    """The makers' package that would fit, and the widest conversion that would."""
    release = find_release(name)
    original = release and (release.original or release.name)
    for package in PACKAGES:
        if package.original == original and capacity.fits(package.size, package.packing):
            yield f"{package.repo} ({_gb(capacity.needed_by(package.size, package.packing))})"
            break
    if packing:  # which cannot be quantised again
        source = original or "ITS_ORIGINAL"
    for bits in CONVERTED_BITS:
        if capacity.fits(size, Packing(bits)):
            command = f"d3 convert mlx {shlex.quote(source)} --bits {bits}"
            yield f"the bundle from {command} ({_gb(capacity.needed_by(size, Packing(bits)))})"
            break


def _too_large(name: str, needed: int, capacity: Capacity, remedy: str) -> BackendError:
    return BackendError(
        f"{name} needs at least {_gb(needed)} of memory and this machine can give "
        f"{_gb(capacity.bytes)}; {remedy}choose a smaller model (d3 models says what fits)"
    )


def _gb(size: int) -> str:
    return f"{size / 1e9:.1f} GB"
