"""`coreml-sim`: saved packages, run in NumPy.

It shows that the files hold the right graph and weights, and that the graph survives its declared
precision. It knows nothing of Apple's compiler, kernels or speed.
"""

from contextlib import suppress
from pathlib import Path

from ...._checkpoints.coreml_bundle import PACKAGE, Bundle, graph_name
from ...._core.errors import BackendError, CheckpointError
from ...._core.types import Floats
from ..backend import Tensors
from .interpreter import Interpreter, require_known
from .package import listed_ops


def check_ops(bundle: Bundle) -> None:
    """Name unknown ops now, not at the first request that needs their bucket."""
    for kind, buckets in bundle.buckets.items():
        for bucket in buckets:
            package = bundle.folder / f"{graph_name(kind, bucket)}{PACKAGE}"
            with suppress(CheckpointError):  # A damaged graph spoils only its own requests.
                require_known(package, listed_ops(package))


class Simulator:
    def __init__(self) -> None:
        self._loaded: dict[Path, Interpreter] = {}

    def locate(self, folder: Path, name: str) -> Path:
        package = folder / f"{name}{PACKAGE}"
        if not package.is_dir():
            raise BackendError(
                f"coreml-sim needs {package}, and only Core ML can run the compiled graph that "
                "stands in for it; use --backend coreml on a Mac"
            )
        return package

    def predict(self, graph: Path, inputs: Tensors) -> dict[str, Floats]:
        if graph not in self._loaded:
            self._loaded[graph] = Interpreter(graph)
        return self._loaded[graph](inputs)

    def placement(self, graph: Path) -> dict[str, int]:
        raise BackendError("coreml-sim places no ops; use --backend coreml on a Mac")

    def close(self) -> None:
        self._loaded.clear()
