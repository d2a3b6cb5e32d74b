"""A backbone's tensors under their Transformers names, whichever layout the files have."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core.errors import CheckpointError
from .._core.types import Floats, Ints
from .config import Config
from .documents import REFETCH
from .layouts import Identified, list_folder, weight_names
from .quantized import Quantized
from .shapes import MLX_PREFIXES, PATCH_KERNEL, backbone_shapes, is_offset_norm, transformers_name
from .tensors import FLOAT_TYPES, Tensor, list_tensors

_CONVOLUTIONS = ("conv1d.weight", PATCH_KERNEL)
# mlx-vlm builds one for the sizes whose embeddings are not tied, and conversions save it unfilled.
_UNUSED_HEAD = "language_model.lm_head."
_NAMES_SHOWN = 3


class Weights:
    """Strictly checked on opening; values are read one tensor at a time, on request."""

    norms_are_whole: bool  # `norms.py` settles this, from the values

    def __init__(self, folder: Path, config: Config, found: Identified) -> None:
        self.folder = folder
        self.shapes = backbone_shapes(config)
        self._tensors, names = _list_tensors(folder / name for name in found.marks.weight_files)
        self._quantized = found.scheme.take(self._tensors, self.shapes)
        # mlx-decision flattens the patch kernel, and leaves its name and its values' order alone.
        tower_is_renamed = any(name.startswith(MLX_PREFIXES["visual."]) for name in names)
        kernel, whole = self._tensors.get(PATCH_KERNEL), self.shapes[PATCH_KERNEL]
        if kernel and not tower_is_renamed and kernel.shape == (whole[0], math.prod(whole[1:])):
            self._tensors[PATCH_KERNEL] = replace(kernel, shape=whole)
        self._channels_last = {
            name
            for name, tensor in self._tensors.items()
            if name.endswith(_CONVOLUTIONS)
            and (shape := self.shapes.get(name))
            and tensor.shape == (shape[0], *shape[2:], shape[1])
        }
        self._check()
        self.is_renamed = any(name.startswith(MLX_PREFIXES["language_model."]) for name in names)
        convolutions = {name for name in self.shapes if name.endswith(_CONVOLUTIONS[0])}
        self.is_converted = self.is_renamed and convolutions <= self._channels_last

    @property
    def quantization(self) -> str:
        """As `HostParts` words it."""
        widths = sorted({matrix.bits for matrix in self._quantized.values()})
        return f"{'+'.join(map(str, widths))}-bit" if widths else "none"

    def __getitem__(self, name: str) -> Floats:
        """Float32 values in Transformers' shape. A norm is its whole scale, with the 1 added."""
        values = self.stored(name).astype(np.float32, copy=False)
        return values + 1 if is_offset_norm(name) and not self.norms_are_whole else values

    def stored(self, name: str, rows: Ints | None = None) -> NDArray[Any]:
        """The values at their stored precision, in Transformers' shape; or a matrix's `rows`."""
        if name in self._quantized:
            return self._quantized[name].rows(rows)
        values = self._tensors[name].rows(rows)
        return np.moveaxis(values, -1, 1) if name in self._channels_last else values

    def rows(self, name: str, rows: Ints) -> Floats:
        """Some rows of a matrix, without reading the rest of it."""
        return self.stored(name, rows).astype(np.float32, copy=False)

    def quantized(self, name: str) -> Quantized | None:
        return self._quantized.get(name)

    def _check(self) -> None:
        present = self._tensors.keys() | self._quantized.keys()
        problems = {
            "missing": self.shapes.keys() - present,
            "unexpected": present - self.shapes.keys(),
            "misshapen": {
                f"{name} ({list(tensor.shape)}, not {list(self.shapes[name])})"
                for name, tensor in self._tensors.items()
                if tensor.shape != self.shapes.get(name, tensor.shape)
                and name not in self._channels_last
            },
            "integers in": {
                name
                for name, tensor in self._tensors.items()
                if name in self.shapes and tensor.dtype not in FLOAT_TYPES
            },
        }
        if report := [f"{kind} {_some(names)}" for kind, names in problems.items() if names]:
            raise CheckpointError(
                f"the weights in {self.folder} do not match config.json: {'; '.join(report)}"
            )


def weight_files(folder: Path) -> list[Path]:
    return [folder / name for name in weight_names(folder, list_folder(folder))]


def _list_tensors(paths: Iterable[Path]) -> tuple[dict[str, Tensor], list[str]]:
    """The tensors under Transformers' names, and the names that they are stored under."""
    tensors: dict[str, Tensor] = {}
    names: list[str] = []
    for path in paths:
        for name, tensor in list_tensors(path).items():
            if name.startswith(_UNUSED_HEAD):
                continue
            if tensors.setdefault(transformers_name(name), tensor) is not tensor:
                raise CheckpointError(f"{path} repeats {name} of another file; {REFETCH}")
            names.append(name)
    return tensors, names


def _some(names: Iterable[str]) -> str:
    ordered = sorted(names)
    rest = len(ordered) - _NAMES_SHOWN
    return ", ".join(ordered[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
