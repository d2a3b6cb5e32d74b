"""A backbone's tensors under their Transformers names, whichever layout the files have."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core.errors import CheckpointError
from .._core.types import Floats, Ints
from .config import Config
from .documents import REFETCH, reading_json
from .quantized import Quantized, take_affine
from .shapes import backbone_shapes, is_offset_norm
from .tensors import Tensor, list_tensors

INDEX = "model.safetensors.index.json"
SINGLE_FILE = "model.safetensors"

# Transformers' prefixes, and what mlx-vlm turns them into.
MLX_PREFIXES = {"language_model.": "language_model.model.", "visual.": "vision_tower."}
_CONVOLUTIONS = ("conv1d.weight", "patch_embed.proj.weight")
_NAMES_SHOWN = 3


class Weights:
    """Strictly checked on opening; values are read one tensor at a time, on request."""

    def __init__(self, folder: Path, config: Config) -> None:
        found = _list_folder(folder)
        self.folder = folder
        self.shapes = backbone_shapes(config)
        self._tensors = {_transformers_name(name): tensor for name, tensor in found.items()}
        self._quantized = {
            name: quantized
            for name, shape in self.shapes.items()
            if (quantized := take_affine(self._tensors, name, shape))
        }
        self._channels_last = {
            name
            for name, tensor in self._tensors.items()
            if name.endswith(_CONVOLUTIONS)
            and (shape := self.shapes.get(name))
            and tensor.shape == (shape[0], *shape[2:], shape[1])
        }
        self._check()
        # mlx-vlm adds the 1 in the same step that renames the tensors and turns the convolutions,
        # so files with both marks hold whole scales. Values cannot tell: both kinds occur near 0.5.
        renamed = any(name.startswith(MLX_PREFIXES["language_model."]) for name in found)
        convolutions = {name for name in self.shapes if name.endswith(_CONVOLUTIONS[0])}
        self.norms_are_whole = renamed and convolutions <= self._channels_last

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
        }
        if report := [f"{kind} {_some(names)}" for kind, names in problems.items() if names]:
            raise CheckpointError(
                f"the weights in {self.folder} do not match config.json: {'; '.join(report)}"
            )


def weight_files(folder: Path) -> list[Path]:
    """The backbone's files, by name and never by pattern: the readout is a safetensors file too."""
    if not (folder / INDEX).exists():
        shards = sorted(folder.glob("model-*-of-*.safetensors"))
        return shards if shards and not (folder / SINGLE_FILE).exists() else [folder / SINGLE_FILE]
    with reading_json(folder / INDEX) as index:
        names = sorted(set(index["weight_map"].values()))
        if any(Path(name).name != name for name in names):
            raise ValueError("it names a file outside its folder")
        return [folder / name for name in names]


def _list_folder(folder: Path) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for path in weight_files(folder):
        listed = list_tensors(path)
        if twice := tensors.keys() & listed.keys():
            raise CheckpointError(f"{path} repeats {_some(twice)} of another file; {REFETCH}")
        tensors |= listed
    return tensors


def _transformers_name(name: str) -> str:
    for ours, theirs in MLX_PREFIXES.items():
        if name.startswith(theirs):
            return ours + name.removeprefix(theirs)
    return name.removeprefix("model.")


def _some(names: Iterable[str]) -> str:
    ordered = sorted(names)
    rest = len(ordered) - _NAMES_SHOWN
    return ", ".join(ordered[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
