"""The seam between the back end and whatever runs its graphs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol, TypeAlias

from ..._core.types import Floats

Tensors: TypeAlias = Mapping[str, Floats]


class Runtime(Protocol):
    """Graphs are named by path and loaded on first use. Every failure is a D3Error."""

    def locate(self, folder: Path, name: str) -> Path:
        """The form of a bundle's graph that this runtime takes."""

    def predict(self, graph: Path, inputs: Tensors) -> Tensors:
        """Tensors are float32 on both sides, whatever the graph computes in."""

    def placement(self, graph: Path) -> dict[str, int]:
        """How many ops are planned for each of "cpu", "gpu" and "neural_engine"."""

    def close(self) -> None: ...
