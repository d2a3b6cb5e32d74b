"""Every call into Core ML, and the compiled graphs that it keeps. Only the worker runs this."""

import fcntl
import hashlib
import importlib
import os
import platform
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..._checkpoints.coreml_bundle import COMPILED
from ..._core.files import cache_folder, reset_modes
from ..._core.types import Floats
from .backend import Tensors
from .tools import import_coremltools

_DEVICES = {
    "MLCPUComputeDevice": "cpu",
    "MLGPUComputeDevice": "gpu",
    "MLNeuralEngineComputeDevice": "neural_engine",
}


class CoreML:
    def __init__(self, compute_units: str) -> None:
        self._tools = import_coremltools()
        self._units = self._tools.ComputeUnit[compute_units]
        self._loaded: dict[Path, tuple[Any, dict[str, Floats]]] = {}

    def predict(self, graph: Path, inputs: Tensors) -> dict[str, Floats]:
        if graph not in self._loaded:
            model = self._load(graph)
            # Core ML lets go of its inputs later, on a thread without the GIL, and crashes if that
            # frees them. These live as long as the process, and being float32 are never copied.
            buffers = {name: np.empty(tensor.shape, np.float32) for name, tensor in inputs.items()}
            self._loaded[graph] = model, buffers
        model, buffers = self._loaded[graph]
        for name, tensor in inputs.items():
            buffers[name][...] = tensor
        outputs = model.predict(dict(buffers))
        return {name: np.array(output, np.float32) for name, output in outputs.items()}

    def placement(self, graph: Path) -> dict[str, int]:
        plans = importlib.import_module("coremltools.models.compute_plan")
        plan = plans.MLComputePlan.load_from_path(self._compiled(graph), self._units)
        counts = dict.fromkeys(_DEVICES.values(), 0)
        for op in plan.model_structure.program.functions["main"].block.operations:
            if usage := plan.get_compute_device_usage_for_mlprogram_operation(op):  # not constants
                counts[_DEVICES[type(usage.preferred_compute_device).__name__]] += 1
        return counts

    def _load(self, graph: Path) -> Any:
        compiled = self._compiled(graph)
        try:
            return self._tools.models.CompiledMLModel(compiled, self._units)
        except Exception:
            if compiled != str(graph):  # our copy may be the damaged one; the next call remakes it
                shutil.rmtree(compiled, ignore_errors=True)
            raise

    def _compiled(self, graph: Path) -> str:
        return str(compiled_once(graph, self._tools.models.utils.compile_model))


def compiled_once(graph: Path, compile_model: Callable[[str, str], object]) -> Path:
    """A `.mlmodelc` for `graph` that holds no symbolic link, made only if the graph is new."""
    files = sorted(path for path in graph.rglob("*") if path.is_file())
    linked = graph.is_symlink() or any(path.is_symlink() for path in files)
    if graph.suffix == COMPILED and not linked:
        return graph
    stamps = [(path, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    home = cache_folder() / "coreml" / f"{graph.stem}-{_digest(graph)}"
    target = home / f"{_digest((stamps, platform.mac_ver()[0]))}{COMPILED}"
    if target.exists():
        return target
    home.mkdir(parents=True, exist_ok=True)
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another process may be compiling the same graph
        if not target.exists():
            _empty(home)  # of earlier versions, and of whatever a crash left
            try:
                source = _without_links(graph, home / graph.name) if linked else graph
                if graph.suffix != COMPILED:
                    compile_model(str(source), str(draft := home / f"draft{COMPILED}"))
                    source = draft
                reset_modes(home)
                source.rename(target)
            finally:
                _empty(home, but=target)
    return target


def _without_links(graph: Path, copy: Path) -> Path:
    # The Hub's cache is made of symbolic links, which Core ML is reported not to follow.
    def place(source: str, destination: str) -> None:
        try:
            os.link(os.path.realpath(source), destination)
        except OSError:  # another volume
            shutil.copyfile(source, destination)

    return Path(shutil.copytree(graph, copy, copy_function=place))


def _empty(folder: Path, but: Path | None = None) -> None:
    for entry in folder.iterdir():
        if entry != but:
            shutil.rmtree(entry, ignore_errors=True)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
