"""Every call into Core ML. This runs only in the worker process."""

import importlib
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from ..._core.types import Floats
from .compiled import compiled_once
from .runtime import Tensors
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
